"""A mergeable histogram of bounded size, from which order statistics are read."""

from math import inf

import numpy as np
from numpy.typing import NDArray

from stream.core.frozen import Frozen

type Array = NDArray[np.float64]

MAX_BUCKET_COUNT = 32_768


class QuantileSketch(Frozen):
    """The total weight of each distinct value, in increasing order of value.

    It is exact up to `MAX_BUCKET_COUNT` distinct values. Beyond that it clears as few low mantissa bits as will
    keep that many buckets, so its contents do not depend on the order or the batching of the data.

    >>> sketch = QuantileSketch.from_values(np.array([5.0, 1.0, 5.0, 3.0]))
    >>> sketch.get_lower_bounds(np.array([0.0, 2.0, 3.0])).tolist()
    [-inf, 3.0, 5.0]
    """

    values: Array
    weights: Array
    cleared_bit_count: int = 0

    @classmethod
    def from_values(
        cls, values: Array, weights: Array | None = None, cleared_bit_count: int = 0
    ) -> QuantileSketch:
        """Build a sketch of finite `values` that clears at least `cleared_bit_count` bits."""
        values = _clear_low_bits(values + 0.0, cleared_bit_count)  # adding zero turns -0.0 into 0.0
        if weights is None:
            values, weights = np.sort(values), np.ones(len(values))
        else:
            order = np.argsort(values, kind="stable")
            values, weights = values[order], weights[order]
        while True:
            starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
            if len(starts) < len(values):
                values, weights = values[starts], np.add.reduceat(weights, starts)
            if len(values) <= MAX_BUCKET_COUNT:
                return cls(values, weights, cleared_bit_count)
            cleared_bit_count += 1
            values = _clear_low_bits(values, cleared_bit_count)

    def merge(self, other: QuantileSketch) -> QuantileSketch:
        return self.from_values(
            np.concatenate([self.values, other.values]),
            np.concatenate([self.weights, other.weights]),
            max(self.cleared_bit_count, other.cleared_bit_count),
        )

    def get_bucket_edges(self) -> tuple[Array, Array]:
        """Return the smallest and the largest number that each bucket can hold."""
        mask = np.uint64((1 << self.cleared_bit_count) - 1)
        outer_edges = (self.values.view(np.uint64) | mask).view(np.float64)
        return np.minimum(self.values, outer_edges), np.maximum(self.values, outer_edges)

    def get_lower_bounds(self, ranks: Array) -> Array:
        """Return, for each rank, a lower bound on the smallest x with at least that weight at or below it."""
        indexes = np.searchsorted(np.cumsum(self.weights)[:-1], ranks, "left")
        return np.where(ranks > 0.0, self.get_bucket_edges()[0][indexes], -inf)

    def get_upper_bounds(self, ranks: Array) -> Array:
        """Return, for each rank, an upper bound on the largest x with at most that weight below it."""
        indexes = np.searchsorted(np.cumsum(self.weights), ranks, "right")
        return np.append(self.get_bucket_edges()[1], inf)[indexes]


def _clear_low_bits(values: Array, bit_count: int) -> Array:
    return (values.view(np.uint64) & ~np.uint64((1 << bit_count) - 1)).view(np.float64)
