"""A durable stream: write requests are queued, processed and committed in groups, and then acknowledged."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import cache, partial
from math import inf
from sqlite3 import Connection
from typing import Any

import msgspec
import polars as pl

from stream.core.errors import StateError
from stream.core.event import Key
from stream.core.values import format_value
from stream.engine.engine import Engine
from stream.engine.jit.policy import CompileMode
from stream.io.pipeline import has_wide_records
from stream.service.decoding.event_table import EventTable
from stream.service.decoding.request_body import EventDecoder
from stream.service.errors import HttpError, OverloadedError
from stream.service.group_commit import CommitGroup, IngestResult, WriteRequest
from stream.service.mutes import MuteMatcher
from stream.service.state.history import RecordPage
from stream.service.state.stream_state import ReadView, StreamState
from stream.service.storage import StoreWriteError, idempotency, log, open_read_transaction, outbox, snapshots
from stream.service.storage.options import StreamOptions
from stream.service.ticks import TickScheduler, create_resume_entry
from stream.service.write_queue import WriteQueue
lazy from stream.service.service import Service

logger = logging.getLogger("stream")

MAX_INLINE_SECONDS, MAX_INLINE_EVENTS = 0.005, 2000
"""A group within both limits is processed on the event loop: a thread would lose more to GIL contention."""

COMMIT_DELAY_SECONDS = 0.002
"""Maximum wait for further requests. The fixed cost of a commit equals that of dozens of small requests."""

MAX_PIPELINED_COMMITS = 8
"""Maximum number of pipelined commits before the lock is released for queries and snapshots."""

SNAPSHOT_INTERVAL_SECONDS = 1.0
"""Processing time between snapshots. Ingestion blocks at twice this, which bounds the recovery time."""

SNAPSHOT_DURATION_RATIO = 1 / 3
"""The interval is at least this fraction of the last snapshot's duration, since recovery must read that state."""

COMPILE_MODE: CompileMode = "background"
"""No event waits for the compiler."""


@cache
def _freeze_heap_once() -> None:
    """Exclude numba's objects, which double the long-lived heap, from garbage collection."""
    gc.freeze()


