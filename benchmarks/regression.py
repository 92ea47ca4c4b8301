"""Regression against river's, and against NIST's certified values.

python -m benchmarks.regression [DATA]    DATA/nist holds NIST's Statistical Reference Datasets
"""

import math
import re
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from river.linear_model import BayesianLinearRegression

import stream
from benchmarks.harness import best_times, duration, header, row

NAMES = [f"x{index}" for index in range(8)]
PER_EVENT_ROWS, TABLE_ROWS = 5_000, 500_000


def measure_speed():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(TABLE_ROWS, len(NAMES)))
    values = features @ rng.normal(size=len(NAMES)) + rng.normal(size=TABLE_ROWS)
    first_values = values[:PER_EVENT_ROWS].tolist()
    dicts = [dict(zip(NAMES, each, strict=True)) for each in features[:PER_EVENT_ROWS].tolist()]

    def run_river(method):
        model = BayesianLinearRegression()
        predict = getattr(model, method)
        for row_features, value in zip(dicts, first_values, strict=True):
            predict(row_features)
            model.learn_one(row_features, value)

    def run_per_event(model, rows):
        state = model.initial()
        for row_features, value in zip(rows, first_values, strict=True):
            _ = model.predictive(state, features=row_features).mean
            state = model.update(state, value, features=row_features)

    def make_jobs(label, model, offset):
        rows = (features[:PER_EVENT_ROWS] + offset).tolist()
        table = pl.DataFrame(features + offset, NAMES).with_columns(value=values)
        return {
            f"`predictive` and `update`, {label}": (PER_EVENT_ROWS, lambda: run_per_event(model, rows)),
            f"`stream.replay`, {label}": (
                TABLE_ROWS,
                lambda: stream.replay(table, model, features=NAMES, fields=["log_score"]),
            ),
        }

    proper = stream.model("regression", prior={"mu": 0, "kappa": 1, "alpha": 1, "beta": 1})
    work = {
        "river, `predict_dist_one` and `learn_one`": (PER_EVENT_ROWS, lambda: run_river("predict_dist_one")),
        "river, `predict_one` (the mean alone) and `learn_one`": (
            PER_EVENT_ROWS,
            lambda: run_river("predict_one"),
        ),
        **make_jobs("default prior", stream.model("regression"), 0.0),
        **make_jobs("proper prior", proper, 0.0),
        **make_jobs("features offset by 1e9", stream.model("regression"), 1e9),
    }
    times = best_times(*(job for _, job in work.values()), clock=time.process_time)
    costs = [seconds / count for seconds, (count, _) in zip(times, work.values(), strict=True)]
    header("8 features, predicting and learning", "CPU an event", "x river's predictive", "x river's mean")
    for label, cost in zip(work, costs, strict=True):
        row(label, duration(cost), f"{costs[0] / cost:.2f}", f"{costs[1] / cost:.2f}")


def count_correct_digits(estimates, certified):
    """The fewest correct digits, up to the 15 that NIST gives."""
    errors = [abs(x - exact) / (abs(exact) or 1.0) for x, exact in zip(estimates, certified, strict=True)]
    return f"{-math.log10(max(*errors, 1e-15)):.1f}"


def update_sequentially(model, events):
    state = model.initial()
    for value, details in events:
        state = model.update(state, value, **details)
    return model.posterior(state)


def measure_nist_accuracy(directory):
    header("NIST set, one event at a time", "Model", "Digits: estimates", "Digits: standard deviations")
    for path in sorted(directory.glob("*.dat")):
        text, data = path.read_text(), np.loadtxt(path, skiprows=60, ndmin=2)
        values = data[:, 0].tolist()
        if data.shape[1] == 1:
            mean, sd = (float(re.search(rf"\b{name}:\s+(\S+)", text)[1]) for name in ("ybar", "s"))
            posterior = update_sequentially(
                stream.model("multivariate-normal"), ((value, {}) for value in values)
            )
            fitted_sd = np.sqrt(posterior.psi[0] / posterior.nu)
            row(
                path.stem,
                "multivariate-normal",
                count_correct_digits(posterior.mu, [mean]),
                count_correct_digits(fitted_sd, [sd]),
            )
        elif re.search(r"^\s+B0\s", text, re.MULTILINE):
            fit, errors = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)\s*$", text, re.MULTILINE), float).T
            features = data[:, 1:] if data.shape[1] > 2 else data[:, 1:] ** np.arange(1, len(fit))
            events = (
                (value, {"features": row_features})
                for value, row_features in zip(values, features, strict=True)
            )
            posterior = update_sequentially(stream.model("regression"), events)
            sd_digits = count_correct_digits(posterior.scale, errors) if posterior.proper else "an exact fit"
            row(path.stem, "regression", count_correct_digits(posterior.mu, fit), sd_digits)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure_nist_accuracy(Path(sys.argv[1]) / "nist")
    measure_speed()
