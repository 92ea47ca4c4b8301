"""The beta negative binomial distribution: a negative binomial count whose probability is beta."""

from math import inf, log, nan
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.distributions.beta_binomial import urn_cumulants
from stream.distributions.discrete import CountDistribution, FloatQuadruple
from stream.distributions.gamma import draw_log_gamma
from stream.distributions.numerics.contingency_table import beta_log_moment, log_weight
from stream.distributions.poisson import draw_poisson


class BetaNegativeBinomial(CountDistribution):
    """The number of failures before `size` successes, whose probability is drawn from Beta(alpha, beta).

    The upper tail falls off as the count to the power -alpha, so only moments below alpha are finite.
    """

    family: ClassVar[str] = "beta-negative-binomial"

    size: float
    alpha: float
    beta: float

    @property
    def proper(self) -> bool:
        return 0.0 < self.size < inf and 0.0 < self.alpha < inf and 0.0 < self.beta < inf

    @property
    def mean(self) -> float:
        if not self.proper:
            return nan
        return self.size * self.beta / (self.alpha - 1.0) if self.alpha > 1.0 else inf

    @property
    def variance(self) -> float:
        if not self.proper:
            return nan
        if self.alpha <= 2.0:
            return inf
        alpha_minus_one = self.alpha - 1.0
        return (
            self.mean
            * (1.0 + self.beta / alpha_minus_one)
            * ((alpha_minus_one + self.size) / (self.alpha - 2.0))
        )

    @property
    def mode(self) -> float:
        if not self.proper:
            return nan
        return max(self.size - 1.0, 0.0) * max(self.beta - 1.0, 0.0) // (self.alpha + 1.0)

    def log_mass(self, k: float) -> float:
        if k == 0.0:
            return beta_log_moment(self.size, self.alpha, self.beta)
        return log_weight(k, self.size, self.beta, self.alpha) - log(k)

    def get_tail_table(self, k: float) -> FloatQuadruple:
        return k + 1.0, self.size, self.beta, self.alpha

    def get_mass_ratios(self, k: float) -> tuple[float, float]:
        return (k + self.size) * ((k + self.beta) / (k + self.size + self.alpha + self.beta)), k + 1.0

    def cumulants(self) -> FloatQuadruple:
        size, alpha, beta = self.size, self.alpha, self.beta
        if alpha > 4.0:  # the beta-binomial's formulas hold with these signs
            return urn_cumulants(-size, beta, 1.0 - alpha - beta, 1.0 - alpha)
        centre = size * beta / alpha
        return centre, centre * (1.0 + beta / alpha) * (1.0 + size / alpha), inf, inf

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        logs = [draw_log_gamma(shape, size, rng) for shape in (self.size, self.beta, self.alpha)]
        with np.errstate(over="ignore"):
            return draw_poisson(np.exp(logs[0] + logs[1] - logs[2]), rng)

    def as_scipy(self, stats: Any) -> Any:
        if self.size % 1.0 != 0.0:
            return super().as_scipy(stats)  # betanbinom needs an integer size
        return stats.betanbinom(int(self.size), self.alpha, self.beta)
