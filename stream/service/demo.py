"""`serve --demo`: the bundled logs, fed as if they were happening now."""

import asyncio
from typing import Any, NamedTuple

import polars as pl

from stream.io import bundled
from stream.io.readers import InputOptions, read_batches
from stream.service.service import Service
from stream.service.storage.options import StreamOptions

STEP_SECONDS = 0.5
SOURCE_NAME = "demo"


class DemoStream(NamedTuple):
    file: str
    options: dict[str, Any]
    columns: InputOptions
    initial_row_count: int
    """Rows ingested at startup."""

    rows_per_step: int


DEMO_STREAMS = {
    "demo-latency": DemoStream(
        "service_log.csv", {"model": "auto"}, InputOptions("latency_ms", "host", "timestamp"), 2008, 4
    ),
    "demo-errors": DemoStream(
        "service_log.csv",
        {"model": "binomial", "half_life": "2h", "rules": "error rate above 1% with 95% probability"},
        InputOptions("errors", "host", "timestamp", trials="requests"),
        2760,
        4,
    ),
    "demo-ab-test": DemoStream(
        "ab_test.csv", {"model": "bernoulli"}, InputOptions("converted", "variant"), 400, 10
    ),
    "demo-nile": DemoStream(
        "nile.csv", {"model": "normal", "changepoints": True}, InputOptions("volume"), 20, 1
    ),
    "demo-counting": DemoStream(
        "counting_runs.csv", {"model": "poisson"}, InputOptions("count", exposure="live_hours"), 8, 1
    ),
}


async def create_streams(service: Service) -> None:
    for name, demo in DEMO_STREAMS.items():
        await service.create_stream(name, StreamOptions.parse(demo.options))


async def feed_streams(service: Service) -> None:
    await asyncio.gather(*(_feed_stream(service, name, demo) for name, demo in DEMO_STREAMS.items()))


async def _feed_stream(service: Service, name: str, demo: DemoStream) -> None:
    """Resumes from its stored position after a restart, like any source."""
    if (stream := service.streams.get(name)) is None:
        return
    batches = read_batches(bundled.folder() / demo.file, demo.columns, stream.model.traits)
    events = pl.concat(batch.events for batch in batches)
    while (position := stream.positions.get(SOURCE_NAME, 0)) < events.height and not stream.closed:
        end = max(position + demo.rows_per_step, demo.initial_row_count)
        await stream.ingest(events[position:end], SOURCE_NAME, end)
        await asyncio.sleep(STEP_SECONDS)
