"""`POST /streams/{name}/events`, in plain ASGI: FastAPI would double the cost of a small request."""

import asyncio
import hashlib
from urllib.parse import parse_qs

import msgspec
from starlette.types import Receive, Scope, Send

from stream.core.rejection import RejectionCode
from stream.core.values import format_value
from stream.service.api.asgi import Headers, send_json
from stream.service.decoding.event_table import build_event_table
from stream.service.decoding.request_body import DecodedRequest
from stream.service.dry_run import validate_request
from stream.service.durable_stream import DurableStream
from stream.service.errors import HttpError
from stream.service.group_commit import WriteRequest
from stream.service.limits import MAX_IDEMPOTENCY_KEY_LENGTH
from stream.service.service import Service

JSON_LINES_MEDIA_TYPES = (
    b"application/x-ndjson",
    b"application/ndjson",
    b"application/jsonl",
    b"application/jsonlines",
)
MAX_INLINE_BODY_BYTES = 64 << 10
"""A larger body is decoded on a thread, while the stream processes earlier requests."""

BOOLEAN_VALUES = {"true": True, "1": True, "false": False, "0": False}
_encode = msgspec.json.Encoder().encode


async def ingest_events(service: Service, name: str, scope: Scope, receive: Receive, send: Send) -> None:
    stream, body_reader = service.get_stream(name), service.body_reader
    headers: Headers = scope["header_map"]
    include_records = _parse_flag(scope["query_string"], "records")
    is_dry_run = _parse_flag(scope["query_string"], "dry_run")
    media_type = headers.get(b"content-type", b"").lower()
    if media_type.startswith(b"text/csv"):
        raise HttpError(
            415, "events are JSON; to read a CSV file, make it the stream's source in the config file"
        )
    is_json_lines = media_type.startswith(JSON_LINES_MEDIA_TYPES)
    body = await body_reader.read(scope, receive, service.config.limits.body_bytes)
    try:
        if len(body) > MAX_INLINE_BODY_BYTES:
            request = await asyncio.to_thread(_decode_to_table, stream, body, is_json_lines)
        else:
            posted = stream.decoder.decode(body, is_json_lines)
            request = WriteRequest(posted.events, len(posted.events), posted)
        request.include_records = include_records
        if (key := headers.get(b"idempotency-key")) is not None:
            request.idempotency = _validate_idempotency_key(key), hashlib.sha256(body).digest()
        result = await (
            asyncio.to_thread(validate_request, stream, request) if is_dry_run else stream.submit(request)
        )
    finally:
        body_reader.buffered_bytes -= len(body)
    at_key_limit = not result.accepted and any(
        rejection.code is RejectionCode.KEY_LIMIT for rejection in result.rejected
    )
    await send_json(send, 422 if at_key_limit else 200, _encode(result))


def _decode_to_table(stream: DurableStream, body: bytes, is_json_lines: bool) -> WriteRequest:
    events, indices, rejected = stream.decoder.decode(body, is_json_lines, bool(stream.state.event_schema))
    content = (
        build_event_table(events, stream.model, stream.state.event_schema, stream.options.success)
        if events
        else events
    )
    return WriteRequest(content, len(events), DecodedRequest([], indices, rejected))


def _parse_flag(query: bytes, name: str) -> bool:
    if not query:
        return False
    text = parse_qs(query.decode("latin-1"), keep_blank_values=True).get(name, ["false"])[-1].lower()
    if text not in BOOLEAN_VALUES:
        raise HttpError(422, f"{name} must be true or false, got {format_value(text)}")
    return BOOLEAN_VALUES[text]


def _validate_idempotency_key(key: bytes) -> str:
    if not 0 < len(key) <= MAX_IDEMPOTENCY_KEY_LENGTH:
        raise HttpError(
            400, f"Idempotency-Key must have 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} characters, got {len(key)}"
        )
    return key.decode("latin-1")
