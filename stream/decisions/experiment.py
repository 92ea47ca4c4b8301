"""A comparison that runs while the data arrive."""

import threading
from collections.abc import Mapping, Sequence
from math import inf, nan
from typing import Any, Unpack

import numpy as np

from stream.core.distribution import Seed
from stream.core.errors import InvalidObservation, UsageError
from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.family import Family
from stream.core.frozen import Frozen, replace
from stream.core.model import InPlaceModel, Traits, parse_event
from stream.core.options import expand_options, get_options, reject_unknown_options
from stream.core.rejection import Rejection
from stream.core.updater import Updater
from stream.core.values import format_value, parse_flag
from stream.decisions.arm_analysis import ArmAnalysis
from stream.decisions.confidence_sequences import Decision
from stream.decisions.model_checks import needs_sketch
from stream.decisions.options import (
    ComparisonKeywords,
    ComparisonSettings,
    parse_arm_name,
    parse_settings,
)
from stream.decisions.posterior_comparison import check_arm_count
from stream.decisions.results import Comparison
from stream.decisions.sample_ratio import (
    SampleRatio,
    check_sample_ratio,
    count_assigned_units,
    describe_unplanned_arm,
)
from stream.decisions.samples import ArmData, EventColumns, SampleSummary, add_events
from stream.families.inspection import find_family

MODEL_FREE_TRAITS = Traits(
    "a finite number up to 1e150 in magnitude, or with trials an integer from 0 up to trials",
    takes="flag",
    covariates=("trials", "exposure"),
)
"""What a comparison without a model accepts."""

MAX_PENDING_EVENT_COUNT = 16_384
"""Events are summarised with NumPy, when a result is read or an arm has buffered this many."""


