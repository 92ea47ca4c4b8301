"""Locating a log file after rotation, and the files that were rotated after it."""

import gzip
import hashlib
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stream.core.frozen import Frozen

HASH_BLOCK_BYTES = 1 << 20
MTIME_TOLERANCE_NS = 2 * 10**9
"""Some compressors and file systems round modification times to one or two seconds."""

DATE_PATTERN = r"\d{4}-?\d\d-?\d\d[\d_T.:-]*"
GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)


class RotatedFile(Frozen):
    """The status of the log or one of its rotated files, at the time of the directory listing."""

    path: Path
    inode: int
    mtime_ns: int
    size: int

    @classmethod
    def from_path(cls, path: Path) -> RotatedFile | None:
        try:
            status = path.stat()
        except FileNotFoundError:
            return None
        return cls(path, status.st_ino, status.st_mtime_ns, status.st_size)

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix == ".gz"

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(".gz")

    @property
    def sort_key(self) -> tuple[int, int, str]:
        """Oldest first. For equal times, log.2 precedes log.1, and dated names sort as text."""
        number = re.search(r"\.(\d{1,4})$", self.name)
        return self.mtime_ns, -int(number[1]) if number else 0, self.name

    def open(self) -> Any:
        """Open the file. Raises FileNotFoundError if the path now refers to another inode."""
        file = gzip.open(self.path) if self.is_compressed else self.path.open("rb", buffering=0)  # noqa: SIM115
        if os.fstat(file.fileno()).st_ino != self.inode:
            file.close()
            raise FileNotFoundError(self.path)
        return file

    def verify_prefix(self, position: dict[str, Any]) -> Any:
        """Return the hash object of the file's prefix if it matches `position`, and otherwise None."""
        digest, remaining_bytes = hashlib.sha256(), position["size"]
        if self.size < remaining_bytes and not self.is_compressed:
            return None
        with suppress(PermissionError, *GZIP_ERRORS), self.open() as file:
            while remaining_bytes and (block := file.read(min(HASH_BLOCK_BYTES, remaining_bytes))):
                digest.update(block)
                remaining_bytes -= len(block)
        return digest if digest.hexdigest() == position["sha256"] else None


def list_sibling_files(log_path: Path) -> list[RotatedFile]:
    """List the other files in the log's directory, oldest first. A file that is being compressed is listed once."""
    paths = [path for path in log_path.parent.glob("*") if path != log_path and path.is_file()]
    names = {path.name for path in paths}
    files = (RotatedFile.from_path(path) for path in paths if path.suffix != ".gz" or path.stem not in names)
    return sorted(filter(None, files), key=lambda file: file.sort_key)


def find_file_at_position(log_path: Path, position: dict[str, Any]) -> tuple[RotatedFile | None, Any]:
    """Return the file whose prefix matches `position`, and the hash object of that prefix."""
    for candidate in _iter_candidates(log_path, position):
        if digest := candidate.verify_prefix(position):
            return candidate, digest
    return None, None


def _iter_candidates(log_path: Path, position: dict[str, Any]) -> Iterator[RotatedFile]:
    """Yield the files that may match `position`, most likely first."""
    current, mtime_ns = RotatedFile.from_path(log_path), position.get("modified", 0)
    if current and position.get("vacated") and current.mtime_ns != mtime_ns:
        current = None  # it was recreated, even if its prefix is identical
    if current and current.inode == position["inode"]:
        yield current
    siblings = [
        file for file in list_sibling_files(log_path) if file.mtime_ns >= mtime_ns - MTIME_TOLERANCE_NS
    ]
    yield from (file for file in siblings if file.inode == position["inode"])
    if current and current.inode != position["inode"]:
        yield current
    copy_names = (log_path.name, f"{log_path.name}.bak", f"{log_path.name}.old")  # the first matches LOG.gz
    copies = (
        file
        for file in siblings
        if (file.name in copy_names or _has_rotated_name(file, log_path)) and file.inode != position["inode"]
    )
    yield from sorted(copies, key=lambda file: file.mtime_ns < mtime_ns)


def _has_rotated_name(file: RotatedFile, log_path: Path) -> bool:
    """Match only names that rotation produces: `web-2.log` is unrelated to `web.log`, even with the same content."""
    name, stem, suffix = map(re.escape, (log_path.name, log_path.stem, log_path.suffix))
    pattern = rf"{name}(\.\d{{1,4}}|[._-]{DATE_PATTERN})|{stem}[._-]{DATE_PATTERN}{suffix}"
    return bool(re.fullmatch(pattern, file.name))


def find_next_rotated_file(
    log_path: Path, position: dict[str, Any], previous: RotatedFile | None
) -> RotatedFile | None:
    """Return the oldest rotated file that is newer than `previous`, or than `position` if that file was deleted."""
    for file in list_sibling_files(log_path):
        if not (_has_rotated_name(file, log_path) and file.size):
            continue
        if previous is None:
            if file.mtime_ns > position.get("modified", file.mtime_ns):
                return file
        elif (
            file.sort_key > previous.sort_key and file.name != previous.name and file.inode != previous.inode
        ):
            return file
    return None
