"""Finds the timestamps that jump away from a stream's timeline, after which the stream returns to it."""

from collections.abc import Callable
from time import time as read_wall_clock

import numpy as np
from numpy.typing import NDArray

from stream.core.calendar import SECONDS_PER_DAY
from stream.engine.options import Settings
from stream.engine.state.timeline import Timeline
from stream.engine.watermark import EPOCH_JUMP_SECONDS, JUMP_SECONDS, LONG_JUMP_SECONDS

NEIGHBOR_COUNT = 8
"""The events after a jump that are examined, and the events around it that make a short jump suspect."""

SHORT_JUMP_SECONDS = 1800.0
"""A step ahead of between this and JUMP_SECONDS may come from a wrong time zone."""

JUMP_RATIO = 16.0
"""An outlier is at least this many times as far from the timeline as the event after it."""

MAX_FIRST_GAP_SECONDS, MAX_FIRST_GAP_BUCKETS = 60 * SECONDS_PER_DAY, 300
"""Under `bucket` or `counter`, which learn from a gap, one after the first time is suspect if it exceeds both."""


def find_time_outliers(
    timeline: Timeline,
    times: NDArray[np.float64],
    max_first_gap: float,
    get_known_key: Callable[[int], str | None],
) -> tuple[dict[int, float], list[int]]:
    """Classify the next timestamps of a stream, and extend `timeline` by those that are confirmed.

    Args:
        timeline: The times that have been confirmed so far.
        times: The next timestamps, in seconds.
        max_first_gap: The result of `get_max_first_gap`.
        get_known_key: Returns the key of the event at an index, or None if that is the key's first event.

    Returns:
        The index of each outlier, with the time that it was compared with; and the indices of the last one or two
        timestamps, if only a later one can classify them.
    """
    outliers: dict[int, float] = {}
    starts = _find_segment_starts(times)
    stops = [*starts[1:].tolist(), len(times)]
    minima, maxima = np.minimum.reduceat(times, starts).tolist(), np.maximum.reduceat(times, starts).tolist()
    for start, stop, earliest, latest in zip(starts.tolist(), stops, minima, maxima, strict=True):
        size, reference = stop - start, timeline.latest_time
        time_count, following = size, times[stop : stop + NEIGHBOR_COUNT].tolist()
        if size > 1 and earliest == latest:  # such as the columns of a row, which do not confirm each other
            window = times[stop : stop + NEIGHBOR_COUNT * size]
            time_count, following = (
                1,
                window[np.diff(window, prepend=-np.inf) != 0.0][:NEIGHBOR_COUNT].tolist(),
            )
        is_outlier: bool | None = False
        if time_count == 1 and not timeline.event_count:
            is_outlier = _classify_first_time(earliest, following, max_first_gap)
            reference = following[0] if following else reference
        elif timeline.event_count and not is_near_timeline(timeline, earliest):
            is_outlier = _classify_jump(timeline, earliest, time_count, following)
        elif (
            time_count == 1
            and is_short_jump(timeline, earliest)
            and (key := get_known_key(start)) is not None
        ):
            is_outlier = _classify_short_jump(timeline, key, earliest, following)
        if is_outlier is None and size == 1:  # only a single event can be rolled back
            return outliers, list(range(start, len(times)))
        if is_outlier:
            outliers |= dict.fromkeys(range(start, stop), reference)
        else:
            timeline.earliest_time = min(timeline.earliest_time, earliest)
            timeline.latest_time = max(timeline.latest_time, latest)
            timeline.event_count += size
    return outliers, []


def _find_segment_starts(times: NDArray[np.float64]) -> NDArray[np.intp]:
    """Split at each jump, and around each short one that the next event may refute. Outliers are whole segments."""
    steps = np.diff(times, prepend=-np.inf, append=-np.inf)
    is_start = np.abs(steps) > JUMP_SECONDS
    changes = np.flatnonzero(steps)
    peaks = np.flatnonzero(steps[changes[:-1]] > SHORT_JUMP_SECONDS)
    peaks = peaks[steps[changes[peaks + 1]] < -SHORT_JUMP_SECONDS / 2]
    is_start[changes[peaks]] = is_start[changes[peaks + 1]] = True
    return np.flatnonzero(is_start[:-1])


