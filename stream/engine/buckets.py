"""Aggregates events over tumbling windows, under `bucket`."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from math import nan
from operator import attrgetter
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.errors import DataError
from stream.core.event import Key
from stream.core.rejection import Rejection, RejectionCode
from stream.engine.counters import SOURCE_ROW_COLUMN
from stream.engine.histograms import (
    HISTOGRAM_COLUMNS,
    HistogramRow,
    add_histogram_row,
    defer_sample,
    find_histogram_error,
    has_lagging_bins,
    release_samples,
)
from stream.engine.processor import LATE_COUNT
from stream.engine.state.key_table import OpenBucket
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.time_columns import to_seconds_array, to_time_series

MAX_EMPTY_BUCKETS = 5_000_000
"""The most empty buckets that one batch, or one tick, may produce over all its keys."""

SCRAPE_TIMEOUT_INTERVALS = 5.0
"""Under `counter`, a tick closes a key's buckets only once it has had no reading for this many sampling intervals."""

PARTIAL_BUCKET_P_VALUE = 0.01
"""A key's first bucket is partial if evenly spread events would start as late in it with a lower probability."""

MAX_MISSING_FRACTION = 0.05
"""A last bucket that lacks up to this much of its interval counts as complete."""

type ClosedBucket = tuple[int, Key, OpenBucket, float]
"""The input row that closed a bucket, its key, the bucket, and the index after the empty buckets that follow it."""


