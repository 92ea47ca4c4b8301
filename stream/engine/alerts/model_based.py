"""The alert policy of exact models, whose false alert rate holds as far as the predictive is calibrated."""

from math import exp, inf, log, nan, sqrt
from typing import Any

from numpy.typing import NDArray

from stream.core.event import Event
from stream.core.frozen import Frozen, StateVector
from stream.core.schema import StateSchema
from stream.engine.alerts.cusum import (
    CUSUM_SCHEMA,
    CUSUM_UP,
    SHIFT_ODDS_RATIO,
    classify_change,
    get_likelihood_ratio,
    get_two_sided_tail,
    update_cusum,
    update_cusums,
)
from stream.engine.alerts.episodes import (
    EPISODE_EVENT_COUNT,
    EPISODE_SCHEMA,
    MIN_CONSTANT_COUNT,
    NOT_FIRING,
    REASON,
    RECOVERY,
    UNMEASURED_SCORE,
    AlertResult,
    EpisodeStateMachine,
    Finding,
)
from stream.engine.alerts.reasons import DROP, NO_REASON, PATTERN, SPIKE, SPREAD, UNUSUAL, get_direction
from stream.updaters.wrapper import fill_zeros, get_log_score

POLICY_SCHEMA = StateSchema(
    episode=EPISODE_SCHEMA,
    **CUSUM_SCHEMA.blocks,
    run_value=1,
    run_length=1,
    mean_surprisal=1,
    mean_deviation=1,
    warmup_remaining=1,
    baseline_advantage=1,
    baseline_offset=1,
)
"""The blocks before the baseline's state, which is in use while `baseline_advantage` is positive."""

CUSUMS, RUN_VALUE, RUN_LENGTH, MEAN_SURPRISAL, MEAN_DEVIATION = POLICY_SCHEMA.get_offsets(
    "cusum_up", "run_value", "run_length", "mean_surprisal", "mean_deviation"
)
WARMUP_REMAINING, BASELINE_ADVANTAGE, BASELINE_OFFSET = POLICY_SCHEMA.get_offsets(
    "warmup_remaining", "baseline_advantage", "baseline_offset"
)
BASELINE = POLICY_SCHEMA.size

AVERAGING_COUNT = 20.0
"""The span of the running means, and the number of events from which a new baseline is learnt before it alerts."""

MAX_BASELINE_ADVANTAGE = 6.0
BASELINE_COST = 0.01
"""`baseline_advantage` is the baseline's cumulative log score over the model's, less BASELINE_COST per event, and at
most MAX_BASELINE_ADVANTAGE. The baseline is discarded when it reaches 0."""

MAX_SURPRISAL = 8.0
"""Bounds the odds ratio of the recovery test, so that a value within about 2 sd always counts as recovered."""

SHIFT_SIZE = 0.5
"""The size of a lasting change, on the scale of the anomaly score of a single value."""


