import csv
import io
import json
import os
import re
import signal
import sys
import threading
import time
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

from stream.cli import main
from stream.cli import watch as watch_command
from stream.connectors import dead_letters, retry, watermark
from stream.engine.jit.policy import THRESHOLDS, JitPolicy, JitThresholds
from stream.io.readers import StreamDecoder
from stream.io.state_file import load_engine
from tests.connectors.harness import (
    FREQUENT_CHECKPOINTS,
    WatchProcess,
    append_text,
    read_json_lines,
    wait_until,
)
from tests.support import REPLAY_DATA


@pytest.fixture
def run_cli(monkeypatch, capsysbinary, tmp_path):
    """Runs a command with `text` as standard input. Returns its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    for mode in (None, "background"):
        monkeypatch.setitem(THRESHOLDS, mode, JitThresholds(1e9, 1e9))

    def run_cli(text, *arguments):
        data = text.encode() if isinstance(text, str) else text
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        status = main(list(map(str, arguments)))
        stdout, stderr = capsysbinary.readouterr()
        return status, stdout.decode(), stderr.decode()

    return run_cli


def parse_records(stdout):
    return [json.loads(line) for line in stdout.splitlines()]


@pytest.mark.parametrize(
    "options",
    [
        "--model lognormal --value latency_ms --key host",
        "--model normal --value latency_ms --key host --time timestamp --half-life 10m --silence 1m",
        "--model poisson --key host --time timestamp --bucket 10m --format csv",
        "--value latency_ms --key host --final",
        "--model categorical --value host --time timestamp --alerts-only --alert-rate 0.2",
        "--model normal --value latency_ms --key host --alerts-only --alert-rate 0.2 --fields n,reason",
    ],
)
def test_watch_matches_replay(run_cli, monkeypatch, options):
    monkeypatch.setattr("stream.connectors.pipe.PIPE_BUFFER_BYTES", 700)
    monkeypatch.setattr("stream.connectors.pipe.BLOCK_BYTES", 700)
    text = "".join((REPLAY_DATA / "service_log.csv").read_text().splitlines(keepends=True)[:300]).rstrip()
    status, expected, summary = run_cli(text, "replay", "-", *options.split())
    assert (status, bool(expected)) == (0, True)
    status, stdout, stderr = run_cli(text, "watch", *options.split())
    assert (status, stdout) == (0, expected)
    assert summary.splitlines()[0] in stderr


def test_watch_logs_stores_and_skips_bad_events(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(dead_letters, "LOG_BURST_COUNT", 3)
    status, stdout, stderr = run_cli(
        "1\nx\n7\n" + "y\n" * 50 + "0\n", "watch", "--model", "bernoulli", "--dead-letters", "bad"
    )
    assert (status, [record["value"] for record in parse_records(stdout)]) == (0, [1, 0])
    assert "line 2" in stderr and "line 3" in stderr and "52 bad" in stderr
    assert stderr.count("skipped line") < 10
    assert [dead_letter["text"] for dead_letter in read_json_lines(tmp_path / "bad")] == ["x", "7", *"y" * 50]


def test_watch_reads_first_interactive_label_as_data(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"W\nL\nW\n")))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    assert main(["watch", "--model", "bernoulli", "--success", "W"]) == 0
    assert [record["value"] for record in parse_records(capsys.readouterr().out)] == [1, 0, 1]


def test_watch_with_unknown_column_modifies_no_file(run_cli, tmp_path):
    (tmp_path / "out.jsonl").write_text("precious\n")
    status, _, stderr = run_cli("a,b\n1,2\n", "watch", "--value", "c", "--state", "state", "-o", "out.jsonl")
    assert (status, (tmp_path / "out.jsonl").read_text()) == (2, "precious\n")
    assert "the columns are 'a', 'b'" in stderr
    assert not (tmp_path / "state").exists()


def test_watch_with_unknown_json_field_keeps_state(run_cli, tmp_path):
    text, arguments = (
        '{"value": 1, "host": "a"}\n',
        ["--model", "normal", "--state", "state", "-o", "out.jsonl"],
    )
    assert run_cli(text, "watch", *arguments, "--key", "hots")[0] == 2
    assert not (tmp_path / "state").exists()
    assert run_cli(text, "watch", *arguments, "--key", "host")[0] == 0
    assert run_cli(text, "watch", *arguments, "--key", "hots")[0] == 2
    assert list(load_engine(tmp_path / "state").keys) == ["a"]
    append_text(tmp_path / "log", text)
    with WatchProcess(tmp_path, "log", *arguments, "--key", "hots", prelude=FREQUENT_CHECKPOINTS) as process:
        process.wait_until(lambda: "no column 'hots'" in process.log)
        assert process.stop() == 2
    assert load_engine(tmp_path / "state").counts.events == 1


def test_watch_final_includes_keys_from_saved_state(run_cli):
    arguments = ["watch", "--model", "normal", "--key", "key", "--state", "state", "--final"]
    run_cli("key,value\na,1\n", *arguments)
    assert [record["key"] for record in parse_records(run_cli("key,value\nb,1\n", *arguments)[1])] == [
        "a",
        "b",
    ]


def test_watch_appends_to_output_only_with_existing_state(run_cli, tmp_path):
    def watch_counts(text, *extra_arguments):
        assert run_cli(text, "watch", "--model", "normal", "-o", "out.csv", *extra_arguments)[0] == 0
        return [row["n"] for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]

    assert watch_counts("1\n2\n3\n") == ["1", "2", "3"]
    assert watch_counts("1\n", "--state", "state") == ["1"]
    assert watch_counts("2\n", "--state", "state") == ["1", "2"]
    (tmp_path / "out.csv").unlink()
    assert watch_counts("2\n", "--state", "state") == ["3"]


def test_watch_output_dash_is_stdout(run_cli, tmp_path):
    stdout = run_cli("7\n", "watch", "--model", "normal", "--fields", "value", "-o", "-")[1]
    assert (parse_records(stdout), list(tmp_path.iterdir())) == ([{"value": 7}], [])


def test_watch_completes_parquet_and_report_at_end_of_input(run_cli, tmp_path):
    assert (
        run_cli("1\n2\n4\n", "watch", "--model", "normal", "-o", "out.parquet", "--report", "r.html")[0] == 0
    )
    assert pl.read_parquet(tmp_path / "out.parquet")["n"].to_list() == [1, 2, 3]
    assert "standard input" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--state s -o out.parquet", "cannot be continued"),
        ("--state s -o s", "the same file"),
        ("--model binomial", "needs each event's trials"),
        ("--query up", "only to a Prometheus source"),
        ("ftp://me:hunter2@127.0.0.1/x", "must be one of kafka"),
        ("kafka://me:hunter2@127.0.0.1:1", "no valid topic"),
        ("nats://127.0.0.1:1/x?token=hunter2", "no query string"),
        ("nats://127.0.0.1:1/x --source-option hunter2", "NAME=VALUE"),
        ("nats://${NOT_SET_HERE}@127.0.0.1:1/x", "NOT_SET_HERE is not set"),
        ("http://me:hunter2@127.0.0.1:1", "requires query"),
        ("http://127.0.0.1:1 --query up --since yesterday", "since must be a date"),
        ("--sink out.jsonl", "a sink must be"),
        ("--webhook=", "a webhook must be"),
        ("--webhook 127.0.0.1:1/hunter2", "a webhook must be"),
        ("--webhook nosuch://hunter2", "not a valid Apprise URL"),
        ("--max-alert-age 5", "max_alert_age must be a duration"),
        (".", "not a text file"),
    ],
)
def test_watch_rejects_invalid_arguments(run_cli, arguments, message):
    status, _, stderr = run_cli("", "watch", *arguments.split())
    assert (status, message in stderr, "hunter2" in stderr) == (2, True, False), stderr


def test_watch_assigns_ingestion_time_only_when_required(run_cli):
    before = time.time()
    timestamp = parse_records(run_cli("1\n", "watch", "--model", "normal", "--half-life", "1h")[1])[0]["time"]
    assert before - 0.001 <= datetime.fromisoformat(timestamp).timestamp() <= time.time()
    assert (
        parse_records(run_cli("1\n", "watch", "--model", "normal", "--half-life", "9")[1])[0]["time"] is None
    )


@pytest.mark.parametrize("option", ["--expire=1h", "--silence=1h", "--bucket=1s", "--half-life=1h"])
@pytest.mark.parametrize("future_time", ["2207-01-01", "7479000000", "7479000000000"])
def test_watch_rejects_future_timestamp_without_advancing_watermark(run_cli, tmp_path, option, future_time):
    arguments = ["watch", "--model", "poisson", "--key", "k", "--time", "at", "--value", "value", option]
    rows = ["at,k,value\n2020-01-01 00:00:00,a,1\n", f"{future_time},c,1\n", "2020-01-01 00:00:02,a,2\n"]
    status, stdout, stderr = run_cli("".join(rows), *arguments, "--dead-letters", "bad")
    assert (status, stdout) == run_cli(rows[0] + rows[2], *arguments)[:2]
    assert "line 3, column 'at': time 220" in stderr and "more than a day in the future" in stderr
    assert [dead_letter["text"] for dead_letter in read_json_lines(tmp_path / "bad")] == [
        f"{future_time},c,1"
    ]


def test_watch_limits_clock_skew_only_when_options_use_time(run_cli):
    text = f"at,value\n{time.time() + 23 * 3600},1\n{time.time() + 25 * 3600},2\n"
    for extra_arguments, values in (([], [1, 2]), (["--expire", "9d"], [1])):
        stdout = run_cli(text, "watch", "--model", "poisson", "--time", "at", *extra_arguments)[1]
        assert [record["value"] for record in parse_records(stdout)] == values


def test_watch_times_out_open_quote_on_pipe(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("stream.connectors.text.OPEN_QUOTE_TIMEOUT_SECONDS", 0.05)
    os.mkfifo(pipe := tmp_path / "pipe")
    output, early_records = tmp_path / "out.jsonl", []

    def write_lines():
        with pipe.open("w") as file:
            print('k,value\n"b,2\na,3', file=file, flush=True)
            early_records.extend(wait_until(lambda: read_json_lines(output), 20))

    threading.Thread(target=write_lines, daemon=True).start()
    status, _, stderr = run_cli("", "watch", pipe, "--model", "normal", "-o", output)
    assert (status, [record["value"] for record in early_records]) == (0, [3])
    assert "line 2" in stderr


def test_watch_logs_advice_once(run_cli):
    stderr = run_cli("0\n0\n0\n0\n40\n" * 200, "watch", "--model", "poisson", "--final")[2]
    advice = stderr.splitlines()[0]
    assert "poisson" in advice
    assert stderr.count(advice) == 1


def test_watch_closes_buckets_on_idle_pipe(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(watermark, "ALLOWED_LATENESS_SECONDS", 0.0)
    os.mkfifo(pipe := tmp_path / "pipe")
    output = tmp_path / "out.jsonl"

    def write_lines():
        with pipe.open("w") as file:
            print("an error, in any words", "and another", sep="\n", file=file, flush=True)
            wait_until(lambda: len(read_json_lines(output)) >= 2)

    threading.Thread(target=write_lines, daemon=True).start()
    assert run_cli("", "watch", pipe, "--model", "poisson", "--bucket", "100ms", "-o", output)[0] == 0
    assert [record["value"] for record in read_json_lines(output)[:2]] == [2, 0]


def test_watch_compiles_in_background(run_cli, monkeypatch):
    modes = set()
    monkeypatch.setattr(JitPolicy, "get_compiled_loop", lambda policy, *arguments: modes.add(policy.mode))
    stdout = run_cli("1\n2\n", "watch", "--model", "normal")[1]
    assert (len(parse_records(stdout)), modes) == (2, {"background"})


def test_watch_accepts_null_device_as_output(run_cli):
    assert run_cli("1\n2\n", "watch", "--model", "normal", "--state", "state", "-o", os.devnull)[:2] == (
        0,
        "",
    )


def test_watch_counts_only_lines_that_match_pattern(run_cli):
    arguments = ["watch", "--model", "poisson", "--bucket", "1000w", "--pattern", "(?P<level>ERROR)"]
    (record,) = parse_records(run_cli("ERROR a\nINFO b\nERROR c\n", *arguments)[1])
    assert record["value"] == 2


def test_watch_does_not_checkpoint_past_failed_output(run_cli, tmp_path, monkeypatch):
    def raise_disk_full(self, records):
        raise OSError(28, "No space left on device")

    append_text(tmp_path / "log", "1\n2\n")
    monkeypatch.setattr("stream.io.writers.JsonLinesWriter.write", raise_disk_full)
    status, _, stderr = run_cli(
        "", "watch", "log", "--model", "normal", "--state", "state", "-o", "out.jsonl"
    )
    assert (status, "No space" in stderr) == (1, True)
    assert load_engine(tmp_path / "state").counts.events == 0


def test_watch_streams_detects_silence_and_checkpoints_on_live_pipe(tmp_path, run_cli):
    arguments = ["--model", "normal", "--state", "state", "--key", "host", "--time", "at", "--silence", "1s"]

    def count_saved_events():
        return load_engine(tmp_path / "state").counts.events

    with WatchProcess(tmp_path, *arguments) as process:
        process.send("at,host,value\n")
        for n in (1, 2):
            process.send(f"2020-01-01 00:00:00,a,{n}\n")
            assert process.read_record()["n"] == n
        silence = process.read_record()
        assert (silence["reason"], silence["time"]) == ("silent", "2020-01-01T00:00:01+00:00")
        wait_until(lambda: count_saved_events() == 2)
        status, _, stderr = run_cli("", "watch", *arguments)
        assert (status, "another `watch`" in stderr) == (2, True)
        process.send("2020-01-01 00:00:09,a,3\n2020-01-01 00:00:09,a,4")
        assert process.read_record()["n"] == 3
        assert process.stop(signal.SIGINT) == 130
        assert re.match(r"bayes-stream: \w+ 3 events", process.log)
    assert count_saved_events() == 3


def test_watch_writes_final_outputs_on_sigterm(tmp_path):
    with WatchProcess(tmp_path, "--model", "bernoulli", "--final", "--report", "r.html") as process:
        process.send("1\n0\nx\n")
        process.wait_until(lambda: "skipped" in process.log)
        assert process.stop() == 0
        assert process.read_record()["n"] == 2
    assert (tmp_path / "r.html").exists()


def test_cancel_on_signals_debounces_second_signal(monkeypatch):
    with watch_command._cancel_on_signals(cancellation := retry.CancellationToken()) as received:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        assert (cancellation.is_cancelled, list(received)) == (True, [signal.SIGTERM])
        monkeypatch.setattr(watch_command, "SIGNAL_DEBOUNCE_SECONDS", -1.0)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_watch_saves_state_when_final_output_pipe_is_closed(tmp_path):
    with WatchProcess(tmp_path, "--model", "bernoulli", "--state", "state", "--final") as process:
        process.popen.stdout.close()
        process.send("1\n0\n")
        process.popen.stdin.close()
        assert (process.popen.wait(60), process.log) == (0, "")
    assert load_engine(tmp_path / "state").counts.events == 2


def test_watch_saves_state_and_exits_quietly_on_broken_pipe(tmp_path):
    with WatchProcess(tmp_path, "--model", "bernoulli", "--state", "state") as process:
        process.send("1\n")
        process.read_record()
        process.popen.stdout.close()
        assert (process.popen.wait(60), process.log) == (0, "")
    assert load_engine(tmp_path / "state").counts.events == 1


@pytest.mark.parametrize(
    ("text", "expected_status"), [("value\nx\ny\n", 1), ("value\nx\n1\n", 0), ("value\n", 0)]
)
def test_watch_fails_if_every_row_is_bad(run_cli, text, expected_status):
    status, _, stderr = run_cli(text, "watch", "--model", "normal")
    assert (status, "no row could be used: 2 bad" in stderr) == (expected_status, bool(expected_status))


@pytest.mark.parametrize(
    "options", [["-o", "out.parquet"], ["-o", "out.jsonl", "--report", "r.html"], ["--final"]]
)
@pytest.mark.parametrize(
    ("later_time", "expected_time"), [("2024-05-01T12:00:00Z", "2024-05-01T12:00:00+00:00"), (5, 5.0)]
)
def test_watch_takes_kind_of_time_from_first_nonzero_time(
    run_cli, monkeypatch, options, later_time, expected_time
):
    feed = StreamDecoder.feed
    monkeypatch.setattr(  # a batch for each line
        StreamDecoder,
        "feed",
        lambda self, data: [x for line in data.splitlines(True) for x in feed(self, line)],
    )
    text = "".join(json.dumps({"t": time, "value": 1}) + "\n" for time in (0, later_time, later_time))
    status, stdout, stderr = run_cli(text, "watch", "--model", "poisson", "--time", "t", *options)
    assert (status, "processed 3 events" in stderr) == (0, True)
    if "out.parquet" in options:
        stdout = pl.read_parquet("out.parquet").write_ndjson()
    records = parse_records(stdout) or read_json_lines(Path("out.jsonl"))
    assert records[-1]["time"] == expected_time
