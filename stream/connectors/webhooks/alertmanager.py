"""Notifications to the Alertmanager API, version 2: https://prometheus.io/docs/alerting/latest/alerts_api/."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import batched
from typing import Any

from stream.connectors.retry import TransientError
from stream.connectors.timer import PeriodicTimer
from stream.connectors.webhooks.notification import Notification
from stream.connectors.webhooks.receiver import JsonReceiver
from stream.engine.alerts.reasons import WARNING

RESEND_INTERVAL_SECONDS = 60.0
"""Alertmanager resolves an alert that is not repeated within its `resolve_timeout`, by default five minutes."""

RESOLVED_RESEND_SECONDS = 300.0
"""How long the API asks clients to repeat a resolved alert, since Alertmanager loses its alerts on a restart."""

DEFAULT_GROUP_WAIT = timedelta(seconds=30)
"""Alertmanager notifies nobody of an alert that it sees firing for less than its `group_wait`."""

DELAYED_ALERT_DURATION = timedelta(seconds=45)
"""How long an episode that ended before it could be delivered stays firing in Alertmanager."""

OWN_LABELS = ("stream", "key", "reason", "severity")

type AlertmanagerAlert = dict[str, Any]


class AlertmanagerReceiver(JsonReceiver):
    """Sends each episode as its own alert, identified by OWN_LABELS and its key's labels."""

    batch_size = 200

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._resend_timer: PeriodicTimer | None = None
        self._resolved_alerts: dict[Any, tuple[AlertmanagerAlert, float]] = {}
        """By episode key: the alert, and the monotonic time until which it is repeated."""

        self._backlog_keys: set[Any] = set()
        """The episodes that were opened by the messages now being delivered, which may also close them."""

        self._had_outage = True  # the messages of an earlier process may be pending

    def send(self, notifications: Sequence[Notification]) -> None:
        now, alerts, latest = datetime.now(UTC), [], {}
        for notification in notifications:
            if notification.status == "resolved":
                alert = _build_alert(notification, now, self._get_end_time(notification, now))
            else:
                alert = _build_alert(notification, now)
                self._backlog_keys.add(notification.episode_key)
            if notification.is_escalation:  # the new severity label makes this a different alert
                alerts.append({**alert, "labels": {**alert["labels"], "severity": WARNING}, "endsAt": now})
            alerts.append(alert)
            latest[notification.episode_key] = alert
        try:
            self._post_json(alerts)
        except TransientError:
            self._had_outage = True
            raise
        for key, alert in latest.items():
            self._resolved_alerts.pop(key, None)
            if "endsAt" in alert:
                self._resolved_alerts[key] = alert, time.monotonic() + RESOLVED_RESEND_SECONDS
        if len(notifications) < self.batch_size and not self._had_outage:
            self._backlog_keys.clear()

    def resend_alerts(self, get_firing: Callable[[], Iterable[Notification]]) -> None:
        self._backlog_keys.clear()
        self._had_outage = False
        if self._resend_timer and not self._resend_timer.is_due:
            return
        self._resend_timer = PeriodicTimer(RESEND_INTERVAL_SECONDS)
        self._resolved_alerts = {
            key: entry for key, entry in self._resolved_alerts.items() if entry[1] > time.monotonic()
        }
        now, resolved = datetime.now(UTC), [alert for alert, _ in self._resolved_alerts.values()]
        alerts = resolved + [_build_alert(notification, now) for notification in get_firing()]
        for batch in batched(alerts, self.batch_size, strict=False):
            self._post_json(batch)

    def _get_end_time(self, notification: Notification, now: datetime) -> datetime:
        """Return the true end, unless Alertmanager would then notify nobody only because delivery was late."""
        start, end = notification.started_at, notification.time
        is_long = bool(start and end and end - start >= DEFAULT_GROUP_WAIT)
        if notification.episode_key in self._backlog_keys and (self._had_outage or is_long):
            return now + DELAYED_ALERT_DURATION
        return min(end or now, now)


def _build_alert(
    notification: Notification, now: datetime, ends_at: datetime | None = None
) -> AlertmanagerAlert:
    alert = {
        "labels": _build_labels(notification),
        "annotations": {"summary": notification.text, "reason": notification.reason},
        "startsAt": min(notification.started_at or now, now, ends_at or now),
    }
    optional_fields = {"endsAt": ends_at, "generatorURL": notification.url}
    return alert | {name: value for name, value in optional_fields.items() if value}


def _build_labels(notification: Notification) -> dict[str, str]:
    """As in Prometheus, a key's label that clashes with one of the alert's gets the prefix `exported_`."""
    own_labels = {"alertname": "BayesStreamAlert"} | {
        name: getattr(notification, name) for name in OWN_LABELS
    }
    labels = {}
    for name, value in notification.labels.items():
        if not name.startswith("__"):
            name = re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)
            labels[f"exported_{name}" if name in own_labels else name] = value
    return labels | {name: value for name, value in own_labels.items() if value}
