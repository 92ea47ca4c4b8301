"""The forecast that continues a key's history in a chart, as nested intervals."""

from math import isnan
from typing import Any

import numpy as np
import polars as pl

from stream.core.distribution import get_tail_probability
from stream.core.errors import UsageError
from stream.core.event import Key
from stream.core.forecast import Forecaster

HORIZON_SHARE = 0.2
"""The fan's length, relative to the history that the chart shows."""

MIN_HORIZON, MAX_POINT_COUNT = 3, 96
INNER_LEVELS = (0.5, 0.8)

type Fan = dict[str, Any]
"""`step`, `time` and `median` are lists. Each of `bands`, from the widest, has a `level` and lists `low` and `high`."""


def build_fan(forecaster: Forecaster, event_count: int, level: float) -> Fan | None:
    """Return the fan for a history of `event_count` events, or None while a predictive is improper."""
    horizon = max(round(HORIZON_SHARE * event_count), MIN_HORIZON)
    steps = np.unique(np.linspace(1, horizon, MAX_POINT_COUNT).round()).astype(int).tolist()
    times = [forecaster.latest_time + step * forecaster.interval for step in steps]
    predictives = [forecaster.predict_step(step, time, {}) for step, time in zip(steps, times, strict=True)]
    if not all(predictive.proper for predictive in predictives):
        return None
    bands = []
    for band_level in (level, *(inner for inner in reversed(INNER_LEVELS) if inner < level)):
        lows, highs = zip(*(one.bounds(get_tail_probability(band_level)) for one in predictives), strict=True)
        bands.append({"level": band_level, "low": list(lows), "high": list(highs)})
    medians = [predictive.quantile(0.5) for predictive in predictives]
    return {
        "step": steps,
        "time": [None if isnan(time) else time for time in times],
        "median": medians,
        "bands": bands,
    }


def is_forecast_table(table: pl.DataFrame) -> bool:
    return {"key", "step", "time", "median", "low", "high"} <= set(table.columns)


def read_fan(forecast: pl.DataFrame, key: Key, level: float) -> Fan | None:
    """Return one key's fan from a result of `get_forecast`, or None if the key has no proper rows."""
    if not (isinstance(forecast, pl.DataFrame) and is_forecast_table(forecast)):
        raise UsageError("forecast must be a table that get_forecast returns")
    if forecast["key"].null_count() < forecast.height:
        forecast = forecast.filter(pl.col("key").eq_missing(key))
    if (rows := forecast.drop_nulls(["median", "low", "high"])).is_empty():
        return None
    times = rows["time"].dt.epoch("us") / 1e6 if rows["time"].dtype.is_temporal() else rows["time"]
    band = {"level": level, "low": rows["low"].to_list(), "high": rows["high"].to_list()}
    return {
        "step": rows["step"].to_list(),
        "time": times.to_list(),
        "median": rows["median"].to_list(),
        "bands": [band],
    }


def position_fan(fan: Fan | None, axis: str, last_event_number: int) -> Fan | None:
    """Return the fan with `x` on a chart's `axis`, or None if that is a time axis and the fan has no times."""
    if fan is None or (axis != "event" and None in fan["time"]):
        return None
    x = [last_event_number + step for step in fan["step"]] if axis == "event" else fan["time"]
    return {"x": x, "median": fan["median"], "bands": fan["bands"]}
