"""The endpoints that create, change and delete."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from stream.core.values import format_value
from stream.service.api import openapi
from stream.service.api.asgi import make_json_response
from stream.service.api.listings import summarize_stream
from stream.service.api.openapi import STREAM, describe_response
from stream.service.api.parameters import ServiceDependency, StreamDependency, StreamName
from stream.service.decoding.request_body import parse_json
from stream.service.errors import HttpError
from stream.service.group_commit import WriteRequest
from stream.service.limits import MAX_KEY_LENGTH, MAX_OPTIONS_BYTES
from stream.service.service import Service
from stream.service.storage.log import DeleteKeys
from stream.service.storage.options import StreamOptions

router = APIRouter(prefix="/streams/{name}", responses=openapi.ERRORS)


@router.put(
    "",
    responses={
        200: describe_response(STREAM, "Already exists"),
        201: describe_response(STREAM, "Created"),
    },
    openapi_extra=openapi.describe_options_request(),
)
async def create_stream(service: ServiceDependency, name: StreamName, request: Request) -> Response:
    """Idempotent: the same options return 200, and different ones 409."""
    options = await asyncio.to_thread(StreamOptions.parse, await read_json_object(service, request))
    created = await service.create_stream(name, options)
    return make_json_response(summarize_stream(service.get_stream(name)), 201 if created else 200)


@router.patch("", responses={200: describe_response(STREAM)}, openapi_extra=openapi.describe_options_patch())
async def update_stream(service: ServiceDependency, name: StreamName, request: Request) -> Response:
    """Sets the given options and keeps the state. Null restores a default. A change of model returns 409."""
    await service.update_stream(name, await read_json_object(service, request))
    return make_json_response(summarize_stream(service.get_stream(name)))


async def read_json_object(service: Service, request: Request) -> dict[str, Any]:
    body = await service.body_reader.read(request.scope, request.receive, MAX_OPTIONS_BYTES)
    service.body_reader.buffered_bytes -= len(body)
    content = await asyncio.to_thread(parse_json, body) if body.strip() else {}
    if not isinstance(content, dict):
        raise HttpError(422, f"the body must be a JSON object, got {format_value(content)}")
    return content


@router.delete("", status_code=204)
async def delete_stream(service: ServiceDependency, name: StreamName) -> None:
    """Its state, records and log are removed."""
    await service.delete_stream(name)


@router.post(
    "/events",
    responses={200: describe_response(openapi.INGEST_RESULT)},
    openapi_extra=openapi.describe_events_request(),
)
async def post_events(name: StreamName) -> None:
    """Responds once the accepted events are committed. Rejected events are listed by index; the rest are kept."""
    # This route exists for OpenAPI only: `ServiceApp` dispatches the request to `ingest_events`.


@router.delete("/keys", status_code=204)
async def delete_key(stream: StreamDependency, key: Annotated[str, Query(max_length=MAX_KEY_LENGTH)]) -> None:
    """The key's next event starts from the prior."""
    if not stream.state.engine.has_key_data(key or None):
        raise HttpError(404, f"there is no key {format_value(key)}")
    await stream.submit(WriteRequest(DeleteKeys([key or None]), 0))
