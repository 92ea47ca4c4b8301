"""An exclusive lock on a state file."""

import glob
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stream.core.errors import UsageError


@contextmanager
def lock_state_file(path: Path) -> Iterator[None]:
    """Exclude a second `watch`, which would process the same events and truncate this one's output."""
    target = path.resolve()
    try:
        lock_file = target.with_name(f".{target.name[:200]}.lock").open("ab")
    except OSError as error:
        raise UsageError(f"cannot write {str(path)!r}: {error.strerror}") from None
    with lock_file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(lock_file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            raise UsageError(f"another `watch` is using the state {str(path)!r}") from None
        for temporary_path in target.parent.glob(f".{glob.escape(target.name[:200])}.{'[0-9a-f]' * 8}.tmp"):
            temporary_path.unlink()  # left by a process that was killed during a save
        yield
