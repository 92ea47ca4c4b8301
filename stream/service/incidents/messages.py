"""An incident as JSON, and the notifications that open, update and resolve it."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from stream.connectors.webhooks.notification import escape_chat_text
from stream.service.incidents.grouping import Announcement, Incident
from stream.service.notifications import ServiceNotification

MAX_LISTED_KEYS = 10_000
MAX_NOTIFIED_KEYS = 100

UPDATE_INTERVAL_SECONDS = 300.0
"""Further alerts are announced at once if they double the incident, and otherwise after this long."""


def describe_incident(incident: Incident, max_key_count: int = MAX_LISTED_KEYS) -> dict[str, Any]:
    """Return the object that `GET /incidents` lists."""
    keys = incident.keys
    return {
        "id": incident.id,
        "started_at": _to_datetime(incident.started_at),
        "ended_at": None if incident.ended_at is None else _to_datetime(incident.ended_at),
        "resolution": None if incident.ended_at is None else incident.resolution,
        "severity": incident.severity,
        "summary": incident.attribution.describe(),
        "common_labels": incident.attribution.labels,
        "is_fleet_wide": incident.attribution.is_fleet_wide,
        "streams": sorted({stream for stream, _ in keys}),
        "key_count": len(keys),
        "keys": list(dict.fromkeys(key for _, key in keys))[:max_key_count],
        "alerts": [
            {
                "stream": x.stream,
                "key": x.key,
                "reason": x.reason,
                "severity": x.severity,
                "firing": x.is_firing,
                "has_common_labels": x.has_common_labels,
            }
            for x in incident.alerts[:max_key_count]
        ],
    }


def is_update_due(incident: Incident, webhooks: list[str], now: float) -> bool:
    """Whether an incident that is announced as firing has changed enough to announce again."""
    previous, alert_count = incident.announcement, len(incident.alerts)
    return (
        (incident.severity, incident.attribution.labels) != (previous.severity, previous.labels)
        or not set(webhooks) <= set(previous.webhooks)
        or alert_count >= 2 * previous.alert_count
        or (alert_count > previous.alert_count and now - previous.time >= UPDATE_INTERVAL_SECONDS)
    )


def announce_incident(
    incident: Incident, is_firing: bool, webhooks: list[str], now: float
) -> ServiceNotification:
    """Return the incident's next notification, and record it in `incident.announcement`."""
    previous, lead = incident.announcement, incident.lead_alert
    incident.announcement = Announcement(
        previous.count + 1,
        is_firing,
        len(incident.alerts),
        incident.severity,
        incident.attribution.labels,
        webhooks,
        now,
    )
    description = describe_incident(incident, MAX_NOTIFIED_KEYS)
    if is_firing:
        change = "updated" if previous.is_firing else "opened"
    else:
        change = {"muted": "muted", "removed": "closed"}.get(incident.resolution, "resolved")
    heading = escape_chat_text(
        f"Incident {incident.id} {change} ({incident.severity}) in {', '.join(description['streams'])}: "
        f"{description['summary']}"
    )
    is_single_key = description["key_count"] == 1
    return ServiceNotification(
        id=f"incident-{incident.id}-{incident.announcement.count}",
        stream=lead.stream,
        key=lead.key if is_single_key else None,
        status="firing" if is_firing else "resolved",
        resolution=None if is_firing else incident.resolution,
        reason=lead.reason,
        text=f"{heading}. {'Alert' if is_single_key else 'First alert'}: {lead.text}",
        record=msgspec.Raw(incident.lead_record),
        labels=incident.attribution.labels,
        severity=incident.severity,
        started_at=description["started_at"],
        incident=description,
    )


def _to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
