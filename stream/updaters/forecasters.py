"""How the wrappers forecast."""

from collections.abc import Mapping
from math import isnan, nan
from typing import TYPE_CHECKING, Any

from stream.core.distribution import Distribution
from stream.core.forecast import Forecaster
from stream.core.model_state import ModelState
from stream.updaters.wrapper import CURRENT_TIME, HAS_TIME, ModelWrapper

if TYPE_CHECKING:
    from stream.updaters.seasonal import SeasonalModel


class ForgettingForecaster(Forecaster):
    """For a wrapper whose state starts with a clock. Forgetting has no dynamics, so every step is like the next."""

    def __init__(self, model: ModelWrapper, state: ModelState, interval: float = nan) -> None:
        vector = state.vector
        super().__init__(model, state, vector[CURRENT_TIME] if vector[HAS_TIME] else nan, interval)

    def predict_step(self, number: int, time: float, covariates: Mapping[str, Any]) -> Distribution:
        return super().predict_step(number, nan, covariates)


class SeasonalForecaster(ForgettingForecaster):
    """Each step has the predictive of its slot."""

    def __init__(self, model: SeasonalModel, state: ModelState, interval: float, next_slot: float) -> None:
        super().__init__(model, state, interval)
        self._next_slot = next_slot

    def predict_step(self, number: int, time: float, covariates: Mapping[str, Any]) -> Distribution:
        model: Any = self.state.model
        if model.uses_event_time and not isnan(time):
            slot = model.get_slot_index(time)
        else:
            slot = (self._next_slot + number - 1) % model.slot_count
        event = model.make_prediction_event(**covariates)
        predictive: Distribution = model.inner.get_predictive(
            model.get_slot_state(self.state.vector, slot), event
        )
        return predictive
