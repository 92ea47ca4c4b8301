"""Selection of the alert policy for a model.

A policy has `state_size` floats for each key, which start as zeros, and two compiled methods. The processor calls
`prepare_event` before the model learns an event, and passes its result to `evaluate_event` afterwards, with the
predictive from before the event and its log tails at the value. The tails are NaN while it is improper.
"""

from math import inf, log, nan
from typing import Any, ClassVar

from stream.core.errors import UsageError
from stream.core.event import Event
from stream.core.frozen import Frozen, StateVector
from stream.core.model import InPlaceModel
from stream.core.schema import StateSchema
from stream.engine.alerts.adaptive import AdaptivePolicy
from stream.engine.alerts.episodes import EPISODE_SCHEMA, AlertResult, EpisodeStateMachine, Finding
from stream.engine.alerts.model_based import ModelBasedPolicy, UnorderedModelBasedPolicy
from stream.engine.alerts.parameters import AdaptiveParameters
from stream.engine.alerts.reasons import NO_REASON
lazy from stream.engine.options import Settings

DEFAULT_ACCEPTANCE = 86_400.0, 48.0
SPARSE_ACCEPTANCE = 14 * 86_400.0, 14.0
"""Seconds and events. By default, an episode is accepted once it has lasted both values of either pair."""

UNTIMED_ACCEPT_EVENT_COUNT = 1000.0

DIRECTIONS = {"both": 0.0, "up": 1.0, "down": -1.0}


class DisabledPolicy(Frozen):
    """The policy for `alert_rate=0`. It only resolves an episode that was open when the state was saved."""

    episodes: EpisodeStateMachine
    state_size: ClassVar[int] = EPISODE_SCHEMA.size

    @property
    def state_schema(self) -> StateSchema:
        return StateSchema(episode=EPISODE_SCHEMA)

    def prepare_event(
        self, state: StateVector, model: Any, model_state: StateVector, event: Event, log_tail: float
    ) -> float:
        return 0.0

    def evaluate_event(
        self, state: StateVector, event: Event, context: float, predictive: Any, tails: tuple[float, float]
    ) -> AlertResult:
        return self.episodes.update_episode(state, Finding(NO_REASON, nan, 0.0, nan, nan, inf), event.time)


type AlertPolicy = AdaptivePolicy | ModelBasedPolicy | DisabledPolicy


def create_policy(model: InPlaceModel, settings: Settings) -> AlertPolicy:
    """Create the policy that raises about `settings.alert_rate` false alerts per event, or fewer."""
    episodes, rate = _create_state_machine(settings), settings.alert_rate
    is_ordered = model.traits.takes not in ("vector", "label")
    if not is_ordered and (episodes.direction or episodes.needs_deviation):
        raise UsageError(
            f"direction and min_deviation require a model of single numbers, got {model.options['model']}"
        )
    if rate == 0.0:
        return DisabledPolicy(episodes)
    if model.options.get("model") == "auto":
        parameters = AdaptiveParameters()
        limits = parameters.get_min_tail_sd(rate), parameters.get_min_extreme_sd(rate)
        return AdaptivePolicy(episodes, rate, parameters, *limits)
    policy_class = ModelBasedPolicy if is_ordered else UnorderedModelBasedPolicy
    return policy_class(
        episodes, rate, log(rate), log(rate / (4.0 if is_ordered else 2.0)), model.baseline_model
    )


def _create_state_machine(settings: Settings) -> EpisodeStateMachine:
    period, deviation = settings.accept_after, settings.min_deviation
    if period is None:
        acceptance = *DEFAULT_ACCEPTANCE, *SPARSE_ACCEPTANCE, UNTIMED_ACCEPT_EVENT_COUNT
    elif period.is_duration:
        acceptance = period.length, 0.0, inf, inf, UNTIMED_ACCEPT_EVENT_COUNT
    else:
        acceptance = -inf, period.length, inf, inf, period.length
    size = deviation.size if deviation else 0.0
    deviations = (0.0, size) if deviation and deviation.is_relative else (size, 0.0)
    return EpisodeStateMachine(DIRECTIONS[settings.direction], *deviations, *acceptance)
