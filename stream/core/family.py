"""A conjugate family: sufficient statistics that merge, kept apart from the prior."""

from collections.abc import Iterable, Mapping, Sized
from math import fsum, inf, nan
from typing import Any, ClassVar, Unpack

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.core.errors import UsageError
from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.frozen import Frozen, StateVector, asdict, count_fields, pack_fields, unpack_fields
from stream.core.model import InPlaceModel, Traits, parse_event
from stream.core.schema import StateSchema
from stream.core.updater import UpdateKeywords, ValueLike
from stream.core.values import broadcast_numbers, format_value, map_events


class Sample(Frozen):
    """Valid events as columns, for the closed form in `batch`. The fields are those of `Event`."""

    value: NDArray[Any]
    weight: NDArray[np.float64]
    trials: NDArray[np.float64]
    exposure: NDArray[np.float64]
    sd: NDArray[np.float64]
    censored: NDArray[np.bool_]
    features: NDArray[np.float64]

    def weighted_sum(self, terms: Any) -> float:
        """The weighted sum, rounded once."""
        return fsum((self.weight * terms).data)

    def get_covariate(self, name: str, default: float) -> NDArray[np.float64]:
        """The column `name` (trials, exposure or sd), with `default` in place of NaN."""
        column = getattr(self, name)
        return np.where(np.isnan(column), default, column)


