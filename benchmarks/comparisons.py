"""The error rate, the power and the speed of comparisons.

python -m benchmarks.comparisons [errors|power|speed] [RUNS]

A simulated experiment is read after every batch, and its batches grow with it: each adds 5% to the events so far.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import stream
from benchmarks.harness import best_times, duration, header, row
from tests.decisions.simulation import count_events_to_decide

NULL_EVENT_COUNT = 200_000
SPEED_ROW_COUNT = 10_000_000

COEFFICIENTS_OF_VARIATION = {
    "flags, 10%": 3.0,
    "flags, 1%": 99**0.5,
    "normal": 1.0,
    "overdispersed counts": (np.expm1(2.25) + np.exp(-1.125)) ** 0.5,
    "revenue": (np.exp(2.25) / 0.02 - 1.0) ** 0.5,
}


def measure_error_rates(run_count):
    rng = np.random.default_rng(1)
    splits = {"50/50": (1, 1), "90/10": (9, 1), "four arms": (1, 1, 1, 1)}
    header("Data", "Options", *splits)
    for data, label, options in [
        ("flags, 10%", "", {}),
        ("overdispersed counts", "", {}),
        ("overdispersed counts", "`poisson`", {"model": stream.model("poisson")}),
        ("revenue", "", {}),
        ("normal", "a covariate", {"covariates": "x"}),
        ("latency", "`p99`", {"statistic": "p99"}),
    ]:
        rates = []
        for shares in splits.values():
            counts = [
                count_events_to_decide(rng, data, [1.0] * len(shares), shares, NULL_EVENT_COUNT, **options)
                for _ in range(run_count)
            ]
            rates.append(f"{np.mean(np.isfinite(counts)):.1%}")
        row(data, label, *rates)


def measure_power(run_count):
    rng = np.random.default_rng(2)
    header("Data", "Lift", "Effect in sd", "One look", "Median to decide", "Ratio")
    for data, lift, options in [
        ("normal", 0.5, {}),
        ("normal", 0.15, {}),
        ("normal", 0.15, {"covariates": "x"}),
        ("normal", 0.05, {}),
        ("flags, 10%", 0.45, {}),
        ("flags, 10%", 0.1, {}),
        ("flags, 1%", 0.2, {}),
        ("overdispersed counts", 0.2, {}),
        ("revenue", 0.3, {}),
    ]:
        variance = COEFFICIENTS_OF_VARIATION[data] ** 2
        treated_variance = {
            "normal": 1.0,
            "overdispersed counts": (1.0 + lift) ** 2 * np.expm1(2.25) + (1.0 + lift) * np.exp(-1.125),
        }.get(data, (variance + 1.0) * (1.0 + lift) - (1.0 + lift) ** 2)
        fixed_count = 2.0 * 1.959964**2 * (variance + treated_variance) / lift**2
        counts = [
            count_events_to_decide(rng, data, [1.0, 1.0 + lift], (1, 1), 4.0 * fixed_count, **options)
            for _ in range(run_count)
        ]
        median, label = np.median(counts), data + " with a covariate" * bool(options)
        effect = lift / variance**0.5
        row(
            label,
            f"{lift:.0%}",
            f"{effect:.3f}",
            f"{fixed_count:,.0f}",
            f"{median:,.0f}",
            f"{median / fixed_count:.2f}",
        )


def measure_speed(_):
    rng = np.random.default_rng(3)
    table = pl.DataFrame(
        {
            "arm": pl.Series(["control", "new"]).gather(rng.integers(2, size=SPEED_ROW_COUNT)),
            "converted": rng.binomial(1, 0.1, SPEED_ROW_COUNT),
            "latency": rng.normal(100.0, 10.0, SPEED_ROW_COUNT),
        }
    )
    header("Column", "`compare` options", "`compare`", "`replay --final`", "Ratio")
    with tempfile.TemporaryDirectory() as directory:
        table.write_parquet(path := Path(directory, "arms.parquet"))
        for column, model, variants in [
            ("converted", "bernoulli", [{}, {"model": "bernoulli"}]),
            ("latency", "normal", [{}, {"statistic": "p99"}, {"model": "normal"}]),
        ]:
            replay_seconds, *durations = best_times(
                partial(stream.replay, path, model, value=column, key="arm", final=True),
                *(partial(stream.compare, path, value=column, key="arm", **options) for options in variants),
            )
            for options, seconds in zip(variants, durations, strict=True):
                row(
                    column,
                    options,
                    duration(seconds),
                    duration(replay_seconds),
                    f"{seconds / replay_seconds:.2f}",
                )


SECTIONS = {"errors": measure_error_rates, "power": measure_power, "speed": measure_speed}

if __name__ == "__main__":
    for name in sys.argv[1:2] or SECTIONS:
        SECTIONS[name](int(sys.argv[2]) if sys.argv[2:] else 400)
