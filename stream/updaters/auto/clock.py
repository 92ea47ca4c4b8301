"""The sampling step, and the time since the latest update.

Until an event has a time, the clock counts events, and the step is 1.
"""

from stream.core.frozen import StateVector
from stream.core.schema import StateSchema

SCHEMA = StateSchema(
    has_time=1, latest_time=1, update_time=1, modal_gap=1, modal_votes=1, mean_gap=1, gap_count=1
)
HAS_TIME, LATEST_TIME, UPDATE_TIME = SCHEMA.get_offsets("has_time", "latest_time", "update_time")
MODAL_GAP, MODAL_VOTES, MEAN_GAP, GAP_COUNT = SCHEMA.get_offsets(
    "modal_gap", "modal_votes", "mean_gap", "gap_count"
)

GAP_TOLERANCE = 0.12
"""Gaps within this relative distance count as equal, which covers the lengths of months."""

MIN_VOTES, MAX_VOTES, MIN_VOTE_SHARE = 3.0, 20.0, 0.3
GAP_WINDOW = 500.0
MAX_GAP_RATIO = 10.0
"""A gap enters the mean as at most this multiple of it, so that an outage does not change the step."""

MAX_STEPS = 1e9
SIMULTANEOUS_STEPS = 0.1
"""A simultaneous or late event counts as this far after the latest."""


def is_regular(state: StateVector) -> bool:
    """Return whether most recent gaps have been equal."""
    result: bool = state[MODAL_VOTES] >= min(MIN_VOTES, MIN_VOTE_SHARE * state[GAP_COUNT])
    return result


def get_step(state: StateVector) -> float:
    """Return the typical gap between events: the modal gap if sampling is regular, and otherwise the mean."""
    if state[GAP_COUNT] == 0.0:
        return 1.0
    step: float = state[MODAL_GAP] if is_regular(state) else state[MEAN_GAP]
    return step


def get_due_time(state: StateVector) -> float:
    """Return the time at which the next event is expected."""
    latest_time: float = state[LATEST_TIME]
    return latest_time + get_step(state)


def count_steps(state: StateVector, time: float) -> float:
    """Return the number of steps from the latest update to `time`, or 1 while the step is unknown."""
    if state[HAS_TIME] != 0.0 and state[GAP_COUNT] == 0.0:
        return 1.0
    steps: float = (time - state[UPDATE_TIME]) / get_step(state)
    return min(steps, MAX_STEPS) if steps > 0.0 else SIMULTANEOUS_STEPS


def observe_time(state: StateVector, time: float) -> None:
    """Move the clock to an event's `time`, or by one step if that is NaN. It never moves backwards."""
    if time != time:
        state[LATEST_TIME] = get_due_time(state)
    elif state[HAS_TIME] == 0.0:
        state[HAS_TIME], state[LATEST_TIME], state[UPDATE_TIME] = 1.0, time, time
    elif time > state[LATEST_TIME]:
        _observe_gap(state, time - state[LATEST_TIME])
        state[LATEST_TIME] = time


def _observe_gap(state: StateVector, gap: float) -> None:
    """Update the mean gap, and the modal gap by Boyer and Moore's majority vote."""
    state[GAP_COUNT] = count = min(state[GAP_COUNT] + 1.0, GAP_WINDOW)
    limited_gap = gap if count == 1.0 else min(gap, MAX_GAP_RATIO * state[MEAN_GAP])
    state[MEAN_GAP] += (limited_gap - state[MEAN_GAP]) / count
    if abs(gap - state[MODAL_GAP]) <= GAP_TOLERANCE * state[MODAL_GAP]:
        state[MODAL_VOTES] = min(state[MODAL_VOTES] + 1.0, MAX_VOTES)
        state[MODAL_GAP] += (gap - state[MODAL_GAP]) / state[MODAL_VOTES]
    elif state[MODAL_VOTES] >= 1.0:
        state[MODAL_VOTES] -= 1.0
    else:
        state[MODAL_GAP], state[MODAL_VOTES] = gap, 1.0
