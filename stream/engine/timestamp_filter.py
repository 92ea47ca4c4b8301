"""Keeps a wrong timestamp from affecting any other event.

Only the events after a jump show whether it is a real gap. An outlier that has such events in its batch is
rejected. A jump at the end of a batch is processed provisionally, and is rolled back if the next batch refutes it.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from math import inf

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.event import Key
from stream.core.frozen import Frozen
from stream.core.rejection import Rejection, RejectionCode
from stream.core.timestamps import EPOCH, MIN_UNIX_SECONDS
from stream.core.values import format_value
from stream.engine.alerts.reasons import ANOMALY_REASONS, split_reasons
from stream.engine.processor import (
    DISCARDED_COUNT,
    FIRING_RULES,
    GLOBAL_COUNTERS_SCHEMA,
    KEY_ACTIVITY_SIZE,
    KEY_EVENT_COUNT,
)
from stream.engine.state.clock_repair import repair_clocks
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.state.timeline import ProvisionalEvent
from stream.engine.timestamp_outliers import (
    find_time_outliers,
    get_max_first_gap,
    is_extreme_jump,
    is_near_timeline,
    is_short_jump,
)

log = logging.getLogger("stream")

_COUNTER_SLICES = GLOBAL_COUNTERS_SCHEMA.get_slices()


class Withdrawal(Frozen):
    """Resolves the alerts of an event that was rolled back. `n` and `is_firing` are its key's since then."""

    key: Key
    time: float
    reasons: list[str]
    n: int
    is_firing: bool


class Screening(Frozen):
    """What to do with a batch. The rows that are not named here are processed as usual."""

    rejections: list[Rejection]
    provisional_rows: list[int]
    confirmed_event: ProvisionalEvent | None
    """A deferred event of an earlier batch, to be processed first."""

    restored_keys: list[Key]
    """The keys that a rollback has changed."""

    withdrawal: Withdrawal | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.rejections or self.provisional_rows or self.confirmed_event or self.restored_keys)


