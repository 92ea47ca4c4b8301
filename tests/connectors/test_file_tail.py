import gzip
import itertools
import random
import shutil
import time

import pytest

import stream
from stream.cli import main
from stream.connectors import file_tail
from stream.core.errors import DataError, UsageError
from tests.connectors.harness import (
    EventProducer,
    WatchProcess,
    append_text,
    kill_repeatedly,
    open_reader,
    read_json_lines,
    replay_records,
)


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(file_tail, "ROTATION_WAIT_SECONDS", 0.05)
    return tmp_path / "app.log"


def rotate_log(log, method):
    """Rotate as logrotate does."""
    for number in range(len(list(log.parent.iterdir())), 0, -1):
        for suffix in ("", ".gz"):
            if (old := log.with_name(f"{log.name}.{number}{suffix}")).exists():
                old.rename(log.with_name(f"{log.name}.{number + 1}{suffix}"))
    first = log.with_name(f"{log.name}.1")
    if method == "copytruncate":
        shutil.copy(log, first)
        log.write_text("")
    else:
        log.rename(first)
    if method == "compress":
        compressed_path = log.with_name(f"{first.name}.gz")
        compressed_path.write_bytes(gzip.compress(first.read_bytes()))
        shutil.copystat(first, compressed_path)
        first.unlink()


ROTATIONS = ("rename", "copytruncate", "compress")


def test_file_tail_waits_for_file_and_for_end_of_line(log, caplog):
    metadata = {}
    with open_reader(log, metadata) as reader:
        assert reader.read_values() == []
        assert "does not exist" in caplog.text
        append_text(log, "host,val")
        assert reader.read_values() == []
        append_text(log, "ue\na,1\nb,2")
        assert reader.read_values() == [1]
        append_text(log, '5\n"c\n')
        assert reader.read_values() == [25]
    append_text(log, 'd",3\n')
    with open_reader(log, metadata) as reader:
        assert reader.read_values() == [3]


@pytest.mark.parametrize("header", ["host,value\n", ""])
@pytest.mark.parametrize("rotation_count", [1, 3])
@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize("method", ROTATIONS)
def test_file_tail_reads_each_row_once_across_rotation(log, method, is_running, rotation_count, header):
    metadata = {}
    append_text(log, "host,value\nold,-1\n")
    rotate_log(log, method)
    append_text(log, "host,value\na,0\n")
    with open_reader(log, metadata) as reader:
        assert reader.read_values() == [0]
        for number in range(1, 2 * rotation_count, 2):
            append_text(log, f"a,{number}")
            rotate_log(log, method)
            append_text(log, f"{header}a,{number + 1}\n")
        values = reader.read_values(2 * rotation_count) if is_running else []
    with open_reader(log, metadata) as restarted:
        assert values + restarted.read_values() == list(range(1, 2 * rotation_count + 1))
    assert reader.bad_rows == restarted.bad_rows == []


def test_file_tail_follows_rotated_file_until_writer_reopens(log):
    append_text(log, "1\n")
    with open_reader(log) as reader, log.open("a", buffering=1) as writer:
        assert reader.read_values() == [1]
        rotate_log(log, "rename")
        log.touch()
        assert reader.read_values() == []
        writer.write("2\n")
        assert reader.read_values() == [2]
        append_text(log, "1\n2\n")
        assert reader.read_values(2) == [1, 2]


def test_file_tail_accepts_reordered_header_after_rotation(log):
    append_text(log, "other,value\n9,1\n")
    with open_reader(log) as reader:
        assert reader.read_values() == [1]
        rotate_log(log, "rename")
        append_text(log, "value,other\n2,9\n")
        assert reader.read_values(1) == [2]


@pytest.mark.parametrize("content", ["7\n", "7\n8\n9\n", "\0\0\0\0" + "7\n"])
def test_file_tail_detects_truncation_after_regrowth(log, content):
    append_text(log, "1\n2\n")
    with open_reader(log) as reader:
        assert reader.read_values() == [1, 2]
        log.write_text(content)
        assert reader.read_values(1) == [int(line) for line in content.strip("\0").split()]


def test_file_tail_reports_replaced_file_and_ignores_other_logs(log, caplog):
    metadata = {}
    append_text(log, "1\n")
    with open_reader(log, metadata) as reader:
        reader.read_values()
    log.unlink()
    append_text(log.with_name("app-2.log"), "5\n")
    append_text(log, "2\n")
    with open_reader(log, metadata) as reader:
        assert reader.read_values() == [2]
    assert "no longer exists" in caplog.text


