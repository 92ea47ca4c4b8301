"""Running the compiled row loop on several threads, each with its own range of slots.

Keys share only the global counters and the arena. Every thread reads all rows and advances its own copy of the
watermark, so each key sees the same watermark as it would on one thread, and the records are identical.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.engine.jit.compiled_loop import CompiledLoop
from stream.engine.processor import ADDITIVE_COUNTERS
from stream.engine.state.keyed_store import KeyedStateStore

ALLOCATION_BUFFER_SIZE = 1 << 15
"""The number of arena elements that a shard reserves at a time, so that compiled code allocates without a lock."""


def split_slots(row_slots: NDArray[np.int32], shard_count: int) -> list[tuple[int, int]]:
    """Return at most `shard_count` consecutive ranges of slots that have about equal numbers of rows."""
    cumulative_rows = np.cumsum(np.bincount(np.maximum(row_slots, 0)))
    targets = np.arange(1, shard_count) * (len(row_slots) / shard_count)
    ends = np.searchsorted(cumulative_rows, targets) + 1
    return list(pairwise(sorted({0, *ends.tolist(), len(cumulative_rows)})))


class Shard:
    """The progress of one range of slots through a batch."""

    def __init__(self, store: KeyedStateStore, slot_range: tuple[int, int], row: int) -> None:
        self.slot_range, self.row = slot_range, row
        self.counters = store.global_counters.copy()
        self.counters[ADDITIVE_COUNTERS] = 0.0
        self.allocation = np.zeros_like(store.allocation)


class ShardedRun:
    """The run of one batch. `arguments` are those of `CompiledLoop.bind`."""

    def __init__(
        self, loop: CompiledLoop, store: KeyedStateStore, arguments: tuple[Any, ...], row_count: int
    ) -> None:
        self._loop, self._store, self._arguments, self._row_count = loop, store, arguments, row_count
        self._allocation_lock = threading.Lock()

    def run(self, slot_ranges: list[tuple[int, int]], start_row: int) -> None:
        store = self._store
        shards = unfinished = [Shard(store, slot_range, start_row) for slot_range in slot_ranges]
        with ThreadPoolExecutor(len(shards)) as pool:
            while unfinished:
                list(pool.map(self._run_shard, unfinished))
                if unfinished := [shard for shard in shards if shard.row < self._row_count]:
                    store.allocation[1] = sum(shard.allocation[1] for shard in unfinished)
                    store.grow_arena()
        totals = store.global_counters[ADDITIVE_COUNTERS] + sum(
            shard.counters[ADDITIVE_COUNTERS] for shard in shards
        )
        store.global_counters[:] = shards[0].counters
        store.global_counters[ADDITIVE_COUNTERS] = totals

    def _run_shard(self, shard: Shard) -> None:
        """Run until the batch ends or the arena is full."""
        store = self._store
        values, *layout, _ = store.arena_arrays
        # The shard may allocate from `allocation[0]` to the end of its view, and at first that range is empty.
        end = shard.allocation[0] = (
            store.allocation[0] if store.bound_model.has_variable_size else len(values)
        )
        while True:
            arena = values[:end], *layout, shard.allocation
            state = arena, shard.counters, store.activity
            shard.row = self._loop.bind(state, self._arguments, shard.row, shard.slot_range)()
            if shard.row == self._row_count:
                return
            with self._allocation_lock:
                start, requested_size = store.allocation[0], shard.allocation[1]
                if start + requested_size > len(values):
                    return
                end = min(start + max(requested_size, ALLOCATION_BUFFER_SIZE), len(values))
                shard.allocation[0], store.allocation[0] = start, end
