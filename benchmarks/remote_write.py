"""Remote write into the service and into Prometheus, from the same requests.

python -m benchmarks.remote_write [SERIES_COUNT [SCRAPE_COUNT]]
"""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import batched
from pathlib import Path

import cramjam
import httpx
import numpy as np
import psutil

from benchmarks.harness import header, row
from stream.connectors.push.remote_write import MESSAGE_CLASSES
from tests.service.harness import ServiceProcess, find_free_port, wait_until

SAMPLES_PER_REQUEST = 2000
"""The default `max_samples_per_send` of Prometheus 3."""

SHARD_COUNT = 4
WARMUP_SCRAPE_COUNT = 2
HEADERS = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}


def encode_labels(index):
    labels = {"__name__": "load", "az": "abc"[index % 3], "instance": f"host-{index:06}:9100", "job": "node"}
    return [
        MESSAGE_CLASSES["Label"](name=name, value=value).SerializeToString() for name, value in labels.items()
    ]


def build_requests(series_count, scrape_count):
    """Return the request bodies of each scrape."""
    rng, labels = np.random.default_rng(0), list(map(encode_labels, range(series_count)))
    start_ms, scrapes = int(time.time() - 15 * scrape_count) * 1000, []
    for timestamp in range(start_ms, start_ms + 15_000 * scrape_count, 15_000):
        scrapes.append(bodies := [])
        samples = zip(labels, rng.normal(50, 10, series_count).tolist(), strict=True)
        for batch in batched(samples, SAMPLES_PER_REQUEST, strict=False):
            request = MESSAGE_CLASSES["WriteRequest"]()
            for series_labels, value in batch:
                request.timeseries.add(labels=series_labels).samples.add(value=value, timestamp=timestamp)
            bodies.append(bytes(cramjam.snappy.compress_raw(request.SerializeToString())))
    return scrapes


def send_scrapes(port, scrapes):
    """Each shard sends its own series in order, as Prometheus does."""

    def send_shard(shard):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for body in (body for bodies in scrapes for body in bodies[shard::SHARD_COUNT]):
                connection.request("POST", "/api/v1/write", body, HEADERS)
                response = connection.getresponse()
                assert response.status == 204, response.read()
                response.read()

    with ThreadPoolExecutor(SHARD_COUNT) as executor:
        list(executor.map(send_shard, range(SHARD_COUNT)))


@contextmanager
def run_prometheus(directory):
    (directory / "config.yml").write_text("{}")
    port = find_free_port()
    flags = [f"--config.file={directory}/config.yml", f"--storage.tsdb.path={directory}/tsdb"]
    flags += [f"--web.listen-address=127.0.0.1:{port}", "--web.enable-remote-write-receiver"]

    def is_ready():
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/-/ready").is_success

    with subprocess.Popen(["prometheus", *flags], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_ready)
            yield port, process.pid
        finally:
            process.kill()


@contextmanager
def run_service(directory):
    with ServiceProcess(directory) as server:
        server.create_stream("warmup", model="normal")
        server.post_events("warmup", [{"value": index % 7} for index in range(50_000)])
        wait_until(lambda: server.get_metric('bayes_stream_compiled{stream="warmup"}'), 600)
        server.create_stream("load", model="normal", metric_name="load")
        yield server.port, server.process.pid


def main(series_count=100_000, scrape_count=20):
    scrapes = build_requests(series_count, WARMUP_SCRAPE_COUNT + scrape_count)
    header(f"{series_count:,} series", "samples a second", "samples a CPU second")
    for name, run_server in (("Prometheus", run_prometheus), ("bayes-stream, normal", run_service)):
        with tempfile.TemporaryDirectory() as directory, run_server(Path(directory)) as (port, pid):
            send_scrapes(port, scrapes[:WARMUP_SCRAPE_COUNT])
            process, started_at = psutil.Process(pid), time.perf_counter()
            start_cpu_seconds = sum(process.cpu_times()[:2])
            send_scrapes(port, scrapes[WARMUP_SCRAPE_COUNT:])
            durations = time.perf_counter() - started_at, sum(process.cpu_times()[:2]) - start_cpu_seconds
        row(name, *(f"{series_count * scrape_count / seconds:,.0f}" for seconds in durations))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
