"""Rows that have been split into columns, but whose cells are not yet parsed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from stream.core.errors import UsageError
from stream.io.readers.batch import BadRow, LineNumbers

BATCH_ROWS = 200_000
PARQUET_SIGNATURE = b"PAR1\x15"

NON_SCALAR_PREFIX = "\x00"
"""Marks the text of a cell that held a value no role can use, such as a JSON object."""


@dataclass(slots=True)
class RawColumns:
    column_names: dict[str, tuple[str, ...]]
    """The names of each role's columns."""

    columns: dict[str, list[pl.Series]]
    """The cells of each role's columns: text, or the source's own type."""

    lines: LineNumbers
    unit: str = "line"
    malformed_rows: list[BadRow] = field(default_factory=list)
    """Rows that could not be split into cells. They are not in `lines`."""

    get_line_text: Callable[[int], str | None] = lambda line: None
    default_decimal: str | None = None
    """The decimal mark to assume in formatted text. None if the format has native numbers."""

    may_have_invalid_text: bool = False
    """Whether any cell may start with `NON_SCALAR_PREFIX` or contain undecodable bytes."""

    unknown_field_error: UsageError | None = None
    """Set while a requested field has appeared in no row."""


class ParsedBlock(NamedTuple):
    """The result of parsing a block of complete lines."""

    raw: RawColumns
    consumed_line_count: int
    deferred_line_count: int = 0
    """The trailing lines whose meaning depends on later ones. The caller passes them again."""
