"""The alert policy of `auto`, which measures each departure against the tails that the stream has shown."""

from math import inf
from typing import Any, ClassVar

from stream.core.event import Event
from stream.core.frozen import Frozen, StateVector
from stream.core.model import Expectation
from stream.core.schema import StateSchema
from stream.engine.alerts import charts
from stream.engine.alerts.episodes import (
    EPISODE_EVENT_COUNT,
    EPISODE_SCHEMA,
    ESCALATION_FACTOR,
    ESCALATION_SIZE,
    REASON,
    RECOVERY,
    AlertResult,
    EpisodeStateMachine,
    Finding,
    is_flapping,
)
from stream.engine.alerts.parameters import AdaptiveParameters
from stream.engine.alerts.reasons import DROP, FROZEN, NO_REASON, SPIKE, SPREAD, get_direction
from stream.engine.alerts.residuals import (
    AGE,
    BASELINE_SCHEMA,
    EVENT_COUNT,
    FIRST_TIME,
    INITIAL_VALUE_COUNT,
    LEVEL,
    MEAN_SEASONAL,
    Residuals,
    add_initial_value,
    compute_residuals,
    extrapolate_level,
    has_several_trials,
    restart_level,
    start_cycles,
    update_level,
)
from stream.engine.alerts.schedules import (
    SCHEDULE_SCHEMA,
    accept_run,
    is_daylight_saving_pattern,
    score_frozen_run,
)
from stream.engine.alerts.thresholds import SCALE, TAIL_WINDOW, ChartContext

POLICY_SCHEMA = StateSchema(
    episode=EPISODE_SCHEMA,
    baseline=BASELINE_SCHEMA,
    schedule=SCHEDULE_SCHEMA,
    charts=charts.CHARTS_SCHEMA,
    episode_count=1,
    episode_level=1,  # becomes the baseline's level if the episode is accepted
)
BASELINE, SCHEDULE, CHARTS, EPISODE_COUNT, EPISODE_LEVEL = POLICY_SCHEMA.get_offsets(
    "baseline", "schedule", "charts", "episode_count", "episode_level"
)

FREQUENT_HYSTERESIS = 1.5
"""Once episodes are frequent, they stay so until the number of events has grown by about this factor."""


