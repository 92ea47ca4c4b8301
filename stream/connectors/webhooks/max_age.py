"""`max_alert_age`: an old alert is sent only if it is still firing when the stream has caught up."""

import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from math import inf
from typing import NamedTuple

import polars as pl

from stream.connectors.episodes import EpisodeTracker
from stream.connectors.watermark import MAX_LIVE_DELAY_SECONDS
from stream.connectors.webhooks.notification import Notification

BACKFILL_TIMEOUT_SECONDS = 3.0
LAGGING_BACKFILL_TIMEOUT_SECONDS = 60.0
"""The timeout while there is unread input. It is finite, so that a stream that never catches up still alerts."""

type OutboxEntry = tuple[int, Notification]
"""A pending message and its id. Ids increase in the order of delivery."""


class StreamAlertStatus(NamedTuple):
    episodes: EpisodeTracker
    max_alert_age: float
    is_backfilling: bool
    dashboard_url: str | None = None


class BackfillDetector:
    """A stream is backfilling while its delay behind the wall clock keeps changing by a minute or more."""

    def __init__(self) -> None:
        self.is_backfilling = True
        self._max_event_time, self._delay_seconds, self._changed_at = -inf, inf, time.monotonic()

    def observe_records(self, records: pl.DataFrame) -> None:
        """Call this before adding the notifications of `records` to an outbox."""
        if isinstance(latest := records["time"].max(), datetime):
            self._max_event_time = max(self._max_event_time, latest.timestamp())
            delay_seconds = time.time() - self._max_event_time
            if abs(delay_seconds - self._delay_seconds) >= MAX_LIVE_DELAY_SECONDS:
                self._delay_seconds, self._changed_at, self.is_backfilling = (
                    delay_seconds,
                    time.monotonic(),
                    True,
                )

    def observe_lag(self, lag: int) -> None:
        """Call this periodically, with the amount of input that is unread or being processed."""
        timeout = LAGGING_BACKFILL_TIMEOUT_SECONDS if lag else BACKFILL_TIMEOUT_SECONDS
        if time.monotonic() - self._changed_at >= timeout:
            self.is_backfilling = False


class AlertAgeFilter:
    """Defers the messages of an old episode until it either resolves, which discards them, or is still firing.

    Deferred messages stay in the outbox, so a new filter reaches the same decisions after a restart.
    """

    def __init__(self) -> None:
        self._deferred: dict[tuple[str, str | None, str], list[OutboxEntry]] = {}

    def is_deferred(self, notification: Notification) -> bool:
        return notification.episode_key in self._deferred

    def add_entries(
        self, entries: Iterable[OutboxEntry], streams: Mapping[str, StreamAlertStatus]
    ) -> tuple[list[OutboxEntry], list[OutboxEntry]]:
        """Return the entries to send now, and those to discard."""
        ready, expired = list[OutboxEntry](), list[OutboxEntry]()
        for entry in entries:
            notification = entry[1]
            key, status = notification.episode_key, streams.get(notification.stream)
            if notification.status == "resolved":
                deferred = self._deferred.pop(key, [])
                expired += deferred
                was_announced = not deferred or deferred[0][1].is_escalation
                (ready if was_announced else expired).append(entry)
            elif (
                status
                and notification.time
                and time.time() - notification.time.timestamp() > status.max_alert_age
            ):
                self._deferred.setdefault(key, []).append(entry)
            else:
                ready += [*self._deferred.pop(key, ()), entry]
        return ready, expired

    def release_entries(
        self, streams: Mapping[str, StreamAlertStatus]
    ) -> tuple[list[OutboxEntry], list[OutboxEntry]]:
        """Like `add_entries`, for the deferred entries of streams that have caught up. Call it with no entry unread."""
        ready, expired = list[OutboxEntry](), list[OutboxEntry]()
        for stream, key, reason in list(self._deferred):
            status = streams.get(stream)
            if not (status and status.is_backfilling):
                is_firing = status and reason in status.episodes.by_key.get(
                    key, ()
                )  # false if the key expired
                (ready if is_firing else expired).extend(self._deferred.pop((stream, key, reason)))
        return sorted(ready, key=lambda entry: entry[0]), expired