def test_file_tail_continues_file_rewritten_with_same_prefix(log):
    append_text(log, "1\n2\n")
    with open_reader(log) as reader:
        assert reader.read_values() == [1, 2]
        append_text(temporary_path := log.with_name("draft"), "1\n2\n3\n")
        temporary_path.replace(log)
        assert reader.read_values(1) == [3]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, [7]) for name in ("app-2.log", "app.errors.log", "app.log.errors", "apple.log", "app.csv")),
        *((name, [5, 7]) for name in ("app.log.1", "app.log.bak", "app-2026-03-01.log")),
    ],
)
def test_file_tail_accepts_only_rotated_names_as_copy(log, name, expected):
    append_text(log, "1\n1\n")
    with open_reader(log) as reader:
        assert reader.read_values() == [1, 1]
        append_text(log.with_name(name), "1\n1\n5\n")
        log.write_text("7\n")
        assert reader.read_values(len(expected)) == expected


def read_values_for(reader, seconds):
    """Return the values that arrive within `seconds`."""
    deadline, values = time.monotonic() + seconds, reader.read_values()
    while time.monotonic() < deadline:
        values += reader.read_values()
    return values + reader.read_values()


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize("method", ["deleted", "left empty", "compressed"])
def test_file_tail_reads_recreated_file_from_start(log, method, is_running):
    metadata = {}
    append_text(log, "1\n1\n0\n")
    with open_reader(log, metadata) as reader:
        assert reader.read_values() == [1, 1, 0]
        rotate_log(log, "compress") if method == "compressed" else log.unlink()
        if method == "left empty":
            log.touch()
        assert read_values_for(reader, 0.2) == []
        append_text(log, "1\n1\n0\n1\n")
        values = reader.read_values(1) if is_running else []
    with open_reader(log, metadata) as restarted:
        assert values + restarted.read_values(4 - len(values)) == [1, 1, 0, 1]


def test_file_tail_continues_file_renamed_and_restored(log):
    metadata = {}
    append_text(log, "1\n")
    with open_reader(log, metadata) as reader:
        assert reader.read_values() == [1]
        moved_path = log.rename(log.with_name("moved_path"))
        assert read_values_for(reader, 0.2) == []
        moved_path.rename(log)
        assert reader.read_values() == []
    append_text(log, "2\n")
    with open_reader(log, metadata) as restarted:
        assert restarted.read_values() == [2]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_file_tail_rejects_only_line_with_unclosed_quote(log, monkeypatch, ending):
    monkeypatch.setattr("stream.connectors.text.OPEN_QUOTE_TIMEOUT_SECONDS", 0.05)
    metadata = {}
    append_text(log, 'k,value\na,1\n"b,2\na,3\na,4\na,5'.replace("\n", ending))
    with open_reader(log, metadata) as reader:
        assert reader.read_values(3) == [1, 3, 4]
    assert reader.bad_rows == [("line 3: '\"b,2' has a quote that does not close its cell", b'"b,2')]
    append_text(log, ending)
    with open_reader(log, metadata) as restarted:
        assert (restarted.read_values(), restarted.bad_rows) == ([5], [])


def test_file_tail_waits_for_multiline_cell(log, monkeypatch):
    monkeypatch.setattr("stream.connectors.text.OPEN_QUOTE_TIMEOUT_SECONDS", 0.02)
    append_text(log, 'k,value\n"first\nsecond\n')
    with open_reader(log) as reader:
        assert read_values_for(reader, 0.2) == []
        append_text(log, 'third",2\n')
        assert (reader.read_values(), reader.bad_rows) == ([2], [])


def test_file_tail_follows_symlink_across_dated_files(log):
    metadata, days = {}, [log.with_name(f"app-2026-01-0{day}.log") for day in (1, 2, 3)]
    append_text(days[0], "1\n")
    log.symlink_to(days[0])
    with open_reader(log, metadata) as reader:
        assert reader.read_values() == [1]
    for day, value in zip(days, (2, 3, 4), strict=True):
        append_text(day, f"{value}\n")
    log.unlink()
    log.symlink_to(days[2])
    with open_reader(log, metadata) as reader:
        assert reader.read_values(3) == [2, 3, 4]


