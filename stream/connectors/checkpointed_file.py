"""An append-only file that is kept consistent with a saved state."""

import hashlib
import os
from pathlib import Path
from typing import Any, BinaryIO

from stream.connectors.source import CheckpointMetadata
from stream.core.errors import UsageError

TAIL_BYTES = 4096
MAX_LINE_BYTES = 1 << 24
METADATA_KEY = "appending"


class CheckpointedFile:
    """Stores its length at each checkpoint. After a crash, the bytes written since then are truncated.

    The file is not modified until `file` is first accessed.

    Args:
        path: The file to append to.
        metadata: The saved state's metadata, which holds the checkpointed length.
        is_replayable: Whether truncated lines will be written again. If not, only a partial last line is removed.
        overwrite: Whether to discard the existing content.
    """

    def __init__(
        self, path: Path, metadata: CheckpointMetadata, is_replayable: bool, overwrite: bool = False
    ) -> None:
        self.path, self._resolved_path = path, str(path.resolve())
        if path.is_dir() or not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
            raise UsageError(
                f"cannot write {str(path)!r}: it is a directory, or its directory is missing or read-only"
            )
        self._checkpoints: dict[str, Any] = metadata.setdefault(METADATA_KEY, {})
        self._file: BinaryIO | None = None
        self._is_regular_file = path.is_file() or not path.exists()
        self.size = path.stat().st_size if path.is_file() and not overwrite else 0
        """The number of existing bytes that are kept."""

        checkpoint = self._checkpoints.get(self._resolved_path)
        if checkpoint and self.size and is_replayable and self._matches_checkpoint(checkpoint):
            self.size = checkpoint["size"]
        elif checkpoint and self.size:
            tail = self._read_tail(self.size, MAX_LINE_BYTES)
            self.size -= len(tail) - tail.rfind(b"\n") - 1

    @property
    def file(self) -> BinaryIO:
        if self._file is None:
            self._file = self.path.open("ab")
            if self._is_regular_file:
                self._file.truncate(self.size)
        return self._file

    def checkpoint(self, is_final: bool) -> None:
        """Sync the file and store its length. A final checkpoint stores none, so later appends are never truncated."""
        if not self._is_regular_file:
            return
        if self._file or (is_final and self.path.exists()):
            self.file.flush()
            os.fsync(self.file.fileno())
            self.size = os.fstat(self.file.fileno()).st_size
        if is_final:
            self._checkpoints.pop(self._resolved_path, None)
        else:
            self._checkpoints[self._resolved_path] = self._make_checkpoint(self.size)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _make_checkpoint(self, size: int) -> dict[str, Any]:
        return {
            "size": size,
            "tail": hashlib.sha256(self._read_tail(size, TAIL_BYTES)).hexdigest(),
            "inode": self.path.stat().st_ino if self.path.exists() else None,
        }

    def _matches_checkpoint(self, checkpoint: dict[str, Any]) -> bool:
        """Identify the file by its content, or by its inode if it was empty at the checkpoint."""
        current = self._make_checkpoint(checkpoint["size"])
        return current["tail"] == checkpoint["tail"] and (
            checkpoint["size"] > 0 or checkpoint["inode"] in (None, current["inode"])
        )

    def _read_tail(self, end: int, max_bytes: int) -> bytes:
        try:
            with self.path.open("rb") as file:
                return file.read(end - file.seek(max(end - max_bytes, 0)))
        except FileNotFoundError:
            return b""
