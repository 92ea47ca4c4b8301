"""Uniform data, with the upper bound known and unknown."""

from math import expm1, inf, log, log1p, nan, sqrt
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.distributions.continuous import ContinuousDistribution
from stream.distributions.numerics.elementary import (
    exp_or_inf,
    log1p_ratio,
    log_complement,
    log_or_minus_inf,
    log_ratio,
)
from stream.distributions.pareto import Pareto


class Uniform(ContinuousDistribution):
    """Flat on [0, bound]."""

    family: ClassVar[str] = "uniform"

    bound: float

    @property
    def proper(self) -> bool:
        return 0.0 < self.bound < inf

    @property
    def mean(self) -> float:
        return self.quantile(0.5)

    @property
    def sd(self) -> float:
        return self.mean / sqrt(3.0)

    @property
    def mode(self) -> float:
        """The middle of the flat top."""
        return self.mean

    @property
    def entropy(self) -> float:
        return log(self.bound) if self.proper else nan

    def log_density(self, x: float) -> float:
        if not self.proper or x != x:
            return nan
        return -log(self.bound) if 0.0 <= x <= self.bound else -inf

    def log_tails(self, x: float) -> tuple[float, float]:
        if not self.proper:
            return nan, nan
        if x <= 0.0 or x >= self.bound:
            return (-inf, 0.0) if x <= 0.0 else (0.0, -inf)
        lower = log_ratio(x, self.bound)
        return lower, log_complement(lower)

    def quantile(self, p: float) -> float:
        return self.bound * p if self.proper and 0.0 <= p <= 1.0 else nan

    def kl(self, other: Self) -> float:
        if not (self.proper and other.proper):
            return nan
        return log_ratio(other.bound, self.bound) if self.bound <= other.bound else inf

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.uniform(0.0, self.bound, size)

    def as_scipy(self, stats: Any) -> Any:
        return stats.uniform(0.0, self.bound)


class UniformPareto(ContinuousDistribution):
    """The predictive of uniform data whose bound is Pareto(shape, minimum).

    It is flat up to `minimum`. The remaining 1 / (shape + 1) of its mass follows that Pareto.
    """

    family: ClassVar[str] = "uniform-pareto"

    shape: float
    minimum: float

    @property
    def _bound(self) -> Pareto:
        return Pareto(self.shape, self.minimum)

    @property
    def proper(self) -> bool:
        return self._bound.proper

    @property
    def mean(self) -> float:
        return 0.5 * self._bound.mean

    @property
    def sd(self) -> float:
        a = self.shape
        return self.mean * sqrt((1.0 + 4.0 / (a * (a - 2.0))) / 3.0) if a > 2.0 else self._bound.sd

    @property
    def mode(self) -> float:
        """The middle of the flat top."""
        return 0.5 * self._bound.mode

    @property
    def entropy(self) -> float:
        return 1.0 / self.shape - self.log_density(0.0) if self.proper else nan

    def log_density(self, x: float) -> float:
        if not self.proper:
            return nan
        if x < 0.0:
            return -inf
        flat = -log1p_ratio(1.0, self.shape) - log(self.minimum)
        return flat if x <= self.minimum else flat - (self.shape + 1.0) * log_ratio(x, self.minimum)

    def log_tails(self, x: float) -> tuple[float, float]:
        """A value of exactly 0 was rounded, so it is not surprisingly small: both tails are then certain."""
        if not self.proper:
            return nan, nan
        if x <= 0.0:
            return (0.0 if x == 0.0 else -inf), 0.0
        if x <= self.minimum:
            lower = log_ratio(x, self.minimum) - log1p_ratio(1.0, self.shape)
            return lower, log_complement(lower)
        upper = -log1p(self.shape) - self.shape * log_ratio(x, self.minimum)
        return log_complement(upper), upper

    def cdf(self, x: float) -> float:
        return -expm1(self.log_tails(x)[1]) + 0.0

    def quantile(self, p: float) -> float:
        return self._invert_tails(p, 1.0 - p)

    def bounds(self, tail: float) -> tuple[float, float]:
        return self._invert_tails(tail, 1.0 - tail), self._invert_tails(1.0 - tail, tail)

    def _invert_tails(self, below: float, above: float) -> float:
        if not (self.proper and below >= 0.0 and above >= 0.0):
            return nan
        share = above * (self.shape + 1.0)
        if share >= 1.0:
            return self.minimum * (below + below / self.shape)
        return self.minimum * exp_or_inf(-log_or_minus_inf(share) / self.shape)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        draws: NDArray[Any] = self._bound.draw(size, rng) * rng.random(size)
        return draws
