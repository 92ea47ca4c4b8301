"""Server-Sent Events. A subscriber is only a cursor into the recent records, so a slow one costs nothing."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
import polars as pl
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stream.io.writers import encode_json_lines
from stream.service.durable_stream import DurableStream
from stream.service.errors import OverloadedError
from stream.service.service import Service
from stream.service.state.history import RecordPage

KEEP_ALIVE_SECONDS = 15.0
PAGE_RECORDS = 500
HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # disables nginx's response buffering
]


class EventStreamResponse(Response):
    """Sends chunks until they end, the client leaves or the service stops. It counts as a subscriber."""

    media_type = "text/event-stream"

    def __init__(self, service: Service, chunks: AsyncIterator[bytes], initial_id: int | None = None) -> None:
        """`initial_id` becomes the client's last event id at once, without dispatching an event."""
        super().__init__()
        self._service, self._chunks, self._initial_id = service, chunks, initial_id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        if service.subscriber_count >= service.config.limits.subscribers:
            raise OverloadedError(
                429, f"the subscriber count has reached limits.subscribers={service.subscriber_count}"
            )

        async def write(chunk: bytes) -> None:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})

        async def forward_chunks() -> None:
            async for chunk in self._chunks:
                await write(chunk)

        async def send_keep_alives() -> None:
            while not service.stopped.is_set():
                await write(b":\n\n")
                with suppress(TimeoutError):
                    await asyncio.wait_for(service.stopped.wait(), KEEP_ALIVE_SECONDS)

        async def wait_for_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        service.subscriber_count += 1
        tasks = []
        try:
            await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
            if self._initial_id is not None:
                await write(b"id: %d\n\n" % self._initial_id)
            tasks = [
                asyncio.create_task(run()) for run in (send_keep_alives, forward_chunks, wait_for_disconnect)
            ]
            for finished_task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                finished_task.result()
        finally:
            service.subscriber_count -= 1
            for task in tasks:
                task.cancel()
        await send({"type": "http.response.body"})


async def generate_updates(stream: DurableStream, after: int, key: str | None) -> AsyncIterator[bytes]:
    """The records after that id: all, or one key's. The empty key stands for the events without one."""
    if after > stream.last_id:  # the id comes from a deleted stream, or postdates a restored backup
        yield _render_gap(None, 0)
        after = 0
    async for page in stream.follow_records(after, PAGE_RECORDS if key is None else 100 * PAGE_RECORDS):
        if page.missed_count:
            yield _render_gap(page.missed_count, page.first_id - 1)
        if key is None:
            yield _render_page(stream, page)
            continue
        rows = np.flatnonzero(page.records["key"].eq_missing(key or None).to_numpy())
        for start in range(0, len(rows), PAGE_RECORDS):
            page_rows = rows[start : start + PAGE_RECORDS]
            yield _render_records(stream, (page_rows + page.first_id).tolist(), page.records[page_rows])


_last_rendered: WeakKeyDictionary[DurableStream, tuple[range, bytes]] = WeakKeyDictionary()


def _render_page(stream: DurableStream, page: RecordPage) -> bytes:
    """Up-to-date subscribers all request the same page, so its rendering is cached."""
    ids, last = range(page.first_id, page.last_id + 1), _last_rendered.get(stream)
    if last is None or last[0] != ids:
        last = _last_rendered[stream] = ids, _render_records(stream, ids, page.records)
    return last[1]


def _render_records(stream: DurableStream, ids: Sequence[int], records: pl.DataFrame) -> bytes:
    lines = encode_json_lines(stream.state.select_output(records))
    return b"".join([b"id: %d\ndata: %b\n\n" % event for event in zip(ids, lines, strict=True)])


def _render_gap(missed_count: int | None, last_id: int) -> bytes:
    return b"event: gap\nid: %d\ndata: %b\n\n" % (last_id, msgspec.json.encode({"missed": missed_count}))
