"""`POST /api/v1/write` and `POST /v1/metrics`. A stream receives the series that its `metric_name` names."""

import asyncio
import gzip
import hashlib
import io
import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import cramjam
import polars as pl
from fastapi import APIRouter, Request, Response
from prometheus_client import Counter
from starlette.types import Scope

from stream.connectors.push import otlp
from stream.connectors.push.remote_write import BUCKET_SUFFIX, RemoteWriteDecoder
from stream.connectors.push.samples import PushRequest, RequestTooLargeError, SampleKind
from stream.core.errors import DataError, StreamError
from stream.core.labels import MAX_LABEL_COUNT, MAX_LABELS_LENGTH
from stream.core.rejection import Rejection
from stream.core.values import format_value
from stream.service.api import openapi
from stream.service.api.asgi import RETRY_HEADERS, Headers
from stream.service.decoding.event_table import EventTable
from stream.service.decoding.request_body import DecodedRequest
from stream.service.durable_stream import DurableStream
from stream.service.errors import HttpError, OverloadedError, get_http_status
from stream.service.group_commit import WriteRequest
from stream.service.service import Service

OTLP_PATH = "/v1/metrics"
PROTOBUF, JSON = "application/x-protobuf", "application/json"
REMOTE_WRITE_ENCODINGS, OTLP_ENCODINGS = ("snappy",), ("identity", "gzip")
MAX_INLINE_BODY_BYTES = 512 << 10
"""A larger body is decoded on a thread, so that it does not block the event loop."""

logger = logging.getLogger("stream")
router = APIRouter()


class PushResult(NamedTuple):
    rejected_count: int
    reason: str
    """Describes the first rejected sample."""


@router.post(
    "/api/v1/write",
    status_code=204,
    responses={
        **openapi.ERRORS,
        400: openapi.describe_response(openapi.ERROR, "Only the valid samples are stored."),
    },
    openapi_extra=openapi.describe_push_request(
        "A prometheus.WriteRequest", [PROTOBUF], REMOTE_WRITE_ENCODINGS
    ),
)
async def receive_remote_write(request: Request) -> Response:
    """Prometheus remote write 1.0. Each stream receives the series that its `metric_name` names."""
    media_type, _, parameters = request.headers.get("content-type", PROTOBUF).partition(";")
    if media_type.strip().lower() != PROTOBUF or parameters.strip() not in (
        "",
        "proto=prometheus.WriteRequest",
    ):
        raise HttpError(
            415, f"only remote write 1.0 is supported: send a prometheus.WriteRequest as {PROTOBUF}"
        )
    ingester: PushIngester = request.app.state.push_ingester
    result = await ingester.ingest_request(
        request, REMOTE_WRITE_ENCODINGS, ingester.remote_write_decoder.decode
    )
    if result.rejected_count:  # a sender does not retry a 400, and the other samples are stored
        raise HttpError(400, f"{result.rejected_count:,} samples were rejected; {result.reason}")
    return Response(status_code=204)


@router.post(
    OTLP_PATH,
    response_class=Response,
    responses={
        200: {
            "description": "An ExportMetricsServiceResponse, whose partial_success counts rejected points."
        },
        "default": {"description": "A google.rpc.Status, in the request's encoding. Retry after 503."},
    },
    openapi_extra=openapi.describe_push_request(
        "An ExportMetricsServiceRequest", [PROTOBUF, JSON], OTLP_ENCODINGS
    ),
)
async def receive_otlp_metrics(request: Request) -> Response:
    """OTLP over HTTP. Each stream receives the data points that its `metric_name` names."""
    media_type = _get_media_type(request.scope["header_map"])
    if media_type not in (PROTOBUF, JSON):
        raise HttpError(415, f"Content-Type must be {PROTOBUF} or {JSON}, got {format_value(media_type)}")
    ingester: PushIngester = request.app.state.push_ingester
    decode = partial(otlp.decode_request, is_json=media_type == JSON)
    result = await ingester.ingest_request(request, OTLP_ENCODINGS, decode)
    return Response(otlp.encode_response(*result, is_json=media_type == JSON), media_type=media_type)


def make_otlp_error_response(scope: Scope, error: StreamError) -> Response:
    """OTLP requires a `Status` message in the request's own encoding."""
    is_json, status = _get_media_type(scope["header_map"]) == JSON, get_http_status(error)
    reason = str(error).encode(errors="backslashreplace").decode()
    headers = RETRY_HEADERS if status == 503 else None
    return Response(otlp.encode_error(reason, is_json), status, headers, JSON if is_json else PROTOBUF)


def _get_media_type(headers: Headers) -> str:
    return headers.get(b"content-type", b"").decode("latin-1").partition(";")[0].strip().lower()


