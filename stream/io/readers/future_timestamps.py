"""The check of a live source's timestamps against the wall clock.

The engine detects a lone outlier by itself. This also stops a producer whose clock is persistently far ahead.
"""

import polars as pl

from stream.core.parsing.timestamps import TIMESTAMP_DTYPE
from stream.core.rejection import Rejection, RejectionCode
from stream.engine.watermark import JUMP_SECONDS


def find_future_timestamps(times: pl.Series, now: float) -> list[Rejection]:
    """Reject each time that is too far ahead of `now`. Relative seconds are not checked."""
    if times.dtype != pl.Datetime:
        return []
    microseconds = times.cast(TIMESTAMP_DTYPE).to_physical()
    limit = round((now + JUMP_SECONDS) * 1e6)
    if microseconds.max() is None or microseconds.max() <= limit:  # type: ignore[operator]
        return []
    rows = (microseconds > limit).arg_true()
    texts = times.gather(rows).cast(TIMESTAMP_DTYPE).dt.to_string("%Y-%m-%d %H:%M:%S")
    return [
        Rejection(row, f"time {text} UTC is more than a day in the future", RejectionCode.FUTURE_TIME, "time")
        for row, text in zip(rows, texts, strict=True)
    ]
