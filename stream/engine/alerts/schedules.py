"""Patterns in time that no residual shows: a frozen value, and a schedule that daylight saving has moved."""

from stream.core.frozen import StateVector
from stream.core.schema import StateSchema

SCHEDULE_SCHEMA = StateSchema(
    run_value=1, run_length=1, longest_run_length=1, preceding_count=1, first_alert_time=1
)
RUN_VALUE, RUN_LENGTH, LONGEST_RUN_LENGTH, PRECEDING_COUNT, FIRST_ALERT_TIME = SCHEDULE_SCHEMA.get_offsets(
    *SCHEDULE_SCHEMA.blocks
)

MIN_FROZEN_COUNT = 10.0
FROZEN_RUN_RATIO = 4.0
"""A run of equal values is frozen beyond MIN_FROZEN_COUNT plus this multiple of the longest earlier run."""

MIN_PRECEDING_COUNT = 50.0
"""A run is never frozen unless this many events preceded it, which show how long runs usually are."""

RUN_MEMORY = 10_000.0

HOUR, DAY = 3600.0, 86_400.0

DAYLIGHT_SAVING_ADVICE = (
    "The daily pattern moved on a date when clocks change. If the data follow local time, "
    "set timezone, such as Europe/Paris, so that daylight saving raises no alerts."
)


def score_frozen_run(state: StateVector, value: float) -> float:
    """Follow the run of equal values, and return its length relative to the length at which it is frozen."""
    limit = MIN_FROZEN_COUNT + FROZEN_RUN_RATIO * state[LONGEST_RUN_LENGTH]
    has_history = state[PRECEDING_COUNT] >= MIN_PRECEDING_COUNT
    if value == state[RUN_VALUE] and state[RUN_LENGTH] > 0.0:
        state[RUN_LENGTH] += 1.0
        score: float = state[RUN_LENGTH] / limit if has_history else 0.0
        return score
    # A frozen run counts only as a run of half the limit, so that the next one alerts too.
    length = state[RUN_LENGTH] if state[RUN_LENGTH] <= limit or not has_history else 0.5 * limit
    state[LONGEST_RUN_LENGTH] = max(state[LONGEST_RUN_LENGTH] * (1.0 - 1.0 / RUN_MEMORY), length)
    state[PRECEDING_COUNT] += state[RUN_LENGTH]
    state[RUN_VALUE], state[RUN_LENGTH] = value, 1.0
    return 0.0


def accept_run(state: StateVector) -> None:
    """Make the current run normal, however long it continues."""
    if state[RUN_LENGTH] > MIN_FROZEN_COUNT:
        state[PRECEDING_COUNT] = 0.0


def is_daylight_saving_pattern(state: StateVector, time: float, first_time: float) -> bool:
    """Record an alert, and return whether it repeats one from a day earlier, just after clocks change.

    Clocks change on Sundays, from 8 March to 7 April and from 1 October to 7 November. A key under a week old is
    still learning its schedule, so its alerts do not count.
    """
    if not time - first_time > 7.0 * DAY:
        return False
    elapsed = time - state[FIRST_ALERT_TIME]
    if abs(elapsed - DAY) < 0.25 * HOUR:
        return True
    day_of_year, days_since_sunday = time / DAY % 365.2425, (time / DAY + 4.0) % 7.0
    is_season = 65.0 < day_of_year < 100.0 or 272.0 < day_of_year < 314.0
    if elapsed > DAY and is_season and days_since_sunday < 2.0:
        state[FIRST_ALERT_TIME] = time
    return False
