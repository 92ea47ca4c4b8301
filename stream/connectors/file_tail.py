"""Events from a log file that is appended to, rotated and truncated."""

import logging
import os
import time
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

from stream.connectors.log_file import FileTruncatedError, LogFileReader
from stream.connectors.rotation import (
    RotatedFile,
    find_file_at_position,
    find_next_rotated_file,
    list_sibling_files,
)
from stream.connectors.source import CheckpointMetadata, PollResult, Source, SourceConfig
from stream.connectors.text import assign_ingestion_time
from stream.connectors.timer import PeriodicTimer
from stream.core.errors import UsageError
from stream.io.processed_files import MAX_PROCESSED_FILES, ProcessedFiles, get_identifying_columns
from stream.io.readers import EventBatch
from stream.io.state_file import StateFile

log = logging.getLogger("stream")

POLL_INTERVAL_SECONDS = 0.002
"""File system notifications would be no faster, and do not work on network drives."""

ROTATION_WAIT_SECONDS = 0.5
"""A rotated file is complete once it has not grown for this long, since its writers reopen the log one by one."""

DIRECTORY_SCAN_TIME_FRACTION = 0.02
"""The maximum fraction of time spent listing the directory while the log is missing or empty after a rotation."""


def rollback_partial_last_line(path: Path, state_file: StateFile) -> None:
    """Undo an unterminated last line that `replay` processed, unless a line break now directly follows it."""
    for entry in state_file.metadata.get("files", [])[-1:]:
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(entry["size"])
            if os.fstat(file.fileno()).st_ino == entry["inode"] and file.read(1) in (b"\r", b"\n"):
                return
        state_file.rollback_partial_line(path)


def _warn_if_inside_line(file: RotatedFile, position: dict[str, Any]) -> None:
    """Warn of a partial line that cannot be rolled back, because other input was processed after it."""
    with file.open() as handle:
        handle.seek(position["size"] - 1)
        boundary = handle.read(2)
    if len(boundary) == 2 and not set(boundary) & set(b"\r\n\0"):
        log.warning(
            "row %d of %s was incomplete when replay processed it, so the state contains only its prefix; "
            "for an exact state, start a new one",
            position["rows"],
            file.path,
        )


