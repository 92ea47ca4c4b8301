"""The read-only endpoints."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, Query, Response
from pydantic import FiniteFloat

from stream.core.distribution import get_tail_probability
from stream.core.event import MAX_MAGNITUDE, Key
from stream.core.values import format_value
from stream.engine.engine import Engine
from stream.engine.records.summary import Summary
from stream.io.writers import encode_json_lines
from stream.service.api import listings, metrics, openapi
from stream.service.api.asgi import make_json_response
from stream.service.api.openapi import describe_response
from stream.service.api.parameters import (
    KeyDependency,
    KeyFilterDependency,
    ServiceDependency,
    StreamDependency,
)
from stream.service.api.subscriptions import EventStreamResponse, generate_updates
from stream.service.durable_stream import DurableStream
from stream.service.errors import HttpError
from stream.service.limits import MAX_KEY_LENGTH
from stream.service.state.history import encode_json_array

router = APIRouter(responses=openapi.ERRORS)

RecordId = Annotated[int | None, Query(ge=0, le=2**53)]
Level = Annotated[float | None, Query(gt=0, lt=1, description="By default, the stream's.")]
Amount = Annotated[FiniteFloat | None, Query(ge=0)]
TEXT = {"type": "string"}


@router.get("/healthz")
async def health() -> dict[str, str]:
    """Liveness. Needs no token."""
    return {"status": "ok"}


@router.get("/readyz")
async def get_readiness(service: ServiceDependency) -> dict[str, str | int]:
    """Readiness: 503 while the store cannot be written or the service is stopping. Needs no token."""
    if service.stopped.is_set():
        raise HttpError(503, "the service is stopping")
    if service.database.is_failing:
        raise HttpError(503, "the store cannot be written")
    return {"status": "ready", "stream_errors": len(service.stream_errors)}


@router.get(
    "/metrics", response_class=Response, responses={200: describe_response(TEXT, media_type="text/plain")}
)
async def prometheus_metrics(service: ServiceDependency) -> Response:
    return Response(await metrics.render_metrics(service), media_type=metrics.CONTENT_TYPE)


@router.get("/streams", responses={200: describe_response(openapi.STREAMS)})
async def list_streams(service: ServiceDependency) -> Response:
    """Streams with alerting keys come first."""
    return make_json_response(
        {"streams": listings.summarize_streams(service), "errors": service.stream_errors}
    )


@router.get("/streams/{name}", responses={200: describe_response(openapi.STREAM)})
async def describe_stream(stream: StreamDependency) -> Response:
    return make_json_response(listings.summarize_stream(stream))


@router.get("/streams/{name}/keys", responses={200: describe_response(openapi.KEYS)})
async def list_keys(
    stream: StreamDependency,
    key_filter: KeyFilterDependency,
    limit: Annotated[int, Query(ge=0, le=10_000)] = 100,
    offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
) -> Response:
    """Alerting keys come first, then the rest in order of arrival."""
    return make_json_response(await listings.get_key_page(stream, limit, offset, key_filter))


@router.get("/streams/{name}/state", responses={200: describe_response(openapi.RECORD)})
async def latest_record(stream: StreamDependency, key: KeyDependency) -> Response:
    latest = await stream.get_latest_records([key])
    if not latest.height:
        raise _make_missing_key_error(stream, key)
    return make_json_response(msgspec.Raw(encode_json_lines(stream.state.select_output(latest))[0]))


@router.get("/streams/{name}/history", responses={200: describe_response(openapi.HISTORY)})
async def recent_records(
    stream: StreamDependency, key: KeyDependency, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> Response:
    """Oldest first. Subscribe with `after=last_id` to continue from them."""
    last_id, records = stream.last_id, await stream.get_key_history(key, limit)
    if not records.height:
        raise _make_missing_key_error(stream, key)
    return make_json_response(
        {"last_id": last_id, "records": encode_json_array(stream.state.select_output(records))}
    )


def _make_missing_key_error(stream: DurableStream, key: Key) -> HttpError:
    if stream.state.engine.get_open_bucket(key) is not None:
        return HttpError(404, "the key has no record yet: its first bucket is still open")
    if stream.state.engine.has_counter_baseline(key):
        return HttpError(404, "the key has no record yet: its first total only sets the baseline")
    return HttpError(
        404,
        "the stream has no events without a key; pass key="
        if key is None
        else f"there is no key {format_value(key)}",
    )


@router.get(
    "/streams/{name}/updates",
    response_class=Response,
    responses={200: describe_response(TEXT, media_type="text/event-stream")},
)
async def subscribe(
    service: ServiceDependency,
    stream: StreamDependency,
    key: Annotated[str | None, Query(max_length=MAX_KEY_LENGTH, description="By default, every key.")] = None,
    after: RecordId = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=2**53)] = None,
) -> Response:
    """Server-Sent Events, one record each. An event named `gap` says that records were missed."""
    start = next(cursor for cursor in (last_event_id, after, stream.last_id) if cursor is not None)
    # A client with no cursor of its own needs one at once, in case it reconnects before its first record.
    initial_id = start if last_event_id is None and after is None else None
    return EventStreamResponse(service, generate_updates(stream, start, key), initial_id)


@router.get("/streams/{name}/predictive", responses={200: describe_response(openapi.PREDICTION)})
async def predict(
    stream: StreamDependency,
    key: KeyDependency,
    trials: Annotated[int | None, Query(ge=0, le=2**53)] = None,
    exposure: Amount = None,
    sd: Amount = None,
    features: Annotated[str | None, Query(description="Numbers with commas between them.")] = None,
    time: Annotated[str | None, Query(max_length=64, description="ISO 8601 or Unix time.")] = None,
    level: Level = None,
) -> Response:
    """The distribution of the key's next value, or null while that is improper. A new key has the prior's."""
    if max(exposure or 0.0, sd or 0.0) > MAX_MAGNITUDE:
        raise HttpError(422, f"exposure and sd must be at most {MAX_MAGNITUDE:g}")
    covariates: dict[str, Any] = {
        "trials": trials,
        "exposure": exposure,
        "sd": sd,
        "time": _parse_time_parameter(time),
    }
    covariates["features"] = features.split(",") if features else None
    tail = get_tail_probability(level or stream.settings.level)

    def get_prediction(engine: Engine) -> dict[str, Any]:
        model: Any = engine.updater
        predictive = model.predictive(
            engine.get_state(key), **{name: value for name, value in covariates.items() if value is not None}
        )
        return {
            "key": key,
            "n": engine.get_event_count(key),
            "predictive": Summary(predictive, tail).to_dict() if predictive.proper else None,
        }

    return make_json_response(await stream.run_query(get_prediction))


def _parse_time_parameter(text: str | None) -> float | str | None:
    try:
        return float(text) if text else None
    except ValueError:
        return text
