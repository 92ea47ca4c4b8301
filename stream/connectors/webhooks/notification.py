"""The message that announces a change of one episode."""

import html
import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal
from urllib.parse import urlencode
from uuid import uuid4

import msgspec

from stream.connectors.episodes import Episode, EpisodeChange, Resolution
from stream.core.values import escape_unprintable, format_value

ZERO_WIDTH_SPACE = "\u200b"
RESOLUTION_TEMPLATES = {
    "recovered": "no longer {}",
    "accepted": "no longer {} (accepted as the new normal)",
    "muted": "{} is muted",
    "removed": "{} is closed, since its key, rule or stream was removed",
}


class Notification(msgspec.Struct, omit_defaults=True):
    """The body of a JSON webhook, and the stored form of a pending message for any receiver."""

    id: str
    stream: str
    key: str | None
    status: Literal["firing", "resolved"]
    reason: str
    text: str
    record: msgspec.Raw = msgspec.Raw(b"null")
    labels: dict[str, str] = {}
    severity: str | None = None
    is_escalation: bool = False
    resolution: Resolution | None = None
    started_at: datetime | None = None
    time: datetime | None = None
    """The time of the event that caused this change."""

    url: str | None = None
    """Where the service's dashboard shows it."""

    @property
    def episode_key(self) -> tuple[str, str | None, str]:
        return self.stream, self.key, self.reason

    @property
    def title(self) -> str:
        """The same for every notification of an episode, so that a paging service can deduplicate and resolve it."""
        return escape_chat_text(f"{_format_subject(self.stream, self.key)}: {self.reason}")


def build_notifications(
    stream: str, changes: Iterable[tuple[EpisodeChange, str, bytes]]
) -> list[Notification]:
    """Build one notification from each `(change, record id, record as JSON)`."""
    notifications, id_counts = [], Counter[tuple[str, str]]()
    for change, record_id, record in changes:
        notification = build_notification(stream, change)
        index = id_counts[record_id, notification.status]
        id_counts[record_id, notification.status] += 1
        notification.id = f"{record_id}{f'.{index}' * bool(index)}-{notification.status}"
        notification.record = msgspec.Raw(record)
        notifications.append(notification)
    return notifications


def build_recordless_notifications(stream: str, changes: Iterable[EpisodeChange]) -> list[Notification]:
    return build_notifications(stream, ((change, uuid4().hex, b"null") for change in changes))


def build_notification(stream: str, change: EpisodeChange) -> Notification:
    """Build a notification with no id and no record."""
    subject = _format_subject(stream, change.key)
    resolution = None if change.kind in ("opened", "escalated") else change.kind
    return Notification(
        id="",
        stream=stream,
        key=change.key,
        status="resolved" if resolution else "firing",
        resolution=resolution,
        reason=change.episode.reason,
        text=escape_chat_text(f"{subject}: {_describe_change(change.kind, change.episode)}"),
        labels=change.episode.labels,
        severity=change.episode.severity,
        is_escalation=change.kind == "escalated",
        started_at=change.episode.started_at,
        time=change.time,
    )


def make_key_url(dashboard_url: str, stream: str, key: str | None) -> str:
    """
    >>> make_key_url("http://localhost:8000/", "latency", "web 1")
    'http://localhost:8000/#stream=latency&key=web+1'
    """
    return f"{dashboard_url}#{urlencode({'stream': stream} | ({'key': key} if key else {}))}"


def escape_chat_text(text: str) -> str:
    r"""Prevent a terminal or a chat service from interpreting control characters, mentions or link markup.

    >>> escape_chat_text("\x1b[2J <!here> @everyone [a](b)")
    '\\x1b[2J &lt;!here&gt; @\u200beveryone [a]\u200b(b)'
    """
    return re.sub(
        r"@|\](?=\()", rf"\g<0>{ZERO_WIDTH_SPACE}", html.escape(escape_unprintable(text), quote=False)
    )


def _format_subject(stream: str, key: str | None) -> str:
    return stream if key is None else f"{stream}, {key}"


def _describe_change(kind: str, episode: Episode) -> str:
    start = episode.started_at and f"{episode.started_at:%Y-%m-%d %H:%M:%S} UTC"
    if kind in RESOLUTION_TEMPLATES:
        summary = RESOLUTION_TEMPLATES[kind].format(episode.reason)
        return f"{summary}; started {start}" if start else summary
    parts = [f"{episode.reason} ({episode.severity})" if episode.severity else episode.reason]
    if episode.value is not None:
        expected = (
            ", expected {} to {}".format(*map(_format_number, episode.expected)) if episode.expected else ""
        )
        parts.append(f"value {_format_number(episode.value)}{expected}")
    if episode.rate is not None:
        parts.append(f"estimated rate {100 * episode.rate:.3g}%")
    return "; ".join([*parts, f"since {start}"] if start else parts)


def _format_number(value: Any) -> str:
    if not isinstance(value, float):
        return format_value(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"
