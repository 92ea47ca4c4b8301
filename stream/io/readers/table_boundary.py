"""Detects a second table, with another header, further down a delimited file."""

from collections.abc import Sequence
from enum import Enum, auto

from stream.io.readers.cell_types import is_data_cell, is_name, split_line
from stream.io.readers.dialect import Dialect
from stream.io.readers.input_options import normalize_name

MAX_GAP_LINES = 20
"""The most blank lines, comments and titles between two tables."""


class Boundary(Enum):
    ABSENT = auto()
    PRESENT = auto()
    UNDETERMINED = auto()
    """The lines end before they decide it."""


def find_table_boundary(lines: Sequence[str], dialect: Dialect, expects_labels: bool) -> Boundary:
    """Decide whether `lines`, of which the first is blank or a comment, start another table.

    They do if the first line with several cells has only names, is not a repeat of the header, and either shares a
    name with the header or is followed by a matching row of numbers. With no title and the same width, that row
    needs two cells that are not names, since a key with one invalid value looks like a header too.
    """
    has_title = has_blank = False
    for index, line in enumerate(lines[:MAX_GAP_LINES]):
        cells = split_line(line, dialect.separator)
        names = [cell for cell in cells if cell]
        if len(names) < 2 or line.startswith(("# ", "##", "#-")):
            if (
                len(cells) == len(dialect.names)
                and names
                and not is_name(names[0])
                and not line.startswith("#")
            ):
                return Boundary.ABSENT  # a row with missing values
            has_title, has_blank = has_title or bool(names), has_blank or not names
            continue
        own_names = [normalize_name(name) for name in dialect.names if name]
        if not all(map(is_name, names)) or list(map(normalize_name, names)) == own_names:
            return Boundary.ABSENT
        pairs = zip(dialect.names, cells, strict=False)
        if any(name and normalize_name(name) == normalize_name(cell) for name, cell in pairs):
            return Boundary.PRESENT
        is_prose = dialect.separator + " " in line and dialect.separator + " " not in dialect.header
        if expects_labels or is_prose or not has_blank:
            return Boundary.ABSENT
        if index + 1 == len(lines):
            return Boundary.UNDETERMINED
        first_row = split_line(lines[index + 1], dialect.separator)
        is_table = len(first_row) == len(cells) and any(map(is_data_cell, first_row))
        if not has_title and len(cells) == len(dialect.names):
            is_table &= sum(bool(cell) and not is_name(cell) for cell in first_row) > 1
        return Boundary.PRESENT if is_table else Boundary.ABSENT
    return Boundary.UNDETERMINED if len(lines) < MAX_GAP_LINES else Boundary.ABSENT
