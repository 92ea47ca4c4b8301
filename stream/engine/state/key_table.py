"""The data that the store holds for a key besides its state vector, and a container for all of it."""

from math import nan
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream.core.event import Key
from stream.core.frozen import Frozen


class CounterBaseline(msgspec.Struct, gc=False):
    """A key's latest running totals, under `counter`. The field names are stored."""

    value: float
    trials: float
    time: float
    last_seen_time: float
    interval: float = nan
    """The key's sampling interval in seconds, once it is known."""

    first_intervals: tuple[float, ...] = ()
    """The intervals from which that is estimated."""

    previous_time: float = nan
    previous_value: float = nan
    """The reading before this one."""


class HistogramBaseline(msgspec.Struct, gc=False):
    """A key's cumulative histogram. The field names are stored."""

    first_time: float
    totals: dict[tuple[float, float], tuple[float, float]] = {}
    """The running total and its time, by the bin's bounds."""

    deferred_samples: dict[float, list[tuple[float, float]]] = {}
    """The times and running totals of `le` bins that are past the open bucket, by upper bound, oldest first."""


class OpenBucket(msgspec.Struct, gc=False, omit_defaults=True):
    """A key's current bucket, under `bucket`. The field names are stored."""

    index: float
    value: float = 0.0
    """The sum, mean, minimum or maximum so far."""

    trials: float = 0.0
    """NaN if the events have no trials and the model needs none."""

    is_lower_bound: bool = False
    """Whether a counter was reset in this bucket, or had its first reading in or just before it."""

    start_fraction: float = 0.0
    """In a key's first bucket of sums, the fraction of it that precedes the first event."""

    value_count: int = 0
    """The number of values. If the aggregate is additive, they are counted only under `start_fraction`."""

    buffered_values: list[float] | None = None
    sketch: tuple[bytes, bytes, int] | None = None
    """For a percentile: the latest values, and the fields of a `QuantileSketch` of the earlier ones."""

    histogram: dict[tuple[float, float], float] | None = None
    histogram_baseline: HistogramBaseline | None = None

    def make_successor(self, index: float) -> OpenBucket:
        """The key's next bucket, which is empty."""
        return OpenBucket(index, 0.0, 0.0 * self.trials, histogram_baseline=self.histogram_baseline)


class KeyTable(Frozen):
    """All data of some keys. The arrays hold the keys' parts consecutively, in the order of `keys`."""

    keys: list[Key]
    """The keys that have a state vector."""

    values: NDArray[Any]
    sizes: NDArray[np.int64]
    activity: NDArray[np.float64]
    """Empty unless activity is tracked."""

    counter_baselines: dict[Key, CounterBaseline]
    open_buckets: dict[Key, OpenBucket]
