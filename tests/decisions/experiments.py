"""Experiments and tables that the comparison tests share."""

import numpy as np
import polars as pl

from stream import Experiment


def make_experiment(model, details=None, options=None, **arms):
    experiment = Experiment(model, **(options or {}))
    for key, values in arms.items():
        for value in values:
            experiment.observe(value, key, **(details or {}))
    return experiment


def make_table(**arms):
    """Return the columns `key` and `value`, from each arm's values."""
    keys = np.repeat(list(arms), [len(values) for values in arms.values()])
    return pl.DataFrame({"key": keys, "value": np.concatenate(list(arms.values())).astype(float)})


def make_canary_table(seed=0):
    """The canary is 15% faster than the baseline, except that 3% of its requests take 3 seconds."""
    rng = np.random.default_rng(seed)
    baseline, canary = rng.lognormal(np.log([[100], [85]]), 0.3, (2, 5000))
    canary[rng.random(5000) < 0.03] += 2900
    return make_table(baseline=baseline, canary=canary).rename({"key": "arm", "value": "ms"})
