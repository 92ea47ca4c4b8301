"""Seeded stationary streams, and helpers that replay values and collect their alerts."""

import numpy as np
import polars as pl
from scipy.signal import lfilter

import stream

MONDAY = 1_700_438_400.0
STEP_SECONDS = 300.0
ALERT_FIELDS = "alert,reason,severity,firing,resolved"


def make_timestamps(count, step=STEP_SECONDS, start=MONDAY):
    return start + step * np.arange(count)


def make_daily_cycle(count):
    return np.sin(2 * np.pi * make_timestamps(count) / 86400)


STATIONARY_GENERATORS = {
    "gaussian": lambda rng, n: rng.normal(size=n),
    "tiny units": lambda rng, n: 1e-9 * rng.normal(20, 1, n),
    "huge units": lambda rng, n: 1e18 * rng.normal(20, 1, n),
    "large offset": lambda rng, n: rng.normal(1e9, 1, n),
    "log-normal": lambda rng, n: rng.lognormal(3, 1, n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "heavy tails": lambda rng, n: rng.standard_t(3, n),
    "poisson": lambda rng, n: rng.poisson(20, n),
    "bursty counts": lambda rng, n: rng.negative_binomial(0.5, 0.05, n),
    "counts in bursts": lambda rng, n: rng.poisson(
        np.where(np.repeat(rng.random(n // 10) < 0.05, 10), 30, 2)
    ),
    "sparse counts": lambda rng, n: rng.poisson(0.02, n),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.1) * rng.lognormal(size=n),
    "flags": lambda rng, n: rng.random(n) < 0.2,
    "daily cycle": lambda rng, n: 50 + 10 * make_daily_cycle(n) + rng.normal(size=n),
    "daily counts": lambda rng, n: rng.poisson(30 + 25 * make_daily_cycle(n)),
    "daily log-normal": lambda rng, n: rng.lognormal(0.7 * make_daily_cycle(n), 0.4),
    "autocorrelated": lambda rng, n: lfilter([1], [1, -0.9], rng.normal(size=n)),
    "random walk": lambda rng, n: rng.normal(size=n).cumsum(),
}


def generate_stationary(name, count, seed=0):
    return STATIONARY_GENERATORS[name](np.random.default_rng(seed), count).astype(float)


def generate_noise(count, seed=0):
    return generate_stationary("gaussian", count, seed)


def replay_values(values, model="auto", *, step=None, start=MONDAY, trials=None, **options):
    """Replay values, at times `step` seconds apart if that is given. The records have the column `index`."""
    table = pl.DataFrame({"value": np.asarray(values)})
    if step:
        table, options["time"] = table.with_columns(time=make_timestamps(len(values), step, start)), "time"
    if trials is not None:
        table, options["trials"] = table.with_columns(trials=trials), "trials"
    return stream.replay(table, model, value="value", **{"fields": ALERT_FIELDS, **options}).with_row_index()


def get_texts(records, field):
    """Return the values of a field that are not null, by the index of their event."""
    return dict(records.select("index", field).drop_nulls().iter_rows())


def find_alerts(values, model="auto", **options):
    """Return the reason for each alert, by the index of its event."""
    return get_texts(replay_values(values, model, **options), "reason")


def select_from(alerts, start):
    """Return the alerts from index `start` on, by their delay."""
    return {index - start: reason for index, reason in alerts.items() if index >= start}
