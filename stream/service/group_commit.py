"""Group commit: processes queued requests together and collects the writes of their shared transaction."""

import asyncio
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from sqlite3 import Connection
from time import monotonic
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream.core.errors import StreamError
from stream.core.frozen import replace
from stream.core.rejection import Rejection, RejectionCode
from stream.io.readers.future_timestamps import find_future_timestamps
from stream.service.decoding.event_table import (
    EventTable,
    build_event_table,
    concatenate_tables,
    enforce_schema,
)
from stream.service.decoding.request_body import DecodedRequest
from stream.service.decoding.size_checks import check_record_size, find_long_gaps
from stream.service.errors import HttpError
from stream.service.mutes import MuteMatcher
from stream.service.state.history import encode_json_array
from stream.service.state.stream_state import StreamState
from stream.service.storage import idempotency, log, outbox
from stream.service.storage.idempotency import StoredResponse
from stream.service.storage.log import ControlChange, LogEntry, SetMutes, Tick


class IngestResult(msgspec.Struct, omit_defaults=True):
    """The response to a write request. Its JSON form is stored under the request's Idempotency-Key."""

    accepted: int
    rejected: list[Rejection]
    records: msgspec.Raw = msgspec.Raw()


@dataclass(slots=True)
class WriteRequest:
    """One queued write. A small one holds decoded events, which are merged with its neighbours' into one table."""

    content: list[Any] | EventTable | ControlChange
    event_count: int
    posted: DecodedRequest | None = None
    include_records: bool = False
    idempotency: tuple[str, bytes] | None = None
    position: tuple[str, bytes] | None = None
    is_pushed: bool = False
    """Whether its events are metric samples, of which those that the stream already has are skipped."""

    error: HttpError | None = None
    """Set if the request was rejected as a whole, in which case there is no `result`."""

    result: IngestResult = field(init=False)
    future: asyncio.Future[IngestResult] = field(init=False)


