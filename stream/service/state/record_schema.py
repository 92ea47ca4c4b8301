"""Converts stored records to the current schema, which an upgrade or new options may have changed."""

from typing import Any

import polars as pl


def conform_records(records: pl.DataFrame | None, schema: pl.Schema) -> pl.DataFrame:
    """Match fields by name at every depth. One that is new, or whose structure has changed, is null."""
    if records is None:
        return pl.DataFrame(schema=schema)
    if records.schema == schema:
        return records
    return pl.DataFrame(
        [
            _conform_column(records[name], dtype)
            if name in records.columns
            else _make_nulls(name, dtype, records.height)
            for name, dtype in schema.items()
        ]
    )


def _conform_column(column: pl.Series, dtype: Any) -> pl.Series:
    if column.dtype == dtype:
        return column
    if isinstance(column.dtype, pl.Struct) and isinstance(dtype, pl.Struct):
        fields = conform_records(column.struct.unnest(), pl.Schema(dtype.to_schema()))
        return pl.select(
            pl.when(column.is_not_null()).then(fields.to_struct()).alias(column.name)
        ).to_series()
    if column.dtype.is_nested() or dtype.is_nested():
        return _make_nulls(column.name, dtype, len(column))
    return (column.cast(pl.String) if column.dtype == pl.Enum else column).cast(dtype, strict=False)


def _make_nulls(name: str, dtype: Any, count: int) -> pl.Series:
    return pl.Series(name, dtype=dtype).clear(count)
