"""Incremental reading of one log file."""

import hashlib
import os
import secrets
from typing import Any

from stream.connectors.rotation import GZIP_ERRORS, RotatedFile
from stream.connectors.source import SourceConfig
from stream.connectors.text import BLOCK_BYTES, LineCounter, OpenQuoteTimer, create_decoder, require_text
from stream.core.errors import DataError, UsageError
from stream.io.readers import EventBatch, StreamDecoder

TAIL_BYTES = 4096


class FileTruncatedError(Exception):
    """The file no longer contains the bytes that were read from it."""


class LogFileReader:
    """Reads one file from its start, or from the position given to `seek_position`.

    Args:
        file: The file to read.
        config: The columns and the model's traits.
        skip_rows: The number of leading rows that the state already contains.
        previous_context: The previous file's decoder context, for a writer that does not repeat the header.
    """

    def __init__(
        self, file: RotatedFile, config: SourceConfig, skip_rows: int, previous_context: Any = None
    ) -> None:
        self.file, self._handle = file, file.open()
        self._config, self._skip_rows, self._previous_context = config, skip_rows, previous_context
        self._decoder: StreamDecoder | LineCounter | None = None
        self._block_bytes = min(BLOCK_BYTES, 2 * config.batch_rows)  # a row has at least two bytes
        self._id = secrets.token_hex(8)
        self._digest = hashlib.sha256()
        self._consumed_bytes = 0  # returned in batches, and included in the digest
        self._buffer = bytearray()  # read, but not yet consumed
        self._tail = b""
        self._mtime_ns, self._size = file.mtime_ns, file.size
        self._quote_timer = OpenQuoteTimer()
        self.was_path_missing = False
        """The log's path was missing or empty for a while, so the next file there is no rewrite of this one."""

    def seek_position(self, position: dict[str, Any], digest: Any) -> None:
        self._decoder = create_decoder(self._config, position["context"], self._skip_rows)
        self._id, self._digest, self._consumed_bytes = position["id"], digest, position["size"]
        start = self._handle.seek(max(self._consumed_bytes - TAIL_BYTES, 0))
        self._tail = self._handle.read(self._consumed_bytes - start)

    @property
    def unread_bytes(self) -> int:
        """The unread bytes on disk, as of the last read."""
        if self.file.is_compressed:
            return max(self._size - int(self._handle.fileobj.tell()), 0)
        return max(self._size - self._consumed_bytes - len(self._buffer), 0)

    def read_batches(self) -> list[EventBatch] | None:
        """Return the rows that were completed since the last call, or None if the file has not changed."""
        data = self._read_compressed() if self.file.is_compressed else self._read_appended()
        if not data:
            return self._flush_open_quote()
        self._buffer += data
        if self._decoder is None:
            # After truncation, a writer without O_APPEND leaves a hole of zero bytes at the start.
            data = bytes(self._buffer if self._config.columns.encoding else self._buffer.lstrip(b"\0"))
            require_text(data)
            if not data or (self._previous_context and b"\n" not in data and len(data) < BLOCK_BYTES):
                return []
            self._decoder = create_decoder(self._config, self._inherit_context(data), self._skip_rows)
        batches = self._decoder.feed(data)
        self._consume_bytes(len(self._buffer) - self._decoder.pending_bytes)
        return batches

    def finish(self) -> list[EventBatch]:
        """Return the unterminated last line of a file that is complete."""
        if not self._buffer:
            return []
        try:
            if self._decoder is None:
                data = bytes(self._buffer)
                self._decoder = create_decoder(self._config, self._inherit_context(data), self._skip_rows)
                self._decoder.feed(data)
            batches = self._decoder.finish()
        except UsageError:  # no row had a requested field, which has already been logged
            batches = []
        self._consume_bytes(len(self._buffer))
        return batches

    def get_position(self) -> dict[str, Any]:
        context = self._decoder.get_context() if self._decoder else None
        return {
            "id": self._id,
            "inode": self.file.inode,
            "modified": self._mtime_ns,
            "size": self._consumed_bytes,
            "sha256": self._digest.hexdigest(),
            "rows": context["rows"] if context else 0,
            "context": context,
            "vacated": self.was_path_missing,
        }

    def is_new_position(self, position: dict[str, Any]) -> bool:
        """Whether `position` covers the skipped rows, and at least one row: a header does not identify a file."""
        return bool(position["rows"] >= max(self._skip_rows, 1))

    def close(self) -> None:
        self._handle.close()

    def _flush_open_quote(self) -> list[EventBatch] | None:
        if not self._decoder or not (batches := self._quote_timer.flush_if_expired(self._decoder)):
            return None
        self._consume_bytes(len(self._buffer) - self._decoder.pending_bytes)
        return batches

    def _consume_bytes(self, byte_count: int) -> None:
        self._digest.update(memoryview(self._buffer)[:byte_count])
        del self._buffer[:byte_count]
        self._consumed_bytes += byte_count

    def _read_appended(self) -> bytes:
        """Read new bytes. The preceding tail is read again, to detect a file that was truncated and has regrown."""
        status, end = os.fstat(self._handle.fileno()), self._consumed_bytes + len(self._buffer)
        if (status.st_size, status.st_mtime_ns) == (end, self._mtime_ns):
            return b""
        self._handle.seek(end - len(self._tail))
        data: bytes = self._handle.read(
            len(self._tail) + min(max(status.st_size - end, 0), self._block_bytes)
        )
        if not data.startswith(self._tail):
            raise FileTruncatedError
        self._mtime_ns, self._size = status.st_mtime_ns, status.st_size
        appended, self._tail = data[len(self._tail) :], data[-TAIL_BYTES:]
        return appended

    def _read_compressed(self) -> bytes:
        try:
            return bytes(self._handle.read(self._block_bytes))
        except GZIP_ERRORS as error:
            raise DataError(f"{str(self.file.path)!r} is truncated or corrupt: {error}") from None

    def _inherit_context(self, head: bytes) -> dict[str, Any] | None:
        """Return the previous file's context if `head` has no header and its first row fits that context."""
        dialect = self._previous_context and self._previous_context["layout"]
        if not dialect or dialect["json"] or self._config.columns.encoding:
            return None
        context = {**self._previous_context, "line": 1, "rows": 0, "return": False, "overlong": False}
        lines = head[: 1 << 16].splitlines(keepends=True)[:100]
        cells = (cell for line in lines for cell in line.decode(errors="replace").split(dialect["separator"]))
        if {cell.strip('\ufeff" \r\n') for cell in cells} >= set(dialect["names"]):
            return None
        batches = create_decoder(self._config, context).feed(lines[0].rstrip(b"\r\n") + b"\n")
        return context if any(batch.events.height or batch.missing_count for batch in batches) else None
