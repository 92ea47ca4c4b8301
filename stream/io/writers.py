"""Writes tables of records as JSON Lines, CSV, Parquet or a text table."""

import os
import queue
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import polars as pl
from polars.io.plugins import register_io_source

from stream.core.errors import UsageError
from stream.engine.records.label_columns import has_labels
from stream.io.atomic import atomic_write
lazy from stream.io.flattening import flatten_records
lazy from stream.io.json_template import JsonTemplate, load_join_function
lazy from stream.io.label_json import write_with_labels
lazy from stream.io.terminal import TableWriter

FORMAT_BY_SUFFIX = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
}
ROW_GROUP_SIZE = 1 << 17
"""Polars retains about 100 kB for each row group until the file is closed, so groups must be large."""

SLICE_ROWS = 1 << 14
"""The rows passed to Polars at a time. Its queues are bounded by table count, not by bytes."""

MAX_CACHED_BYTES, EVICTION_INTERVAL_BYTES = 64 << 20, 16 << 20
"""A larger output is evicted from the page cache as it is written: reusing pages is faster than mapping more."""

MIN_TEMPLATE_TABLE_ROWS, MIN_TEMPLATE_TOTAL_ROWS = 10_000, 200_000
"""The sizes of a table, and of the output so far, from which `JsonTemplate` and its compiled loop pay."""

STDOUT_PATHS = ("-", "/dev/stdout")


class RecordWriter(Protocol):
    def write(self, records: pl.DataFrame) -> None: ...
    def close(self) -> None: ...


class OutputFile:
    """A file proxy for Polars. It re-raises the file's own error, which Polars would wrap."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: OSError | None = None
        self._size, self._next_eviction_size = 0, MAX_CACHED_BYTES
        self.is_writing = False

    def write(self, data: bytes | memoryview) -> int:
        self.is_writing = True
        self._size += len(data)
        try:
            if self._size > self._next_eviction_size and sys.platform == "linux":
                self._next_eviction_size = self._size + EVICTION_INTERVAL_BYTES
                with suppress(OSError):  # a pipe has no page cache
                    os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return self._file.write(data)
        except OSError as error:
            self._error = error
            raise
        finally:
            self.is_writing = False

    def flush(self) -> None:
        pass

    def run(self, write: Callable[[Any], object]) -> None:
        try:
            write(self)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise self._error or error from None
        self._file.flush()


def write_json_lines(records: pl.DataFrame, file: Any) -> None:
    """Per-label values, which a table holds as a list of pairs, are written as an object."""
    if any(map(has_labels, records.dtypes)):
        write_with_labels(records, file)
    elif records.height == 1:  # the same bytes, without the latency of Polars' thread pool
        file.write(records.write_json()[1:-1].encode() + b"\n")
    else:
        records.write_ndjson(file)


def encode_json_lines(records: pl.DataFrame) -> list[bytes]:
    text = BytesIO()
    if records.height:
        write_json_lines(records, text)
    return text.getvalue().splitlines()


class TextWriter(ABC):
    """Writing a table has two stages, which `BackgroundWriter` runs on different threads."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = OutputFile(file)

    @abstractmethod
    def _prepare(self, records: pl.DataFrame) -> Callable[[Any], object]:
        """Return a function that writes `records` to a file."""

    def prepare_write(self, records: pl.DataFrame) -> Callable[[], None]:
        """Run the first stage, and return the second."""
        # Polars locks a frame while writing it, and needs the GIL to finish. A caller that touched the same
        # frame meanwhile would wait for the lock with the GIL held, so the second stage gets a clone.
        return partial(self._file.run, self._prepare(records.clone()))

    def write(self, records: pl.DataFrame) -> None:
        self.prepare_write(records)()

    def close(self) -> None:  # noqa: B027 (nothing is buffered)
        pass


class JsonLinesWriter(TextWriter):
    _row_count = 0

    def _prepare(self, records: pl.DataFrame) -> Callable[[Any], object]:
        self._row_count += records.height
        is_large = records.height >= MIN_TEMPLATE_TABLE_ROWS and self._row_count >= MIN_TEMPLATE_TOTAL_ROWS
        if is_large and not any(map(has_labels, records.dtypes)) and (join_pieces := load_join_function()):
            return partial(_write_slices, JsonTemplate(records).iter_encoded_slices(join_pieces))
        return partial(write_json_lines, records)


def _write_slices(slices: Iterator[memoryview], file: OutputFile) -> None:
    """Write each slice while the next one is encoded."""
    with closing(BackgroundWorker()) as worker:
        for lines in slices:
            worker.submit(partial(file.write, lines))
        worker.wait()


