"""The Lomax distribution."""

from math import exp, expm1, inf, log, log1p, nan, sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import LocalExpansion
from stream.distributions.continuous import ContinuousDistribution
from stream.distributions.numerics.elementary import (
    exp_or_inf,
    log1p_ratio,
    log_complement,
    log_or_minus_inf,
    log_ratio,
)


class Lomax(ContinuousDistribution):
    """The predictive of a waiting time: P(X > x) = (1 + x / scale)^-shape."""

    family: ClassVar[str] = "lomax"

    shape: float
    scale: float

    @property
    def proper(self) -> bool:
        return 0.0 < self.shape < inf and 0.0 < self.scale < inf

    @property
    def mean(self) -> float:
        if not self.proper:
            return nan
        return self.scale / (self.shape - 1.0) if self.shape > 1.0 else inf

    @property
    def sd(self) -> float:
        if not self.proper:
            return nan
        return self.mean * sqrt(self.shape / (self.shape - 2.0)) if self.shape > 2.0 else inf

    @property
    def mode(self) -> float:
        return 0.0 if self.proper else nan

    @property
    def entropy(self) -> float:
        return log_ratio(self.scale, self.shape) + 1.0 + 1.0 / self.shape if self.proper else nan

    def log_density(self, x: float) -> float:
        if not self.proper:
            return nan
        if x < 0.0:
            return -inf
        return log_ratio(self.shape, self.scale) - (self.shape + 1.0) * log1p_ratio(x, self.scale)

    def log_tails(self, x: float) -> tuple[float, float]:
        """A wait of exactly 0 was rounded, so it is not surprisingly short: both tails are then certain."""
        if not self.proper:
            return nan, nan
        if x <= 0.0:
            return (0.0 if x == 0.0 else -inf), 0.0
        upper = -self.shape * log1p_ratio(x, self.scale)
        return log_complement(upper), upper

    def expand_at(self, x: float) -> LocalExpansion:
        if not self.proper:
            return LocalExpansion(nan, nan, nan)
        log_upper = self.log_tails(x)[1]
        if not 0.0 < x < inf:
            return LocalExpansion(-expm1(log_upper), exp(log_upper), 0.0)
        fraction, above = x / (self.scale + x), exp(log_upper)
        slope = -(self.shape + 1.0) * fraction  # a factor 1 + u above and below marks the edge at zero
        return LocalExpansion(
            -expm1(log_upper), above, self.shape * fraction * above, x, slope, slope, 1.0 + fraction, fraction
        )

    def cdf(self, x: float) -> float:
        return -expm1(self.log_tails(x)[1]) + 0.0

    def quantile(self, p: float) -> float:
        return self._invert_log_survival(log1p(-p) if 0.0 <= p < 1.0 else -inf if p == 1.0 else nan)

    def bounds(self, tail: float) -> tuple[float, float]:
        return self.quantile(tail), self._invert_log_survival(log_or_minus_inf(tail))

    def _invert_log_survival(self, log_upper: float) -> float:
        if not self.proper:
            return nan
        growth = -log_upper / self.shape
        return self.scale * expm1(growth) if growth < 700.0 else exp_or_inf(growth + log(self.scale))

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.scale * rng.pareto(self.shape, size)

    def as_scipy(self, stats: Any) -> Any:
        return stats.lomax(self.shape, scale=self.scale)
