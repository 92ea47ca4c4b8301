"""The Poisson distribution."""

from math import inf, log, nan, pi
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.distributions.discrete import INFINITE_CELL, CountDistribution, FloatQuadruple
from stream.distributions.numerics import deviance, stirling_error


class Poisson(CountDistribution):
    """The number of events when `rate` of them are expected. At rate 0 there are certainly none."""

    family: ClassVar[str] = "poisson"

    rate: float

    @property
    def proper(self) -> bool:
        return 0.0 <= self.rate < inf

    @property
    def mean(self) -> float:
        return self.rate if self.proper else nan

    @property
    def variance(self) -> float:
        return self.mean

    @property
    def mode(self) -> float:
        return self.mean // 1.0

    @property
    def max_count(self) -> float:
        return inf if self.rate > 0.0 else 0.0

    def log_mass(self, k: float) -> float:
        if k == 0.0:
            return 0.0 - self.rate
        return -0.5 * log(2.0 * pi * k) - stirling_error(k) - deviance(k, self.rate)

    def get_tail_table(self, k: float) -> FloatQuadruple:
        return k + 1.0, self.rate * INFINITE_CELL, INFINITE_CELL, INFINITE_CELL * INFINITE_CELL

    def get_mass_ratios(self, k: float) -> tuple[float, float]:
        return self.rate, k + 1.0

    def cumulants(self) -> FloatQuadruple:
        return self.rate, self.rate, 1.0, 1.0

    def kl(self, other: Self) -> float:
        return deviance(self.rate, other.rate) if self.proper and other.proper else nan

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return draw_poisson(np.full(size, self.rate), rng)

    def as_scipy(self, stats: Any) -> Any:
        return stats.poisson(self.rate)


def draw_poisson(rates: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """One count at each rate, as floats, since a heavy tail reaches past every integer type."""
    is_large = rates > 1e15  # here the normal limit is off by less than a count
    counts = rng.poisson(np.where(is_large, 0.0, rates)).astype(np.float64)
    counts[is_large] = np.rint(rates[is_large] * rng.normal(1.0, rates[is_large] ** -0.5))
    return counts
