"""kill -9 at random points under concurrent writers, and then a comparison with an offline replay."""

import json
import os
import random
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import httpx
import polars as pl

import stream
from stream.service.storage import open_read_transaction
from stream.service.storage.export import StreamExport
from tests.service.harness import ServiceProcess, find_free_port, wait_until

STREAMS = {
    "exact": {"model": "normal"},
    "windowed": {"model": "normal", "window": 20},
}
WRITER_COUNT = 4
# Snapshots come many times a second and in many parts, so that kills land inside them too.
# A parent that has done the imports forks each service, so that kills land in the service's own work.
SUPERVISOR_PRELUDE = """
import os, sys, stream.service.server
from stream.service import durable_stream
from stream.service.incidents import manager
from stream.service.storage import snapshots
manager.GROUP_WAIT_SECONDS = 0.02
durable_stream.SNAPSHOT_INTERVAL_SECONDS, durable_stream.SNAPSHOT_DURATION_RATIO = 0.01, 0.0
snapshots.PART_BYTES = 2000
durable_stream.COMPILE_MODE = False
while child := os.fork():
    os.waitpid(child, 0)
print(f"process {os.getpid()} began", file=sys.stderr, flush=True)
"""


def kill_at_random(server, kill_count, rng, wait_before_kill=None):
    """Every fifth kill lands during recovery. The others follow `wait_before_kill()`, or else a random delay."""

    def find_process(count):
        """The pid and the log output of the service process with this index."""
        log = server.log
        assert "error" not in log and "Traceback" not in log, log
        parts = re.split(r"process (\d+) began", log)[2 * count + 1 :]
        return parts and (int(parts[0]), parts[1])

    recovery_seconds = 0.0
    for kill_index in range(kill_count):
        process, start_time = wait_until(partial(find_process, kill_index), 120)[0], time.monotonic()
        if kill_index % 5 == 4:
            time.sleep(rng.uniform(0.0, recovery_seconds))
        else:
            wait_until(lambda kill_index=kill_index: "serving" in find_process(kill_index)[1], 120)
            recovery_seconds = time.monotonic() - start_time
            httpx.get(f"{server.url}/healthz", timeout=120, verify=False)
            if wait_before_kill:
                wait_before_kill()
            else:
                time.sleep(rng.uniform(0.05, 0.6))
        os.kill(process, signal.SIGKILL)
    wait_until(lambda: find_process(kill_count) and "serving" in find_process(kill_count)[1], 120)


def run_writer(server, writer, finished):
    """Send batches under this writer's own keys, each until it is acknowledged, and some once more."""
    rng, name = random.Random(writer), list(STREAMS)[writer % len(STREAMS)]
    sent, records, retries = [], [], 0
    with httpx.Client(timeout=30, trust_env=False, verify=False) as client:
        while not finished.is_set():
            batch = [
                {
                    "key": f"{writer}-{rng.randrange(5)}",
                    "time": len(sent) + row,
                    "value": rng.gauss(5, 2),
                }
                for row in range(rng.choice([1, 1, 3, 40]))
            ]
            responses, deadline = [], time.monotonic() + 120
            while len(responses) < 1 + (len(sent) % 5 == 0):
                try:
                    response = client.post(
                        f"{server.url}/streams/{name}/events?records=true",
                        json=batch,
                        headers={"idempotency-key": f"{writer}-{len(sent)}"},
                    )
                    responses.append(response.raise_for_status().json())
                except httpx.TransportError:
                    assert time.monotonic() < deadline
                    retries += 1
                    time.sleep(0.05)
            assert responses[0] == responses[-1] and responses[0]["accepted"] == len(batch)
            sent += batch
            records += responses[0]["records"]
    return name, sent, records, retries


def run_crash_test(directory, kill_count, seed=0):
    """Returns the number of events, all of which were counted exactly once."""
    rng, finished = random.Random(seed), threading.Event()
    server = ServiceProcess(directory, "--port", str(find_free_port()), prelude=SUPERVISOR_PRELUDE)
    with server, ThreadPoolExecutor(WRITER_COUNT) as pool:
        for name, options in STREAMS.items():
            server.create_stream(name, **options)
        writers = [pool.submit(run_writer, server, writer, finished) for writer in range(WRITER_COUNT)]
        try:
            kill_at_random(server, kill_count, rng)
        finally:
            finished.set()
        results = [writer.result() for writer in writers]
        assert all(retries for *_, retries in results)
        for name, sent, records, _ in results:
            assert_matches_replay(server, name, sent, records)
        total = sum(len(sent) for _, sent, *_ in results)
        assert sum(server.get(name)["events"] for name in STREAMS) == total
        for name in STREAMS:
            with server.subscribe(name, last_id=0) as updates:
                ids = range(1, server.get(name)["last_id"] + 1)
                assert [id for _, id, _ in islice(updates, len(ids))] == list(ids)
        return total


def assert_matches_replay(server, name, sent, records):
    options = dict(STREAMS[name])
    events = pl.DataFrame(sent).cast({"time": pl.Float64})
    replayed = stream.replay(events, stream.model(options.pop("model"), **options), key="key", time="time")
    expected = [json.loads(line) for line in replayed.write_ndjson().splitlines()]
    assert records == expected
    for key, record in {record["key"]: record for record in expected}.items():
        assert server.get(f"{name}/state", key=key) == record
    with open_read_transaction(server.data_directory) as connection:
        logged = pl.concat(StreamExport(connection, name).read_events())
    assert logged.filter(pl.col("key").is_in(set(events["key"]))).select(events.columns).equals(events)
