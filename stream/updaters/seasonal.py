"""Patterns that repeat every day, every week or every so many events."""

from math import nan
from typing import Any, ClassVar

from stream.core.calendar import Calendar
from stream.core.errors import UsageError
from stream.core.event import Event
from stream.core.frozen import StateVector, replace
from stream.core.model import Traits
from stream.core.model_state import ModelState
from stream.core.schema import StateSchema
from stream.core.timestamps import SECONDS_PER_UNIT, Period
from stream.updaters.wrapper import CLOCK_SCHEMA, CURRENT_TIME, ModelWrapper, advance_clock, shift_right
lazy from stream.core.forecast import Forecaster
lazy from stream.updaters.forecasters import SeasonalForecaster

SECONDS_PER_HOUR = SECONDS_PER_UNIT["h"]
MIN_TIMED_SLOT_COUNT = 24
MAX_SLOT_COUNT = 10_080
"""A week of minutes, and more than a year of hours."""

HEADER_SCHEMA = StateSchema(
    clock=CLOCK_SCHEMA,
    current_slot=1,  # the slot of the latest event
    next_slot=1,  # the slot in which the next event is expected
    last_gap=1,  # the last two intervals between events, in seconds
    previous_gap=1,
    slot_size=1,  # the elements that each slot has
    required_slot_size=1,  # the elements that the largest slot needs
)
CURRENT_SLOT, NEXT_SLOT, LAST_GAP, PREVIOUS_GAP, SLOT_SIZE, REQUIRED_SLOT_SIZE = HEADER_SCHEMA.get_offsets(
    "current_slot", "next_slot", "last_gap", "previous_gap", "slot_size", "required_slot_size"
)
SLOTS_OFFSET = HEADER_SCHEMA.size


