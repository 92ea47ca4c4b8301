"""The base class of vector distributions."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.core.errors import InvalidObservation, UsageError
from stream.core.values import format_value, parse_vector
from stream.distributions.numerics.vector_ops import as_array

FloatArray = NDArray[np.float64]


class VectorDistribution(Distribution):
    """Its mean, sd, quantiles and `above` are arrays, with one entry for each component."""

    ordered: ClassVar[bool] = False

    @property
    def size(self) -> int:
        raise NotImplementedError

    @property
    def components(self) -> list[Any]:
        """The marginal distribution of each component."""
        raise NotImplementedError

    def marginal(self, index: int) -> Any:
        """The distribution of one component."""
        if index not in range(-self.size, self.size):
            raise UsageError(f"index must be in [0, {self.size - 1}], got {format_value(index)}")
        return self.components[int(index)]

    @property
    def mean(self) -> FloatArray:
        return np.array([component.mean for component in self.components])

    @property
    def sd(self) -> FloatArray:
        return np.array([component.sd for component in self.components])

    @property
    def variance(self) -> FloatArray:
        sd = self.sd
        return sd * sd

    def quantile(self, p: float) -> FloatArray:
        return np.array([component.quantile(p) for component in self.components])

    def bounds(self, tail: float) -> tuple[FloatArray, FloatArray]:
        low, high = np.empty(self.size), np.empty(self.size)
        for index, component in enumerate(self.components):
            low[index], high[index] = component.bounds(tail)
        return low, high

    def above(self, x: Any) -> Any:
        """Each component's probability of exceeding `x`, or its own entry of `x`."""
        return np.array([component.above(limit) for component, limit in self._pair_with_components(x)])

    def cdf(self, x: Any) -> Any:
        """Each component's probability of being at most `x`, or at most its own entry of `x`."""
        return np.array([component.cdf(limit) for component, limit in self._pair_with_components(x)])

    def _pair_with_components(self, x: Any) -> Iterator[tuple[Any, float]]:
        limits = parse_vector(x, "limit")
        limits = limits.repeat(self.size) if len(limits) == 1 else self.validate_point(limits)
        return zip(self.components, limits.tolist(), strict=True)

    def validate_point(self, x: Any) -> FloatArray:
        """A value as an array of the right length."""
        array = as_array(x)
        if array.ndim != 1 or len(array) != self.size:
            raise InvalidObservation("value must have the same dimension as the distribution")
        return array
