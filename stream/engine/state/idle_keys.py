"""Finds the keys that have become silent or have expired.

Idle time is measured on the watermark. So results do not depend on batch boundaries, and a log that is sorted by
key raises no false silences.
"""

from bisect import bisect_left
from math import inf

import numpy as np

from stream.core.event import Key
from stream.engine.counters import expire_baselines
from stream.engine.processor import (
    ALERT_COUNT,
    EXPIRED_COUNT,
    INPUT_WATERMARK,
    KEY_ACTIVITY_SIZE,
    KEY_EVENT_COUNT,
    LAST_SEEN_TIME,
    WATERMARK,
)
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.watermark import get_present_time

Silence = tuple[Key, float, int]
"""A key, the time at which it fell silent, and its number of events."""


class IdleKeyIndex:
    """The keys sorted by last-seen time. It is rebuilt once per timeout, so an event does not cost a scan."""

    def __init__(self, store: KeyedStateStore) -> None:
        self._store = store
        self._activity_version = store.activity_version
        self._indexed_watermark = -inf
        self._expired_until = -inf
        self._times: list[float] = []
        self._keys: list[Key] = []

    def advance_watermark(self, time: float) -> tuple[list[Silence], list[Key]]:
        """Advance the watermark to `time`. Returns the keys that became silent, and those that expired."""
        counters = self._store.global_counters_view
        previous_watermark = counters[WATERMARK]
        counters[WATERMARK] = max(previous_watermark, time)
        counters[INPUT_WATERMARK] = max(counters[INPUT_WATERMARK], time)
        return self.find_silences_since(previous_watermark), self.release_expired_keys()

    def find_silences_since(self, previous_watermark: float) -> list[Silence]:
        """The keys that became silent after `previous_watermark`, and still are."""
        store = self._store
        self._reset_if_outdated()
        silence, counters = store.settings.silence, store.global_counters_view
        cutoffs = (
            store.mutes.get_silence_cutoff(x, silence) for x in (previous_watermark, counters[WATERMARK])
        )
        idle_keys = self._find_last_seen_between(*cutoffs)
        idle_keys.sort(key=lambda entry: (entry[1], entry[0] or ""))
        counters[ALERT_COUNT] += len(idle_keys)
        slots = np.array([store.slots[key] for key, _ in idle_keys], np.int64)
        event_counts = store.get_header_column(slots, KEY_EVENT_COUNT) if idle_keys else ()
        return [
            (key, store.mutes.get_alert_time(last_seen_time + silence), int(event_count))
            for (key, last_seen_time), event_count in zip(idle_keys, event_counts, strict=True)
        ]

    def release_expired_keys(self) -> list[Key]:
        store = self._store
        watermark = store.global_counters_view[WATERMARK]
        expired = [key for key, _ in self.find_keys_expiring_by(watermark)]
        self._expired_until = watermark - store.settings.expire
        if expired:
            store.global_counters_view[EXPIRED_COUNT] += store.release_slots(expired)
        expire_baselines(store, store.confirmed_input_time)
        return expired

    def find_keys_expiring_by(self, time: float) -> list[tuple[Key, float]]:
        """The keys that will have expired at `time` unless they are seen, with their last-seen times, in order."""
        self._reset_if_outdated()
        return self._find_last_seen_between(self._expired_until, time - self._store.settings.expire)

    def find_own_silence(self, key: Key, time: float) -> list[Silence]:
        """The silence, if any, that the key's event at `time` shows, when the watermark lags that event."""
        store = self._store
        if (slot := store.slots.get(key)) is None:
            return []
        silence, watermark = store.settings.silence, store.global_counters_view[WATERMARK]
        last_seen_time = store.activity_view[slot * KEY_ACTIVITY_SIZE + LAST_SEEN_TIME]
        since, until = (
            store.mutes.get_silence_cutoff(x, silence) for x in (watermark, get_present_time(watermark, time))
        )
        if last_seen_time == -inf or not since <= last_seen_time < until:
            return []
        store.global_counters_view[ALERT_COUNT] += 1.0
        return [
            (
                key,
                store.mutes.get_alert_time(last_seen_time + silence),
                int(store.get_vector(key)[KEY_EVENT_COUNT]),
            )
        ]

    def _reset_if_outdated(self) -> None:
        if self._activity_version != self._store.activity_version:
            self._activity_version = self._store.activity_version
            self._indexed_watermark = self._expired_until = -inf

    def _find_last_seen_between(self, since: float, until: float) -> list[tuple[Key, float]]:
        if not since < until:
            return []
        store = self._store
        if until > self._indexed_watermark:  # a key seen since the index was built is at least that recent
            self._rebuild_index()
        slots, activity = store.slots, store.activity_view
        first, last = bisect_left(self._times, since), bisect_left(self._times, until)
        candidates = zip(self._keys[first:last], self._times[first:last], strict=True)
        return [
            (key, last_seen_time)
            for key, last_seen_time in candidates
            if key in slots and activity[slots[key] * KEY_ACTIVITY_SIZE + LAST_SEEN_TIME] == last_seen_time
        ]

    def _rebuild_index(self) -> None:
        store, keys = self._store, list(self._store.slots)
        times = store.activity[store.get_used_slots() * KEY_ACTIVITY_SIZE + LAST_SEEN_TIME]
        order = np.argsort(times, kind="stable")[np.count_nonzero(times == -inf) :]
        self._times, self._keys = times[order].tolist(), [keys[index] for index in order.tolist()]
        self._indexed_watermark = store.global_counters_view[WATERMARK]
