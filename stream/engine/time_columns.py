"""Conversion between a table's time column and seconds."""

import numpy as np
import polars as pl
from numpy.typing import NDArray


def to_seconds_array(times: pl.Series) -> NDArray[np.float64]:
    """The times in seconds, with NaN for null."""
    if isinstance(times.dtype, pl.Datetime):
        times = times if times.dtype.time_unit == "us" else times.dt.cast_time_unit("us")
        # NumPy divides exactly, whereas Polars multiplies by the reciprocal. `to_physical` would run a query.
        return np.asarray(times.cast(pl.Int64).to_numpy() / 1e6)
    return times.to_numpy()


def cast_times(table: pl.DataFrame, time_type: pl.DataType) -> pl.DataFrame:
    """Convert the column `time`, if any, between plain seconds and timestamps. Second 0 is the Unix epoch."""
    if table.schema.get("time", time_type) == time_type:
        return table
    seconds = to_seconds_array(table["time"])
    return table.with_columns(to_time_series(seconds, time_type).set(pl.Series(np.isnan(seconds)), None))


def has_only_zero_times(table: pl.DataFrame) -> bool:
    """Whether the times leave their kind open: 0 is a first plain second, or a Unix time that was never set."""
    return table.schema.get("time") == pl.Float64 and not (table["time"] != 0.0).any()


def to_time_series(seconds: NDArray[np.float64], time_type: pl.DataType) -> pl.Series:
    """The inverse of `to_seconds_array`."""
    if time_type == pl.Datetime:
        return pl.Series("time", np.round(seconds * 1e6)).cast(pl.Int64, strict=False).cast(time_type)
    return pl.Series("time", seconds)
