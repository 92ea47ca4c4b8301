"""The beta prime distribution."""

from math import inf, log, nan, sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.distributions.continuous import MAX_SHAPE, MIN_SHAPE, ContinuousDistribution, log_density_at_edge
from stream.distributions.gamma import draw_log_gamma
from stream.distributions.numerics.elementary import log_ratio
from stream.distributions.numerics.gamma import beta_entropy, digamma
from stream.distributions.numerics.incomplete_beta import StandardBetaPrime, beta_log_tails, beta_log_term


class BetaPrime(ContinuousDistribution):
    """The predictive of gamma data: `scale` times the odds of a Beta(alpha, beta) variable."""

    family: ClassVar[str] = "beta-prime"

    alpha: float
    beta: float
    scale: float

    @property
    def proper(self) -> bool:
        return (
            MIN_SHAPE < self.alpha < MAX_SHAPE
            and MIN_SHAPE < self.beta < MAX_SHAPE
            and 0.0 < self.scale < inf
        )

    @property
    def mean(self) -> float:
        if not self.proper:
            return nan
        return self.scale * (self.alpha / (self.beta - 1.0)) if self.beta > 1.0 else inf

    @property
    def sd(self) -> float:
        if not self.proper:
            return nan
        a, b = self.alpha, self.beta
        return self.mean * sqrt((a + b - 1.0) / (b - 2.0) / a) if b > 2.0 else inf

    @property
    def mode(self) -> float:
        return self.scale * (max(self.alpha - 1.0, 0.0) / (self.beta + 1.0)) if self.proper else nan

    @property
    def entropy(self) -> float:
        if not self.proper:
            return nan
        mean_log = log(self.scale) + digamma(self.alpha) - digamma(self.beta)
        return beta_entropy(self.alpha, self.beta) + mean_log

    def log_density(self, x: float) -> float:
        if not self.proper:
            return nan
        if x == 0.0:
            return log_density_at_edge(self.alpha, log_ratio(self.beta, self.scale))
        if x < 0.0 or x == inf:
            return -inf
        total = x + self.scale
        return beta_log_term(self.alpha, self.beta, x / total, self.scale / total) - log(x)

    def log_tails(self, x: float) -> tuple[float, float]:
        if not self.proper:
            return nan, nan
        if x <= 0.0:
            return -inf, 0.0
        total = x + self.scale
        return beta_log_tails(self.alpha, self.beta, x / total, self.scale / total)

    def quantile(self, p: float) -> float:
        return (
            self.scale * StandardBetaPrime(self.alpha, self.beta).bounds(p, True, False)[0]
            if self.proper
            else nan
        )

    def bounds(self, tail: float) -> tuple[float, float]:
        if not self.proper:
            return nan, nan
        low, high = StandardBetaPrime(self.alpha, self.beta).bounds(tail, True, True)
        return self.scale * low, self.scale * high

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        log_numerator, log_denominator = (
            draw_log_gamma(shape, size, rng) for shape in (self.alpha, self.beta)
        )
        with np.errstate(over="ignore"):
            draws: NDArray[Any] = self.scale * np.exp(log_numerator - log_denominator)
        return draws

    def as_scipy(self, stats: Any) -> Any:
        return stats.betaprime(self.alpha, self.beta, scale=self.scale)
