"""The forecast endpoint."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import FiniteFloat

from stream.core.forecast import Forecaster, build_forecast
from stream.core.forecast_options import ForecastKeywords
from stream.core.options import get_options
from stream.core.values import format_value
from stream.engine.engine import Engine
from stream.service.api import openapi
from stream.service.api.asgi import make_json_response
from stream.service.api.parameters import KeyDependency, StreamDependency
from stream.service.api.queries import Amount, Level
from stream.service.errors import HttpError
from stream.service.state.history import encode_json_array

router = APIRouter(responses=openapi.ERRORS)

MAX_STEPS = 10_080
"""A week of minutes. A step costs about half a millisecond."""


def _describe(name: str, **constraints: Any) -> Any:
    return Query(description=get_options(ForecastKeywords)[name].help_text, **constraints)


@router.get("/streams/{name}/forecast")
async def get_forecast(
    stream: StreamDependency,
    key: KeyDependency,
    steps: Annotated[int | None, _describe("steps")] = None,
    horizon: Annotated[str | None, _describe("horizon", max_length=64)] = None,
    interval: Annotated[str | None, _describe("interval", max_length=64)] = None,
    threshold: Annotated[FiniteFloat | None, _describe("threshold")] = None,
    level: Level = None,
    trials: Annotated[int | None, Query(ge=0, le=2**53)] = None,
    exposure: Amount = None,
    sd: Amount = None,
    features: Annotated[str | None, Query(description="Numbers with commas between them.")] = None,
) -> Response:
    """`forecast` is a list with a row for each step after the key's latest event."""
    options = {
        "steps": steps,
        "horizon": horizon,
        "interval": interval,
        "threshold": threshold,
        "level": level or stream.settings.level,
        "trials": trials,
        "exposure": exposure,
        "sd": sd,
        "features": features.split(",") if features else None,
    }

    def make_forecaster(engine: Engine) -> Forecaster:
        if key not in engine.keys:
            raise HttpError(404, f"the stream has no key {format_value(key)}")
        return engine.make_forecaster(key)

    forecaster = await stream.run_query(make_forecaster)
    table = await asyncio.to_thread(build_forecast, forecaster, options, key, MAX_STEPS)
    return make_json_response({"key": key, "forecast": encode_json_array(table)})
