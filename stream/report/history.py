"""The history of many keys in bounded memory.

A key's events are kept one by one until there are too many, and then in buckets of 2, 4, 8, ... neighbours.
A bucket keeps its least and greatest value, so no spike is ever lost.
"""

from math import log10
from typing import Any

import polars as pl

from stream.core.event import Key
from stream.core.frozen import Frozen
from stream.engine.alerts.reasons import SILENT
from stream.engine.time_columns import to_seconds_array

MAX_CHARTED_KEYS = 100
"""The most keys that a page draws."""

MAX_TRACKED_KEYS = 10_000
"""The most keys with a history. Any other key gets one from the block in which it first alerts."""

MIN_ALERT_WEIGHT = 4.0
"""Keys are ranked by the sum of their alerts' surprises, each taken as at least this, so that one large spike
outranks a few small ones."""

MAX_BUCKET_COUNT = 100_000
"""Shared among the charted keys, and as many again among the other tracked keys."""

MAX_BUCKETS_PER_KEY, MIN_BUCKETS_PER_KEY = 4096, 16
BLOCK_ROWS, BLOCK_TABLES = 250_000, 1000
COVERAGES = (0.5, 0.8, 0.95, 0.99)

_INSIDE = [f"inside {level}" for level in COVERAGES]
_SUMMED = ["count", "total", "banded", "low", "high", "scored", *_INSIDE]
_ESTIMATE = {"estimate": "mean", "estimate_low": "low", "estimate_high": "high"}
_NEXT = {"low": "next_low", "high": "next_high"}
_MERGED = (
    pl.col("row", "n", "time").first(),
    pl.col("least").min(),
    pl.col("most").max(),
    pl.col(_SUMMED).sum(),
    pl.col(_ESTIMATE).last(),
)


class KeyHistory(Frozen):
    """The downsampled history of one key."""

    key: Key
    alerts: int
    buckets: pl.DataFrame
    """`total`, `low` and `high` are sums: of `count` values, and of the ends of `banded` bands."""

    marks: pl.DataFrame
    """Alerts, resolutions and changepoints. Where there are too many of a kind, the most surprising."""

    last: dict[str, Any]
    """The last event's `n`, `time`, `posterior` and `predictive`, as far as the records have them."""


