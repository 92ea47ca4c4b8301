"""Parameters and dependencies shared by the routes."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request

from stream.core.event import Key
from stream.core.labels import MAX_LABEL_COUNT
from stream.core.values import format_value
from stream.service.api.listings import KeyFilter
from stream.service.durable_stream import DurableStream
from stream.service.errors import HttpError
from stream.service.limits import MAX_KEY_LENGTH, MAX_NAME_LENGTH
from stream.service.service import Service

StreamName = Annotated[
    str, Path(max_length=MAX_NAME_LENGTH, description="The stream's name.", examples=["latency"])
]


async def _get_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDependency = Annotated[Service, Depends(_get_service)]


async def _get_stream(service: ServiceDependency, name: StreamName) -> DurableStream:
    return service.get_stream(name)


async def _get_key(
    key: Annotated[
        str, Query(max_length=MAX_KEY_LENGTH, description="Empty for the events that have none.")
    ] = "",
) -> Key:
    return key or None


async def _get_key_filter(
    contains: Annotated[str, Query(max_length=MAX_KEY_LENGTH, description="A substring of the key.")] = "",
    label: Annotated[
        list[str] | None, Query(max_length=MAX_LABEL_COUNT, description="NAME=VALUE. All must match.")
    ] = None,
) -> KeyFilter:
    for matcher in label or ():
        if "=" not in matcher:
            raise HttpError(422, f"label must have the form NAME=VALUE, got {format_value(matcher)}")
    return KeyFilter(contains, dict(matcher.split("=", 1) for matcher in label or ()))


KeyFilterDependency = Annotated[KeyFilter, Depends(_get_key_filter)]
StreamDependency = Annotated[DurableStream, Depends(_get_stream)]
KeyDependency = Annotated[Key, Depends(_get_key)]
