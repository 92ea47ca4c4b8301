"""The samples of one push request, grouped by metric."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from math import inf
from operator import itemgetter
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from stream.connectors.ingestion_time import MAX_TIMESTAMP
from stream.core.errors import DataError, InvalidObservation
from stream.core.labels import encode_labels, format_series_key, parse_labels
from stream.core.parsing.timestamps import TIMESTAMP_DTYPE
from stream.core.timestamps import MIN_UNIX_SECONDS

GRID_SCALE = 3
"""Exponential histograms are merged down to 2**GRID_SCALE buckets for each power of two. A sender reduces its own
scale as the range of values grows, but a running total needs buckets that stay the same."""

MIN_SCALE, MAX_SCALE = -10, 20
MAX_EXPONENT = 1000
MEAN_LABEL_LENGTH_LIMIT = 256
"""A request is limited to this many characters of labels, times `max_row_count`. A few bytes can repeat many."""

type SampleKind = Literal["value", "cumulative_sum", "delta_sum", "histogram"]
"""Remote write does not mark counters, so all its plain samples have the kind `value`."""

type HistogramBucket = tuple[float, float, float]
"""The lower bound, the upper bound and the count. A lower bound of minus infinity marks an `le` bucket."""


class RequestTooLargeError(DataError):
    """A push request exceeds a size limit."""


class SeriesIdentity(NamedTuple):
    """Both fields are None if the labels exceed their limits."""

    key: str | None
    labels: str | None


class SampleColumns:
    """The rows of one metric and kind. A value is a count if the rows are histogram buckets."""

    def __init__(self) -> None:
        self.series: list[SeriesIdentity] = []
        self.times_ms: list[float] = []
        self.values: list[float] = []
        self.bounds: list[tuple[float, float, bool]] = []

    def to_events(self) -> pl.DataFrame:
        """Return a table of events. A time outside the range of Unix times is null.

        NaN, which includes Prometheus' staleness marker, is a missing value, and has no row.
        """
        keys, labels = (list(map(itemgetter(index), self.series)) for index in range(2))
        values = np.array(self.values, np.float64)
        times_ms = np.array(self.times_ms, np.float64)
        times_ms[(times_ms < MIN_UNIX_SECONDS * 1e3) | (times_ms > MAX_TIMESTAMP * 1e3)] = np.nan
        columns = [
            pl.Series("key", keys, pl.String),
            pl.Series("labels", labels, pl.String),
            pl.Series("time", np.round(times_ms * 1e3).astype("datetime64[us]")).cast(TIMESTAMP_DTYPE),
            pl.Series("value", values),
        ]
        if self.bounds:
            names = ("lower_bound", "upper_bound", "is_cumulative")
            columns += map(pl.Series, names, zip(*self.bounds, strict=True), strict=True)
        events, is_missing = pl.DataFrame(columns), np.isnan(values)
        events = events.filter(~is_missing) if is_missing.any() else events
        # Each bin of a classic histogram is a series, which may hold several scrapes.
        return events.sort("time", maintain_order=True) if self.bounds else events


class PushRequest:
    """Collects the samples of the metrics that some stream reads.

    Args:
        metric_names: Those metrics.
        histogram_names: The subset whose `NAME_bucket` series are read as one histogram.
        max_row_count: The limit on samples and histogram buckets.
    """

    def __init__(
        self, metric_names: Collection[str], histogram_names: Collection[str], max_row_count: int
    ) -> None:
        self.metric_names, self.histogram_names = metric_names, histogram_names
        self.columns = defaultdict[tuple[str, SampleKind], SampleColumns](SampleColumns)
        self.unmatched_count = 0
        """The series or data points of other metrics."""

        self._max_row_count, self._row_count = max_row_count, 0
        self._remaining_label_length = MEAN_LABEL_LENGTH_LIMIT * max_row_count

    def check_row_count(self, row_count: int) -> None:
        if row_count > self._max_row_count:
            raise RequestTooLargeError(f"the request exceeds the limit of {self._max_row_count:,} samples")

    def identify_series(self, labels: dict[str, str]) -> SeriesIdentity:
        self._count_label_length(sum(len(name) + len(value) for name, value in labels.items()))
        try:
            labels = parse_labels(labels)
        except InvalidObservation:
            return SeriesIdentity(None, None)
        return SeriesIdentity(format_series_key(labels), encode_labels(labels))

    def _count_label_length(self, length: int) -> None:
        self._remaining_label_length -= length
        if self._remaining_label_length < 0:
            limit = MEAN_LABEL_LENGTH_LIMIT * self._max_row_count
            raise RequestTooLargeError(
                f"the labels of the request's samples exceed the limit of {limit:,} characters"
            )

    def add_sample(
        self, name: str, kind: SampleKind, series: SeriesIdentity, time_ms: float, value: float
    ) -> None:
        self.add_samples(name, kind, [series], [time_ms], [value])

    def add_samples(
        self,
        name: str,
        kind: SampleKind,
        series: Sequence[SeriesIdentity],
        times_ms: Iterable[float],
        values: Iterable[float],
    ) -> None:
        self._row_count += len(series)
        self.check_row_count(self._row_count)
        self._count_label_length(sum(map(len, filter(None, map(itemgetter(0), series)))))
        columns = self.columns[name, kind]
        columns.series += series
        columns.times_ms += times_ms
        columns.values += values

    def add_histogram(
        self,
        name: str,
        series: SeriesIdentity,
        time_ms: float,
        buckets: Iterable[HistogramBucket],
        is_cumulative: bool,
    ) -> None:
        for lower_bound, upper_bound, count in buckets:
            self.add_sample(name, "histogram", series, time_ms, count)
            self.columns[name, "histogram"].bounds.append((lower_bound, upper_bound, is_cumulative))


def make_le_buckets(bounds: Iterable[float], counts: Iterable[float]) -> list[HistogramBucket]:
    """Convert the counts of adjacent buckets, of which the last is unbounded, to `le` buckets.

    >>> make_le_buckets([0.1, 1.0], [5, 2, 1])
    [(-inf, 0.1, 5.0), (-inf, 1.0, 7.0), (-inf, inf, 8.0)]
    """
    upper_bounds, totals = [*bounds, inf], np.cumsum(list(counts), dtype=np.float64).tolist()
    if totals and len(totals) != len(upper_bounds):
        raise DataError(f"a histogram with {len(upper_bounds) - 1} bounds has {len(totals)} bucket counts")
    return [(-inf, upper_bound, total) for upper_bound, total in zip(upper_bounds, totals, strict=False)]


def make_exponential_buckets(
    scale: int,
    zero_count: float,
    positive: Iterable[tuple[int, float]],
    negative: Iterable[tuple[int, float]],
) -> list[HistogramBucket]:
    """Convert `(index, count)` pairs, in which index i covers the magnitudes 2**(i / 2**scale) up to that of i + 1.

    The zero bucket is always present, so that an empty histogram also sets a baseline.

    >>> make_exponential_buckets(0, 1, [(2, 5)], [(0, 3)])
    [(0.0, 0.0, 1.0), (4.0, 8.0, 5.0), (-2.0, -1.0, 3.0)]
    """
    if not MIN_SCALE <= scale <= MAX_SCALE:
        raise DataError(f"a histogram's scale must be in {MIN_SCALE} to {MAX_SCALE}, got {scale}")
    grid_scale, buckets = min(scale, GRID_SCALE), [(0.0, 0.0, float(zero_count))]
    for sign, entries in ((1.0, positive), (-1.0, negative)):
        counts = defaultdict[int, float](float)
        for index, count in entries:
            counts[index >> (scale - grid_scale)] += count
        for index, total in counts.items():
            exponents = (
                min(max(edge / 2**grid_scale, -MAX_EXPONENT), MAX_EXPONENT) for edge in (index, index + 1)
            )
            lower_bound, upper_bound = sorted(sign * 2.0**exponent for exponent in exponents)
            buckets += [(lower_bound, upper_bound, float(total))] if total else []
    return buckets
