"""Adds histogram rows to a bucket.

A histogram row has the columns `lower_bound` and `upper_bound`, and its `value` is the number of observations in
that bin. With `is_cumulative`, it is a running total over time. A bin whose lower bound is minus infinity is a
Prometheus `le` bin, which overlaps the others of its kind.

Remote write sends each `le` bin as a series of its own, and its shards deliver them independently. A percentile
needs all bins to cover the same scrapes, so the samples of a later bucket are deferred until every bin has one.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from math import inf, nextafter

from stream.engine.aggregates import Aggregate
from stream.engine.bucket_grid import BucketGrid
from stream.engine.state.key_table import HistogramBaseline, OpenBucket

HISTOGRAM_COLUMNS = ("lower_bound", "upper_bound", "is_cumulative")

MAX_BIN_COUNT = 4096
"""The most distinct bins that one key may have."""

MAX_BIN_DELAY_SECONDS = 600.0
MAX_DEFERRED_SAMPLES = 1000
"""An `le` bin is no longer waited for once another is ahead of it by this much event time, or this many samples."""

type HistogramRow = tuple[float, float, bool | None, float]
"""The values of HISTOGRAM_COLUMNS, and the time."""


def find_histogram_error(
    aggregate: Aggregate, bucket: OpenBucket | None, row: HistogramRow, count: float
) -> str | None:
    """The reason to reject a histogram row, if any. `bucket` is its key's open one."""
    lower, upper, is_cumulative, _ = row
    if aggregate.name != "count" and aggregate.probability is None:
        return f"a histogram needs aggregate to be count or a percentile, got {aggregate.name}"
    if not (lower <= upper and count >= 0.0):
        return f"a histogram bin needs ordered bounds and a non-negative count, got {count:g} in ({lower}, {upper}]"
    if bucket is not None:
        bins = (
            bucket.histogram_baseline.totals
            if is_cumulative and bucket.histogram_baseline
            else bucket.histogram
        )
        if bins and len(bins) >= MAX_BIN_COUNT and (lower, upper) not in bins:
            return f"the key's histogram already has {MAX_BIN_COUNT:,} bins, which is the limit"
    return None


def add_histogram_row(bucket: OpenBucket, row: HistogramRow, count: float) -> None:
    lower, upper, is_cumulative, time = row
    if is_cumulative:
        baseline = bucket.histogram_baseline = bucket.histogram_baseline or HistogramBaseline(time)
        # A bin that was absent from the key's first scrape was empty then.
        total, total_time = baseline.totals.get(
            (lower, upper), (0.0 if time > baseline.first_time else count, time)
        )
        if time < total_time:  # its total is out of date, and would be taken for a reset
            return
        baseline.totals[lower, upper] = count, time
        count = count - total if count >= total else count
    histogram = bucket.histogram = bucket.histogram or {}
    histogram[lower, upper] = histogram.get((lower, upper), 0.0) + count
    if lower > -inf or upper == inf:
        bucket.value += count


def defer_sample(baseline: HistogramBaseline, row: HistogramRow, total: float) -> bool:
    """Buffer the running total of an `le` bin. Return False, and do nothing, for any other row."""
    lower, upper, is_cumulative, time = row
    if not (is_cumulative and lower == -inf and len(baseline.deferred_samples) < MAX_BIN_COUNT):
        return False
    insort(baseline.deferred_samples.setdefault(upper, []), (time, total))
    return True


def release_samples(
    baseline: HistogramBaseline, row: HistogramRow, grid: BucketGrid
) -> Iterator[tuple[float, HistogramRow, float]]:
    """Yield the bucket index, row and total of each deferred sample whose bucket can be opened.

    That requires every bin to be past the previous bucket. `row` is the one that was deferred last. The caller
    adds each row before it takes the next.
    """
    deferred, (_, last_upper, _, last_time) = baseline.deferred_samples, row
    while deferred and (
        len(deferred.get(last_upper, ())) > MAX_DEFERRED_SAMPLES
        or all(upper in deferred for upper, _ in _iterate_active_bins(baseline, last_time))
    ):
        first_time = min(samples[0][0] for samples in deferred.values())
        index = float(grid.get_indices(first_time))
        end = (max(float(grid.get_start_times(index + 1.0)), nextafter(first_time, inf)),)
        for upper, samples in list(deferred.items()):
            count = bisect_left(samples, end)
            deferred[upper] = samples[count:]
            if count == len(samples):
                del deferred[upper]
            for time, total in samples[:count]:
                yield index, (-inf, upper, True, time), total


def has_lagging_bins(baseline: HistogramBaseline, time: float) -> bool:
    """Whether a scrape has arrived for only some of the `le` bins that are still waited for at `time`."""
    latest_times = {latest_time for _, latest_time in _iterate_active_bins(baseline, time)}
    return len(latest_times) > (0 if baseline.deferred_samples else 1)


def _iterate_active_bins(baseline: HistogramBaseline, time: float) -> Iterator[tuple[float, float]]:
    """Yield the upper bound and the latest time of each `le` bin, starting with the likeliest to be missing."""
    for (lower, upper), (_, latest_time) in reversed(baseline.totals.items()):
        if lower == -inf and latest_time > time - MAX_BIN_DELAY_SECONDS:
            yield upper, latest_time
