"""The state vectors of all keys in one flat array."""

import numpy as np
from numpy.typing import NDArray

from stream.core.frozen import Frozen, StateVector
from stream.distributions.numerics.vector_ops import prefetch_element
from stream.engine.processor import KEY_EVENT_COUNT, EventProcessor

CACHE_LINE_SIZE = 8
"""In elements."""


class StateArena(Frozen):
    """Slot i has `slot_size` elements from i * slot_size or, if the size is variable, sizes[i] from offsets[i]."""

    values: StateVector
    slot_size: int
    offsets: StateVector
    sizes: StateVector
    allocation: StateVector
    """Two numbers: the end of the allocated elements, and the size of the last allocation requested."""

    def get_state(self, processor: EventProcessor, slot: int) -> StateVector:
        """A view of the slot's state vector."""
        if processor.model.has_variable_size:
            return self.values[self.offsets[slot] : self.offsets[slot] + self.sizes[slot]]
        return self.values[slot * self.slot_size : (slot + 1) * self.slot_size]

    def prefetch_state(self, processor: EventProcessor, slot: int) -> None:
        """Start to load the parts of the slot's state vector that every event reads."""
        start = self.offsets[slot] if processor.model.has_variable_size else slot * self.slot_size
        prefetch_element(self.values, start)
        prefetch_element(self.values, start + processor.model_offset)
        if processor.evaluates_alerts:
            prefetch_element(self.values, start + CACHE_LINE_SIZE)
            prefetch_element(self.values, start + 2 * CACHE_LINE_SIZE)

    def prepare_state(self, processor: EventProcessor, slot: int) -> StateVector:
        """The slot's state vector, initialized and large enough for one more event. Empty if the arena is full."""
        has_variable_size = processor.model.has_variable_size
        if has_variable_size and self.sizes[slot] == 0 and not self.reallocate_slot(slot, self.slot_size):
            return self.values[:0]
        state = self.get_state(processor, slot)
        if state[KEY_EVENT_COUNT] == 0.0:
            for index in range(len(state)):  # a rejected event may have modified the vector
                state[index] = 0.0
            processor.initialize_key(state)
        if has_variable_size:
            required_size = processor.model_offset + processor.model.get_required_size(
                state[processor.model_offset :]
            )
            if required_size > len(state):
                return (
                    self.get_state(processor, slot)
                    if self.reallocate_slot(slot, max(required_size, len(state) * 3 // 2))
                    else state[:0]
                )
        return state

    def reallocate_slot(self, slot: int, size: int) -> bool:
        """Move the slot to `size` elements at the end, and return whether there was space."""
        offset, self.allocation[1] = self.allocation[0], size
        if offset + size > len(self.values):
            return False
        for index in range(self.sizes[slot]):
            self.values[offset + index] = self.values[self.offsets[slot] + index]
        self.offsets[slot], self.sizes[slot] = offset, size
        self.allocation[0] = offset + size
        return True


def get_element_indices(offsets: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The index of every element of these vectors, in order."""
    ends = np.cumsum(sizes)
    return np.asarray(np.repeat(offsets - (ends - sizes), sizes) + np.arange(sizes.sum()))
