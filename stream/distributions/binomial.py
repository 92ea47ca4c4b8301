"""The binomial distribution."""

from math import inf, log, log1p, nan, pi
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.distributions.discrete import INFINITE_CELL, CountDistribution, FloatQuadruple
from stream.distributions.numerics import deviance, stirling_error
from stream.distributions.numerics.contingency_table import cell_deviance, scaled_determinant


class Binomial(CountDistribution):
    """The number of successes in `trials`, each with the same `probability`, which may be 0 or 1."""

    family: ClassVar[str] = "binomial"

    trials: float
    probability: float

    @property
    def proper(self) -> bool:
        return self.trials >= 0.0 and self.trials % 1.0 == 0.0 and 0.0 <= self.probability <= 1.0

    @property
    def mean(self) -> float:
        return self.trials * self.probability if self.proper else nan

    @property
    def variance(self) -> float:
        return self.mean * (1.0 - self.probability)

    @property
    def mode(self) -> float:
        return min((self.trials + 1.0) * self.probability // 1.0, self.trials) if self.proper else nan

    @property
    def max_count(self) -> float:
        return float(self.trials) if self.probability > 0.0 else 0.0

    def log_mass(self, k: float) -> float:
        n, p = self.trials, self.probability
        if p == 1.0:
            return 0.0 if k == n else -inf
        if k == 0.0:
            return n * log1p(-p)
        if k == n:
            return n * log(p)
        residual = (
            scaled_determinant(k, n, p, 1.0, 1.0)
            if p < 0.5
            else scaled_determinant(n, n - k, 1.0, 1.0 - p, 1.0)
        )
        total_deviance = cell_deviance(k, n * p, residual) + cell_deviance(n - k, n * (1.0 - p), -residual)
        correction = stirling_error(n) - stirling_error(k) - stirling_error(n - k)
        return correction - total_deviance - 0.5 * log(2.0 * pi * k * ((n - k) / n))

    def get_tail_table(self, k: float) -> FloatQuadruple:
        return (
            k + 1.0,
            self.trials - k,
            self.probability * INFINITE_CELL,
            (1.0 - self.probability) * INFINITE_CELL,
        )

    def get_mass_ratios(self, k: float) -> tuple[float, float]:
        return (self.trials - k) * self.probability, (k + 1.0) * (1.0 - self.probability)

    def cumulants(self) -> FloatQuadruple:
        p, q = self.probability, 1.0 - self.probability
        return self.trials * p, self.trials * p * q, q - p, 1.0 - 6.0 * p * q

    def kl(self, other: Self) -> float:
        if not (self.proper and other.proper and self.trials == other.trials):
            return nan
        p, q = self.probability, other.probability
        per_trial = deviance(p, q) + deviance(1.0 - p, 1.0 - q)
        return self.trials * per_trial if self.trials > 0.0 else 0.0

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.binomial(int(self.trials), self.probability, size).astype(np.float64)

    def as_scipy(self, stats: Any) -> Any:
        return stats.binom(int(self.trials), self.probability)
