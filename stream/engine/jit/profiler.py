"""Measuring the time that a `Monitor`, or a model's `update`, loses to the interpreter."""

from collections.abc import Callable
from time import monotonic, thread_time
from typing import Any

from stream.core.update_dispatch import SAMPLE_INTERVAL
from stream.engine.jit.policy import JitPolicy
from stream.engine.records.record import Record

COMPILED_SECONDS_PER_EVENT = 2e-6
"""The interpreter's overhead is the time that it takes beyond this."""

MAX_SAMPLE_SECONDS = 2e-3
"""A longer sample was delayed by something else, such as the garbage collector."""

TOLERATED_CPU_SHARE = 0.05
BURST_CAPACITY_SECONDS = 0.25
"""The drain rate and the capacity of a leaky bucket of overhead. What it absorbs is not worth numba's memory."""


class EventProfiler:
    """Times one event in SAMPLE_INTERVAL, and reports sustained overhead to the `JitPolicy`."""

    def __init__(self, jit: JitPolicy) -> None:
        self._jit = jit
        self._overhead_seconds, self._sample_time = 0.0, monotonic()
        self._sampled_record: Record | None = None

    def profile_event(self, build_record: Callable[..., Record], *arguments: Any) -> Record:
        """Return `build_record(*arguments)`."""
        start_time = thread_time()
        record = build_record(*arguments)
        self._repeat_interval_reads(record)
        self.add_sample(thread_time() - start_time)
        return record

    def add_sample(self, seconds: float) -> None:
        seconds, now = min(seconds, MAX_SAMPLE_SECONDS), monotonic()
        added_seconds = (seconds - COMPILED_SECONDS_PER_EVENT) * SAMPLE_INTERVAL
        drained_seconds = TOLERATED_CPU_SHARE * (now - self._sample_time)
        self._overhead_seconds = max(self._overhead_seconds + added_seconds - drained_seconds, 0.0)
        self._sample_time = now
        if self._overhead_seconds > BURST_CAPACITY_SECONDS:
            self._jit.add_interpreted_time(self._overhead_seconds)
            self._overhead_seconds = 0.0

    def _repeat_interval_reads(self, record: Record) -> None:
        """Intervals are computed when read, so time those that the caller read from the previous sample."""
        previous_record, self._sampled_record = self._sampled_record, record
        for name in ("posterior", "predictive"):
            previous_summary, summary = getattr(previous_record, name, None), getattr(record, name)
            if previous_summary and previous_summary.has_cached_bounds and summary:
                _ = summary.low
