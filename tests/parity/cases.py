"""Events and options that cover every family, wrapper and preprocessing step."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

START_TIME = datetime(2024, 3, 30, tzinfo=UTC)
EVENT_COUNT = 150
RNG = np.random.default_rng(7)


class ParityCase(NamedTuple):
    model: str
    options: dict
    events: pl.DataFrame
    """Each column is named after its event field."""

    @property
    def columns(self):
        return {name: name for name in self.events.columns}


def make_times(count, step_seconds):
    return [START_TIME + timedelta(seconds=step_seconds * index) for index in range(count)]


KEYS = RNG.choice(np.array(["web-1", "007", None]), EVENT_COUNT).tolist()
TIMES = make_times(EVENT_COUNT, 900)
IS_SHIFTED = np.arange(EVENT_COUNT) > 0.8 * EVENT_COUNT
FLAGS = RNG.random(EVENT_COUNT) < 0.3
COUNTS = RNG.poisson(4.0 + 10.0 * IS_SHIFTED)
TRIALS = RNG.integers(40, 50, EVENT_COUNT)
REALS = RNG.normal(size=EVENT_COUNT) + 40.0 * IS_SHIFTED
AMOUNTS = RNG.exponential(size=EVENT_COUNT) + 1.0
LABELS = RNG.choice(["a", "b", "007"], EVENT_COUNT)
VECTORS = RNG.integers(1, 5, (EVENT_COUNT, 3)).tolist()
PAIRS = np.column_stack([REALS, AMOUNTS]).tolist()


def make_case(model, value, covariates=None, **options):
    events = pl.DataFrame({"key": KEYS, "time": TIMES, "value": value, **(covariates or {})})
    return ParityCase(model, options, events)


FAMILY_CASES = {
    "bernoulli": make_case("bernoulli", FLAGS, {"weight": AMOUNTS}, prior="flat"),
    "binomial": make_case("binomial", COUNTS, {"trials": TRIALS}),
    "negative-binomial": make_case("negative-binomial", COUNTS, size=2.5),
    "poisson": make_case("poisson", COUNTS, {"exposure": AMOUNTS}, threshold=2.0),
    "exponential": make_case("exponential", AMOUNTS, {"censored": FLAGS}),
    "gamma": make_case("gamma", AMOUNTS, shape=3.5),
    "normal": make_case("normal", REALS, level=0.8),
    "normal-known-sd": make_case("normal-known-sd", REALS, {"sd": AMOUNTS}),
    "normal-known-mean": make_case("normal-known-mean", REALS, mean=1.0),
    "lognormal": make_case("lognormal", AMOUNTS),
    "hurdle-lognormal": make_case("hurdle-lognormal", COUNTS),
    "uniform": make_case("uniform", AMOUNTS),
    "pareto": make_case("pareto", AMOUNTS, minimum=1.0),
    "categorical": make_case("categorical", LABELS),
    "multinomial": make_case("multinomial", VECTORS, dimension=3),
    "multivariate-normal": make_case("multivariate-normal", PAIRS),
    "regression": make_case("regression", AMOUNTS, {"features": VECTORS}),
}

# One event every 0.6 s for 45 min 5 s, so the last bucket has 9 events where the others have 100.
PARTIAL_BUCKET_EVENTS = pl.DataFrame({"key": "web-1", "time": make_times(4509, 0.6), "value": 1})

OPTION_CASES = {
    "auto": make_case("auto", REALS),
    "auto-counts": make_case("auto", COUNTS),
    "half-life": make_case("poisson", COUNTS, half_life="2h", rules="above 6"),
    "window": make_case("categorical", LABELS, window="3h"),
    "changepoints": make_case("normal", REALS, changepoints=True),
    "season": make_case("poisson", COUNTS, season="1d", timezone="Europe/Paris"),
    "fields": make_case("normal", REALS, fields="key,n,posterior.median,forecast,info_gain"),
    "silence": make_case("normal", REALS, silence="70m"),
    "expire": make_case("normal", REALS, expire="100m"),
    "counter": make_case("poisson", COUNTS.cumsum() % 300, counter=True),
    "bucket": make_case("poisson", COUNTS, bucket="1h"),
    "partial-bucket": ParityCase("poisson", {"bucket": "1m"}, PARTIAL_BUCKET_EVENTS),
}
CASES = FAMILY_CASES | OPTION_CASES
