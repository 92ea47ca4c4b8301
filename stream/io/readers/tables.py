"""Input that already has columns: Parquet, data frames, arrays and lists."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stream.core.errors import DataError, UsageError
from stream.io.readers.input_options import (
    DEFAULT_VALUE_COLUMN,
    ROLES,
    InputOptions,
    match_columns,
    normalize_name,
)
from stream.io.readers.objects import ObjectParser, extract_field, iter_field_paths, objects_to_series
from stream.io.readers.raw_columns import BATCH_ROWS, PARQUET_SIGNATURE, RawColumns

type RawChunks = Iterator[tuple[RawColumns, float | None]]
"""Consecutive chunks, each with the fraction of the input that has been read, if that is known."""


def combine_arrays(source: Any, options: dict[str, Any]) -> Any:
    """If options hold arrays in place of column names, return one table, and make the options name its columns."""
    if isinstance(source, str) or not isinstance(source, Sized):
        return source
    first = source[0] if isinstance(source, list | tuple) and source else None
    has_names = hasattr(source, "columns") or isinstance(source, Mapping) or isinstance(first, Mapping)
    table: dict[str, Any] = {}
    for role in ROLES:
        option = options.get(role)
        if isinstance(option, str) or not isinstance(option, Sized) or getattr(option, "shape", None) == ():
            continue
        # For some roles a list is several names, unless it is as long as a source without column names.
        if role in ("key", "features"):
            is_array = not has_names and len(option) == len(source)
        else:
            is_array = role not in ("value", "labels") and not (
                role == "time" and has_names and _is_name_list(option)
            )
        if is_array and role == "features" and (named_columns := _get_feature_columns(option)):
            options[role], table = list(named_columns), table | named_columns
        elif is_array:
            options[role] = f"({role})"
            table[options[role]] = np.asarray(option) if hasattr(option, "columns") else option
    if not table:
        return source
    if has_names:
        raise UsageError(
            f"source is a table, so {next(iter(table))[1:-1]} must name a column, not be an array"
        )
    return {DEFAULT_VALUE_COLUMN: source, **table}


def _get_feature_columns(features: Any) -> dict[str, Any]:
    """Return the columns of a data frame of features, if their names can be kept."""
    names = list(getattr(features, "columns", ()))
    if not _is_name_list(names) or len({DEFAULT_VALUE_COLUMN, *map(normalize_name, names)}) <= len(names):
        return {}
    return {name: features[name] for name in names}


def _is_name_list(option: object) -> bool:
    return isinstance(option, list | tuple) and all(isinstance(item, str) for item in option)


def get_column_timezone(source: Any, time_column: str) -> str | None:
    """Return the IANA zone of the time column of a table or a Parquet file, if it has one other than UTC."""
    if isinstance(source, str | os.PathLike):
        source = _read_parquet_schema(Path(source))
    if _is_pandas(source):
        source = _get_pandas_columns(source, InputOptions(time=time_column))
    if isinstance(source, Mapping):
        dtypes = {str(name): getattr(column, "dtype", None) for name, column in source.items()}
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        dtypes = dict(source.collect_schema())
    elif hasattr(source, "column_names") and hasattr(source, "schema"):
        dtypes = {field.name: field.type for field in source.schema}
    else:
        return None
    for name in match_columns(time_column, dtypes):
        dtype = getattr(dtypes[name], "pyarrow_dtype", dtypes[name])
        zone = getattr(dtype, "time_zone", None) or getattr(dtype, "tz", None)
        zone = getattr(zone, "key", None) or getattr(zone, "zone", zone)  # zoneinfo or pytz
        if isinstance(zone, str) and zone[:1].isalpha() and zone != "UTC":  # a fixed offset is not a zone
            return zone
    return None


def _read_parquet_schema(path: Path) -> pl.DataFrame | None:
    """Return an empty table, or None unless `path` is a valid Parquet file. The reader reports any error."""
    with suppress(OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        if path.is_file():
            with path.open("rb") as file:
                if file.peek().startswith(PARQUET_SIGNATURE):
                    return pl.scan_parquet(file).collect_schema().to_frame()
    return None


def _is_pandas(source: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(source, pandas.DataFrame | pandas.Series | pandas.Index)


def read_table(source: Any, options: InputOptions, value_kind: str) -> RawChunks:
    if isinstance(source, pl.LazyFrame):
        return read_lazy_frame(source, options)
    if isinstance(source, np.ndarray):
        return _read_columns(_get_array_columns(source, options, value_kind), options, value_kind)
    if _is_pandas(source):
        return _read_columns(_get_pandas_columns(source, options), options, value_kind)
    if isinstance(source, Mapping):
        return _read_columns({str(name): column for name, column in source.items()}, options, value_kind)
    if hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__"):
        if not isinstance(source, pl.DataFrame):
            series = pl.Series(source)
            is_table = series.dtype == pl.Struct
            source = (
                series.struct.unnest() if is_table else series.to_frame(series.name or DEFAULT_VALUE_COLUMN)
            )
        return _read_columns(source.to_dict(), options, value_kind)
    if isinstance(source, Iterable):
        return _read_objects(source, options, value_kind)
    raise UsageError(f"source must be a path, a table, an array or an iterable, got {type(source).__name__}")


def _get_chunk_rows(options: InputOptions) -> int:
    """Each value column may become an event, so a chunk has fewer rows if there are many."""
    return BATCH_ROWS // (1 + len(options.get_column_names("value")) // 4)


def read_lazy_frame(frame: pl.LazyFrame, options: InputOptions, height: int | None = None) -> RawChunks:
    paths = _flatten_schema(frame.collect_schema(), options.get_column_names("labels"))
    column_names = options.resolve_columns(list(paths))
    unique_names = dict.fromkeys(chain(*column_names.values()))
    selected = frame.select(_select_path(paths[name]).alias(name) for name in unique_names)
    row_count = 0
    for table in selected.collect_batches(chunk_size=_get_chunk_rows(options)):
        columns = {role: [table[name] for name in names] for role, names in column_names.items()}
        lines = range(row_count + 1, row_count + table.height + 1)
        row_count += table.height
        yield RawColumns(column_names, columns, lines, "row"), row_count / height if height else None


def _flatten_schema(
    schema: Mapping[str, Any], whole_names: tuple[str, ...] = ()
) -> dict[str, tuple[str, ...]]:
    """Map the dotted name of each column and struct field to its path. A column's literal name takes precedence.

    The structs in `whole_names` are not flattened.
    """
    paths: dict[str, tuple[str, ...]] = {}
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Struct) and not match_columns(name, whole_names):
            for field_name, path in _flatten_schema(dtype.to_schema()).items():
                paths.setdefault(f"{name}.{field_name}", (name, *path))
        else:
            paths[name] = (name,)
    return paths


def _select_path(path: tuple[str, ...]) -> pl.Expr:
    column = pl.selectors.by_name(path[0]).as_expr()
    for name in path[1:]:
        column = column.struct.field(name)
    return column


def _get_array_columns(array: Any, options: InputOptions, value_kind: str) -> dict[str, Any]:
    """A matrix is one column of vectors, unless options select its columns by index."""
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.ndim not in (1, 2):
        raise UsageError(f"an array of events must have 1 or 2 dimensions, got {array.ndim}")
    if array.ndim == 1 or (value_kind == "vector" and options.value is None):
        return {DEFAULT_VALUE_COLUMN: array}
    return {str(index): array[:, index] for index in range(array.shape[1])}


def _get_pandas_columns(source: Any, options: InputOptions) -> dict[str, Any]:
    """Return the columns, and the index levels that are requested as time or key."""
    table = source if source.ndim == 2 else source.to_frame(name=source.name or DEFAULT_VALUE_COLUMN)
    columns = {str(name): column for name, column in table.items()}
    if len(columns) < table.shape[1]:
        raise DataError(f"the table has duplicate column names: {', '.join(map(str, table.columns[:50]))}")
    for level, name in enumerate(table.index.names):
        label = "index" if name is None else str(name)
        if label in (*options.get_column_names("time"), *options.get_column_names("key")):
            columns.setdefault(label, table.index.get_level_values(level).to_series())
    if source.ndim == 1 and options.value is None:
        columns[DEFAULT_VALUE_COLUMN] = table.iloc[:, 0]
    return columns


def _to_series(column: Any) -> pl.Series | list[Any]:
    """Convert any library's column to a Series, without copying if possible, or else to a list of objects."""
    if isinstance(column, pl.Series):
        return column
    if hasattr(column, "iloc"):
        is_numpy = isinstance(column.dtype, np.dtype)
        if not is_numpy and not column.dtype.name.startswith("period") and find_spec("pyarrow"):
            return pl.Series(column)
        column = column.to_numpy(dtype=None if is_numpy else object)
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "biufMmUS":
        return list(column)
    if np.ma.is_masked(column):
        return list(column.tolist())
    if column.dtype.kind in "Mm":
        return pl.Series(column.astype(f"{column.dtype.kind}8[us]"))
    if column.dtype.kind in "US":
        return pl.Series(column.astype(str))
    return pl.Series(
        np.asarray(column, np.float64 if column.dtype.kind == "f" else column.dtype.newbyteorder("="))
    )


