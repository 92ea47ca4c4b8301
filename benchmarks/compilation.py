"""The time that compiling takes, and what an empty cache costs a job.

python -m benchmarks.compilation [--model NAME] [--rows N ...]

The model must accept any real number. Each figure is a whole process.
A job with an empty cache is compared with the same job in Python throughout.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import duration, get_cpu_seconds, header, row

JOB_SCRIPT = """
import math, sys, numpy, stream
from stream.engine.jit import background, policy

model, row_count, tier = sys.argv[1:]
if tier == "python":
    policy.THRESHOLDS[None] = policy.JitThresholds(math.inf, math.inf)
rng = numpy.random.default_rng(0)
stream.replay(rng.normal(100, 10, int(row_count)), model, key=rng.integers(10, size=int(row_count)))
for task in background._tasks.values():
    task.is_detached = False  # a compiler that outlived the job would slow the next one
"""


def run_python(cache_directory, *arguments):
    """Return the process's wall time and CPU time."""
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    start_time, start_cpu_seconds = time.perf_counter(), get_cpu_seconds()
    subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, check=True)
    return time.perf_counter() - start_time, get_cpu_seconds() - start_cpu_seconds


def main(model="auto", rows=(1000, 5000, 20_000, 60_000)):
    with tempfile.TemporaryDirectory() as warm_directory:
        header("Model", "`bayes-stream compile`, CPU time")
        row(model, duration(run_python(warm_directory, "-m", "stream", "compile", "--model", model)[1]))
        header("Rows", "Python throughout", "Empty cache", "Cached code")
        for row_count in rows:
            with tempfile.TemporaryDirectory() as empty_directory:
                jobs = (empty_directory, "python"), (empty_directory, "default"), (warm_directory, "default")
                times = [
                    run_python(cache, "-c", JOB_SCRIPT, model, row_count, tier)[0] for cache, tier in jobs
                ]
            row(f"{row_count:,}", *map(duration, times))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=argparse.SUPPRESS)
    parser.add_argument("--rows", type=int, nargs="*", default=argparse.SUPPRESS)
    main(**vars(parser.parse_args()))
