"""The state machine that opens, escalates and resolves anomaly episodes, for every alert policy."""

from math import inf, nan

from stream.core.frozen import Frozen, StateVector
from stream.core.schema import StateSchema
from stream.engine.alerts.reasons import DROP, NO_REASON, SPIKE, UNUSUAL, get_direction

ESCALATION_FACTOR = 3.0
"""An alert is critical from this anomaly score up. A warning escalates when its size grows by this factor,
and a critical alert when it grows by the square of it."""

ESCALATION_DISCOUNT = 0.96
"""While an episode is open but far below its peak, the size that escalates it shrinks by this factor per event."""

MIN_RECOVERY_COUNT = 3.0
RECOVERY_EVIDENCE = 7.0
"""An episode resolves at this log likelihood ratio for the baseline, from at least MIN_RECOVERY_COUNT events."""

FLAP_EVENT_COUNT = 10.0
FLAP_FACTOR = 3.0
MAX_RECOVERY_COUNT = 81.0
"""Both are multiplied by FLAP_FACTOR for a lasting change, and again each time that an episode reopens or reverses
within FLAP_EVENT_COUNT events plus that count. After two such flaps, a reversal no longer alerts."""

UNMEASURED_SCORE = 2.0
MIN_CONSTANT_COUNT = 20.0
"""A departure from at least this many equal values has no scale to be measured by, and scores UNMEASURED_SCORE."""

NOT_FIRING, STARTED_FIRING, STILL_FIRING = range(3)

EPISODE_SCHEMA = StateSchema(
    reason=1,
    is_firing=1,
    escalation_size=1,
    recovery_evidence=1,
    recovery_count=1,
    event_count=1,
    start_time=1,
)
"""An episode that `direction` or `min_deviation` excludes is open but not firing, so that its end is no alert.
`event_count` is of the events since the last opening, escalation or resolution."""

REASON, IS_FIRING, ESCALATION_SIZE, RECOVERY, RECOVERY_COUNT, EPISODE_EVENT_COUNT, START_TIME = (
    EPISODE_SCHEMA.get_offsets(*EPISODE_SCHEMA.blocks)
)


class Finding(Frozen):
    """What a policy concludes from one event."""

    reason: int
    score: float
    """Above 1 if the event is anomalous."""

    size: float
    """The size of the departure, in any unit that is constant during an episode."""

    deviation: float
    expected: float
    """The departure and the baseline, in the value's units."""

    recovery_evidence: float
    """In an open episode, the event's log likelihood ratio of the baseline against the incident."""


class AlertResult(Frozen):
    """The effect of one event on its key's episode."""

    score: float
    firing_code: int
    reason: int = NO_REASON
    is_critical: bool = False
    resolved_reason: int = NO_REASON
    is_accepted: bool = False
    """Whether the episode ended because its level became the new baseline."""

    suggests_timezone: bool = False


def _is_reversal(state: StateVector, finding: Finding) -> bool:
    return get_direction(finding.reason) * get_direction(int(state[REASON])) < 0.0


def is_flapping(state: StateVector) -> bool:
    return bool(state[RECOVERY_COUNT] > MIN_RECOVERY_COUNT * FLAP_FACTOR)


