"""Running `SequentialModel.update` on the compiled row loop, which tables and monitors of the same model share."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.core.event import Event
from stream.core.frozen import replace
from stream.core.model import InPlaceModel
from stream.core.model_state import MIN_REUSED_BUFFER_SIZE
from stream.engine.jit.compiled_loop import CompiledLoop, make_unused_columns
from stream.engine.jit.policy import JitPolicy
from stream.engine.jit.profiler import EventProfiler
from stream.engine.jit.single_row import SingleRowTable, has_scalar_events
from stream.engine.options import Settings
from stream.engine.processor import KEY_EVENT_COUNT
from stream.engine.row_loop import ROW_ACCEPTED
from stream.engine.state.keyed_store import KeyedStateStore


class UpdateProfiler:
    """Decides, from samples of the time that a model's updates take in Python, when to use compiled code."""

    def __init__(self, model: InPlaceModel) -> None:
        self._store = KeyedStateStore(model, Settings())
        self._store.processor = replace(self._store.processor, computes_scores=False, evaluates_alerts=False)
        can_compile = has_scalar_events(model.traits) and model.state_size < MIN_REUSED_BUFFER_SIZE
        self._jit = JitPolicy(self._store, "per_event" if can_compile else False)
        self._profiler = EventProfiler(self._jit)

    def add_sample(self, seconds: float) -> CompiledUpdate | None:
        """Return the compiled update if its code is ready."""
        self._profiler.add_sample(seconds)
        loop = self._jit.get_compiled_loop()
        return CompiledUpdate(self._store, loop) if loop else None


class CompiledUpdate:
    """Copies a state vector into an arena of one key, processes one row, and copies the result out.

    The arena is always full, so the loop stops where the vector must grow, and reports the size that it needs.
    """

    def __init__(self, store: KeyedStateStore, loop: CompiledLoop) -> None:
        self._offset = store.processor.model_offset
        capacity = (
            MIN_REUSED_BUFFER_SIZE if store.bound_model.has_variable_size else store.bound_model.state_size
        )
        values = np.zeros(self._offset + capacity)
        values[KEY_EVENT_COUNT] = 1.0  # the loop initializes a key that has no events
        self._sizes, self._allocation = np.zeros(1, np.int64), np.array([len(values), 0])
        self._buffer = self._vector = values[self._offset :]
        self._last_result: NDArray[np.float64] | None = None
        """A copy of `_vector`, which need not be copied back for the next update."""

        self._table = SingleRowTable(make_unused_columns(), np.zeros((1, 1)))
        arena = values, store.slot_size, np.zeros(1, np.int64), self._sizes, self._allocation
        self._referents = loop, (arena, store.global_counters, store.activity)
        self._process_row = loop.bind(self._referents[1], self._table.arguments)
        self._lock = threading.Lock()

    def try_update(self, vector: NDArray[Any], value: float, event: Event | None) -> NDArray[Any] | None:
        """Return the vector after `event`, or after a bare `value` if that is None.

        Returns None if the event is invalid, if the vector is too large, or if another thread is using this object.
        """
        if not self._lock.acquire(False):
            return None
        table, last_result, self._last_result = self._table, self._last_result, None
        try:
            if vector is not last_result and not self._load_vector(vector, len(vector)):
                return None
            table.value[0] = value
            if event:
                table.set_details(event)
            while not self._process_row():
                if not self._load_vector(vector, self._allocation[1] - self._offset):
                    return None
            if table.status[0] != ROW_ACCEPTED:
                return None
            result = self._last_result = self._vector.copy()
            return result
        finally:
            if event:
                table.clear_details()
            self._lock.release()

    def _load_vector(self, vector: NDArray[Any], size: int) -> bool:
        """Make the key's vector `vector`, padded with zeros to `size`. Returns whether it fits."""
        if size > len(self._buffer):
            return False
        self._vector, self._sizes[0] = self._buffer[:size], self._offset + size
        self._vector[: len(vector)] = vector
        if size > len(vector):
            self._vector[len(vector) :] = 0.0
        return True
