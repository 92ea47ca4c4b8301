"""Records which files a state has processed, so that none is counted twice and a growing log is resumed."""

import gzip
import hashlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from stream.core.errors import DataError
from stream.io.readers import InputOptions
from stream.io.readers.dispatch import GZIP_SIGNATURE
from stream.io.readers.raw_columns import PARQUET_SIGNATURE
from stream.io.readers.workbook import ZIP_SIGNATURE

MAX_PROCESSED_FILES = 10_000
BLOCK_BYTES = 1 << 20


class PartialLineError(DataError):
    """A file has grown in the middle of its last processed line."""


def get_identifying_columns(input_options: InputOptions) -> list[str]:
    """Return the columns that identify a pass over a file, since other columns yield other events."""
    return [
        name.casefold()
        for role in ("value", "key", "labels")
        for name in input_options.get_column_names(role)
        if name != "value"
    ]


class ProcessedFiles:
    """Compares one file with `entries`, which the saved state stores. Content is hashed after decompression.

    A file is identified by its whole content, under any name. It continues a recorded file if it starts with that
    content, and either is the same file or has times: without times, two short logs may start alike by chance.
    """

    def __init__(
        self, entries: list[dict[str, Any]], path: Path, file: BinaryIO, input_options: InputOptions
    ) -> None:
        self._entries, self._path, self._file = entries, str(path.resolve()), file
        self._inode = os.fstat(file.fileno()).st_ino
        self._columns = get_identifying_columns(input_options)
        self._has_time = input_options.time is not None
        signature = file.read(8)
        self._is_gzip = signature.startswith(GZIP_SIGNATURE)
        self._is_binary = signature.startswith((GZIP_SIGNATURE, PARQUET_SIGNATURE, ZIP_SIGNATURE))
        self._has_compared = False
        self._first_event: str | None = None
        self._match: dict[str, Any] | None = None
        file.seek(0)

    def count_processed_rows(self) -> tuple[int, bool]:
        """Return how many of the file's rows the state has processed, and whether that is all of them."""
        candidates = [entry for entry in self._entries if entry["columns"] == self._columns]
        by_content = {(entry["size"], entry["sha256"]): entry for entry in candidates}
        self._has_compared, is_complete = True, False
        for size, digest, boundary in self._hash_prefixes(sorted({entry["size"] for entry in candidates})):
            entry = by_content.get((size, digest))
            if entry and (
                len(boundary) < 2
                or self._has_time
                or entry["path"] == self._path
                or entry["inode"] == self._inode
            ):
                self._match, is_complete = entry, len(boundary) < 2
                if not is_complete and not set(boundary) & set(b"\r\n"):
                    raise PartialLineError(
                        f"the last line of {self._path!r} was still being written when the state processed it, "
                        "and it can no longer be rolled back; replay into a new state"
                    )
        self._file.seek(0)
        return (self._match["rows"] if self._match else 0), is_complete

    def record_first_event(self, events: pl.DataFrame) -> None:
        """Record the first event, and reject an edited or truncated copy of a processed log, which starts alike."""
        if self._has_time and self._first_event is None and events.height:
            first = f"{self._columns}{events.head(1).write_ndjson()}"
            self._first_event = (self._match.get("start") or "") if self._match else first
            is_absolute = events.schema["time"] == pl.Datetime
            for entry in () if self._match or not self._has_compared else self._entries:
                if entry.get("start") == self._first_event and (is_absolute or entry["path"] == self._path):
                    raise DataError(
                        f"this log starts like {entry['path']!r}, which the state has processed, and then differs, "
                        "so events would count twice; replay it into a new state, or add --again"
                    )

    def count_unterminated_bytes(self, size: int) -> int:
        """Return how many of the first `size` bytes follow the last line terminator."""
        if self._is_binary:
            return 0
        self._file.seek(max(size - BLOCK_BYTES, 0))
        tail = self._file.read(min(size, BLOCK_BYTES)).rstrip(b"\0")
        return len(tail) - max(tail.rfind(b"\n"), tail.rfind(b"\r")) - 1

    def build_entries(self, row_count: int, size: int) -> list[dict[str, Any]]:
        """Return the entries, with one for this file's first `size` bytes, which held `row_count` rows."""
        if not row_count or not size:
            return self._entries
        *_, (size, digest, _) = self._hash_prefixes([2**62 if self._is_binary else size], to_end=True)
        entry = {
            "path": self._path,
            "inode": self._inode,
            "columns": self._columns,
            "size": size,
            "sha256": digest,
            "rows": row_count,
            "start": self._first_event,
        }
        return [*self._entries, entry][-MAX_PROCESSED_FILES:]

    def _hash_prefixes(self, sizes: list[int], to_end: bool = False) -> Iterator[tuple[int, str, bytes]]:
        """For each size that the content reaches, yield it, the prefix's digest, and the bytes on either side."""
        self._file.seek(0)
        content: Any = gzip.GzipFile(fileobj=self._file) if self._is_gzip else self._file
        digest, position, last_byte = hashlib.sha256(), 0, b""
        try:
            for size in sizes:
                while position < size and (block := content.read(min(BLOCK_BYTES, size - position))):
                    digest.update(block)
                    position += len(block)
                    last_byte = block[-4:].rstrip(b"\0")[-1:] or b"\0"  # UTF-16 ends a line with \n\0
                if position == size or to_end:
                    yield position, digest.hexdigest(), last_byte + content.peek(1)[:1]
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"the gzip data are truncated or corrupt: {error}") from None
