"""The interface through which the engine runs a model: in place, on one key's state vector."""

from collections.abc import Mapping
from math import nan
from typing import Any, ClassVar, NoReturn, Self, Unpack

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from stream.core.errors import InvalidObservation, UsageError
from stream.core.event import COVARIATE_NAMES, MAX_MAGNITUDE, Event
from stream.core.forecast_options import ForecastKeywords
from stream.core.frozen import Frozen, StateVector
from stream.core.options import expand_options
from stream.core.rejection import Rejection, RejectionCode
from stream.core.schema import StateSchema
from stream.core.timestamps import parse_timestamp, to_seconds
from stream.core.values import COVARIATE_PARSERS, VALUE_PARSERS, ValueKind, format_value
lazy from stream.core.forecast import Forecaster, build_forecast


class Traits(Frozen):
    """The properties of a model that readers and front ends need. A wrapper passes on those of its inner model.

    >>> Traits("a whole count", covariates=("exposure",)).takes
    'number'
    """

    value_description: str
    """Completes the message "value 7 is invalid: the model takes ...". """

    takes: ValueKind = "number"
    covariates: tuple[str, ...] = ()
    """Which of trials, exposure, sd, censored and features the model reads."""

    required_covariates: tuple[str, ...] = ()
    """The covariates that each event must have, unless the model has them as constants."""

    timezone: str = "UTC"
    """The zone in which a time without one is read."""

    needs_time: bool = False
    has_numeric_state: bool = True
    """Whether the state vector holds only floats. If it holds Python objects, the model is never compiled."""

    component_names: tuple[str, ...] = ()
    """The possible values of the record's `leader`."""

    optional_covariates: tuple[str, ...] = ()
    """Covariates that the model reads if events have them, and that no front end supplies by default."""

    @property
    def accepted_covariates(self) -> tuple[str, ...]:
        return (*self.covariates, *self.optional_covariates)


class Expectation(Frozen):
    """The parts of the forecast for one event that an alert policy compares the value with."""

    center: float
    """The point forecast in the data's units, or NaN if the model has none."""

    seasonal: float
    """The sum of the cycles at the event's time, per unit."""

    unit: float
    """The event's trials or exposure, or 1."""


