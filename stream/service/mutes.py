"""Mutes: time intervals in which matching keys neither page anyone nor are learnt from."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from math import inf
from typing import Annotated, Any, Self

import msgspec
import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator, model_validator

from stream.core.errors import UsageError
from stream.core.event import Key
from stream.core.labels import MAX_LABEL_COUNT, matches_labels
from stream.engine.time_columns import to_seconds_array
from stream.service.limits import MAX_KEY_LENGTH, MAX_MUTE_KEYS, MAX_NAME_LENGTH

Text = Annotated[str, StringConstraints(max_length=MAX_KEY_LENGTH)]
type LabelLookup = Callable[[Key], Mapping[str, str]]


class Mute(BaseModel):
    """A key matches if it satisfies all of `stream`, `keys` and `labels` that are given."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    start: datetime = Field(default_factory=lambda: datetime.now(UTC), description="By default, now.")
    end: datetime
    stream: Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH)] | None = None
    keys: Annotated[list[Text], Field(min_length=1, max_length=MAX_MUTE_KEYS)] | None = None
    labels: Annotated[dict[Text, Text], Field(max_length=MAX_LABEL_COUNT)] = {}
    comment: Text | None = None

    @field_validator("start", "end")
    @classmethod
    def _default_to_utc(cls, time: datetime) -> datetime:
        return time if time.tzinfo else time.replace(tzinfo=UTC)

    @model_validator(mode="after")
    def _validate_interval(self) -> Self:
        if self.end <= self.start:
            raise UsageError(f"end ({self.end.isoformat()}) must be after start ({self.start.isoformat()})")
        return self


class MuteMatcher(msgspec.Struct, frozen=True):
    """A mute as one stream applies it, in event time. It is stored in the stream's log; None means unbounded."""

    start: float | None
    end: float | None
    keys: frozenset[str] | None
    labels: dict[str, str]
    is_active: bool = False
    """Whether the wall clock is in the interval."""

    def covers_times(self, times: Any) -> Any:
        """Whether each of `times`, in seconds, lies in the interval. Takes a number or an array."""
        return (times >= (-inf if self.start is None else self.start)) & (
            times < (inf if self.end is None else self.end)
        )

    def withholds_alerts(self, time: float) -> bool:
        """Whether notifications are withheld at this event time. An active mute does not wait for event time."""
        return bool(self.covers_times(time)) or (self.is_active and time < (self.start or -inf))

    def matches_key(self, key: Key, get_labels: LabelLookup) -> bool:
        if self.keys is not None and (key or "") not in self.keys:
            return False
        return not self.labels or matches_labels(get_labels(key), self.labels)


def find_muted_rows(
    matchers: Sequence[MuteMatcher], get_labels: LabelLookup, events: pl.DataFrame
) -> pl.Series:
    times, is_muted = to_seconds_array(events["time"]), np.zeros(events.height, np.bool_)
    keys = events.get_column("key", default=pl.Series(dtype=pl.String).clear(events.height))
    for matcher in matchers:
        if (is_covered := matcher.covers_times(times)).any():
            matched = [key for key in keys.unique() if matcher.matches_key(key, get_labels)]
            is_matched = keys.is_in(pl.Series(matched, dtype=pl.String).implode(), nulls_equal=True)
            is_muted |= is_covered & is_matched.to_numpy()
    return pl.Series("muted", is_muted)


def build_matchers(
    mutes: Sequence[Mute], stream: str, has_calendar_time: bool, now: float
) -> list[MuteMatcher]:
    """Return the matchers of one stream. If its times are plain seconds, a mute applies by arrival time."""
    matchers = []
    for mute in mutes:
        start, end, keys = mute.start.timestamp(), mute.end.timestamp(), frozenset(mute.keys or ()) or None
        if mute.stream not in (None, stream):
            continue
        is_active = start <= now < end
        if has_calendar_time:
            matchers.append(MuteMatcher(start, end, keys, mute.labels, is_active))
        elif is_active:
            matchers.append(MuteMatcher(None, None, keys, mute.labels, is_active))
    return matchers
