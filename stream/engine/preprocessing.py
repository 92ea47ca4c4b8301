"""Turns input events into the events that a model sees, under `counter` and `bucket`."""

from math import inf, nan

import numpy as np
import polars as pl

from stream.core.errors import UsageError
from stream.core.event import Event
from stream.core.rejection import Rejection
from stream.core.values import format_value
from stream.engine.aggregates import ADDITIVE_AGGREGATES, Aggregate
from stream.engine.buckets import BucketAggregator
from stream.engine.counters import SOURCE_ROW_COLUMN, difference_counters
from stream.engine.histograms import HISTOGRAM_COLUMNS
from stream.engine.processor import INPUT_PREVIOUS_TIME, INPUT_WATERMARK
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.time_columns import to_seconds_array
from stream.engine.watermark import compute_watermarks


def require_valid_aggregate(store: KeyedStateStore) -> None:
    """Raise `UsageError` unless the model can take the results of `aggregate`."""
    aggregate = store.settings.aggregate
    if aggregate.name not in (*ADDITIVE_AGGREGATES, "min", "max") and _takes_counts(store):
        raise UsageError(
            f"aggregate={aggregate.name} gives fractions, but the {store.model_name} model takes counts"
        )
    if aggregate.name != "sum" and "trials" in store.declared_model.traits.required_covariates:
        raise UsageError(f"the {store.model_name} model needs aggregate=sum, got {aggregate.name}")


def require_bucket_columns(events: pl.DataFrame, aggregate: Aggregate) -> None:
    """Raise `UsageError` unless the events can be aggregated over buckets."""
    usable_names = {
        "row",
        "key",
        "time",
        "value",
        *HISTOGRAM_COLUMNS,
        *(["trials"] if aggregate.name == "sum" else []),
    }
    if unused_names := set(events.columns) - usable_names:
        raise UsageError(f"bucket with aggregate={aggregate.name} cannot use {min(unused_names)}")
    if "time" not in events.columns:
        raise UsageError("bucket needs the events' times")


def preprocess_events(store: KeyedStateStore, events: pl.DataFrame) -> tuple[pl.DataFrame, list[Rejection]]:
    """The events for the model, with the column SOURCE_ROW_COLUMN, and the rejections of input events."""
    keys = events.get_column("key", default=pl.Series("key").clear(events.height)).cast(pl.String)
    events = events.drop("key", strict=False).hstack([keys]).with_row_index(SOURCE_ROW_COLUMN)
    if "trials" in events.columns and not store.counts_rows_as_trials and events["trials"].is_nan().all():
        events = events.drop("trials")
    if rejections := find_invalid_amounts(store, events):
        events = events[np.delete(np.arange(events.height), [rejection.index for rejection in rejections])]
    if store.settings.aggregate.name == "count":
        is_histogram = events.get_column(
            "upper_bound", default=pl.Series().clear(events.height)
        ).is_not_null()
        events = events.with_columns(value=pl.when(is_histogram).then("value").otherwise(1.0))
    times = to_seconds_array(events["time"]) if "time" in events.columns else np.full(events.height, nan)
    counters = store.global_counters
    watermarks, counters[INPUT_PREVIOUS_TIME] = compute_watermarks(
        times, counters[INPUT_WATERMARK], counters[INPUT_PREVIOUS_TIME], store.processor.max_watermark_step
    )
    counters[INPUT_WATERMARK] = watermarks.max(initial=counters[INPUT_WATERMARK])
    if store.settings.counter:
        events = difference_counters(store, events, watermarks, rejections)
    if store.settings.bucket:
        events = BucketAggregator(store).add_events(events, rejections)
    return events, rejections


def find_invalid_amounts(store: KeyedStateStore, events: pl.DataFrame) -> list[Rejection]:
    """Validate each input event by itself, so that it cannot corrupt a bucket or a baseline."""
    is_count = _takes_counts(store) and store.settings.aggregate.name != "count"
    is_total = store.settings.counter
    constraint = (
        "a non-negative integer" if is_count else "a non-negative running total" if is_total else "finite"
    )
    rejections: dict[int, Rejection] = {}
    for name in ("value", "trials") if "trials" in events.columns else ("value",):
        amounts = events[name].to_numpy()
        is_valid = np.isfinite(amounts) & (amounts >= (0.0 if is_total or is_count else -inf))
        if is_count:
            is_valid &= amounts == np.floor(amounts)
        if name == "trials" and not store.counts_rows_as_trials:  # they are optional
            is_valid |= np.isnan(amounts)
        for row in np.flatnonzero(~is_valid).tolist():
            reason = f"{name} {format_value(amounts[row])} is invalid: it must be {constraint}"
            rejections.setdefault(row, Rejection(row, reason, field=name))
    return list(rejections.values())


def _takes_counts(store: KeyedStateStore) -> bool:
    trials = 1.0 if store.counts_rows_as_trials else nan
    accepts_zero, accepts_half = (
        store.bound_model.accepts(Event(x, time=0.0, trials=trials)) for x in (0.0, 0.5)
    )
    return accepts_zero and not accepts_half
