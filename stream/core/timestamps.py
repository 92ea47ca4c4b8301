"""Event time. Time is data: nothing here reads a clock."""

import math
import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from numbers import Real
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from stream.core.errors import InvalidObservation, UsageError
from stream.core.frozen import Frozen
from stream.core.values import format_value
lazy from stream.core.parsing.scalars import parse_timestamp_text

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

MIN_UNIX_SECONDS = 1e8
"""A smaller number is seconds on a clock of the user's own; from here (1973) on it is Unix time."""

UNIX_TIME_UNITS = ((1e11, 1.0), (1e14, 1e3), (1e17, 1e6), (1e20, 1e9))
"""Unix time by magnitude: (below this, ticks per second). The ranges cover 1973 to 5138 in each unit."""

SECONDS_PER_UNIT = {"ms": 1e-3, "s": 1.0, "min": 60.0, "m": 60.0, "h": 3600.0, "d": 86400.0, "w": 604800.0}
_DURATION_TERM = r"(\d{1,15}(?:\.\d{1,15})?) ?(ms|s|min|m|h|d|w)"


def get_timezone(name: str) -> tzinfo:
    """The IANA time zone called `name`."""
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise UsageError(f"unknown time zone {name!r}; use a name such as UTC or Europe/Paris") from None


def parse_timestamp(time: object, timezone: str = "UTC") -> datetime | float:
    """An event's time as records show it: a UTC datetime, or seconds on the user's own clock.

    Dates and times without a zone are read in `timezone`.
    """
    if isinstance(time, Real) and not isinstance(time, bool):
        for below, ticks in UNIX_TIME_UNITS:
            if -MIN_UNIX_SECONDS < time < below:  # type: ignore[operator]
                seconds = float(time) / ticks
                return seconds if seconds < MIN_UNIX_SECONDS else EPOCH + timedelta(seconds=seconds)
        raise InvalidObservation(
            f"time {time!r} is neither Unix time nor a plausible number of seconds", field="time"
        )
    if isinstance(time, str):
        if (parsed := _parse_iso_format(time)) is None:
            return parse_timestamp_text(time, timezone)
        time = parsed
    try:
        if isinstance(time, np.datetime64):
            time = time.astype("datetime64[us]").item()
        if not isinstance(time, date):
            time = getattr(time, "start_time", time)  # a pandas Period
        if isinstance(time, date) and not isinstance(time, datetime):
            time = datetime(time.year, time.month, time.day)
        if isinstance(time, datetime):
            return (time if time.tzinfo else time.replace(tzinfo=get_timezone(timezone))).astimezone(UTC)
    except ValueError, OverflowError:
        pass
    raise InvalidObservation(
        f"time {time!r} is not a datetime, a date string or a number of seconds", field="time"
    )


def _parse_iso_format(text: str) -> datetime | None:
    """The fast path for text. `fromisoformat` would read some Unix times, such as 1701011200000, as dates."""
    try:
        return None if len(text) > 8 and text.isdigit() else datetime.fromisoformat(text)
    except ValueError:
        return None


def to_seconds(moment: datetime | float) -> float:
    """A result of `parse_timestamp` as the seconds that updaters work with."""
    return (moment - EPOCH).total_seconds() if isinstance(moment, datetime) else moment


class Period(Frozen):
    """A length, counted in events or in seconds of event time.

    >>> Period.parse("1h30m"), Period.parse(200)
    (Period(length=5400.0, is_duration=True), Period(length=200.0, is_duration=False))
    """

    length: float
    is_duration: bool

    @classmethod
    def parse(cls, value: object, name: str = "period") -> Period:
        """A number counts events; `90s`, `10m`, `7d` and timedeltas are event time. Errors use `name`."""
        if isinstance(value, np.timedelta64):
            value = value.astype("timedelta64[us]").item()
        text = str(value).strip()
        try:
            if isinstance(value, timedelta):
                period = cls(value.total_seconds(), True)
            elif re.fullmatch(f"(?:{_DURATION_TERM} ?){{1,6}}", text.lower()):
                terms = re.findall(_DURATION_TERM, text.lower())
                period = cls(sum(float(count) * SECONDS_PER_UNIT[unit] for count, unit in terms), True)
            else:
                period = cls(float(text), False)
        except ValueError:
            raise UsageError(
                f"{name} {value!r} is neither a number of events nor a time such as 90s, 10m, 12h or 7d"
            ) from None
        if "M" in text and not re.search("[hs]|min", text.lower()):  # beside hours or seconds, M is minutes
            raise UsageError(
                f"{name} {value!r} is ambiguous: write m for minutes, or days such as 30d for a month"
            )
        if not 0 < period.length < math.inf:
            raise UsageError(f"{name} must be positive and finite, got {value!r}")
        return period

    @property
    def option_value(self) -> float | str:
        """The option value that `parse` reads as this period."""
        if not self.is_duration:
            return int(self.length) if self.length.is_integer() else self.length
        unit = next((unit for unit in "dhm" if self.length % SECONDS_PER_UNIT[unit] == 0), "s")
        return np.format_float_positional(self.length / SECONDS_PER_UNIT[unit], 15, trim="-") + unit


def parse_duration(value: object, name: str) -> float:
    """Return a duration such as `90s` in seconds. A bare number, which would count events, is rejected."""
    period = Period.parse(value, name)
    if not period.is_duration:
        raise UsageError(f"{name} must be a duration such as 90s, 10m or 7d, got {format_value(value)}")
    return period.length
