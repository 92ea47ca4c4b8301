"""The boundaries of tumbling windows on the local wall clock."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream.core.calendar import SECONDS_PER_DAY, Calendar
from stream.core.timestamps import MIN_UNIX_SECONDS, SECONDS_PER_UNIT
from stream.engine.watermark import EPOCH_JUMP_SECONDS

MAX_BUCKET_GAP = 100_000
"""No more than one request to the service may produce, or a longer gap would block its key there."""


class BucketGrid:
    """Numbers the intervals of `length` seconds from local midnight. A day has 23 to 25 hours.

    Intervals of up to an hour keep their length when daylight saving starts or ends.

    >>> grid = BucketGrid(SECONDS_PER_DAY, "America/New_York")
    >>> index = grid.get_indices(1710072000.0)  # 10 March 2024, on which daylight saving started
    >>> float(grid.get_start_times(index + 1) - grid.get_start_times(index)) / 3600
    23.0
    """

    def __init__(self, length: float, timezone: str) -> None:
        self.length, self.timezone = length, timezone
        self.max_gap = min(MAX_BUCKET_GAP, max(EPOCH_JUMP_SECONDS // length, 1.0))
        """The longest run of empty buckets that is reported. A key's buckets restart after a longer gap."""

        calendar = Calendar.from_timezone(timezone)
        shifts = np.array(calendar.utc_offsets)
        if length <= SECONDS_PER_UNIT["h"]:
            shifts = shifts % length if SECONDS_PER_DAY % length == 0 else np.zeros_like(shifts)
        # Seconds on a user's own clock have no time zone.
        self._transition_times = np.maximum(calendar.transition_times, MIN_UNIX_SECONDS)
        self._shifts = np.concatenate([[0.0], shifts])
        self.is_uniform = not shifts.any()
        """Whether the boundaries are the multiples of `length`."""

    def get_indices(self, times: ArrayLike) -> NDArray[np.float64]:
        """The index of the interval that contains each time."""
        local_times = np.asarray(times) if self.is_uniform else np.add(times, self._get_shifts(times))
        return np.asarray(np.floor(np.round(local_times * 1e6) / (self.length * 1e6)))

    def get_start_times(self, indices: ArrayLike) -> NDArray[np.float64]:
        """The first time in each interval."""
        local_times = np.asarray(np.multiply(indices, self.length))
        if self.is_uniform:
            return local_times
        before, after = (self._get_shifts(local_times + days * SECONDS_PER_DAY) for days in (-1, 1))
        is_after = (self._get_shifts(local_times - before) != before) & (
            self._get_shifts(local_times - after) == after
        )
        return np.asarray(local_times - np.where(is_after, after, before))

    def _get_shifts(self, times: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(
            self._shifts[np.searchsorted(self._transition_times, np.asarray(times), side="right")]
        )
