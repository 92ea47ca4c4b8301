"""The service's webhooks. Each message is stored in the transaction of the event that caused it."""

import asyncio
import socket
from collections import Counter
from collections.abc import Container, Coroutine, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

import msgspec

from stream.connectors.episodes import EpisodeTracker
from stream.connectors.options import parse_max_alert_age
from stream.connectors.retry import TransientError
from stream.connectors.webhooks.max_age import BackfillDetector, OutboxEntry, StreamAlertStatus
from stream.connectors.webhooks.notification import (
    Notification,
    build_notifications,
    build_recordless_notifications,
    escape_chat_text,
    make_key_url,
)
from stream.connectors.webhooks.sender import DeliveryResult, WebhookSender
from stream.core.errors import StreamError
from stream.core.event import Key
from stream.core.values import format_value
from stream.engine.alerts.reasons import SILENT
from stream.io.writers import encode_json_lines
from stream.service.storage import StoreWriteError, outbox
lazy from stream.service.durable_stream import DurableStream
lazy from stream.service.service import Service

LAG_CHECK_INTERVAL_SECONDS = 0.5
SHUTDOWN_TIMEOUT_SECONDS = 1.0


INCIDENT_QUEUE = ""
"""The label under which the outbox holds each `QueuedChange`. No webhook can have it."""


class QueuedChange(msgspec.Struct):
    """A change of one episode that has yet to be grouped into an incident."""

    notification: Notification
    is_anomaly: bool
    grouping_webhooks: list[str]
    notified_webhooks: list[str]


class ServiceNotification(Notification, omit_defaults=True):
    """A notification that may be about a whole incident, which is then as `GET /incidents` lists it."""

    incident: dict[str, Any] | None = None

    @property
    def episode_key(self) -> tuple[str, str | None, str]:
        return ("", None, str(self.incident["id"])) if self.incident else super().episode_key

    @property
    def title(self) -> str:
        if not self.incident:
            return super().title
        return f"Incident {self.incident['id']} at {urlsplit(self.url or '').netloc}"


class WebhookDispatcher:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.targets = {webhook.label: webhook for webhook in service.config.webhooks}
        self.result_counts: Counter[tuple[str, str]] = Counter()
        """Messages by webhook label and `DeliveryResult`, and attempts under the result "failed"."""

        self.source_lags: dict[str, int] = {}
        self._backfills: dict[str, BackfillDetector] = {}
        self._senders: list[WebhookSender] = []
        self.port = service.config.port
        """The server sets this once it is listening, since the configured port may be 0."""

    @property
    def dashboard_url(self) -> str:
        config = self._service.config
        if config.external_url:
            return config.external_url.removesuffix("/") + "/"
        host = socket.gethostname() if config.host in ("0.0.0.0", "::") else config.host
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}/"

    def build_messages(self, stream: DurableStream, cursor: int) -> list[tuple[str, bytes]]:
        """Return `(webhook label, message)` for the changes that came with the records after the id `cursor`."""
        state, notifications = stream.state, []
        if (self.targets or state.episode_changes) and state.history.last_id > cursor:
            page = state.history.read_page(cursor, state.history.last_id)
            if self.targets:
                self._get_backfill_detector(stream.name).observe_records(page.records)
        for has_records, run in groupby(state.episode_changes, lambda item: item[0] is not None):
            record_ids, changes = zip(*run, strict=True)
            if has_records:
                records = page.records[[record_id - page.first_id for record_id in record_ids]]
                ids = (f"{stream.id}-{record_id}" for record_id in record_ids)
                bodies = encode_json_lines(state.select_output(records))
                notifications += build_notifications(stream.name, zip(changes, ids, bodies, strict=True))
            else:
                notifications += build_recordless_notifications(stream.name, changes)
        return self._route_notifications(stream, notifications) if notifications else []

    def build_resolutions(
        self, stream: DurableStream, remaining: Mapping[Key, Container[str]]
    ) -> list[tuple[str, bytes]]:
        """Return messages that resolve the stream's announced episodes, except the reasons in `remaining`."""
        announced = _get_announced_episodes(stream)
        changes = [
            announced.make_change(key, "removed", episode)
            for key, episodes in announced.by_key.items()
            for reason, episode in episodes.items()
            if reason not in remaining.get(key, ())
        ]
        return self._route_notifications(stream, build_recordless_notifications(stream.name, changes))

    def _route_notifications(
        self, stream: DurableStream, notifications: list[Notification]
    ) -> list[tuple[str, bytes]]:
        """Address each to the incident queue, and directly to the webhooks that do not group its key."""
        engine, messages = stream.state.engine, []
        webhooks = {
            label: webhook for label, webhook in self.targets.items() if webhook.covers_stream(stream.name)
        }
        reasons = {SILENT, *(rule.text for rule in engine.settings.rules)}
        for notification in notifications:
            notification.url = make_key_url(self.dashboard_url, stream.name, notification.key)
            has_labels = bool(notification.labels) or engine.has_labels(notification.key)
            grouping = [label for label, webhook in webhooks.items() if webhook.groups_alerts(has_labels)]
            direct = [label for label in webhooks if label not in grouping]
            change = QueuedChange(notification, notification.reason not in reasons, grouping, direct)
            messages.append((INCIDENT_QUEUE, msgspec.json.encode(change)))
            messages += [(label, msgspec.json.encode(notification)) for label in direct]
        return messages

    def is_backfilling(self, name: str) -> bool:
        return self._get_backfill_detector(name).is_backfilling

    def notify_pending(self) -> None:
        for sender in self._senders:
            sender.notify_pending()

    def get_stream_statuses(self, label: str) -> dict[str, StreamAlertStatus]:
        return {
            name: StreamAlertStatus(
                _get_announced_episodes(stream),
                parse_max_alert_age(stream.options.max_alert_age),
                self._get_backfill_detector(name).is_backfilling,
                self.dashboard_url,
            )
            for name, stream in self._service.streams.copy().items()
            if self.targets[label].covers_stream(name)
        }

    async def run(self) -> None:
        """Deliver messages until cancelled."""
        await self._service.write(partial(outbox.retain_webhooks, webhooks=[INCIDENT_QUEUE, *self.targets]))
        self._senders = [
            WebhookSender(
                f"webhook {format_value(label)}", webhook.open_receiver(), StoreOutbox(self._service, label)
            )
            for label, webhook in self.targets.items()
        ]
        try:
            for sender in self._senders:
                sender.thread.start()
            while self._senders:
                await asyncio.sleep(LAG_CHECK_INTERVAL_SECONDS)
                for name, stream in self._service.streams.items():
                    self._get_backfill_detector(name).observe_lag(
                        stream.pending_event_count + self.source_lags.get(name, 0)
                    )
        finally:
            for sender in self._senders:
                sender.stop()
            await asyncio.gather(
                *(asyncio.to_thread(sender.thread.join, SHUTDOWN_TIMEOUT_SECONDS) for sender in self._senders)
            )

    async def trim_outbox(self) -> None:
        for label in self.targets:
            if last_id := outbox.find_overflow_id(self._service.database.reader, label):
                with suppress(StoreWriteError):
                    remove = partial(outbox.remove_oldest_messages, webhook=label, last_id=last_id)
                    self.result_counts[label, "dropped"] += await self._service.write(remove)

    def _get_backfill_detector(self, name: str) -> BackfillDetector:
        return self._backfills.get(name) or self._backfills.setdefault(name, BackfillDetector())


