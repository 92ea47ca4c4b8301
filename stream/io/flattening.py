"""Flattens nested records for CSV and the terminal."""

from collections.abc import Iterator

import polars as pl


def flatten_records(records: pl.DataFrame) -> pl.DataFrame:
    """Struct fields and array positions become columns with dotted names. A list or a map becomes JSON text."""
    return pl.DataFrame([column for series in records for column in _flatten_series(series)])


def _flatten_series(series: pl.Series) -> Iterator[pl.Series]:
    dtype, name = series.dtype, series.name
    if isinstance(dtype, pl.Struct):
        for field in series.struct.unnest():
            yield from _flatten_series(field.alias(f"{name}.{field.name}"))
    elif isinstance(dtype, pl.Array):
        for index in range(dtype.size):
            yield from _flatten_series(series.arr.get(index).alias(f"{name}.{index}"))
    elif isinstance(dtype, pl.List | pl.Map):
        wrapped = series.alias("x").to_frame().to_struct().struct.json_encode()
        yield wrapped.str.strip_prefix('{"x":').str.strip_suffix("}").replace("null", None).alias(name)
    else:
        yield series
