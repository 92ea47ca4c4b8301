"""A smooth distribution through three quantiles, for a quantity whose posterior has no closed form."""

from math import exp, expm1, inf, isfinite, log, log1p, nan, sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.distributions.continuous import ContinuousDistribution
from stream.distributions.normal import Normal

STANDARD_NORMAL = Normal(0.0, 1.0)
MATCHED_PROBABILITIES = (0.025, 0.5, 0.975)
MATCHED_Z_SCORE = STANDARD_NORMAL.quantile(MATCHED_PROBABILITIES[-1])
MIN_RELATIVE_WIDTH = 1e-6
"""The width given to three equal quantiles, as a fraction of their value."""

MAX_ASYMMETRY = 50.0
"""The largest ratio between the two half-widths. Tied order statistics would otherwise make it infinite."""


def match_quantiles(low: float, median: float, high: float) -> Distribution:
    """Return a distribution with these quantiles at `MATCHED_PROBABILITIES`: improper unless they are finite.

    >>> [round(end, 9) for end in match_quantiles(1.0, 2.0, 5.0).interval(0.95)]
    [1.0, 5.0]
    """
    if not isfinite(high - low):
        return Normal(0.0, inf)
    min_width = (high - low) / MAX_ASYMMETRY or MIN_RELATIVE_WIDTH * (abs(median) or 1.0)
    lower_width, upper_width = max(median - low, min_width), max(high - median, min_width)
    skew = log(upper_width / lower_width) / MATCHED_Z_SCORE
    if abs(skew) < 1e-6:
        return Normal(median, upper_width / MATCHED_Z_SCORE)
    return ShiftedLogNormal(median, upper_width * skew / expm1(skew * MATCHED_Z_SCORE), skew)


class ShiftedLogNormal(ContinuousDistribution):
    """loc + scale * expm1(skew * Z) / skew, for a standard normal Z. A negative `skew` reflects it."""

    family: ClassVar[str] = "shifted-lognormal"

    loc: float
    scale: float
    skew: float

    @property
    def proper(self) -> bool:
        return 0.0 < self.scale < inf and isfinite(self.loc) and 0.0 < abs(self.skew) < inf

    @property
    def mean(self) -> float:
        return self._transform(0.5 * self.skew)

    @property
    def mode(self) -> float:
        return self._transform(-self.skew)

    @property
    def sd(self) -> float:
        square = self.skew * self.skew
        return self.scale * sqrt(exp(square) * expm1(square) / square)

    @property
    def entropy(self) -> float:
        return STANDARD_NORMAL.entropy + log(self.scale)

    def _transform(self, z_score: float) -> float:
        return self.loc + self.scale * expm1(self.skew * z_score) / self.skew

    def _standardize(self, x: float) -> float:
        growth = self.skew * (x - self.loc) / self.scale
        return nan if x != x else (log1p(growth) if growth > -1.0 else -inf) / self.skew

    def log_density(self, x: float) -> float:
        z_score = self._standardize(x)
        if abs(z_score) == inf:
            return -inf
        return STANDARD_NORMAL.log_density(z_score) - self.skew * z_score - log(self.scale)

    def log_tails(self, x: float) -> tuple[float, float]:
        return STANDARD_NORMAL.log_tails(self._standardize(x))

    def quantile(self, p: float) -> float:
        return self._transform(STANDARD_NORMAL.quantile(p))

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.loc + self.scale * np.expm1(self.skew * rng.standard_normal(size)) / self.skew
