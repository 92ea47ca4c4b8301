"""The loop that reads a live source, for both `watch` and the service."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import Protocol

from stream.connectors.dead_letters import DeadLetterQueue
from stream.connectors.prefetch import SourcePrefetcher
from stream.connectors.retry import CancellationToken
from stream.connectors.source import PollResult, Source
from stream.core.errors import StreamError, UsageError
from stream.engine.engine import Engine
from stream.io.readers import BadRow
from stream.io.readers.future_timestamps import find_future_timestamps

log = logging.getLogger("stream")

MAX_UNVERIFIED_EVENTS = 100_000
"""The most events that are buffered while a requested JSON field has not occurred. Beyond it, the source fails."""


class PollResultHandler(Protocol):
    """A durability model: a checkpoint file for `watch`, or a write-ahead log for the service."""

    @property
    def commits_immediately(self) -> bool:
        """Whether `process_result` stores events irreversibly. If so, it is not called while a field is unverified."""

    def process_result(self, result: PollResult) -> None:
        """Process the events, report the bad rows, and store the position with the state."""

    def run_periodic_tasks(self, result: PollResult) -> None:
        """Called after every result, including the empty ones of an idle or disconnected source."""


class SourceLoop:
    """Validates each result of a source, and passes it to a `PollResultHandler`."""

    def __init__(
        self,
        source: Source,
        engine: Engine,
        dead_letters: DeadLetterQueue,
        cancellation: CancellationToken,
    ) -> None:
        self.source, self.prefetcher = source, SourcePrefetcher(source, cancellation)
        self._uses_event_time, self._dead_letters = engine.uses_event_time, dead_letters
        self.field_error: UsageError | None = None
        """Set while no event has had a requested JSON field. The name may be mistyped, so nothing may be stored."""

        self._are_fields_verified = False

    def run(self, handler: PollResultHandler) -> Exception | None:
        """Run until the input ends, the loop is cancelled, or the source fails.

        A failure of the source is returned, since the state is still consistent. The handler's errors propagate.
        """
        results = map(self._validate_result, self.prefetcher)
        iterator = self._buffer_unverified(results) if handler.commits_immediately else results
        while True:
            try:
                result = next(iterator, None)
            except (StreamError, OSError) as error:
                return error
            if result is None:
                return None
            if result.batches or result.position is not None:
                handler.process_result(result)
            handler.run_periodic_tasks(result)

    def report_bad_rows(self, rows: Iterable[BadRow], result: PollResult) -> None:
        self._dead_letters.add_letters({"source": self.source.name}, map(result.describe_row, rows))

    def close(self) -> None:
        self.prefetcher.close()

    def _validate_result(self, result: PollResult) -> PollResult:
        for batch in result.batches:
            if batch.unknown_field_error and not (self._are_fields_verified or self.field_error):
                log.warning("%sso far %s", self._dead_letters.log_prefix, batch.unknown_field_error)
            has_rows = bool(batch.events.height or batch.missing_count)
            self._are_fields_verified |= has_rows and not batch.unknown_field_error
            self.field_error = (
                None if self._are_fields_verified else batch.unknown_field_error or self.field_error
            )
            if self._uses_event_time and "time" in batch.events.columns:
                batch.reject_events(find_future_timestamps(batch.events["time"], time.time()))
        return result

    def _buffer_unverified(self, results: Iterable[PollResult]) -> Iterator[PollResult]:
        buffered, row_count = list[PollResult](), 0
        for result in results:
            if not self.field_error:
                yield from buffered
                buffered.clear()
                yield result
                continue
            if new_row_count := sum(batch.events.height + len(batch.bad_rows) for batch in result.batches):
                if not buffered:
                    log.warning(
                        "%sno event is processed until one has that field", self._dead_letters.log_prefix
                    )
                buffered.append(result)
                row_count += new_row_count
            if row_count > MAX_UNVERIFIED_EVENTS or result.is_last:
                raise self.field_error
