"""The watermark: the event time that a stream has reached. It never decreases.

Two consecutive events advance it to the later of their times or, if those are more than a maximum step apart, to
the earlier. So a large jump takes two events, and one from a clock that is ahead neither silences nor expires keys.
"""

from math import inf

import numpy as np
from numpy.typing import NDArray

from stream.core.calendar import SECONDS_PER_DAY

MIN_STEP_SECONDS = 60.0
"""A step up to this size is ordinary clock skew, whatever `silence` and `expire` are."""

JUMP_SECONDS = SECONDS_PER_DAY
"""A larger step may be a wrong date. A wrong time zone is within this."""

LONG_JUMP_SECONDS = 300 * SECONDS_PER_DAY
"""A larger step may be a wrong year."""

EPOCH_JUMP_SECONDS = 20 * 365 * SECONDS_PER_DAY
"""A larger step comes from a default date, such as 1970. Even yearly data has shorter gaps."""


def get_max_step(silence: float, expire: float) -> float:
    """The largest step that one event may make. A larger one would make every other key silent or expired."""
    return max(min(silence, expire, JUMP_SECONDS), MIN_STEP_SECONDS)


def get_confirmed_time(time: float, previous_time: float, max_step: float) -> float:
    """The time to which an event advances the watermark."""
    return max(time, previous_time) if abs(time - previous_time) <= max_step else min(time, previous_time)


def compute_watermarks(
    times: NDArray[np.float64], watermark: float, previous_time: float, max_step: float
) -> tuple[NDArray[np.float64], float]:
    """`get_confirmed_time` over a batch: the watermark after each event, and the last time that is not NaN."""
    confirmed_times, has_time = np.full(len(times), -inf), ~np.isnan(times)
    sequence = np.concatenate([[previous_time], times[has_time]])
    current, previous = sequence[1:], sequence[:-1]
    confirmed_times[has_time] = np.where(
        np.abs(current - previous) <= max_step, np.maximum(current, previous), np.minimum(current, previous)
    )
    return np.maximum(np.maximum.accumulate(confirmed_times), watermark), float(sequence[-1])


def get_present_time(watermark: float, time: float) -> float:
    """The best estimate of the present after an event at `time`, for uses that change no other key."""
    return time if watermark < time < watermark + LONG_JUMP_SECONDS or watermark == -inf else watermark


def compute_present_times(watermarks: NDArray[np.float64], times: NDArray[np.float64]) -> NDArray[np.float64]:
    """`get_present_time` over a batch."""
    is_plausible = (times < watermarks + LONG_JUMP_SECONDS) | (watermarks == -inf)
    return np.where(is_plausible, np.fmax(watermarks, times), watermarks)
