"""Writes a store that every later release must open: python -m tests.service.storage.make_service_fixture

Run it once for each format version; a released fixture is never regenerated. The store is that of a service that
was killed, so every stream has a snapshot and later log entries. Beside it go the responses that the same release
gave after reopening it.
"""

import gzip
import json
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stream.service.storage.database import STORE_FILENAME
from stream.service.storage.schema import VERSION
from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess, run_webhook_receiver, wait_until

RELEASED_VERSIONS = [1]
FIXTURE_DIRECTORY = Path(__file__).parent
DIRECTORY_PLACEHOLDER = "<directory>"
"""Stands for the directory of the file source, whose position holds an absolute path."""

CONFIG = """
retention = "36500d"

[streams.file]
model = "lognormal"
alert_rate = 1e-30
source = {{ path = "events.csv", value = "latency", key = "host", time = "at" }}

[[webhooks]]
name = "pager"
url = "http://127.0.0.1:{port}/"
streams = ["rules"]
"""
RULES = ["above 10", "above 20", "below 5"]
NO_ANOMALIES = {"alert_rate": 1e-30}
STREAMS = {
    "rules": {"model": "normal-known-sd", "sd": 2, "half_life": 3, "rules": RULES, **NO_ANOMALIES},
    "idle": {"model": "gamma", "shape": 2, "silence": "100m", "expire": "4h", **NO_ANOMALIES},
    "counter": {"model": "binomial", "counter": True, **NO_ANOMALIES},
    "bucket": {"model": "binomial", "bucket": "1h", "window": 3, **NO_ANOMALIES},
    "labels": {"model": "categorical", **NO_ANOMALIES},
    "auto": {"model": "auto"},
    "live": {"model": "poisson", "silence": "1h"},
}

# Steps are 20 minutes apart. The snapshot holds the first range, the log the second, and the third follows a restart.
SNAPSHOT_STEPS, LOGGED_STEPS, NEXT_STEPS = range(14), range(14, 17), range(17, 24)
RETRIED_EVENTS = [{"value": "red", "key": "a"}, {"key": "a"}]
STABLE_FIELDS = ("key", "time", "value", "n", "log_score", "log_evidence")


def make_events(name, steps):
    events = []
    for step in steps:
        time = datetime(2024, 1, 1, 0, 5, tzinfo=UTC) + timedelta(minutes=20 * step)
        events += [{"time": time.isoformat(), **event} for event in _make_step(name, step)]
    return [event | {"time": None} for event in events[:2]] if name == "live" else events


def _make_step(name, step):
    noise = round(float(np.sin(step * step)), 3)
    match name:
        case "rules":
            levels = {"high": 30, "middle": 15, "low": 1, "recovering": 13 if step < 17 else 8}
            return [{"key": key, "value": level + noise} for key, level in levels.items()]
        case "idle":
            pauses = {"steady": (), "expired": range(1, 20), "silent": range(7, 24), "later": range(14, 22)}
            return [{"key": key, "value": 3 + noise} for key, pause in pauses.items() if step not in pause]
        case "counter" | "bucket":
            scales = {"a": 3, "b": 5} if step not in LOGGED_STEPS else {"a": 3}
            count = step * step + 7 if name == "counter" else step % 5 + 1
            return [
                {"key": key, "value": count * k, "trials": count * 11 + step} for key, k in scales.items()
            ]
        case "labels":
            return [{"key": "a", "value": ["red", "green", "red", "007"][step % 4]}]
        case _:
            return [{"key": "a", "value": 3 if name == "live" else 50 + noise}]


def append_source_rows(directory, steps):
    with (directory / "events.csv").open("a") as file:
        file.write("at;host;latency\n" * (0 in steps))
        file.writelines(f"{step + 13:02}/01/2024 10:00;web-1;{step + 40},5\n" for step in steps if step < 19)


def select_stable_fields(record, name):
    """The fields that depend on neither the anomaly detector nor the internals of `auto`."""
    if name in ("auto", "live"):
        return {field: record[field] for field in ("key", "value", "n")}
    reasons = {field: (record.get(field) or "").split("; ") for field in ("reason", "resolved")}
    return {
        **{field: record[field] for field in STABLE_FIELDS},
        "params": record["posterior"] and record["posterior"]["params"],
        "fired": [reason for reason in reasons["reason"] if reason in (*RULES, "silent")],
        "resolved": [reason for reason in reasons["resolved"] if reason in RULES],
    }


