"""Builds the column `labels` of a table of events, from label columns and key columns."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
import polars as pl

from stream.core.errors import InvalidObservation
from stream.core.labels import encode_labels, format_series_key, parse_labels
from stream.io.readers.raw_columns import NON_SCALAR_PREFIX

COLUMN_LABEL = "metric"
"""The label that names the value column, where each of several is a key."""


class LabelColumns(NamedTuple):
    labels: pl.Series
    """The results of `encode_labels`."""

    keys: pl.Series
    """The keys that the labels determine."""

    errors: dict[int, str]
    """Why a row's labels are invalid."""


def build_labels(columns: Mapping[str, pl.Series]) -> LabelColumns:
    """Make a label of each column. A cell that holds a JSON object gives one label for each of its fields."""
    table = pl.DataFrame([_to_text(cells).alias(str(index)) for index, cells in enumerate(columns.values())])
    distinct = table.unique()
    results: list[tuple[str | None, str | None, str | None]] = []
    for cells in distinct.iter_rows():
        try:
            labels = parse_labels(_merge_cells(dict(zip(columns, cells, strict=True))))
            results.append((encode_labels(labels), format_series_key(labels), None))
        except InvalidObservation as error:
            results.append((None, None, str(error)))
    schema = dict.fromkeys(("labels", "key", "error"), pl.String)
    distinct = distinct.hstack(pl.DataFrame(results, schema=schema, orient="row"))
    rows = table.join(distinct, on=table.columns, how="left", nulls_equal=True, maintain_order="left")
    errors = rows["error"]
    invalid_rows = errors.is_not_null().arg_true()
    return LabelColumns(
        rows["labels"], rows["key"], dict(zip(invalid_rows, errors.drop_nulls(), strict=True))
    )


def _to_text(cells: pl.Series) -> pl.Series:
    if isinstance(cells.dtype, pl.Struct | pl.Map):
        wrapped = cells.alias("x").to_frame().to_struct().struct.json_encode()
        return wrapped.str.strip_prefix('{"x":').str.strip_suffix("}").replace("null", None)
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)


def _merge_cells(cells: dict[str, str | None]) -> dict[str, object]:
    labels: dict[str, object] = {}
    for name, cell in cells.items():
        fields: dict[str, object] = {name: cell}
        if cell and cell.startswith(NON_SCALAR_PREFIX):
            fields = {name: []}
        elif cell and cell.startswith("{"):
            with suppress(msgspec.DecodeError, RecursionError):
                fields = msgspec.json.decode(cell)
        labels |= fields
    return labels
