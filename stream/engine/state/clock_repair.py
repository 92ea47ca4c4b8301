"""Repairs a format 1 state whose clocks were moved ahead by a wrong timestamp."""

from math import inf

import numpy as np

from stream.engine.processor import (
    INPUT_PREVIOUS_TIME,
    INPUT_WATERMARK,
    KEY_ACTIVITY_SIZE,
    KEY_LATEST_TIME,
    LAST_SEEN_TIME,
    PREVIOUS_TIME,
    WATERMARK,
)
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.state.timeline import Timeline
from stream.engine.timestamp_outliers import NEIGHBOR_COUNT, is_in_future
from stream.engine.watermark import EPOCH_JUMP_SECONDS, JUMP_SECONDS, LONG_JUMP_SECONDS


def derive_timeline(store: KeyedStateStore) -> None:
    """Fill in what format 1 did not store, from each key's latest time."""
    counters = store.global_counters
    key_times = store.get_header_column(store.get_used_slots(), KEY_LATEST_TIME).tolist()
    input_times = [baseline.time for baseline in store.counter_baselines.values()]
    input_times += store.get_open_bucket_starts().values()
    times = sorted(time for time in input_times or key_times if time > -inf)
    if not times:
        return
    latest_time = max(times[-1], float(counters[WATERMARK]))
    store.timeline = Timeline(times[0], latest_time, NEIGHBOR_COUNT, needs_clock_check=True)
    counters[PREVIOUS_TIME], counters[INPUT_PREVIOUS_TIME] = counters[WATERMARK], latest_time
    counters[INPUT_WATERMARK] = latest_time
    if len(times) > 1 and times[-1] - times[-2] > LONG_JUMP_SECONDS:  # only one key has made the jump
        counters[[WATERMARK, INPUT_WATERMARK]] = np.minimum(counters[[WATERMARK, INPUT_WATERMARK]], times[-2])


def repair_clocks(store: KeyedStateStore, time: float) -> None:
    """Rewind the clocks to `time`, that of the first event after loading, if they are implausibly far ahead."""
    timeline = store.timeline
    timeline.needs_clock_check = False
    lead = timeline.latest_time - time
    is_future_clock = lead > JUMP_SECONDS and is_in_future(timeline.latest_time) and not is_in_future(time)
    if not (is_future_clock or LONG_JUMP_SECONDS < lead < EPOCH_JUMP_SECONDS):
        return
    limit = time + JUMP_SECONDS
    # A key with such a bucket has learnt a long run of empty ones, and one with such a baseline has skipped readings.
    store.delete_keys([key for key, start in store.get_open_bucket_starts().items() if start > limit])
    for key, baseline in list(store.counter_baselines.items()):
        baseline.last_seen_time = min(baseline.last_seen_time, time)
        if baseline.time > limit:
            del store.counter_baselines[key]
    for key in store.slots:
        state = store.get_vector(key)
        if state[KEY_LATEST_TIME] > limit:
            state[KEY_LATEST_TIME] = time
            store.bound_model.rewind_clock(state[store.processor.model_offset :], time)
    last_seen_times = store.activity[LAST_SEEN_TIME::KEY_ACTIVITY_SIZE]
    np.minimum(last_seen_times, time, out=last_seen_times)
    store.activity_version += 1
    clocks = [WATERMARK, PREVIOUS_TIME, INPUT_WATERMARK, INPUT_PREVIOUS_TIME]
    store.global_counters[clocks] = np.minimum(store.global_counters[clocks], time)
    timeline.earliest_time, timeline.latest_time = min(timeline.earliest_time, time), time
