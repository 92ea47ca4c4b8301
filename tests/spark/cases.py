"""One table of events, and a way to run every model and wrapper on it."""

import numpy as np
import polars as pl

import stream


def make_events(rows=90, keys=5):
    rng = np.random.default_rng(7)
    shifted = rng.normal(size=rows) + 40.0 * (np.arange(rows) > rows * 0.8)
    return pl.DataFrame(
        {
            "seq": np.arange(rows),
            "host": pl.Series([f"host-{i}" if i else None for i in rng.integers(0, keys, rows)]),
            "at": pl.Series(1_700_000_000 + 600 * np.arange(rows)).cast(pl.Int64) * 1_000_000,
            "flag": rng.random(rows) < 0.3,
            "count": rng.poisson(4.0, rows),
            "trials": rng.integers(20, 30, rows),
            "real": shifted,
            "amount": rng.exponential(size=rows) + 1.0,
            "label": rng.choice(["a", "b", "007"], rows),
            "counts": rng.integers(1, 5, (rows, 3)).tolist(),
        }
    ).with_columns(pl.col("at").cast(pl.Datetime("us", "UTC")), total=pl.col("count").cum_sum().over("host"))


def make_case(name, value, input_options=None, **options):
    return stream.model(name, **options), {
        "value": value,
        "key": "host",
        "time": "at",
        **(input_options or {}),
    }


FAMILY_CASES = {
    "bernoulli": make_case("bernoulli", "flag", {"weight": "amount"}, prior={"alpha": 2, "beta": 3}),
    "binomial": make_case("binomial", "count", {"trials": "trials"}),
    "negative-binomial": make_case("negative-binomial", "count", size=2.5),
    "poisson": make_case("poisson", "count", {"exposure": 2.0, "threshold": 2.0}),
    "exponential": make_case("exponential", "amount", {"censored": "flag"}),
    "gamma": make_case("gamma", "amount", shape=3.5),
    "normal": make_case("normal", "real"),
    "normal-known-sd": make_case("normal-known-sd", "real", {"sd": "amount"}),
    "normal-known-mean": make_case("normal-known-mean", "real", mean=1.0),
    "lognormal": make_case("lognormal", "amount"),
    "hurdle-lognormal": make_case("hurdle-lognormal", "count"),
    "uniform": make_case("uniform", "amount"),
    "pareto": make_case("pareto", "amount", minimum=1.0),
    "categorical": make_case("categorical", "label"),
    "multinomial": make_case("multinomial", "counts", dimension=3),
    "multivariate-normal": make_case("multivariate-normal", "real,amount"),
    "regression": make_case("regression", "real", {"features": "amount,count"}),
}
WRAPPER_CASES = {
    "auto": make_case("auto", "real", changepoints=True),
    "half-life": make_case("poisson", "count", {"rules": "mean > 4"}, half_life="2h"),
    "window": make_case("categorical", "label", window="3h"),
    "changepoints": make_case("normal", "real", changepoints=True),
    "season": make_case("poisson", "count", season="1d", timezone="Europe/Paris"),
    "counter": make_case("poisson", "total", {"counter": True}),
    "bucket": make_case("poisson", None, {"bucket": "1h"}),
}
CASES = FAMILY_CASES | WRAPPER_CASES
