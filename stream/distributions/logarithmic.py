"""Distributions of positive data that are modelled through their logarithm."""

from math import expm1, inf, log, nan, sqrt
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.distributions.continuous import ContinuousDistribution
from stream.distributions.lomax import Lomax
from stream.distributions.normal import Normal
from stream.distributions.numerics.elementary import exp_or_inf, log_ratio
from stream.distributions.student_t import StudentT


class LogTransformedDistribution(ContinuousDistribution):
    """The distribution of unit * exp(Y), where Y is `log_distribution`. Unless overridden, its mean and sd diverge."""

    @property
    def log_distribution(self) -> ContinuousDistribution:
        raise NotImplementedError

    @property
    def unit(self) -> float:
        return 1.0

    @property
    def proper(self) -> bool:
        return self.log_distribution.proper and 0.0 < self.unit < inf

    @property
    def mean(self) -> float:
        return inf if self.proper else nan

    @property
    def sd(self) -> float:
        return self.mean

    @property
    def entropy(self) -> float:
        mean_log: float = self.log_distribution.mean
        return self.log_distribution.entropy + mean_log + log(self.unit) if self.proper else nan

    def _to_log_scale(self, x: float) -> float:
        if not 0.0 < self.unit < inf:
            return nan
        return -inf if x <= 0.0 else log_ratio(x, self.unit)

    def _from_log_scale(self, y: float) -> float:
        return self.unit * exp_or_inf(y) if 0.0 < self.unit < inf else nan

    def log_density(self, x: float) -> float:
        log_scale_density = self.log_distribution.log_density(self._to_log_scale(x))
        return log_scale_density - log(x) if x > 0.0 else log_scale_density

    def log_tails(self, x: float) -> tuple[float, float]:
        return self.log_distribution.log_tails(self._to_log_scale(x))

    def cdf(self, x: float) -> float:
        return self.log_distribution.cdf(self._to_log_scale(x))

    def quantile(self, p: float) -> float:
        return self._from_log_scale(self.log_distribution.quantile(p))

    def bounds(self, tail: float) -> tuple[float, float]:
        low, high = self.log_distribution.bounds(tail)
        return self._from_log_scale(low), self._from_log_scale(high)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        with np.errstate(over="ignore"):  # heavy tails reach beyond the largest float
            draws: NDArray[Any] = self.unit * np.exp(self.log_distribution.draw(size, rng))
        return draws


class LogStudentT(LogTransformedDistribution):
    """The predictive of lognormal data."""

    family: ClassVar[str] = "log-student-t"

    df: float
    loc: float
    scale: float

    @property
    def log_distribution(self) -> StudentT:
        return StudentT(self.df, self.loc, self.scale)

    @property
    def mode(self) -> float:
        """The peak, if there is one. Otherwise 0, where the density always has a spike of negligible mass."""
        if not self.proper:
            return nan
        shift = self.df / (self.df + 1.0) * self.scale * self.scale
        discriminant = 1.0 - 4.0 * shift / (self.df + 1.0)
        return exp_or_inf(self.loc - 2.0 * shift / (1.0 + sqrt(discriminant))) if discriminant > 0.0 else 0.0


class LogNormal(LogTransformedDistribution):
    """`mu` and `sigma` are the mean and sd of the logarithm."""

    family: ClassVar[str] = "log-normal"

    mu: float
    sigma: float

    @property
    def log_distribution(self) -> Normal:
        return Normal(self.mu, self.sigma)

    @property
    def mean(self) -> float:
        return exp_or_inf(self.mu + 0.5 * self.log_distribution.variance)

    @property
    def sd(self) -> float:
        variance = self.log_distribution.variance
        return exp_or_inf(self.mu + variance) * sqrt(-expm1(-variance))

    @property
    def mode(self) -> float:
        return exp_or_inf(self.mu - self.log_distribution.variance)

    def kl(self, other: Self) -> float:
        return self.log_distribution.kl(other.log_distribution)

    def as_scipy(self, stats: Any) -> Any:
        return stats.lognorm(self.sigma, scale=exp_or_inf(self.mu))


class LogLomax(LogTransformedDistribution):
    """The predictive of Pareto data: minimum * exp(Lomax(shape, scale))."""

    family: ClassVar[str] = "log-lomax"

    shape: float
    scale: float
    minimum: float

    @property
    def log_distribution(self) -> Lomax:
        return Lomax(self.shape, self.scale)

    @property
    def unit(self) -> float:
        return self.minimum

    @property
    def mode(self) -> float:
        return self.minimum if self.proper else nan
