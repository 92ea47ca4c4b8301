"""Destinations for the records of `watch`."""

import select
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import polars as pl

from stream.connectors.checkpointed_file import CheckpointedFile
from stream.connectors.source import PollResult
from stream.engine.time_columns import cast_times, has_only_zero_times
from stream.io.replay import collect_last_records
from stream.io.writers import BackgroundWorker, RecordWriter, create_writer

MAX_SYNCHRONOUS_ROWS = 256
"""Writing this many rows takes less time than waking another thread."""

MAX_DEFERRED_ROWS = 1000
MIN_COMPACTION_ROWS = 100_000


class Output(ABC):
    failure: Exception | None = None
    """An error that leaves the state consistent. `watch` raises it after the final checkpoint."""

    @abstractmethod
    def write(self, records: pl.DataFrame, selected: pl.DataFrame) -> None:
        """Write `selected`, which is `records` restricted to the rows and fields that the user requested."""

    @abstractmethod
    def flush(self, is_final: bool) -> None:
        """Return once everything written so far is durable. Called before each checkpoint."""

    def observe_poll(self, result: PollResult) -> None:  # noqa: B027 (optional)
        """Called after every poll, so that a failure can be raised even while there are no records."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Release the connection or the file."""


class TextOutput(Output):
    """Writes to `target`, or to standard output if that is None."""

    def __init__(self, target: CheckpointedFile | None, format: str, is_compact: bool) -> None:
        self._target, self._format, self._is_compact = target, format, is_compact
        self._writer: RecordWriter | None = None
        self._worker = BackgroundWorker()

    def write(self, records: pl.DataFrame, selected: pl.DataFrame) -> None:
        if self._writer is None:
            file = self._target.file if self._target else sys.stdout.buffer
            include_header = not (self._target and self._target.size)
            self._writer = create_writer(file, self._format, self._is_compact, include_header)
        if selected.height > MAX_SYNCHRONOUS_ROWS:
            # The clone prevents a deadlock; see `TextWriter.prepare_write`.
            self._worker.submit(partial(self._writer.write, selected.clone()))
        else:
            self._worker.wait()
            self._writer.write(selected)

    def observe_poll(self, result: PollResult) -> None:
        if result.is_idle:
            self._worker.wait()
            if not self._target:
                _check_stdout_reader()

    def flush(self, is_final: bool) -> None:
        self._worker.wait()
        if self._writer and is_final:
            writer, self._writer = self._writer, None
            writer.close()
        if self._target:
            self._target.file.flush()  # creates the file, so that the checkpoint has its inode
            self._target.checkpoint(is_final)

    def close(self) -> None:
        self._worker.close()
        if self._writer:
            self._writer.close()
        if self._target:
            self._target.close()


def _check_stdout_reader() -> None:
    """Raise BrokenPipeError if the read end of standard output has been closed."""
    if sys.platform != "win32" and sys.stdout is sys.__stdout__:
        poller = select.poll()
        poller.register(1, select.POLLERR)
        if any(events & select.POLLERR for _, events in poller.poll(0)):
            raise BrokenPipeError


class CallbackOutput(Output):
    """Passes all records to `on_records`, and calls `on_end` at the final checkpoint."""

    def __init__(
        self, on_records: Callable[[pl.DataFrame], None], on_end: Callable[[], None] = lambda: None
    ) -> None:
        self._on_records, self._on_end = on_records, on_end

    def write(self, records: pl.DataFrame, selected: pl.DataFrame) -> None:
        self._on_records(records)

    def flush(self, is_final: bool) -> None:
        if is_final:
            self._on_end()


class UniformTimeOutput(Output):
    """Gives one type of time to an output that needs it, by deferring the first records while their times are 0."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._deferred: list[tuple[pl.DataFrame, pl.DataFrame]] = []
        self._time_type: pl.DataType | None = None

    def write(self, records: pl.DataFrame, selected: pl.DataFrame) -> None:
        self._deferred.append((records, selected))
        is_undecided = self._time_type is None and has_only_zero_times(records)
        if not (is_undecided and sum(table.height for table, _ in self._deferred) < MAX_DEFERRED_ROWS):
            self._write_deferred()

    def _write_deferred(self) -> None:
        deferred, self._deferred = self._deferred, []
        for tables in deferred:
            time_type = self._time_type = self._time_type or deferred[-1][0].schema.get("time", pl.Float64())
            self._output.write(*(cast_times(table, time_type) for table in tables))

    def observe_poll(self, result: PollResult) -> None:
        self._output.observe_poll(result)

    def flush(self, is_final: bool) -> None:
        if is_final:
            self._write_deferred()
        self._output.flush(is_final)

    def close(self) -> None:
        self._output.close()


class LastRecordBuffer:
    """Keeps each key's last record, in memory proportional to the number of keys."""

    def __init__(self) -> None:
        self._tables: list[pl.DataFrame] = []
        self._uncompacted_rows = 0

    def add_records(self, records: pl.DataFrame) -> None:
        if records.height:
            self._tables.append(records)
            self._uncompacted_rows += records.height + MAX_SYNCHRONOUS_ROWS  # each table has a fixed overhead
        if self._tables and self._uncompacted_rows > max(self._tables[0].height, MIN_COMPACTION_ROWS):
            self._tables, self._uncompacted_rows = self.get_tables(), 0

    def get_tables(self) -> list[pl.DataFrame]:
        return list(collect_last_records([pl.concat(self._tables)])) if self._tables else []