class Experiment:
    """Arms that receive events one at a time, and can be compared at any time.

    It is thread-safe, and can be copied, pickled, and saved with `stream.save`.

    >>> experiment = Experiment(best="low")
    >>> for latency in range(100, 140):
    ...     experiment.observe(latency, "control")
    ...     experiment.observe(latency + 25, "canary")
    >>> experiment.get_decisions()
    {'canary': 'worse'}
    """

    @expand_options
    def __init__(
        self, model: Updater[Any] | None = None, *, level: float = 0.95, **options: Unpack[ComparisonKeywords]
    ) -> None:
        """Start an experiment with no events.

        Args:
            model: A model with one main parameter, from `stream.model`. By default there is none, and the values
                may have any distribution.
            level: The probability of the intervals. The probability of any wrong decision is at most 1 - `level`.
        """
        reject_unknown_options(options, get_options(ComparisonKeywords))
        (self.settings,) = parse_settings(level, **options)
        self.model: Any = model
        require_comparable(model, self.settings)
        self._arms = {key: self._make_empty_arm() for key in self.settings.shares or ()}
        self._pending: dict[str, list[tuple[float, ...]]] = {}
        self._latest_time = -inf
        self._is_adaptive = False
        self._lock = threading.Lock()

    def _make_empty_arm(self) -> ArmData:
        return ArmData(state=None if self.model is None else self.model.initial())

    def add_arm(self, key: object) -> None:
        """Add an arm that has no events yet, so that `select_arm` can draw it.

        The split then changes over time, so there is no sample-ratio check any more if events have been observed.

        Args:
            key: The arm's name. Adding an existing arm changes nothing.
        """
        name = parse_arm_name(key, "key")
        with self._lock:
            if name not in self._arms:
                check_arm_count(len(self._arms) + 1)
                self._is_adaptive |= bool(self.settings.shares) or any(
                    x.event_count for x in self._arms.values()
                )
                self._arms[name] = self._make_empty_arm()

    def observe(
        self,
        value: Any,
        key: object,
        *,
        covariates: Sequence[float] | Mapping[str, float] | float | None = None,
        **details: Any,
    ) -> None:
        """Add one event to an arm. A rejected event raises `InvalidObservation` and changes nothing.

        Args:
            value: The observed value.
            key: The arm's name.
            covariates: The values of the experiment's covariates, in order or by name. Each may instead be
                passed as a keyword of its own. None or NaN is a missing value.
            **details: `trials`, `exposure`, `sd`, `censored`, `weight` or `time`, as for a model's `update`.
        """
        name = parse_arm_name(key, "key")
        covariate_values = self._parse_covariates(covariates, details)
        event = self._parse_event(value, details)
        with self._lock:
            if name not in self._arms:
                if self.settings.shares and not self._is_adaptive:
                    raise InvalidObservation(describe_unplanned_arm(name, self.settings.shares))
                check_arm_count(len(self._arms) + 1)
            arm = self._arms.get(name) or self._make_empty_arm()
            state = None if self.model is None else self.model.update(arm.state, value, **details)
            self._arms[name] = ArmData(arm.event_count + 1, state, arm.sample)
            if event.time > self._latest_time:
                self._latest_time = event.time
            pending = self._pending.setdefault(name, [])
            pending.append(
                (event.value, event.weight, event.trials, event.exposure, event.censored, *covariate_values)
            )
            if len(pending) >= MAX_PENDING_EVENT_COUNT:
                self._flush_pending()

    def _parse_covariates(self, covariates: Any, details: dict[str, Any]) -> list[float]:
        """Return the covariates' values in order, removing from `details` those that were passed as keywords."""
        names = self.settings.covariates
        if covariates is None:
            values = [details.pop(name) for name in names if name in details]
        elif isinstance(covariates, Mapping):
            values = [covariates[name] for name in names if name in covariates] if names else [covariates]
        else:
            values = list(covariates) if np.ndim(covariates) else [covariates]
        numbers = [nan if value is None else parse_flag(value, "covariate") for value in values]
        if len(numbers) != len(names) or any(abs(number) > MAX_MAGNITUDE for number in numbers):
            raise InvalidObservation(
                f"covariates must have a finite number or None for each of {format_value(list(names))}, "
                f"got {format_value(values)}"
            )
        return numbers

    def _parse_event(self, value: Any, details: dict[str, Any]) -> Event:
        if isinstance(self.model, InPlaceModel):
            return self.model.make_event(value, **details)
        if self.model is not None:  # a user's updater may take any value, so only the traffic is counted
            counted: dict[str, Any] = {
                name: details[name] for name in ("weight", "trials", "exposure") if name in details
            }
            return parse_event(MODEL_FREE_TRAITS, 0.0, counted)
        event = parse_event(MODEL_FREE_TRAITS, value, details)
        if not is_valid_without_model(event.value, event.weight, event.trials, event.exposure):
            rejection = make_model_free_rejection(0, event.value, event.weight, event.trials, event.exposure)
            raise InvalidObservation(rejection.reason, rejection.code, rejection.field)
        return event

    def _flush_pending(self) -> None:
        for name, rows in self._pending.items():
            table = np.array(rows, float)
            value, weight, trials, exposure, censored = table.T[:5]
            events = EventColumns(
                value,
                weight if np.any(weight != 1.0) else None,
                trials,
                exposure,
                censored,
                table[:, 5:],
            )
            arm = self._arms[name]
            self._arms[name] = replace(
                arm, sample=update_sample(arm.sample, events, self.model, self.settings)
            )
        self._pending = {}

    def get_snapshot(self) -> ExperimentSnapshot:
        """Return the experiment's current contents as an immutable value."""
        with self._lock:
            self._flush_pending()
            arms = dict(sorted(self._arms.items()))
            return ExperimentSnapshot(self.settings, arms, self._latest_time, self._is_adaptive)

    @classmethod
    def from_snapshot(cls, model: Updater[Any] | None, snapshot: ExperimentSnapshot) -> Experiment:
        """Return an experiment that continues from `snapshot`, whose states belong to `model`."""
        experiment = cls(model)
        experiment.settings, experiment._arms = snapshot.settings, dict(snapshot.arms)
        experiment._latest_time, experiment._is_adaptive = snapshot.latest_time, snapshot.is_adaptive
        return experiment

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_snapshot, (self.model, self.get_snapshot())

    def _analyze(self, snapshot: ExperimentSnapshot) -> ArmAnalysis:
        """An idle arm's state is read as of the latest event of any arm."""
        arms = snapshot.arms
        if isinstance(self.model, InPlaceModel) and snapshot.latest_time > -inf:
            arms = {
                key: replace(arm, state=self.model.get_state_at(arm.state, snapshot.latest_time))
                for key, arm in arms.items()
            }
        return ArmAnalysis(self.model, arms, snapshot.settings)

    def get_state(self, key: object) -> Any:
        """Return the arm's state, which the model's methods take."""
        return (self._arms.get(parse_arm_name(key, "key")) or self._make_empty_arm()).state

    def get_decisions(self) -> dict[str, Decision]:
        """Return the decision for each arm but the baseline. It is much faster than `compare`."""
        return self._analyze(self.get_snapshot()).decisions

    @property
    def e_value(self) -> float | None:
        """Evidence that the arms differ. Stopping once it reaches 20 errs in at most 1 experiment in 20."""
        return self._analyze(self.get_snapshot()).e_value

    @property
    def sample_ratio(self) -> SampleRatio | None:
        """Whether the traffic was split as intended. None if there is no arm, or the split was adaptive."""
        return self.get_snapshot().check_sample_ratio()

    def compare(self, *, lifts: bool = True) -> Comparison:
        """Compare the arms, in the order of their names.

        Args:
            lifts: False omits the credible intervals `difference` and `lift`, which take most of the time.
        """
        snapshot = self.get_snapshot()
        return replace(
            self._analyze(snapshot).build_comparison(lifts), sample_ratio=snapshot.check_sample_ratio()
        )

    def select_arm(self, rng: Seed = None) -> str:
        """Draw an arm by Thompson sampling: each with its posterior probability of being the best.

        An arm whose posterior is still improper, such as a new one, gets an even share of the draws. Once this
        has been called, there is no sample-ratio check, and events of an arm that is not in `shares` are accepted.

        Args:
            rng: A NumPy generator, or a seed. Pass the same generator to every call.

        References:
            Thompson (1933), "On the likelihood that one unknown probability exceeds another in view of the
            evidence of two samples".
        """
        generator, snapshot = np.random.default_rng(rng), self.get_snapshot()
        if not snapshot.arms:
            raise UsageError("select_arm requires at least one arm: call add_arm, or pass shares")
        self._is_adaptive = True
        draws = self._analyze(snapshot).draw_quantities(generator)
        uniform_choice = list(snapshot.arms)[generator.integers(len(snapshot.arms))]
        if uniform_choice not in draws:
            return uniform_choice
        return (max if snapshot.settings.best == "high" else min)(draws, key=draws.__getitem__)

    def __repr__(self) -> str:
        counts = ", ".join(f"{key!r}: {arm.event_count:,}" for key, arm in self.get_snapshot().arms.items())
        return f"<Experiment{'' if self.model is None else f' of {self.model!r}'} with events {{{counts}}}>"


