import gzip
import json
import os
import signal
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import stream
from stream.cli import main
from tests.support import REPLAY_DATA, flatten_result, run_command

LOG = "host,when,ms\na,2024-01-01T00:00:00Z,10\n007,2024-01-01T00:00:01.5Z,12.5\na,2024-01-01T00:00:02Z,11\n"
OPTIONS = ("--model", "normal", "--value", "ms", "--key", "host", "--time", "when")


@pytest.fixture
def replay(capfd, tmp_path, monkeypatch):
    """Runs the command in this process, in a directory that has LOG as log.csv."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text(LOG)

    def run(*arguments, status=0):
        assert main(["replay", *map(str, arguments)]) == status
        run.out, run.err = capfd.readouterr()
        return [json.loads(line) for line in run.out.splitlines() if line.startswith("{")]

    return run


def test_replay_command_reads_stdin_in_subprocess():
    options = ("--model", "bernoulli", "--success", "W", "--prior", "alpha=1,beta=1", "--level", "0.8")
    process = run_command("replay", "-", *options, stdin=(REPLAY_DATA / "globe_tosses.csv").read_text())
    last = process.records[-1]
    assert last["posterior"]["params"] == {"alpha": 7, "beta": 4}
    assert (last["posterior"]["low"], last["log_evidence"]) == pytest.approx((0.448269, -6.733402), abs=1e-6)
    assert "processed 9 events" in process.stderr


def test_replay_writes_monitor_records_in_each_format(replay):
    monitor = stream.Monitor(stream.model("normal"))
    rows = [line.split(",") for line in LOG.splitlines()[1:]]
    expected = [monitor.observe(float(ms), key=host, time=when).to_dict() for host, when, ms in rows]
    assert replay("log.csv", *OPTIONS) == expected
    assert "3 not scored" in replay.err
    for suffix in ("jsonl", "csv", "parquet"):
        replay("log.csv", *OPTIONS, "--output", f"out.{suffix}")
    assert list(map(json.loads, Path("out.jsonl").read_text().splitlines())) == expected
    table = stream.replay("log.csv", "normal", value="ms", key="host", time="when")
    assert_frame_equal(pl.read_parquet("out.parquet"), table)
    last = pl.read_csv("out.csv").row(-1, named=True)
    assert {f".{k}": x for k, x in last.items() if x is not None} == {
        k: x for k, x in flatten_result(expected[-1]).items() if x is not None
    }


@pytest.mark.parametrize("rows", ["x\ny\n", "x\nNA\n", "inf\n"])
def test_replay_fails_if_skip_bad_leaves_no_row(replay, tmp_path, rows):
    (tmp_path / "bad.csv").write_text("value\n" + rows)
    replay("bad.csv", "--model", "normal", "--skip-bad", "--state", "state", "-o", "out.csv", status=1)
    assert "no row could be used" in replay.err
    assert {path.name for path in tmp_path.iterdir()} == {"log.csv", "bad.csv"}


def test_replay_skips_bad_rows_appended_to_processed_log(replay, tmp_path):
    for text, expected in (("value\n1\n", [1]), ("value\n1\nx\n", [])):
        (tmp_path / "log").write_text(text)
        records = replay("log", "--model", "normal", "--skip-bad", "--state", "state")
        assert [record["value"] for record in records] == expected


def test_replay_writes_to_null_device(replay):
    assert replay("log.csv", *OPTIONS, "-o", os.devnull) == []
    assert "3 events" in replay.err
    assert Path(os.devnull).is_char_device()


def test_replay_applies_final_and_fields(replay):
    records = replay("log.csv", *OPTIONS, "--final", "--fields", "n,posterior.params.mu")
    assert records == [
        {"n": 1, "posterior": {"params": {"mu": 12.5}}},
        {"n": 2, "posterior": {"params": {"mu": 10.5}}},
    ]


def test_replay_escapes_formulas_and_control_characters(replay, tmp_path):
    (tmp_path / "odd.csv").write_text('key,value\n=cmd(),1\n-5,1\n"\x1b[2Jx",1\n')
    options = ("odd.csv", "--model", "poisson", "--key", "key")
    replay(*options, "--format", "csv", "--fields", "key")
    assert replay.out.splitlines()[1:3] == ["'=cmd()", "-5"]
    replay(*options, "--format", "table")
    assert "\x1b" not in replay.out
    assert r"\x1b[2Jx" in replay.out


def test_replay_writes_empty_output_for_empty_input(replay, tmp_path):
    (tmp_path / "empty.csv").write_text("value\n")
    replay("empty.csv", "--model", "normal", "--output", "out.parquet", "--final")
    assert pl.read_parquet("out.parquet").shape == (0, 16)


@pytest.mark.parametrize(("cell", "cause"), [("oops", "not a number"), ("inf", "finite")])
def test_replay_stops_at_bad_row_and_changes_no_file(replay, tmp_path, cell, cause):
    files = ("--state", "state", "--output", "out.parquet")
    replay("log.csv", *OPTIONS, *files)
    (tmp_path / "bad.csv").write_text(
        f"host,when,ms\na,2024-01-02,1\n\na,2024-01-03,{cell}\na,2024-01-04,NA\n"
    )
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    replay("bad.csv", *OPTIONS, *files, status=1)
    assert all(part in replay.err for part in ("line 4", "'ms'", cell, cause))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert [r["n"] for r in replay("bad.csv", *OPTIONS, "--state", "state", "--skip-bad")] == [3]
    assert "1 missing (skipped), 1 bad (skipped)" in replay.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--value", "latency"), "the columns are 'host', 'when', 'ms'"),
        (("--model", "normol"), "did you mean normal"),
        (("--model", "gamma", "--value", "ms"), "needs its known shape"),
        (("--model", "binomial", "--value", "ms"), "--trials"),
        (("--model", "normal", "--value", "ms", "--exposure", "2"), "does not use exposure"),
        (("--model", "normal", "--value", "ms", "--half-life", "1h"), "--time"),
        (("--value", "ms", "--level", "95"), "level must be in (0, 1)"),
        (("--value", "ms", "--timezone", "Mars"), "unknown time zone"),
        (("--value", "ms", "--output", "out.xlsx"), ".parquet"),
        (("--value", "ms", "--output", "log.csv"), "same file"),
        (("--value", "ms", "--state", "nowhere/state"), "is missing or read-only"),
    ],
)
def test_replay_rejects_invalid_usage(replay, arguments, message):
    assert replay("log.csv", *arguments, status=2) == []
    assert message in replay.err


def test_replay_processes_renamed_or_compressed_file_once(replay, tmp_path):
    options = (*OPTIONS, "--state", "state")
    replay("log.csv", *options, "--output", "out.csv")
    first = (tmp_path / "out.csv").read_text()
    (tmp_path / "log.1.gz").write_bytes(gzip.compress(LOG.encode()))
    for name in ("log.csv", "log.1.gz"):
        replay(name, *options, "--output", "out.csv")
        assert "already processed" in replay.err
    assert (tmp_path / "out.csv").read_text() == first
    (tmp_path / "log.csv").write_text(LOG + "a,2024-01-01T00:00:03Z,14\n")
    assert replay("log.csv", *options) == replay("log.csv", *OPTIONS)[3:]
    assert replay("log.csv", *options, "--again")[-1]["n"] == 6


@pytest.mark.parametrize(
    "options", [("--model", "normal"), ("--model", "categorical"), ("--model", "normal", "--window", "2")]
)
@pytest.mark.parametrize("offsets", [(-3,), (-3, -3, -2), (-1,), (-12, -3), (20, 38, 60)])
def test_replay_rereads_partial_line(replay, tmp_path, options, offsets):
    text, options = LOG + "a,2024-01-01T00:00:03Z,1234\n", (*OPTIONS, *options, "--final", "--skip-bad")
    for offset in (*offsets, None):
        (tmp_path / "log.csv").write_text(text[:offset])
        records = replay("log.csv", *options, "--state", "state")
    expected = replay("log.csv", *options)
    assert {r["key"]: r["posterior"] for r in records} == {r["key"]: r["posterior"] for r in expected}


@pytest.mark.parametrize("offset", [-8, -11])
def test_replay_rereads_partial_line_that_gave_no_row(replay, tmp_path, offset):
    text = "key,value\na,1\n# note\ntotal,20\nb,30\nc,4\n"
    values = []
    for part in (text[:17], text[:offset], text):
        (tmp_path / "log").write_text(part)
        values += [record["value"] for record in replay("log", "--model", "normal", "--state", "state")]
    assert values == [1, 20, 30, 4]


def test_replay_defers_partial_json_object(replay, tmp_path):
    for text, values in [
        ('{"value":1}\n{"val', [1]),
        ('{"value":1}\n{"value', []),
        ('{"value":1}\n{"value":2}', [2]),
    ]:
        (tmp_path / "log").write_text(text)
        assert [record["value"] for record in replay("log", "--state", "state")] == values


def test_replay_resumes_utf16_log(replay, tmp_path):
    for text in ("1\n", "1\n2\n"):
        (tmp_path / "log").write_text(text, "utf-16")
        (record,) = replay("log", "--model", "normal", "--encoding", "utf-16", "--state", "state")
    assert (record["n"], record["value"]) == (2, 2)


def test_replay_does_not_roll_back_after_later_events(replay, tmp_path):
    (tmp_path / "log").write_text("1\n2")
    replay("log", "--model", "normal", "--state", "state")
    stream.replay([5], "normal", state="state")
    (tmp_path / "log").write_text("1\n25\n")
    replay("log", "--model", "normal", "--state", "state", status=1)
    assert "still being written" in replay.err
    assert stream.load("state").counts.events == 3


def test_replay_rejects_edited_copy_of_processed_log(replay, tmp_path):
    replay("log.csv", *OPTIONS, "--state", "state")
    (tmp_path / "log.csv").write_text(LOG.replace("12.5", "12.6"))
    replay("log.csv", *OPTIONS, "--state", "state", status=1)
    assert "count twice" in replay.err


def test_replay_final_includes_keys_of_saved_state(replay, tmp_path):
    options = (*OPTIONS, "--state", "state", "--final")
    first = {record["key"]: record for record in replay("log.csv", *options)}
    for record in replay("log.csv", *options):
        assert record == first[record["key"]] | {"time": None, "value": None}
    (tmp_path / "next.csv").write_text("host,when,ms\na,2024-01-02,9\n")
    assert [(r["key"], r["n"]) for r in replay("next.csv", *options)] == [("007", 1), ("a", 3)]


def test_replay_fits_empirical_prior_once_per_state(replay):
    options = ("--model", "poisson", "--value", "children", "--key", "education", "--prior", "empirical")
    for _ in range(2):
        (*_, last) = replay(REPLAY_DATA / "births.csv", *options, "--state", "state", "--again", "--final")
    assert last["n"] in (88, 222)


def test_replay_rejects_reordered_features(replay, tmp_path):
    (tmp_path / "xy.csv").write_text("value,a,b\n" + "".join(f"{i * i},{i},{2 * i}\n" for i in range(20)))
    options = ("xy.csv", "--model", "regression", "--state", "state", "--again", "--features")
    replay(*options, "a,b")
    assert "collinear" in replay.err
    replay(*options, "b,a", status=1)
    assert "--features a,b" in replay.err


def test_replay_writes_labels_as_json_and_table(replay):
    monitor = stream.Monitor("categorical")
    options = ("log.csv", "--model", "categorical", "--value", "host")
    assert replay(*options) == [monitor.observe(host).to_dict() for host in ("a", "007", "a")]
    replay(*options, "--format", "table")
    assert "a 57.1%, 007 28.6%, (unseen) 14.3%" in replay.out


def test_replay_distinguishes_short_logs_with_same_prefix(replay, tmp_path):
    for name, text in {"monday": "1\n0\n", "tuesday": "1\n0\n1\n"}.items():
        (tmp_path / name).write_text(text)
        records = replay(name, "--model", "bernoulli", "--state", "state")
    assert records[-1]["n"] == 5


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[:-40], "damaged"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "damaged"),
        (lambda data: b"", "not a bayes-stream state"),
        (lambda data: data.replace(b"state 2", b"state 9"), "version 9"),
    ],
)
def test_replay_rejects_corrupt_state_and_leaves_it(replay, tmp_path, corrupt, message):
    replay("log.csv", *OPTIONS, "--state", "state")
    corrupted = corrupt((tmp_path / "state").read_bytes())
    (tmp_path / "state").write_bytes(corrupted)
    replay("log.csv", *OPTIONS, "--state", "state", status=1)
    assert message in replay.err
    assert (tmp_path / "state").read_bytes() == corrupted


@pytest.mark.parametrize("change", [("--model", "lognormal"), ("--prior", "flat"), ("--half-life", "5")])
def test_replay_rejects_state_of_another_model(replay, change):
    replay("log.csv", *OPTIONS, "--state", "state")
    replay("log.csv", *OPTIONS, *change, "--state", "state", status=1)
    assert "another model" in replay.err


def test_replay_does_not_overwrite_concurrently_saved_state(tmp_path):
    def generate_values():
        stream.replay([1, 1], "bernoulli", state=tmp_path / "state")
        yield 0

    with pytest.raises(stream.StateError, match="another process"):
        stream.replay(generate_values(), "bernoulli", state=tmp_path / "state")
    assert stream.load(tmp_path / "state").counts.events == 2


def start_replay(*arguments, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, "-m", "stream", "replay", *map(str, arguments)], **pipes, **options
    )


def test_replay_exits_silently_on_closed_pipe():
    with start_replay(
        REPLAY_DATA / "service_log.csv", "--model", "normal", "--value", "latency_ms"
    ) as process:
        assert json.loads(process.stdout.readline())["n"] == 1
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_replay_leaves_no_file_after_sigint(tmp_path):
    def restore_sigint_handler():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    options = ("--model", "normal", "--output", "out.parquet", "--state", "state")
    with start_replay("-", *options, cwd=tmp_path, preexec_fn=restore_sigint_handler) as process:
        while not list(tmp_path.iterdir()) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert (process.wait(20), process.stderr.read()) == (130, b"")
    assert list(tmp_path.iterdir()) == []


def test_replay_cuts_days_in_timezone_of_parquet_column(replay):
    start, end = datetime(2024, 3, 9), datetime(2024, 3, 12)
    times = pl.datetime_range(start, end, "1h", closed="left", time_zone="America/New_York", eager=True)
    pl.DataFrame({"t": times}).write_parquet("log.parquet")
    options = "log.parquet", "--model", "poisson", "--time", "t", "--bucket", "1d", "-o", "out.csv"
    replay(*options)
    assert pl.read_csv("out.csv")["value"].to_list() == [24, 23, 24]
    assert stream.replay("log.parquet", "poisson", time="t", bucket="1d")["value"].to_list() == [24, 23, 24]
    replay(*options, "--timezone", "UTC")
    assert pl.read_csv("out.csv")["value"].to_list() == [19, 24, 24, 4]
