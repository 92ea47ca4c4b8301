"""The base of updaters whose answer depends on the order of events."""

from collections.abc import Iterable
from time import thread_time
from typing import Any, Unpack

from stream.core.distribution import Distribution
from stream.core.errors import UsageError
from stream.core.event import COVARIATE_NAMES
from stream.core.model import InPlaceModel, allocate_state, parse_event
from stream.core.model_state import ModelState
from stream.core.update_dispatch import get_dispatcher
from stream.core.updater import UpdateKeywords, ValueLike
from stream.core.values import format_value, map_events


class SequentialModel(InPlaceModel):
    """An `InPlaceModel` that is also an `Updater`: each call operates on a copy of the state vector.

    It has no `merge`, because its states depend on the order of events.
    """

    def initial(self) -> ModelState:
        """The state before any data."""
        vector = allocate_state(self.state_size, self.traits.has_numeric_state)
        self.initialize_state(vector)
        return ModelState.from_vector(self, vector)

    def update(self, state: ModelState, value: ValueLike, /, **details: Unpack[UpdateKeywords]) -> ModelState:
        """The state after one more value. Keywords: trials, exposure, sd, censored, features, weight, time."""
        dispatcher = get_dispatcher(self)
        compiled = dispatcher.compiled if type(state) is ModelState and state.model is self else None
        if (
            compiled and type(value) is float and not details
        ):  # the common call skips the layers of conversion
            vector = compiled.try_update(state.array, value, None)
        elif compiled:
            event = parse_event(self.traits, value, details)
            vector = compiled.try_update(state.array, event.value, event)
        else:
            vector = None
        if vector is not None:
            return ModelState(self, [vector])
        dispatcher.events_until_sample -= 1
        if dispatcher.events_until_sample > 0:
            return self._interpret_update(state, value, details)
        start_time = thread_time()
        state = self._interpret_update(state, value, details)
        dispatcher.add_sample(thread_time() - start_time)
        return state

    def _interpret_update(self, state: ModelState, value: Any, details: UpdateKeywords) -> ModelState:
        event = parse_event(self.traits, value, details)
        model: Any = self._get_bound_model(state).bind_dimensions(event)
        if not model.is_valid_event(event):
            model.reject_event(event)
        if model is not state.model and model != state.model:
            state = model.initial()
        return state.apply_event(event)

    def get_state_at(self, state: ModelState, time: float) -> ModelState:
        return state.apply_idle_time(time)

    def posterior(self, state: ModelState, /, *, time: Any = None) -> Distribution:
        """The posterior after the latest event or, if no event arrives until then, at `time`."""
        model = self._get_bound_model(state)
        seconds = self.make_prediction_event(time=time).time
        vector = state.get_vector_at(seconds)
        if seconds == seconds:
            model.advance_idle_time(vector, seconds)
        posterior: Distribution = model.get_posterior(vector)
        return posterior

    def predictive(self, state: ModelState, /, **details: Unpack[UpdateKeywords]) -> Distribution:
        """The distribution of the next value. Keywords: trials, exposure, sd, features, time."""
        event = self.make_prediction_event(**details)
        model = self._get_bound_model(state)
        vector = state.get_vector_at(event.time)
        predictive: Distribution = model.get_predictive(vector, event)
        return predictive

    def _get_bound_model(self, state: ModelState) -> InPlaceModel:
        """This model, with the dimension that the state has."""
        model = getattr(state, "model", None)
        if model is self or (
            isinstance(model, InPlaceModel) and (model == self or _have_compatible_states(model, self))
        ):
            return model
        raise UsageError(f"{self!r} cannot use the state of another model: {format_value(state)}")

    def log_evidence(self, state: ModelState) -> float | None:
        """None: only exact families have a marginal likelihood. Records carry the running score."""
        return None

    def batch(self, values: Iterable[Any], /, **details: Any) -> ModelState:
        """The state after `values` in order. A keyword is a scalar, or a sequence as long as `values`."""
        state = self.initial()

        def add_value(value: Any, **keywords: Any) -> None:
            nonlocal state
            state = self.update(state, value, **keywords)

        list(map_events(values, details, add_value))
        return state


def _have_compatible_states(model: InPlaceModel, other: InPlaceModel) -> bool:
    """Whether the options differ at most in the dimension and in the defaults of covariates."""
    ignored = dict.fromkeys(("dimension", *COVARIATE_NAMES))
    return model.options | ignored == other.options | ignored
