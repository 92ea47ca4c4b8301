"""The processing of one event, which every front end shares."""

from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.core.calendar import SECONDS_PER_DAY
from stream.core.distribution import compute_surprise
from stream.core.event import Event
from stream.core.frozen import Frozen, StateVector
from stream.core.schema import StateSchema
from stream.engine.alerts.calibration import CALIBRATION_STATE_SIZE, update_calibration
from stream.engine.alerts.episodes import AlertResult
from stream.engine.alerts.mutes import MuteSchedule
from stream.engine.watermark import LONG_JUMP_SECONDS, get_confirmed_time, get_present_time

KEY_HEADER_SCHEMA = StateSchema(event_count=1, log_evidence=1, latest_time=1, typical_gap=1, gap_votes=1)
"""The start of each key's state vector."""

KEY_EVENT_COUNT, KEY_LOG_EVIDENCE, KEY_LATEST_TIME = KEY_HEADER_SCHEMA.get_offsets(
    "event_count", "log_evidence", "latest_time"
)
KEY_TYPICAL_GAP, KEY_GAP_VOTES = KEY_HEADER_SCHEMA.get_offsets("typical_gap", "gap_votes")
KEY_HEADER_SIZE = KEY_HEADER_SCHEMA.size

KEY_ACTIVITY_SCHEMA = StateSchema(last_seen_time=1, firing_rules=1)
"""A second vector for each key, kept only under rules, expiry or silence. `firing_rules` is a bitmask."""

LAST_SEEN_TIME, FIRING_RULES = KEY_ACTIVITY_SCHEMA.get_offsets(*KEY_ACTIVITY_SCHEMA.blocks)
KEY_ACTIVITY_SIZE = KEY_ACTIVITY_SCHEMA.size

GLOBAL_COUNTERS_SCHEMA = StateSchema(
    calibration=CALIBRATION_STATE_SIZE,
    event_count=1,
    unscored_count=1,
    late_count=1,
    alert_count=1,
    expired_count=1,
    key_limit_rejection_count=1,
    discarded_count=1,
    daylight_saving_count=1,
    watermark=1,
    previous_time=1,  # of the last event that had a time
    input_watermark=1,  # the same two for the input of `counter` and `bucket`
    input_previous_time=1,
)
"""The vector that all keys share."""

EVENT_COUNT, UNSCORED_COUNT, LATE_COUNT, ALERT_COUNT, EXPIRED_COUNT, KEY_LIMIT_REJECTION_COUNT = (
    GLOBAL_COUNTERS_SCHEMA.get_offsets(
        "event_count",
        "unscored_count",
        "late_count",
        "alert_count",
        "expired_count",
        "key_limit_rejection_count",
    )
)
DISCARDED_COUNT, DAYLIGHT_SAVING_COUNT = GLOBAL_COUNTERS_SCHEMA.get_offsets(
    "discarded_count", "daylight_saving_count"
)
WATERMARK, PREVIOUS_TIME, INPUT_WATERMARK, INPUT_PREVIOUS_TIME = GLOBAL_COUNTERS_SCHEMA.get_offsets(
    "watermark", "previous_time", "input_watermark", "input_previous_time"
)

FEBRUARY_SECONDS = 28.0 * SECONDS_PER_DAY

ADDITIVE_COUNTERS = slice(WATERMARK)
"""The counters that are sums over events. The rest are times."""


def create_global_counters() -> NDArray[np.float64]:
    counters = np.zeros(GLOBAL_COUNTERS_SCHEMA.size)
    counters[[WATERMARK, PREVIOUS_TIME, INPUT_WATERMARK, INPUT_PREVIOUS_TIME]] = -inf
    return counters


def _update_typical_gap(state: StateVector, gap: float) -> None:
    """Follow the gap that most events have or, failing one, a moving mean. Forecasts take it as their step."""
    typical_gap = state[KEY_TYPICAL_GAP]
    if not 0.0 < gap < inf:
        return
    if gap == FEBRUARY_SECONDS and gap < typical_gap <= 1.12 * gap:
        return  # monthly events, which a step of 28 days would make 4-weekly
    if typical_gap == 0.0 or abs(gap - typical_gap) <= 0.12 * typical_gap:
        state[KEY_TYPICAL_GAP], state[KEY_GAP_VOTES] = gap, min(state[KEY_GAP_VOTES] + 1.0, 20.0)
    elif state[KEY_GAP_VOTES] > 0.0:
        state[KEY_GAP_VOTES] -= 1.0
    else:
        state[KEY_TYPICAL_GAP] += 0.25 * (gap - typical_gap)


def _remove_weight(event: Event) -> Event:
    return Event(
        event.value,
        0.0,
        event.time,
        event.trials,
        event.exposure,
        event.sd,
        event.censored,
        event.features,
        True,
    )


