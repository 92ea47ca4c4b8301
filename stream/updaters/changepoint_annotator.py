"""Changepoints for a model that adapts to changes by itself."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.errors import UsageError
from stream.core.event import Event
from stream.core.frozen import StateVector
from stream.core.model_state import ModelState
from stream.core.schema import StateSchema
from stream.updaters.changepoints import DEFAULT_EXPECTED_RUN_LENGTH, NEW_REGIME_LENGTH, ChangepointWrapper
from stream.updaters.trend_changepoints import (
    DETECTOR_SCHEMA,
    DETECTOR_SIZE,
    TrendChangepointDetector,
    TrendSegment,
)

V1_DETECTOR_SIZE = 741


class ChangepointAnnotator(ChangepointWrapper):
    """Reports the changes of level, trend or variance in a model's data, without affecting the model.

    The detector receives the values in order, without their times or weights, less the model's seasonal cycles.
    """

    detector: TrendChangepointDetector

    @staticmethod
    def from_model(
        inner: Any, expected_run_length: float = DEFAULT_EXPECTED_RUN_LENGTH
    ) -> ChangepointAnnotator:
        """Wrap a model of single numbers."""
        if inner.traits.takes not in ("number", "flag"):
            raise UsageError(
                "changepoints needs a conjugate family, or a model of single numbers such as auto"
            )
        detector = TrendChangepointDetector(TrendSegment(), expected_run_length, True, False)
        annotator_class = VariableSizeAnnotator if inner.has_variable_size else ChangepointAnnotator
        return annotator_class(inner, expected_run_length, detector)

    @property
    def state_schema(self) -> StateSchema:
        return StateSchema(
            runs=self.detector.state_schema, detector=DETECTOR_SCHEMA, model=self.inner.state_schema
        )

    @property
    def v1_state_size(self) -> int:
        size: int = V1_DETECTOR_SIZE + self.inner.v1_state_size
        return size

    def migrate_v1_state(self, saved: NDArray[Any]) -> NDArray[Any]:
        """Keep the model's state, and restart the detector."""
        detector_state = np.zeros(self.inner_offset)
        self.detector.initialize_state(detector_state)
        return np.concatenate([detector_state, self.inner.migrate_v1_state(saved[V1_DETECTOR_SIZE:])])

    def advance_idle_time(self, state: StateVector, time: float) -> None:
        self.inner.advance_idle_time(state[self.inner_offset :], time)

    def rewind_clock(self, state: StateVector, time: float) -> None:
        self.inner.rewind_clock(state[self.inner_offset :], time)

    def make_forecaster(self, state: ModelState) -> Any:
        return self.inner.make_forecaster(
            ModelState.from_vector(self.inner, state.vector[self.inner_offset :])
        )

    @property
    def inner_offset(self) -> int:
        return self.detector.state_size + DETECTOR_SIZE

    @property
    def state_size(self) -> int:
        size: int = self.inner_offset + self.inner.state_size
        return size

    def get_required_size(self, state: StateVector) -> int:
        size: int = self.inner_offset + self.inner.get_required_size(state[self.inner_offset :])
        return size

    def initialize_state(self, state: StateVector) -> None:
        self.detector.initialize_state(state)
        self.inner.initialize_state(state[self.inner_offset :])

    def advance_time(self, state: StateVector, time: float) -> None:
        self.inner.advance_time(state[self.inner_offset :], time)

    def update_state(self, state: StateVector, event: Event) -> None:
        expectation = self.get_expectation(state, event)
        self.inner.update_state(state[self.inner_offset :], event)
        if expectation.unit > 0.0 and not event.censored:
            self.detector.detect_change(state, event.value / expectation.unit - expectation.seasonal)
        else:
            state[NEW_REGIME_LENGTH] = 0.0

    @property
    def baseline_model(self) -> Any:
        return self.inner.baseline_model

    def get_baseline_offset(self, state: StateVector) -> int:
        offset: int = self.inner.get_baseline_offset(state[self.inner_offset :])
        return self.inner_offset + offset

    def get_posterior(self, state: StateVector) -> Any:
        return self.inner.get_posterior(state[self.inner_offset :])

    def get_predictive(self, state: StateVector, event: Event) -> Any:
        return self.inner.get_predictive(state[self.inner_offset :], event)

    def get_expectation(self, state: StateVector, event: Event) -> Any:
        return self.inner.get_expectation(state[self.inner_offset :], event)

    def get_leader_index(self, state: StateVector) -> int:
        leader_index: int = self.inner.get_leader_index(state[self.inner_offset :])
        return leader_index

    def get_new_regime_length(self, state: StateVector) -> int:
        return self.detector.get_new_regime_length(state)


class VariableSizeAnnotator(ChangepointAnnotator):
    """An annotator of a model whose state grows."""

    has_variable_size: ClassVar[bool] = True
