"""The matrix of features: forecasts, percentiles, labels, comparisons and log formats, through each interface.

python -m benchmarks.features [--rows N ...] [--only NAME ...]

A cell is the CPU time of a whole job, with compiled code already cached. The first row is the reference for the others.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil

import stream
from benchmarks.harness import best_times, duration, get_cpu_seconds, header, row
from benchmarks.ratios import load_compiled_code
from tests.service.harness import ServiceProcess, wait_until

HTTP_BATCH_ROWS = 2000
HOST_COUNT = 200
FLAG_NAMES = {"rules": "rule"}
QUERY_OPTIONS = ("steps", "threshold", "statistic")
KEYED = {"model": "normal", "value": "latency", "key": "host", "time": "at"}
ERRORS = {"model": "bernoulli", "value": "status", "success": "500", "key": "path", "time": "time"}
ARMS = {"value": "latency", "key": "arm", "model": "lognormal"}

LINE_FORMATS = {
    "combined": pl.format(
        '192.0.2.1 - - [{}] "GET {} HTTP/1.1" {} 512 "-" "curl/8"',
        pl.col("at").dt.strftime("%d/%b/%Y:%H:%M:%S +0000"),
        "path",
        "status",
    ),
    "logfmt": pl.format(
        'time={} path={} status={} msg="request done"', pl.col("at").dt.strftime("%FT%TZ"), "path", "status"
    ),
}


class Feature(NamedTuple):
    command: str
    options: dict


FEATURES = {
    "plain": Feature("replay", KEYED),
    "forecast": Feature("forecast", KEYED | {"model": "auto", "steps": 48}),
    "forecast, threshold": Feature("forecast", KEYED | {"model": "auto", "steps": 48, "threshold": 90}),
    "bucket mean": Feature("replay", KEYED | {"bucket": "10m", "aggregate": "mean"}),
    "bucket p99": Feature("replay", KEYED | {"bucket": "10m", "aggregate": "p99"}),
    "rule on p99": Feature("replay", KEYED | {"model": "lognormal", "rules": "p99 above 150 for 5m"}),
    "key labels": Feature("replay", KEYED | {"key": "host,arm", "fields": "default,labels"}),
    "categorical, alerts only": Feature(
        "replay", KEYED | {"model": "categorical", "value": "path", "alerts_only": True}
    ),
    "comparison, mean": Feature("compare", ARMS),
    "comparison, p99": Feature("compare", ARMS | {"statistic": "p99"}),
    "comparison, covariate": Feature("compare", ARMS | {"model": "normal", "covariates": "size"}),
    "combined log": Feature("replay", ERRORS | {"input_format": "combined"}),
    "logfmt": Feature("replay", ERRORS | {"input_format": "logfmt"}),
}
FUNCTIONS = {"replay": stream.replay, "forecast": stream.get_forecast, "compare": stream.compare}


def write_input(path, row_count, input_format):
    """Write requests at irregular times, about 10 s apart for each host, to 40 paths of skewed popularity."""
    rng, host_count = np.random.default_rng(row_count), min(HOST_COUNT, row_count // 200)
    sizes, seconds = rng.normal(size=row_count), 1.76e9 + rng.exponential(10 / host_count, row_count).cumsum()
    table = pl.DataFrame(
        {
            "at": pl.from_epoch(pl.Series(seconds * 1e3).cast(pl.Int64), "ms"),
            "host": "web-" + pl.Series(rng.integers(host_count, size=row_count)).cast(pl.String),
            "arm": rng.choice(["control", "canary"], row_count),
            "path": "/page/" + pl.Series(rng.zipf(1.6, row_count) % 40).cast(pl.String),
            "status": np.where(rng.random(row_count) < 0.02, 500, 200),
            "size": sizes.round(3),
            "latency": rng.lognormal(3.5 + 0.2 * sizes, 0.4).round(2),
        }
    )
    if input_format:
        table.select(LINE_FORMATS[input_format]).write_csv(path, include_header=False, quote_style="never")
    else:
        table.write_csv(path)


def run_command(command, path, options):
    flags = [
        f"--{FLAG_NAMES.get(name, name).replace('_', '-')}" + f"={value}" * (value is not True)
        for name, value in options.items()
    ]
    with path.open("rb") as file:
        line = [sys.executable, "-m", "stream", command, "-" if command == "watch" else path, *flags]
        subprocess.run(line, stdin=file, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def measure_http(server, feature, path):
    """Return the server's CPU time to ingest the events and then to answer the feature's queries."""
    table, options = pl.read_csv(path), dict(feature.options)
    columns = {role: options.pop(role) for role in ("value", "key", "time") if role in options}
    if "," in columns["key"]:
        columns["labels"] = pl.struct(columns.pop("key").split(","))
    events = table.select(**columns)
    query = {name: options.pop(name) for name in QUERY_OPTIONS if name in options}
    server.create_stream("timed", **{name: value for name, value in options.items() if name != "alerts_only"})
    wait_until(lambda: server.get_metric('bayes_stream_compiled{stream="timed"}'))

    def send_requests():
        for part in events.iter_slices(HTTP_BATCH_ROWS):
            headers = {"content-type": "application/x-ndjson"}
            server.client.post(
                "/streams/timed/events", content=part.write_ndjson(), headers=headers
            ).raise_for_status()
        if feature.command == "compare":
            server.get("timed/compare", **query)
        for key in events["key"].unique() if feature.command == "forecast" else ():
            server.get("timed/forecast", key=key, **query)

    process = psutil.Process(server.process.pid)
    (seconds,) = best_times(send_requests, rounds=1, clock=lambda: sum(process.cpu_times()[:2]))
    server.client.delete("/streams/timed").raise_for_status()
    return seconds


def measure_feature(server, feature, path):
    """Return the seconds through each interface, or None where it lacks the feature."""
    command, options = feature

    def measure_job(function, *arguments, **keywords):
        return best_times(partial(function, *arguments, **keywords), rounds=1, clock=get_cpu_seconds)[0]

    for fields in (None, "n"):  # labels have a loop for each
        load_compiled_code(stream.model(options["model"]), rules=options.get("rules", ()), fields=fields)
    return (
        measure_job(FUNCTIONS[command], path, **options),
        measure_job(run_command, command, path, options),
        measure_job(run_command, "watch", path, options) if command == "replay" else None,
        None if options.keys() & {"input_format", "covariates"} else measure_http(server, feature, path),
    )


def main(rows=(1000, 1_000_000), only=()):
    with tempfile.TemporaryDirectory() as directory, ServiceProcess(Path(directory) / "service") as server:
        for row_count in rows:
            header(f"{row_count:,} rows", "Python", "The command", "`watch`", "HTTP")
            for name in only or FEATURES:
                input_format = FEATURES[name].options.get("input_format")
                path = Path(directory) / f"{row_count}.{input_format or 'csv'}"
                if not path.exists():
                    write_input(path, row_count, input_format)
                times = measure_feature(server, FEATURES[name], path)
                row(name, *("" if seconds is None else duration(seconds) for seconds in times))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="*", default=())
    main(**vars(parser.parse_args()))
