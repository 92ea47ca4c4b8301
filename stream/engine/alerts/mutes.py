"""Intervals of event time in which events neither alert nor are learnt."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from math import inf
from typing import Self

from stream.core.errors import InvalidObservation, UsageError
from stream.core.frozen import Frozen
from stream.core.timestamps import parse_timestamp, to_seconds
from stream.core.values import format_value


class MuteSchedule(Frozen):
    """Disjoint half-open intervals in increasing order. The last starts at infinity, so the tuples are never empty."""

    starts: tuple[float, ...]
    ends: tuple[float, ...]

    @classmethod
    def parse(cls, intervals: Iterable[str], timezone: str) -> Self:
        """Parse intervals of the form START/END. An END that is a date includes that day.

        >>> MuteSchedule.parse(["10/20", "15/30"], "UTC")
        MuteSchedule(starts=(10.0, inf), ends=(30.0, inf))
        """
        starts: list[float] = []
        ends: list[float] = []
        for start, end in sorted(_parse_interval(interval, timezone) for interval in intervals):
            if ends and start <= ends[-1]:
                ends[-1] = max(ends[-1], end)
            else:
                starts.append(start)
                ends.append(end)
        return cls((*starts, inf), (*ends, inf))

    def contains(self, time: float) -> bool:
        for index in range(len(self.starts)):
            if not time >= self.ends[index]:
                return time >= self.starts[index]
        return False

    def get_alert_time(self, time: float) -> float:
        """Return when a silence that is due at `time` is reported: at the end of any interval that it falls in."""
        return next(
            (end for start, end in zip(self.starts, self.ends, strict=True) if start <= time < end), time
        )

    def get_silence_cutoff(self, time: float, silence: float) -> float:
        """Return the last-seen time before which a key has been reported silent by `time`."""
        for index in range(len(self.starts)):
            if self.starts[index] < time <= self.ends[index]:
                return self.starts[index] - silence
        return time - silence


def _parse_interval(interval: str, timezone: str) -> tuple[float, float]:
    texts = [text.strip() for text in str(interval).split("/")]
    try:
        if len(texts) == 2 and re.fullmatch(r"\d{4}-\d\d-\d\d", texts[1]):
            texts[1] = (date.fromisoformat(texts[1]) + timedelta(days=1)).isoformat()
        start, end = (to_seconds(parse_timestamp(text, timezone)) for text in texts)
    except InvalidObservation, ValueError, OverflowError:
        raise UsageError(
            f"mute must be two times joined by a slash, such as 2026-12-24/2026-12-27, got {format_value(interval)}"
        ) from None
    if start >= end:
        raise UsageError(f"mute must start before it ends, got {format_value(interval)}")
    return start, end