class Family[Summary: Frozen](InPlaceModel):
    """An exact conjugate model. Its state summarises the data alone, so the prior counts exactly once.

    A subclass defines how to `summarise` one event, `merge` two summaries and `scale` one. Updates, weights,
    pooling, forgetting and windows are derived from those three. Its fields are the prior and its constants.
    docs/architecture.md has a complete subclass.

    >>> import stream
    >>> family = stream.model("bernoulli", prior="flat")
    >>> family.posterior(family.merge(family.batch([1, 1]), family.batch([0])))
    Beta(alpha=3.0, beta=2.0)
    """

    name: ClassVar[str]
    traits: ClassVar[Traits]
    summary: ClassVar[Any]
    """The class of the states. If its fields are floats that start at zero, no further code is needed."""

    priors: ClassVar[Mapping[str, Any]]
    """The named priors, `jeffreys` and `flat` at least."""

    prior: Any

    # What each family defines, besides `accepts`.

    def summarise(self, event: Event) -> Summary:
        """The summary of one event at unit weight."""
        raise NotImplementedError

    def merge(self, state: Summary, other: Summary) -> Summary:
        """The summary of two shards of data together."""
        raise NotImplementedError

    def scale(self, state: Summary, factor: float) -> Summary:
        """The same data with every weight multiplied by `factor`, which may be 0."""
        raise NotImplementedError

    def summarise_all(self, sample: Sample) -> Summary:
        """The summary of a sample with positive weights, from a closed form that shares nothing with `merge`."""
        raise NotImplementedError

    def posterior(self, state: Summary) -> Distribution:
        """The distribution of the parameters, given the prior and the data in `state`."""
        raise NotImplementedError

    def predict(self, state: Summary, event: Event) -> Any:
        """The predictive for a value with this event's trials, exposure, sd or features."""
        raise NotImplementedError

    def log_marginal(self, state: Summary) -> float:
        """The log marginal likelihood, given that the prior is proper."""
        raise NotImplementedError

    def mle(self, state: Summary) -> dict[str, Any]:
        """The maximum-likelihood estimate of each parameter by name, the main one first. NaN if there is none."""
        raise NotImplementedError

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Distribution:
        """The distribution of a value if the parameters, named as in `mle`, were known."""
        raise NotImplementedError

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        """One event's Fisher information: a number, or a matrix in the order of `mle`."""
        raise UsageError(f"{self.name} is not a regular family: it has no Fisher information")

    # The Updater protocol.

    def initial(self) -> Summary:
        """The summary of no data."""
        state: Summary = self.summary()
        return state

    def update(self, state: Summary, value: ValueLike, /, **details: Unpack[UpdateKeywords]) -> Summary:
        """The state after one more value.

        Args:
            state: A state of this model, which is not modified.
            value: The observed value.
            **details: Any of `trials`, `exposure`, `sd`, `censored`, `features`, `weight` and `time`.

        Raises:
            InvalidObservation: The model does not accept the event.
        """
        # The common call skips the layers of conversion.
        if not details and (type(value) is float or (type(value) is int and abs(value) < 2**53)):
            event = Event(float(value))
            if self.accepts(event):
                return self.merge(state, self.summarise(event))
        event = parse_event(self.traits, value, details)
        return self.add_event(state, event if self.is_valid_event(event) else self.reject_event(event))

    def predictive(self, state: Summary, /, **details: Unpack[UpdateKeywords]) -> Distribution:
        """The distribution of the next value. Keywords: trials, exposure, sd, features."""
        predictive: Distribution = self.predict(state, self.make_prediction_event(**details))
        return predictive

    def log_evidence(self, state: Summary) -> float | None:
        """The log marginal likelihood, or None under an improper prior."""
        return self.log_marginal(state) if self.prior.proper else None

    def batch(self, values: Iterable[Any], /, **details: Any) -> Summary:
        """The state for all of `values`, computed in closed form.

        Args:
            values: The observed values.
            **details: The keywords of `update`. Each is a scalar for all values, or a sequence of the same length.
        """
        values = values if isinstance(values, Sized) else list(values)
        columns = self._parse_valid_columns(values, details)
        if columns is None:
            events = list(map_events(values, details, self.make_valid_event))
            dtype = object if self.traits.takes == "label" else None  # NumPy would pad labels to one length
            columns = {n: np.array([getattr(e, n) for e in events]) for n in Sample.__struct_fields__[1:]}
            columns["value"] = np.array([event.value for event in events], dtype)
        has_weight = columns["weight"] > 0.0
        if not has_weight.any():
            return self.initial()
        return self.summarise_all(Sample(*(columns[name][has_weight] for name in Sample.__struct_fields__)))

    def _parse_valid_columns(self, values: Any, details: dict[str, Any]) -> dict[str, NDArray[Any]] | None:
        """The vectorised path for numeric input. None if any input is not numeric or is invalid."""
        numeric_names = {"weight", *self.traits.covariates} - {"censored", "features"}
        if self.traits.takes not in ("number", "flag") or not details.keys() <= numeric_names:
            return None
        columns = {
            name: np.broadcast_to(x, len(values)) for name, x in asdict(Event(nan, features=nan)).items()
        }
        for name, argument in {"value": values, **details}.items():
            column = broadcast_numbers(argument, len(values))
            if column is None or (name != "value" and not ((column >= 0.0) & (column < inf)).all()):
                return None
            columns[name] = column
        field_count = 1 + max(map(Event.__struct_fields__.index, ("value", *details)))
        events = map(
            Event, *(column.tolist() for column in list(columns.values())[:field_count]), strict=True
        )
        return columns if all(map(self.is_valid_event, events)) else None

    def statistics(self, state: Summary) -> dict[str, Any]:
        """The sufficient statistics by name."""
        return asdict(state)

    def make_valid_event(self, value: Any, **details: Any) -> Event:
        """`make_event`, which raises `InvalidObservation` unless the event is valid."""
        event = self.make_event(value, **details)
        return event if self.bind_dimensions(event).is_valid_event(event) else self.reject_event(event)

    def add_event(self, state: Summary, event: Event) -> Summary:
        """The summary with one more accepted event, at its weight."""
        event_summary = self.summarise(event)
        return self.merge(
            state, event_summary if event.weight == 1.0 else self.scale(event_summary, event.weight)
        )

    # The InPlaceModel interface.

    @property
    def state_schema(self) -> StateSchema:
        if type(self).write_summary is Family.write_summary:
            return StateSchema.from_fields(self.summary)
        return StateSchema(summary=self.state_size)

    @property
    def state_size(self) -> int:
        return count_fields(self.summary)

    def read_summary(self, vector: StateVector) -> Summary:
        state: Summary = unpack_fields(self.summary, vector)
        return state

    def write_summary(self, vector: StateVector, state: Summary) -> None:
        pack_fields(vector, state)

    def initialize_state(self, vector: StateVector) -> None:
        self.write_summary(vector, self.initial())

    def update_state(self, vector: StateVector, event: Event) -> None:
        self.write_summary(vector, self.add_event(self.read_summary(vector), event))

    def get_posterior(self, vector: StateVector) -> Any:
        return self.posterior(self.read_summary(vector))

    def get_predictive(self, vector: StateVector, event: Event) -> Any:
        return self.predict(self.read_summary(vector), event)

    # Construction.

    @property
    def options(self) -> dict[str, Any]:
        constants = {name: x for name, x in asdict(self).items() if name != "prior" and x == x}
        named = [name for name, prior in self.priors.items() if prior == self.prior]
        return {"model": self.name, "prior": named[0] if named else self.prior.params, **constants}

    @classmethod
    def make_prior(cls, params: Mapping[str, Any]) -> Any:
        """The prior with these parameters, named as the posterior's are."""
        prior_class = type(cls.priors["jeffreys"])
        names = prior_class.__struct_fields__
        if set(params) != set(names):
            raise UsageError(
                f"a {cls.name} prior takes {', '.join(names)}; got {', '.join(params) or 'none'}"
            )
        for name, number in params.items():
            named = [getattr(prior, name) for prior in cls.priors.values()]
            minimum = -MAX_MAGNITUDE if name == "mu" else min(0.0, *named)
            if not isinstance(number, int | float) or not minimum <= number <= MAX_MAGNITUDE:
                raise UsageError(
                    f"the prior's {name} must be a number of at least {minimum:g}, got {format_value(number)}"
                )
        return prior_class(**{name: float(number) for name, number in params.items()})


def safe_divide(numerator: float, denominator: float) -> float:
    """The quotient of non-negative numbers. Division by zero gives infinity or NaN, as in compiled code."""
    return numerator / denominator if denominator != 0.0 else inf if numerator > 0.0 else nan


def require_positive(family: Family[Any], name: str) -> None:
    """Raise `UsageError` unless the family's constant `name` is set and positive."""
    constant = getattr(family, name)
    if constant != constant:
        raise UsageError(f"the {family.name} model needs its known {name}")
    if not 1.0 / MAX_MAGNITUDE <= constant <= MAX_MAGNITUDE:
        raise UsageError(f"{name} must be a positive number, got {format_value(constant)}")
