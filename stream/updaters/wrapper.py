"""The base class and helper functions of the model wrappers."""

from math import nan
from typing import Any, Self

from stream.core.event import Event
from stream.core.frozen import Frozen, StateVector, replace
from stream.core.model import Traits
from stream.core.schema import StateSchema
from stream.core.sequential import SequentialModel


class ModelWrapper(SequentialModel):
    """A model around `inner`, which determines the valid events."""

    inner: Any

    @property
    def uses_event_time(self) -> bool:
        """Whether this wrapper needs every event's time."""
        return False

    @property
    def traits(self) -> Traits:
        traits: Traits = self.inner.traits
        return replace(traits, needs_time=True) if self.uses_event_time else traits

    def bind_dimensions(self, event: Event) -> Self:
        inner = self.inner.bind_dimensions(event)
        return self if inner is self.inner else replace(self, inner=inner)

    def encode(self, value: Any) -> Any:
        return self.inner.encode(value)

    def decode(self, encoded: Any) -> Any:
        return self.inner.decode(encoded)

    def accepts(self, event: Event) -> bool:
        if event.time != event.time and self.uses_event_time:
            return False
        accepted: bool = self.inner.accepts(event)
        return accepted


CLOCK_SCHEMA = StateSchema(has_time=1, current_time=1)
"""The first blocks of a model that has a clock: whether any time has been seen, and the latest."""

HAS_TIME, CURRENT_TIME = CLOCK_SCHEMA.get_offsets("has_time", "current_time")


def advance_clock(state: StateVector, time: float) -> float:
    """Set the clock to `time` if that is later, and return the elapsed seconds."""
    if time != time or (state[HAS_TIME] != 0.0 and time <= state[CURRENT_TIME]):
        return 0.0
    elapsed: float = time - state[CURRENT_TIME] if state[HAS_TIME] != 0.0 else 0.0
    state[HAS_TIME] = 1.0
    state[CURRENT_TIME] = time
    return elapsed


def load_summary(family: Any, state: StateVector, offset: int) -> Any:
    """The family's summary that starts at `offset`."""
    return family.read_summary(state[offset:])


def store_summary(family: Any, state: StateVector, offset: int, summary: Frozen) -> None:
    family.write_summary(state[offset:], summary)


def get_log_score(predictive: Any, event: Any) -> float:
    """The log probability of an event under a predictive. NaN if that is improper."""
    if not predictive.proper:
        return nan
    value = event.value
    log_score: float = predictive.log_tails(value)[1] if event.censored else predictive.log_density(value)
    return log_score


def fill_zeros(state: StateVector, offset: int, count: int) -> None:
    for index in range(offset, offset + count):
        state[index] = 0.0


def shift_right(state: StateVector, offset: int, count: int, distance: int) -> None:
    """Move `count` elements from `offset` to `offset + distance`, and zero the vacated elements."""
    if distance > 0:
        for index in range(offset + count - 1, offset - 1, -1):
            state[index + distance] = state[index]
            state[index] = 0.0
