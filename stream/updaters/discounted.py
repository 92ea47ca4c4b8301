"""Exponential forgetting."""

from math import exp
from typing import Any

from stream.core.distribution import LOG_2
from stream.core.event import Event
from stream.core.frozen import StateVector
from stream.core.model_state import ModelState
from stream.core.schema import StateSchema
from stream.core.timestamps import Period
from stream.updaters.wrapper import (
    CLOCK_SCHEMA,
    CURRENT_TIME,
    ModelWrapper,
    advance_clock,
    load_summary,
    store_summary,
)
lazy from stream.core.forecast import Forecaster
lazy from stream.updaters.forecasters import ForgettingForecaster

SUMMARY_OFFSET = CLOCK_SCHEMA.size


class DiscountedModel(ModelWrapper):
    """A family in which an event's weight halves with every `half_life` of age. The prior is not discounted.

    A late event has the weight that it would have now if it had arrived in order.
    """

    half_life: Period

    @property
    def uses_event_time(self) -> bool:
        return self.half_life.is_duration

    @property
    def options(self) -> dict[str, Any]:
        return {**self.inner.options, "half_life": self.half_life.option_value}

    @property
    def state_schema(self) -> StateSchema:
        return StateSchema(clock=CLOCK_SCHEMA, summary=self.inner.state_schema)

    @property
    def state_size(self) -> int:
        size: int = SUMMARY_OFFSET + self.inner.state_size
        return size

    def get_decay_factor(self, age: float) -> float:
        """The factor by which an event's weight has decayed at this age."""
        return exp(-LOG_2 * (age / self.half_life.length))

    def initialize_state(self, state: StateVector) -> None:
        self.inner.initialize_state(state[SUMMARY_OFFSET : self.state_size])

    def advance_time(self, state: StateVector, time: float) -> None:
        elapsed = advance_clock(state, time) if self.half_life.is_duration else 0.0
        if elapsed > 0.0:
            family = self.inner
            store_summary(
                family,
                state,
                SUMMARY_OFFSET,
                family.scale(load_summary(family, state, SUMMARY_OFFSET), self.get_decay_factor(elapsed)),
            )

    def make_forecaster(self, state: ModelState) -> Forecaster:
        return ForgettingForecaster(self, state)

    def rewind_clock(self, state: StateVector, time: float) -> None:
        state[CURRENT_TIME] = min(state[CURRENT_TIME], time)

    def update_state(self, state: StateVector, event: Event) -> None:
        family = self.inner
        summary = load_summary(family, state, SUMMARY_OFFSET)
        if not self.half_life.is_duration:
            summary = family.add_event(family.scale(summary, self.get_decay_factor(1.0)), event)
        elif event.time >= state[CURRENT_TIME]:
            summary = family.add_event(summary, event)
        else:
            weight = event.weight * self.get_decay_factor(state[CURRENT_TIME] - event.time)
            summary = family.merge(summary, family.scale(family.summarise(event), weight))
        store_summary(family, state, SUMMARY_OFFSET, summary)

    @property
    def baseline_model(self) -> Any:
        return self.inner

    def get_baseline_offset(self, state: StateVector) -> int:
        return SUMMARY_OFFSET

    def get_posterior(self, state: StateVector) -> Any:
        return self.inner.posterior(load_summary(self.inner, state, SUMMARY_OFFSET))

    def get_predictive(self, state: StateVector, event: Event) -> Any:
        return self.inner.predict(load_summary(self.inner, state, SUMMARY_OFFSET), event)