class EventProcessor(Frozen):
    """A model with its alert policy and rules."""

    model: Any
    policy: Any
    rules: Any
    mutes: MuteSchedule
    rules_offset: int
    model_offset: int
    """The offsets of those parts of a key's state vector."""

    silence: float
    expire: float
    max_watermark_step: float
    counts_muted_events: bool
    """Whether the model has a season of a number of events, whose phase a muted event must advance."""

    computes_scores: bool = True
    evaluates_alerts: bool = True
    """False only if nothing will ever read the scores, or the surprises and alerts."""

    @property
    def state_schema(self) -> StateSchema:
        """The layout of a key's state vector."""
        return StateSchema(
            header=KEY_HEADER_SCHEMA,
            alert_policy=self.policy.state_schema,
            rules=self.rules.state_schema,
            model=self.model.state_schema,
        )

    def initialize_key(self, state: StateVector) -> None:
        """Initialize a new key's state vector, which is zeros."""
        state[KEY_LATEST_TIME] = -inf
        self.model.initialize_state(state[self.model_offset :])

    def process_event(
        self,
        state: StateVector,
        model_state: StateVector,
        counters: StateVector,
        event: Event,
        predictive: Any,
    ) -> tuple[float, float, AlertResult]:
        """Score a valid event and learn from it. Returns its log score, its surprise and its effect on alerts.

        `model_state` is the model's part of `state`, advanced to the event's time, and `predictive` is made from it.
        """
        value = event.value
        log_score = log_lower = log_upper = surprise = nan
        if self.evaluates_alerts or event.censored:
            log_lower, log_upper = predictive.log_tails(value)
        if event.censored:
            log_score = log_upper
            log_lower = 0.0 if log_upper == log_upper else nan
        elif self.computes_scores:
            log_score = predictive.log_density(value)

        is_muted = self.is_muted(event)
        if self.evaluates_alerts:
            policy_state, log_tail = (
                state[KEY_HEADER_SIZE:],
                log_lower if log_lower < log_upper else log_upper,
            )
            context = self.policy.prepare_event(policy_state, self.model, model_state, event, log_tail)

        # A user's updater may still reject the event here, so nothing that matters is written before this.
        if not is_muted or self.counts_muted_events:
            self.model.update_state(model_state, _remove_weight(event) if is_muted else event)

        state[KEY_EVENT_COUNT] += 1.0
        counters[EVENT_COUNT] += 1.0
        if abs(log_score) < inf:
            state[KEY_LOG_EVIDENCE] += log_score
        else:
            counters[UNSCORED_COUNT] += 1.0
        time = event.time
        if time == time:
            watermark = self.advance_watermark(counters, time)
            if time < state[KEY_LATEST_TIME] < watermark + LONG_JUMP_SECONDS:
                counters[LATE_COUNT] += 1.0
            else:
                _update_typical_gap(state, time - state[KEY_LATEST_TIME])
                state[KEY_LATEST_TIME] = time
        if self.evaluates_alerts:
            surprise = compute_surprise(log_lower, log_upper, predictive.ordered)
        if is_muted or not self.evaluates_alerts:
            return log_score, surprise, self.get_alert_status(state)
        update_calibration(counters, log_lower, log_upper, predictive.discrete)
        result = self.policy.evaluate_event(policy_state, event, context, predictive, (log_lower, log_upper))
        if result.reason:
            counters[ALERT_COUNT] += 1.0
            counters[DAYLIGHT_SAVING_COUNT] += 1.0 if result.suggests_timezone else 0.0
        return log_score, surprise, result

    def is_muted(self, event: Event) -> bool:
        return event.muted or (event.time >= self.mutes.starts[0] and self.mutes.contains(event.time))

    def get_alert_status(self, state: StateVector) -> AlertResult:
        """Whether the key has an anomaly that is firing."""
        result: AlertResult = self.policy.episodes.get_status(state[KEY_HEADER_SIZE:])
        return result

    def advance_watermark(self, counters: StateVector, time: float) -> float:
        """Apply a valid event's time, which is not NaN, and return the new watermark."""
        watermark = counters[WATERMARK] = self.get_next_watermark(counters, time)
        counters[PREVIOUS_TIME] = time
        return watermark

    def get_next_watermark(self, counters: StateVector, time: float) -> float:
        """The watermark after an event at `time`, which is not NaN."""
        watermark: float = counters[WATERMARK]
        confirmed_time = get_confirmed_time(time, counters[PREVIOUS_TIME], self.max_watermark_step)
        return confirmed_time if confirmed_time > watermark else watermark

    def get_changepoint(self, state: StateVector) -> float:
        """The `n` of the first event of the regime that the last update declared, or NaN."""
        regime_length = self.model.get_new_regime_length(state[self.model_offset :])
        return state[KEY_EVENT_COUNT] - regime_length + 1.0 if regime_length else nan

    def reset_if_expired(
        self, state: StateVector, activity: StateVector, counters: StateVector, time: float
    ) -> None:
        """Reinitialize a key that has expired, so that results do not depend on when its slot is released."""
        now = max(self.get_next_watermark(counters, time), time) if time == time else counters[WATERMARK]
        if state[KEY_EVENT_COUNT] > 0.0 and -inf < activity[LAST_SEEN_TIME] < now - self.expire:
            counters[EXPIRED_COUNT] += 1.0
            activity[FIRING_RULES] = 0.0
            for index in range(len(state)):
                state[index] = 0.0
            self.initialize_key(state)

    def ends_silence(self, activity: StateVector, counters: StateVector, time: float) -> bool:
        """Whether the event that was just processed is the first of its key since a silence alert."""
        if self.silence == inf:
            return False
        cutoff = self.mutes.get_silence_cutoff(get_present_time(counters[WATERMARK], time), self.silence)
        was_silent: bool = -inf < activity[LAST_SEEN_TIME] < cutoff
        return was_silent

    def update_activity(
        self,
        state: StateVector,
        activity: StateVector,
        counters: StateVector,
        event: Event,
        has_alerted: bool,
    ) -> tuple[int, int]:
        """Record that the key was seen, and return bitmasks of the rules that fired and that resolved."""
        activity[LAST_SEEN_TIME] = max(counters[WATERMARK], counters[PREVIOUS_TIME])
        if self.is_muted(event):
            return 0, 0
        was_firing = int(activity[FIRING_RULES])
        is_firing = self.rules.evaluate_rules(
            state[self.rules_offset :], self.model, state[self.model_offset :], event, was_firing
        )
        activity[FIRING_RULES] = float(is_firing)
        if is_firing & ~was_firing and not has_alerted:
            counters[ALERT_COUNT] += 1.0
        return is_firing & ~was_firing, was_firing & ~is_firing
