"""Up to three nested cycles, each with a profile as fine as the sampling step and its capacity allow.

Each profile learns what the shorter cycles leave unexplained. A new key holds only a coarse first profile.
"""

from stream.core.calendar import SECONDS_PER_DAY, SECONDS_PER_WEEK
from stream.core.frozen import Frozen, StateVector
from stream.updaters.auto import profile, slots

SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY
CYCLE_COUNT = 3
MIN_STEPS_PER_CYCLE = 1.9
COMPACT_SLOT_COUNT = 24
FIRST_WINDOW, LATER_WINDOW = 20.0, 8.0
"""The number of visits that a slot averages, in the first cycle and in the longer ones."""

RESIZE_RATIO = 1.4
"""A profile is resampled once the step calls for this many times more or fewer slots."""

COMPACT_SIZE = slots.get_profile_size(COMPACT_SLOT_COUNT)
SECOND_OFFSET = slots.get_profile_size(288)
THIRD_OFFSET = SECOND_OFFSET + slots.get_profile_size(168)
SIZE = THIRD_OFFSET + slots.get_profile_size(52)


class CycleAxis(Frozen):
    """The axis along which cycles run: local time in seconds, or the event index."""

    step: float
    """The typical distance between events, or 0 if there is no axis yet."""

    season: float
    """The period that the `season` option names, or 0."""

    is_time: bool
    has_full_state: bool

    def get_cycle(self, index: int) -> tuple[int, float, int]:
        """Return the offset, period and slot capacity of cycle `index`. The period is 0 if there is none."""
        step, season = self.step, self.season
        if step == 0.0 or (index > 0 and not self.has_full_state):
            return 0, 0.0, 0
        capacity = 288 if self.has_full_state else COMPACT_SLOT_COUNT
        if season > 0.0:
            if index == 0:
                return 0, season, capacity
            if self.is_time:
                return (
                    SECOND_OFFSET,
                    SECONDS_PER_WEEK if index == 1 and season < SECONDS_PER_DAY else 0.0,
                    168,
                )
            return SECOND_OFFSET, 7.0 * season if index == 1 and season <= 24.0 else 0.0, 168
        if step * MIN_STEPS_PER_CYCLE <= SECONDS_PER_DAY:
            if index == 0:
                return 0, SECONDS_PER_DAY, capacity
            return (
                (SECOND_OFFSET, SECONDS_PER_WEEK, 168) if index == 1 else (THIRD_OFFSET, SECONDS_PER_YEAR, 52)
            )
        if step * MIN_STEPS_PER_CYCLE <= SECONDS_PER_WEEK:
            if index == 0:
                return 0, SECONDS_PER_WEEK, COMPACT_SLOT_COUNT
            return COMPACT_SIZE, SECONDS_PER_YEAR if index == 1 else 0.0, 365
        return (
            0,
            SECONDS_PER_YEAR if index == 0 and step * MIN_STEPS_PER_CYCLE <= SECONDS_PER_YEAR else 0.0,
            capacity,
        )


def count_slots(period: float, step: float, capacity: int) -> int:
    """Return the number of slots for a cycle: one for each step, up to `capacity`."""
    return int(max(min(period / step + 0.5, float(capacity)), 1.0))


def read_cycles(state: StateVector, axis: CycleAxis, position: float) -> tuple[float, float]:
    """Return the sum of the seasonal effects at `position`, and its variance."""
    total = total_variance = 0.0
    for index in range(CYCLE_COUNT):
        offset, period, _ = axis.get_cycle(index)
        if period == 0.0 or state[offset + slots.PERIOD] != period:
            break
        window = FIRST_WINDOW if index == 0 else LATER_WINDOW
        effect, variance = profile.read_profile(state[offset:], position, axis.step, window)
        total, total_variance = total + effect, total_variance + variance
    return total, total_variance


def update_cycles(
    state: StateVector,
    axis: CycleAxis,
    position: float,
    value: float,
    winsorized_value: float,
    weight: float,
    min_sd: float,
) -> None:
    """Add an observation to each profile. The longer cycles start once the first has been seen whole."""
    for index in range(CYCLE_COUNT):
        offset, period, capacity = axis.get_cycle(index)
        if period == 0.0 or (index > 0 and state[slots.CYCLE_COUNT] == 0.0):
            break
        block = state[offset:]
        if block[slots.PERIOD] != period:  # the profile is new, or the step now calls for other cycles
            for element in range(offset, SIZE if axis.has_full_state else COMPACT_SIZE):
                state[element] = 0.0
            block[slots.PERIOD] = period
        slot_count, window = (
            count_slots(period, axis.step, capacity),
            FIRST_WINDOW if index == 0 else LATER_WINDOW,
        )
        if not block[slots.SLOT_COUNT] / RESIZE_RATIO < slot_count < block[slots.SLOT_COUNT] * RESIZE_RATIO:
            profile.resize_profile(block, slot_count, min_sd, window)
        has_longer_cycle = index + 1 < CYCLE_COUNT and axis.has_full_state
        effect = profile.read_profile(block, position, axis.step, window)[0] if has_longer_cycle else 0.0
        had_cycle = block[slots.CYCLE_COUNT] > 0.0
        profile.update_profile(block, position, axis.step, value, winsorized_value, weight, min_sd, window)
        if index > 0 and not had_cycle and block[slots.CYCLE_COUNT] > 0.0:
            profile.anchor_profile(block, position + axis.step, axis.step)
        value, winsorized_value = value - effect, winsorized_value - effect


def get_leading_period(state: StateVector, axis: CycleAxis) -> float:
    """Return the period of the longest cycle that explains more variance than it leaves, or 0."""
    leading_period = 0.0
    for index in range(CYCLE_COUNT):
        offset, period, _ = axis.get_cycle(index)
        if period == 0.0 or state[offset + slots.PERIOD] != period:
            break
        if profile.get_explained_variance(state[offset:]) > 1.0:
            leading_period = period
    return leading_period
