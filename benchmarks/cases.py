"""The models and wrappers that are timed, each with events drawn for it."""

import numpy as np
import polars as pl

import stream
from stream.engine.engine import Engine

# Name: the options of stream.model, and a function that generates the value (and details) of n events.
SCALAR_CASES = {
    "normal": ({}, lambda rng, n: rng.normal(40.0, 7.0, n)),
    "bernoulli": ({}, lambda rng, n: rng.binomial(1, 0.03, n)),
    "binomial": ({}, lambda rng, n: {"trials": (t := rng.poisson(700, n)), "value": rng.binomial(t, 0.02)}),
    "negative-binomial": ({"size": 3}, lambda rng, n: rng.negative_binomial(3, 0.3, n)),
    "poisson": ({}, lambda rng, n: rng.poisson(13.0, n)),
    "poisson, counts of 1e8": ({}, lambda rng, n: rng.poisson(1e8, n)),
    "exponential": ({}, lambda rng, n: rng.exponential(3.0, n)),
    "gamma": ({"shape": 2.5}, lambda rng, n: rng.gamma(2.5, 4.0, n)),
    "normal-known-sd": (
        {},
        lambda rng, n: {"sd": (sd := rng.uniform(1, 3, n)), "value": rng.normal(5.0, sd)},
    ),
    "normal-known-mean": ({"mean": 2}, lambda rng, n: rng.normal(2.0, 3.0, n)),
    "lognormal": ({}, lambda rng, n: rng.lognormal(3.0, 0.8, n)),
    "hurdle-lognormal": ({}, lambda rng, n: rng.lognormal(3.0, 0.8, n) * rng.binomial(1, 0.1, n)),
    "uniform": ({}, lambda rng, n: rng.uniform(0.0, 9.0, n)),
    "pareto": ({"minimum": 1}, lambda rng, n: 1.0 + rng.pareto(2.2, n)),
}
NORMAL = SCALAR_CASES["normal"][1]
CASES = {
    **SCALAR_CASES,
    **{
        f"{name}, {wrapper} 100": ({**SCALAR_CASES[name][0], wrapper: 100}, SCALAR_CASES[name][1])
        for name in ("normal", "binomial", "poisson")
        for wrapper in ("half_life", "window")
    },
    "normal, window 1h": ({"window": "1h"}, NORMAL),
    "normal, season 1d": ({"season": "1d"}, NORMAL),
    "normal, changepoints": ({"changepoints": True}, NORMAL),
    "auto": ({}, NORMAL),
    "auto, counts": ({}, SCALAR_CASES["poisson"][1]),
    "categorical": ({}, lambda rng, n: rng.choice(list("abcdef"), n)),
    "multinomial": ({}, lambda rng, n: rng.multinomial(12, [0.5, 0.3, 0.2], n)),
    "multivariate-normal": ({}, lambda rng, n: rng.normal(size=(n, 3))),
    "regression": (
        {},
        lambda rng, n: {"features": (x := rng.normal(size=(n, 8))), "value": rng.normal(x.sum(1))},
    ),
}
SLOW_CASES = (
    "categorical",
    "multinomial",
    "multivariate-normal",
    "regression",
    "auto",
    "normal, changepoints",
)


class Workload:
    """One case's model, compiled, and `rows` events in which each of `keys` keys occurs."""

    def __init__(self, case, rows, keys, **options):
        model_options, generate = CASES[case]
        self.case, self.keys = case, keys
        self.options = {"model": case.partition(",")[0], **model_options, **options}
        self.model = stream.model(self.options["model"], **model_options | options)
        rng = np.random.default_rng(rows + keys)
        generated = generate(rng, rows)
        columns = dict(generated) if isinstance(generated, dict) else {"value": generated}
        if self.model.traits.needs_time or "season" in model_options:
            columns["time"] = 1.7e9 + np.arange(rows) * (30.0 / keys)
        self.key_codes = rng.permutation(np.r_[np.arange(keys), rng.integers(0, keys, rows - keys)])
        self.events = pl.DataFrame({"key": "k" + pl.Series(self.key_codes).cast(pl.String), **columns})
        self.columns = {name: name for name in self.events.columns if name != "value"}
        Engine(self.model, compile=True).jit.get_compiled_function()

    def sample(self, rows):
        """Some rows that give each key as many events as the whole does, or `rows` of them if that is fewer."""
        return self.events.filter(self.key_codes < max(self.keys * rows // len(self.key_codes), 1)).head(rows)

    def replay(self):
        return stream.replay(self.events, self.model, **self.columns)


def to_event_tuples(events):
    """Each event as its value, its key and its details."""
    return [(event.pop("value"), event.pop("key"), event) for event in events.iter_rows(named=True)]
