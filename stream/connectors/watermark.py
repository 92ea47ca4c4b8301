"""Event time of a live stream while no events arrive."""

import time
from math import inf

from stream.engine.options import Settings

ALLOWED_LATENESS_SECONDS = 1.0
"""The watermark trails by this much, so an event in transit causes no silence alert and finds its bucket open."""

MAX_LIVE_DELAY_SECONDS = 60.0
"""A stream whose event time is this close to the wall clock is live, not a backlog."""


class IdleWatermarkGenerator:
    """Extrapolates the maximum event time by the wall time that has elapsed since the last event arrived.

    The watermark therefore never overtakes a backlog of old events, or times on a clock of the user's own.

    Args:
        settings: The stream's settings.
        max_event_time: The maximum event time in the saved state, in seconds.
        uses_ingestion_time: Whether events get the wall clock's time, so that no extrapolation is needed.
    """

    def __init__(
        self, settings: Settings, max_event_time: float = -inf, uses_ingestion_time: bool = False
    ) -> None:
        self._has_buckets, self._uses_ingestion_time = bool(settings.bucket), uses_ingestion_time
        self._max_event_time, self._observed_at = max_event_time, time.monotonic()

    def observe_event_time(self, event_time: float, observed_at: float) -> None:
        """Record that the engine's watermark was `event_time` at the monotonic time `observed_at`."""
        self._max_event_time, self._observed_at = event_time, observed_at

    def generate_watermark(self, is_idle: bool, observed_at: float) -> float:
        """Return the event time up to which the input is complete, or minus infinity if that is unknown.

        Args:
            is_idle: Whether no events were arriving. Otherwise only a live stream has a watermark, which closes
                the buckets of its inactive keys.
            observed_at: The monotonic time at which `is_idle` was determined.
        """
        wall_time = time.time() - (time.monotonic() - observed_at)
        event_time = self._max_event_time + observed_at - self._observed_at
        if self._has_buckets:  # otherwise one event from a fast clock would make all others late
            event_time = min(event_time, wall_time)
        is_live = abs(event_time - wall_time) < MAX_LIVE_DELAY_SECONDS
        if self._uses_ingestion_time and (is_idle or is_live):
            return wall_time - ALLOWED_LATENESS_SECONDS
        watermark = event_time - ALLOWED_LATENESS_SECONDS
        return watermark if is_live or (is_idle and watermark > self._max_event_time) else -inf