class EpisodeStateMachine(Frozen):
    """The user's settings for episodes. Its state is the first part of a policy's."""

    direction: float
    """1 or -1 to alert in only that direction, or 0 for both."""

    min_deviation: float
    min_relative_deviation: float

    accept_seconds: float
    accept_event_count: float
    """An episode is accepted as the new normal once it has lasted both this long and this many events."""

    sparse_accept_seconds: float
    sparse_accept_event_count: float
    """A longer time with fewer events, which accepts it too."""

    untimed_accept_event_count: float
    """Replaces those for events that have no time."""

    @property
    def needs_deviation(self) -> bool:
        return self.min_deviation > 0.0 or self.min_relative_deviation > 0.0

    def get_status(self, state: StateVector) -> AlertResult:
        """Return the result for an event that is not evaluated."""
        firing_code = STILL_FIRING if state[IS_FIRING] != 0.0 else NOT_FIRING
        return AlertResult(nan, firing_code, NO_REASON, False, NO_REASON, False, False)

    def update_episode(self, state: StateVector, finding: Finding, time: float) -> AlertResult:
        """Apply a finding to the episode."""
        open_reason = int(state[REASON])
        firing_reason = open_reason if state[IS_FIRING] != 0.0 else NO_REASON
        state[EPISODE_EVENT_COUNT] += 1.0
        if finding.reason != NO_REASON and self.changes_episode(state, finding):
            return self.open_episode(state, finding, time, firing_reason)
        if open_reason != NO_REASON:
            evidence = min(finding.recovery_evidence * MIN_RECOVERY_COUNT / RECOVERY_EVIDENCE, 1.0)
            evidence = -inf if finding.reason in (SPIKE, DROP) else max(evidence, -MIN_RECOVERY_COUNT)
            state[RECOVERY] = max(state[RECOVERY] + evidence, 0.0)
            if state[RECOVERY] == 0.0 and not is_flapping(state):
                floor = min(state[ESCALATION_SIZE], ESCALATION_FACTOR * ESCALATION_FACTOR * finding.size)
                state[ESCALATION_SIZE] = max(ESCALATION_DISCOUNT * state[ESCALATION_SIZE], floor)
            has_recovered = state[RECOVERY] >= state[RECOVERY_COUNT]
            if has_recovered or (evidence <= 0.0 and self.is_due_for_acceptance(state, time)):
                state[REASON] = state[IS_FIRING] = state[EPISODE_EVENT_COUNT] = 0.0
                return AlertResult(
                    finding.score, NOT_FIRING, NO_REASON, False, firing_reason, not has_recovered, False
                )
        firing_code = NOT_FIRING if firing_reason == NO_REASON else STILL_FIRING
        return AlertResult(finding.score, firing_code, NO_REASON, False, NO_REASON, False, False)

    def is_selected(self, finding: Finding) -> bool:
        """Whether `direction` and `min_deviation` let the finding alert."""
        if self.direction != 0.0 and get_direction(finding.reason) != self.direction:
            return False
        threshold = max(self.min_deviation, self.min_relative_deviation * abs(finding.expected))
        return not abs(finding.deviation) < threshold

    def changes_episode(self, state: StateVector, finding: Finding) -> bool:
        """Whether an anomalous finding opens an episode, escalates it or reverses it."""
        if state[REASON] == 0.0 or (state[IS_FIRING] == 0.0 and self.is_selected(finding)):
            return True
        if finding.reason not in (SPIKE, DROP, UNUSUAL):
            return False
        if _is_reversal(state, finding) and not is_flapping(state):
            return True
        is_much_worse: bool = finding.size > state[ESCALATION_SIZE]
        return is_much_worse and self.is_selected(finding)

    def open_episode(
        self, state: StateVector, finding: Finding, time: float, firing_reason: int
    ) -> AlertResult:
        """Open an episode, in place of any that is open. The time until acceptance starts again."""
        is_selected = self.is_selected(finding)
        count, min_escalation_size = state[RECOVERY_COUNT], 0.0
        if state[REASON] == 0.0 or _is_reversal(state, finding):
            is_flap = state[EPISODE_EVENT_COUNT] < FLAP_EVENT_COUNT + count
            count = min(FLAP_FACTOR * count, MAX_RECOVERY_COUNT) if is_flap else 0.0
            min_escalation_size = state[ESCALATION_SIZE] if is_flap and state[IS_FIRING] != 0.0 else 0.0
        is_lasting = finding.reason not in (SPIKE, DROP, UNUSUAL)
        state[RECOVERY_COUNT] = max(count, MIN_RECOVERY_COUNT * (FLAP_FACTOR if is_lasting else 1.0))
        state[REASON], state[IS_FIRING] = float(finding.reason), 1.0 if is_selected else 0.0
        is_same_reason = finding.reason == firing_reason
        is_critical = is_same_reason or finding.score >= ESCALATION_FACTOR
        factor = ESCALATION_FACTOR * ESCALATION_FACTOR if is_critical else ESCALATION_FACTOR
        state[ESCALATION_SIZE] = max(factor * finding.size, min_escalation_size)
        state[START_TIME] = time if time == time else 0.0
        state[RECOVERY] = state[EPISODE_EVENT_COUNT] = 0.0
        if not is_selected:
            return AlertResult(finding.score, NOT_FIRING, NO_REASON, False, firing_reason, False, False)
        return AlertResult(
            finding.score,
            STARTED_FIRING if firing_reason == NO_REASON else STILL_FIRING,
            finding.reason,
            is_critical,
            NO_REASON if is_same_reason else firing_reason,
            False,
            False,
        )

    def is_due_for_acceptance(self, state: StateVector, time: float) -> bool:
        event_count: float = state[EPISODE_EVENT_COUNT]
        if time != time:
            return event_count >= self.untimed_accept_event_count
        duration: float = time - state[START_TIME]
        if duration >= self.sparse_accept_seconds and event_count >= self.sparse_accept_event_count:
            return True
        return duration >= self.accept_seconds and event_count >= self.accept_event_count
