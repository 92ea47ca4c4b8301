"""Atomic replacement of a file."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from stream.core.errors import UsageError


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds. With `durable`, it is synced to disk."""
    target = path.resolve()  # follow a symbolic link instead of replacing it
    if (target.exists() and not target.is_file()) or str(path).startswith(("/dev/fd/", "/dev/std", "/proc/")):
        raise UsageError(f"cannot write {str(path)!r}: it is not a regular file")
    temporary_path = target.with_name(f".{target.name[:200]}.{secrets.token_hex(4)}.tmp")
    try:
        file = temporary_path.open("xb")
    except OSError as error:
        raise UsageError(f"cannot write {str(path)!r}: {error.strerror}") from None
    try:
        with file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary_path)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(target)
        if durable and os.name == "posix":
            directory_descriptor = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(directory_descriptor)
            finally:
                os.close(directory_descriptor)
    finally:
        temporary_path.unlink(missing_ok=True)