class ModelBasedPolicy(Frozen):
    """Tests each number against both tails of the predictive, and runs three CUSUM tests for a lasting change.

    A quarter of `rate` goes to each tail, and the CUSUM tests use about the rest. The model learns every event,
    so when an episode opens the policy copies the model's state from before it. Events are compared with that
    baseline, which skips the episode's events, until the model predicts as well again.
    """

    episodes: EpisodeStateMachine
    rate: float
    log_rate: float
    log_tail_limit: float
    """The log tail probability below which a single value alerts."""

    baseline_model: Any

    @property
    def state_schema(self) -> StateSchema:
        return StateSchema(**POLICY_SCHEMA.blocks, baseline=self.baseline_model.state_schema)

    @property
    def state_size(self) -> int:
        size: int = BASELINE + self.baseline_model.state_size
        return size

    def migrate_v1_state(self, blocks: dict[str, NDArray[Any]], state: StateVector) -> None:
        """A change that was already reported must not alert again."""
        if blocks["is_changing"][0] or blocks["cooldown_remaining"][0]:
            state[WARMUP_REMAINING] = AVERAGING_COUNT

    def prepare_event(
        self, state: StateVector, model: Any, model_state: StateVector, event: Event, log_tail: float
    ) -> float:
        """Copy the baseline before the model learns an event that may open an episode."""
        if state[BASELINE_ADVANTAGE] > 0.0:
            # A season has a separate state for each slot.
            needs_copy = model.get_baseline_offset(model_state) != state[BASELINE_OFFSET]
        else:
            limit = 1.0 / (SHIFT_ODDS_RATIO * self.rate)
            needs_copy = not (
                log_tail > self.log_rate
                and state[CUSUMS] < limit
                and state[CUSUMS + 1] < limit
                and state[CUSUMS + 2] < limit
            )
        if needs_copy:
            offset = model.get_baseline_offset(model_state)
            state[BASELINE_OFFSET] = float(offset)
            for index in range(self.baseline_model.state_size):
                state[BASELINE + index] = model_state[offset + index]
        return 0.0

    def evaluate_event(
        self, state: StateVector, event: Event, context: float, predictive: Any, tails: tuple[float, float]
    ) -> AlertResult:
        uses_baseline = state[BASELINE_ADVANTAGE] > 0.0
        if uses_baseline:
            self.baseline_model.advance_time(state[BASELINE:], event.time)
            baseline = self.baseline_model.get_predictive(state[BASELINE:], event)
            finding = self.find_anomaly(state, event, baseline, get_log_tails(baseline, event))
            advantage = get_log_score(baseline, event) - get_log_score(predictive, event)
        else:
            finding = self.find_anomaly(state, event, predictive, tails)
            advantage = nan
            if finding.reason == NO_REASON:
                return AlertResult(finding.score, NOT_FIRING, NO_REASON, False, NO_REASON, False, False)
            finding = self.measure_against_baseline(state, event, finding)
        was_open = state[REASON] != 0.0
        result = self.episodes.update_episode(state, finding, event.time)
        if state[REASON] != 0.0:
            state[BASELINE_ADVANTAGE] = MAX_BASELINE_ADVANTAGE
            if state[EPISODE_EVENT_COUNT] == 0.0:
                state[MEAN_SURPRISAL] = min(-self.log_rate * finding.size * finding.size, MAX_SURPRISAL)
        elif was_open:
            fill_zeros(state, CUSUMS, 3)
            state[MEAN_DEVIATION] = 0.0
            if result.is_accepted:
                fill_zeros(state, BASELINE, self.baseline_model.state_size)
                self.baseline_model.initialize_state(state[BASELINE : self.state_size])
                state[WARMUP_REMAINING], state[RUN_LENGTH] = AVERAGING_COUNT, 0.0
        else:
            self.update_baseline(state, event, advantage)
        return result

    def measure_against_baseline(self, state: StateVector, event: Event, finding: Finding) -> Finding:
        """Score an opening event as later ones will be, since a mixture's predictive has heavier tails."""
        if finding.reason not in (SPIKE, DROP):
            return finding
        log_lower, log_upper = get_log_tails(
            self.baseline_model.get_predictive(state[BASELINE:], event), event
        )
        if log_upper != log_upper:
            return finding
        score = max(finding.score, self.score_value(min(log_lower, log_upper)))
        return Finding(finding.reason, score, score, finding.deviation, finding.expected, 0.0)

    def update_baseline(self, state: StateVector, event: Event, advantage: float) -> None:
        """Learn an event outside any episode, and discard the baseline once the model has caught up."""
        self.baseline_model.update_state(state[BASELINE : self.state_size], event)
        if advantage == advantage and state[WARMUP_REMAINING] == 0.0:
            total = state[BASELINE_ADVANTAGE] + max(advantage, -1.0) - BASELINE_COST
            state[BASELINE_ADVANTAGE] = max(0.0, min(total, MAX_BASELINE_ADVANTAGE))

    def find_anomaly(
        self, state: StateVector, event: Event, predictive: Any, tails: tuple[float, float]
    ) -> Finding:
        log_lower, log_upper = tails
        if log_upper != log_upper:
            return self.test_constant_run(state, event.value)
        lower, upper = exp(log_lower), exp(log_upper)
        cusum = update_cusums(state[CUSUMS:], lower, upper, 2.0 / self.rate)
        value_score = self.score_value(log_lower if log_lower < log_upper else log_upper)
        expected = deviation = nan
        if self.episodes.needs_deviation:
            expected = predictive.mean if abs(predictive.mean) < inf else predictive.quantile(0.5)
            deviation = event.value - expected
            state[MEAN_DEVIATION] += (deviation - state[MEAN_DEVIATION]) / AVERAGING_COUNT
        reason = NO_REASON
        if value_score > 1.0:
            reason = SPIKE if upper < lower else DROP
        elif cusum * self.rate > 1.0:
            reason = classify_change(state[CUSUMS:])
            deviation = deviation if reason == SPREAD else state[MEAN_DEVIATION]
        recovery_evidence = 0.0
        if state[REASON] != 0.0:
            direction = get_direction(int(state[REASON]))
            tail = (
                get_two_sided_tail(lower, upper) if direction == 0.0 else upper if direction > 0.0 else lower
            )
            exclusive_tail = tail if direction == 0.0 else 1.0 - (lower if direction > 0.0 else upper)
            recovery_evidence = self.test_recovery(state, tail, exclusive_tail)
        return self.make_finding(state, reason, value_score, cusum, deviation, expected, recovery_evidence)

    def score_value(self, log_tail: float) -> float:
        """Return about the ratio of a value's z-score to the threshold's."""
        ratio = log_tail / self.log_tail_limit
        return 0.0 if ratio <= 0.0 else 1e6 if ratio > 1e12 else sqrt(ratio)

    def make_finding(
        self,
        state: StateVector,
        reason: int,
        value_score: float,
        cusum: float,
        deviation: float,
        expected: float,
        recovery_evidence: float,
    ) -> Finding:
        cusum_score = sqrt(log(cusum) / -self.log_rate)
        score = cusum_score if cusum_score > value_score else value_score
        if state[WARMUP_REMAINING] > 0.0:
            # The warm-up is prolonged while the CUSUM tests still see the change that preceded it.
            if cusum * self.rate <= 1.0 or state[BASELINE_ADVANTAGE] > 0.0:
                state[WARMUP_REMAINING] -= 1.0
            reason = NO_REASON
        size = value_score if value_score > 1.0 else SHIFT_SIZE
        return Finding(reason, score, size, deviation, expected, recovery_evidence)

    def test_recovery(self, state: StateVector, inclusive_tail: float, exclusive_tail: float) -> float:
        """Return the log likelihood ratio of the baseline against an incident of the episode's mean size."""
        odds_ratio = max(exp(state[MEAN_SURPRISAL] - 1.0), SHIFT_ODDS_RATIO)
        surprisal = -log(max(inclusive_tail, exp(-MAX_SURPRISAL)))
        count = min(state[EPISODE_EVENT_COUNT] + 2.0, AVERAGING_COUNT)
        if state[RECOVERY] == 0.0:
            state[MEAN_SURPRISAL] += (surprisal - state[MEAN_SURPRISAL]) / count
        return -log(get_likelihood_ratio(inclusive_tail, exclusive_tail, odds_ratio))

    def test_constant_run(self, state: StateVector, value: float) -> Finding:
        """While the predictive is improper, only a departure from a long run of equal values is anomalous."""
        constant = state[RUN_VALUE]
        if value == constant:
            state[RUN_LENGTH] += 1.0
            state[WARMUP_REMAINING] = max(state[WARMUP_REMAINING] - 1.0, 0.0)
            return Finding(NO_REASON, nan, 0.0, 0.0, constant, inf)
        if state[RUN_LENGTH] < MIN_CONSTANT_COUNT:
            state[RUN_VALUE], state[RUN_LENGTH] = value, 1.0
            return Finding(NO_REASON, nan, 0.0, 0.0, constant, inf)
        deviation = value - constant
        reason = SPIKE if deviation > 0.0 else DROP
        return Finding(reason, UNMEASURED_SCORE, abs(deviation), deviation, constant, -inf)


