"""Estimates a request's cost before it is processed. A few bytes of events can produce gigabytes of records."""

from math import inf, prod
from typing import Any

import polars as pl

from stream.core.event import Key
from stream.core.rejection import Rejection, RejectionCode
from stream.engine.records.label_columns import has_labels
from stream.engine.time_columns import to_seconds_array
from stream.io.pipeline import has_wide_records
from stream.service.errors import HttpError
from stream.service.limits import MAX_EMPTY_BUCKETS, MAX_RECORD_CATEGORIES, MAX_RECORD_NUMBERS
from stream.service.state.stream_state import StreamState, create_engine


def check_record_size(state: StreamState, events: pl.DataFrame) -> None:
    """Raise `HttpError` if the records of `events` would exceed a size limit."""
    traits = state.engine.model.traits
    if events.height < 2 or not has_wide_records(traits):
        return
    engine = state.engine
    if not state.event_schema:  # these events will fix the lengths
        engine = create_engine(state.options)
        engine.process_batch(events.clear())
    # `expected` is always selected, but only an alert fills it.
    record_type = pl.Struct(engine.make_empty_records().drop("expected").schema)
    if traits.takes == "label":
        if has_labels(record_type):
            _check_limit(_count_labels(state, events), MAX_RECORD_CATEGORIES, "labels")
        return
    _check_limit(events.height * _count_numbers(record_type), MAX_RECORD_NUMBERS, "numbers")
    if traits.takes == "vector" and engine.selected_fields.keys() & {"posterior", "predictive", "forecast"}:
        _check_limit(
            events.height * _count_numbers(events.schema["value"]), MAX_RECORD_CATEGORIES, "components"
        )


def _check_limit(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise HttpError(
            413,
            f"the records of these events would describe over {limit:,} {noun}, the limit for a request; "
            "send fewer at a time, or give the stream fewer fields",
        )


def _count_numbers(dtype: Any) -> int:
    if isinstance(dtype, pl.Struct):
        return sum(_count_numbers(field.dtype) for field in dtype.fields)
    return prod(dtype.shape) if isinstance(dtype, pl.Array) else 1


def _count_labels(state: StreamState, events: pl.DataFrame) -> int:
    """Count the labels in the records of `events`. Each record lists every label that its key has had."""
    engine = state.engine
    labels_by_key: dict[Key, set[str]] = {}
    count = 0
    for key, label in zip(events["key"].to_list(), events["value"].to_list(), strict=True):
        if key not in labels_by_key:
            labels_by_key[key] = set(engine.updater.posterior(engine.get_state(key)).mean)
        labels_by_key[key].add(label)
        count += len(labels_by_key[key])
        if count > MAX_RECORD_CATEGORIES:
            break
    return count


def find_long_gaps(
    state: StreamState, events: pl.DataFrame, row_errors: dict[int, Rejection]
) -> dict[int, Rejection]:
    """Under `bucket`, reject each event that would open too many empty buckets. Rows in `row_errors` are ignored."""
    if not state.engine.settings.bucket:
        return {}
    grid = state.engine.bucket_grid
    times = to_seconds_array(events["time"])
    indices = grid.get_indices(times).tolist()
    index_ranges: dict[Key, tuple[float, float]] = {}
    rejections, total_empty_count = {}, 0.0
    for row, (key, index) in enumerate(zip(events["key"].to_list(), indices, strict=True)):
        if row in row_errors:
            continue
        if key in index_ranges:
            first, last = index_ranges[key]
        elif not index_ranges and state.engine.refutes_first_time(times[row]):
            first = last = index
        elif (open_bucket := state.engine.get_open_bucket(key)) is not None:  # downtime is not counted
            first, last = -inf, max(open_bucket, state.resume_buckets.get(key, -inf))
        else:
            first = last = index
        # Until a key has an open bucket, any of its events may turn out to be the first that is accepted.
        empty_count = max(index - last - 1.0, first - index - 1.0, 0.0)
        if empty_count >= grid.max_gap:  # the engine reports no empty buckets for such a gap
            first, last, empty_count = index, index, 0.0
        if total_empty_count + empty_count > MAX_EMPTY_BUCKETS:
            reason = f"time would make this request exceed the limit of {MAX_EMPTY_BUCKETS:,} empty buckets"
            rejections[row] = Rejection(row, reason, RejectionCode.BUCKET_GAP, "time")
            continue
        total_empty_count += empty_count
        index_ranges[key] = min(first, index), max(last, index)
    return rejections
