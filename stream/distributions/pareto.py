"""The Pareto distribution."""

from math import inf, nan
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.distributions.continuous import ContinuousDistribution
from stream.distributions.lomax import Lomax
from stream.distributions.numerics.elementary import log_divergence, log_ratio


class Pareto(ContinuousDistribution):
    """The posterior of a uniform's upper bound: P(X > x) = (minimum / x)^shape."""

    family: ClassVar[str] = "pareto"

    shape: float
    minimum: float

    @property
    def _excess(self) -> Lomax:
        """The distribution of X - minimum."""
        return Lomax(self.shape, self.minimum)

    @property
    def proper(self) -> bool:
        return self._excess.proper

    @property
    def mean(self) -> float:
        return self.minimum + self._excess.mean

    @property
    def sd(self) -> float:
        return self._excess.sd

    @property
    def mode(self) -> float:
        return self.minimum + self._excess.mode

    @property
    def entropy(self) -> float:
        return self._excess.entropy

    def log_density(self, x: float) -> float:
        return self._excess.log_density(x - self.minimum)

    def log_tails(self, x: float) -> tuple[float, float]:
        lower, upper = self._excess.log_tails(x - self.minimum)
        return (-inf if upper == 0.0 else lower), upper

    def quantile(self, p: float) -> float:
        return self.minimum + self._excess.quantile(p)

    def bounds(self, tail: float) -> tuple[float, float]:
        low, high = self._excess.bounds(tail)
        return self.minimum + low, self.minimum + high

    def kl(self, other: Self) -> float:
        if not (self.proper and other.proper):
            return nan
        if self.minimum < other.minimum:
            return inf
        shape_divergence = log_divergence((other.shape - self.shape) / self.shape, other.shape / self.shape)
        return shape_divergence + other.shape * log_ratio(self.minimum, other.minimum)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        draws: NDArray[Any] = self.minimum + self._excess.draw(size, rng)
        return draws

    def as_scipy(self, stats: Any) -> Any:
        return stats.pareto(self.shape, scale=self.minimum)