class CsvWriter(TextWriter):
    """Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""

    def __init__(self, file: BinaryIO, separator: str = ",", header: bool = True) -> None:
        super().__init__(file)
        self._separator, self._header = separator, header

    def _prepare(self, records: pl.DataFrame) -> Callable[[Any], object]:
        text = pl.col(pl.String)
        is_formula = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(r"^[+-]\d+(\.\d+)?$")
        flat = flatten_records(records).with_columns(
            pl.when(is_formula).then("'" + text).otherwise(text).name.keep()
        )
        options: dict[str, Any] = {"separator": self._separator, "datetime_format": "%Y-%m-%dT%H:%M:%S%.f%:z"}
        options["include_header"], self._header = self._header, False
        return partial(flat.write_csv, **options)


class ParquetWriter:
    """Polars' Parquet sink is pull-based, so it runs on its own thread and reads from a bounded queue."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = OutputFile(file)
        self._queue: queue.Queue[pl.DataFrame | None] = queue.Queue(1)
        self._worker = ThreadPoolExecutor(1)
        self._sink: Future[None] | None = None

    def write(self, records: pl.DataFrame) -> None:
        if self._sink is None:
            source = register_io_source(lambda *_: self._iter_queued_tables(), schema=records.schema)
            self._sink = self._worker.submit(
                self._file.run,
                lambda file: source.sink_parquet(file, compression="lz4", row_group_size=ROW_GROUP_SIZE),
            )
        while self._file.is_writing:  # backpressure: if the disk stalls, Polars would buffer a million rows
            time.sleep(0.001)
        self._enqueue(records.clone())

    def _iter_queued_tables(self) -> Iterator[pl.DataFrame]:
        while (records := self._queue.get()) is not None:
            yield from records.iter_slices(SLICE_ROWS)

    def _enqueue(self, records: pl.DataFrame | None) -> None:
        assert self._sink is not None
        while not self._sink.done():
            with suppress(queue.Full):
                return self._queue.put(records, timeout=0.1)
        return self._sink.result()

    def close(self) -> None:
        if self._sink is not None:
            self._enqueue(None)
            self._sink.result()
        self._worker.shutdown()


class BackgroundWorker:
    """Runs one task at a time on another thread, while the caller prepares the next."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1)
        self._running: Future[object] | None = None

    def submit(self, task: Callable[[], object]) -> None:
        self.wait()
        self._running = self._worker.submit(task)

    def wait(self) -> None:
        running, self._running = self._running, None
        if running:
            running.result()

    def close(self) -> None:
        self._worker.shutdown()


class BackgroundWriter:
    """Writes each table on another thread while the next one is computed."""

    def __init__(self, writer: TextWriter) -> None:
        self._writer, self._worker = writer, BackgroundWorker()

    def write(self, records: pl.DataFrame) -> None:
        self._worker.submit(self._writer.prepare_write(records))

    def close(self) -> None:
        self._worker.close()
        self._worker.wait()


def is_special_file(path: Path) -> bool:
    """Whether `path` is a device such as /dev/null, or a named pipe. It is written in place, and never replaced."""
    return path.is_char_device() or path.is_fifo()


def infer_output_format(path: Path | None) -> str:
    """Choose by extension. A terminal gets a table, and a pipe or a device gets JSON Lines."""
    if path is None:
        return "table" if sys.stdout.isatty() else "jsonl"
    if is_special_file(path) and path.suffix.lower() not in FORMAT_BY_SUFFIX:
        return "jsonl"
    try:
        return FORMAT_BY_SUFFIX[path.suffix.lower()]
    except KeyError:
        raise UsageError(
            f"cannot infer the format of {str(path)!r}; its extension must be one of {', '.join(FORMAT_BY_SUFFIX)}"
        ) from None


def create_writer(file: BinaryIO, format: str, compact: bool = False, header: bool = True) -> RecordWriter:
    if format == "table":
        return TableWriter(file, compact)
    if format == "parquet":
        return ParquetWriter(file)
    return (
        JsonLinesWriter(file)
        if format == "jsonl"
        else CsvWriter(file, "\t" if format == "tsv" else ",", header)
    )


@contextmanager
def open_output(
    path: Path | None, format: str | None = None, compact: bool = False
) -> Iterator[RecordWriter]:
    """Yield a writer to `path`, or to standard output. A regular file changes only if the block succeeds."""
    path = None if str(path) in STDOUT_PATHS else path
    format = format or infer_output_format(path)
    with _open_target(path) as file:
        writer = create_writer(file, format, compact)
        if isinstance(writer, TextWriter):
            writer = BackgroundWriter(writer)
        try:
            yield writer
        finally:
            writer.close()


def _open_target(path: Path | None) -> AbstractContextManager[BinaryIO]:
    if path is None:
        return _open_stdout()
    return path.open("wb") if is_special_file(path) else atomic_write(path, durable=False)


@contextmanager
def _open_stdout() -> Iterator[BinaryIO]:
    sys.stdout.flush()
    yield sys.stdout.buffer
    sys.stdout.buffer.flush()
