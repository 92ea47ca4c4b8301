"""The ASGI application."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.types import Receive, Scope, Send

import stream
from stream.core.errors import StreamError
from stream.service.api import comparison, dashboard, forecast, incidents, mutations, mutes, push, queries
from stream.service.api.access_control import SECURITY_HEADERS, AccessControl
from stream.service.api.asgi import add_headers, make_error_response
from stream.service.api.events import ingest_events
from stream.service.config import format_validation_error
from stream.service.errors import HttpError
from stream.service.service import Service


class ServiceApp:
    """Checks access, dispatches posted events directly to `ingest_events`, and passes the rest to FastAPI."""

    def __init__(self, service: Service, access_control: AccessControl) -> None:
        self._service, self._access_control = service, access_control
        self.api = api = FastAPI(
            title="bayes-stream",
            version=stream.__version__,
            docs_url=None,  # these pages load their scripts from a CDN
            redoc_url=None,
            generate_unique_id_function=lambda route: route.name,
            exception_handlers={StreamError: self._handle_error, RequestValidationError: self._handle_error},
        )
        api.state.service = service
        api.state.push_ingester = push.PushIngester(service)
        api.include_router(push.router)
        api.include_router(mutations.router)
        api.include_router(queries.router)
        api.include_router(comparison.router)
        api.include_router(incidents.router)
        api.include_router(mutes.router)
        api.include_router(forecast.router)
        api.include_router(dashboard.router)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["header_map"] = headers = dict(scope["headers"])
        try:
            self._access_control.check_request(scope, headers)
            match scope["method"], scope["path"].split("/"):
                case "POST", ["", "streams", name, "events"]:
                    await ingest_events(self._service, name, scope, receive, send)
                case _:
                    await self.api(scope, receive, add_headers(send, SECURITY_HEADERS))
        except StreamError as error:
            await self._make_error_response(scope, error)(scope, receive, add_headers(send, SECURITY_HEADERS))

    async def _handle_error(self, request: Request, error: StreamError | RequestValidationError) -> Response:
        return self._make_error_response(
            request.scope,
            error
            if isinstance(error, StreamError)
            else HttpError(422, format_validation_error(error.errors())),
        )

    def _make_error_response(self, scope: Scope, error: StreamError) -> Response:
        is_otlp = scope["path"] == push.OTLP_PATH
        response = push.make_otlp_error_response(scope, error) if is_otlp else make_error_response(error)
        self._service.error_counts[response.status_code] += 1
        return response
