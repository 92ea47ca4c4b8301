"""Encodes large tables as JSON Lines, with the same bytes as Polars' writer in less time.

That writer escapes every field name again in every row. Here the names are constant text, each distinct column of
floats is formatted once, the other fields only in rows where they change, and a compiled loop joins the pieces.
"""

from collections.abc import Iterator
from io import BytesIO
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.engine.jit.background import CompilationTarget, get_task
from stream.io.float_text import MAX_FLOAT_BYTES, MAX_WRITTEN_BYTES, build_power_table, write_float
lazy from stream.engine.jit.compiler import CompiledFunction

SLICE_PIECE_COUNT = 1 << 17
"""The pieces that are joined at a time, so that their text stays in the processor's cache."""

SAMPLE_ROWS, WORD_BYTES = 32, 8


class JsonTemplate:
    """The rows of one table as a sequence of pieces, each a constant prefix followed by a value.

    A value is a float, or the text of consecutive other fields.
    """

    def __init__(self, records: pl.DataFrame) -> None:
        self._row_count = records.height
        self._text, self._prefix = bytearray(), b""
        self._floats: list[NDArray[np.float64]] = []
        self._spans = [np.zeros((self._row_count, 2), np.int64)]
        """For each text value, its start and end in `_text` for each row. The first value is empty."""

        self._pieces: list[tuple[int, int, int]] = []
        """The prefix's start and end in `_text`, and the index i of a float or ~i of a text value."""

        self._add_object(records)
        self._prefix += b"\n"
        self._add_piece(-1)

    def _add_object(self, fields: pl.DataFrame) -> None:
        separator = b"{"
        for is_expanded, group in groupby(fields, _is_expanded):
            for columns in [[column] for column in group] if is_expanded else [list(group)]:
                self._prefix += separator
                separator = b","
                if not is_expanded:
                    self._add_text(pl.DataFrame(columns))
                    continue
                self._prefix += msgspec.json.encode(columns[0].name) + b":"
                if columns[0].dtype == pl.Float64:
                    self._add_floats(columns[0].to_numpy())
                else:
                    self._add_object(columns[0].struct.unnest())
        self._prefix += b"}"

    def _add_floats(self, values: NDArray[np.float64]) -> None:
        bits = values.view(np.int64)
        for index, other in enumerate(self._floats):
            if other.view(np.int64)[-1] == bits[-1] and np.array_equal(other.view(np.int64), bits):
                return self._add_piece(index)
        self._floats.append(values)
        return self._add_piece(len(self._floats) - 1)

    def _add_text(self, fields: pl.DataFrame) -> None:
        has_changed = np.arange(self._row_count) == 0
        for column in fields:
            has_changed[1:] |= _find_changes(column)
        is_sparse = np.count_nonzero(has_changed) < self._row_count / 2
        lines = _encode_rows(fields.filter(has_changed) if is_sparse else fields)
        if not has_changed[1:].any():
            self._prefix += lines[1 : lines.index(b"}\n")]
            return
        ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + len(self._text)
        spans = np.column_stack([np.append(len(self._text) - 1, ends[:-1]) + 2, ends - 1])  # without braces
        self._text += lines
        self._spans.append(spans.take(np.cumsum(has_changed) - 1, axis=0) if is_sparse else spans)
        self._add_piece(-len(self._spans))

    def _add_piece(self, value_index: int) -> None:
        self._pieces.append((len(self._text), len(self._text) + len(self._prefix), value_index))
        self._text += self._prefix
        self._prefix = b""

    def iter_encoded_slices(self, join_pieces: CompiledFunction) -> Iterator[memoryview]:
        """Yield the lines. `join_pieces` is the result of `load_join_function`."""
        pieces, text = np.array(self._pieces), _view_words(self._text + bytes(WORD_BYTES))
        spans, step = np.array(self._spans), SLICE_PIECE_COUNT // len(pieces) + 1
        bits = np.array(self._floats).reshape(-1, self._row_count).view(np.int64)
        fixed_row_bytes = (pieces[:, 1] - pieces[:, 0] + MAX_FLOAT_BYTES).sum()
        for start in range(0, self._row_count, step):
            stop = min(start + step, self._row_count)
            max_size = fixed_row_bytes * (stop - start) + np.diff(spans[:, start:stop]).sum()
            output = np.empty(max_size + MAX_WRITTEN_BYTES, np.uint8)
            arguments = pieces, spans, text, bits, build_power_table(), start, stop, _view_words(output)
            yield output.data[: join_pieces.bind(arguments)()]


