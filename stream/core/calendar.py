"""The local wall clock, in a form that compiles."""

from datetime import UTC, datetime
from functools import cache

from stream.core.frozen import Frozen
from stream.core.timestamps import SECONDS_PER_UNIT, get_timezone

SECONDS_PER_DAY = SECONDS_PER_UNIT["d"]
SECONDS_PER_WEEK = SECONDS_PER_UNIT["w"]

MONDAY_OFFSET_SECONDS = 3 * SECONDS_PER_DAY
"""Unix time starts on a Thursday."""

MIN_TRANSITION_TIME, MAX_TRANSITION_TIME = (
    int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (1970, 2100)
)
"""Changes of offset are tabulated between these times. Outside them the nearest offset holds."""


class Calendar(Frozen):
    """A time zone's offsets from UTC, each with the time from which it holds.

    >>> noon_in_july = datetime.fromisoformat("2024-07-01T12:00+02:00").timestamp()
    >>> Calendar.from_timezone("Europe/Paris").get_slot_index(noon_in_july, SECONDS_PER_DAY, 24)
    12
    """

    transition_times: tuple[float, ...]
    utc_offsets: tuple[float, ...]

    @staticmethod
    def from_timezone(timezone: str) -> Calendar:
        return _build_calendar(timezone)

    def get_utc_offset(self, time: float) -> float:
        """Local time minus UTC at the Unix time `time`, in seconds."""
        low, high = 0, len(self.transition_times)
        while high - low > 1:
            middle = (low + high) // 2
            if self.transition_times[middle] <= time:
                low = middle
            else:
                high = middle
        return self.utc_offsets[low]

    def to_local_seconds(self, time: float) -> float:
        """Seconds on the local wall clock since the midnight that began a Monday."""
        return time + self.get_utc_offset(time) + MONDAY_OFFSET_SECONDS

    def get_slot_index(self, time: float, period: float, slot_count: int) -> int:
        """Which of `slot_count` equal parts of the period holds `time`."""
        return int(self.to_local_seconds(time) // (period / slot_count) % slot_count)


@cache
def _build_calendar(timezone: str) -> Calendar:
    if timezone == "UTC":
        return Calendar((float(MIN_TRANSITION_TIME),), (0.0,))
    zone = get_timezone(timezone)

    def get_offset(time: int) -> float:
        return (datetime.fromtimestamp(time, zone).replace(tzinfo=UTC).timestamp()) - time

    # zoneinfo does not list its transitions, so bisect for them. No offset has lasted less than `step`.
    step = int(6 * SECONDS_PER_DAY)
    transition_times, offsets = [float(MIN_TRANSITION_TIME)], [get_offset(MIN_TRANSITION_TIME)]
    for after in range(MIN_TRANSITION_TIME + step, MAX_TRANSITION_TIME, step):
        if get_offset(after) != offsets[-1]:
            before = after - step
            while after - before > 1:
                middle = (before + after) // 2
                before, after = (middle, after) if get_offset(middle) == offsets[-1] else (before, middle)
            transition_times.append(float(after))
            offsets.append(get_offset(after))
    return Calendar(tuple(transition_times), tuple(offsets))
