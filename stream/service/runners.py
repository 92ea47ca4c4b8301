"""Runs the sources and sinks of the config file. Positions are stored in the write-ahead log, with the events."""

import asyncio
import logging
import threading
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import polars as pl
from prometheus_client import Counter, Gauge
from pydantic import TypeAdapter, ValidationError

from stream.connectors import factory
from stream.connectors.address import get_scheme
from stream.connectors.checkpointed_file import CheckpointedFile
from stream.connectors.dead_letters import DeadLetterQueue
from stream.connectors.options import SinkTableKeywords, SourceTableKeywords
from stream.connectors.retry import MAX_BACKOFF_SECONDS, CancellationToken, TransientError, retry_with_backoff
from stream.connectors.sink import ID_NAMESPACE_KEY, filter_alert_records, generate_id_namespace, send_records
from stream.connectors.source import CheckpointMetadata, PollResult, SourceConfig
from stream.connectors.source_loop import SourceLoop
from stream.core.errors import StreamError, UsageError
from stream.core.frozen import replace
from stream.core.options import get_options, reject_unknown_options
from stream.core.values import format_value
from stream.engine.options import PreprocessingKeywords
from stream.io.options import InputKeywords
from stream.io.pipeline import Pipeline, split_options
from stream.io.readers import BadRow
from stream.service.background import run_in_background
from stream.service.config import ServiceConfig, StreamConfig
from stream.service.durable_stream import DurableStream
from stream.service.errors import OverloadedError
from stream.service.group_commit import IngestResult
from stream.service.service import Service
from stream.service.state.history import RecordPage
from stream.service.storage import StoreWriteError

logger = logging.getLogger("stream")

CURSOR_SAVE_INTERVAL_SECONDS = 1.0
BACKPRESSURE_POLL_SECONDS = 0.01

SOURCE_TABLE_TYPES = {name: option.json_annotation for name, option in get_options(InputKeywords).items()} | {
    name: option.annotation for name, option in get_options(SourceTableKeywords).items()
}
SINK_TABLE_TYPES = {name: option.annotation for name, option in get_options(SinkTableKeywords).items()}


@asynccontextmanager
async def run_stream_connectors(
    service: Service, name: str, config: StreamConfig, metrics: ConnectorMetrics
) -> AsyncIterator[None]:
    """Run one stream's source and sink during the block. Both tables are validated before either starts."""
    async with AsyncExitStack() as stack:
        source_runner, sink_runner, cancellation = create_runners(service, name, config, metrics, stack)
        stack.callback(metrics.remove_gauges, name)
        stack.callback(service.webhooks.source_lags.pop, name, None)
        if sink_runner:
            await sink_runner.save_cursor()
            await stack.enter_async_context(
                run_in_background(sink_runner.run_send_loop, sink_runner.run_cursor_loop)
            )
        if source_runner:
            service.streams[name].is_source_behind = True
            stack.callback(setattr, service.streams[name], "is_source_behind", False)
            source_runner.thread.start()
            stack.push_async_callback(asyncio.to_thread, source_runner.thread.join)
        stack.callback(cancellation.cancel)
        yield


def create_runners(
    service: Service,
    name: str,
    config: StreamConfig,
    metrics: ConnectorMetrics,
    stack: AsyncExitStack,
    dead_letters_path: Path | None = None,
) -> tuple[SourceRunner | None, SinkRunner | None, CancellationToken]:
    """Validate one stream's tables, and create its runners without starting them. `stack` closes their clients."""
    stream, source, sink = service.streams[name], config.source, config.sink
    source_runner, sink_runner, cancellation = None, None, CancellationToken()
    with _validate_table(f"streams.{name}.source", source or {}, SOURCE_TABLE_TYPES):
        path = dead_letters_path or _get_dead_letters_path(stream, source or {}, service.config)
        file = CheckpointedFile(path, {}, is_replayable=False)
        dead_letters = stack.enter_context(closing(DeadLetterQueue(file, f"{format_value(name)}: ")))
    if sink is not None:
        with _validate_table(f"streams.{name}.sink", sink, SINK_TABLE_TYPES):
            sink_runner = SinkRunner(stream, sink, dead_letters, metrics, cancellation)
            stack.push_async_callback(sink_runner.close)
    if source is not None:
        with _validate_table(f"streams.{name}.source", source, SOURCE_TABLE_TYPES):
            source_runner = SourceRunner(
                service, stream, source, sink_runner, dead_letters, metrics, cancellation
            )
    return source_runner, sink_runner, cancellation


@contextmanager
def _validate_table(location: str, table: dict[str, Any], types: dict[str, Any]) -> Iterator[None]:
    """Check the names and types in `table`, and prefix `location` to any error, including those from the block."""
    try:
        reject_unknown_options(table, types)
        for name, value in table.items():
            try:
                TypeAdapter(types[name]).validate_python(value, strict=True)
            except ValidationError as error:
                raise UsageError(
                    f"{name}: {error.errors()[0]['msg']}, got a {type(value).__name__}"
                ) from None
        yield
    except StreamError as error:
        raise UsageError(f"{location}: {error}") from None