class AdaptivePolicy(Frozen):
    """Control charts on the residuals from a slow baseline and from the model's forecast.

    The baseline does not learn from an open episode, and the charts learn only its first event.
    """

    episodes: EpisodeStateMachine
    rate: float
    parameters: AdaptiveParameters
    min_tail_sd: float
    min_extreme_sd: float
    """The lowest limits that `parameters` gives for `rate`."""

    state_size: ClassVar[int] = POLICY_SCHEMA.size

    @property
    def state_schema(self) -> StateSchema:
        return POLICY_SCHEMA

    def prepare_event(
        self, state: StateVector, model: Any, model_state: StateVector, event: Event, log_tail: float
    ) -> Any:
        return model.get_expectation(model_state, event)

    def evaluate_event(
        self,
        state: StateVector,
        event: Event,
        expectation: Expectation,
        predictive: Any,
        tails: tuple[float, float],
    ) -> AlertResult:
        if event.censored or not expectation.unit > 0.0:
            return self.episodes.get_status(state)
        parameters, baseline, chart_state = self.parameters, state[BASELINE:], state[CHARTS:]
        frozen_score = score_frozen_run(state[SCHEDULE:], event.value)
        if baseline[EVENT_COUNT] < INITIAL_VALUE_COUNT:
            # The charts are not in use yet, so their block holds the first values.
            sd = add_initial_value(baseline, chart_state, event, expectation)
            if baseline[EVENT_COUNT] == INITIAL_VALUE_COUNT:
                charts.initialize_charts(chart_state, parameters, sd, baseline[LEVEL])
            return self.episodes.get_status(state)

        if baseline[MEAN_SEASONAL] == 0.0 and expectation.seasonal != 0.0:
            start_cycles(baseline, event, expectation)
            if (
                charts.get_long_run_sd_ratio(chart_state, parameters, baseline[AGE])
                > charts.MAX_WHITE_NOISE_SD_RATIO
            ):
                # The charts have learnt the cycle as noise.
                restart_level(baseline, baseline[LEVEL])
                charts.clear_long_extremes(chart_state)
        residuals = compute_residuals(
            baseline, event, expectation, parameters, predictive.lower == 0.0, chart_state[SCALE]
        )
        if residuals.expected < 1.0 and event.value == 0.0 and baseline[LEVEL] >= 0.0:
            frozen_score = 0.0  # a rare count is usually 0
        context = self.make_context(state, event.time)
        limit = context.get_tail_limit(chart_state)
        clip_limit = inf if residuals.is_within_one_count else 2.0 * limit
        clipped = charts.clip_residual(residuals.from_baseline, clip_limit)
        finding = self.find_anomaly(state, context, residuals, clipped, limit, frozen_score)
        if has_several_trials(event):
            charts.raise_scales(chart_state, parameters, 1.0)  # events with few trials understate the noise

        duration, was_recovering = state[EPISODE_EVENT_COUNT], state[RECOVERY] > 0.0
        result = self.episodes.update_episode(state, finding, event.time)
        if state[REASON] != 0.0:
            if context.is_learning and not context.is_frequent:
                self.count_episode(state, event.time)
            self.track_episode(state, residuals, finding, was_recovering)
        elif context.is_learning:
            update_level(baseline, residuals, clipped, expectation.seasonal, parameters.level_window)
        else:
            charts.resume_charts(chart_state, parameters, duration, result.is_accepted)
            if result.is_accepted:
                accept_run(state[SCHEDULE:])
                restart_level(baseline, state[EPISODE_LEVEL])
        if result.reason == NO_REASON or expectation.seasonal == 0.0:
            return result
        return AlertResult(
            result.score,
            result.firing_code,
            result.reason,
            result.is_critical,
            result.resolved_reason,
            False,
            is_daylight_saving_pattern(state[SCHEDULE:], event.time, baseline[FIRST_TIME]),
        )

    def make_context(self, state: StateVector, time: float) -> ChartContext:
        count, age = state[BASELINE + EVENT_COUNT], state[BASELINE + AGE]
        step_seconds = (time - state[BASELINE + FIRST_TIME]) / count
        allowance = self.parameters.get_allowance(step_seconds)
        widening = 1.0 + INITIAL_VALUE_COUNT / age  # while the scales are uncertain
        return ChartContext(
            self.parameters,
            self.min_tail_sd * widening,
            self.min_extreme_sd * widening,
            count,
            (self.rate * count + allowance) * min(TAIL_WINDOW / count, 1.0),
            age,
            self.parameters.get_warmup_weight(count, step_seconds),
            state[REASON] == 0.0,
            state[EPISODE_COUNT] >= self.parameters.get_frequent_count(self.rate * count, allowance),
        )

    def count_episode(self, state: StateVector, time: float) -> None:
        state[EPISODE_COUNT] += 1.0
        if self.make_context(state, time).is_frequent:
            state[EPISODE_COUNT] *= FREQUENT_HYSTERESIS

    def find_anomaly(
        self,
        state: StateVector,
        context: ChartContext,
        residuals: Residuals,
        clipped: float,
        limit: float,
        frozen_score: float,
    ) -> Finding:
        """Update every chart, and return the anomaly that describes the event best."""
        chart_state, residual = state[CHARTS:], residuals.from_baseline
        evidence = 0.0 if context.is_learning else self.score_recovery(state, residuals, frozen_score)
        value_limit = min(limit, context.get_extreme_limit(chart_state, residual))
        signal = charts.update_value_charts(chart_state, context, residuals, limit)
        shift = charts.update_shift_charts(chart_state, context, clipped)
        spread = charts.update_spread_chart(chart_state, context, residual, limit)
        if limit > 0.0 and signal.score <= 1.0 and int(state[REASON]) not in (SPIKE, DROP):
            signal = shift if shift.score > signal.score else signal
            if context.is_learning and signal.score > 1.0 and abs(residual) > value_limit:
                signal = charts.Signal(SPIKE if residual > 0.0 else DROP, signal.score, residual)
            signal = spread if spread.score > signal.score else signal
        if limit > 0.0 and charts.is_isolated_count(chart_state, self.parameters, residuals):
            signal = charts.Signal(signal.reason, min(signal.score, 1.0), signal.residual)
        if frozen_score > 1.0 >= signal.score:
            signal = charts.Signal(FROZEN, frozen_score, residual)
        return Finding(
            signal.reason if signal.score > 1.0 else NO_REASON,
            signal.score,
            # The floor lets only a value well beyond the limit escalate a shift or a change of spread.
            max(abs(residual), value_limit if signal.reason == SPREAD else 0.5 * value_limit),
            signal.residual * residuals.value_per_residual,
            residuals.expected,
            evidence,
        )

    def score_recovery(self, state: StateVector, residuals: Residuals, frozen_score: float) -> float:
        """Return the event's log likelihood ratio of the baseline against the open episode."""
        reason = int(state[REASON])
        if reason == FROZEN:
            return -inf if frozen_score > 1.0 else inf
        if reason == SPREAD:
            return charts.score_spread_recovery(state[CHARTS:], residuals.from_baseline)
        direction, shift = get_direction(reason), state[EPISODE_LEVEL] - state[BASELINE + LEVEL]
        size = direction * shift * residuals.unit / residuals.value_per_residual
        if is_flapping(state):
            # Departures that come and go, or alternate, are larger than their mean.
            size = max(size, state[ESCALATION_SIZE] / (ESCALATION_FACTOR * ESCALATION_FACTOR))
        return charts.score_level_recovery(state[CHARTS:], direction * residuals.from_baseline, size)

    def track_episode(
        self, state: StateVector, residuals: Residuals, finding: Finding, was_recovering: bool
    ) -> None:
        """Follow the level of an open episode, and continue the baseline's trend."""
        count = state[EPISODE_EVENT_COUNT]
        if count == 0.0:
            is_single = finding.reason in (SPIKE, DROP)
            shifted = state[BASELINE + LEVEL] + finding.deviation / residuals.unit
            state[EPISODE_LEVEL] = residuals.adjusted if is_single else shifted
        elif not was_recovering:
            weight = 1.0 / min(count + 1.0, self.parameters.long_span)
            state[EPISODE_LEVEL] += weight * (residuals.adjusted - state[EPISODE_LEVEL])
        extrapolate_level(state[BASELINE:], self.parameters.level_window)
