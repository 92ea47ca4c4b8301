"""Adapts to `scipy.stats` a distribution that scipy lacks. Importing this imports scipy.stats."""

from math import exp
from typing import Any

import numpy as np
from scipy import stats


def make_scipy_distribution(distribution: Any) -> Any:
    """A frozen scipy distribution that delegates to `distribution`."""

    def vectorize(function: Any) -> Any:
        # scipy reads shape parameters from a method's signature, so it must show that there are none.
        return lambda self, x: np.vectorize(lambda value: function(float(value)), otypes=[float])(x)

    density = "pmf" if distribution.discrete else "pdf"
    members = {
        f"_log{density}": vectorize(distribution.log_density),
        f"_{density}": vectorize(lambda x: exp(distribution.log_density(x))),
        "_cdf": vectorize(distribution.cdf),
        "_sf": vectorize(distribution.above),
        "_ppf": vectorize(distribution.quantile),
        "_stats": lambda self: (distribution.mean, distribution.variance, None, None),
    }
    base = stats.rv_discrete if distribution.discrete else stats.rv_continuous
    return type("ScipyAdapter", (base,), members)(name=distribution.family)()
