"""Streams and keys as JSON values."""

import asyncio
from collections.abc import Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec

from stream.core.event import Key
from stream.core.frozen import asdict
from stream.core.labels import matches_labels
from stream.io.writers import encode_json_lines
from stream.service.durable_stream import DurableStream
from stream.service.service import Service


def summarize_stream(stream: DurableStream) -> dict[str, Any]:
    engine = stream.state.engine
    return {
        "name": stream.name,
        "spec": {"model": stream.options.model} | stream.options.model_dump(exclude_unset=True),
        **asdict(stream.counts),
        "alerting": len(stream.state.active_alerts.active_keys),
        "last_id": stream.last_id,
        "advice": engine.advice,
        "calibration": engine.get_calibration_counts(),
    }


def summarize_streams(service: Service) -> list[dict[str, Any]]:
    """Streams with alerting keys come first."""
    return sorted(
        map(summarize_stream, service.streams.values()),
        key=lambda summary: (not summary["alerting"], summary["name"]),
    )


class KeyFilter(NamedTuple):
    contains: str = ""
    """A substring of the key, in any case."""

    labels: Mapping[str, str] = {}


def rank_keys(
    stream: DurableStream, limit: int, offset: int = 0, key_filter: KeyFilter | None = None
) -> tuple[int, list[Key]]:
    """The number of matching keys, and one page of them: alerting keys, latest first, then the rest by arrival."""
    state = stream.state
    # Each copy is atomic under the GIL, so processing on another thread cannot interleave with it.
    keys, alerting = list(state.engine.keys), state.active_alerts.active_keys.copy()
    if key_filter and any(key_filter):
        if substring := key_filter.contains.casefold():
            keys = [key for key in keys if key and substring in key.casefold()]
        if key_filter.labels:
            keys = [key for key in keys if matches_labels(state.engine.get_labels(key), key_filter.labels)]
        matching = set(keys)
        alerting = {key: None for key in alerting if key in matching}
    ranked = chain(reversed(alerting), (key for key in keys if key not in alerting))
    return len(keys), list(islice(ranked, offset, offset + limit))


async def get_key_page(
    stream: DurableStream, limit: int, offset: int, key_filter: KeyFilter
) -> dict[str, Any]:
    total, keys = await asyncio.to_thread(rank_keys, stream, limit, offset, key_filter)
    latest, active_alerts = await stream.get_latest_records(keys), stream.state.active_alerts
    encoded = await asyncio.to_thread(encode_json_lines, stream.state.select_output(latest))
    lines = dict(zip(latest["key"], encoded, strict=True))
    rows = []
    for key in filter(lines.__contains__, keys):
        alerts, reason, *_ = active_alerts.by_key.get(key, (0, None))
        record = msgspec.Raw(lines[key])
        rows.append(
            {
                "key": key,
                "alerting": key in active_alerts.active_keys,
                "alerts": alerts,
                "last_reason": reason,
                "record": record,
            }
        )
    return {"total": total, "keys": rows}
