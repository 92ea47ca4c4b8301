"""The negative binomial distribution: a Poisson count whose rate is gamma."""

from math import inf, log, log1p, nan, pi
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.distributions.discrete import INFINITE_CELL, CountDistribution, FloatQuadruple
from stream.distributions.numerics import stirling_error
from stream.distributions.numerics.contingency_table import cell_deviance, scaled_determinant
from stream.distributions.poisson import draw_poisson


class NegativeBinomial(CountDistribution):
    """The number of failures before `size` successes, when the `odds` of failing are (1 - p) / p.

    It is also a Poisson count whose mean is gamma with shape `size` and scale `odds`. After much data
    p is nearly 1, and only the odds retain precision.
    """

    family: ClassVar[str] = "negative-binomial"

    size: float
    odds: float

    @property
    def p(self) -> float:
        """The probability of success."""
        return 1.0 / (1.0 + self.odds) if self.odds >= 0.0 else nan

    @property
    def proper(self) -> bool:
        return 0.0 < self.size < inf and 0.0 <= self.odds < inf

    @property
    def mean(self) -> float:
        return self.size * self.odds if self.proper else nan

    @property
    def variance(self) -> float:
        return self.mean * (1.0 + self.odds)

    @property
    def mode(self) -> float:
        return max(self.size - 1.0, 0.0) * self.odds // 1.0 if self.proper else nan

    @property
    def max_count(self) -> float:
        return inf if self.odds > 0.0 else 0.0

    def log_mass(self, k: float) -> float:
        size, odds = self.size, self.odds
        if k == 0.0:
            return 0.0 - size * log1p(odds)
        p, total = 1.0 / (1.0 + odds), size + k
        residual = scaled_determinant(k, size, odds, 1.0, p)
        total_deviance = cell_deviance(k, total * (odds * p), residual) + cell_deviance(
            size, total * p, -residual
        )
        correction = stirling_error(total) - stirling_error(k) - stirling_error(size)
        return correction - total_deviance - 0.5 * log(2.0 * pi * k * (total / size))

    def get_tail_table(self, k: float) -> FloatQuadruple:
        return k + 1.0, self.size, self.odds * INFINITE_CELL, INFINITE_CELL

    def get_mass_ratios(self, k: float) -> tuple[float, float]:
        return (k + self.size) * (self.odds / (1.0 + self.odds)), k + 1.0

    def cumulants(self) -> FloatQuadruple:
        mean, odds = self.size * self.odds, self.odds
        return mean, mean * (1.0 + odds), 1.0 + 2.0 * odds, 1.0 + 6.0 * odds * (1.0 + odds)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return draw_poisson(rng.gamma(self.size, self.odds, size), rng)

    def as_scipy(self, stats: Any) -> Any:
        return stats.nbinom(self.size, self.p)