def _read_columns(table: dict[str, Any], options: InputOptions, value_kind: str) -> RawChunks:
    if not table:
        return
    paths = _flatten_schema(
        {name: _infer_struct_type(column) for name, column in table.items()},
        options.get_column_names("labels"),
    )
    column_names = options.resolve_columns(list(paths))
    label_names = {
        *column_names.get("key", ()),
        *column_names.get("labels", ()),
        *column_names.get("value", ()) * (value_kind == "label"),
    }
    table = table | {name: _restore_integers(table[name]) for name in label_names & table.keys()}
    table |= {
        name: _periods_to_timestamps(table[name]) for name in column_names.get("time", ()) if name in table
    }
    selected = {name: _get_field(table, paths[name]) for name in chain(*column_names.values())}
    heights = {name: len(column) for name, column in selected.items()}
    if len(set(heights.values())) > 1:
        raise DataError(f"the columns differ in length: {heights}")
    height, chunk_rows = max(heights.values()), _get_chunk_rows(options)
    has_objects = any(isinstance(column, list) for column in selected.values())
    for start in range(0, height, chunk_rows):
        stop = min(start + chunk_rows, height)
        columns = {}
        for role, names in column_names.items():
            chunks = (selected[name][start:stop] for name in names)
            columns[role] = [
                objects_to_series(chunk, role, options, value_kind) if isinstance(chunk, list) else chunk
                for chunk in chunks
            ]
        lines = range(start + 1, stop + 1)
        yield (
            RawColumns(column_names, columns, lines, "row", may_have_invalid_text=has_objects),
            stop / height,
        )