class FileTailSource(Source):
    """Tails a file. A position is a byte count and its SHA-256, which identifies the file under any name.

    Positions are stored in the list of processed files that `replay` uses, so each command continues the other.
    """

    lag_unit = "bytes"

    def __init__(self, path: Path, config: SourceConfig) -> None:
        if path.is_dir() or path.suffix in (".gz", ".parquet"):
            raise UsageError(f"{str(path)!r} is not a text file that can be appended to; use replay")
        self.name = str(path)
        self._path, self._config = path.absolute(), config
        self._columns = get_identifying_columns(config.columns)
        self._reader: LogFileReader | None = None
        self._later_entries: list[dict[str, Any]] = []  # files that `replay` processed after this position
        self._last_growth_at = -ROTATION_WAIT_SECONDS
        self._missing_since = inf
        self._scan_timer = PeriodicTimer(0.0, DIRECTORY_SCAN_TIME_FRACTION)
        self._has_logged_missing = self._requires_checkpoint = False
        self._is_first_open = True

    def restore_position(self, metadata: CheckpointMetadata) -> None:
        entries, paths = metadata.get("files", []), (str(self._path), str(self._path.resolve()))
        indices = [
            index
            for index, entry in enumerate(entries)
            if entry.get("watched", entry["path"]) in paths and entry["columns"] == self._columns
        ]
        self._position = dict(entries[indices[-1]]) if indices else None
        self._later_entries = entries[indices[-1] + 1 if indices else 0 :]

    def store_position(self, metadata: CheckpointMetadata, position: Any) -> None:
        entries = metadata.setdefault("files", [])
        if entries and entries[-1].get("id") == position["id"]:
            entries.pop()
        elif entries and entries[-1].get("watched") == position["watched"]:
            entries[-1] = {**entries[-1], "context": None}  # only the newest file is continued
        entries.append(position)
        del entries[:-MAX_PROCESSED_FILES]

    def poll(self, timeout: float) -> PollResult:
        deadline = time.monotonic() + timeout
        try:
            self._reader = self._reader or self._open_at_position()
            while self._reader:
                if (batches := self._reader.read_batches()) is not None:
                    self._last_growth_at = time.monotonic()
                    return self._make_result(self._reader, batches)
                if time.monotonic() >= deadline or not self._is_current_file(self._reader):
                    return self._handle_end_of_file(self._reader)
                time.sleep(POLL_INTERVAL_SECONDS)
        except FileTruncatedError:
            assert self._reader
            log.info("%s was truncated", self.name)
            return self._schedule_reopen(self._reader)
        except FileNotFoundError:  # a rotation is in progress
            time.sleep(POLL_INTERVAL_SECONDS)
            return PollResult()
        if not self._has_logged_missing:
            log.warning("%s does not exist; waiting for it", self.name)
        self._has_logged_missing = True
        time.sleep(timeout / 4)
        return PollResult(is_idle=True)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _make_result(
        self, reader: LogFileReader, batches: list[EventBatch], force_position: bool = False
    ) -> PollResult:
        result = PollResult(assign_ingestion_time(batches, self._config), lag=reader.unread_bytes)
        if (batches or force_position) and reader.is_new_position(position := reader.get_position()):
            identity = {
                "path": str(self._path.resolve()),
                "watched": str(self._path),
                "columns": self._columns,
            }
            result.position = position | identity
            result.requires_checkpoint, self._requires_checkpoint = self._requires_checkpoint, False
        return result

    def _is_current_file(self, reader: LogFileReader) -> bool:
        current = RotatedFile.from_path(self._path)
        return current is None or current.inode == reader.file.inode or not current.size

    def _handle_end_of_file(self, reader: LogFileReader) -> PollResult:
        """Switch to the next file if the one that `reader` has finished was rotated."""
        current = RotatedFile.from_path(self._path)
        is_same_file = current is not None and current.inode == reader.file.inode
        current = current if current and (is_same_file or current.size) else None
        self._missing_since = inf if current else min(self._missing_since, time.monotonic())
        was_path_missing = not is_same_file and (
            reader.was_path_missing or time.monotonic() - self._missing_since > ROTATION_WAIT_SECONDS
        )
        if was_path_missing != reader.was_path_missing:
            reader.was_path_missing = was_path_missing
            return self._make_result(reader, [], force_position=True)
        if is_same_file:
            return PollResult(is_idle=True)
        if time.monotonic() - self._last_growth_at < ROTATION_WAIT_SECONDS:
            time.sleep(POLL_INTERVAL_SECONDS)
            return PollResult()
        if not (current or self._scan_timer.is_due):
            return PollResult(is_idle=True)
        return self._switch_to_next_file(reader, current)

    def _switch_to_next_file(self, reader: LogFileReader, current: RotatedFile | None) -> PollResult:
        with self._scan_timer.measure_task():
            position = reader.get_position()
            previous = next(
                (file for file in list_sibling_files(self._path) if file.inode == position["inode"]), None
            )
            if previous is None and position["size"]:
                previous = find_file_at_position(self._path, position)[0]
            next_file = find_next_rotated_file(self._path, position, previous) or current
        if (batches := reader.read_batches()) is not None:  # written just before the next file was created
            return self._make_result(reader, batches)
        if previous and previous.path == self._path:  # replaced by a copy, as editors and rsync do
            return self._schedule_reopen(reader)
        if next_file is None:
            return PollResult(is_idle=True)
        next_reader = self._open_reader(next_file, position)
        result = self._make_result(reader, reader.finish())
        log.info("%s was rotated", self.name)
        reader.close()
        self._reader, self._requires_checkpoint = next_reader, True
        return result

    def _schedule_reopen(self, reader: LogFileReader) -> PollResult:
        self._position, self._is_first_open = reader.get_position(), False
        self.close()
        return PollResult()

    def _open_at_position(self) -> LogFileReader | None:
        position, first_file, self._requires_checkpoint = self._position, None, True
        if position and position["size"]:
            file, digest = find_file_at_position(self._path, position)
            if file and position.get("context"):
                reader = self._open_reader(file, position)
                reader.seek_position(position, digest)
                return reader
            if file:  # only the row count is known, so those rows are parsed again and skipped
                _warn_if_inside_line(file, position)
                return self._open_reader(file, None, position["rows"])
            if self._is_first_open:
                log.warning(
                    "%s: the file at the saved position no longer exists; reading newer files", self.name
                )
                first_file = find_next_rotated_file(self._path, position, None)
            self._position = position if first_file else {**position, "size": 0}
        first_file = first_file or RotatedFile.from_path(self._path)
        return self._open_reader(first_file, position) if first_file else None

    def _open_reader(
        self, file: RotatedFile, previous_position: dict[str, Any] | None, skip_rows: int = 0
    ) -> LogFileReader:
        if self._later_entries:
            with file.path.open("rb") as content:
                processed = ProcessedFiles(self._later_entries, file.path, content, self._config.columns)
                skip_rows = max(skip_rows, processed.count_processed_rows()[0])
        previous_context = previous_position and previous_position.get("context")
        reader = LogFileReader(file, self._config, skip_rows, previous_context)
        if file.path == self._path:
            self._later_entries = []  # any later file is new, even if its content is identical
        return reader
