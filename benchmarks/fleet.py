"""A fleet that sends remote write: memory under `auto`, and recovery from kills.

python -m benchmarks.fleet [memory] [kills]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.harness import header, row
from benchmarks.remote_write import build_requests, send_scrapes
from tests.service.fleet_crash_recovery import run_fleet_crash_test
from tests.service.harness import ServiceProcess, wait_until

SCRAPE_INTERVAL_SECONDS = 15


def measure_memory(directory, args):
    """Sends one scrape of every series each 15 s, and samples the resident memory after the first."""
    first_scrape, *scrapes = build_requests(args.series, 1 + int(args.seconds) // SCRAPE_INTERVAL_SECONDS)

    def send_on_schedule():
        for index, scrape in enumerate(scrapes):
            time.sleep(max(start_time + index * SCRAPE_INTERVAL_SECONDS - time.monotonic(), 0.0))
            send_scrapes(server.port, [scrape])

    with ServiceProcess(directory) as server, ThreadPoolExecutor(1) as executor:
        server.create_stream("warmup", model="auto")
        server.post_events("warmup", [{"value": index % 7} for index in range(5000)])
        wait_until(lambda: server.get_metric('bayes_stream_compiled{stream="warmup"}'), 1800)
        server.create_stream("load", model="auto", metric_name="load")
        send_scrapes(server.port, [first_scrape])
        process, start_time, sizes = psutil.Process(server.process.pid), time.monotonic(), []
        sending = executor.submit(send_on_schedule)
        while not sending.done():
            sizes.append(process.memory_info().rss / 2**20)
            time.sleep(0.25)
        sending.result()
        elapsed_seconds = time.monotonic() - start_time
        assert server.get("load")["events"] == args.series * (1 + len(scrapes))
    fifths = ", ".join(f"{np.median(part):,.0f}" for part in np.array_split(sizes, 5))
    row(
        f"{args.series:,} series for {elapsed_seconds:.0f} s",
        f"median MiB by fifths: {fifths}; peak {max(sizes):,.0f}",
    )


def measure_kills(directory, args):
    counts = run_fleet_crash_test(directory, args.kills)
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    row(f"{args.kills:,} kills", f"{summary}; none lost or doubled")


RUNS = {"memory": measure_memory, "kills": measure_kills}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--series", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=600.0)
    parser.add_argument("--kills", type=int, default=1000)
    args = parser.parse_args()
    header("Work", "Measured")
    for name in args.runs:
        with TemporaryDirectory(prefix="fleet-benchmark-") as directory:
            RUNS[name](Path(directory), args)


if __name__ == "__main__":
    main()
