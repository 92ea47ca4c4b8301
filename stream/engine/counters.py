"""Turns running totals into increases under `counter`, allowing for counter resets and lost scrapes."""

from itertools import repeat
from math import inf, nan
from statistics import median_low

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.rejection import Rejection
from stream.engine.processor import LATE_COUNT
from stream.engine.row_loop import SCALAR_INPUT_DEFAULTS
from stream.engine.state.key_table import CounterBaseline
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.time_columns import to_seconds_array, to_time_series

SOURCE_ROW_COLUMN = "source_row"
"""The index of the input event from which a preprocessed one came."""

MIN_INTERVAL_SECONDS = 1.0
"""Readings closer together than this have times of arrival, which say nothing of the sampling interval."""

INTERVAL_SAMPLE_SIZE = 3
"""A key's sampling interval is the median of its first intervals, so that one lost scrape does not distort it."""

INTERVAL_TOLERANCE = 0.1
"""An interval within this fraction of the sampling interval is not rescaled."""

LOST_SCRAPE_RATIO = 1.75
"""An interval of at least this many sampling intervals contains a lost scrape."""

REPEATED_SCRAPE_RATIO = 0.25
"""An interval under this fraction of both the sampling interval and the interval before it is a repeated scrape."""

GLITCH_TOLERANCE = 0.1
"""A total that falls by less than this fraction, or returns to within it at the next reading, was not reset."""

MAX_SPLIT_BUCKET_COUNT = 10_000
"""The most buckets over which one increase is distributed."""


def difference_counters(
    store: KeyedStateStore, events: pl.DataFrame, watermarks: NDArray[np.float64], rejections: list[Rejection]
) -> pl.DataFrame:
    """The increase of each reading over its key's previous one. `watermarks` has the watermark at each.

    A key's first reading only sets its baseline. A total that decreases was reset, and has counted up from zero.
    """
    if "trials" in events.columns and (lacks_trials := events["trials"].is_nan().to_numpy()).any():
        parts = (
            difference_counters(store, events.filter(~lacks_trials), watermarks[~lacks_trials], rejections),
            difference_counters(
                store, events.filter(lacks_trials).drop("trials"), watermarks[lacks_trials], rejections
            ),
        )
        events = pl.concat(parts, how="diagonal").sort(SOURCE_ROW_COLUMN, maintain_order=True)
        return events.with_columns(
            pl.col(name).fill_null(SCALAR_INPUT_DEFAULTS[name])
            for name in {"trials", "weight", "censored"}.intersection(events.columns)
        )
    amount_names = [name for name in ("value", "trials") if name in events.columns]
    if "is_cumulative" in events.columns:
        # A histogram has baselines of its own, and a delta is already an increase.
        is_total = events["is_cumulative"].fill_null(True).to_numpy()
        if "upper_bound" in events.columns:
            is_total = is_total & events["upper_bound"].is_null().to_numpy()
        baselines = np.zeros((5, events.height))
        baselines[:, is_total] = _exchange_baselines(
            store, events.filter(is_total), watermarks[is_total], rejections
        )
    else:
        baselines = _exchange_baselines(store, events, watermarks, rejections)
    totals = np.array([events[name].to_numpy() for name in amount_names])
    differences = totals - baselines[: len(amount_names)]
    rows = np.flatnonzero(~np.isnan(differences[0]))
    totals, differences = totals[:, rows], differences[:, rows]
    is_reset = (differences < 0.0).any(axis=0)
    increases = np.where(is_reset, totals, differences)
    if "trials" not in amount_names:  # a stale or corrected total shows no increase
        increases[:, is_reset & (-differences[0] < GLITCH_TOLERANCE * baselines[0, rows])] = 0.0
    events = events.drop(amount_names)[rows].hstack(
        list(map(pl.Series, amount_names, increases, strict=True))
    )
    if "trials" in amount_names:  # a proportion does not depend on the time that it covers
        return events
    elapsed, intervals, previous_elapsed = baselines[2:, rows]
    ratios = np.divide(elapsed, intervals, out=np.ones(len(rows)), where=(elapsed > 0.0) & (intervals > 0.0))
    ratios[np.maximum(elapsed, previous_elapsed) < MIN_INTERVAL_SECONDS] = 1.0
    exposure = None if store.settings.bucket else store.default_exposure
    is_summed = bool(store.settings.bucket) and store.settings.aggregate.is_additive
    # Rescaling the increase over a very short interval would multiply its noise.
    is_repeated = (elapsed < REPEATED_SCRAPE_RATIO * np.minimum(intervals, previous_elapsed)) & np.where(
        elapsed > 0.0, exposure is None, increases[0] == 0.0
    )
    is_lower_bound = is_reset if is_summed else is_reset | is_repeated
    if is_lower_bound.any():
        events = _mark_lower_bounds(events, is_lower_bound)
        ratios[is_lower_bound & (ratios < 1.0)] = 1.0
    if is_summed:
        return _split_over_buckets(store, events, elapsed, ratios)
    if (ratios == 1.0).all() or "exposure" in events.columns:
        return events
    if exposure is not None:
        return events.with_columns(exposure=pl.Series(exposure * ratios))
    rescaled = np.where(increases[0] % 1.0 == 0.0, np.round(increases[0] / ratios), increases[0] / ratios)
    is_regular = np.abs(ratios - 1.0) <= INTERVAL_TOLERANCE
    return events.with_columns(value=pl.Series(np.where(is_regular, increases[0], rescaled)))


