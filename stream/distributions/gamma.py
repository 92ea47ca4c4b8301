"""The gamma distribution."""

from math import exp, inf, log, nan, sqrt
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import LocalExpansion
from stream.distributions.continuous import MAX_SHAPE, MIN_SHAPE, ContinuousDistribution, log_density_at_edge
from stream.distributions.numerics.elementary import log_divergence
from stream.distributions.numerics.gamma import digamma, gamma_entropy, shape_divergence
from stream.distributions.numerics.incomplete_gamma import StandardGamma, gamma_log_tails, gamma_log_term


class Gamma(ContinuousDistribution):
    """The posterior of a rate."""

    family: ClassVar[str] = "gamma"

    shape: float
    rate: float

    @property
    def proper(self) -> bool:
        return MIN_SHAPE < self.shape < MAX_SHAPE and 0.0 < self.rate < inf

    @property
    def mean(self) -> float:
        return self.shape / self.rate if self.proper else nan

    @property
    def sd(self) -> float:
        return sqrt(self.shape) / self.rate if self.proper else nan

    @property
    def mode(self) -> float:
        return max(self.shape - 1.0, 0.0) / self.rate if self.proper else nan

    @property
    def entropy(self) -> float:
        if not self.proper:
            return nan
        mean_log = digamma(self.shape) - log(self.rate)
        return gamma_entropy(self.shape) + mean_log

    def log_density(self, x: float) -> float:
        if not self.proper:
            return nan
        if x <= 0.0:
            return log_density_at_edge(self.shape, log(self.rate)) if x == 0.0 else -inf
        return gamma_log_term(self.shape, self.rate * x) - log(x)

    def log_tails(self, x: float) -> tuple[float, float]:
        return gamma_log_tails(self.shape, self.rate * x) if self.proper else (nan, nan)

    def expand_at(self, x: float) -> LocalExpansion:
        if not self.proper:
            return LocalExpansion(nan, nan, nan)
        shape, scaled = self.shape, self.rate * x
        if not 0.0 < scaled < inf:
            above = 1.0 if scaled <= 0.0 else 0.0 if scaled == inf else nan
            return LocalExpansion(1.0 - above, above, 0.0)
        standard = StandardGamma(shape)
        log_term, ratio, upper = standard.evaluate_tail(scaled, standard.log_peak)
        term = exp(log_term)
        tail = min(term * ratio, 1.0)
        below, above = (1.0 - tail, tail) if upper else (tail, 1.0 - tail)
        return LocalExpansion(below, above, term, x, shape - 1.0 - scaled, -scaled, 1.0)

    def quantile(self, p: float) -> float:
        return StandardGamma(self.shape).bounds(p, True, False)[0] / self.rate if self.proper else nan

    def bounds(self, tail: float) -> tuple[float, float]:
        if not self.proper:
            return nan, nan
        low, high = StandardGamma(self.shape).bounds(tail, True, True)
        return low / self.rate, high / self.rate

    def kl(self, other: Self) -> float:
        if not (self.proper and other.proper):
            return nan
        step = other.shape - self.shape
        shapes = self.shape / other.shape
        means = shapes * (other.rate / self.rate)
        change = means - 1.0
        if 0.5 < shapes < 2.0:  # between neighbours, differences of the parameters are exact
            change = shapes * ((other.rate - self.rate) / self.rate) - step / other.shape
        return max(
            other.shape * log_divergence(change, means) + shape_divergence(self.shape, other.shape, step), 0.0
        )

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.standard_gamma(self.shape, size) / self.rate

    def as_scipy(self, stats: Any) -> Any:
        return stats.gamma(self.shape, scale=1.0 / self.rate)


def draw_log_gamma(shape: float, size: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """The logs of unit-rate draws, since a small shape's underflow. Gamma(a) is Gamma(a + 1) U^(1 / a)."""
    return np.log(rng.standard_gamma(shape + 1.0, size)) - rng.standard_exponential(size) / shape