def _flatten_options(options: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Restore dotted names such as `sasl.password`, which TOML parses as nested tables."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        flat |= (
            _flatten_options(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
        )
    return flat


def _get_dead_letters_path(stream: DurableStream, table: dict[str, Any], config: ServiceConfig) -> Path:
    if "dead_letters" in table:
        return Path(config.base_directory, table["dead_letters"])
    return config.data / f"stream-{stream.id}.bad.jsonl"


class ConnectorMetrics:
    def __init__(self, service: Service) -> None:
        def create_metric(metric_class: Any, name: str, description: str, *labels: str) -> Any:
            return metric_class(
                f"bayes_stream_{name}", description, ["stream", *labels], registry=service.registry
            )

        self.source_lag = create_metric(Gauge, "source_lag", "Unread input at the stream's source.", "unit")
        self.source_up = create_metric(Gauge, "source_up", "Whether the stream's source is connected.")
        self.bad_events = create_metric(
            Counter, "source_bad_events", "Events from the source that were rejected."
        )
        self.sink_lag = create_metric(Gauge, "sink_lag_records", "Records that the sink has not yet stored.")
        self.missed_records = create_metric(
            Counter, "sink_missed_records", "Records that the sink rejected, or that left the history unsent."
        )

    def remove_gauges(self, stream_name: str) -> None:
        for gauge in (self.source_lag, self.source_up, self.sink_lag):
            gauge.remove_by_labels({"stream": stream_name})


class SinkRunner:
    """Sends a stream's records to its sink. The cursor is stored after sending, so a crash repeats some records."""

    def __init__(
        self,
        stream: DurableStream,
        table: dict[str, Any],
        dead_letters: DeadLetterQueue,
        metrics: ConnectorMetrics,
        cancellation: CancellationToken,
    ) -> None:
        self._sink = factory.open_sink(table.get("url", ""), _flatten_options(table.get("options", {})))
        self._stream, self._dead_letters, self._cancellation = stream, dead_letters, cancellation
        self._alerts_only = table.get("alerts_only", False)
        position = stream.positions.get("sink") or {
            ID_NAMESPACE_KEY: generate_id_namespace(),
            "cursor": stream.last_id,
        }
        self._id_namespace, self._cursor = position[ID_NAMESPACE_KEY], position["cursor"]
        self._missed_counter = metrics.missed_records.labels(stream.name)
        self._send_lock = threading.Lock()
        metrics.sink_lag.labels(stream.name).set_function(lambda: self.lag)

    @property
    def lag(self) -> int:
        return int(self._stream.last_id - self._cursor)

    async def run_send_loop(self) -> None:
        async for page in self._stream.follow_records(self._cursor):
            if page.missed_count:
                self._missed_counter.inc(page.missed_count)
                logger.warning(
                    "%s: %d records left the history before being sent", self._sink.name, page.missed_count
                )
            await asyncio.to_thread(self._send_page, page)

    async def run_cursor_loop(self) -> None:
        while True:
            await asyncio.sleep(CURSOR_SAVE_INTERVAL_SECONDS)
            with suppress(OverloadedError, StoreWriteError):
                await self.save_cursor()

    async def save_cursor(self) -> None:
        position = {ID_NAMESPACE_KEY: self._id_namespace, "cursor": self._cursor}
        if position != self._stream.positions.get("sink"):
            await self._stream.ingest(pl.DataFrame(), "sink", position)

    async def close(self) -> None:
        def close_sink() -> None:
            with self._send_lock:
                self._sink.close()

        await asyncio.to_thread(close_sink)
        with suppress(OverloadedError, StoreWriteError):
            await self.save_cursor()

    def _send_page(self, page: RecordPage) -> None:
        indexed = page.records.with_row_index("row_index")
        indexed = filter_alert_records(indexed) if self._alerts_only else indexed
        ids = [f"{self._id_namespace}-{page.first_id + index}" for index in indexed["row_index"]]
        keys, records = indexed["key"].to_list(), self._stream.state.select_output(indexed.drop("row_index"))
        with self._send_lock:
            if ids and (
                count := send_records(self._sink, ids, keys, records, self._dead_letters, self._cancellation)
            ):
                self._dead_letters.checkpoint(is_final=False)
                self._missed_counter.inc(count)
            self._cursor = page.last_id


class SourceRunner:
    """A `PollResultHandler` that stores each result and its position in one transaction. It runs on `thread`."""

    commits_immediately = True

    def __init__(
        self,
        service: Service,
        stream: DurableStream,
        table: dict[str, Any],
        sink_runner: SinkRunner | None,
        dead_letters: DeadLetterQueue,
        metrics: ConnectorMetrics,
        cancellation: CancellationToken,
    ) -> None:
        if ("url" in table) == ("path" in table) or ("url" in table and not get_scheme(table["url"])):
            raise UsageError(
                "exactly one of path and url is required; a url has the form kafka://HOST:PORT/TOPIC"
            )
        self._stream, self._table, self._sink_runner = stream, table, sink_runner
        self._dead_letters, self._cancellation, self._webhooks = dead_letters, cancellation, service.webhooks
        self._location = table.get("url") or str((service.config.base_directory / table["path"]).absolute())
        self._event_loop = asyncio.get_running_loop()
        self._config = _build_source_config(stream, table)
        # The sink reads from the stream's history, so the source must stay well within that distance of it.
        self._max_sink_lag = max(service.config.limits.history // 4, 1)
        if sink_runner:
            self._config = replace(self._config, batch_rows=self._max_sink_lag)
        self._loop = self._create_loop()
        self._bad_event_counter = metrics.bad_events.labels(stream.name)
        lag_gauge = metrics.source_lag.labels(stream.name, self._loop.source.lag_unit)
        lag_gauge.set_function(lambda: self._loop.prefetcher.lag)
        metrics.source_up.labels(stream.name).set_function(lambda: self._loop.prefetcher.is_connected)
        self.thread = threading.Thread(target=self._run, name="source runner", daemon=True)

    def process_result(self, result: PollResult) -> None:
        self._webhooks.source_lags[self._stream.name] = result.lag
        while self._sink_runner and self._sink_runner.lag > self._max_sink_lag:
            if self._cancellation.is_cancelled:
                raise TransientError("cancelled while the sink was behind")
            self._cancellation.sleep(BACKPRESSURE_POLL_SECONDS)
        self._report_bad_rows([row for batch in result.batches for row in batch.bad_rows], result)
        batches = [batch for batch in result.batches if batch.events.height]
        for batch in batches:
            batch.add_key_labels()
        events = pl.concat([batch.events for batch in batches]) if batches else pl.DataFrame()
        metadata: CheckpointMetadata = {}
        if result.position is not None:
            self._loop.source.store_position(metadata, result.position)
        ingest = partial(self._ingest_events, events, metadata)
        rejections = retry_with_backoff(ingest, format_value(self._stream.name), self._cancellation).rejected
        if metadata:
            self._loop.source.commit_position(result.position)
        offsets, bad_rows = [0, *accumulate(batch.events.height for batch in batches)], []
        for rejection in rejections:
            index = bisect_right(offsets, rejection.index) - 1
            bad_rows.append(
                batches[index].to_bad_row(replace(rejection, index=rejection.index - offsets[index]))
            )
        self._report_bad_rows(bad_rows, result)

    def run_periodic_tasks(self, result: PollResult) -> None:
        self._stream.is_source_behind = bool(result.lag) or not (
            result.is_idle or result.batches or result.is_last
        )
        self._webhooks.source_lags[self._stream.name] = result.lag

    def _create_loop(self) -> SourceLoop:
        client_options = _flatten_options(self._table.get("options", {}))
        source = factory.open_source(self._location, self._config, client_options, self._table)
        source.restore_position(self._stream.positions.get("source") or {})
        return SourceLoop(source, self._stream.state.engine, self._dead_letters, self._cancellation)

    def _run(self) -> None:
        """A source that fails is reopened at its stored position, since the cause may be corrected meanwhile."""
        is_first_attempt = True
        while not self._cancellation.is_cancelled:
            try:
                self._loop, is_first_attempt = self._loop if is_first_attempt else self._create_loop(), False
                with closing(self._loop):
                    if failure := self._loop.run(self):
                        raise failure
                return
            except Exception as error:
                self._stream.is_source_behind = True
                if not self._cancellation.is_cancelled:
                    logger.error("the source of %s failed: %s", format_value(self._stream.name), error)
                self._cancellation.sleep(MAX_BACKOFF_SECONDS)

    def _report_bad_rows(self, rows: list[BadRow], result: PollResult) -> None:
        if rows:
            self._loop.report_bad_rows(rows, result)
            self._dead_letters.checkpoint(is_final=False)
            self._bad_event_counter.inc(len(rows))

    def _ingest_events(self, events: pl.DataFrame, metadata: CheckpointMetadata) -> IngestResult:
        coroutine = self._stream.ingest(events, "source" if metadata else None, metadata)
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, self._event_loop).result()
        except (OverloadedError, StoreWriteError) as error:
            raise TransientError(str(error)) from None


def _build_source_config(stream: DurableStream, table: dict[str, Any]) -> SourceConfig:
    options = {name: table.get(name) for name in get_options(InputKeywords)}
    if options["success"] is None and stream.options.success is not None:
        options["success"] = str(stream.options.success)
    columns, _ = split_options(
        options | {name: getattr(stream.options, name) for name in get_options(PreprocessingKeywords)}
    )
    Pipeline(stream.model, stream.settings).validate_covariates(columns)
    return SourceConfig(columns, stream.model.traits, stream.settings)