class UnorderedModelBasedPolicy(ModelBasedPolicy):
    """The policy for labels and vectors, whose outcomes are ordered only by their probability."""

    def find_anomaly(
        self, state: StateVector, event: Event, predictive: Any, tails: tuple[float, float]
    ) -> Finding:
        log_lower, log_upper = tails
        if log_upper != log_upper:
            return Finding(NO_REASON, nan, 0.0, nan, nan, 0.0)
        tail, exclusive_tail = exp(log_upper), 1.0 - exp(log_lower)
        cusum = update_cusum(state[CUSUMS + CUSUM_UP], tail, exclusive_tail, 2.0 / self.rate)
        state[CUSUMS + CUSUM_UP] = cusum
        value_score = self.score_value(log_upper)
        reason = UNUSUAL if value_score > 1.0 else PATTERN if cusum * self.rate > 1.0 else NO_REASON
        recovery_evidence = self.test_recovery(state, tail, exclusive_tail) if state[REASON] != 0.0 else 0.0
        return self.make_finding(state, reason, value_score, cusum, nan, nan, recovery_evidence)


def get_log_tails(predictive: Any, event: Event) -> tuple[float, float]:
    """Return the log tail probabilities of an event. A censored value is never too low."""
    log_lower, log_upper = predictive.log_tails(event.value)
    return 0.0 if event.censored and log_upper == log_upper else log_lower, log_upper
