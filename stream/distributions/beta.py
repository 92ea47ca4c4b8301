"""The beta distribution."""

from math import inf, log, nan, sqrt
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.distributions.continuous import MAX_SHAPE, MIN_SHAPE, ContinuousDistribution, log_density_at_edge
from stream.distributions.numerics.elementary import log_divergence
from stream.distributions.numerics.gamma import beta_entropy, digamma, shape_divergence
from stream.distributions.numerics.incomplete_beta import StandardBetaPrime, beta_log_tails, beta_log_term


class Beta(ContinuousDistribution):
    """The posterior of a probability."""

    family: ClassVar[str] = "beta"

    alpha: float
    beta: float

    @property
    def proper(self) -> bool:
        return MIN_SHAPE < self.alpha < MAX_SHAPE and MIN_SHAPE < self.beta < MAX_SHAPE

    @property
    def mean(self) -> float:
        return self.alpha / (self.alpha + self.beta) if self.proper else nan

    @property
    def sd(self) -> float:
        if not self.proper:
            return nan
        total = self.alpha + self.beta
        return sqrt(self.alpha / total * (self.beta / total) / (total + 1.0))

    @property
    def mode(self) -> float:
        """The peak. If there is none inside, the end with more mass, or 1/2 for a symmetric density."""
        if not self.proper:
            return nan
        if self.alpha > 1.0 and self.beta > 1.0:
            return (self.alpha - 1.0) / ((self.alpha - 1.0) + (self.beta - 1.0))
        return 0.0 if self.alpha < self.beta else 1.0 if self.alpha > self.beta else 0.5

    @property
    def entropy(self) -> float:
        if not self.proper:
            return nan
        a, b = self.alpha, self.beta
        log_jacobian = digamma(a) + digamma(b) - 2.0 * digamma(a + b)
        return beta_entropy(a, b) + log_jacobian

    def log_density(self, x: float) -> float:
        if not self.proper:
            return nan
        if x == 0.0:
            return log_density_at_edge(self.alpha, log(self.beta))
        if x == 1.0:
            return log_density_at_edge(self.beta, log(self.alpha))
        if x < 0.0 or x > 1.0:
            return -inf
        return beta_log_term(self.alpha, self.beta, x, 1.0 - x) - log(x * (1.0 - x))

    def log_tails(self, x: float) -> tuple[float, float]:
        return beta_log_tails(self.alpha, self.beta, x, 1.0 - x) if self.proper else (nan, nan)

    def quantile(self, p: float) -> float:
        return (
            _odds_to_probability(StandardBetaPrime(self.alpha, self.beta).bounds(p, True, False)[0])
            if self.proper
            else nan
        )

    def bounds(self, tail: float) -> tuple[float, float]:
        if not self.proper:
            return nan, nan
        low, high = StandardBetaPrime(self.alpha, self.beta).bounds(tail, True, True)
        return _odds_to_probability(low), _odds_to_probability(high)

    def kl(self, other: Self) -> float:
        if not (self.proper and other.proper):
            return nan
        a, b, other_a, other_b = self.alpha, self.beta, other.alpha, other.beta
        n, other_n = a + b, other_a + other_b
        step_a, step_b = other_a - a, other_b - b
        # a other_b - b other_a. Between neighbours the steps are exact and far smaller than those products.
        cross = a * step_b - b * step_a if other_n > 0.5 * n else a * other_b - b * other_a
        mean_divergence = other_a * log_divergence(cross / n / other_a, a / n * (other_n / other_a))
        mean_divergence += other_b * log_divergence(-cross / n / other_b, b / n * (other_n / other_b))
        shape_divergences = shape_divergence(a, other_a, step_a) + shape_divergence(b, other_b, step_b)
        return max(mean_divergence + (shape_divergences - shape_divergence(n, other_n, step_a + step_b)), 0.0)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.beta(self.alpha, self.beta, size)

    def as_scipy(self, stats: Any) -> Any:
        return stats.beta(self.alpha, self.beta)


def _odds_to_probability(odds: float) -> float:
    return 1.0 if odds == inf else odds / (1.0 + odds)
