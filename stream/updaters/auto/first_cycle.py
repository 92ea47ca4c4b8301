"""Removes from a profile's first cycle what no earlier cycle could refute: a trend, a step or an incident."""

from stream.core.frozen import StateVector
from stream.updaters.auto.slots import (
    BASELINE,
    BASELINE_SLOPE,
    ERROR_VARIANCE,
    FILLED_COUNT,
    SLOT_COUNT,
    SLOT_SUM,
    SMALLEST_SLOT,
    VISIT_INDEX,
    VISIT_WEIGHT,
    get_radius,
    get_slot_offset,
    move_slot,
    remove_trend,
)

FIRST_CYCLE_DEVIATIONS, MIN_CLIPPED_SLOT_COUNT, CLIPPING_PASS_COUNT = 4.0, 48, 8
MIN_RISE_RATIO = 5.0
"""The level has changed in a first cycle if its ends are this many times further apart than adjacent slots."""

STEP_TOLERANCE = 1 / 3
"""That change was a step, not a trend, if two nearby slots differ by as much, to within this share."""


def close_first_cycle(state: StateVector) -> None:
    """Centre the baseline on the slots, and take their variance as the first error variance."""
    latest_slot = (int(state[VISIT_INDEX]) - (1 if state[VISIT_WEIGHT] > 0.0 else 0)) % int(state[SLOT_COUNT])
    rise = _estimate_first_rise(state, latest_slot)
    if rise != 0.0 and not _remove_step(state, latest_slot, rise):
        remove_trend(state, latest_slot, rise)
        state[BASELINE_SLOPE] = rise / state[FILLED_COUNT]
    for _ in range(CLIPPING_PASS_COUNT if state[SLOT_COUNT] >= MIN_CLIPPED_SLOT_COUNT else 0):
        _clip_slots(state)
    mean, total = state[SLOT_SUM] / state[FILLED_COUNT], 0.0
    for slot in range(int(state[SLOT_COUNT])):
        value = state[get_slot_offset(slot)]
        if value != 0.0:
            total += (value - mean) * (value - mean)
    state[BASELINE] += mean
    state[ERROR_VARIANCE] = total / state[FILLED_COUNT]


def _estimate_first_rise(state: StateVector, latest_slot: int) -> float:
    """Return the rise over the first cycle. A cycle ends where it began, so any rise that stands out is the level's."""
    slot_count = int(state[SLOT_COUNT])
    latest = previous = total = count = 0.0
    for age in range(slot_count):
        value = state[get_slot_offset((latest_slot - age) % slot_count)]
        if value != 0.0 and previous == 0.0:
            latest = previous = value
        elif value != 0.0:
            total, count, previous = total + abs(value - previous), count + 1.0, value
    rise = latest - previous
    if count == 0.0 or not abs(rise) > MIN_RISE_RATIO * total / count:
        return 0.0
    return rise * (count + 1.0) / count


def _remove_step(state: StateVector, latest_slot: int, rise: float) -> bool:
    """If the slots have a step of about `rise`, move those before it to the new level, and return True."""
    slot_count, step_age, min_mismatch = int(state[SLOT_COUNT]), 0, STEP_TOLERANCE * abs(rise)
    # A step is spread over a few slots, since its first values are winsorized.
    radius = get_radius(slot_count)
    for age in range(radius, slot_count - radius):
        before = state[get_slot_offset((latest_slot - age - radius) % slot_count)]
        mismatch = abs(state[get_slot_offset((latest_slot - age + radius) % slot_count)] - before - rise)
        if mismatch < min_mismatch:
            step_age, min_mismatch = age, mismatch
    if step_age == 0:
        return False
    after = state[get_slot_offset((latest_slot - step_age + radius) % slot_count)]
    for age in range(step_age - radius + 1, slot_count):
        slot = (latest_slot - age) % slot_count
        move_slot(state, slot, after - state[get_slot_offset(slot)] if age < step_age + radius else rise)
    return True


def _clip_slots(state: StateVector) -> None:
    """Limit the slots to a few mean absolute deviations, since one cycle cannot tell an incident from a schedule."""
    mean, total = state[SLOT_SUM] / state[FILLED_COUNT], 0.0
    for slot in range(int(state[SLOT_COUNT])):
        value = state[get_slot_offset(slot)]
        total += abs(value - mean) if value != 0.0 else 0.0
    limit = FIRST_CYCLE_DEVIATIONS * total / state[FILLED_COUNT]
    for slot in range(int(state[SLOT_COUNT])):
        value = state[get_slot_offset(slot)]
        if value != 0.0 and abs(value - mean) > limit:
            clipped = mean + (limit if value > mean else -limit)
            state[get_slot_offset(slot)] = clipped if clipped != 0.0 else SMALLEST_SLOT
            state[SLOT_SUM] += clipped - value
