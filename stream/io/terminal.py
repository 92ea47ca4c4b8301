"""Writes records incrementally as an aligned text table."""

from datetime import datetime
from typing import Any, BinaryIO

import polars as pl

from stream.core.values import escape_unprintable
from stream.io.flattening import flatten_records

COMPACT_HEADINGS = {
    "key": "key",
    "time": "time",
    "n": "n",
    "value": "value",
    "posterior.mean": "mean",
    "posterior.low": "low",
    "posterior.high": "high",
    "predictive.low": "next low",
    "predictive.high": "next high",
    "prob_above": "P(above)",
    "surprise": "surprise",
}
"""The fields of the compact layout, and their headings."""

MAX_COLUMN_WIDTH = 60


def format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "-" if value is None else escape_unprintable(str(value))


class TableWriter:
    """With `compact`, writes the main fields and a note. Otherwise each field has a column."""

    def __init__(self, file: BinaryIO, compact: bool = False) -> None:
        self._file, self._compact = file, compact
        self._widths: dict[str, int] = {}

    def write(self, records: pl.DataFrame) -> None:
        if records.is_empty():
            return
        flat = flatten_records(_name_coefficients(_with_top_labels(records)) if self._compact else records)
        headings = self._select_headings(flat)
        columns = {
            heading: [format_cell(value) for value in flat[name]] for name, heading in headings.items()
        }
        notes = _format_notes(flat) if self._compact else [""] * flat.height
        widths = {
            heading: max(
                self._widths.get(heading, 0), len(heading), min(max(map(len, cells)), MAX_COLUMN_WIDTH)
            )
            for heading, cells in columns.items()
        }
        if not self._widths and flat.height < 4:  # a live stream: reserve width for later values
            widths = {heading: max(width, 5 if heading == "n" else 9) for heading, width in widths.items()}
        rows = list(zip(zip(*columns.values(), strict=True), notes, strict=True))
        if widths != self._widths:
            self._widths = widths
            rows.insert(0, (tuple(columns), ""))
        justifiers = [
            str.ljust if flat.schema[name] in (pl.String, pl.Datetime) else str.rjust for name in headings
        ]
        for cells, note in rows:
            line = "  ".join(
                justify(text, width)
                for justify, text, width in zip(justifiers, cells, widths.values(), strict=True)
            )
            self._file.write(f"{line}  {note}".rstrip().encode() + b"\n")
        self._file.flush()

    def _select_headings(self, flat: pl.DataFrame) -> dict[str, str]:
        if not self._compact:
            return {name: escape_unprintable(name) for name in flat.columns}
        unused_columns = [
            n
            for n in ("key", "time")
            if n in flat.columns and n not in self._widths and flat[n].is_null().all()
        ]
        return {
            name: heading + name.removeprefix(field)
            for field, heading in COMPACT_HEADINGS.items()
            for name in flat.columns
            if (name == field or name.startswith(field + ".")) and name not in unused_columns
        }

    def close(self) -> None:
        pass


def _with_top_labels(records: pl.DataFrame) -> pl.DataFrame:
    """Under a model of labels, replace the posterior with its four most probable labels."""
    if records.schema.get("value") != pl.String or "posterior" not in records.columns:
        return records
    label, probability = pl.element().struct["label"], pl.element().struct["value"]
    texts = pl.format("{} {}%", label, (100 * probability).round(1)).sort_by(probability, descending=True)
    top_labels = pl.col("posterior").struct["mean"].list.eval(texts).list.head(4).list.join(", ")
    return records.with_columns(posterior=pl.struct(mean=top_labels)).drop("predictive", "expected")


def _name_coefficients(records: pl.DataFrame) -> pl.DataFrame:
    """Under regression, head the posterior's columns with the coefficients' names instead of their indices."""
    if "coefficients" not in records.columns:
        return records
    coefficients = records["coefficients"].struct.unnest()
    parts = [
        pl.DataFrame([each.struct.field(part).alias(each.name) for each in coefficients]).to_struct(part)
        for part in ("mean", "low", "high")
    ]
    return records.with_columns(pl.DataFrame(parts).to_struct("posterior"))


def _format_notes(flat: pl.DataFrame) -> list[str]:
    names = ("reason", "expected.low", "expected.high", "changepoint", "resolved")
    columns = [flat[name].to_list() if name in flat.columns else [None] * flat.height for name in names]
    return [_format_note(*row) for row in zip(*columns, strict=True)]


def _format_note(
    reason: str | None, low: Any, high: Any, changepoint: int | None, resolved: str | None
) -> str:
    expected = f", expected {format_cell(low)} to {format_cell(high)}" if isinstance(low, float) else ""
    parts = (
        reason and f"ALERT {reason}{expected}",
        changepoint and f"new regime from n={changepoint}",
        resolved and f"RESOLVED {resolved}",
    )
    return escape_unprintable("; ".join(str(part) for part in parts if part))
