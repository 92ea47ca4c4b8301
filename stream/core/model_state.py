"""The immutable state of a `SequentialModel`."""

import weakref
from itertools import dropwhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.core.event import Event
from stream.core.frozen import Frozen, StateVector
from stream.core.model import InPlaceModel

MIN_REUSED_BUFFER_SIZE = 16_384
"""Copying this many floats takes about as long as one update in Python."""


class ModelState(Frozen, gc=True, weakref=True):  # type: ignore[call-arg]
    """One key's state vector, with the model whose dimension it has. The vector is constant while this exists.

    A long window is too large to copy for each event. A state's parent has usually been collected by the time that
    the state is updated, and its buffer is only one event behind, so that buffer is reused instead.
    """

    model: InPlaceModel
    _buffer: list[NDArray[Any]]
    """Holds the vector. After this state is collected, the first child to be updated pops and reuses it."""

    _parent: tuple[Any, list[NDArray[Any]], Event] | None = None
    """A weak reference to the parent, its buffer, and the event that produced this state from it."""

    @classmethod
    def from_vector(cls, model: InPlaceModel, vector: StateVector) -> ModelState:
        return cls(model, [np.array(vector)])

    @property
    def array(self) -> NDArray[Any]:
        """The state vector itself, which the caller must not modify."""
        return self._buffer[0]

    @property
    def vector(self) -> StateVector:
        """A read-only view of the state vector."""
        array = self._buffer[0]
        return array if array.dtype.hasobject else array.data.toreadonly()

    def get_vector_at(self, time: float) -> StateVector:
        """The state vector, for reading only, just before an event at `time`, which may be NaN."""
        if time != time:
            return self.vector
        vector = _get_writable_view(self._copy_buffer(self.model.get_required_size(self.vector)))
        self.model.advance_time(vector, time)
        return vector

    def apply_idle_time(self, time: float) -> ModelState:
        """The state at `time`, if no event arrives until then."""
        array = self._copy_buffer()
        self.model.advance_idle_time(_get_writable_view(array), time)
        return ModelState(self.model, [array])

    def apply_event(self, event: Event) -> ModelState:
        """The state after one more valid event."""
        model, size = self.model, len(self._buffer[0])
        required_size = model.get_required_size(self.vector) if model.has_variable_size else size
        reuses_buffer = size >= max(required_size, MIN_REUSED_BUFFER_SIZE)
        array = self._reuse_parent_buffer() if reuses_buffer else self._copy_buffer(required_size)
        _apply_event(model, array, event)
        return ModelState(model, [array], (weakref.ref(self), self._buffer, event) if reuses_buffer else None)

    def _copy_buffer(self, required_size: int = 0) -> NDArray[Any]:
        array = self._buffer[0]
        if required_size <= len(array):
            return array.copy()
        return np.concatenate([array, np.full(required_size - len(array), 0.0, array.dtype)])

    def _reuse_parent_buffer(self) -> NDArray[Any]:
        """An array equal to this state's vector, to which nothing else refers."""
        if self._parent is None or self._parent[0]() is not None:
            return self._copy_buffer()
        _, parent_buffer, event = self._parent
        try:
            array = parent_buffer.pop()  # atomic, so that two threads cannot both take the buffer
        except IndexError:
            return self._copy_buffer()
        _apply_event(self.model, array, event)
        return array

    def _get_comparison_key(self) -> tuple[Any, ...]:
        """Trailing zeros are spare capacity, and are ignored."""
        array = self._buffer[0]
        if array.dtype.hasobject:
            return self.model, *dropwhile(lambda element: element == 0.0, array[::-1])
        return self.model, array.tobytes().rstrip(b"\0")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelState) and self._get_comparison_key() == other._get_comparison_key()

    def __hash__(self) -> int:
        return hash(self._get_comparison_key())

    def __copy__(self) -> ModelState:
        # A copy would share `_buffer`, which a child may reuse once this object is collected.
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelState.from_vector, (self.model, self._buffer[0])

    def __repr__(self) -> str:
        return f"<state of {self.model!r}: {self.model.get_posterior(self.vector)!r}>"


def _get_writable_view(array: NDArray[Any]) -> StateVector:
    return array if array.dtype.hasobject else array.data


def _apply_event(model: InPlaceModel, array: NDArray[Any], event: Event) -> None:
    vector = _get_writable_view(array)
    model.advance_time(vector, event.time)
    model.update_state(vector, event)