def is_short_jump(timeline: Timeline, time: float) -> bool:
    """Whether `time` is hours ahead, in a stream whose events are much closer together than that."""
    distance = time - timeline.latest_time
    return (
        distance > SHORT_JUMP_SECONDS
        and timeline.event_count >= NEIGHBOR_COUNT
        and distance * timeline.event_count > JUMP_RATIO * (timeline.latest_time - timeline.earliest_time)
    )


def is_near_timeline(timeline: Timeline, time: float) -> bool:
    """Whether `time` is no jump. A late event is not one unless it is far earlier than every confirmed time."""
    return timeline.earliest_time - LONG_JUMP_SECONDS <= time <= timeline.latest_time + JUMP_SECONDS


def is_extreme_jump(timeline: Timeline, time: float) -> bool:
    """Whether `time` is implausible even with no later event: a long jump that dwarfs the stream's whole span."""
    distance, span = abs(time - timeline.latest_time), timeline.latest_time - timeline.earliest_time
    return distance > LONG_JUMP_SECONDS and 0.0 < JUMP_RATIO * span < distance


def get_max_first_gap(settings: Settings) -> float:
    """The longest step from a stream's first time to its second that confirms the first, in seconds."""
    if not (settings.bucket or settings.counter):
        return EPOCH_JUMP_SECONDS
    return min(max(MAX_FIRST_GAP_SECONDS, MAX_FIRST_GAP_BUCKETS * settings.bucket), EPOCH_JUMP_SECONDS)


def is_in_future(time: float) -> bool:
    """Whether `time` is further ahead of the wall clock than a wrong time zone explains."""
    return time > read_wall_clock() + JUMP_SECONDS


def _classify_first_time(time: float, following: list[float], max_first_gap: float) -> bool | None:
    """Whether a stream's first time is an outlier. None if that is undecided."""
    if following and -LONG_JUMP_SECONDS <= following[0] - time <= max_first_gap:
        return False
    return _returns_to(following[0], time, following[1:]) if len(following) > 1 else None


def _classify_jump(timeline: Timeline, time: float, size: int, following: list[float]) -> bool | None:
    """Whether a segment of `size` times from `time` on is an outlier. None if that is undecided."""
    latest, distance = timeline.latest_time, abs(time - timeline.latest_time)
    is_future_jump = distance > LONG_JUMP_SECONDS and is_in_future(time) and not is_in_future(latest)
    if is_future_jump and size <= NEIGHBOR_COUNT and is_extreme_jump(timeline, time):
        # The wall clock agrees, so the stream need not return at once.
        if any(JUMP_RATIO * abs(other - latest) < distance for other in following):
            return True
        if size == 1 and not following:
            return True
    is_burst = size <= NEIGHBOR_COUNT and (is_future_jump or is_extreme_jump(timeline, time))
    if (size > 1 and not is_burst) or _repeats_rollback(timeline, time):
        return False
    if distance <= LONG_JUMP_SECONDS:
        if timeline.event_count + len(following) < NEIGHBOR_COUNT:
            return False
        if following and following[0] < (timeline.earliest_time + latest) / 2:
            return False  # a log that is sorted by key has restarted at its next key
    return _returns_to(latest, time, following) if following else None


def _classify_short_jump(timeline: Timeline, key: str, time: float, following: list[float]) -> bool | None:
    """As `_classify_jump`. A key's second jump within a day is accepted, since its clock has then changed."""
    recent_times = timeline.short_outlier_times
    while (
        recent_times
        and recent_times[oldest_key := next(iter(recent_times))] < timeline.latest_time - JUMP_SECONDS
    ):
        del recent_times[oldest_key]
    if is_outlier := key not in recent_times and _classify_jump(timeline, time, 1, following):
        recent_times[key] = timeline.latest_time
    return is_outlier


def _returns_to(reference: float, time: float, following: list[float]) -> bool:
    """Whether the events after one at `time` continue from `reference`. In shuffled data they do not."""
    distance = abs(time - reference)
    return JUMP_RATIO * abs(following[0] - reference) < distance and all(
        2.0 * abs(other - reference) < distance for other in following
    )


def _repeats_rollback(timeline: Timeline, time: float) -> bool:
    """Whether a recent rollback was of a similar time, so that the stream interleaves two timelines."""
    if timeline.last_rollback is None:
        return False
    rollback_time, event_count = timeline.last_rollback
    is_similar = JUMP_RATIO * abs(time - rollback_time) < abs(time - timeline.latest_time)
    return is_similar and timeline.event_count - event_count < NEIGHBOR_COUNT
