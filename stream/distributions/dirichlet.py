"""The Dirichlet distribution."""

from math import fsum, inf, nan
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.core.errors import UsageError
from stream.distributions.beta import Beta
from stream.distributions.numerics import digamma, log_beta, log_or_minus_inf
from stream.distributions.numerics.vector_ops import FrozenVector, as_array, zeros
from stream.distributions.vector import FloatArray, VectorDistribution


def sum_sequentially(values: Any) -> float:
    total = 0.0
    for number in values:
        total += number
    return total


def compute_suffix_sums(values: FrozenVector) -> list[float]:
    """For each entry, the sum of those after it."""
    sums = zeros(len(values))
    for index in range(len(values) - 2, -1, -1):
        sums[index] = sums[index + 1] + values[index + 1]
    return sums


def categorical_fisher(probabilities: FloatArray) -> FloatArray:
    """One trial's Fisher information in all the probabilities but the last, which they determine."""
    information: FloatArray = np.diag(1.0 / probabilities[:-1]) + 1.0 / probabilities[-1]
    return information


class Dirichlet(VectorDistribution):
    """Probabilities that add up to one, with one concentration each in `alpha`."""

    family: ClassVar[str] = "dirichlet"

    alpha: FrozenVector

    @property
    def size(self) -> int:
        return len(self.alpha)

    @property
    def param_values(self) -> tuple[Any, ...]:
        return (as_array(self.alpha).copy(),)

    @property
    def proper(self) -> bool:
        for alpha in self.alpha:
            if not 0.0 < alpha < inf:
                return False
        return self.size > 0

    @property
    def components(self) -> list[Any]:
        # Each complement is summed directly: subtracting a large concentration from the total would cancel.
        complements, prefix_sum = compute_suffix_sums(self.alpha), 0.0 if self.proper else nan
        for index in range(self.size):
            complements[index] += prefix_sum
            prefix_sum += self.alpha[index]
        return [Beta(self.alpha[index], complements[index]) for index in range(self.size)]

    @property
    def mean(self) -> FloatArray:
        return as_array(self.alpha) / (sum_sequentially(self.alpha) if self.proper else nan)

    @property
    def mode(self) -> FloatArray:
        """The joint mode, on the edge for concentrations up to 1. If all are, the corner with most mass."""
        if not self.proper:
            return self.mean
        alpha = as_array(self.alpha)
        excess = np.maximum(alpha - 1.0, 0.0) if alpha.max() > 1.0 else 1.0 * (alpha == alpha.max())
        mode: FloatArray = excess / excess.sum()
        return mode

    @property
    def _sticks(self) -> list[Beta]:
        """The independent beta variables of the stick-breaking representation."""
        complements = compute_suffix_sums(self.alpha)
        return [Beta(self.alpha[index], complements[index]) for index in range(self.size - 1)]

    @property
    def entropy(self) -> float:
        if not self.proper:
            return nan
        # Each remainder scales every later stick, so the log Jacobian has its mean logarithm once per later stick.
        return fsum(
            stick.entropy + later_count * float(digamma(stick.beta) - digamma(stick.alpha + stick.beta))
            for later_count, stick in enumerate(reversed(self._sticks))
        )

    def log_density(self, x: Any) -> float:
        if not self.proper:
            return nan
        probabilities = self.validate_point(x).tolist()
        if min(probabilities) < 0.0 or abs(fsum(probabilities) - 1.0) > 1e-9:
            return -inf
        powers = sum(
            (a - 1.0) * log_or_minus_inf(p)
            for a, p in zip(self.alpha, probabilities, strict=True)
            if a != 1.0
        )
        return powers - fsum(log_beta(stick.alpha, stick.beta) for stick in self._sticks)

    def log_tails(self, x: Any) -> tuple[float, float]:
        raise UsageError("tail probabilities are undefined for a Dirichlet distribution; use marginal(index)")

    def kl(self, other: Self) -> float:
        if not (self.proper and other.proper and self.size == other.size):
            return nan
        own_sticks, other_sticks, total = self._sticks, other._sticks, 0.0
        for index in range(len(own_sticks)):
            total += own_sticks[index].kl(other_sticks[index])
        return total

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.dirichlet(self.alpha, size)

    def as_scipy(self, stats: Any) -> Any:
        return stats.dirichlet(self.alpha)
