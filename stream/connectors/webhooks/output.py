"""The webhook of `watch`, whose outbox is saved in the state file."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from itertools import count, islice
from math import inf

import msgspec
import polars as pl

from stream.connectors.episodes import EpisodeTracker
from stream.connectors.outputs import Output
from stream.connectors.retry import CANCELLATION_POLL_SECONDS, CancellationToken
from stream.connectors.sink import RecordIdGenerator
from stream.connectors.source import CheckpointMetadata, PollResult
from stream.connectors.webhooks.max_age import BackfillDetector, OutboxEntry, StreamAlertStatus
from stream.connectors.webhooks.notification import (
    Notification,
    build_notifications,
    build_recordless_notifications,
)
from stream.connectors.webhooks.receiver import EndpointError, MessageRejectedError, Receiver
from stream.connectors.webhooks.sender import MAX_PENDING_MESSAGES, DeliveryResult, WebhookSender
from stream.core.errors import StreamError
from stream.io.pipeline import Pipeline
from stream.io.writers import encode_json_lines

log = logging.getLogger("stream")

FLUSH_TIMEOUT_SECONDS = 0.5
FINAL_FLUSH_TIMEOUT_SECONDS = 5.0
"""How long a checkpoint, and the final one after a signal, wait for a receiver that is responding."""

OUTBOX_KEY, EPISODES_KEY = "webhook", "episodes"


class WebhookOutput(Output):
    """An `Output` that is also its sender's `Outbox`.

    Args:
        receiver: The destination.
        stream_name: The `stream` of each notification.
        max_alert_age: In seconds.
        pipeline: Selects the fields of the record in a notification, and knows which keys have expired.
        id_generator: Gives the notifications their ids.
        metadata: The saved state's metadata, or None if there is no state file.
        cancellation: Is cancelled, to stop `watch`, if the URL or the credentials are wrong.
    """

    def __init__(
        self,
        receiver: Receiver,
        stream_name: str,
        max_alert_age: float,
        pipeline: Pipeline,
        id_generator: RecordIdGenerator,
        metadata: CheckpointMetadata | None,
        cancellation: CancellationToken,
    ) -> None:
        self._name, self._stream_name, self._max_alert_age = receiver.name, stream_name, max_alert_age
        self._pipeline, self._id_generator = pipeline, id_generator
        self._metadata, self._cancellation = metadata, cancellation
        self._episodes = EpisodeTracker(pipeline.engine, (metadata or {}).get(EPISODES_KEY, ()))
        self._backfill, self._has_input_ended = BackfillDetector(), False
        self._entry_ids = count(1)
        self._pending = OrderedDict(zip(self._entry_ids, (metadata or {}).get(OUTBOX_KEY, ()), strict=False))
        self._changed = threading.Condition()
        self._is_sender_idle = self._is_failing = False
        self._sender = WebhookSender(receiver.name, receiver, self)
        self._sender.thread.start()

    def write(self, records: pl.DataFrame, selected: pl.DataFrame) -> None:
        if records.is_empty():
            return
        self._backfill.observe_records(records)
        if not (changes := self._episodes.update(records)):
            return
        alerts = records[[change.row_index for change in changes]]
        ids, bodies = (
            self._id_generator.generate_ids(alerts),
            encode_json_lines(self._pipeline.engine.select_output(alerts)),
        )
        self._add_notifications(
            build_notifications(self._stream_name, zip(changes, ids, bodies, strict=True))
        )

    def _add_notifications(self, notifications: list[Notification]) -> None:
        with self._changed:
            for notification in notifications:
                self._pending[next(self._entry_ids)] = msgspec.json.encode(notification).decode()
            if (excess_count := len(self._pending) - MAX_PENDING_MESSAGES) > 0:
                log.warning(
                    "%s: the outbox is full; dropped the oldest %s messages", self._name, f"{excess_count:,}"
                )
            for _ in range(excess_count):
                self._pending.popitem(last=False)
            self._is_sender_idle = False
        self._sender.notify_pending()

    def observe_poll(self, result: PollResult) -> None:
        engine = self._pipeline.engine
        if engine.settings.expire < inf:
            expired_keys = [key for key in self._episodes.by_key if key not in engine.keys]
            if changes := self._episodes.delete_keys(expired_keys):
                self._add_notifications(build_recordless_notifications(self._stream_name, changes))
        self._backfill.observe_lag(result.lag)
        self._has_input_ended = result.is_last

    def flush(self, is_final: bool) -> None:
        """At the end of the input, wait until everything is delivered. Otherwise save what is still pending."""
        self._sender.notify_pending()
        with self._changed:
            if is_final and self._has_input_ended:
                self._wait_while(lambda: not self._cancellation.is_cancelled)
            deadline = time.monotonic() + (FINAL_FLUSH_TIMEOUT_SECONDS if is_final else FLUSH_TIMEOUT_SECONDS)
            self._wait_while(
                lambda: not (self._is_sender_idle or self._is_failing) and time.monotonic() < deadline
            )
            if self._metadata is not None:
                self._metadata[OUTBOX_KEY] = list(self._pending.values())
                self._metadata[EPISODES_KEY] = self._episodes.to_builtin()
            if is_final and self._pending:
                outcome = "they are lost" if self._metadata is None else "they are kept in the state"
                log.warning(
                    "%s: %d notifications were not delivered; %s", self._name, len(self._pending), outcome
                )

    def close(self) -> None:
        self._sender.stop()

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        while self._pending and condition():
            self._changed.wait(CANCELLATION_POLL_SECONDS)

    # The `Outbox` protocol, called on the sender's thread.

    def read_entries(self, after_id: int, max_count: int) -> list[OutboxEntry]:
        with self._changed:
            rows = list(islice((row for row in self._pending.items() if row[0] > after_id), max_count))
            self._is_sender_idle = not rows
        return [(entry_id, msgspec.json.decode(body, type=Notification)) for entry_id, body in rows]

    def remove_entries(self, ids: list[int], result: DeliveryResult) -> None:
        with self._changed:
            for entry_id in ids:
                self._pending.pop(entry_id, None)
            self._is_failing = False
            self._changed.notify_all()

    def report_failure(self, error: StreamError) -> None:
        self._is_failing = True
        if isinstance(error, MessageRejectedError | EndpointError):
            self.failure = StreamError(f"{self._name} rejected a notification: {error}")
        if isinstance(error, EndpointError):
            self._sender.stop()
            self._cancellation.cancel()

    def get_stream_statuses(self) -> Mapping[str, StreamAlertStatus]:
        is_backfilling = self._backfill.is_backfilling and not self._has_input_ended
        return {self._stream_name: StreamAlertStatus(self._episodes, self._max_alert_age, is_backfilling)}
