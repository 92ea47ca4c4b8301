"""The streams of one data directory, and their background maintenance."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from sqlite3 import Connection
from typing import Any

from polars.exceptions import PolarsError
from prometheus_client import CollectorRegistry, Histogram

from stream.core.errors import StreamError
from stream.core.values import format_value
from stream.service.api.asgi import BodyReader
from stream.service.background import run_in_background
from stream.service.config import ServiceConfig, validate_stream_name
from stream.service.durable_stream import DurableStream
from stream.service.errors import HttpError, OverloadedError
from stream.service.incidents.manager import IncidentManager
from stream.service.mute_registry import MuteRegistry
from stream.service.notifications import WebhookDispatcher
from stream.service.storage import Database, StoreWriteError, idempotency, log, outbox, snapshots
from stream.service.storage.database import probe_write
from stream.service.storage.options import StreamOptions

logger = logging.getLogger("stream")

TICK_INTERVAL_SECONDS = 0.25


class Service:
    """Create it with `open_service`."""

    def __init__(self, config: ServiceConfig, database: Database) -> None:
        self.config, self.database = config, database
        self.streams: dict[str, DurableStream] = {}
        self.stream_errors: dict[str, str] = {}
        """Why a stream's config table or stored state is unusable, by name. Such a stream may be in `streams`."""

        self._unreadable_stream_ids: dict[str, int] = {}
        self._stored_rule_errors: dict[str, str] = {}
        """By name, for the streams that run without an invalid stored rule, until their options are replaced."""

        self.options_changed = asyncio.Event()
        self.subscriber_count = 0
        self.stopped = asyncio.Event()
        self.body_reader = BodyReader(config.limits.waiting_bytes)
        self.error_counts: Counter[int] = Counter()
        """Error responses, by HTTP status."""

        self.registry = CollectorRegistry()
        self.commit_seconds = Histogram(
            "bayes_stream_commit_seconds",
            "Time to process and commit a group of requests.",
            buckets=(0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10),
            registry=self.registry,
        )
        self.mutes = MuteRegistry(self)
        self.webhooks = WebhookDispatcher(self)
        self.incidents = IncidentManager(self)
        self._streams_lock = asyncio.Lock()

    async def write[Result](self, job: Callable[[Connection], Result]) -> Result:
        return await asyncio.wrap_future(self.database.write(job))

    def get_stream(self, name: str) -> DurableStream:
        if stream := self.streams.get(name):
            return stream
        if name in self.stream_errors:
            raise OverloadedError(503, f"the stream is not running: {self.stream_errors[name]}")
        raise HttpError(404, f"there is no stream {format_value(name)}; create it with PUT first")

    def report_stream_error(self, name: str, message: str) -> None:
        self.stream_errors[name] = message
        effect = "it keeps its stored options" if name in self.streams else "it is not running"
        logger.error("%s (%s)", message, effect)

    async def create_stream(self, name: str, options: StreamOptions) -> bool:
        """Return whether the stream is new."""
        async with self._streams_lock:
            if validate_stream_name(name) in self.streams or name in self._unreadable_stream_ids:
                existing = self.get_stream(name).options
                if not existing.is_equivalent(options.inherit_counter(existing)):
                    stored_options = existing.model_dump_json(exclude_unset=True)[:500]
                    raise HttpError(
                        409,
                        f"stream {format_value(name)} exists with other options, {stored_options}; "
                        "change them with PATCH, or use another name",
                    )
                return False
            if len(self.streams) >= (limit := self.config.limits.streams):
                raise HttpError(422, f"the stream count has reached limits.streams={limit}")
            values = options.model_dump(exclude_unset=True)
            stream_id = await self.write(partial(log.add_stream, name=name, options=values))
            self.streams[name] = DurableStream(self, stream_id, name, options)
            return True

    async def update_stream(self, name: str, changes: dict[str, Any]) -> None:
        """Set the options in `changes`, where None restores a default. The stream keeps its state."""
        async with self._streams_lock:
            values = self.get_stream(name).options.model_dump(exclude_unset=True) | changes
            values = {
                option: value
                for option, value in values.items()
                if value is not None or option not in StreamOptions.model_fields
            }
            await self._replace_options(name, await asyncio.to_thread(StreamOptions.parse, values))

    async def _replace_options(self, name: str, options: StreamOptions) -> None:
        stream = self.get_stream(name)
        options = options.inherit_counter(stream.options)
        if name in self._stored_rule_errors or not stream.options.is_equivalent(options):
            await stream.replace_options(options)
            self._clear_stored_rule_error(name)
            logger.info("changed the options of stream %s", format_value(name))
            self.options_changed.set()

    def _clear_stored_rule_error(self, name: str) -> None:
        if (message := self._stored_rule_errors.pop(name, None)) and self.stream_errors.get(name) == message:
            del self.stream_errors[name]

    async def delete_stream(self, name: str) -> None:
        async with self._streams_lock:
            if name in self._unreadable_stream_ids:
                await self.write(partial(log.remove_stream, stream_id=self._unreadable_stream_ids[name]))
                del self._unreadable_stream_ids[name], self.stream_errors[name]
                return
            stream = self.get_stream(name)
            if name in self.config.streams and self.config.streams[name].has_connectors:
                raise HttpError(
                    409, f"{format_value(name)} has a source or sink in the config file; remove that first"
                )
            await stream.close(save=False)
            messages = self.webhooks.build_resolutions(stream, {})

            def remove_stream(connection: Connection) -> None:
                log.remove_stream(connection, stream.id)
                outbox.add_messages(connection, messages)

            try:
                await self.write(remove_stream)
            except StoreWriteError:
                stream.closed = False
                raise
            del self.streams[name]
            self._clear_stored_rule_error(name)

    async def start(self) -> None:
        for name, (stream_id, values) in log.list_streams(self.database.reader).items():
            try:
                options, rule_errors = StreamOptions.from_stored(values)
                stream = DurableStream(self, stream_id, name, options)
                await stream.recover()
            except (StreamError, PolarsError) as error:
                self._unreadable_stream_ids[name] = stream_id
                self.report_stream_error(
                    name, f"the stored stream {format_value(name)} cannot be read: {error}"
                )
            else:
                self.streams[name] = stream
                if rule_errors:
                    self._stored_rule_errors[name] = (
                        f"stream {format_value(name)} runs without its invalid rules; "
                        f"replace them with PATCH: {'; '.join(rule_errors)}"
                    )
        await self.apply_stream_configs(self.config)
        await asyncio.gather(*(stream.resume() for stream in self.streams.values()))

    async def apply_stream_configs(self, config: ServiceConfig) -> None:
        """Create or update the streams that `config` declares. One whose table is unusable stays as it is."""
        declared, errors = dict(config.streams), dict(config.stream_errors)
        for name, stream_config in config.streams.items():
            try:
                if name in self.streams:
                    async with self._streams_lock:
                        await self._replace_options(name, stream_config.spec)
                elif name not in self._unreadable_stream_ids:
                    await self.create_stream(name, stream_config.spec)
            except StreamError as error:
                errors[name] = f"streams.{name}: {error}"
                del declared[name]
        if config is not self.config:  # a reload leaves the running connectors of an unusable table alone
            declared |= {name: self.config.streams[name] for name in errors if name in self.config.streams}
        self.config = self.config.model_copy(update={"streams": declared})
        self.stream_errors = {name: self.stream_errors[name] for name in self._unreadable_stream_ids}
        for name, message in (self._stored_rule_errors | errors).items():
            self.report_stream_error(name, message)
        self.options_changed.set()

    async def stop(self) -> None:
        """Complete pending requests, end the subscriptions, and write a final snapshot of each stream."""
        self.stopped.set()
        async with self._streams_lock:
            await asyncio.gather(*(stream.close(save=True) for stream in self.streams.values()))

    async def run_tick_loop(self) -> None:
        while True:
            await asyncio.sleep(TICK_INTERVAL_SECONDS)
            for stream in self.streams.values():
                stream.advance_watermark()

    async def run_maintenance_loop(self) -> None:
        while True:
            await asyncio.sleep(1.0)
            with suppress(StoreWriteError):
                if self.database.is_failing:  # readiness must recover even if no request arrives
                    await self.write(probe_write)
                await self.mutes.apply_mutes()
                await self._limit_recovery_time()
                await self._apply_retention()
                await self.webhooks.trim_outbox()

    async def _limit_recovery_time(self) -> None:
        """Each stream bounds its own recovery time. This bounds the sum over all streams."""
        max_seconds = 2 * max(
            (stream.snapshot_interval_seconds for stream in self.streams.values()), default=0.0
        )
        for stream in sorted(self.streams.values(), key=lambda stream: -stream.state.recovery_seconds):
            if sum(other.state.recovery_seconds for other in self.streams.values()) <= max_seconds:
                return
            if not stream.closed:
                await asyncio.wait([stream.start_snapshot()])

    async def _apply_retention(self) -> None:
        reader, retention = self.database.reader, self.config.retention_policy
        for stream in list(self.streams.values()):
            if not stream.closed and snapshots.needs_pin(reader, stream.id, retention, time.time()):
                await asyncio.wait([stream.start_snapshot(pinned=True)])
        for stream_id, entry_id in snapshots.find_truncation_points(reader, retention, time.time()):
            await self.write(partial(snapshots.truncate_log, stream_id=stream_id, entry_id=entry_id))
        await self.mutes.remove_ended_before(time.time() - retention.seconds)
        while up_to := idempotency.find_expired_id(reader, time.time()):
            await self.write(partial(idempotency.remove_responses, up_to=up_to))
        if pages := snapshots.count_excess_free_pages(reader):
            await self.write(partial(snapshots.release_pages, count=min(pages, 2000)))


@asynccontextmanager
async def open_service(config: ServiceConfig) -> AsyncIterator[Service]:
    """The service of `config.data`, recovered and running."""
    with closing(Database(config.data)) as database:
        service = Service(config, database)
        await service.start()
        loops = (
            service.run_tick_loop,
            service.run_maintenance_loop,
            service.webhooks.run,
            service.incidents.run,
        )
        try:
            async with run_in_background(*loops):
                yield service
        finally:
            await service.stop()