def query_and_continue(server, name):
    """What a reopened stream holds, and the records of its next events."""
    summary, keys = server.get(name), server.get(f"{name}/keys")["keys"]
    history = [record for row in keys for record in server.get(f"{name}/history", key=row["key"])["records"]]
    if name == "file":
        append_source_rows(server.data_directory.parent, NEXT_STEPS)
        wait_until(lambda: server.get(name)["events"] > summary["events"] + 1)
        records = server.get("file/history", key="web-1")["records"][len(history) :]
    else:
        records = server.post_events(name, make_events(name, NEXT_STEPS), records=True)["records"]
    return {
        "summary": {field: summary[field] for field in ("spec", "events", "keys", "alerting", "last_id")},
        "keys": [[row["key"], row["alerting"], row["alerts"], row["last_reason"]] for row in keys],
        "history": [select_stable_fields(record, name) for record in history],
        "next": [select_stable_fields(record, name) for record in records],
    }


@contextmanager
def start_service(directory, webhook_status):
    """Yields the service and the messages that its webhook receives."""
    with run_webhook_receiver(webhook_status) as receiver:
        config = CONFIG.format(port=receiver.server_port)
        with ServiceProcess(directory, config=config, prelude=DISABLE_COMPILATION) as server:
            yield server, receiver.messages


def replace_in_positions(store_path, old, new):
    with closing(sqlite3.connect(store_path, autocommit=True)) as connection:
        connection.execute(
            "UPDATE positions SET position = CAST(replace(position, ?, ?) AS BLOB)", (old, new)
        )
        connection.execute("VACUUM")


def restore_fixture(version, directory):
    store_path = directory / "data" / STORE_FILENAME
    store_path.parent.mkdir(parents=True)
    store_path.write_bytes(gzip.decompress((FIXTURE_DIRECTORY / f"service_{version}.sqlite.gz").read_bytes()))
    replace_in_positions(store_path, DIRECTORY_PLACEHOLDER, str(directory))
    append_source_rows(directory, range(NEXT_STEPS.start))


def write_store(directory):
    def send_events(steps):
        append_source_rows(directory, steps)
        for name in STREAMS:
            assert not server.post_events(name, make_events(name, steps))["rejected"]
        wait_until(lambda: server.get("file")["events"] == steps.stop)

    with start_service(directory, webhook_status=503) as (server, _):
        for name, options in STREAMS.items():
            server.create_stream(name, **options)
        server.post_events("labels", {"key": "deleted", "value": "red", "time": "2024-01-01"})
        send_events(SNAPSHOT_STEPS)
        server.stop()
        server.start()
        send_events(LOGGED_STEPS)
        server.post_events("labels", RETRIED_EVENTS, key="request-1")
        server.client.delete("/streams/labels/keys?key=deleted").raise_for_status()
        with closing(sqlite3.connect(server.data_directory / STORE_FILENAME)) as connection:
            query = "SELECT DISTINCT kind FROM entries WHERE id > (SELECT max(entry) FROM snapshots)"
            wait_until(lambda: len(connection.execute(query).fetchall()) == 4)  # with tick and resume
    replace_in_positions(server.data_directory / STORE_FILENAME, str(directory), DIRECTORY_PLACEHOLDER)
    return (server.data_directory / STORE_FILENAME).read_bytes()


def main():
    with TemporaryDirectory() as original, TemporaryDirectory() as restored:
        compressed = gzip.compress(write_store(Path(original)), mtime=0)
        (FIXTURE_DIRECTORY / f"service_{VERSION}.sqlite.gz").write_bytes(compressed)
        restore_fixture(VERSION, Path(restored))
        with start_service(Path(restored), webhook_status=200) as (server, messages):
            wait_until(lambda: server.get_metric('bayes_stream_webhook_waiting{webhook="pager"}') == 0)
            expected = {"messages": list(messages)}
            expected["retry"] = server.post_events("labels", RETRIED_EVENTS, key="request-1")
            expected |= {name: query_and_continue(server, name) for name in (*STREAMS, "file")}
    compressed = gzip.compress(json.dumps(expected).encode(), mtime=0)
    (FIXTURE_DIRECTORY / f"service_{VERSION}.json.gz").write_bytes(compressed)


if __name__ == "__main__":
    main()