class CommitGroup:
    """`process` mutates the state before anything is stored, so the state must be recovered if `write` fails."""

    def __init__(self, requests: list[WriteRequest]) -> None:
        self.requests, self.start_time = requests, monotonic()
        self.event_count = sum(request.event_count for request in requests)
        self.duplicate_count = 0
        self.entries: list[LogEntry] = []
        self.messages: list[tuple[str, bytes]] = []

    def process(self, state: StreamState, now: float, matchers: list[MuteMatcher]) -> None:
        """`matchers` are the stream's current mutes. A change is logged, so that recovery mutes the same events."""
        self._state, self._now = state, now
        if matchers != state.mute_filter.matchers:
            self._apply_control_change(SetMutes(matchers))
        self._has_schema = bool(state.event_schema)
        self._one_record_each = not state.has_preprocessing and state.engine.settings.silence == np.inf
        for _, requests in groupby(self.requests, self._get_merge_key):
            self._process_requests(list(requests))

    def _apply_control_change(self, change: ControlChange) -> None:
        self._state.apply(change)
        self.entries.append(LogEntry.from_change(change))

    def _get_merge_key(self, request: WriteRequest) -> object:
        """Adjacent requests with equal keys are processed as one table, which shares its fixed cost."""
        content = request.content
        if request.posted and (self._one_record_each or not request.include_records):
            if isinstance(content, list):
                return list
            if isinstance(content, EventTable) and self._has_schema:
                return request.is_pushed, content.events.columns, content.events.dtypes
        return id(request)

    def _process_requests(self, requests: list[WriteRequest]) -> None:
        state, content = self._state, requests[0].content
        if isinstance(content, ControlChange):
            self._apply_control_change(state.limit_tick(content) if isinstance(content, Tick) else content)
            requests[0].result = IngestResult(0, [])
            return None
        if not any(request.event_count for request in requests):
            return self._set_results(requests, {}, pl.DataFrame())
        if isinstance(content, list):
            events = [event for request in requests for event in request.content]
            content = build_event_table(events, state.engine.model, state.event_schema, state.options.success)
        elif len(requests) > 1:
            content = concatenate_tables([x.content for x in requests if isinstance(x.content, EventTable)])
        table = enforce_schema(content, state.event_schema, self._now)
        if state.engine.requires_time:
            for rejection in find_future_timestamps(table.events["time"], self._now):
                table.row_errors.setdefault(rejection.index, rejection)
        # The limits do not apply to a source, which cannot reduce its batch size.
        if requests[0].posted and not self._check_limits(requests, table):
            return None
        return self._set_results(
            requests, table.row_errors, self._process_table(table, requests[0].is_pushed)
        )

    def _check_limits(self, requests: list[WriteRequest], table: EventTable) -> bool:
        """Return whether to process `table`. Limits apply per request, so a merged table that exceeds one is split."""
        try:
            check_record_size(self._state, table.events)
        except HttpError as error:
            if len(requests) == 1:
                requests[0].error = error
                return False
        else:
            gaps = find_long_gaps(self._state, *table)
            if len(requests) == 1 or not gaps:
                table.row_errors.update(gaps)
                return True
        for request in requests:
            self._process_requests([request])
        return False

    def _process_table(self, table: EventTable, skips_duplicates: bool) -> pl.DataFrame:
        """Return the records, and add the engine's rejections to `table.row_errors`."""
        events, row_errors = table
        rows = (
            np.delete(np.arange(events.height), list(row_errors)) if row_errors else np.arange(events.height)
        )
        events = events[rows] if row_errors else events
        if skips_duplicates and events.height:
            is_new = ~self._state.recent_samples.find_duplicates(events).to_numpy()
            if not is_new.all():
                self.duplicate_count += int((~is_new).sum())
                events, rows = events.filter(is_new), rows[is_new]
        if not events.height:
            return events
        try:
            result = self._state.apply(events)
        except StreamError as error:  # applies to the whole table, and is raised before any row is processed
            row_errors.update((row, Rejection(row, str(error), field="")) for row in rows.tolist())
            return pl.DataFrame()
        row_errors.update((int(rows[rejection.index]), rejection) for rejection in result.rejections)
        # An outlier stays in the log, since the timestamp filter remembers it.
        has_outlier = any(rejection.code == RejectionCode.TIME_OUTLIER for rejection in result.rejections)
        if result.rejections and not (self._state.has_preprocessing or has_outlier):
            events = events[
                np.delete(np.arange(events.height), [rejection.index for rejection in result.rejections])
            ]
        if events.height and self._state.event_schema:
            self.entries.append(LogEntry.from_change(events))
        is_withdrawal = self._one_record_each and result.records.height > len(rows) - len(result.rejections)
        return result.records[1:] if is_withdrawal else result.records

    def _set_results(
        self, requests: list[WriteRequest], row_errors: dict[int, Rejection], records: pl.DataFrame
    ) -> None:
        error_rows = sorted(row_errors, reverse=True)
        start = first_record = 0
        for request in requests:
            posted = request.posted or DecodedRequest([], range(request.event_count), [])
            rejections = []
            while error_rows and error_rows[-1] < start + request.event_count:
                row = error_rows.pop()
                rejections.append(replace(row_errors[row], index=posted.indices[row - start]))
            accepted = request.event_count - len(rejections)
            rejected = (
                sorted(posted.rejected + rejections, key=attrgetter("index"))
                if rejections
                else posted.rejected
            )
            request.result = IngestResult(accepted, rejected)
            if request.include_records:
                own_records = (
                    records[first_record : first_record + accepted] if self._one_record_each else records
                )
                request.result.records = encode_json_array(self._state.select_output(own_records))
            start, first_record = start + request.event_count, first_record + accepted

    @property
    def has_changes(self) -> bool:
        return bool(self.entries) or any(request.idempotency or request.position for request in self.requests)

    def write(self, connection: Connection, stream_id: int) -> None:
        log.append_entries(connection, stream_id, self.entries, self._now)
        succeeded = [
            request
            for request in self.requests
            if (request.idempotency or request.position) and not request.error
        ]
        if responses := [
            StoredResponse(*request.idempotency, msgspec.json.encode(request.result))
            for request in succeeded
            if request.idempotency
        ]:
            idempotency.add_responses(connection, stream_id, responses, self._now)
        for request in succeeded:
            if request.position:
                log.set_position(connection, stream_id, *request.position)
        if self.messages:
            outbox.add_messages(connection, self.messages)
