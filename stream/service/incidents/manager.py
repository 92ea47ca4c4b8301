"""The service's incidents.

Each change of an episode is queued in the outbox, in the transaction of the event that caused it. One task takes the
queue in, and in one further transaction stores the incidents, adds their notifications and removes what it took. So a
crash neither loses nor repeats a change, and streams commit without waiting for one another.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from itertools import islice
from math import inf
from sqlite3 import Connection
from typing import Any

import msgspec

from stream.connectors.options import parse_max_alert_age
from stream.service.incidents.attribution import Labels, attribute_keys
from stream.service.incidents.clusters import ClusterDetector
from stream.service.incidents.grouping import (
    AlertId,
    GroupedAlert,
    Incident,
    IncidentGrouper,
    compute_min_alert_count,
)
from stream.service.incidents.messages import announce_incident, describe_incident, is_update_due
from stream.service.notifications import INCIDENT_QUEUE, QueuedChange
from stream.service.storage import StoreWriteError, outbox
from stream.service.storage.incidents import read_incidents, write_incidents
lazy from stream.service.service import Service

logger = logging.getLogger("stream")

GROUP_WAIT_SECONDS = 1.0
"""The queue is read at this interval, so that keys that fail together are announced together."""

MAX_CHANGES_PER_STEP = 50_000
MAX_ENDED_INCIDENTS = 500
MAX_ENDED_ALERTS = 200_000

ORPHAN_TIMEOUT_SECONDS = 3.0
"""An alert ends if its stream has had no such episode for this long, as when its stored state cannot be read."""

UNGROUPED_ID = 0
"""The row of the table `incidents` that holds the ungrouped alerts."""

type Messages = list[tuple[str, bytes]]


class IncidentManager:
    """Call its public methods on the event loop only. `version` increases whenever an incident changes."""

    def __init__(self, service: Service) -> None:
        self._service, self._lock = service, asyncio.Lock()
        self._orphaned_since: dict[AlertId, float] = {}
        self._clusters = ClusterDetector()
        self.version = 0
        self._load()

    def _load(self) -> None:
        bodies = read_incidents(self._service.database.reader)
        ungrouped = bodies.pop(UNGROUPED_ID, None)
        self._grouper = IncidentGrouper(
            [msgspec.msgpack.decode(body, type=Incident) for body in bodies.values()],
            msgspec.msgpack.decode(ungrouped, type=list[GroupedAlert]) if ungrouped else (),
            self._clusters.find_cluster,
        )
        self._descriptions = {
            id: describe_incident(incident) for id, incident in self._grouper.incidents.items()
        }

    def list_incidents(self, limit: int = 100) -> list[dict[str, Any]]:
        """Return the committed incidents, newest first."""
        descriptions = self._descriptions.values()
        return sorted(descriptions, key=lambda each: (each["started_at"], each["id"]), reverse=True)[:limit]

    async def run(self) -> None:
        """Take in the queue until cancelled."""
        while True:
            await asyncio.sleep(GROUP_WAIT_SECONDS)
            try:
                await self.process_queue()
            except Exception:
                logger.exception("grouping alerts into incidents failed, and will be retried")

    async def process_queue(self) -> None:
        """Take in every queued change, unless the store cannot be written."""
        async with self._lock:
            has_more = True
            while has_more:
                rows = outbox.read_messages(
                    self._service.database.reader, INCIDENT_QUEUE, 0, MAX_CHANGES_PER_STEP
                )
                has_more = len(rows) == MAX_CHANGES_PER_STEP
                try:
                    await self._run_step(rows, has_more)
                except Exception as error:
                    self._load()
                    if not isinstance(error, StoreWriteError):
                        raise
                    return

    async def _run_step(self, rows: list[tuple[int, bytes]], has_more: bool) -> None:
        grouper = self._grouper
        if not rows and not grouper.firing_ids:
            return
        previous_ungrouped_count = len(grouper.ungrouped_alerts)
        messages = await asyncio.to_thread(self._apply_changes, [body for _, body in rows], has_more)
        if not (rows or grouper.changed_ids or len(grouper.ungrouped_alerts) != previous_ungrouped_count):
            return
        removed_ids = set(self._find_expired_ids())
        changed = [grouper.incidents[id] for id in grouper.changed_ids - removed_ids]
        grouper.remove_incidents(removed_ids)
        grouper.changed_ids.clear()

        def write(connection: Connection) -> None:
            bodies = {incident.id: msgspec.msgpack.encode(incident) for incident in changed}
            bodies[UNGROUPED_ID] = msgspec.msgpack.encode(list(grouper.ungrouped_alerts.values()))
            write_incidents(connection, bodies, removed_ids)
            outbox.add_messages(connection, messages)
            outbox.remove_messages(connection, [row_id for row_id, _ in rows])

        await self._service.write(write)
        self._descriptions |= {incident.id: describe_incident(incident) for incident in changed}
        self._descriptions = {id: self._descriptions[id] for id in grouper.incidents}
        self.version += bool(changed)
        if messages:
            self._service.webhooks.notify_pending()

    def _apply_changes(self, bodies: list[bytes], has_more: bool) -> Messages:
        """Update the incidents, and return the notifications that follow."""
        grouper, now = self._grouper, time.time()
        self._clusters.engines = {name: x.state.engine for name, x in self._service.streams.copy().items()}
        grouper.min_alert_count = compute_min_alert_count(self._clusters.false_alert_rate)
        outcomes = [
            (change, self._apply_change(change, seconds)) for seconds, change in _sort_changes(bodies, now)
        ]
        if not has_more:
            self._resolve_orphans(now)
        messages = [message for change, alert in outcomes for message in _notify_individually(change, alert)]
        records = {id(alert): change.notification.record for change, alert in reversed(outcomes)}
        for incident in map(grouper.incidents.__getitem__, grouper.grown_ids):
            self._attribute(incident)
            if (record := records.get(id(incident.lead_alert))) is not None:
                incident.lead_record = bytes(record)
        grouper.grown_ids.clear()
        for incident in grouper.incidents.values():
            if incident.id in grouper.changed_ids or incident.ended_at is None:
                messages += self._notify_incident(incident, now, has_more)
        return messages

    def _apply_change(self, change: QueuedChange, seconds: float) -> GroupedAlert | None:
        notification = change.notification
        if notification.status == "resolved":
            return self._grouper.resolve_alert(
                notification.episode_key, seconds, notification.resolution or "recovered"
            )
        return self._grouper.open_alert(
            GroupedAlert(
                *notification.episode_key,
                severity=notification.severity,
                is_anomaly=change.is_anomaly,
                started_at=seconds,
                text=notification.text,
                webhooks=change.grouping_webhooks,
                notified_webhooks=change.notified_webhooks,
            )
        )

    def _resolve_orphans(self, now: float) -> None:
        """The streams' episodes are ahead of the queue, so a missing one is given time for its change to arrive."""
        streams, orphaned_since = self._service.streams.copy(), {}
        for alert_id in self._grouper.firing_ids:
            name, key, reason = alert_id
            if name not in streams or reason not in streams[name].state.episodes.by_key.get(key, ()):
                orphaned_since[alert_id] = self._orphaned_since.get(alert_id, now)
                if now - orphaned_since[alert_id] >= ORPHAN_TIMEOUT_SECONDS:
                    self._grouper.resolve_alert(alert_id, now, "removed")
        self._orphaned_since = orphaned_since

    def _attribute(self, incident: Incident) -> None:
        """Warnings that chance explains are left out, so that a false alert cannot hide a single failed host."""
        alerts = [alert for alert in incident.alerts if alert.is_conclusive]
        if not alerts or len(incident.alerts) - len(alerts) >= self._grouper.min_alert_count:
            alerts = incident.alerts
        affected_keys = {(alert.stream, alert.key) for alert in alerts}
        affected, unaffected = list[Labels](), list[Labels]()
        for name in {alert.stream for alert in alerts}:
            if stream := self._service.streams.get(name):
                engine = stream.state.engine
                for key in list(engine.keys):
                    (affected if (name, key) in affected_keys else unaffected).append(engine.get_labels(key))
        incident.attribution = attribute_keys(affected, unaffected)
        selector = incident.attribution.labels.items()
        for alert in incident.alerts:
            stream = self._service.streams.get(alert.stream)
            alert.has_common_labels = bool(
                selector and stream and selector <= stream.state.engine.get_labels(alert.key).items()
            )

    def _notify_incident(self, incident: Incident, now: float, has_more: bool) -> Messages:
        targets = self._service.webhooks.targets
        webhooks = sorted({label for alert in incident.alerts for label in alert.webhooks} & targets.keys())
        is_open, statuses = incident.ended_at is None, list[bool]()
        if not webhooks:
            return []
        if incident.announcement.is_firing:
            statuses += [True] * (is_open and is_update_due(incident, webhooks, now))
        elif self._is_announceable(incident, now, has_more):
            statuses.append(True)
        if not is_open and (statuses or incident.announcement.is_firing):
            statuses.append(False)
        if statuses:
            self._grouper.changed_ids.add(incident.id)
        notifications = [announce_incident(incident, is_firing, webhooks, now) for is_firing in statuses]
        for notification in notifications:
            notification.url = f"{self._service.webhooks.dashboard_url}#view=incidents"
        return [
            (label, msgspec.json.encode(notification)) for notification in notifications for label in webhooks
        ]

    def _is_announceable(self, incident: Incident, now: float, has_more: bool) -> bool:
        """An incident older than `max_alert_age` is announced only if it is firing once its streams have caught up."""
        latest = incident.alerts[-1]
        if (stream := self._service.streams.get(latest.stream)) is None:
            return False
        if now - latest.started_at <= parse_max_alert_age(stream.options.max_alert_age):
            return True
        is_backfilling = any(
            map(self._service.webhooks.is_backfilling, {alert.stream for alert in incident.alerts})
        )
        return incident.ended_at is None and not has_more and not is_backfilling

    def _find_expired_ids(self) -> Iterator[int]:
        """Yield the ended incidents beyond the limits. The newest is kept, so that no id is reused."""
        incident_count = alert_count = 0
        for incident in islice(reversed(self._grouper.incidents.values()), 1, None):
            if incident.ended_at is not None:
                incident_count, alert_count = incident_count + 1, alert_count + len(incident.alerts)
                if incident_count >= MAX_ENDED_INCIDENTS or alert_count > MAX_ENDED_ALERTS:
                    yield incident.id


def _sort_changes(bodies: list[bytes], now: float) -> list[tuple[float, QueuedChange]]:
    """Return the changes in order of event time, keeping each alert's own order. Arrival stands in for no time."""
    timed, latest_times = [], dict[AlertId, float]()
    for index, body in enumerate(bodies):
        change = msgspec.json.decode(body, type=QueuedChange)
        alert_id, event_time = change.notification.episode_key, change.notification.time
        seconds = event_time.timestamp() if event_time else now + 1e-6 * index
        latest_times[alert_id] = seconds = max(seconds, latest_times.get(alert_id, -inf))
        timed.append((seconds, change))
    return sorted(timed, key=lambda item: item[0])


def _notify_individually(change: QueuedChange, alert: GroupedAlert | None) -> Messages:
    """Return the messages of an alert that is in no incident, or the resolution of one that was notified before."""
    notification, webhooks = change.notification, change.grouping_webhooks
    if alert and notification.status == "resolved":
        webhooks = [label for label in webhooks if label in alert.notified_webhooks]
    elif alert and alert.is_grouped:
        return []
    elif alert:
        alert.notified_webhooks = sorted({*alert.notified_webhooks, *webhooks})
    return [(label, msgspec.json.encode(notification)) for label in webhooks]