def _encode_rows(table: pl.DataFrame) -> bytes:
    table.write_ndjson(buffer := BytesIO())
    return buffer.getvalue()


def _is_expanded(column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.Struct):
        return bool(column.dtype.fields) and not column.has_nulls()
    return column.dtype == pl.Float64 and column.null_count() < len(column)


def _find_changes(column: pl.Series) -> NDArray[np.bool_] | bool:
    """For each row after the first, whether it may differ from the previous row."""
    if column.null_count() == len(column):
        return False
    if column.dtype.is_nested() or column.dtype.is_float() or column.null_count() > 0.9 * len(column):
        is_present = column.is_not_null().to_numpy()
        return np.asarray(is_present[1:] | is_present[:-1])
    values = column.to_physical()
    if values.head(SAMPLE_ROWS).n_unique() > SAMPLE_ROWS / 2:
        return True
    return np.asarray(values[1:].ne_missing(values[:-1]).to_numpy())


def _view_words(data: Any) -> NDArray[np.uint64]:
    """Element i is the 8 bytes that start at byte i."""
    return np.ndarray(len(data) - WORD_BYTES + 1, np.uint64, data, strides=(1,))


def _copy_words(source: Any, start: int, output: Any, position: int, min_size: int) -> None:
    for word in range((min_size + WORD_BYTES - 1) >> 3):
        output[np.uint64(position + word * WORD_BYTES)] = source[np.uint64(start + word * WORD_BYTES)]


def _join_pieces(
    pieces: Any, spans: Any, text: Any, bits: Any, powers: Any, start: int, stop: int, output: Any
) -> int:
    """Write the rows from `start` to `stop`, and return their size. Each piece overwrites the previous one's excess.

    `bits` has a row for each column of floats. They are in order of first use, and a later use copies that text.
    """
    position, float_spans = 0, np.empty((len(bits), 2), np.int64)
    for row in range(start, stop):
        written_count = 0
        for piece in range(len(pieces)):
            prefix_size, index = pieces[piece, 1] - pieces[piece, 0], pieces[piece, 2]
            _copy_words(text, pieces[piece, 0], output, position, prefix_size)
            position += prefix_size
            if index == written_count:
                end = write_float(bits[index, row], powers, output, position)
                float_spans[index, 0], float_spans[index, 1] = position, end
                position, written_count = end, written_count + 1
            elif index >= 0:
                size = float_spans[index, 1] - float_spans[index, 0]
                _copy_words(output, float_spans[index, 0], output, position, size)
                position += size
            else:
                size = spans[~index, row, 1] - spans[~index, row, 0]
                _copy_words(text, spans[~index, row, 0], output, position, size)
                position += size
    return position


def _make_example_arguments() -> tuple[Any, ...]:
    indices, words = np.zeros((2, 2, 2), np.int64), _view_words(bytearray(2 * WORD_BYTES))
    return indices[0], indices, words, indices[0], build_power_table(), 0, 0, words


def load_join_function() -> CompiledFunction | None:
    """Return the compiled loop. Compiling it takes a second or two, once."""
    task = get_task(CompilationTarget("the JSON writer", _join_pieces, _make_example_arguments, ()))
    task.load(may_compile=True)
    return task.compiled
