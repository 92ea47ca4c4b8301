"""Alerts for silent keys, as rows among a table of records."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.engine.alerts.mutes import MuteSchedule
from stream.engine.alerts.reasons import SILENT, WARNING
from stream.engine.state.idle_keys import Silence
from stream.engine.time_columns import to_time_series


def find_silences_within_batch(
    events: pl.DataFrame,
    present_times: NDArray[Any],
    activity: NDArray[Any],
    initial_watermark: float,
    silence: float,
    mutes: MuteSchedule,
) -> tuple[list[Silence], list[int]]:
    """Return the silences that both began and ended during these events, and the row that ends each.

    `present_times` is the time at each event. `activity` has the last-seen time and event count of its key.
    """
    last_seen_times, event_counts = activity.astype(float)
    starts_in_batch = (
        (last_seen_times > -inf)
        & (mutes.get_silence_cutoff(initial_watermark, silence) <= last_seen_times)
        & (last_seen_times < present_times - silence)
    )
    rows = np.flatnonzero((event_counts > 0) & starts_in_batch)
    rows = rows[last_seen_times[rows] < [mutes.get_silence_cutoff(x, silence) for x in present_times[rows]]]
    keys = (
        events["key"].gather(rows).cast(pl.String).to_list()
        if "key" in events.columns
        else [None] * len(rows)
    )
    times = map(mutes.get_alert_time, (last_seen_times[rows] + silence).tolist())
    counts = event_counts[rows].astype(int).tolist()
    return list(zip(keys, times, counts, strict=True)), rows.tolist()


def insert_silence_alerts(
    records: pl.DataFrame,
    watermarks: NDArray[Any],
    silences: list[Silence],
    time_type: pl.DataType,
    last_rows: Sequence[int] = (),
    record_rows: NDArray[Any] | None = None,
) -> pl.DataFrame:
    """Insert each silence alert before the event that advanced the watermark past its time.

    The first silences each end at one of `last_rows`, and are inserted no later, even if the watermark lags.
    `record_rows` has the row of each record, if only some of the events have one.
    """
    if not silences:
        return records
    schema = {"key": pl.String, "time": pl.Float64, "n": pl.Int64}
    alerts = pl.DataFrame(silences, schema=schema, orient="row")
    padding = [len(watermarks)] * (len(silences) - len(last_rows))
    alerts = alerts.with_columns(last_row=pl.Series([*last_rows, *padding])).sort("time", "key")
    insert_indices = np.searchsorted(watermarks, alerts["time"].to_numpy(), side="right")
    insert_indices = np.minimum(insert_indices, alerts["last_row"].to_numpy())
    alerts = alerts.with_columns(
        to_time_series(alerts["time"].to_numpy(), time_type),
        alert=True,
        reason=pl.lit(SILENT),
        severity=pl.lit(WARNING),
        firing=True,
    )
    alert_records = records.clear(alerts.height).with_columns(
        alerts[name] for name in records.columns if name in alerts.columns
    )
    rows = np.arange(records.height) if record_rows is None else record_rows
    return pl.concat([alert_records, records])[
        np.argsort(np.concatenate([insert_indices, rows]), kind="stable")
    ]
