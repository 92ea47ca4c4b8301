"""Loading and compiling a function in the background.

The compiler runs in a child process, so that it does not hold this process's GIL, and writes to the disk cache.
"""

import atexit
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast
lazy import fcntl

from stream.core.frozen import Frozen
from stream.engine.jit.errors import CacheMissError, CompilationError
lazy from stream.engine.jit import compiler

logger = logging.getLogger("stream")

GIL_SWITCH_INTERVAL_SECONDS = 0.0002
"""For this package's own programs. A batch releases the GIL dozens of times, and by default waits 5 ms each time."""

_tasks: dict[Hashable, CompilationTask] = {}
_is_exiting = threading.Event()

_loading_lock = threading.RLock()
"""Held while numba runs. `fork` waits for it, or the child would inherit locks without the thread that holds them."""


class CompilationTarget(Frozen):
    """A function to compile, for the argument types of `make_example_arguments()`."""

    name: str
    function: Callable[..., Any]
    make_example_arguments: Callable[[], tuple[Any, ...]]
    type_signature: Hashable
    """Targets with the same `function` and `type_signature` share their machine code."""

    is_builtin: bool = True
    """Whether all the code is this package's, so that a child process can import it."""


class CompilationTask:
    """The progress of one target towards machine code. All engines of a process share it: use `get_task`."""

    def __init__(self, target: CompilationTarget) -> None:
        self.target = target
        self.compiled: compiler.CompiledFunction | None = None
        self.is_compilable = True
        self.interpreted_seconds = 0.0
        self.can_use_child_process = target.is_builtin and not hasattr(sys, "frozen")
        """False for a user's own code, in a frozen application, and if no cache directory is writable."""

        self.child_process: subprocess.Popen[bytes] | None = None
        self.is_detached = False
        """Whether the child process is left to finish when this process exits."""

        self._lookup: Future[None] | None = None
        self._compilation: Future[None] | None = None

    def load(self, may_compile: bool) -> None:
        """Set `compiled` in the calling thread, from the cache or, if `may_compile`, by compiling."""
        with _loading_lock:
            if self.compiled or not self.is_compilable or _is_exiting.is_set():
                return
            target = self.target
            try:
                self.compiled = compiler.compile_function(
                    target.function, target.make_example_arguments(), may_compile
                )
            except CacheMissError as error:
                self.can_use_child_process &= error.is_cache_writable
            except CompilationError as error:
                logger.warning("%s does not compile, so it runs in Python: %.400s", target.name, error)
                self.is_compilable = False

    def start_lookup(self) -> Future[None]:
        """Load the code from the cache in a thread, unless that is in progress."""
        if self._lookup is None or self._lookup.done():
            self._lookup = _start_thread(lambda: self.load(may_compile=False))
        return self._lookup

    def start_compilation(self) -> Future[None]:
        """Compile in a child process if possible, otherwise in a thread, unless that is in progress."""

        def compile_and_load() -> None:
            use_child_process = self.can_use_child_process
            if use_child_process and (child_process := self._start_child_process()):
                child_process.wait()
            self.load(may_compile=not use_child_process)
            self.can_use_child_process = False

        if self._compilation is None or self._compilation.done():
            self._compilation = _start_thread(compile_and_load)
        return self._compilation

    def _start_child_process(self) -> subprocess.Popen[bytes] | None:
        with _loading_lock, suppress(OSError):
            if _is_exiting.is_set():
                return None
            log_compilation(f"compiling {self.target.name} in the background")
            self.child_process = child_process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # so that it does not receive the terminal's SIGINT
            )
            with cast("IO[bytes]", child_process.stdin) as pipe:
                pickle.dump(self.target, pipe)
            return child_process
        return None


def get_task(target: CompilationTarget) -> CompilationTask:
    key = target.function, target.type_signature
    return _tasks.get(key) or _tasks.setdefault(key, CompilationTask(target))


def log_compilation(message: str) -> None:
    # A program that has not configured logging shows only warnings, and its user should see why it is busy.
    level = logging.INFO if logger.hasHandlers() else logging.WARNING
    logger.log(level, "%s; later runs will load the cached code", message)


def _start_thread(action: Callable[[], None]) -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # it is shared, so no caller may cancel it

    def run() -> None:
        try:
            action()
        finally:
            future.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    return future


@atexit.register
def _stop_compiling() -> None:
    """Wait for the thread that is inside LLVM, if any, because the process would crash if it exited meanwhile."""
    _is_exiting.set()
    with _loading_lock:
        for task in list(_tasks.values()):
            if task.child_process and not task.is_detached:
                task.child_process.kill()
                task.child_process.wait()


def _reset_after_fork() -> None:
    """A forked child has none of the parent's threads or processes."""
    _tasks.clear()
    _loading_lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_loading_lock.acquire, after_in_parent=_loading_lock.release, after_in_child=_reset_after_fork
    )


def _run_child_process() -> None:
    target = pickle.load(sys.stdin.buffer)  # only `_start_child_process` writes to this pipe
    with Path(__file__).open("rb") as lock_file:
        if (
            sys.platform != "win32"
        ):  # one compiler at a time, so that those waiting for the same code find it cached
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        CompilationTask(target).load(may_compile=True)


if __name__ == "__main__":
    _run_child_process()
