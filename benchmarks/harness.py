"""Timing and reporting shared by the benchmarks."""

import os
import time


def best_times(*jobs, rounds=3, clock=time.perf_counter):
    """The shortest time in seconds of each job. The jobs are interleaved, so that noise affects them all."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            start = clock()
            job()
            best[index] = min(best[index], clock() - start)
    return best


def get_cpu_seconds():
    """The CPU time of this process and its finished children."""
    return sum(os.times()[:4])


def duration(seconds):
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def header(*names):
    """Start a Markdown table."""
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
