"""The inverse-gamma distribution."""

from math import inf, log, nan, sqrt
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.distributions.continuous import MAX_SHAPE, MIN_SHAPE, ContinuousDistribution
from stream.distributions.gamma import Gamma
from stream.distributions.numerics.gamma import digamma, gamma_entropy
from stream.distributions.numerics.incomplete_gamma import StandardGamma, gamma_log_tails, gamma_log_term


class InverseGamma(ContinuousDistribution):
    """The posterior of a variance: one over a Gamma(alpha, beta) variable."""

    family: ClassVar[str] = "inverse-gamma"

    alpha: float
    beta: float

    @property
    def proper(self) -> bool:
        return MIN_SHAPE < self.alpha < MAX_SHAPE and 0.0 < self.beta < inf

    @property
    def mean(self) -> float:
        if not self.proper:
            return nan
        return self.beta / (self.alpha - 1.0) if self.alpha > 1.0 else inf

    @property
    def sd(self) -> float:
        if not self.proper:
            return nan
        return self.mean / sqrt(self.alpha - 2.0) if self.alpha > 2.0 else inf

    @property
    def mode(self) -> float:
        return self.beta / (self.alpha + 1.0) if self.proper else nan

    @property
    def entropy(self) -> float:
        if not self.proper:
            return nan
        mean_log = log(self.beta) - digamma(self.alpha)
        return gamma_entropy(self.alpha) + mean_log

    def log_density(self, x: float) -> float:
        if not self.proper:
            return nan
        return -inf if x <= 0.0 else gamma_log_term(self.alpha, self.beta / x) - log(x)

    def log_tails(self, x: float) -> tuple[float, float]:
        if not self.proper:
            return nan, nan
        upper, lower = gamma_log_tails(self.alpha, _divide_or_inf(self.beta, x))
        return lower, upper

    def quantile(self, p: float) -> float:
        return (
            _divide_or_inf(self.beta, StandardGamma(self.alpha).bounds(p, False, True)[1])
            if self.proper
            else nan
        )

    def bounds(self, tail: float) -> tuple[float, float]:
        if not self.proper:
            return nan, nan
        low, high = StandardGamma(self.alpha).bounds(tail, True, True)
        return _divide_or_inf(self.beta, high), _divide_or_inf(self.beta, low)

    def kl(self, other: Self) -> float:
        return Gamma(self.alpha, self.beta).kl(Gamma(other.alpha, other.beta))

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        with np.errstate(divide="ignore", over="ignore"):  # a tiny shape draws beyond the largest float
            return self.beta / rng.standard_gamma(self.alpha, size)

    def as_scipy(self, stats: Any) -> Any:
        return stats.invgamma(self.alpha, scale=self.beta)


def _divide_or_inf(numerator: float, denominator: float) -> float:
    return inf if denominator <= 0.0 else numerator / denominator