class DownsampledHistory:
    """Takes tables of records, with `n`, in order. For labels and vectors, the surprise replaces the value."""

    def __init__(self, level: float) -> None:
        self.level = level
        self.events = self.alerts = 0
        self.measure = "value"
        self.dated = False
        self.borrows_bands = False
        """Whether, because the records lack `forecast`, each band is the predictive in the key's previous record."""

        self._pending: list[pl.DataFrame] = []
        self._pending_row_count = self._row_count = 0
        self._keys = pl.DataFrame(schema={"key": pl.String, "alerts": pl.Int64, "alert_weight": pl.Float64})
        self._tables: dict[str, pl.DataFrame] = {}

    def add(self, records: pl.DataFrame) -> None:
        for block in records.iter_slices(BLOCK_ROWS):
            self._pending.append(block)
            self._pending_row_count += block.height
            if self._pending_row_count >= BLOCK_ROWS or len(self._pending) >= BLOCK_TABLES:
                self._process_pending()

    def get_charted_keys(self) -> list[KeyHistory]:
        """The keys with the largest alert weight, and then those seen first. Ties are sorted by name."""
        self._process_pending()
        result = []
        ranked = self._keys.head(MAX_CHARTED_KEYS).sort("alert_weight", "key", descending=[True, False])
        for key, alerts, _ in ranked.iter_rows():
            buckets, marks, last = (
                self._tables[name].filter(pl.col("key").eq_missing(key))
                for name in ("buckets", "marks", "last")
            )
            result.append(KeyHistory(key, alerts, buckets, marks.sort("row"), (last.to_dicts() or [{}])[0]))
        return result

    def _process_pending(self) -> None:
        if not self._pending:
            return
        records = pl.concat(self._pending, how="vertical_relaxed")
        self._pending, self._pending_row_count = [], 0
        rows = self._flatten_records(records)
        self.events += int(rows["event"].sum())
        self.alerts += int(rows["alert"].sum())
        self._rank_keys(rows)
        rows = self._filter_tracked_keys(rows)
        events = rows.filter("event")
        if self.borrows_bands:
            events = _fill_missing_bands(events, self._tables.get("last"))
        latest = events.filter(pl.col("key").is_last_distinct())
        summaries = records.select(pl.col("^(posterior|predictive)$"))
        last = latest.select("key", "n", "time", "^next_.*$")
        if summaries.width:
            last = last.hstack(summaries[latest["row"] - self._row_count])
        self._row_count += records.height

        count = self._keys.height
        charted_capacity, other_capacity = (
            min(MAX_BUCKET_COUNT // min(count, MAX_CHARTED_KEYS), MAX_BUCKETS_PER_KEY),
            max(MAX_BUCKET_COUNT // count, MIN_BUCKETS_PER_KEY),
        )
        capacity = self._keys.select(
            "key",
            capacity=pl.when(pl.int_range(count) < MAX_CHARTED_KEYS)
            .then(charted_capacity)
            .otherwise(min(other_capacity, charted_capacity)),
        )
        self._tables = {
            "buckets": _merge_buckets(self._append_rows("buckets", _to_buckets(events)), capacity),
            "marks": _downsample_markers(self._append_rows("marks", _to_markers(rows)), capacity),
            "last": self._append_rows("last", last).unique("key", keep="last"),
        }

    def _rank_keys(self, rows: pl.DataFrame) -> None:
        alert_weight = pl.col("surprise").fill_null(0.0).clip(MIN_ALERT_WEIGHT)
        alerting = rows.filter("alert").select("key", alerts=pl.lit(1, pl.Int64), alert_weight=alert_weight)
        new_keys = rows.select(pl.col("key").unique(maintain_order=True).head(MAX_TRACKED_KEYS))
        candidates = pl.concat([self._keys, new_keys, alerting], how="diagonal")
        summed = candidates.group_by("key", maintain_order=True).sum()
        self._keys = summed.sort("alert_weight", descending=True, maintain_order=True).head(MAX_TRACKED_KEYS)

    def _filter_tracked_keys(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self._keys.height < MAX_TRACKED_KEYS:
            return frame
        return frame.filter(pl.col("key").is_in(self._keys["key"].implode(), nulls_equal=True))

    def _append_rows(self, name: str, new: pl.DataFrame) -> pl.DataFrame:
        return (
            pl.concat([self._filter_tracked_keys(self._tables[name]), new]) if name in self._tables else new
        )

    def _flatten_records(self, records: pl.DataFrame) -> pl.DataFrame:
        """Plain columns, the same whichever fields the records have."""

        def select_field(name: str, dtype: Any) -> pl.Expr:
            return (pl.col(name) if name in records.columns else pl.lit(None)).cast(dtype)

        def select_number(path: str) -> pl.Expr:
            return _select_number(records.schema, path)

        key, reason = select_field("key", pl.String), select_field("reason", pl.String)
        event = reason.ne_missing(SILENT)
        drawable = "value" in records.columns and records.schema["value"].is_numeric()
        has_labels = records.schema.get("value") in (pl.String, pl.Categorical, pl.Enum)
        self.measure = "value" if drawable else "surprise"
        self.dated = records.schema.get("time") == pl.Datetime
        self.borrows_bands = drawable and "forecast" not in records.columns
        band = {end: select_number(f"forecast.{end}") for end in ("low", "high")}
        if self.borrows_bands:
            band = {end: select_number(f"expected.{end}") for end in band}
            band |= {name: select_number(f"predictive.{end}") for end, name in _NEXT.items()}
        elif not drawable:
            band = {"low": pl.lit(0.0), "high": pl.lit(-log10(1.0 - self.level))}
        times = (
            pl.Series(to_seconds_array(records["time"]), nan_to_null=True)
            if "time" in records.columns
            else None
        )
        return records.select(
            key=key,
            row=pl.int_range(self._row_count, self._row_count + records.height, eager=True),
            n=pl.col("n").cast(pl.Int64),
            time=pl.lit(times, pl.Float64),
            event=event,
            value=select_number(self.measure),
            surprise=select_number("surprise"),
            alert=select_field("alert", pl.Boolean).fill_null(reason.is_not_null()),
            reason=reason,
            label=select_field("value", pl.String) if has_labels else pl.lit(None, pl.String),
            resolved=select_field("resolved", pl.String),
            changepoint=select_field("changepoint", pl.Int64),
            **band,
            **{name: select_number(f"posterior.{part}") for name, part in _ESTIMATE.items()},
        )


def _select_number(schema: pl.Schema, path: str) -> pl.Expr:
    """The field where it is one finite number, and otherwise null."""
    name, _, part = path.partition(".")
    dtype: Any = schema.get(name)
    result = pl.col(name)
    if part:
        dtype = dtype.to_schema().get(part) if isinstance(dtype, pl.Struct) else None
        result = result.struct[part]
    if dtype is None or not dtype.is_numeric():
        return pl.repeat(None, pl.len(), dtype=pl.Float64)
    return pl.when(result.is_finite()).then(result.cast(pl.Float64))


def _fill_missing_bands(events: pl.DataFrame, last: pl.DataFrame | None) -> pl.DataFrame:
    """Where an event has no band of its own, the predictive that followed the key's event before it."""
    columns = ("key", "n", *_NEXT.values())
    combined = pl.concat([frame.select(columns) for frame in (last, events) if frame is not None])
    previous = combined.select(pl.col(columns[1:]).shift().over("key")).tail(events.height)
    follows = pl.when(previous["n"] + 1 == events["n"])
    return events.with_columns(
        pl.col(end).fill_null(follows.then(previous[name])) for end, name in _NEXT.items()
    )


def _to_buckets(events: pl.DataFrame) -> pl.DataFrame:
    value, surprise = pl.col("value"), pl.col("surprise")
    banded = pl.col("low").is_not_null() & pl.col("high").is_not_null()
    inside = {name: surprise <= -log10(1.0 - level) for name, level in zip(_INSIDE, COVERAGES, strict=True)}
    return events.select(
        "key",
        "row",
        "n",
        "time",
        value.alias("least"),
        value.alias("most"),
        pl.lit(1, pl.Int64).alias("count"),
        value.alias("total"),
        banded.cast(pl.Int64).alias("banded"),
        pl.when(banded).then(pl.col("low", "high")),
        surprise.is_not_null().cast(pl.Int64).alias("scored"),
        *(test.cast(pl.Int64).alias(name) for name, test in inside.items()),
        *_ESTIMATE,
    )


def _join_capacity(frame: pl.DataFrame, capacity: pl.DataFrame) -> pl.DataFrame:
    return frame.join(capacity.with_row_index("id"), on="key", nulls_equal=True, maintain_order="left")


def _merge_buckets(buckets: pl.DataFrame, capacity: pl.DataFrame) -> pl.DataFrame:
    """Widths are powers of two, so each old bucket lies within one new one."""
    count = pl.col("count")
    width = (2.0 ** (count.sum().over("id") / pl.col("capacity")).log(2).ceil().clip(0)).cast(pl.Int64)
    bucket_index = ((count.cum_sum().over("id") - count) // width).alias("bucket_index")
    groups = (
        _join_capacity(buckets, capacity)
        .with_columns(bucket_index)
        .group_by("id", "bucket_index", maintain_order=True)
    )
    return groups.agg(pl.col("key").first(), *_MERGED).select(buckets.columns)


def _to_markers(rows: pl.DataFrame) -> pl.DataFrame:
    shared = ("key", "row", "time", "value", "label", "low", "high", "surprise")
    n, text = pl.col("n"), pl.lit(None, pl.String)
    kinds = {
        "alert": (pl.col("alert"), pl.col("reason"), n),
        "resolved": (pl.col("resolved").is_not_null(), pl.col("resolved"), n),
        "changepoint": (pl.col("changepoint").is_not_null(), text, pl.col("changepoint")),
    }
    return pl.concat(
        rows.filter(test).select(*shared, kind=pl.lit(kind), reason=reason, n=event_number)
        for kind, (test, reason, event_number) in kinds.items()
    )


def _downsample_markers(marks: pl.DataFrame, capacity: pl.DataFrame) -> pl.DataFrame:
    rank = pl.col("surprise").fill_null(float("inf")).rank("ordinal", descending=True).over("id", "kind")
    return (
        _join_capacity(marks, capacity)
        .filter(rank <= (pl.col("capacity") // 4).clip(MIN_BUCKETS_PER_KEY))
        .select(marks.columns)
    )
