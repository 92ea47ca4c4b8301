"""The log entries that advance a stream's event time while no events arrive."""

import time
from math import inf

from stream.connectors.timer import PeriodicTimer
from stream.connectors.watermark import IdleWatermarkGenerator
from stream.engine.options import Settings
from stream.service.storage.log import Resume, Tick

MAX_TICK_INTERVAL_SECONDS = 10.0
TICKS_PER_PERIOD = 10
"""Each tick is written to the log, so there are only this many for each `silence`, `expire` or `bucket`."""

PUSH_LATENESS_SECONDS = 15.0
"""Ticks trail by this much more for pushed metrics. Each of Prometheus' shards holds samples for up to 5 s."""

MAX_RESUME_DELAY_SECONDS = 600.0
"""A stream whose event time was this close to the wall clock at shutdown was live, and has missed events since."""


def create_resume_entry(watermark: float, last_write_time: float | None) -> Resume | None:
    """Return the entry that advances a live stream past the service's downtime, or None if it was not live."""
    if last_write_time is None or abs(watermark - last_write_time) > MAX_RESUME_DELAY_SECONDS:
        return None
    return Resume(max(watermark + time.time() - last_write_time, time.time()))


class TickScheduler:
    """Turns the watermarks of an `IdleWatermarkGenerator` into ticks, at a limited rate."""

    def __init__(self, settings: Settings, receives_push: bool = False) -> None:
        shortest_period = min(settings.silence, settings.expire, settings.bucket or inf)
        self._timer = PeriodicTimer(min(shortest_period / TICKS_PER_PERIOD, MAX_TICK_INTERVAL_SECONDS))
        self._settings, self._watermarks = settings, IdleWatermarkGenerator(settings)
        self._extra_lateness = PUSH_LATENESS_SECONDS if receives_push else 0.0
        self._watermark = -inf

    def observe_event_time(self, watermark: float) -> None:
        self._watermark = watermark
        self._watermarks.observe_event_time(watermark, time.monotonic())

    def get_due_tick(self, is_idle: bool) -> Tick | None:
        if not (self._settings.needs_time and self._timer.is_due):
            return None
        watermark = self._watermarks.generate_watermark(is_idle, time.monotonic()) - self._extra_lateness
        # Events advance the watermark themselves, but only a tick closes the bucket of an inactive key.
        if watermark <= (-inf if self._settings.bucket else self._watermark):
            return None
        self._timer.restart()
        return Tick(watermark)