def _restore_integers(column: Any) -> Any:
    """pandas converts an integer column with missing values to floats, but the key 200 must not become 200.0."""
    if hasattr(column, "iloc") and column.dtype == np.float64 and column.hasnans:
        return column.convert_dtypes()
    return column


def _periods_to_timestamps(column: Any) -> Any:
    """Replace a pandas column or index of periods with their start times."""
    if _is_pandas(column) and column.dtype.name.startswith("period"):
        return column.array.to_timestamp(how="start").to_numpy()
    return column


def _infer_struct_type(column: Any) -> Any:
    """Return a dtype whose struct fields are the column's. A column of dicts has the fields of its first rows."""
    if isinstance(column, pl.Series):
        return column.dtype
    if not isinstance(column, Iterable) or isinstance(column, str):
        raise UsageError(
            f"each value in a dict of columns must be a list or an array, got {type(column).__name__}"
        )
    if getattr(getattr(column, "dtype", None), "kind", "O") not in "OV":
        return None
    rows = [row for row in islice(column, 100) if isinstance(row, Mapping)]
    return pl.Struct(dict.fromkeys(chain(*map(iter_field_paths, rows)), pl.Null)) if rows else None


def _get_field(table: dict[str, Any], path: tuple[str, ...]) -> pl.Series | list[Any]:
    column = table[path[0]]
    if len(path) == 1:
        return _to_series(column)
    if isinstance(column, pl.Series):
        return column.to_frame(path[0]).select(_select_path(path)).to_series()
    return extract_field(list(column), path[1])


def _read_objects(source: Iterable[Any], options: InputOptions, value_kind: str) -> RawChunks:
    parser = ObjectParser(options, value_kind, "row")
    height = len(source) if isinstance(source, list | tuple) else None
    remaining, row_count = iter(source), 0
    while rows := list(islice(remaining, _get_chunk_rows(options))):
        raw = parser.parse_objects(rows, range(row_count + 1, row_count + len(rows) + 1))
        row_count += len(rows)
        yield raw, row_count / height if height else None
