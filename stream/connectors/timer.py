"""Scheduling of periodic tasks inside a loop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class PeriodicTimer:
    """Tells a loop when a task is due.

    Args:
        min_interval: The minimum number of seconds between runs.
        max_time_fraction: The interval grows so that the task takes at most this fraction of the time.
    """

    def __init__(self, min_interval: float, max_time_fraction: float = 1.0) -> None:
        self._min_interval, self._max_time_fraction = min_interval, max_time_fraction
        self.restart()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def restart(self, task_seconds: float = 0.0) -> None:
        interval = max(self._min_interval, task_seconds / self._max_time_fraction - task_seconds)
        self._due_at = time.monotonic() + interval

    @contextmanager
    def measure_task(self) -> Iterator[None]:
        """Time the block, then restart the timer."""
        started_at = time.monotonic()
        yield
        self.restart(time.monotonic() - started_at)