class BucketAggregator:
    """Each key has one open bucket, which its next event in a later bucket closes, or else `close_buckets`.

    An event from a bucket that is already closed counts in the open one, and as late. An instance serves one call.
    """

    def __init__(self, store: KeyedStateStore) -> None:
        self._store, self._open_buckets, self._grid = store, store.open_buckets, store.bucket_grid
        self._aggregate = store.settings.aggregate
        self._is_additive = self._aggregate.is_additive
        self._closed: list[ClosedBucket] = []
        self._empty_count = 0.0

    def add_events(self, events: pl.DataFrame, rejections: list[Rejection]) -> pl.DataFrame:
        """Add the events to their buckets, and return one event for each bucket that this closes."""
        aggregate, is_additive, times = (
            self._aggregate,
            self._is_additive,
            to_seconds_array(events["time"]),
        )
        indices = self._grid.get_indices(times).tolist()
        rows: Iterable[tuple[Any, ...]] = zip(
            indices,
            times.tolist(),
            *(events[name].to_list() for name in (SOURCE_ROW_COLUMN, "key", "value")),
            _get_column(events, "trials", 1.0 if self._store.counts_rows_as_trials else nan),
            _get_column(events, "censored", False),
            _get_histogram_rows(events, times),
            strict=False,
        )
        if "upper_bound" in events.columns:
            rows = self._align_bins(rows)
        late_count = 0
        for index, time, row, key, value, trials, is_reset, histogram_row in rows:
            bucket = self._open_buckets.get(key)
            if histogram_row and (reason := find_histogram_error(aggregate, bucket, histogram_row, value)):
                rejections.append(Rejection(row, reason))
                continue
            if bucket is None or not index <= bucket.index:
                if rejection := self._open_bucket(row, key, index, time, indices[-1]):
                    rejections.append(rejection)
                    continue
                bucket = self._open_buckets[key]
            elif index < bucket.index:
                late_count += 1
            bucket.trials += trials
            if histogram_row:
                add_histogram_row(bucket, histogram_row, value)
            elif is_additive:
                bucket.value += value
                if bucket.start_fraction:
                    bucket.value_count += 1
                if is_reset:
                    bucket.is_lower_bound = True
            elif not is_reset:
                aggregate.add_value(bucket, value)
        self._store.global_counters[LATE_COUNT] += late_count
        return self._build_events(self._closed, events.schema["time"])

    def _align_bins(self, rows: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        """Reorder the rows of `add_events`, so that no `le` bin closes a bucket before the others are complete."""
        for fields in rows:
            index, _, row, key, value, trials, is_reset, histogram_row = fields
            bucket = self._open_buckets.get(key)
            if (
                histogram_row
                and bucket
                and (baseline := bucket.histogram_baseline)
                and 0.0 < index - bucket.index <= self._grid.max_gap
                and not find_histogram_error(self._aggregate, bucket, histogram_row, value)
                and defer_sample(baseline, histogram_row, value)
            ):
                for index, sample, total in release_samples(baseline, histogram_row, self._grid):
                    yield index, sample[-1], row, key, total, trials, is_reset, sample
            else:
                yield fields

    def _open_bucket(
        self, row: int, key: Key, index: float, time: float, last_index: float
    ) -> Rejection | None:
        """Close the key's bucket, and open that at `index`. `last_index` is that of the batch's last event."""
        if index != index:
            return Rejection(row, "the event has no time", RejectionCode.MISSING_TIME, "time")
        if (bucket := self._open_buckets.get(key)) is None:
            if len(self._open_buckets) >= self._store.settings.max_keys:
                return self._store.reject_new_key(key, row)
            self._open_buckets[key] = self._make_first_bucket(index, time)
            return None
        if last_index - bucket.index <= self._grid.max_gap < index - bucket.index:  # the gap is not real
            reason = f"the time is over {self._grid.max_gap:,.0f} buckets after the key's previous one"
            return Rejection(row, reason, RejectionCode.BUCKET_GAP, "time")
        end_index = self._get_end_index(bucket, index)
        if self._empty_count + end_index - bucket.index - 1.0 > MAX_EMPTY_BUCKETS:
            reason = f"the time would bring the batch to over {MAX_EMPTY_BUCKETS:,} empty buckets"
            return Rejection(row, reason, RejectionCode.BUCKET_GAP, "time")
        self._empty_count += end_index - bucket.index - 1.0
        self._closed.append((row, key, bucket, end_index))
        self._open_buckets[key] = bucket.make_successor(index)
        return None

    def _make_first_bucket(self, index: float, time: float) -> OpenBucket:
        """A key's input may begin part-way through a bucket, whose sum is then too low."""
        if not self._is_additive:
            return OpenBucket(index)
        if self._store.settings.counter:
            return OpenBucket(index, is_lower_bound=True)
        start_time, end_time = self._grid.get_start_times([index, index + 1.0]).tolist()
        return OpenBucket(index, start_fraction=max(time - start_time, 0.0) / (end_time - start_time))

    def mark_partial_last_buckets(self) -> None:
        """If the input has ended well before its last bucket, make that a lower bound for each key."""
        timeline = self._store.timeline
        if not (self._is_additive and timeline.event_count > 1):
            return
        index = float(self._grid.get_indices(timeline.latest_time))
        missing_seconds = float(self._grid.get_start_times(index + 1.0)) - timeline.latest_time
        mean_gap = (timeline.latest_time - timeline.earliest_time) / (timeline.event_count - 1)
        if missing_seconds > max(MAX_MISSING_FRACTION * self._grid.length, 1.5 * mean_gap):
            for bucket in self._open_buckets.values():
                bucket.is_lower_bound |= bucket.index == index

    def close_buckets(self, time: float, time_type: pl.DataType, is_end: bool) -> pl.DataFrame:
        """Close, for every key, the buckets that end by `time`.

        At the end of the input, close those up to and including that of `time`, or the latest open one.
        """
        open_index = float(self._grid.get_indices(time))
        if is_end:
            open_index = max([open_index, *(bucket.index for bucket in self._open_buckets.values())]) + 1.0
        due_buckets = {
            key: bucket
            for key, bucket in self._open_buckets.items()
            if bucket.index < open_index and (is_end or not self._awaits_reading(key, time))
        }
        max_count = max(MAX_EMPTY_BUCKETS // max(len(due_buckets), 1), 1)
        end_indices = [self._get_end_index(bucket, open_index) for bucket in due_buckets.values()]
        closed: list[ClosedBucket] = [
            (0, key, bucket, min(end_index, bucket.index + max_count))  # the next tick continues from there
            for (key, bucket), end_index in zip(due_buckets.items(), end_indices, strict=True)
        ]
        if is_end and [end_index for *_, end_index in closed] != end_indices:
            raise DataError(
                f"the keys' last events are over {MAX_EMPTY_BUCKETS:,} buckets apart in total; use a longer bucket"
            )
        for (_, key, bucket, reached_index), end_index in zip(closed, end_indices, strict=True):
            self._open_buckets[key] = bucket.make_successor(
                open_index if reached_index == end_index else reached_index
            )
        return self._build_events(closed, time_type).sort("time", "key")

    def _get_end_index(self, bucket: OpenBucket, next_index: float) -> float:
        """The index after the empty buckets that are reported between `bucket` and `next_index`."""
        has_empty_buckets = self._is_additive and next_index - bucket.index <= self._grid.max_gap
        return next_index if has_empty_buckets else bucket.index + 1.0

    def _awaits_reading(self, key: Key, time: float) -> bool:
        """The reading after a lost scrape has the counts of the buckets in between, which are not empty."""
        if (bins := self._open_buckets[key].histogram_baseline) and has_lagging_bins(bins, time):
            return True
        baseline = self._store.counter_baselines.get(key)
        return baseline is not None and time < baseline.time + SCRAPE_TIMEOUT_INTERVALS * baseline.interval

    def _build_events(self, closed: list[ClosedBucket], time_type: pl.DataType) -> pl.DataFrame:
        """One event for each closed bucket and each empty one after it, with the bucket's start as its time."""
        rows, keys, buckets, end_indices = zip(*closed, strict=True) if closed else [()] * 4
        first_indices, values, trials = (
            np.fromiter(map(attrgetter(name), buckets), float, len(buckets))
            for name in ("index", "value", "trials")
        )
        # A proportion does not depend on the time that it covers.
        is_lower_bound = np.fromiter(map(_is_lower_bound, buckets), bool, len(buckets)) & np.isnan(trials)
        if not self._is_additive:
            values = np.fromiter(map(self._aggregate.get_value, buckets), float, len(buckets))
        run_lengths = np.where(np.isnan(values), 0.0, np.array(end_indices) - first_indices).astype(np.int64)
        sources = np.repeat(np.arange(len(closed)), run_lengths)
        offsets = np.arange(len(sources)) - (np.cumsum(run_lengths) - run_lengths)[sources]
        indices, has_events = first_indices[sources] + offsets, offsets == 0
        start_times, is_additive = self._grid.get_start_times(indices), self._aggregate.is_additive
        columns: dict[str, Any] = {
            SOURCE_ROW_COLUMN: np.array(rows, np.uint32)[sources],
            "key": pl.Series(keys, dtype=pl.String).gather(sources),
            "value": np.where(has_events, values[sources], 0.0),
            "time": to_time_series(start_times, time_type),
        }
        if is_additive and (self._store.counts_rows_as_trials or not np.isnan(trials).all()):
            columns["trials"] = trials[sources] * has_events
        if is_lower_bound.any():
            columns["censored"] = has_events & is_lower_bound[sources]
            columns["weight"] = np.where(columns["censored"], 0.0, 1.0)
        if (
            is_additive
            and not self._grid.is_uniform
            and (exposure := self._store.default_exposure) is not None
        ):
            durations = self._grid.get_start_times(indices + 1.0) - start_times
            columns["exposure"] = exposure * durations / self._grid.length
        return pl.DataFrame(columns)


def _is_lower_bound(bucket: OpenBucket) -> bool:
    return (
        bucket.is_lower_bound or (1.0 - bucket.start_fraction) ** bucket.value_count < PARTIAL_BUCKET_P_VALUE
    )


def _get_histogram_rows(events: pl.DataFrame, times: NDArray[np.float64]) -> Iterable[HistogramRow | None]:
    if "upper_bound" not in events.columns:
        return repeat(None)
    rows = zip(*(_get_column(events, name, None) for name in HISTOGRAM_COLUMNS), times.tolist(), strict=False)
    return (row if row[1] is not None else None for row in rows)


def _get_column(events: pl.DataFrame, name: str, default: object) -> Iterable[Any]:
    return events[name].to_list() if name in events.columns else repeat(default)