class InPlaceModel(Frozen):
    """A model as operations on a key's state vector, which starts as zeros and never holds NaN.

    For each event the processor calls `accepts`, `advance_time`, `get_predictive` (to score the event) and
    `update_state`, and then `get_posterior` and `get_predictive` for the record. The returned distributions never
    alias the state vector.
    """

    has_variable_size: ClassVar[bool] = False
    """Whether `get_required_size` can exceed `state_size`."""

    @property
    def traits(self) -> Traits:
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `stream.model` that build this, as JSON values. Saved states are matched on it."""
        raise NotImplementedError

    def bind_dimensions(self, event: Event) -> Self:
        """This model with its dimension fixed, if the first event determines it."""
        return self

    @property
    def state_schema(self) -> StateSchema:
        """The named blocks of the state vector. A saved state is mapped onto them when it is loaded."""
        return StateSchema(state=self.state_size)

    @property
    def v1_state_size(self) -> int:
        """What `state_size` was in state format 1."""
        return self.state_size

    def migrate_v1_state(self, saved: NDArray[Any]) -> NDArray[Any]:
        """The state vector that continues one saved in state format 1."""
        return saved

    @property
    def baseline_model(self) -> InPlaceModel:
        """The fixed-size model whose state an alert policy copies, as the baseline from before an incident."""
        return self

    def advance_idle_time(self, state: StateVector, time: float) -> None:
        """Let time pass with no event. It is applied to a copy of the state, to describe an idle key."""
        self.advance_time(state, time)

    def rewind_clock(self, state: StateVector, time: float) -> None:
        """Repair a state whose clock a wrong timestamp has moved far beyond `time`."""

    def encode(self, value: Any) -> Any:
        """A Python object in the state vector, as JSON values."""
        raise UsageError(f"{type(self).__name__} cannot be saved: it does not define encode and decode")

    def decode(self, encoded: Any) -> Any:
        """The inverse of `encode`."""
        raise UsageError(f"{type(self).__name__} cannot be loaded: it does not define encode and decode")

    # The per-event methods, which are compiled.

    @property
    def state_size(self) -> int:
        """The length of a new key's state vector."""
        raise NotImplementedError

    def initialize_state(self, state: StateVector) -> None:
        """Turn zeros into the state before any data."""

    def get_required_size(self, state: StateVector) -> int:
        """The length that the next event needs. The vector is extended with zeros."""
        return self.state_size

    def accepts(self, event: Event) -> bool:
        """Whether the value and its covariates are in the support. The other methods get only accepted events."""
        raise NotImplementedError

    def advance_time(self, state: StateVector, time: float) -> None:
        """Advance to the next event's time, which may be NaN or earlier than one already seen."""

    def update_state(self, state: StateVector, event: Event) -> None:
        """Learn from the event."""
        raise NotImplementedError

    def get_posterior(self, state: StateVector) -> Any:
        """The posterior."""
        raise NotImplementedError

    def get_predictive(self, state: StateVector, event: Event) -> Any:
        """The predictive for a value with this event's trials, exposure, sd or features."""
        raise NotImplementedError

    def get_expectation(self, state: StateVector, event: Event) -> Expectation:
        """The parts of the forecast for this event, after `advance_time` and before `update_state`."""
        return Expectation(nan, 0.0, 1.0)

    def get_baseline_offset(self, state: StateVector) -> int:
        """The offset in `state` of the state of `baseline_model` that applies to the latest event."""
        return 0

    def get_new_regime_length(self, state: StateVector) -> int:
        """If the last `update_state` declared a new regime, its number of events so far. Otherwise 0."""
        return 0

    def get_leader_index(self, state: StateVector) -> int:
        """The index in `traits.component_names` of the heaviest component, or -1."""
        return -1

    def is_valid_event(self, event: Event) -> bool:
        """`accepts`, and the checks that apply to every model."""
        return 0.0 <= event.weight <= MAX_MAGNITUDE and self.accepts(event)

    # From users' arguments to events.

    def make_event(self, value: Any, **details: Any) -> Event:
        """The event for a user's value and keywords. It is not yet checked with `is_valid_event`."""
        return parse_event(self.traits, value, details)

    def make_prediction_event(self, **details: Any) -> Event:
        """An event with a user's keywords and no value."""
        return Event(nan, **_parse_details(self.traits, details))

    def describe_rejection(self, event: Event) -> str:
        """Return the reason why `is_valid_event` is false."""
        if not 0.0 <= event.weight <= MAX_MAGNITUDE:
            return f"weight {format_value(event.weight)} is invalid: it must be a finite non-negative number"
        traits = self.traits
        if traits.needs_time and event.time != event.time:
            return f"value {format_value(event.value)} is invalid: it has no time, and this model runs on event time"
        details = {name: getattr(event, name) for name in traits.accepted_covariates if name != "censored"}
        argument = [f"{name} {format_value(x)}" for name, x in details.items() if np.ndim(x) or x == x]
        context = f" with {' and '.join(argument)}" if argument else ""
        return f"value {format_value(event.value)}{context} is invalid: the model takes {traits.value_description}"

    def make_rejection(self, event: Event, index: int = 0) -> Rejection:
        """Return the typed rejection of an event for which `is_valid_event` is false."""
        reason = self.describe_rejection(event)
        if not 0.0 <= event.weight <= MAX_MAGNITUDE:
            return Rejection(index, reason, field="weight")
        if self.traits.needs_time and event.time != event.time:
            return Rejection(index, reason, RejectionCode.MISSING_TIME, "time")
        return Rejection(index, reason)

    def reject_event(self, event: Event) -> NoReturn:
        rejection = self.make_rejection(event)
        raise InvalidObservation(rejection.reason, rejection.code, rejection.field)

    def get_state_at(self, state: Any, time: float) -> Any:
        """An immutable state as of `time`, in seconds, if no event arrives until then."""
        return state

    def make_forecaster(self, state: Any) -> Forecaster:
        """The object that forecasts from an immutable state."""
        return Forecaster(self, state)

    @expand_options
    def get_forecast(self, state: Any, /, **options: Unpack[ForecastKeywords]) -> pl.DataFrame:
        """Forecast the next values, with a row for each step.

        Args:
            state: A state of this model.

        Returns:
            The columns `key`, `step`, `time`, `mean`, `median`, `low`, `high` and, with `threshold`,
            `prob_crossed`. `time` is null if the state holds no times.

        >>> import stream
        >>> model = stream.model("poisson")
        >>> model.get_forecast(model.batch([3, 5, 4]), steps=2).select("step", "median", "high").rows()
        [(1, 4.0, 9.0), (2, 4.0, 9.0)]
        """
        return build_forecast(self.make_forecaster(state), options)

    def __repr__(self) -> str:
        options = dict(self.options)
        arguments = [repr(options.pop("model")), *(f"{name}={value!r}" for name, value in options.items())]
        return f"model({', '.join(arguments)})"


def parse_event(traits: Traits, value: Any, details: Mapping[str, Any]) -> Event:
    value = VALUE_PARSERS[traits.takes](value, "value")
    return Event(value, **_parse_details(traits, details)) if details else Event(value)


def _parse_details(traits: Traits, details: Mapping[str, Any]) -> dict[str, Any]:
    parsed = {}
    for name, argument in details.items():
        if name in traits.accepted_covariates or name == "weight":
            if argument is not None:
                parsed[name] = COVARIATE_PARSERS[name](argument, name)
        elif name == "time":
            if argument is not None:
                parsed[name] = to_seconds(parse_timestamp(argument, traits.timezone))
        elif name not in COVARIATE_NAMES:
            raise TypeError(
                f"an event has no {name!r}; its keywords are {', '.join(COVARIATE_PARSERS)} and time"
            )
        elif argument is not None:
            raise InvalidObservation(f"this model does not use {name}")
    return parsed


def allocate_state(size: int, is_numeric: bool) -> StateVector:
    """A state vector of `size` zeros, in the form that a model's methods take in Python."""
    return np.zeros(size).data if is_numeric else np.full(size, 0.0, dtype=object)
