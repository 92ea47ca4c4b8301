"""The throughput of `watch` against `replay`, its latency for a single event, and the cost of checkpoints.

python -m benchmarks.watch [ROWS]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import stream
from benchmarks.harness import best_times, duration, header, row

BASE_COMMAND = [sys.executable, "-m", "stream"]


def write_log(path, row_count, key_count):
    rng = np.random.default_rng(0)
    events = pl.DataFrame(
        {"key": rng.integers(key_count, size=row_count), "value": rng.normal(50, 10, row_count).round(3)}
    )
    events.with_columns(key="host" + pl.col("key").cast(pl.String)).write_csv(path)


def make_command_job(log, *options):
    """Return a job that pipes `log` into the command, and discards its records."""

    def run_job():
        with subprocess.Popen(["cat", log], stdout=subprocess.PIPE) as cat:
            state = log.with_suffix(".state")
            state.unlink(missing_ok=True)
            arguments = [*BASE_COMMAND, *options, "--model", "normal", "--key", "key", "--quiet"]
            subprocess.run(arguments, stdin=cat.stdout, stdout=subprocess.DEVNULL, check=True)

    return run_job


def measure_throughput(directory, row_count):
    header("Whole process, normal, JSON Lines", "replay FILE", "watch on a pipe", "ratio of rates")
    log = directory / "log.csv"
    state_options = ("--state", log.with_suffix(".state"))
    for key_count, extra_options in (
        (1000, ()),
        (1000, ("--fields", "n,log_score")),
        (1_000_000, state_options),
    ):
        write_log(log, row_count, key_count)
        replay, watch = best_times(
            make_command_job(log, "replay", log, *extra_options),
            make_command_job(log, "watch", *extra_options),
            rounds=2,
        )
        label = f"{row_count:,} rows, {key_count:,} keys" + (f", {extra_options[0]}" if extra_options else "")
        row(label, duration(replay), duration(watch), f"{replay / watch:.2f}")


def measure_response_times(directory, model, uses_file, key_count):
    log, state = directory / f"{model}-{key_count}.log", directory / f"{model}-{key_count}.state"
    arguments = [*BASE_COMMAND, "watch", log if uses_file else "-", "--model", model, "--quiet"]
    if key_count:
        stream.replay(
            pl.DataFrame({"key": np.arange(key_count), "value": 50.0}), model, key="key", state=state
        )
        arguments += ["--state", state]
    with (
        log.open("wb", buffering=0) as file,
        subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=-1) as watch,
    ):
        source, times = file if uses_file else watch.stdin, []
        for value in np.random.default_rng(0).normal(50, 10, 1020 if key_count else 320):
            time.sleep(0.02)
            started_at = time.perf_counter()
            source.write(b"%.3f\n" % value)
            source.flush()
            watch.stdout.readline()
            times.append(time.perf_counter() - started_at)
        watch.terminate()
    return times[20:]


def measure_latency(directory):
    header("A single event, until its record is read", "median", "p99")
    for label, *setting in (
        ("normal, a pipe", "normal", False, 0),
        ("auto, a pipe", "auto", False, 0),
        ("normal, a file", "normal", True, 0),
        ("normal, a file, saving 1,000,000 keys", "normal", True, 1_000_000),
    ):
        row(label, *map(duration, np.percentile(measure_response_times(directory, *setting), [50, 99])))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_latency(Path(temporary_directory))
        measure_throughput(Path(temporary_directory), int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
