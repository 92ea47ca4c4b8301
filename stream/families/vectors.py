"""The base class of the families whose dimension may be inferred from the first event."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import nan
from typing import Any, ClassVar, Self

import numpy as np
from msgspec.structs import force_setattr
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.core.errors import InvalidObservation, UsageError
from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.family import Family
from stream.core.frozen import Frozen, replace
from stream.core.values import format_value, parse_vector
from stream.distributions.vector import FloatArray


class VectorPrior(Frozen):
    """A prior in the form that compiled code uses. `dimension` is 0 if it applies to any dimension."""

    params_json: str
    dimension: int

    @property
    def params(self) -> dict[str, Any]:
        params: dict[str, Any] = json.loads(self.params_json)
        return params


def parse_prior_arrays(
    name: str, params: Mapping[str, Any], axes: Mapping[str, int]
) -> tuple[dict[str, FloatArray], int]:
    """Parameters as arrays with at most `axes[name]` axes each, and their common length, or 0 if all are numbers."""
    arrays = {}
    for key, value in params.items():
        try:
            array = np.array(value)
        except ValueError:
            array = np.array(nan)
        if (
            array.dtype.kind not in "iuf"
            or not array.size
            or array.ndim > axes[key]
            or not np.all(np.isfinite(array))
        ):
            forms = (
                "a finite number",
                "a finite number or a list of them",
                "a finite number, list or matrix",
            )
            raise UsageError(
                f"the {name} prior's {key} must be {forms[axes[key]]}, not {format_value(value)}"
            )
        if np.any(
            np.abs(array)
            > (MAX_MAGNITUDE * MAX_MAGNITUDE if key in ("kappa", "psi", "beta") else MAX_MAGNITUDE)
        ):
            raise UsageError(f"the {name} prior's {key} is too large")
        arrays[key] = array.astype(np.float64)
    lengths = {length for array in arrays.values() for length in array.shape}
    if len(lengths) > 1:
        shapes = ", ".join(
            f"{key} is {' by '.join(map(str, x.shape))}" for key, x in arrays.items() if x.ndim
        )
        raise UsageError(f"the {name} prior's lengths disagree: {shapes}")
    return arrays, max(lengths, default=0)


def serialize_arrays(arrays: Mapping[str, FloatArray]) -> str:
    return json.dumps({key: array.tolist() for key, array in sorted(arrays.items())})


class VectorFamily[Summary: Frozen](Family[Summary]):
    """`dimension` is 0 until it is given, fixed by the prior, or taken from an event by `bind_dimensions`."""

    min_dimension: ClassVar[int] = 1
    max_dimension: ClassVar[int]
    dimension_name: ClassVar[str]
    """The plural noun for the dimension in error messages, such as "features"."""

    dimension: int = 0

    def __post_init__(self) -> None:
        fixed, dimension = self.prior.dimension, self.dimension or self.prior.dimension
        if dimension not in (0, *range(self.min_dimension, self.max_dimension + 1)):
            limits = f"{self.min_dimension} to {self.max_dimension} {self.dimension_name}"
            raise UsageError(f"the {self.name} model takes {limits}, not {format_value(dimension)}")
        if fixed not in (0, dimension):
            raise UsageError(
                f"the prior is for {fixed} {self.dimension_name}, but the dimension is {dimension}"
            )
        force_setattr(self, "dimension", int(dimension))  # type: ignore[arg-type]

    def get_vector(self, event: Event) -> Any:
        """The part of an event whose length is the dimension."""
        return event.value

    def get_dimension(self, state: Summary) -> int:
        """0 for the empty state of a model that has no dimension."""
        raise NotImplementedError

    def accepts_length(self, length: int) -> bool:
        if self.dimension:
            return length == self.dimension
        return self.min_dimension <= length <= self.max_dimension

    def bind_dimensions(self, event: Event) -> Self:
        length = len(self.get_vector(event))
        return self if self.dimension or not self.accepts_length(length) else replace(self, dimension=length)

    def describe_rejection(self, event: Event) -> str:
        length = len(self.get_vector(event))
        if self.accepts_length(length):
            return super().describe_rejection(event)
        expected_length = self.dimension or f"{self.min_dimension} to {self.max_dimension}"
        return (
            f"value {format_value(event.value)} is invalid: "
            f"the model takes {expected_length} {self.dimension_name}, not {length}"
        )

    def make_valid_event(self, value: Any, **details: Any) -> Event:
        event = self.make_event(value, **details)
        return event if self.is_valid_event(event) else self.reject_event(event)

    def update(self, state: Summary, value: Any, /, **details: Any) -> Summary:
        event = self.make_valid_event(value, **details)
        state_dimension = self.get_dimension(state)
        if state_dimension and state_dimension != len(self.get_vector(event)):
            replace(self, dimension=state_dimension).reject_event(event)
        return self.add_event(state, event)

    def predictive(self, state: Summary, /, **details: Any) -> Any:
        if self.dimension or self.get_dimension(state):
            return self.predict(state, self.make_prediction_event(**details))
        return UnsizedPredictive(self, self.make_prediction_event(**details))

    def batch(self, values: Iterable[Any], /, **details: Any) -> Summary:
        """Vectors and features may be tables, with one row for each event."""
        values, first = _split_rows(values), {}
        if isinstance(details.get("features"), Iterable):
            details["features"] = _split_rows(details["features"])
            first = {"features": next(iter(details["features"]), None)}
        bound_model = self
        with suppress(IndexError, InvalidObservation):  # the batch itself reports a bad first event
            bound_model = self.bind_dimensions(self.make_event(values[0], **first))
        return Family.batch(bound_model, values, **details)

    @property
    def options(self) -> dict[str, Any]:
        return {name: x for name, x in super().options.items() if name != "dimension" or x}


def _split_rows(table: Any) -> NDArray[np.object_]:
    return np.fromiter(table.to_numpy() if hasattr(table, "to_numpy") else table, object)


class UnsizedPredictive(Distribution):
    """The prior predictive of a vector whose length is not fixed yet. It scores values of any length."""

    family: ClassVar[str] = "vector"
    ordered: ClassVar[bool] = False

    model: VectorFamily[Any]
    event: Event

    def _make_sized_predictive(self, x: Any) -> Any:
        bound_model = self.model.bind_dimensions(Event(parse_vector(x, "value")))
        return bound_model.predict(bound_model.initial(), self.event)

    @property
    def proper(self) -> bool:
        return bool(self.model.prior.proper)

    @property
    def params(self) -> dict[str, Any]:
        return {}

    def log_density(self, x: Any) -> float:
        return float(self._make_sized_predictive(x).log_density(x))

    def log_tails(self, x: Any) -> tuple[float, float]:
        lower, upper = self._make_sized_predictive(x).log_tails(x)
        return lower, upper

    def _get_undefined_summary(self, *_: Any) -> Any:
        if self.proper:
            raise UsageError(
                "before any data, the length of the value is unknown: give the model a dimension"
            )
        return nan

    mean = variance = mode = entropy = property(_get_undefined_summary)
    quantile = draw = as_scipy = _get_undefined_summary  # type: ignore[assignment]