class PushIngester:
    """Routes the samples of a request to streams. The body's hash is its idempotency key."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.remote_write_decoder = RemoteWriteDecoder()
        self._reported_stream_ids: set[int] = set()
        self._unmatched_counter = Counter(
            "bayes_stream_push_unmatched_series",
            "Pushed series that no stream's metric_name names.",
            registry=service.registry,
        )

    async def ingest_request(
        self, request: Request, encodings: tuple[str, ...], decode: Callable[[bytes, PushRequest], None]
    ) -> PushResult:
        """Respond once every stream has committed its samples. `encodings` starts with the protocol's default."""
        service, limits = self._service, self._service.config.limits
        if (encoding := request.headers.get("content-encoding", encodings[0]).lower()) not in encodings:
            raise HttpError(
                415, f"Content-Encoding must be {' or '.join(encodings)}, got {format_value(encoding)}"
            )
        streams = [stream for stream in service.streams.values() if stream.options.metric_name]
        body = await service.body_reader.read(
            request.scope, request.receive, limits.body_bytes, is_encoded=True
        )
        buffered_bytes = len(body)
        try:
            body = _decompress_body(body, encoding, limits.body_bytes)
            service.body_reader.buffered_bytes += len(body)
            buffered_bytes += len(body)
            route = partial(self._route_samples, body, decode, streams)
            digest, batches = await asyncio.to_thread(route) if len(body) > MAX_INLINE_BODY_BYTES else route()
            for stream, _, kind in batches:
                if kind == "cumulative_sum":
                    await self._enable_counter(stream)
            writes = [
                (stream, _build_write(stream, events, kind, digest)) for stream, events, kind in batches
            ]
            results = await asyncio.gather(
                *(_submit_write(*write) for write in writes), return_exceptions=True
            )
        except DataError as error:
            raise HttpError(413 if isinstance(error, RequestTooLargeError) else 400, str(error)) from None
        finally:
            service.body_reader.buffered_bytes -= buffered_bytes
        rejected_count, reason = 0, ""
        for (stream, _), result in zip(writes, results, strict=True):
            if isinstance(result, BaseException):
                raise result
            if result.rejected_count and stream.id not in self._reported_stream_ids:
                self._reported_stream_ids.add(stream.id)  # a sender may ignore `partial_success`
                logger.warning("a pushed sample was rejected: %s", result.reason)
            rejected_count, reason = rejected_count + result.rejected_count, reason or result.reason
        return PushResult(rejected_count, reason)

    def _route_samples(
        self, body: bytes, decode: Callable[[bytes, PushRequest], None], streams: list[DurableStream]
    ) -> tuple[bytes, list[tuple[DurableStream, pl.DataFrame, SampleKind]]]:
        """Return the body's hash, and each stream's events of each kind."""
        names = [_get_metric_name(stream) for stream in streams]
        histogram_names = {
            name for name, stream in zip(names, streams, strict=True) if stream.options.aggregate
        }
        samples = PushRequest(set(names), histogram_names, self._service.config.limits.request_events)
        decode(body, samples)
        self._unmatched_counter.inc(samples.unmatched_count)
        batches = []
        for (name, kind), columns in samples.columns.items():
            if (events := columns.to_events()).height:
                batches += [
                    (stream, events, kind) for stream, x in zip(streams, names, strict=True) if x == name
                ]
        return hashlib.sha256(body).digest(), batches

    async def _enable_counter(self, stream: DurableStream) -> None:
        """Set `counter` on a stream that leaves it unset and has no state yet."""
        if stream.options.counter is None and not stream.counts.keys:
            with suppress(HttpError):  # it has state after all, so the samples are rejected
                await self._service.update_stream(stream.name, {"counter": True})


def _build_write(
    stream: DurableStream, events: pl.DataFrame, kind: SampleKind, digest: bytes
) -> WriteRequest:
    return WriteRequest(
        _build_event_table(stream, events, kind),
        events.height,
        DecodedRequest([], range(events.height), []),
        idempotency=(f"push {kind} {digest.hex()}", digest),
        is_pushed=True,
    )


def _get_metric_name(stream: DurableStream) -> str:
    """Under `aggregate`, a classic histogram may be named with or without its suffix."""
    name = stream.options.metric_name or ""
    return name.removesuffix(BUCKET_SUFFIX) if stream.options.aggregate else name


def _decompress_body(body: bytes, encoding: str, max_bytes: int) -> bytes:
    too_large = RequestTooLargeError(f"the decompressed body is larger than the limit of {max_bytes:,} bytes")
    try:
        if encoding == "snappy":
            if cramjam.snappy.decompress_raw_len(body) > max_bytes:
                raise too_large
            return bytes(cramjam.snappy.decompress_raw(body))
        if encoding == "gzip":
            with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
                body = file.read(max_bytes + 1)
    except (cramjam.DecompressionError, OSError, EOFError, zlib.error) as error:
        raise DataError(f"the body is not valid {encoding}: {error}") from None
    if len(body) > max_bytes:
        raise too_large
    return body


def _build_event_table(stream: DurableStream, events: pl.DataFrame, kind: SampleKind) -> EventTable:
    rejections = {}
    if kind == "cumulative_sum" and not stream.settings.counter:
        reason = "the metric is a cumulative sum, so the stream requires counter = true"
        rejections = {row: Rejection(row, reason) for row in range(events.height)}
    elif kind == "delta_sum" and stream.settings.counter:
        events = events.with_columns(is_cumulative=False)
    label_limits = f"labels must have at most {MAX_LABEL_COUNT} items and {MAX_LABELS_LENGTH:,} characters"
    for field, reason in (("key", label_limits), ("time", "time must be a Unix time from 1973 to 9999")):
        if events[field].has_nulls():
            rejections |= {
                row: Rejection(row, reason, field=field) for row in events[field].is_null().arg_true()
            }
    return EventTable(events, rejections)


async def _submit_write(stream: DurableStream, write: WriteRequest) -> PushResult:
    try:
        rejected = (await stream.submit(write)).rejected
    except OverloadedError as error:  # Prometheus retries a 429 only if it is configured to
        raise OverloadedError(503, str(error)) from None
    if not rejected:
        return PushResult(0, "")
    assert isinstance(write.content, EventTable)
    key = write.content.events["key"][min(rejected[0].index, write.event_count - 1)]
    return PushResult(
        len(rejected), f"stream {format_value(stream.name)}, key {format_value(key)}: {rejected[0].reason}"
    )