class SeasonalModel(ModelWrapper):
    """A separate copy of a model for each slot of a season.

    A season in time has a slot for each hour of the local wall clock, or 24 slots if it is shorter than a
    day. A season in events has one for each event. The posterior is that of the latest event's slot, and the
    predictive is that of the slot in which the next event is expected.
    """

    season: Period
    slot_count: int
    calendar: Calendar
    timezone: str

    @staticmethod
    def from_period(inner: Any, season: Period, timezone: str = "UTC") -> SeasonalModel:
        slot_count = (
            max(round(season.length / SECONDS_PER_HOUR), MIN_TIMED_SLOT_COUNT)
            if season.is_duration
            else season.length
        )
        if slot_count % 1 != 0 or not 2 <= slot_count <= MAX_SLOT_COUNT:
            raise UsageError(
                f"season must be an integer number of events from 2 to {MAX_SLOT_COUNT:,}, or a time up to "
                f"{MAX_SLOT_COUNT // 24}d such as 1d or 7d, got {season.option_value}"
            )
        model_class = VariableSizeSeasonalModel if inner.has_variable_size else SeasonalModel
        return model_class(inner, season, int(slot_count), Calendar.from_timezone(timezone), timezone)

    @property
    def uses_event_time(self) -> bool:
        return self.season.is_duration

    @property
    def traits(self) -> Traits:
        traits: Traits = self.inner.traits
        return replace(traits, needs_time=traits.needs_time or self.uses_event_time, timezone=self.timezone)

    @property
    def options(self) -> dict[str, Any]:
        timezone_option = {} if self.timezone == "UTC" else {"timezone": self.timezone}
        return {**self.inner.options, "season": self.season.option_value, **timezone_option}

    @property
    def state_schema(self) -> StateSchema:
        return StateSchema(header=HEADER_SCHEMA, slots=self.inner.state_schema.repeat(self.slot_count))

    @property
    def state_size(self) -> int:
        size: int = SLOTS_OFFSET + self.slot_count * self.inner.state_size
        return size

    def get_required_size(self, state: StateVector) -> int:
        return SLOTS_OFFSET + self.slot_count * int(state[REQUIRED_SLOT_SIZE])

    def get_slot_state(self, state: StateVector, index: float) -> StateVector:
        slot_size = int(state[SLOT_SIZE])
        offset = SLOTS_OFFSET + int(index) * slot_size
        return state[offset : offset + slot_size]

    def initialize_state(self, state: StateVector) -> None:
        state[SLOT_SIZE] = float(self.inner.state_size)
        for index in range(self.slot_count):
            self.inner.initialize_state(self.get_slot_state(state, float(index)))
        state[REQUIRED_SLOT_SIZE] = float(self.inner.get_required_size(self.get_slot_state(state, 0.0)))

    def advance_time(self, state: StateVector, time: float) -> None:
        if time == time:
            state[PREVIOUS_GAP] = state[LAST_GAP]
            state[LAST_GAP] = advance_clock(state, time)
            self.select_next_slot(
                state, self.get_slot_index(time) if self.uses_event_time else state[NEXT_SLOT]
            )
        state[CURRENT_SLOT] = state[NEXT_SLOT]

    def advance_idle_time(self, state: StateVector, time: float) -> None:
        """The slots change only once the next event is overdue."""
        if self.uses_event_time and time > _get_next_event_time(state):
            state[CURRENT_SLOT] = state[NEXT_SLOT] = self.get_slot_index(time)
        advance_clock(state, time)
        for index in (state[CURRENT_SLOT], state[NEXT_SLOT]):
            self.inner.advance_idle_time(self.get_slot_state(state, index), state[CURRENT_TIME])

    def make_forecaster(self, state: ModelState) -> Forecaster:
        vector = state.vector
        slot_width = self.season.length / self.slot_count if self.uses_event_time else nan
        interval = min(vector[LAST_GAP], vector[PREVIOUS_GAP]) or slot_width
        return SeasonalForecaster(self, state, interval, vector[NEXT_SLOT])

    def rewind_clock(self, state: StateVector, time: float) -> None:
        state[CURRENT_TIME] = min(state[CURRENT_TIME], time)
        for index in range(self.slot_count):
            self.inner.rewind_clock(self.get_slot_state(state, index), time)

    def update_state(self, state: StateVector, event: Event) -> None:
        if state[REQUIRED_SLOT_SIZE] > state[SLOT_SIZE]:
            self.resize_slots(state)
        slot_state = self.get_slot_state(state, state[CURRENT_SLOT])
        self.inner.update_state(slot_state, event)
        state[REQUIRED_SLOT_SIZE] = max(
            state[REQUIRED_SLOT_SIZE], float(self.inner.get_required_size(slot_state))
        )
        next_time = _get_next_event_time(state)
        self.select_next_slot(
            state,
            self.get_slot_index(next_time)
            if self.uses_event_time
            else (state[CURRENT_SLOT] + 1.0) % self.slot_count,
        )

    @property
    def baseline_model(self) -> Any:
        return self.inner.baseline_model

    def get_baseline_offset(self, state: StateVector) -> int:
        slot_offset = SLOTS_OFFSET + int(state[CURRENT_SLOT]) * int(state[SLOT_SIZE])
        inner_offset: int = self.inner.get_baseline_offset(state[slot_offset:])
        return slot_offset + inner_offset

    def get_posterior(self, state: StateVector) -> Any:
        return self.inner.get_posterior(self.get_slot_state(state, state[CURRENT_SLOT]))

    def get_predictive(self, state: StateVector, event: Event) -> Any:
        return self.inner.get_predictive(self.get_slot_state(state, state[NEXT_SLOT]), event)

    def get_slot_index(self, time: float) -> float:
        return float(self.calendar.get_slot_index(time, self.season.length, self.slot_count))

    def select_next_slot(self, state: StateVector, index: float) -> None:
        """Select the slot that predicts. A slot's own clock advances only when it is selected."""
        state[NEXT_SLOT] = index
        self.inner.advance_time(self.get_slot_state(state, index), state[CURRENT_TIME])

    def resize_slots(self, state: StateVector) -> None:
        """Grow every slot to the size that the largest needs."""
        slot_size, required_size = int(state[SLOT_SIZE]), int(state[REQUIRED_SLOT_SIZE])
        for index in range(self.slot_count - 1, 0, -1):
            shift_right(
                state, SLOTS_OFFSET + index * slot_size, slot_size, index * (required_size - slot_size)
            )
        state[SLOT_SIZE] = state[REQUIRED_SLOT_SIZE]


class VariableSizeSeasonalModel(SeasonalModel):
    """A season over a model whose state has a variable size, such as a window."""

    has_variable_size: ClassVar[bool] = True


def _get_next_event_time(state: StateVector) -> float:
    """Extrapolate by the shorter of two gaps, so that one outage is not taken for the sampling interval."""
    next_time: float = state[CURRENT_TIME] + min(state[LAST_GAP], state[PREVIOUS_GAP])
    return next_time