def _get_announced_episodes(stream: DurableStream) -> EpisodeTracker:
    """Return the open episodes that no mute withholds."""
    episodes = copy(stream.state.episodes)
    if withheld := stream.state.mute_filter.withheld:
        episodes.by_key = {
            key: {reason: episode for reason, episode in by_reason.items() if (key, reason) not in withheld}
            for key, by_reason in episodes.by_key.copy().items()
        }
    return episodes


class StoreOutbox:
    """The `Outbox` of one webhook. Create it on the event loop; its methods are for the sender's thread."""

    def __init__(self, service: Service, label: str) -> None:
        self._service, self._label, self._event_loop = service, label, asyncio.get_running_loop()

    def read_entries(self, after_id: int, max_count: int) -> list[OutboxEntry]:
        async def read_rows() -> list[tuple[int, bytes]]:
            return outbox.read_messages(self._service.database.reader, self._label, after_id, max_count)

        return [(entry_id, _decode_message(message)) for entry_id, message in self._run_on_loop(read_rows())]

    def remove_entries(self, ids: list[int], result: DeliveryResult) -> None:
        try:
            count = self._run_on_loop(self._service.write(partial(outbox.remove_messages, ids=ids)))
        except StoreWriteError as error:
            raise TransientError(str(error)) from None
        self._service.webhooks.result_counts[self._label, result] += count

    def report_failure(self, error: StreamError) -> None:
        self._service.webhooks.result_counts[self._label, "failed"] += isinstance(error, TransientError)

    def get_stream_statuses(self) -> Mapping[str, StreamAlertStatus]:
        return self._service.webhooks.get_stream_statuses(self._label)

    def _run_on_loop[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(coroutine, self._event_loop).result()


def _decode_message(message: bytes) -> Notification:
    """Version 1 stored the messages of an Alertmanager webhook in Alertmanager's own format."""
    with suppress(msgspec.ValidationError):
        return msgspec.json.decode(message, type=ServiceNotification)
    alert = msgspec.json.decode(message)
    labels, annotations = alert["labels"], alert["annotations"]
    return Notification(
        id="",
        stream=labels["stream"],
        key=labels.get("key"),
        status="resolved" if "endsAt" in alert else "firing",
        reason=annotations["reason"],
        text=escape_chat_text(annotations["summary"]),
    )
