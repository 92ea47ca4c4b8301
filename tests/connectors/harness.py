"""Runs `watch` in a subprocess, polls sources in this process, and checks exactly-once delivery across kills."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress

import polars as pl

import stream
from stream.connectors.factory import open_source
from stream.connectors.options import LiveSourceKeywords
from stream.connectors.retry import TransientError
from stream.connectors.source import SourceConfig
from stream.core.options import get_options
from stream.engine.updater_adapter import to_in_place_model
from stream.io.pipeline import split_options

KILL_COUNT = int(os.environ.get("BAYES_STREAM_KILLS", "3"))
"""The number of kills in each kill test. Increase it for a longer run."""

DISABLE_JIT = """
from stream.engine.jit import policy
policy.THRESHOLDS["background"] = policy.JitThresholds(1e9, 1e9)
"""

FREQUENT_CHECKPOINTS = f"""{DISABLE_JIT}
from stream.connectors import watch
watch.CHECKPOINT_INTERVAL_SECONDS, watch.CHECKPOINT_TIME_FRACTION = 0.04, 0.5
"""
"""Makes checkpoints so frequent that some kills interrupt one."""


def wait_until(condition, timeout=60.0):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.01)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def read_json_lines(path):
    """Parse each complete line."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


class WatchProcess:
    def __init__(self, directory, *arguments, prelude="", env=None):
        self._log = directory / "watch.log"
        program = f"{prelude}\nimport sys, stream.cli\nsys.exit(stream.cli.main())"
        with self._log.open("w") as log:
            self.popen = subprocess.Popen(
                [sys.executable, "-c", program, "watch", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=directory,
                env=os.environ | (env or {}),
            )

    @property
    def log(self):
        return self._log.read_text()

    def send(self, text):
        self.popen.stdin.write(text.encode())
        self.popen.stdin.flush()

    def read_record(self):
        line = self.popen.stdout.readline()
        assert line, self.log
        return json.loads(line)

    def wait_until(self, condition):
        wait_until(lambda: condition() or self.popen.poll() is not None)
        assert condition(), self.log

    def stop(self, number=signal.SIGTERM):
        self.popen.send_signal(number)
        return self.popen.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.popen.kill()
        self.popen.wait()
        self.popen.stdout.close()
        with suppress(BrokenPipeError):
            self.popen.stdin.close()


class SourceReader:
    """Polls a source directly, and stores its positions as a runner would."""

    def __init__(self, source, metadata):
        self.source, self.metadata = source, metadata
        self.bad_rows, self.results = [], []
        source.restore_position(json.loads(json.dumps(metadata)))

    def poll(self):
        self.results.append(result := self.source.poll(0.02))
        if result.position is not None:
            self.source.store_position(self.metadata, json.loads(json.dumps(result.position)))
        self.bad_rows += [result.describe_row(row) for batch in result.batches for row in batch.bad_rows]
        return [event for batch in result.batches for event in batch.events.to_dicts()]

    def read_events(self, count=0):
        """Read until the source is idle and has returned at least `count` events."""
        events, deadline = [], time.monotonic() + 30
        while True:
            assert time.monotonic() < deadline, events
            try:
                events += self.poll()
            except TransientError:
                time.sleep(0.02)
                continue
            last = self.results[-1]
            if last.is_last or (len(events) >= count and last.is_idle and not last.lag):
                return events

    def read_values(self, count=0):
        return [event["value"] for event in self.read_events(count)]


@contextmanager
def open_reader(location, metadata=None, model="normal", options=None, batch_rows=1 << 20, **keywords):
    source_options = {
        name: keywords.pop(name) for name in get_options(LiveSourceKeywords) if name in keywords
    }
    columns, settings = split_options(keywords)
    config = SourceConfig(columns, to_in_place_model(stream.model(model)).traits, settings, batch_rows)
    with closing(open_source(str(location), config, options or {}, source_options)) as source:
        yield SourceReader(source, {} if metadata is None else metadata)


def replay_records(events, **options):
    """Return the records of `stream.replay`, after a round trip through JSON."""
    records = stream.replay(pl.DataFrame(events), "normal", key="key", **options)
    return [json.loads(line) for line in records.write_ndjson().splitlines()]


def sort_by_key(records):
    return sorted(records, key=lambda record: (record["key"], record["n"]))


class EventProducer:
    """Generates events, 3% of them invalid, and passes their JSON to `send(key, text)`."""

    def __init__(self, send):
        self._send, self._random = send, random.Random(1)
        self.good_events, self.bad_texts = [], []

    def __call__(self, count=20):
        for _ in range(count):
            event = {"key": f"host{self._random.randrange(7)}", "value": self._random.gauss(5, 2)}
            if self._random.random() < 0.03:
                self.bad_texts.append(text := json.dumps({**event, "value": f"wrong {len(self.bad_texts)}"}))
            else:
                self.good_events.append(event)
                text = json.dumps(event)
            self._send(event["key"], text)


def kill_repeatedly(directory, arguments, producer, after_kill=lambda: None):
    """Send SIGKILL at random times while events arrive, then run to the end. Return the output's records."""
    output, rng = directory / "records.jsonl", random.Random(2)
    arguments = [*arguments, "--model", "normal", "--key", "key", "--state", "state", "--output", output]
    for _ in range(KILL_COUNT):
        previous_mtime = output.stat().st_mtime_ns if output.exists() else None
        producer()
        with WatchProcess(directory, *arguments, prelude=FREQUENT_CHECKPOINTS) as process:
            process.wait_until(lambda: output.exists() and output.stat().st_mtime_ns != previous_mtime)  # noqa: B023
            deadline = time.monotonic() + rng.uniform(0.0, 0.5)
            while time.monotonic() < deadline:
                producer()
                time.sleep(0.01)
            assert process.popen.poll() is None, process.log
        after_kill()
    producer()
    with WatchProcess(directory, *arguments) as process:
        process.wait_until(lambda: output.read_bytes().count(b"\n") >= len(producer.good_events))
        process.wait_until(
            lambda: len(read_json_lines(directory / "state.bad.jsonl")) >= len(producer.bad_texts)
        )
        assert process.stop() == 0, process.log
    assert sorted(
        dead_letter["text"] for dead_letter in read_json_lines(directory / "state.bad.jsonl")
    ) == sorted(producer.bad_texts)
    return read_json_lines(output)


def deduplicate_records(messages):
    """Return one record for each id, and assert that messages with the same id are equal."""
    records = {}
    for message in messages:
        record = json.loads(message)
        assert records.setdefault(record.pop("id"), record) == record
    return list(records.values())
