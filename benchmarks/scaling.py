"""What a wrapper costs under each scalar model, and what ten times the size costs.

python -m benchmarks.scaling [wrappers] [tenfold]
"""

import sys
import tracemalloc

import numpy as np

import stream
from benchmarks.cases import SCALAR_CASES, Workload
from benchmarks.harness import best_times, duration, header, row

ROWS = 1_000_000


def measure_wrappers():
    header("Full records, as a multiple of `normal`'s time (at most 4)", "Alone", "`half_life`", "`window`")
    baseline = Workload("normal", ROWS, 1000)
    for case in SCALAR_CASES:
        workloads = [
            Workload(case, ROWS, 1000, **wrapper) for wrapper in ({}, {"half_life": 100}, {"window": 100})
        ]
        normal_seconds, *times = best_times(
            baseline.replay, *(workload.replay for workload in workloads), rounds=2
        )
        row(case, *(f"{seconds / normal_seconds:.2f}" for seconds in times))


def make_replay_job(rows, keys, **options):
    workload = Workload("normal", rows, keys, **options)
    return rows, workload.replay


def make_update_job(window):
    model, values = stream.model("normal", window=window), np.random.default_rng(0).normal(size=2 * window)
    return len(values), lambda: model.batch(values)


def make_monitor_job(labels):
    values = np.random.default_rng(0).integers(0, labels, 40_000).astype(str).tolist()

    def job():
        monitor = stream.Monitor("categorical")
        for value in values:
            monitor.observe(value)

    return len(values), job


def measure_peak(job):
    """The most memory that Python and NumPy held, which is where states and records are."""
    tracemalloc.start()
    job()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak_bytes / 1e6:.3g} MB"


def measure_tenfold():
    header("Ten times the", "An event", "Tenfold", "Peak", "Tenfold")
    sizes = {
        "rows, from 1M": lambda scale: make_replay_job(scale * ROWS, 1000),
        "keys and rows, from 100,000 and 500,000": lambda scale: make_replay_job(
            scale * 500_000, scale * 100_000
        ),
        "window, from 1,000": lambda scale: make_replay_job(ROWS, 10, window=scale * 1000),
        "window, from 10,000, in `update`": lambda scale: make_update_job(scale * 10_000),
        "labels, from 1,000, in `Monitor`": lambda scale: make_monitor_job(scale * 1000),
    }
    for name, make_job in sizes.items():
        counts, jobs = zip(make_job(1), make_job(10), strict=True)
        seconds_per_event = (
            seconds / count for seconds, count in zip(best_times(*jobs, rounds=2), counts, strict=True)
        )
        row(name, *map(duration, seconds_per_event), *map(measure_peak, jobs))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("wrappers", "tenfold"):
        {"wrappers": measure_wrappers, "tenfold": measure_tenfold}[name]()
