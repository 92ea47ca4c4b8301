"""The service's speed, with every event durable.

    python -m benchmarks.service [batches] [start] [singles] [latency] [soak] [kills]

The load comes from this process, on the same machine. The model is `normal`, with every usual field.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import uvloop

from benchmarks.harness import best_times, duration, header, row
from benchmarks.service_load import encode_request, run_closed_loop, run_open_loop, subscribe
from tests.service import crash_recovery
from tests.service.harness import ServiceProcess, wait_until

PATH = "/streams/bench/events"
BATCH = 10_000
ROUNDS = 3
rng = np.random.default_rng(0)


def make_lines(keys):
    values = rng.normal(100.0, 15.0, len(keys)).round(3).tolist()
    return [json.dumps({"key": f"host-{k}", "value": x}).encode() for k, x in zip(keys, values, strict=True)]


def make_batch(keys):
    return encode_request(PATH, b"\n".join(make_lines(keys)), lines=True)


def make_single_requests(path):
    return [encode_request(path, line) for line in make_lines(rng.integers(0, 1000, 20_000).tolist())]


@contextmanager
def start_compiled_service(directory):
    with ServiceProcess(directory) as server:
        server.create_stream("bench", model="normal")
        message = make_batch(rng.integers(0, 1000, BATCH).tolist())
        uvloop.run(run_closed_loop(server.port, iter([message] * 5), 1, 60))
        wait_until(lambda: server.get_metric('bayes_stream_compiled{stream="bench"}'), 300)
        yield server


@contextmanager
def start_empty_service(kind):
    program = [sys.executable, "-m", "benchmarks.service_load", kind]
    with subprocess.Popen(program, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def measure_batches(directory, args):
    lines = make_lines(rng.integers(0, 1000, 20 * BATCH).tolist())
    messages = [
        encode_request(PATH, b"\n".join(lines[i : i + BATCH]), True) for i in range(0, len(lines), BATCH)
    ]
    texts = [line.decode() for line in lines]

    def parse_lines():
        for line in texts:
            json.loads(line)

    with start_compiled_service(directory) as server:
        parsed = len(lines) / best_times(parse_lines, rounds=5)[0]
        for connections in (1, 4):
            floods = (
                run_closed_loop(server.port, cycle(messages), connections, args.seconds / ROUNDS)
                for _ in range(ROUNDS)
            )
            rate = BATCH * median(map(uvloop.run, floods))
            row(
                f"NDJSON batches of 10,000, 1,000 keys, {connections} at a time",
                f"{rate:,.0f} events/s",
                f"json.loads loop: {parsed:,.0f}",
                f"{rate / parsed:.2f}x (target 2)",
            )


def measure_startup(directory, args):
    """Batches from the moment that a new service has made the stream, with its compiled code cached on disk."""
    with start_compiled_service(directory / "first"):
        pass
    message = make_batch(rng.integers(0, 1000, BATCH).tolist())
    with ServiceProcess(directory / "second") as server:
        server.create_stream("bench", model="normal")
        first, rate = (
            uvloop.run(run_closed_loop(server.port, iter([message] * count), 1, 60)) for count in (1, 20)
        )
    row("A new service's first batch", duration(1 / first), f"the next 20: {BATCH * rate:,.0f} events/s", "")


def measure_single_requests(directory, args):
    with (
        start_compiled_service(directory) as server,
        start_empty_service("fastapi") as fastapi_port,
        start_empty_service("asgi") as bare,
    ):
        service_results, empty = make_single_requests(PATH), make_single_requests("/streams/empty/events")
        rounds = [
            [
                uvloop.run(run_closed_loop(port, cycle(messages), 64, args.seconds / ROUNDS))
                for port, messages in ((server.port, service_results), (fastapi_port, empty), (bare, empty))
            ]
            for _ in range(ROUNDS)
        ]
    rate, *others = np.median(rounds, axis=0)
    for name, other in zip(("empty FastAPI handler", "bare ASGI handler, no framework"), others, strict=True):
        work = "One event a request, 64 connections"
        row(work, f"{rate:,.0f} requests/s", f"{name}: {other:,.0f}", f"{rate / other:.2f}x (target 0.5)")


def measure_fsync(directory):
    times = []
    with (directory / "fsync").open("wb", buffering=0) as file:
        for _ in range(500):
            file.write(bytes(8192))
            started = time.perf_counter()
            os.fsync(file.fileno())
            times.append(time.perf_counter() - started)
    return times


def measure_latency(directory, args):
    """From when an event was due to be sent until a subscriber to the whole stream has its record."""
    messages = make_single_requests(PATH)

    async def measure(port, rate):
        arrivals = []
        listener = asyncio.create_task(subscribe(port, "/streams/bench/updates", arrivals))
        await asyncio.sleep(0.5)
        due = await run_open_loop(port, lambda index: messages[index % len(messages)], rate, args.seconds, 64)
        await asyncio.sleep(0.5)
        listener.cancel()
        times, counts = np.array(arrivals).T
        assert counts[-1] == len(due)
        return times[np.searchsorted(counts, np.arange(1, len(due) + 1))] - due

    with start_compiled_service(directory) as server:
        rate = uvloop.run(run_closed_loop(server.port, cycle(messages), 64, args.seconds / 2)) / 2
        delays = uvloop.run(measure(server.port, rate))
    service_results, disk = (
        map(duration, np.quantile(times, [0.5, 0.99])) for times in (delays, measure_fsync(directory))
    )
    row(
        f"Event to subscriber, at half the peak ({rate:,.0f} requests/s)",
        "median {}, p99 {}".format(*service_results),
        "fsync: median {}, p99 {}".format(*disk),
        "target: p99 under 20 ms",
    )


def measure_soak(directory, args):
    """Every key is made first. Then batches go round them as fast as they are taken, until kill -9."""
    order = rng.permutation(args.keys)
    messages = [make_batch(order[start : start + BATCH].tolist()) for start in range(0, args.keys, BATCH)]

    def get_resident_mib(kind="VmRSS:"):
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.partition(kind)[2].split()[0]) / 1024

    async def sample_memory():
        load, sizes = (
            asyncio.create_task(run_closed_loop(server.port, cycle(messages), 2, args.soak_seconds)),
            [],
        )
        while not (await asyncio.wait([load], timeout=0.25))[0]:
            sizes.append(get_resident_mib())
        return BATCH * load.result(), sizes

    with start_compiled_service(directory) as server:
        uvloop.run(run_closed_loop(server.port, iter(messages), 2, 600))
        rate, sizes = uvloop.run(sample_memory())
        before, restarts, peak = server.get("bench"), [], get_resident_mib("VmHWM:")
        for shut_down in (server.kill, server.stop):
            shut_down()
            started = time.perf_counter()
            server.start()
            server.get("bench/state", key="host-0")
            elapsed_seconds, work = (
                time.perf_counter() - started,
                server.get_metric("process_cpu_seconds_total"),
            )
            restarts.append(f"{duration(elapsed_seconds)} ({duration(work)} of CPU)")
            assert server.get("bench") == before
        disk = server.get_metric("bayes_stream_store_bytes")
    work = f"{before['keys']:,} keys for {args.soak_seconds:g} s at {rate:,.0f} events/s"
    fifths = ", ".join(f"{np.median(part):,.0f}" for part in np.array_split(sizes, 5))
    row(
        work,
        f"median MiB by fifths: {fifths}",
        f"peak {peak:,.0f} MiB; disk {disk / 2**20:,.0f} MiB",
        "target: flat",
    )
    row("Restart after that", f"{restarts[0]} after kill -9", f"{restarts[1]} after a stop", "target: 10 s")


def measure_kills(directory, args):
    events = crash_recovery.run_crash_test(directory, args.kills)
    row(
        f"{args.kills} kills under {crash_recovery.WRITER_COUNT} writers",
        f"{events:,} events",
        "offline replay",
        "identical",
    )


RUNS = {
    "batches": measure_batches,
    "start": measure_startup,
    "singles": measure_single_requests,
    "latency": measure_latency,
    "soak": measure_soak,
    "kills": measure_kills,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--seconds", type=float, default=15.0, help="of load, for each speed row")
    parser.add_argument("--soak-seconds", type=float, default=600.0)
    parser.add_argument("--keys", type=int, default=1_000_000, help="in the soak")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--directory", type=Path, default=Path(), help="on the disk to measure")
    args = parser.parse_args()
    header("Work", "Measured", "Beside", "Verdict")
    for name in args.runs:
        with TemporaryDirectory(dir=args.directory, prefix="service-benchmark-") as directory:
            RUNS[name](Path(directory), args)


if __name__ == "__main__":
    main()
