"""The state of the `TimestampFilter`. The field names are stored."""

from math import inf

import msgspec

from stream.core.event import Key


class ProvisionalEvent(msgspec.Struct):
    """An event whose time the next event will confirm or refute."""

    key: Key
    time: float
    deferred_amounts: dict[str, float | bool] | None = None
    """The numeric columns of an event that is not yet processed, which is so only under `bucket`."""

    checkpoint_keys: list[Key] = []
    """The keys that a rollback restores from the store's `checkpoint`."""

    counters_before: dict[str, list[float]] = {}
    counters_after: dict[str, list[float]] = {}
    """The global counters around the event, by block name."""

    opened_reasons: list[str] = []
    """The alerts that its record opened, which a rollback withdraws."""


class Timeline(msgspec.Struct):
    """The range and number of the confirmed timestamps, and the events that are not yet confirmed."""

    earliest_time: float = inf
    latest_time: float = -inf
    event_count: int = 0
    provisional_events: list[ProvisionalEvent] = []
    """At most one, or two if a stream's first two times conflict. The state then reflects only the second."""

    last_rollback: tuple[float, int] | None = None
    """The time of the last event that was rolled back, and `event_count` then."""

    short_outlier_times: dict[str, float] = {}
    """For each key that made a short jump in the last day, `latest_time` then, oldest first. The null key is ""."""

    needs_clock_check: bool = False
    """Whether the state is from format 1, in which a wrong timestamp may have moved the clocks."""
