"""Messages and progress, on standard error."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import Progress

from stream.core.values import escape_unprintable

log = logging.getLogger("stream")

PROGRESS_DELAY_SECONDS = 1.0
"""A run that is shorter than this shows no progress bar."""

PROGRESS_REFRESH_SECONDS = 0.1

MAX_LOGGED_BAD_ROWS = 20


def print_message(message: str) -> None:
    print(f"bayes-stream: {escape_unprintable(message)}", file=sys.stderr, flush=True)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage() + (f": {record.exc_info[1]!r}" if record.exc_info else ""))


@contextmanager
def log_to_stderr(quiet: bool) -> Iterator[None]:
    """Print the package's log messages. With `quiet`, only warnings."""
    handler, level = _StderrHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def make_bad_row_handler(skip_bad: bool) -> Callable[[Any], None] | None:
    """Return the `BadRowHandler` for `--skip-bad`, which logs the first `MAX_LOGGED_BAD_ROWS` rows."""
    counter = count(1)

    def log_bad_row(row: Any) -> None:
        if (number := next(counter)) <= MAX_LOGGED_BAD_ROWS:
            suffix = "; further ones are not shown" * (number == MAX_LOGGED_BAD_ROWS)
            log.warning("skipped %s%s", row.message, suffix)

    return log_bad_row if skip_bad else None


@contextmanager
def show_progress_bar(
    is_enabled: bool, get_event_count: Callable[[], int]
) -> Iterator[Callable[[float | None], None]]:
    """Yield a callback that takes the completed fraction, or None if that is unknown.

    A thread draws the bar, because one batch may take many seconds while the model still runs in Python.
    """
    fractions: deque[float | None] = deque([None], maxlen=1)
    has_ended = threading.Event()

    def draw_bar() -> None:
        if has_ended.wait(PROGRESS_DELAY_SECONDS):
            return
        console = Console(stderr=True)
        with Progress(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=None)
            while not has_ended.wait(PROGRESS_REFRESH_SECONDS):
                fraction, description = fractions[-1], f"{get_event_count():,} events"
                total = None if fraction is None else 1.0
                bar.update(task, total=total, completed=fraction, description=description, refresh=True)

    with ThreadPoolExecutor(1) as executor:
        if is_enabled and sys.stderr.isatty():
            executor.submit(draw_bar)
        try:
            yield fractions.append
        finally:
            has_ended.set()