def test_file_tail_resumes_after_any_byte(log):
    text = '\ufeffTitle\r\n\r\nhost;value\r\n"a;\r\nb";1,5\r\né;x\r\nc;2,25\r\n'.encode()
    metadata, events, bad_rows = {}, [], []
    for size in range(len(text) + 1):
        with log.open("ab") as file:
            file.write(text[size - 1 : size] if size else b"")
        with open_reader(log, metadata, key="host") as reader:
            events += reader.poll()
            bad_rows += reader.bad_rows
    assert events == [{"key": "a;\nb", "value": 1.5}, {"key": "c", "value": 2.25}]
    assert [raw for _, raw in bad_rows] == ["é;x".encode()]


def test_file_tail_reports_unread_bytes_as_lag(log):
    append_text(log, "1\n" * 100)
    with open_reader(log, batch_rows=10) as reader:
        assert len(reader.poll()) == 10
        assert reader.results[-1].lag == 180


def test_file_tail_rejects_compressed_file(log):
    with pytest.raises(UsageError, match="use replay"), open_reader(log.with_suffix(".gz")):
        pass
    log.write_bytes(gzip.compress(b"1\n"))
    with pytest.raises(DataError, match="gzip"), open_reader(log) as reader:
        reader.poll()


def test_file_tail_shares_position_with_replay(log, tmp_path):
    output, state = tmp_path / "records.jsonl", tmp_path / "state"
    arguments = ["--model", "normal", "--state", str(state), "--fields", "n,value"]

    def watch_until_count(n):
        with WatchProcess(tmp_path, log, *arguments, "--output", output) as process:
            process.wait_until(lambda: any(record["n"] >= n for record in read_json_lines(output)))
            assert process.stop() == 0

    append_text(log, "value\n1\n2\n")
    assert main(["replay", str(log), *arguments, "--output", str(output)]) == 0
    append_text(log, "3\n")
    watch_until_count(3)
    append_text(log, "4\n")
    assert stream.replay(log, "normal", state=state)["value"].to_list() == [4]
    append_text(log, "5\n")
    rotate_log(log, "compress")
    append_text(log, "value\n6\n")
    watch_until_count(6)
    assert read_json_lines(output) == [{"value": n, "n": n} for n in (1, 2, 3, 5, 6)]
    for path in (log, tmp_path / "app.log.1.gz"):
        assert stream.replay(path, "normal", state=state).is_empty()


@pytest.mark.parametrize(
    ("processed", "before", "after", "expected_values"),
    [("2", "", "0\n", [20]), ("2", "0\n", "", [20]), ("20", "\n", "", []), ("20\n", "", "", [])],
)
def test_file_tail_rereads_partial_line_processed_by_replay(
    log, tmp_path, processed, before, after, expected_values
):
    append_text(log, f"value\n10\n{processed}")
    stream.replay(log, "normal", state=tmp_path / "state")
    append_text(log, before)
    with WatchProcess(tmp_path, log, "--model", "normal", "--state", "state") as process:
        process.wait_until((tmp_path / ".state.lock").exists)
        append_text(log, f"{after}30\n")
        records = [process.read_record() for _ in range(len(expected_values) + 1)]
    assert [record["value"] for record in records] == [*expected_values, 30]
    assert (records[-1]["n"], records[-1]["posterior"]["mean"]) == (3, 20)


def test_file_tail_reports_partial_line_without_rollback_point(log, tmp_path):
    append_text(log, "value\n10\n2")
    stream.replay(log, "normal", state=tmp_path / "state")
    stream.replay([5.0], "normal", state=tmp_path / "state")
    append_text(log, "0\n30\n")
    with WatchProcess(tmp_path, log, "--model", "normal", "--state", "state") as process:
        assert process.read_record()["value"] == 30
        process.wait_until(lambda: f"row 2 of {log} was incomplete" in process.log)


def test_file_tail_is_exactly_once_across_kills(log, tmp_path):
    rng, methods = random.Random(3), itertools.cycle(ROTATIONS)

    def send(key, text):
        split_index = rng.randrange(len(text))
        append_text(log, text[:split_index])
        append_text(log, text[split_index:] + "\n")
        if len(producer.good_events) % 500 == 250 and text not in producer.bad_texts:
            rotate_log(log, next(methods))

    producer = EventProducer(send)
    records = kill_repeatedly(tmp_path, [log], producer, after_kill=lambda: producer(300))
    assert records == replay_records(producer.good_events)
