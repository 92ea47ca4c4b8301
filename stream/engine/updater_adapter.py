"""Adapts a user's `Updater` to `InPlaceModel`, with its state in one element of the state vector."""

from math import inf
from typing import Any

from stream.core.distribution import Distribution
from stream.core.errors import UsageError
from stream.core.event import COVARIATE_NAMES, Event
from stream.core.frozen import StateVector
from stream.core.model import InPlaceModel, Traits
from stream.core.updater import Updater
lazy from stream.core.forecast import Forecaster


class UpdaterAdapter(InPlaceModel):
    """The updater may have `takes`, to be given labels or vectors, and `encode` and `decode`, to be saved."""

    updater: Any
    result_classes: dict[str, type]
    """The class of its posteriors and of its predictives. A table of records has columns for one of each."""

    @property
    def traits(self) -> Traits:
        return Traits(
            "a finite number",
            getattr(self.updater, "takes", "number"),
            COVARIATE_NAMES,
            has_numeric_state=False,
        )

    @property
    def options(self) -> dict[str, Any]:
        return getattr(self.updater, "options", None) or {"model": type(self.updater).__qualname__}

    def make_forecaster(self, state: Any) -> Forecaster:
        return Forecaster(self.updater, state)

    def encode(self, boxed_state: Any) -> Any:
        return self._get_codec_method("encode")(boxed_state[0])

    def decode(self, encoded: Any) -> Any:
        return (self._get_codec_method("decode")(encoded),)

    def _get_codec_method(self, name: str) -> Any:
        if not hasattr(self.updater, name):
            raise UsageError(
                f"to save its states, {type(self.updater).__name__} needs encode and decode methods"
            )
        return getattr(self.updater, name)

    @property
    def state_size(self) -> int:
        return 1

    def initialize_state(self, vector: StateVector) -> None:
        self.write_summary(vector, self.updater.initial())

    def read_summary(self, vector: StateVector) -> Any:
        return vector[0][0]

    def write_summary(self, vector: StateVector, state: Any) -> None:
        vector[0] = (state,)  # boxed, so that serialization can tell a float state from a plain element

    def accepts(self, event: Event) -> bool:
        return not isinstance(event.value, float) or -inf < event.value < inf

    def update_state(self, vector: StateVector, event: Event) -> None:
        details = _get_covariates(event)
        if event.weight != 1.0:
            details["weight"] = event.weight
        if event.time == event.time:
            details["time"] = event.time
        if event.censored:
            details["censored"] = True
        vector[0] = (self.updater.update(self.read_summary(vector), event.value, **details),)

    def get_posterior(self, vector: StateVector) -> Any:
        return self._check_result_class(self.updater.posterior(self.read_summary(vector)), "posterior")

    def get_predictive(self, vector: StateVector, event: Event) -> Any:
        return self._check_result_class(
            self.updater.predictive(self.read_summary(vector), **_get_covariates(event)), "predictive"
        )

    def _check_result_class(self, result: object, method: str) -> Distribution:
        if not isinstance(result, Distribution) or type(result) is not self.result_classes.setdefault(
            method, type(result)
        ):
            raise UsageError(
                f"{method} must always return the same class of stream.Distribution, got {result!r}"
            )
        return result


def _get_covariates(event: Event) -> dict[str, Any]:
    numbers = {"trials": event.trials, "exposure": event.exposure, "sd": event.sd}
    covariates = {name: number for name, number in numbers.items() if number == number}
    return {**covariates, "features": event.features} if len(event.features) else covariates


def to_in_place_model(model: object) -> InPlaceModel:
    """`model` itself, or an adapter if it is only an `Updater`."""
    if isinstance(model, InPlaceModel):
        return model
    if isinstance(model, Updater) and not isinstance(model, type):
        return UpdaterAdapter(model, {})
    raise UsageError(
        f"{model!r} is not a model: use stream.model(name), or an object with initial, update, posterior and predictive"
    )
