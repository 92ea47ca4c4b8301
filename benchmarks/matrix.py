"""Every model and wrapper through every interface, beside the fastest peer. All of it takes over an hour.

python -m benchmarks.matrix [small] [one] [thousand] [million] [--rows N] [--only CASE ...]

A cell is the time for each event, and how many times as fast as the peer that is. The peer is timed on a sample of the
same events. For the commands it also parses each line, writes JSON and pays for its import; for HTTP it also parses
JSON, but has no network and no disk.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

import polars as pl

import stream
from benchmarks.cases import CASES, SLOW_CASES, Workload, to_event_tuples
from benchmarks.harness import best_times, duration, header, row
from benchmarks.peers import get_peers
from tests.service.harness import ServiceProcess, wait_until

KEYS = {"small": 1, "one": 1, "thousand": 1000, "million": 1_000_000}
INTERFACES = ("`update`", "`Monitor`", "`stream.replay`", "`replay`", "`watch`", "HTTP")
SMALL, SAMPLE, BATCH = 1000, 3000, 10_000
PEER_SECONDS = 0.15


def time_once(job):
    return best_times(job, rounds=1)[0]


def serialize_events(events):
    """CSV, or JSON Lines if there are vectors."""
    return events.write_ndjson() if pl.Array in events.dtypes else events.write_csv()


class InterfaceTimer:
    """Each method gives the seconds for one event."""

    def __init__(self, workload):
        self._workload, self._model, self._rows = workload, workload.model, workload.events.height

    def time_update(self):
        events, model = to_event_tuples(self._workload.sample(SAMPLE)), self._model

        def job():
            states, initial = {}, model.initial()
            for value, key, details in events:
                states[key] = model.update(states.get(key, initial), value, **details)

        return best_times(job)[0] / len(events)

    def time_monitor(self):
        """Reading the score, the surprise and the predictive's interval.

        A busy monitor turns compiled by itself after a few seconds. For a large input, those are left out.
        """
        monitor, seconds = stream.Monitor(self._model), 0.0
        monitor._jit.mode = self._rows != SMALL
        input_events = (
            self._workload.events
            if self._workload.keys > 1000
            else self._workload.events.head(self._rows // 5 + SMALL)
        )
        for events in map(to_event_tuples, input_events.iter_slices(BATCH)):
            started = time.perf_counter()
            for value, key, details in events:
                record = monitor.observe(value, key, **details)
                _ = record.log_score, record.surprise, record.predictive and record.predictive.low
            seconds += time.perf_counter() - started
        return seconds / input_events.height

    def time_replay(self):
        return (
            best_times(self._workload.replay, rounds=1 if self._workload.keys > 1000 else 2)[0] / self._rows
        )

    def time_commands(self):
        """Whole processes, from a pipe to JSON Lines."""
        options = (self._workload.options | self._workload.columns).items()
        flags = [f"--{option.replace('_', '-')}" + f"={x}" * (x is not True) for option, x in options]
        data = serialize_events(self._workload.events).encode()

        def run(name):
            line = [sys.executable, "-m", "stream", name, "-", "--quiet", *flags]
            return time_once(lambda: subprocess.run(line, input=data, stdout=subprocess.DEVNULL, check=True))

        return run("replay") / self._rows, run("watch") / self._rows

    def time_http(self, server):
        """Durable NDJSON batches, to a server that has loaded the model's code."""
        server.client.put("/streams/timed", json=self._workload.options).raise_for_status()
        wait_until(lambda: server.get_metric('bayes_stream_compiled{stream="timed"}'))
        bodies = [part.write_ndjson().encode() for part in self._workload.events.iter_slices(BATCH)]
        request_options = {"headers": {"content-type": "application/x-ndjson"}, "timeout": 600}

        def send():
            for body in bodies:
                response = server.client.post("/streams/timed/events", content=body, **request_options)
                assert not response.raise_for_status().json()["rejected"], response.text[:300]

        seconds = time_once(send)
        server.client.delete("/streams/timed", timeout=600).raise_for_status()
        return seconds / self._rows


def time_peer_step(step, peer, events):
    """Seconds for each event, on as many of them as fit in PEER_SECONDS. The faster of two runs."""
    timings = []
    for _ in range(2):
        states, started, count = {}, time.perf_counter(), 0
        while count < len(events) and time.perf_counter() - started < PEER_SECONDS:
            chunk = events[count : 2 * count + 8]
            for value, key, details in chunk:
                states[key] = step(states[key] if key in states else peer.make_state(), value, details)
            count += len(chunk)
        timings.append((time.perf_counter() - started) / count)
    return min(timings)


@cache
def time_import(module):
    return best_times(lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True))[0]


def time_peer(peer, workload):
    """Seconds for each event, in the order of INTERFACES."""
    sample = workload.sample(SAMPLE)
    events, last = to_event_tuples(sample), {}

    def record(state, value, details):
        state, last["record"] = peer.record(state, value, details)
        return state

    learning, recording = time_peer_step(peer.update, peer, events), time_peer_step(record, peer, events)
    in_bulk, by_key = recording, [part["value"].to_numpy() for part in sample.partition_by("key")]
    if peer.update_batch(by_key[0]):
        in_bulk = min(recording, time_once(lambda: list(map(peer.update_batch, by_key))) / len(events))

    lines, text = sample.write_ndjson().splitlines(), serialize_events(sample).splitlines()
    decoding, splitting, writing = best_times(
        lambda: list(map(json.loads, lines)),
        lambda: list(csv.reader(text)),
        lambda: [json.dumps(last["record"]) for _ in lines],
    )
    reading = decoding if text == lines else splitting
    command = in_bulk + (reading + writing) / len(lines) + time_import(peer.module) / workload.events.height
    return learning, recording, in_bulk, command, command, in_bulk + decoding / len(lines)


def format_ratio(ratio):
    return f"{ratio:,.0f}x" if ratio >= 9.95 else f"{ratio:.2g}x"


def measure_size(size, rows, cases, server):
    keys = KEYS[size]
    header(f"{keys:,} key{'s' * (keys > 1)}, {'small' if size == 'small' else 'large'}", "Peer", *INTERFACES)
    for case in cases:
        count = SMALL if size == "small" else rows // 5 if case.startswith(SLOW_CASES) else rows
        workload = Workload(case, count + keys * (size == "million"), keys)
        timer, peers = InterfaceTimer(workload), get_peers(case)
        own_times = (
            timer.time_update(),
            timer.time_monitor(),
            timer.time_replay(),
            *timer.time_commands(),
            timer.time_http(server),
        )
        best_peer_times = map(min, zip(*(time_peer(peer, workload) for peer in peers), strict=True))
        cells = (
            f"{duration(a)}, {format_ratio(b / a)}" for a, b in zip(own_times, best_peer_times, strict=True)
        )
        row(case, ", ".join(peer.name for peer in peers), *cells)


def main(sizes=(), rows=1_000_000, only=()):
    warnings.simplefilter("ignore", RuntimeWarning)  # the peers' first few events divide by zero
    with tempfile.TemporaryDirectory() as directory, ServiceProcess(Path(directory)) as server:
        for size in sizes or KEYS:
            measure_size(size, rows, only or CASES, server)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="*", default=())
    main(**vars(parser.parse_args()))
