"""The endpoints of mutes."""

from fastapi import APIRouter, Request, Response
from pydantic import ValidationError

from stream.service.api import openapi
from stream.service.api.asgi import make_json_response
from stream.service.api.mutations import read_json_object
from stream.service.api.parameters import ServiceDependency
from stream.service.config import format_validation_error
from stream.service.errors import HttpError
from stream.service.mutes import Mute

router = APIRouter(prefix="/mutes", responses=openapi.ERRORS)

MUTE_SCHEMA = Mute.model_json_schema()
MUTE_REQUEST = {"requestBody": {"required": True, "content": {"application/json": {"schema": MUTE_SCHEMA}}}}
STORED_MUTE = {"type": "object", "properties": {"id": {"type": "integer"}, **MUTE_SCHEMA["properties"]}}


@router.post(
    "", status_code=201, responses={201: openapi.describe_response(STORED_MUTE)}, openapi_extra=MUTE_REQUEST
)
async def create_mute(service: ServiceDependency, request: Request) -> Response:
    """Matching events get records, but neither alert nor are learnt from."""
    try:
        mute = Mute.model_validate(await read_json_object(service, request))
    except ValidationError as error:
        raise HttpError(422, format_validation_error(error.errors())) from None
    return make_json_response(service.mutes.describe_mute(await service.mutes.add_mute(mute)), 201)


@router.get("", responses={200: openapi.describe_response({"type": "array", "items": STORED_MUTE})})
async def list_mutes(service: ServiceDependency) -> Response:
    """Newest first. A mute is listed until `retention` after its end."""
    return make_json_response(service.mutes.list_mutes())


@router.delete("/{mute_id}", status_code=204)
async def delete_mute(service: ServiceDependency, mute_id: int) -> None:
    """Events that have already been muted stay unlearnt."""
    if mute_id not in service.mutes.by_id:
        raise HttpError(404, f"there is no mute {mute_id}")
    await service.mutes.remove_mutes([mute_id])
