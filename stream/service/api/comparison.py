"""Comparing a stream's keys as the arms of a test."""

import asyncio
from typing import Annotated, Any, Literal

import msgspec
import polars as pl
from fastapi import APIRouter, Depends, Query, Request, Response

from stream.analysis.comparison import compare_source, read_engine_arms
from stream.core.errors import DataError
from stream.core.options import get_options
from stream.decisions.options import ComparisonKeywords, parse_settings
from stream.decisions.results import Comparison
from stream.families.inspection import find_family
from stream.io.options import InputKeywords
from stream.io.readers import InputOptions
from stream.report.comparison import build_comparison_view
from stream.report.page import encode_json
from stream.service.api import openapi
from stream.service.api.asgi import make_json_response
from stream.service.api.parameters import ServiceDependency, StreamDependency
from stream.service.errors import HttpError
from stream.service.limits import MAX_KEY_LENGTH
from stream.service.state.history import RecordHistory

MAX_LIFT_ARMS = 50
"""With more arms, the credible intervals of the lifts would take seconds and are omitted."""

MAX_METRIC_COUNT = 32

_COLUMN_OPTIONS = {
    name: get_options(InputKeywords)[name]
    for name in ("key", "value", "success", "trials", "exposure", "weight")
}
ComparisonRequest: Any = msgspec.defstruct(
    "ComparisonRequest",
    [
        ("rows", list[dict[str, Any]]),
        ("level", float, 0.95),
        *(
            (name, option.json_annotation, None)
            for name, option in (_COLUMN_OPTIONS | get_options(ComparisonKeywords)).items()
        ),
    ],
    forbid_unknown_fields=True,
)
"""The body of `POST /compare`."""

router = APIRouter(responses=openapi.ERRORS)


def _describe(name: str) -> Any:
    return Query(description=get_options(ComparisonKeywords)[name].help_text, max_length=MAX_KEY_LENGTH)


async def compare_stream(
    stream: StreamDependency,
    best: Literal["high", "low"] = "high",
    statistic: Annotated[str | None, _describe("statistic")] = None,
    margin: Annotated[str | None, _describe("margin")] = None,
    baseline: Annotated[str | None, _describe("baseline")] = None,
    shares: Annotated[str | None, _describe("shares")] = None,
    covariates: Annotated[str | None, Query(include_in_schema=False)] = None,  # rejected, and not ignored
    level: Annotated[float | None, Query(gt=0, lt=1, description="By default, the stream's.")] = None,
    use_model: Annotated[bool, Query(description="False compares the retained events with no model.")] = True,
) -> Comparison:
    (settings,) = parse_settings(
        level or stream.settings.level,
        best=best,
        statistic=statistic,
        margin=margin,
        baseline=baseline,
        shares=shares,
        covariates=covariates,
    )
    arms, history = await stream.run_query(lambda engine: (read_engine_arms(engine), stream.state.history))
    # `auto` has no likelihood to compare the data under, so only its own parameter uses it.
    use_model &= find_family(stream.model) is not None or statistic == "parameter"

    def compute_comparison() -> Comparison:
        return arms.compare(settings, _read_events(history), use_model, len(arms.arms) <= MAX_LIFT_ARMS)

    return await asyncio.to_thread(compute_comparison)


def _read_events(history: RecordHistory) -> pl.DataFrame | None:
    """Return the retained events. A silence alert has no weight, nor does a record stored by version 1."""
    if not history.pages:
        return None
    records = history.read_page(0, history.last_id).records
    names = [name for name in ("key", "value", "weight", "trials", "exposure", "censored") if name in records]
    events = records.select(names).drop_nulls(["key", "value", "weight"])
    return events if events.height and events["value"].dtype == pl.Float64 else None


@router.get("/streams/{name}/compare", responses={200: openapi.describe_response(openapi.ARMS)})
async def compare_keys(comparison: Annotated[Comparison, Depends(compare_stream)]) -> Response:
    """The stream's keys as the arms of a test, one object each, with a decision against the baseline."""
    return make_json_response(comparison.to_dicts())


@router.post(
    "/compare",
    responses={200: openapi.describe_response(openapi.ARMS)},
    openapi_extra={
        "requestBody": {
            "content": {
                "application/json": {
                    "schema": msgspec.json.schema(ComparisonRequest)["$defs"]["ComparisonRequest"]
                }
            }
        }
    },
)
async def compare_rows(service: ServiceDependency, request: Request) -> Response:
    """Compares the posted `rows` without a model, as `bayes-stream compare` does a file. Nothing is stored."""
    body = await service.body_reader.read(request.scope, request.receive, service.config.limits.body_bytes)
    try:
        return make_json_response(await asyncio.to_thread(_compare_request_body, body))
    finally:
        service.body_reader.buffered_bytes -= len(body)


def _compare_request_body(body: bytes) -> list[dict[str, Any]]:
    try:
        options = msgspec.structs.asdict(msgspec.json.decode(body, type=ComparisonRequest))
        input_options = InputOptions.of(**{name: options.pop(name) for name in _COLUMN_OPTIONS})
        if (metric_count := len(input_options.get_column_names("value"))) > MAX_METRIC_COUNT:
            raise HttpError(422, f"value must name at most {MAX_METRIC_COUNT} columns, got {metric_count:,}")
        rows, level = options.pop("rows"), options.pop("level")
        comparison, _ = compare_source(rows, None, input_options, level, options, None, None, MAX_LIFT_ARMS)
    except (msgspec.DecodeError, RecursionError, UnicodeError, DataError) as error:
        raise HttpError(422, str(error)) from None
    return comparison.to_dicts()


@router.get("/dashboard/streams/{name}/comparison", include_in_schema=False)
async def get_comparison_view(comparison: Annotated[Comparison, Depends(compare_stream)]) -> Response:
    view = await asyncio.to_thread(build_comparison_view, comparison)
    return Response(encode_json(view), media_type="application/json")
