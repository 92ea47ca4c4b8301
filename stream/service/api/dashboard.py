"""The dashboard: one page, and one event stream that sends it complete views.

Sending every record would overload the page on a fast stream. A view has the same cost at any event rate, and the
next view is all that the page needs after a restart or a lost connection.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from math import ceil
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from pydantic import NonNegativeInt

from stream.connectors.episodes import Episode
from stream.core.event import Key
from stream.core.frozen import replace
from stream.report.history import MAX_BUCKETS_PER_KEY, DownsampledHistory
from stream.report.page import build_content_security_policy, encode_json, render_page
from stream.report.views import (
    KeyDistributions,
    build_key_view,
    describe_fit,
    describe_model,
)
from stream.service.api import listings
from stream.service.api.parameters import KeyFilterDependency, ServiceDependency
from stream.service.api.subscriptions import EventStreamResponse
from stream.service.dry_run import find_example_event
from stream.service.durable_stream import DurableStream
from stream.service.errors import OverloadedError
from stream.service.service import Service

KEY_PAGE_SIZE = 50
MAX_CHART_EVENTS = MAX_BUCKETS_PER_KEY // 2
CONTEXT_EVENTS = 200
MAX_INCIDENTS, MAX_RECENT_INCIDENTS = 1000, 20

MIN_REFRESH_SECONDS, MAX_REFRESH_SECONDS = 0.5, 5.0
IDLE_TO_RENDER_RATIO = 4.0
"""A session waits this multiple of the time that its last view took, to leave CPU time for ingestion."""

HEARTBEAT_SECONDS = 1.0

router = APIRouter(include_in_schema=False)


@router.get("/")
async def get_dashboard(service: ServiceDependency) -> Response:
    text = render_page("dashboard", "bayes-stream", {"token": bool(service.config.token)})
    return HTMLResponse(
        text,
        headers={
            "content-security-policy": build_content_security_policy("dashboard"),
            "cache-control": "no-cache",
        },
    )


@router.get("/dashboard/live")
async def subscribe_to_views(
    service: ServiceDependency,
    key_filter: KeyFilterDependency,
    stream: str = "",
    key: str | None = None,
    offset: NonNegativeInt = 0,
    view: str = "",
) -> Response:
    if not stream and (view == "incidents" or (not view and service.incidents.list_incidents(1))):
        return EventStreamResponse(service, DashboardSession(service).generate_events())
    return EventStreamResponse(
        service, DashboardSession(service, stream, key, key_filter, offset).generate_events()
    )


class DashboardSession:
    """One open page. It shows the overview if `name` is None.

    If `name` is empty or `key` is None, the first stream or key is selected, and stays selected. The empty key
    stands for the events without one.
    """

    def __init__(
        self,
        service: Service,
        name: str | None = None,
        key: str | None = None,
        key_filter: listings.KeyFilter | None = None,
        offset: int = 0,
    ) -> None:
        self._service, self._name, self._key = service, name, key
        self._key_filter, self._offset = key_filter, offset

    async def generate_events(self) -> AsyncIterator[bytes]:
        """Yield `streams`, `overview` and `stream` whenever their contents change, and `heartbeat` in between."""
        list_version: object = None
        view_version: object = None
        overview_version: object = None
        while True:
            start_time, service = time.monotonic(), self._service
            version: object = [
                *map(self._get_version, service.streams.values()),
                *service.stream_errors.items(),
            ]
            if version != list_version:
                list_version, streams = version, _list_streams(service)
                if self._name == "" and streams:
                    self._name = streams[0]["name"]
                yield _encode_event("streams", {"streams": streams, "selected": self._name})
            if (version := (service.incidents.version, _get_current_mute_ids(service))) != overview_version:
                overview_version = version
                yield _encode_event("overview", _build_overview(service, is_complete=self._name is None))
            if (stream := service.streams.get(self._name or "")) is None:
                view_version = None
            elif (
                version := (self._get_version(stream), service.mutes.get_active_matchers(stream.name))
            ) != view_version:
                try:
                    view = await self._build_view(stream)
                except (
                    OverloadedError
                ):  # the stream needs recovery; without a heartbeat the page shows as stale
                    await asyncio.sleep(MIN_REFRESH_SECONDS)
                    continue
                view_version = version
                yield _encode_event("stream", view)
            delay = min(
                max(MIN_REFRESH_SECONDS, IDLE_TO_RENDER_RATIO * (time.monotonic() - start_time)),
                MAX_REFRESH_SECONDS,
            )
            for _ in range(step_count := ceil(delay / HEARTBEAT_SECONDS)):
                await asyncio.sleep(delay / step_count)
                yield _encode_event("heartbeat", None)

    def _get_version(self, stream: DurableStream) -> tuple[object, ...]:
        return (
            stream.id,
            stream.last_id,
            stream.counts,
            stream.options,
            self._service.stream_errors.get(stream.name),
        )

    async def _build_view(self, stream: DurableStream) -> dict[str, Any]:
        offset, key_filter = self._offset, self._key_filter
        match_count, keys = await asyncio.to_thread(
            listings.rank_keys, stream, KEY_PAGE_SIZE, offset, key_filter
        )
        if offset and not keys:  # the page is past the last key
            self._offset = 0
            return await self._build_view(stream)
        if self._key is None and keys:
            self._key = keys[0] or ""
        key, engine = self._key or None, stream.state.engine
        return {
            "name": stream.name,
            "model": describe_model(stream.model),
            "error": self._service.stream_errors.get(stream.name),
            "example": None if stream.counts.keys else await asyncio.to_thread(find_example_event, stream),
            "events": stream.counts.events,
            "keys": stream.counts.keys,
            "alerts": stream.counts.alerts,
            **describe_fit(engine),
            "has_labels": engine.has_any_labels,
            "matching": match_count,
            "offset": offset,
            "page_size": KEY_PAGE_SIZE,
            "listed": await asyncio.to_thread(_list_keys, stream, keys),
            "key": self._key,
            "is_muted": any(
                mute.matches_key(key, engine.get_labels)
                for mute in self._service.mutes.get_active_matchers(stream.name)
            ),
            "key_is_pending": engine.has_key_data(key),
            "view": None if self._key is None else await _build_key_view(stream, key),
        }


def _encode_event(kind: str, data: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode_json(data))


def _get_current_mute_ids(service: Service) -> list[int]:
    """Those that have not ended, newest first."""
    return [
        mute_id
        for mute_id, mute in reversed(service.mutes.by_id.items())
        if mute.end.timestamp() > time.time()
    ]


def _build_overview(service: Service, is_complete: bool) -> dict[str, Any]:
    """Every page shows the number of current incidents and the mutes. The overview page also lists incidents."""
    incidents = service.incidents.list_incidents(MAX_INCIDENTS)
    current = [incident for incident in incidents if incident["ended_at"] is None]
    recent = [incident for incident in incidents if incident["ended_at"] is not None][:MAX_RECENT_INCIDENTS]
    return {
        "current_count": len(current),
        "incidents": current + recent if is_complete else None,
        "mutes": list(map(service.mutes.describe_mute, _get_current_mute_ids(service))),
    }


def _list_streams(service: Service) -> list[dict[str, Any]]:
    """A stream that is not running has only a name and an error."""
    running = [
        {name: summary[name] for name in ("name", "events", "keys", "alerting")}
        for summary in listings.summarize_streams(service)
    ]
    stopped = [{"name": name} for name in service.stream_errors if name not in service.streams]
    return [entry | {"error": service.stream_errors.get(entry["name"])} for entry in running + stopped]


def _list_keys(stream: DurableStream, keys: list[Key]) -> list[dict[str, Any]]:
    latest, alerts = stream.history.get_latest_records(keys), stream.state.active_alerts
    counts = dict(zip(latest["key"], latest["n"], strict=True)) if latest.height else {}
    return [
        {
            "key": key,
            "n": counts[key],
            "alerts": alerts.by_key.get(key, (0,))[0],
            "reasons": [episode.reason for episode in _get_open_episodes(stream, key)],
        }
        for key in keys
        if key in counts
    ]


def _get_open_episodes(stream: DurableStream, key: Key) -> list[Episode]:
    return list(stream.state.episodes.by_key.get(key, {}).values())


async def _build_key_view(stream: DurableStream, key: Key) -> dict[str, Any] | None:
    episodes = _get_open_episodes(stream, key)
    records = await stream.get_key_history(key, MAX_CHART_EVENTS)
    if not records.height:
        return None
    # The chart reaches back to before the oldest open episode, as far as the history allows.
    first_n = min((episode.first_n for episode in episodes if episode.first_n), default=records["n"][-1])
    if (record_count := records["n"][-1] - first_n + CONTEXT_EVENTS) > MAX_CHART_EVENTS:
        records = await stream.get_key_history(key, record_count)
    distributions = await stream.run_query(lambda engine: KeyDistributions.from_engine(engine, key))
    alert_count = stream.state.active_alerts.by_key.get(key, (0,))[0]

    def build_view() -> dict[str, Any]:
        history = DownsampledHistory(stream.settings.level)
        history.add(records)
        key_history = replace(history.get_charted_keys()[0], alerts=alert_count)
        return build_key_view(key_history, history, distributions, stream.model)

    details = {
        "active": list(map(_describe_episode, episodes)),
        "labels": stream.state.engine.get_labels(key),
    }
    return await asyncio.to_thread(build_view) | details


def _describe_episode(episode: Episode) -> dict[str, Any]:
    return {
        "reason": episode.reason,
        "severity": episode.severity,
        "started_at": episode.started_at and episode.started_at.timestamp(),
        "n": episode.first_n,
        "label": episode.value if isinstance(episode.value, str) else None,
    }
