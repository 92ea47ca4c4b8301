"""Selects the reader for a whole input, by its type and its first bytes."""

import gzip
import io
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from stream.core.errors import DataError, UsageError
from stream.core.frozen import replace
from stream.core.model import Traits
from stream.core.values import format_value
from stream.io.readers.batch import EventBatch
from stream.io.readers.converter import EventConverter
from stream.io.readers.decoder import StreamDecoder
from stream.io.readers.input_options import InputOptions
from stream.io.readers.json_array import is_json_array, read_json_array
from stream.io.readers.raw_columns import PARQUET_SIGNATURE
from stream.io.readers.workbook import MAX_WORKBOOK_BYTES, ZIP_SIGNATURE, render_sheet
lazy from stream.io.readers.tables import RawChunks, read_lazy_frame, read_table

HEAD_BYTES = 1 << 16
BLOCK_ROWS = 60_000
"""Small enough that the allocator reuses one batch's memory for the next, instead of mapping new pages."""

MAX_BLOCK_BYTES = 8 << 20
GZIP_SIGNATURE = b"\x1f\x8b"
UNSUPPORTED_SIGNATURES = {
    ZIP_SIGNATURE: "a zip archive or an Excel workbook, which cannot grow; use replay",
    b"\xd0\xcf\x11\xe0": "an .xls or encrypted Excel workbook; save it as .xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it through `zstd -dc`",
    b"\xfd7zXZ": "compressed with xz; pipe it through `xz -dc`",
    b"BZh91AY": "compressed with bzip2; pipe it through `bzip2 -dc`",
    b"ARROW1": "an Arrow file; save it as Parquet",
}
"""Binary formats that cannot be decoded as text, by their first bytes."""


def read_batches(
    source: Any, options: InputOptions, traits: Traits, *, skip_rows: int = 0
) -> Iterator[EventBatch]:
    """Yield the events of a path, "-", a binary file, a table, an array or an iterable, after `skip_rows` rows."""
    if isinstance(source, str) and source == "-":
        source = sys.stdin.buffer
    if isinstance(source, str | os.PathLike):
        try:
            file = Path(source).open("rb")  # noqa: SIM115 (closed below, outside this error handler)
        except OSError as error:
            raise UsageError(f"cannot open {os.fspath(source)!r}: {error.strerror}") from None
        with file:
            yield from _read_file(file, options, traits, skip_rows)
    elif isinstance(source, io.TextIOBase | bytes | bytearray):
        raise UsageError("source must be a path, or a file opened in binary mode such as io.BytesIO(data)")
    elif isinstance(source, io.IOBase) or (hasattr(type(source), "read") and not hasattr(source, "shape")):
        yield from _read_file(source, options, traits, skip_rows)
    else:
        yield from _convert_chunks(read_table(source, options, traits.takes), options, traits, skip_rows)


def _convert_chunks(
    chunks: RawChunks, options: InputOptions, traits: Traits, skip_rows: int
) -> Iterator[EventBatch]:
    if options.is_log_format:
        raise UsageError("input_format and pattern apply to lines of text, but the input is a table")
    converter = EventConverter(options, traits, look_ahead=True, skip_rows=skip_rows, is_ordered=True)
    for raw, progress in chunks:
        yield from _set_progress(converter.add(raw), progress)
    yield from converter.finish()


def _set_progress(batches: list[EventBatch], progress: float | None) -> list[EventBatch]:
    for batch in batches:
        batch.progress = progress
    return batches


