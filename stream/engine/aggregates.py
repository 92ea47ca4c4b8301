"""The statistic that summarises the values in a bucket, under `aggregate`."""

import re
from math import inf, nan
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stream.core.errors import UsageError
from stream.core.frozen import Frozen
from stream.core.values import format_value
from stream.engine.state.key_table import OpenBucket
lazy from stream.decisions.quantile_sketch import QuantileSketch

ADDITIVE_AGGREGATES = ("count", "sum")
"""These are 0 for an empty bucket. The others have no value for one, so it produces no event."""

MAX_BUFFERED_VALUE_COUNT = 4096
"""A bucket merges its values into its quantile sketch when it has this many."""


class Aggregate(Frozen):
    """A parsed `aggregate` option.

    >>> aggregate, bucket = Aggregate.parse("p75"), OpenBucket(0.0)
    >>> for value in (4.0, 1.0, 3.0, 2.0, 5.0):
    ...     aggregate.add_value(bucket, value)
    >>> aggregate.get_value(bucket)
    4.0
    """

    name: str = "sum"
    probability: float | None = None
    """Set for a percentile."""

    @classmethod
    def parse(cls, value: object, name: str = "aggregate") -> Self:
        text = str(value).strip().lower()
        if text in (*ADDITIVE_AGGREGATES, "mean", "min", "max"):
            return cls(text)
        match = re.fullmatch(r"p(\d{1,2}(?:\.\d{1,6})?)", "p50" if text == "median" else text)
        if match is None or float(match[1]) == 0.0:
            raise UsageError(
                f"{name} must be count, sum, mean, min, max, median or a percentile such as p99 or p99.9, "
                f"got {format_value(value)}"
            )
        return cls(f"p{float(match[1]):.8g}", float(match[1]) / 100.0)

    @property
    def is_additive(self) -> bool:
        return self.name in ADDITIVE_AGGREGATES

    def add_value(self, bucket: OpenBucket, value: float) -> None:
        """Add one input value to a bucket. The aggregate is not additive."""
        if self.probability is not None:
            values = bucket.buffered_values = bucket.buffered_values or []
            values.append(value)
            if len(values) >= MAX_BUFFERED_VALUE_COUNT:
                sketch = _build_sketch(bucket)
                arrays = (array.astype("<f8").tobytes() for array in (sketch.values, sketch.weights))
                bucket.sketch, bucket.buffered_values = (
                    (next(arrays), next(arrays), sketch.cleared_bit_count),
                    [],
                )
        elif self.name == "mean":
            bucket.value += (value - bucket.value) / (bucket.value_count + 1)
        elif not bucket.value_count or (value < bucket.value if self.name == "min" else value > bucket.value):
            bucket.value = value
        bucket.value_count += 1

    def get_value(self, bucket: OpenBucket) -> float:
        """The bucket's statistic, or NaN if it has none."""
        if self.probability is None:
            return bucket.value if self.is_additive or bucket.value_count else nan
        if bucket.histogram:
            return _interpolate_histogram(bucket, self.probability)
        if not bucket.value_count:
            return nan
        # Linear interpolation between order statistics: definition 7 of Hyndman and Fan (1996), as in NumPy.
        rank, fraction = divmod((bucket.value_count - 1) * self.probability, 1.0)
        ranks = [int(rank), min(int(rank) + 1, bucket.value_count - 1)]
        if bucket.sketch is None:
            values = sorted(bucket.buffered_values or ())
            below, above = (values[index] for index in ranks)
        else:
            sketch = _build_sketch(bucket)
            indices = np.searchsorted(np.cumsum(sketch.weights), ranks, side="right")
            lower_edges, upper_edges = sketch.get_bucket_edges()
            below, above = (lower_edges + (upper_edges - lower_edges) / 2.0)[indices].tolist()
        return below + fraction * (above - below)


def _build_sketch(bucket: OpenBucket) -> QuantileSketch:
    """A sketch of all the bucket's values. The bucket has at least one."""
    values, weights, cleared_bit_count = bucket.sketch or (b"", b"", 0)
    buffered_values = bucket.buffered_values or []
    return QuantileSketch.from_values(
        np.concatenate([np.frombuffer(values, "<f8"), buffered_values]),
        np.concatenate([np.frombuffer(weights, "<f8"), np.ones(len(buffered_values))]),
        cleared_bit_count,
    )


def _interpolate_histogram(bucket: OpenBucket, probability: float) -> float:
    """The quantile if values are uniform within each bin, as for Prometheus's `histogram_quantile`."""
    bins = _list_disjoint_bins(bucket)
    lower_bounds, upper_bounds, counts = bins[bins[:, 2] > 0.0].T
    if not len(counts):
        return nan
    cumulative_counts = np.cumsum(counts)
    rank = probability * cumulative_counts[-1]
    index = int(np.searchsorted(cumulative_counts, rank))
    lower, upper = float(lower_bounds[index]), float(upper_bounds[index])
    if upper == inf:
        return lower if lower > -inf else nan
    if lower == -inf:
        lower = min(upper, 0.0)
    return upper - (upper - lower) * float((cumulative_counts[index] - rank) / counts[index])


def _list_disjoint_bins(bucket: OpenBucket) -> NDArray[np.float64]:
    """Rows of lower bound, upper bound and count, in increasing order."""
    bins, previous_bound, previous_count = [], -inf, 0.0
    for (lower, upper), count in sorted((bucket.histogram or {}).items()):
        if lower > -inf:
            bins.append((lower, upper, count))
        else:  # a `le` bin, which includes those before it
            bins.append((previous_bound, upper, count - previous_count))
            previous_bound, previous_count = upper, max(previous_count, count)
    if bucket.value_count:
        sketch = _build_sketch(bucket)
        bins += zip(sketch.values, sketch.values, sketch.weights, strict=True)
    return np.array(sorted(bins, key=lambda row: row[1]))
