"""The block that the row loop writes to. Its first axis is the column, and its second axis is the row.

`jit/overloads.py` has the compiled forms of these functions.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.core.frozen import Frozen, get_field_values

type OutputBlock = NDArray[Any]


def write_result(output: Any, column: int, row: int, result: Any) -> int:
    """Write a number, or the numbers in an array, tuple or `Frozen` value, to consecutive columns.

    Returns the next free column. A dict by label takes one column.
    """
    if isinstance(result, Frozen):
        return write_result(output, column, row, get_field_values(result))
    if isinstance(result, tuple | list | np.ndarray):
        for item in result:
            column = write_result(output, column, row, item)
        return column
    output[column, row] = result
    return column + 1


def write_selected(output: Any, columns: Frozen, row: int, numbers: Frozen) -> None:
    """Write each field of `numbers` to the column that the same field of `columns` holds, unless that is negative."""
    for column, number in zip(get_field_values(columns), get_field_values(numbers), strict=True):
        if column >= 0:
            output[column, row] = number


def prefetch_output(output: Any, row: int) -> None:
    """In compiled code, start to load the cache lines that later rows will write to."""


class ColumnAllocator:
    """Assigns consecutive columns of an output block."""

    def __init__(self, column_count: int = 0) -> None:
        self.column_count = column_count

    def allocate(self, count: int) -> int:
        """Return the first of `count` new columns."""
        self.column_count += count
        return self.column_count - count
