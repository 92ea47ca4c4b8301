"""The beta-binomial distribution: a binomial count whose probability is beta."""

from math import inf, log, log1p, nan
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.distributions.discrete import CountDistribution, FloatQuadruple
from stream.distributions.numerics.contingency_table import beta_log_moment, log_weight


class BetaBinomial(CountDistribution):
    """The number of successes in `trials` that share one probability, drawn from Beta(alpha, beta)."""

    family: ClassVar[str] = "beta-binomial"

    trials: float
    alpha: float
    beta: float

    @property
    def proper(self) -> bool:
        return (
            0.0 < self.alpha < inf
            and 0.0 < self.beta < inf
            and self.trials >= 0.0
            and self.trials % 1.0 == 0.0
        )

    @property
    def mean(self) -> float:
        return self.trials * (self.alpha / (self.alpha + self.beta)) if self.proper else nan

    @property
    def variance(self) -> float:
        if not self.proper:
            return nan
        total = self.alpha + self.beta
        return (
            self.trials * (self.alpha / total) * (self.beta / total) * ((total + self.trials) / (total + 1.0))
        )

    @property
    def mode(self) -> float:
        if not self.proper:
            return nan
        if self.alpha > 1.0 and self.beta > 1.0:
            return min(
                (self.trials + 1.0) * (self.alpha - 1.0) // (self.alpha + self.beta - 2.0), self.trials
            )
        return self.max_count if self.alpha > self.beta else 0.0

    @property
    def max_count(self) -> float:
        return float(self.trials)

    def log_mass(self, k: float) -> float:
        n, alpha, beta = self.trials, self.alpha, self.beta
        if n == 1.0:
            return -log1p(beta / alpha if k == 1.0 else alpha / beta)
        if k == 0.0:
            return beta_log_moment(n, beta, alpha)
        if k == n:
            return beta_log_moment(n, alpha, beta)
        return log_weight(k, n - k, alpha, beta) + log(n / k / (n - k))

    def get_tail_table(self, k: float) -> FloatQuadruple:
        return k + 1.0, self.trials - k, self.alpha, self.beta

    def get_mass_ratios(self, k: float) -> tuple[float, float]:
        remaining, inverse_total = self.trials - k, 1.0 / (self.trials + self.alpha + self.beta)
        return remaining * (k + self.alpha) * inverse_total, (k + 1.0) * (
            remaining - 1.0 + self.beta
        ) * inverse_total

    def cumulants(self) -> FloatQuadruple:
        return urn_cumulants(self.trials, self.alpha, self.beta, self.alpha + self.beta)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.binomial(int(self.trials), rng.beta(self.alpha, self.beta, size)).astype(np.float64)

    def as_scipy(self, stats: Any) -> Any:
        return stats.betabinom(int(self.trials), self.alpha, self.beta)


def urn_cumulants(n: float, alpha: float, beta: float, total: float) -> FloatQuadruple:
    """`CountDistribution.cumulants` for n draws from a Polya urn that starts with alpha + beta = total balls."""
    inverse_total = 1.0 / total
    mixing = alpha * inverse_total * (beta * inverse_total)
    pairs = n * (total + n)
    variance = mixing * pairs / (total + 1.0)
    third = (beta - alpha) * inverse_total * (total + 2.0 * n) / (total + 2.0)
    fourth = (total * (total - 1.0) + 6.0 * pairs - 6.0 * (alpha * beta + variance * (5.0 * total + 6.0))) / (
        (total + 2.0) * (total + 3.0)
    )
    return n * (alpha * inverse_total), variance, third, fourth
