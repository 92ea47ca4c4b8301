"""Timestamps for events that have no time column."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

MAX_TIMESTAMP = 253_402_300_799.0
"""The end of the year 9999. A producer that uses the wrong unit exceeds the range of `datetime`."""


def assign_timestamps(events: pl.DataFrame, unix_seconds: ArrayLike) -> pl.DataFrame:
    """Return `events` with a `time` column, from one timestamp or from one for each event."""
    microseconds = np.broadcast_to(np.round(np.minimum(unix_seconds, MAX_TIMESTAMP) * 1e6), events.height)
    return events.with_columns(time=pl.Series(microseconds.astype(np.int64)).cast(pl.Datetime("us", "UTC")))
