"""Assigns each row of a batch its key's slot, and rejects the rows that would exceed `max_keys`."""

from collections import deque
from math import inf

import numpy as np
from numpy.typing import NDArray

from stream.core.event import Key
from stream.engine.key_encoding import EncodedKeys
from stream.engine.processor import WATERMARK
from stream.engine.row_loop import InputColumns
from stream.engine.state.idle_keys import IdleKeyIndex
from stream.engine.state.keyed_store import NO_SLOT, KeyedStateStore


def assign_slots(
    store: KeyedStateStore, idle_keys: IdleKeyIndex, keys: EncodedKeys, inputs: InputColumns
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The slot of each distinct key, and of each row. A rejected row has NO_SLOT.

    The store may exceed `max_keys` until the caller releases the keys that expired or had no valid event.
    """
    settings, slots = store.settings, store.find_slots(keys.names)
    new_indices, free_count = np.flatnonzero(slots == NO_SLOT), settings.max_keys - len(store.slots)
    if not len(new_indices) or (free_count <= 0 and settings.expire == inf):
        return slots, keys.get_row_slots(slots)
    rejected_rows = (
        _find_rows_over_key_limit(store, idle_keys, keys, inputs) if len(new_indices) > free_count else []
    )
    slots[new_indices] = store.add_keys([keys.names[index] for index in new_indices.tolist()])
    row_slots = keys.get_row_slots(slots)
    row_slots[rejected_rows] = NO_SLOT
    return slots, row_slots


def _find_rows_over_key_limit(
    store: KeyedStateStore, idle_keys: IdleKeyIndex, keys: EncodedKeys, inputs: InputColumns
) -> list[int]:
    """Tracks the key count from row to row, since a key that expires frees its slot at that row."""
    settings, watermark, key_count = (
        store.settings,
        store.global_counters_view[WATERMARK],
        len(store.slots),
    )
    expiry_queue = deque(
        idle_keys.find_keys_expiring_by(float(np.fmax.reduce(inputs.time, initial=watermark)))
    )
    last_seen_times: dict[Key, float | None] = dict(expiry_queue)  # None once expired
    rejected_rows = []
    for row, index in enumerate(keys.get_row_slots(np.arange(len(keys.names), dtype=np.int32)).tolist()):
        key, event = keys.names[index], inputs.get_event(row)
        if not store.bound_model.is_valid_event(event):
            continue
        now = event.time if event.time > watermark else watermark
        while expiry_queue and expiry_queue[0][1] < now - settings.expire:
            idle_key, last_seen_time = expiry_queue.popleft()
            if last_seen_times[idle_key] == last_seen_time:
                last_seen_times[idle_key], key_count = None, key_count - 1
        is_new = last_seen_times[key] is None if key in last_seen_times else key not in store.slots
        if is_new and key_count >= settings.max_keys:
            rejected_rows.append(row)
            continue
        watermark = last_seen_times[key] = now
        key_count += is_new
        if now > -inf:
            expiry_queue.append((key, now))
    return rejected_rows
