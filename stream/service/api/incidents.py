"""`GET /incidents`."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from stream.service.api import openapi
from stream.service.api.asgi import make_json_response
from stream.service.api.parameters import ServiceDependency

router = APIRouter(responses=openapi.ERRORS)


@router.get("/incidents", responses={200: openapi.describe_response(openapi.INCIDENTS)})
async def list_incidents(
    service: ServiceDependency, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> Response:
    """Alerts that overlap in time, grouped across keys and streams, newest first."""
    await service.incidents.process_queue()  # so that the list covers every acknowledged event
    return make_json_response(service.incidents.list_incidents(limit))