class ExperimentSnapshot(Frozen):
    """Everything that an `Experiment` holds, apart from its model.

    Attributes:
        latest_time: The latest event time of any arm, in seconds.
        is_adaptive: Whether the split of traffic has changed during the experiment.
    """

    settings: ComparisonSettings
    arms: dict[str, ArmData]
    latest_time: float = -inf
    is_adaptive: bool = False

    def check_sample_ratio(self) -> SampleRatio | None:
        if self.is_adaptive or not self.arms:
            return None
        return check_sample_ratio(count_assigned_units(self.arms), self.settings.shares)


def require_comparable(model: Any, settings: ComparisonSettings) -> None:
    """Raise `UsageError` unless arms can be compared under `model` with these settings."""
    family = find_family(model)
    if family is None and hasattr(model, "traits"):
        raise UsageError(
            "model must be a named model such as poisson or normal; omit it to compare any numbers"
        )
    if family and not family.posterior(family.initial()).ordered:
        raise UsageError(f"model must have one main parameter, but {family.name} has several")
    ArmAnalysis(model, {}, settings)


def update_sample(
    sample: SampleSummary | None, events: EventColumns, model: Any, settings: ComparisonSettings
) -> SampleSummary | None:
    """Add `events` to `sample`, filling in the trials or exposure that `model` assumes where they are absent."""
    family, defaults = find_family(model), dict[str, Any]()
    for name in ("trials", "exposure"):
        default, column = getattr(family, name, nan), getattr(events, name)
        default = 1.0 if default != default else default
        if column is not None and not np.isnan(column).all():
            defaults[name] = np.where(np.isnan(column), default, column)
        else:
            defaults[name] = None if default == 1.0 else np.full(len(events.value), float(default))
    keep_sketch = bool(settings.statistic and settings.statistic.probability) or (
        isinstance(model, Family) and needs_sketch(model)
    )
    return add_events(sample, replace(events, **defaults), keep_sketch)


def is_valid_without_model(value: Any, weight: Any, trials: Any, exposure: Any) -> Any:
    """Whether a comparison without a model accepts an event. It takes floats or arrays, with NaN for absent."""
    is_count = (
        (value >= 0.0)
        & (value <= trials)
        & (value % 1.0 == 0.0)
        & (trials % 1.0 == 0.0)
        & (trials <= 2.0**53)
    )
    has_valid_exposure = (
        (trials != trials) & (exposure <= MAX_MAGNITUDE) & ((exposure > 0.0) | (value == exposure))
    )
    return (
        (abs(value) <= MAX_MAGNITUDE)
        & (weight >= 0.0)
        & (weight <= MAX_MAGNITUDE)
        & ((trials != trials) | is_count)
        & ((exposure != exposure) | (has_valid_exposure & (exposure >= 0.0)))
    )


def make_model_free_rejection(
    index: int, value: float, weight: float, trials: float, exposure: float
) -> Rejection:
    """Return why `is_valid_without_model` is false."""
    if not 0.0 <= weight <= MAX_MAGNITUDE:
        field, constraint, actual = "weight", "a non-negative finite number", weight
    elif not abs(value) <= MAX_MAGNITUDE:
        field, constraint, actual = "value", f"finite and at most {MAX_MAGNITUDE:g} in magnitude", value
    elif exposure == exposure:
        field, constraint, actual = "exposure", "positive, and not combined with trials", exposure
    else:
        field, constraint, actual = "value", f"an integer from 0 to trials={format_value(trials)}", value
    return Rejection(index, f"{field} must be {constraint}, got {format_value(actual)}", field=field)
