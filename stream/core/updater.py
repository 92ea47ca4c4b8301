"""The protocol that users call, and may implement themselves."""

from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, Protocol, SupportsFloat, TypedDict, Unpack, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.core.options import Option

type VectorLike = Sequence[float] | NDArray[Any]
type ValueLike = SupportsFloat | str | VectorLike
type TimeLike = float | str | date | np.datetime64 | np.number[Any]


class EventKeywords(TypedDict, total=False):
    """What an event may have besides its value, key and time."""

    trials: Annotated[SupportsFloat | None, Option("The number of trials, for binomial or auto.")]
    exposure: Annotated[
        SupportsFloat | None, Option("The live time, area or population, for poisson or auto.")
    ]
    sd: Annotated[SupportsFloat | None, Option("The value's standard deviation, for normal-known-sd.")]
    censored: Annotated[bool | None, Option("Whether the wait was cut short, for exponential.")]
    features: Annotated[VectorLike | None, Option("The predictors, for regression.")]
    weight: Annotated[
        SupportsFloat | None, Option("The number of events that this one counts as.", default="1")
    ]


class UpdateKeywords(EventKeywords, total=False):
    """The keywords of an updater's `update` and `predictive`."""

    time: TimeLike | None


@runtime_checkable
class Updater[State](Protocol):
    """Accumulates observations, one at a time, in immutable, hashable, comparable states.

    The keywords are the covariates `trials`, `exposure`, `sd`, `censored` and `features`, which are known before
    the value, and `weight` and `time`. An updater receives only those that an event has.
    """

    def initial(self) -> State:
        """Return the state before any data."""

    def update(self, state: State, value: Any, /, **details: Unpack[UpdateKeywords]) -> State:
        """Return the state after one more value. Raises `InvalidObservation` if the value is rejected."""

    def posterior(self, state: State, /) -> Distribution:
        """Return the distribution of the parameter."""

    def predictive(self, state: State, /, **details: Unpack[UpdateKeywords]) -> Distribution:
        """Return the distribution of the next value."""