class DurableStream:
    """One stream's write queue, in-memory state and snapshots. Call its methods on the event loop only."""

    def __init__(self, service: Service, stream_id: int, name: str, options: StreamOptions) -> None:
        self.id, self.name = stream_id, name
        self._service, self._database, self._limits = service, service.database, service.config.limits
        self.positions: dict[str, Any] = {}
        self.closed = False
        self.is_source_behind = False
        """Whether the stream has a source that is disconnected or has unread input."""

        self.rejected_event_count = self.duplicate_sample_count = 0
        find_response = partial(idempotency.find_response, self._database.reader, stream_id)
        self._queue = WriteQueue(self._limits.waiting_events, find_response)
        self._lock, self._snapshot_lock = asyncio.Lock(), asyncio.Lock()
        self._records_available = asyncio.Event()
        self._write_task: asyncio.Task[None] | None = None
        self._snapshot_task: asyncio.Task[None] | None = None
        self._needs_recovery = self._pin_requested = False
        self.snapshot_interval_seconds = SNAPSHOT_INTERVAL_SECONDS
        self._seconds_per_event = 1e-4
        self._adopt_state(self._create_state(options))

    def _adopt_state(self, state: StreamState) -> None:
        """Use `state`, and everything that follows from its options."""
        self.state, self.options, self.model = state, state.options, state.engine.model
        self.settings = self.options.build_settings()
        self.decoder = EventDecoder(
            self.model.traits, self.settings, self._limits.request_events, self.options.success is not None
        )
        # With wide records or buckets, one event can take seconds whatever `_seconds_per_event` says.
        self._has_variable_cost = has_wide_records(self.model.traits) or bool(self.settings.bucket)
        self._ticks = TickScheduler(self.settings, receives_push=bool(self.options.metric_name))
        self._ticks.observe_event_time(state.watermark)
        self._publish(state.read_view)
        state.engine.jit.load_cached().add_done_callback(lambda _: _freeze_heap_once())

    def _create_state(self, options: StreamOptions) -> StreamState:
        return StreamState(options, self._limits.history, COMPILE_MODE)

    def _publish(self, view: ReadView) -> None:
        """Expose a committed view to readers, and wake the subscribers."""
        self.history, self.counts = view.history, view.counts
        self._records_available.set()
        self._records_available = asyncio.Event()

    @property
    def last_id(self) -> int:
        return self.history.last_id

    @property
    def pending_event_count(self) -> int:
        return self._queue.event_count

    async def recover(self) -> None:
        """Rebuild the in-memory state from the latest snapshot and the log."""
        state, self.positions = await asyncio.to_thread(self._read_state, self.options)
        self._needs_recovery = False
        self._adopt_state(state)

    def _read_state(self, options: StreamOptions) -> tuple[StreamState, dict[str, Any]]:
        state = self._create_state(options)
        with open_read_transaction(self._database.directory) as connection:
            state.recover(connection, self.id)
            return state, log.get_positions(connection, self.id)

    async def replace_options(self, options: StreamOptions) -> None:
        """Continue under `options` with the same state. Requests stay queued meanwhile."""
        async with self._snapshot_lock, self._lock:
            if self.closed:
                raise self._make_closed_error()
            if self._needs_recovery:
                await self.recover()
            # A snapshot comes first, so that no logged event is ever replayed under the new options.
            await asyncio.to_thread(await self._prepare_snapshot())
            try:
                state, _ = await asyncio.to_thread(self._read_state, options)
            except StateError as error:
                raise HttpError(409, f"these options need a new stream, since {error}") from None
            state.resume_buckets = self.state.resume_buckets
            messages = self._service.webhooks.build_resolutions(self, state.episodes.by_key)

            def write_options(connection: Connection) -> None:
                log.set_options(connection, self.id, options.model_dump(exclude_unset=True))
                outbox.add_messages(connection, messages)

            await self._service.write(write_options)
            self._adopt_state(state)
            self._service.webhooks.notify_pending()

    async def resume(self) -> None:
        """Account for the service's downtime, during which no event could arrive."""
        state, bucket = self.state, self.settings.bucket
        if not (
            resume := create_resume_entry(
                state.watermark, log.get_last_write_time(self._database.reader, self.id)
            )
        ):
            return
        if bucket:
            state.resume_buckets = dict.fromkeys(
                state.engine.get_open_buckets(), float(state.engine.bucket_grid.get_indices(resume.time))
            )
        elif self.settings.silence < inf:
            with suppress(StoreWriteError):
                await self.submit(WriteRequest(resume, 0))
            self._ticks.observe_event_time(self.state.watermark)

    # Writes.

    def advance_watermark(self) -> None:
        """Submit a tick if one is due, to detect silences, expire keys and close buckets."""
        if self.closed or self.is_source_behind:
            return
        if tick := self._ticks.get_due_tick(is_idle=not self._write_task):
            with suppress(OverloadedError):
                self.submit(WriteRequest(tick, 0)).add_done_callback(asyncio.Future.exception)

    def _get_mute_matchers(self) -> list[MuteMatcher]:
        return self._service.mutes.get_matchers(self.name, self.state.event_schema.get("time") != pl.Float64)

    async def apply_mutes(self) -> None:
        """Every commit applies the current mutes. This makes one if they have changed and an episode is open."""
        if self.state.episodes.by_key and self._get_mute_matchers() != self.state.mute_filter.matchers:
            with suppress(HttpError, StoreWriteError):  # the maintenance loop retries
                await self.submit(WriteRequest([], 0))

    async def ingest(
        self, events: pl.DataFrame, source: str | None = None, position: Any = None
    ) -> IngestResult:
        """Process a table of events, and store the source's position in the same transaction."""
        stored = None if source is None else (source, msgspec.json.encode(position))
        return await self.submit(WriteRequest(EventTable(events, {}), events.height, position=stored))

    def submit(self, request: WriteRequest) -> asyncio.Future[IngestResult]:
        """Queue a request. The future completes once its result is committed."""
        if self.closed:
            raise self._make_closed_error()
        future = self._queue.add_request(request)
        self._write_task = self._write_task or asyncio.create_task(self._drain_queue())
        return future

    def _make_closed_error(self) -> HttpError:
        if self._service.stopped.is_set():
            return OverloadedError(503, "the service is stopping")
        return HttpError(404, f"the stream {format_value(self.name)} has been deleted")

    async def _drain_queue(self) -> None:
        try:
            while self._queue.has_queued_requests:
                await self._wait_for_requests()
                async with self._lock:
                    await self._commit_or_recover()
                try:
                    await self._run_maintenance()
                except Exception:  # queued requests must still be completed
                    logger.exception("maintenance of stream %s failed", format_value(self.name))
        finally:
            self._write_task = None

    async def _wait_for_requests(self) -> None:
        previous_count, deadline = 0, time.monotonic() + COMMIT_DELAY_SECONDS
        while previous_count < self._queue.event_count <= MAX_INLINE_EVENTS and time.monotonic() < deadline:
            previous_count = self._queue.event_count
            for _ in range(2):  # one loop iteration reads a request, and the next submits it
                await asyncio.sleep(0)

    async def _commit_or_recover(self) -> None:
        """Commit the next groups. On failure, recover the state before completing their requests with the error."""
        try:
            await self._commit()
            return
        except StoreWriteError as cause:
            failure = cause
        except Exception as cause:
            logger.exception("processing events of stream %s failed", format_value(self.name))
            failure = StoreWriteError(f"the events could not be processed: {cause}")
        try:
            if self._needs_recovery:
                await self.recover()
        except Exception:  # the next group retries the recovery before it is processed
            logger.exception("stream %s could not be recovered from the store", format_value(self.name))
        while self._queue.groups_in_progress:
            self._complete_oldest_group(failure)

    async def _commit(self) -> None:
        """Process each group while the previous one is written. Writes stay in order, since states are cumulative."""
        group, write_task = self._queue.start_group(), None
        if self._needs_recovery:
            await self.recover()
        if self._database.is_failing:  # probe first: a write that fails after processing forces a recovery
            await self._service.write(
                partial(log.probe_free_space, stream_id=self.id, size=4096 + 32 * group.event_count)
            )
        self._needs_recovery = True
        for remaining_count in reversed(range(MAX_PIPELINED_COMMITS)):
            try:
                await self._process_group(group)
            finally:
                if write_task:
                    await write_task
            write_task = asyncio.create_task(self._write_group(group, self.state.read_view))
            if (
                not remaining_count
                or self._queue.event_count - group.event_count <= MAX_INLINE_EVENTS
                or self.state.needs_compaction
            ):
                await write_task
                break
            group = self._queue.start_group()
        self._needs_recovery = False

    async def _process_group(self, group: CommitGroup) -> None:
        state, event_count, webhooks = self.state, group.event_count, self._service.webhooks
        start_seconds, cursor = state.processing_seconds, state.history.last_id
        matchers = self._get_mute_matchers()

        def process_group() -> None:
            state.episode_changes.clear()
            group.process(state, time.time(), matchers)
            group.messages = webhooks.build_messages(self, cursor)

        if (
            0 < event_count <= MAX_INLINE_EVENTS
            and event_count * self._seconds_per_event < MAX_INLINE_SECONDS
            and not self._has_variable_cost
        ):
            process_group()
        else:
            await asyncio.to_thread(process_group)
        if event_count:
            # Below 100 events, the cost is mostly fixed overhead.
            self._seconds_per_event = (state.processing_seconds - start_seconds) / max(event_count, 100)

    async def _write_group(self, group: CommitGroup, view: ReadView) -> None:
        if group.has_changes:
            await self._service.write(partial(group.write, stream_id=self.id))
        self._publish(view)
        if group.messages:
            self._service.webhooks.notify_pending()
        if group.event_count:
            self._ticks.observe_event_time(view.watermark)
        self._complete_oldest_group()

    def _complete_oldest_group(self, failure: StoreWriteError | None = None) -> None:
        group = self._queue.complete_oldest_group(failure)
        self._service.commit_seconds.observe(time.monotonic() - group.start_time)
        self.duplicate_sample_count += 0 if failure else group.duplicate_count
        for request in group.requests:
            if not (failure or request.error):
                self.rejected_event_count += len(request.result.rejected)
                if request.position:
                    self.positions[request.position[0]] = msgspec.json.decode(request.position[1])

    async def _run_maintenance(self) -> None:
        if self.state.recovery_seconds > self.snapshot_interval_seconds:
            if self._snapshot_task and self.state.recovery_seconds > 2 * self.snapshot_interval_seconds:
                await asyncio.wait([self._snapshot_task])
            if self.state.recovery_seconds > self.snapshot_interval_seconds:
                self.start_snapshot()
                await asyncio.sleep(0)  # lets the snapshot acquire the lock before the next group
        if self.state.needs_compaction:
            async with self._lock:
                if self.state.needs_compaction and not self._needs_recovery:
                    await self._compact_history()

    async def _compact_history(self) -> None:
        await asyncio.to_thread(self.state.compact_history, partial(setattr, self, "history"))

    def start_snapshot(self, pinned: bool = False) -> asyncio.Task[None]:
        """Start a snapshot unless one is in progress, in which case `pinned` applies to the next."""
        self._pin_requested |= pinned
        self._snapshot_task = self._snapshot_task or asyncio.create_task(self._write_snapshot())
        return self._snapshot_task

    async def _prepare_snapshot(self) -> Callable[[], None]:
        """Capture the state under the write lock. Returns a blocking function that stores it without the lock."""
        reader = self._database.reader
        entry_id, record_id = (
            snapshots.get_last_entry_id(reader, self.id),
            snapshots.get_last_record_id(reader, self.id),
        )
        pinned, self._pin_requested = self._pin_requested, False
        await self._compact_history()
        content = await asyncio.to_thread(self.state.get_snapshot_content, record_id)
        return partial(
            snapshots.save_snapshot, self._database, self.id, entry_id, content, pinned, time.time()
        )

    async def _write_snapshot(self) -> None:
        try:
            async with self._snapshot_lock:
                async with self._lock:
                    if self._needs_recovery or self._database.is_failing:
                        return
                    start_time, state, saved_seconds = (
                        time.monotonic(),
                        self.state,
                        self.state.recovery_seconds,
                    )
                    save_snapshot = await self._prepare_snapshot()
                try:
                    await asyncio.to_thread(save_snapshot)
                finally:  # also on failure, or a full disk would cause continuous retries
                    state.recovery_seconds -= saved_seconds
            self.snapshot_interval_seconds = max(
                SNAPSHOT_INTERVAL_SECONDS, SNAPSHOT_DURATION_RATIO * (time.monotonic() - start_time)
            )
        except StoreWriteError as error:
            logger.warning("snapshot of stream %s failed: %s", format_value(self.name), error)
        finally:
            self._snapshot_task = None

    async def close(self, save: bool) -> None:
        """Reject further writes, end the subscriptions, and wait for pending writes."""
        self.closed = True
        self._records_available.set()
        while task := self._write_task or self._snapshot_task:
            await asyncio.wait([task])
        if save and self.state.recovery_seconds > 0.0:
            await self.start_snapshot()

    # Reads.

    async def run_query[Result](self, query: Callable[[Engine], Result]) -> Result:
        """Call `query` on a thread while holding the write lock."""
        async with self._lock:
            if self._needs_recovery:
                raise OverloadedError(
                    503, f"the stream {format_value(self.name)} could not be recovered from the store"
                )
            return await asyncio.to_thread(query, self.state.engine)

    async def get_latest_records(self, keys: list[Key]) -> pl.DataFrame:
        """The last record of each of `keys` that has one, with its distributions as of the stream's present time."""
        if not self.state.engine.ages_idle_keys:
            return await asyncio.to_thread(self.history.get_latest_records, keys)
        return await self.run_query(
            lambda engine: engine.refresh_records(self.history.get_latest_records(keys))
        )

    async def get_key_history(self, key: Key, limit: int) -> pl.DataFrame:
        return await asyncio.to_thread(self.history.get_key_records, key, limit)

    async def follow_records(self, after: int, limit: int = 2000) -> AsyncIterator[RecordPage]:
        """Yield pages of the records after the id `after` as they are committed, until the stream closes."""
        while not self.closed:
            if after >= self.last_id:
                await self._records_available.wait()
                continue
            page = self.history.read_page(after, limit)
            after = page.last_id
            yield page
            await asyncio.sleep(0)
