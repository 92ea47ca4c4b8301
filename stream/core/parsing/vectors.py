"""Parsers for columns of fixed-length vectors."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.parsing.column import (
    MISSING_MARKERS,
    CellError,
    InferredFormat,
    ParsedColumn,
    RowErrors,
    collect_row_errors,
    is_missing,
    mask_rows,
)

_NULL_ITEMS = [marker for marker in MISSING_MARKERS if marker]


def stack_columns(columns: list[pl.Series]) -> pl.Series:
    """Combine float columns into one column of vectors, which is null where any component is."""
    return _to_vector_series(np.column_stack([column.to_numpy() for column in columns]))


def _to_vector_series(matrix: NDArray[np.float64]) -> pl.Series:
    vectors = pl.Series(matrix, dtype=pl.Array(pl.Float64, matrix.shape[1]))
    is_nan = np.isnan(matrix)
    return mask_rows(vectors, pl.Series(is_nan.any(axis=1))) if is_nan.any() else vectors


def holds_lists(cells: pl.Series) -> bool:
    if cells.dtype == pl.String:
        return cells.str.starts_with("[").any()
    return isinstance(cells.dtype, pl.List | pl.Array)


def parse_lists(cells: pl.Series, inferred: InferredFormat) -> ParsedColumn:
    """Parse a column with one vector in each cell. The first vector sets `inferred["width"]`."""
    errors: RowErrors = {}
    if isinstance(dtype := cells.dtype, pl.Array):
        if (
            dtype.inner == pl.Float64
            and dtype.size
            and inferred.setdefault("width", dtype.size) == dtype.size
        ):
            return ParsedColumn(_to_vector_series(cells.to_numpy()), errors)
        cells = cells.arr.to_list()
    if not isinstance(cells.dtype, pl.List):
        text = cells.cast(pl.String).str.strip_chars()
        cells = mask_rows(text, is_missing(text)).str.strip_prefix("[").str.strip_suffix("]").str.split(",")
    if cells.dtype == pl.List(pl.String):
        item = pl.element().str.strip_chars()
        is_invalid = item.cast(pl.Float64, strict=False).is_null() & ~item.str.to_lowercase().is_in(
            _NULL_ITEMS
        )
        has_invalid_item = cells.list.eval(is_invalid).list.any()
        errors = collect_row_errors(has_invalid_item, CellError("is not a list of numbers"))
        cells = mask_rows(cells, has_invalid_item).list.eval(item)
    lengths = cells.list.len()
    if "width" not in inferred and (lengths > 0).any():
        inferred["width"] = lengths.filter(lengths > 0)[0]
    width = inferred.get("width", 1)
    errors |= collect_row_errors(
        lengths != width, CellError(f"is not a list of length {width}, as the first is")
    )
    has_width = (lengths == width).fill_null(False)
    matrix = np.full((len(cells), width), np.nan)
    if has_width.any():
        items = cells.filter(has_width).explode().cast(pl.Float64, strict=False)
        matrix[has_width.to_numpy()] = items.to_numpy().reshape(-1, width)
    return ParsedColumn(_to_vector_series(matrix), errors)