class _PeekedFile(io.RawIOBase):
    """A file whose first bytes are available as `head` and are still returned by `read`. Pipes cannot seek."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.head = b""
        while len(self.head) < HEAD_BYTES and (data := file.read(HEAD_BYTES - len(self.head))):
            self.head += data
        self._unread = self.head

    def read(self, size: int = -1) -> bytes:
        data, self._unread = self._unread[:size], self._unread[size:]
        return data + self._file.read(size - len(data)) if len(data) < size else data


def _get_file_size(file: IO[bytes]) -> int | None:
    try:
        status = os.fstat(file.fileno())
    except OSError, AttributeError:
        return None
    is_regular = stat.S_ISREG(status.st_mode) and isinstance(file, io.BufferedReader)
    return status.st_size if is_regular else None


def _read_file(file: Any, options: InputOptions, traits: Traits, skip_rows: int) -> Iterator[EventBatch]:
    size, encoding = _get_file_size(file), options.encoding or "utf-8"
    try:
        content = _PeekedFile(file)
        if is_gzip := content.head.startswith(GZIP_SIGNATURE):
            content = _PeekedFile(gzip.GzipFile(fileobj=content, mode="rb"))
        if content.head.startswith(ZIP_SIGNATURE):
            yield from _read_workbook(content, options, traits, skip_rows)
        elif options.sheet is not None:
            raise UsageError(
                f"sheet is {format_value(options.sheet)}, but the input is not an .xlsx workbook"
            )
        elif content.head.startswith(PARQUET_SIGNATURE):
            chunks = (
                _read_parquet(file, options) if size and not is_gzip else _spool_parquet(content, options)
            )
            yield from _convert_chunks(chunks, options, traits, skip_rows)
        elif not options.is_log_format and is_json_array(
            content.head.decode(encoding, "replace").removeprefix("\ufeff"), traits.takes
        ):
            yield from read_batches(read_json_array(content, encoding), options, traits, skip_rows=skip_rows)
        else:
            decoder = StreamDecoder(options, traits, look_ahead=True, skip_rows=skip_rows)
            yield from _decode_blocks(_read_blocks(content, file, size), decoder)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"the gzip data are truncated or corrupt: {error}") from None


def _read_blocks(content: _PeekedFile, file: Any, size: int | None) -> Iterator[tuple[bytes, float | None]]:
    """Yield blocks of about `BLOCK_ROWS` lines, each with the fraction of `file` that has been read."""
    for signature, description in UNSUPPORTED_SIGNATURES.items():
        if content.head.startswith(signature):
            raise DataError(f"the input is {description}")
    block_bytes = min(BLOCK_ROWS * len(content.head) // (content.head.count(b"\n") + 1), MAX_BLOCK_BYTES)
    while data := content.read(block_bytes):
        yield data, min(file.tell() / size, 1.0) if size else None


def _decode_blocks(
    blocks: Iterator[tuple[bytes, float | None]], decoder: StreamDecoder
) -> Iterator[EventBatch]:
    progress = None
    for data, progress in blocks:
        yield from _set_progress(decoder.feed(data), progress)
    pending_bytes = decoder.pending_bytes
    for batch in _set_progress(decoder.finish(), progress):
        batch.unterminated_bytes = pending_bytes
        yield batch


def _read_workbook(
    content: _PeekedFile, options: InputOptions, traits: Traits, skip_rows: int
) -> Iterator[EventBatch]:
    data = content.read(MAX_WORKBOOK_BYTES)
    tsv_options = replace(options, separator="\t", encoding=None)
    decoder = StreamDecoder(tsv_options, traits, look_ahead=True, skip_rows=skip_rows)
    return _decode_blocks(render_sheet(data, options), decoder)


def _spool_parquet(content: _PeekedFile, options: InputOptions) -> RawChunks:
    """Parquet's metadata is at its end, so an input that cannot seek is copied to a temporary file."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(content, copy)
        copy.flush()
        yield from _read_parquet(copy, options)


def _read_parquet(file: IO[bytes], options: InputOptions) -> RawChunks:
    try:
        file.seek(0)
        frame = pl.scan_parquet(file)
        yield from read_lazy_frame(frame, options, frame.select(pl.len()).collect().item())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(f"the Parquet data are truncated or corrupt: {format_value(str(error))}") from None