class TimestampFilter:
    """A view of the store, which holds all of the filter's state between events."""

    def __init__(self, store: KeyedStateStore) -> None:
        self._store = store
        self._had_anomaly = False  # of the key, before the latest provisional event

    def try_confirm(self, time: float) -> bool:
        """The fast path for one event. If it returns False, call `screen_times`."""
        timeline = self._store.timeline
        if timeline.provisional_events or timeline.needs_clock_check or not is_near_timeline(timeline, time):
            return False
        if time > timeline.latest_time:
            if is_short_jump(timeline, time):
                return False
            timeline.latest_time = time
        elif time < timeline.earliest_time:
            timeline.earliest_time = time
        timeline.event_count += 1
        return True

    def screen_times(self, times: NDArray[np.float64], keys: pl.Series | Key) -> Screening:
        """Classify a batch by its times, which may be NaN, and resolve the provisional events of earlier ones.

        `keys` is its column of keys, or the key of all its events.
        """
        timeline, is_missing = self._store.timeline, np.isnan(times)
        rows = np.flatnonzero(~is_missing) if is_missing.any() else range(len(times))
        if not len(rows):
            return Screening([], [], None, [])
        times = times[rows] if len(rows) < len(times) else times
        if timeline.needs_clock_check:
            repair_clocks(self._store, float(times[0]))
        self._include_ticks()
        earlier_count = len(timeline.provisional_events)
        if earlier_count:
            times = np.concatenate([[event.time for event in timeline.provisional_events], times])
        get_known_key = self._make_key_lookup(keys)
        outliers, undecided = find_time_outliers(
            timeline,
            times,
            get_max_first_gap(self._store.settings),
            lambda index: (
                (timeline.provisional_events[index].key or "")
                if index < earlier_count
                else get_known_key(int(rows[index - earlier_count]))
            ),
        )
        rejections = [
            Rejection(int(rows[index - earlier_count]), reason, RejectionCode.TIME_OUTLIER, "time")
            for index, reference in outliers.items()
            if index >= earlier_count
            for reason in [_describe_outlier(times[index], reference)]
        ]
        provisional_rows = [int(rows[index - earlier_count]) for index in undecided if index >= earlier_count]
        if not earlier_count or undecided[:1] == [earlier_count - 1]:
            return Screening(rejections, provisional_rows, None, [])
        *replaced_events, event = timeline.provisional_events
        timeline.provisional_events = []
        for replaced_event in replaced_events:
            self._report_discarded(replaced_event, event.time)
        if (reference := outliers.get(earlier_count - 1)) is None:
            return Screening(rejections, provisional_rows, event if event.deferred_amounts else None, [])
        self._roll_back(event, is_first=bool(replaced_events))
        self._report_discarded(event, reference)
        timeline.last_rollback = event.time, timeline.event_count
        return Screening(
            rejections, provisional_rows, None, event.checkpoint_keys, self._make_withdrawal(event)
        )

    def _make_key_lookup(self, keys: pl.Series | Key) -> Callable[[int], str | None]:
        """The `get_known_key` of `find_time_outliers`, by row."""
        store, find_first_rows = self._store, cache(lambda column=keys: column.is_first_distinct())

        def get_known_key(row: int) -> str | None:
            if isinstance(keys, pl.Series):
                key, is_repeated = keys[row : row + 1].cast(pl.String)[0], not find_first_rows()[row]
            else:
                key, is_repeated = keys, row > 0
            has_data = key in store.slots or key in store.counter_baselines or key in store.open_buckets
            return (key or "") if is_repeated or has_data else None

        return get_known_key

    def record_alerts(self, reason: str | None, resolved: str | None) -> None:
        """Keep what the record of the latest provisional event opened, given those two fields of it."""
        event = self._store.timeline.provisional_events[-1]
        is_escalation = set(ANOMALY_REASONS).isdisjoint(split_reasons(resolved)) and self._had_anomaly
        event.opened_reasons = [
            x for x in split_reasons(reason) if not (is_escalation and x in ANOMALY_REASONS)
        ]

    def _has_open_anomaly(self, key: Key) -> bool:
        store = self._store
        return key in store.slots and bool(
            store.processor.get_alert_status(store.get_vector(key)).firing_code
        )

    def _make_withdrawal(self, event: ProvisionalEvent) -> Withdrawal | None:
        store, key = self._store, event.key
        if not event.opened_reasons:
            return None
        if (slot := store.slots.get(key)) is None:
            return Withdrawal(key, event.time, event.opened_reasons, 0, False)
        has_firing_rule = (
            store.tracks_activity and store.activity[slot * KEY_ACTIVITY_SIZE + FIRING_RULES] != 0.0
        )
        event_count = int(store.get_vector(key)[KEY_EVENT_COUNT])
        return Withdrawal(
            key,
            event.time,
            event.opened_reasons,
            event_count,
            bool(has_firing_rule) or self._has_open_anomaly(key),
        )

    def refutes_first_time(self, time: float) -> bool:
        """Whether the stream has only a provisional first event, which is too early for the next to be at `time`."""
        timeline, max_gap = self._store.timeline, get_max_first_gap(self._store.settings)
        return not timeline.event_count and any(
            time - event.time > max_gap for event in timeline.provisional_events[-1:]
        )

    @contextmanager
    def process_provisionally(self, key: Key, time: float) -> Iterator[list[Key]]:
        """Make the processing of one event inside this context reversible. Yields the keys that it may change.

        If the body raises, the event is taken as rejected.
        """
        store, timeline = self._store, self._store.timeline
        first_events, first_checkpoint = timeline.provisional_events, store.checkpoint
        keys = list(dict.fromkeys([key, *(event.key for event in first_events)]))
        event = ProvisionalEvent(key, time, checkpoint_keys=keys, counters_before=self._read_counters())
        checkpoint, self._had_anomaly = store.export_keys(keys), self._has_open_anomaly(key)
        # If the stream's first two times conflict, assume that this one is right.
        for first_event in first_events:
            self._roll_back(first_event, is_first=True)
        store.checkpoint = checkpoint
        try:
            yield keys
        except BaseException:
            if first_events:
                event.counters_after = self._read_counters()
                self._roll_back(event, is_first=True)
            store.checkpoint = first_checkpoint
            raise
        event.counters_after = self._read_counters()
        timeline.provisional_events = [*first_events, event]

    def defer_event(self, key: Key, time: float, amounts: dict[str, float]) -> None:
        """Hold a jump back until it is confirmed. Under `bucket` it would close buckets, which is irreversible."""
        self._store.timeline.provisional_events = [ProvisionalEvent(key, time, amounts)]

    def release_deferred_event(self, time: float) -> ProvisionalEvent | None:
        """The deferred event, if a tick to `time` confirms it. Infinity stands for the end of the input."""
        timeline = self._store.timeline
        if not (timeline.provisional_events and (event := timeline.provisional_events[0]).deferred_amounts):
            return None
        if time < inf and not timeline.latest_time < event.time <= time:
            return None
        timeline.provisional_events = []
        if time == inf and is_extreme_jump(timeline, event.time):
            self._report_discarded(event, timeline.latest_time)
            return None
        timeline.latest_time = max(timeline.latest_time, event.time)
        return event

    def _include_ticks(self) -> None:
        """An event is no jump if ticks have advanced the watermark to its time."""
        timeline, watermark = self._store.timeline, self._store.confirmed_input_time
        if timeline.event_count and all(event.time != watermark for event in timeline.provisional_events):
            timeline.latest_time = max(timeline.latest_time, watermark)

    def _read_counters(self) -> dict[str, list[float]]:
        return {name: self._store.global_counters[block].tolist() for name, block in _COUNTER_SLICES.items()}

    def _roll_back(self, event: ProvisionalEvent, is_first: bool) -> None:
        """Undo the event. Ticks since then stay in effect, unless they continued from a wrong first time."""
        store = self._store
        if event.deferred_amounts or store.checkpoint is None:
            return
        store.import_keys(event.checkpoint_keys, store.checkpoint)
        for name in event.counters_before.keys() & _COUNTER_SLICES.keys():
            before, block = event.counters_before[name], _COUNTER_SLICES[name]
            if name.endswith("previous_time") or (is_first and name.endswith("watermark")):
                store.global_counters[block] = before
            elif not name.endswith("watermark"):
                store.global_counters[block] -= np.subtract(event.counters_after[name], before)
            elif store.global_counters[block] == event.time:  # a short jump advances the watermark by itself
                store.global_counters[block] = max(
                    before, event.counters_before[name.replace("watermark", "previous_time")]
                )

    def _report_discarded(self, event: ProvisionalEvent, reference: float) -> None:
        self._store.global_counters[DISCARDED_COUNT] += 1.0
        owner = "" if event.key is None else f" of key {format_value(event.key)}"
        log.warning("discarded an earlier event%s: %s", owner, _describe_outlier(event.time, reference))


def _describe_outlier(time: float, reference: float) -> str:
    is_date = max(time, reference) >= MIN_UNIX_SECONDS
    text, reference_text = (
        f"{EPOCH + timedelta(seconds=x):%Y-%m-%d %H:%M:%S} UTC" if is_date else format_value(x)
        for x in (float(time), reference)
    )
    return f"time {text} is an outlier: the events around it are at {reference_text}"
