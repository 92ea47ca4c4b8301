"""The delivery loop of one webhook."""

import logging
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import batched
from typing import Literal, Protocol

from stream.connectors.episodes import EpisodeChange
from stream.connectors.retry import MAX_BACKOFF_SECONDS, CancellationToken, TransientError, retry_with_backoff
from stream.connectors.webhooks.max_age import AlertAgeFilter, OutboxEntry, StreamAlertStatus
from stream.connectors.webhooks.notification import Notification, build_notification, make_key_url
from stream.connectors.webhooks.receiver import MessageRejectedError, Receiver
from stream.core.errors import StreamError

log = logging.getLogger("stream")

MAX_PENDING_MESSAGES = 100_000
"""The capacity of one webhook's outbox. Beyond it, the oldest messages are dropped."""

READ_BATCH_SIZE = 200
IDLE_POLL_SECONDS = 0.5

type DeliveryResult = Literal["delivered", "dropped", "expired"]


class Outbox(Protocol):
    """The pending messages of one webhook, in `watch`'s state file or the service's store."""

    def read_entries(self, after_id: int, max_count: int) -> list[OutboxEntry]:
        """Return the oldest entries whose id exceeds `after_id`."""

    def remove_entries(self, ids: list[int], result: DeliveryResult) -> None:
        """Remove these entries atomically. May raise `TransientError`."""

    def report_failure(self, error: StreamError) -> None:
        """Called after each failed delivery attempt."""

    def get_stream_statuses(self) -> Mapping[str, StreamAlertStatus]:
        """Return the status of each stream that this webhook covers, by name."""


class WebhookSender:
    """Delivers an outbox on its own thread, so that an outage of the receiver delays no event.

    Args:
        name: Identifies the webhook in log messages.
        receiver: The destination. The sender closes it.
        outbox: The messages.
    """

    def __init__(self, name: str, receiver: Receiver, outbox: Outbox) -> None:
        self._name, self._receiver, self._outbox = name, receiver, outbox
        self._cancellation, self._has_new_entries = CancellationToken(), threading.Event()
        self._has_logged_expiry = False
        self._open_episodes: set[object] = set()
        self.thread = threading.Thread(target=self._run, name="webhook", daemon=True)

    def notify_pending(self) -> None:
        self._has_new_entries.set()

    def stop(self) -> None:
        self._cancellation.cancel()
        self._has_new_entries.set()

    def _run(self) -> None:
        with closing(self._receiver):
            while not self._cancellation.is_cancelled:
                try:
                    self._deliver_outbox()
                except Exception:
                    if not self._cancellation.is_cancelled:
                        log.exception("%s: delivery failed, and will be restarted", self._name)
                    self._cancellation.sleep(MAX_BACKOFF_SECONDS)

    def _deliver_outbox(self) -> None:
        age_filter, last_id = AlertAgeFilter(), 0
        while not self._cancellation.is_cancelled:
            self._has_new_entries.clear()
            streams = (
                self._outbox.get_stream_statuses()
            )  # before the read, in case a backfill ends in between
            if entries := self._outbox.read_entries(last_id, READ_BATCH_SIZE):
                last_id = entries[-1][0]
                ready, expired = age_filter.add_entries(entries, self._outbox.get_stream_statuses())
            else:
                ready, expired = age_filter.release_entries(streams)
            self._discard_expired(expired)
            for batch in batched(ready, self._receiver.batch_size, strict=False):
                result = retry_with_backoff(partial(self._send_batch, batch), self._name, self._cancellation)
                self._remove_entries(batch, result)
            if not entries:
                self._resend_alerts(streams, age_filter)
                self._has_new_entries.wait(IDLE_POLL_SECONDS)

    def _send_batch(self, batch: Sequence[OutboxEntry]) -> DeliveryResult:
        try:
            self._receiver.send([notification for _, notification in batch])
        except MessageRejectedError as error:
            log.warning("%s rejected a notification, which is dropped: %s", self._name, error)
            self._outbox.report_failure(error)
            return "dropped"
        except TransientError as error:
            self._outbox.report_failure(error)
            raise
        return "delivered"

    def _remove_entries(self, entries: Sequence[OutboxEntry], result: DeliveryResult) -> None:
        remove = partial(self._outbox.remove_entries, [entry_id for entry_id, _ in entries], result)
        retry_with_backoff(remove, self._name, self._cancellation)

    def _discard_expired(self, entries: Sequence[OutboxEntry]) -> None:
        if not entries:
            return
        if not self._has_logged_expiry:
            log.warning(
                "%s: alerts that are older than max_alert_age and no longer firing are not sent", self._name
            )
        self._has_logged_expiry = True
        self._remove_entries(entries, "expired")

    def _resend_alerts(self, streams: Mapping[str, StreamAlertStatus], age_filter: AlertAgeFilter) -> None:
        try:
            self._receiver.resend_alerts(partial(self._list_firing, streams, age_filter))
        except StreamError as error:
            log.warning("%s: cannot repeat the firing alerts: %s", self._name, error)
            self._outbox.report_failure(error)

    def _list_firing(
        self, streams: Mapping[str, StreamAlertStatus], age_filter: AlertAgeFilter
    ) -> list[Notification]:
        """List the open episodes that have been announced.

        During a backfill, an episode can be open before its message reaches `age_filter`, so it is listed only if
        it was already open at the previous call.
        """
        firing, previously_open, self._open_episodes = [], self._open_episodes, set()
        for name, status in streams.items():
            for key, episodes in status.episodes.by_key.copy().items():
                for episode in episodes.values():
                    notification = build_notification(name, EpisodeChange(0, key, "opened", episode, None))
                    self._open_episodes.add(identity := (notification.episode_key, episode.started_at))
                    is_known = identity in previously_open or not status.is_backfilling
                    if is_known and not age_filter.is_deferred(notification):
                        notification.url = status.dashboard_url and make_key_url(
                            status.dashboard_url, name, key
                        )
                        firing.append(notification)
        return firing
