"""Generated series, and ways to run `auto` on them."""

import numpy as np
import polars as pl

import stream

AUTO = stream.model("auto")
MONDAY = 1_767_571_200.0
HOUR, DAY = 3600.0, 86400.0


def make_times(count, step):
    return MONDAY + step * np.arange(count)


def replay_series(values, times=None, model=AUTO, fields=("default", "forecast", "leader"), **columns):
    """Return the records of `values`. `columns` are further arrays, such as `key` or `trials`."""
    columns |= {"value": np.asarray(values, dtype=float)} | ({} if times is None else {"time": times})
    return stream.replay(
        pl.DataFrame(columns), model, fields=list(fields), **{name: name for name in columns}
    )


def get_part(records, field, part):
    return records[field].struct.field(part).to_numpy()


def get_seasonal_effects(values, step):
    """Return the seasonal effect that was predicted for each value."""
    records = replay_series(values, make_times(len(values), step), fields=["predictive"])
    return np.roll(records["predictive"].struct.field("params").struct.field("seasonal").to_numpy(), 1)


def is_inside(records, field, values):
    return (get_part(records, field, "low") <= values) & (values <= get_part(records, field, "high"))


def replay_runs(runs, step=None):
    """Return the last record of each row of `runs`, which is a series of its own."""
    run_count, length = runs.shape
    keys = np.tile(np.arange(run_count), length).astype(str)
    times = None if step is None else np.repeat(make_times(length, step), run_count)
    return replay_series(runs.T.ravel(), times, fields=["posterior"], key=keys)[-run_count:]


def forecast_series(values, times=None, model=AUTO, **options):
    columns = {"value": np.asarray(values, dtype=float)} | ({} if times is None else {"time": times})
    return stream.get_forecast(pl.DataFrame(columns), model, **{name: name for name in columns}, **options)


def get_widths(table):
    return (table["high"] - table["low"]).to_numpy()