def _exchange_baselines(
    store: KeyedStateStore, events: pl.DataFrame, watermarks: NDArray[np.float64], rejections: list[Rejection]
) -> NDArray[np.float64]:
    """Make each reading its key's baseline.

    Returns:
        Five rows with a column for each reading: the previous totals of the value and of the trials, the seconds
        since then, the key's sampling interval, and its previous interval. They are NaN if the reading has no increase.
    """
    baselines, expire, max_keys = store.counter_baselines, store.settings.expire, store.settings.max_keys
    # A rate is learnt per sampling interval, so a model with an exposure cannot have that revised.
    sample_size = INTERVAL_SAMPLE_SIZE if store.default_exposure is None or store.settings.bucket else 1
    times = to_seconds_array(events["time"]) if "time" in events.columns else np.full(events.height, nan)
    has_trials = "trials" in events.columns
    readings = zip(
        events["key"].to_list(),
        events["value"].to_list(),
        events["trials"].to_list() if has_trials else repeat(0.0),
        times.tolist(),
        np.fmax(watermarks, times).tolist(),
        strict=False,
    )
    results: list[float] = []
    for key, value, trials, time, now in readings:
        baseline = baselines.get(key)
        if baseline is None or baseline.last_seen_time < now - expire:
            row = len(results) // 5
            if baseline is None and len(baselines) >= max_keys:
                expire_baselines(store, now)
            if baseline is None and len(baselines) >= max_keys:
                rejections.append(store.reject_new_key(key, events[SOURCE_ROW_COLUMN][row]))
            else:
                baselines[key] = CounterBaseline(value, trials, time, now, previous_time=-inf)
                baselines.move_to_end(key)
            results += nan, nan, nan, nan, nan
        elif baseline.trials and not has_trials:
            reason = "trials is required, since the key's previous reading had it"
            rejections.append(Rejection(events[SOURCE_ROW_COLUMN][len(results) // 5], reason, field="trials"))
            results += nan, nan, nan, nan, nan
        # A late total would be taken for a reset. But one that is larger shows that the baseline's time was wrong.
        elif time < baseline.time and (
            not (time > baseline.previous_time and value > baseline.value)
            or baseline.value < baseline.previous_value
        ):
            store.global_counters_view[LATE_COUNT] += 1.0
            results += nan, nan, nan, nan, nan
        else:
            previous_value = baseline.previous_value
            if (
                baseline.value < previous_value <= value < (1.0 + GLITCH_TOLERANCE) * previous_value
                and not trials
            ):
                baseline.value, baseline.time = previous_value, baseline.previous_time
            elapsed = time - baseline.time
            if len(baseline.first_intervals) < sample_size and elapsed >= MIN_INTERVAL_SECONDS:
                baseline.first_intervals += (elapsed,)
                baseline.interval = median_low(baseline.first_intervals)
            previous_elapsed = baseline.time - baseline.previous_time
            results += baseline.value, baseline.trials, elapsed, baseline.interval, previous_elapsed
            baseline.previous_time, baseline.previous_value = baseline.time, baseline.value
            baseline.value, baseline.trials, baseline.last_seen_time = value, trials, now
            if time == time:
                baseline.time = time
            if expire < inf:
                baselines.move_to_end(key)
    return np.array(results).reshape(-1, 5).T


def expire_baselines(store: KeyedStateStore, now: float) -> None:
    """Delete the baselines that have been idle for longer than `expire`. They are in order of last use."""
    baselines, cutoff = store.counter_baselines, now - store.settings.expire
    while baselines and next(iter(baselines.values())).last_seen_time < cutoff:
        baselines.popitem(last=False)


def _mark_lower_bounds(events: pl.DataFrame, is_partial: NDArray[np.bool_]) -> pl.DataFrame:
    """An increase over an unknown or small part of an interval is censored: it is not learnt, and is never a drop."""
    weights = events["weight"].to_numpy() if "weight" in events.columns else 1.0
    was_censored = events["censored"].to_numpy() if "censored" in events.columns else False
    return events.with_columns(
        weight=pl.Series(np.where(is_partial, 0.0, weights)), censored=pl.Series(is_partial | was_censored)
    )


def _split_over_buckets(
    store: KeyedStateStore, events: pl.DataFrame, elapsed: NDArray[np.float64], ratios: NDArray[np.float64]
) -> pl.DataFrame:
    """Distribute an increase that spans lost scrapes over the buckets in which those would have been."""
    grid = store.bucket_grid
    is_split = (ratios >= LOST_SCRAPE_RATIO) & (elapsed < MAX_SPLIT_BUCKET_COUNT * grid.length)
    if not is_split.any():
        return events
    end_times, increases = to_seconds_array(events["time"]), events["value"].to_numpy()
    piece_counts, piece_times, piece_values = np.ones(events.height, np.int64), [], []
    for row in np.flatnonzero(is_split).tolist():
        scrape_count, start_time = round(ratios[row]), end_times[row] - elapsed[row]
        step = elapsed[row] / scrape_count
        first, last = grid.get_indices([start_time + step, end_times[row]])
        boundaries = grid.get_start_times(np.arange(first + 1.0, last + 1.0))
        # The number of the last scrape in each bucket.
        scrapes = np.unique([*np.ceil((boundaries - start_time) / step - 1e-6) - 1.0, scrape_count])
        cumulative = increases[row] * scrapes / scrape_count
        cumulative = np.floor(cumulative) if increases[row] % 1.0 == 0.0 else cumulative
        piece_counts[row] = len(scrapes)
        piece_times.append(end_times[row] - (scrape_count - scrapes) * step)
        piece_values.append(np.diff(cumulative, prepend=0.0))
    rows = np.repeat(np.arange(events.height), piece_counts)
    times, values = end_times[rows], increases[rows]
    times[is_split[rows]], values[is_split[rows]] = np.concatenate(piece_times), np.concatenate(piece_values)
    return events[rows].with_columns(to_time_series(times, events.schema["time"]), value=pl.Series(values))
