"""Splits blocks of CSV and similar formats into cells.

Polars parses the regular lines: those with the header's field count and standard quoting. It would pad or misparse
the others, so the `csv` module parses those one at a time. It is also faster for small blocks.
"""

import csv
import logging
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.values import format_value
from stream.io.readers.batch import BadRow, LineNumbers, make_malformed_row
from stream.io.readers.cell_types import split_line
from stream.io.readers.dialect import NO_SEPARATOR, Dialect
from stream.io.readers.footer import SUBTOTAL_PATTERN, SUBTOTAL_PREFILTER, FooterDetector, is_subtotal_row
from stream.io.readers.input_options import InputOptions
from stream.io.readers.raw_columns import ParsedBlock, RawColumns
from stream.io.readers.table_boundary import MAX_GAP_LINES, Boundary, find_table_boundary

logger = logging.getLogger("stream")

MIN_POLARS_BYTES = 4096
MAX_REGEX_FIELDS = 1000
"""The regular expression for a line with more fields would be too large to compile."""

MAX_SAVED_LINE_BYTES = 4096
MAX_QUOTED_LINES = 1000
"""A quote that is still open after this many lines is treated as stray."""

type Mask = NDArray[np.bool_]
BOM = "\ufeff"
ZLIB_SIGNATURE = r"x[\^\x01]"
"""Polars would try to decompress a block that starts with this text."""


class CsvRecord(NamedTuple):
    fields: list[str]
    """Empty if the record is blank or malformed."""

    line_count: int
    """0 if a quote is still open at the end of the available lines."""

    error: str | None = None


class DelimitedParser:
    """Parses the lines after the header.

    Args:
        dialect: The separator and the header.
        options: The input options.
        value_kind: The model's `ValueKind`.
        is_live: Report each line of a second table as a bad row. In a whole file, one warning covers them all.
        state: The `state` of the parser that this one continues.
    """

    unknown_field_error = None
    """The header names every column, so an unknown one is an error at once."""

    def __init__(
        self,
        dialect: Dialect,
        options: InputOptions,
        value_kind: str,
        is_live: bool,
        state: dict[str, Any] | None,
    ) -> None:
        self._dialect, self._separator, self._is_live = dialect, dialect.separator, is_live
        self._field_count = len(dialect.names)
        self._min_field_count = max(
            (index + 1 for index, name in enumerate(dialect.names) if name), default=1
        )
        self._column_names: dict[str, tuple[str, ...]] = (
            options.resolve_columns(dialect.names) if any(dialect.names) else {"value": ("",)}
        )
        self._field_indices = {
            name: dialect.names.index(name) for names in self._column_names.values() for name in names
        }
        self._expects_labels = value_kind == "label" or options.success is not None
        self._label_roles = {"key", "labels", "value"} if value_kind == "label" else {"key", "labels"}
        self._label_indices = {
            self._field_indices[name]
            for role in (("key", "value") if self._expects_labels else ("key",))
            for name in self._column_names.get(role, ())
        }
        # In a single column of labels, the header's text may also be a label.
        self._header = "" if value_kind == "label" and self._field_count == 1 else dialect.header
        is_table = self._min_field_count > 1
        self._footer = FooterDetector(self._separator, 0 in self._label_indices) if is_table else None
        self._has_bare_numbers = not any(dialect.names) and value_kind != "label"
        self._has_logged_subtotal = False
        self.state = state or {}
        """JSON values: "second_table", the line at which the first table ended, and the text of "last_line"."""

        self.in_quote = False
        """Whether the last block ended inside a quoted cell."""

    def parse_block(self, block: bytes, first_line: int, is_final: bool, follows_rows: bool) -> ParsedBlock:
        """Parse complete lines. Unless `is_final`, an open quote, a possible footer or a trailing gap is deferred."""
        block, footer = self._footer.split(block, follows_rows) if self._footer else (block, b"")
        is_ascii = block.isascii()
        if not is_ascii:
            block = block.decode(errors="replace").encode()
        get_lines = cache(lambda: block.decode().split("\n"))
        is_newline = np.frombuffer(block, np.uint8) == ord("\n")
        consumed_count = line_count = int(np.count_nonzero(is_newline))
        lines: LineNumbers = range(first_line, first_line + line_count)
        malformed_rows: list[BadRow] = []
        self.in_quote = False
        use_polars = (
            len(block) >= MIN_POLARS_BYTES and self._separator != " " and "second_table" not in self.state
        )
        table = self._read_clean_block(block, is_newline, line_count) if use_polars else None
        if table is None:
            use_polars &= self._field_count <= MAX_REGEX_FIELDS
            is_regular = (
                self._find_regular_lines(block, line_count) if use_polars else np.zeros(line_count, bool)
            )
            rows, malformed_rows, consumed_count = self._read_irregular_lines(
                is_regular, get_lines, first_line, is_final
            )
            table, lines = self._merge_rows(block, is_regular, rows, first_line)
        raw = RawColumns(
            self._column_names,
            self._select_columns(table, block, is_ascii),
            lines,
            "line",
            malformed_rows,
            lambda line: get_lines()[line - first_line],
            default_decimal="," if self._separator == ";" else ".",
            may_have_invalid_text=not is_ascii,
        )
        if consumed_count and self._footer:
            self._save_last_line(
                block if consumed_count == line_count else "\n".join(get_lines()[:consumed_count]).encode()
            )
        line_count += footer.count(b"\n")
        if is_final and footer:
            if "second_table" not in self.state:
                _log_total(first_line + consumed_count, footer.decode(errors="replace").partition("\n")[0])
            consumed_count = line_count
        return ParsedBlock(raw, consumed_count, line_count - consumed_count)

    def _save_last_line(self, block: bytes) -> None:
        if line := block[-MAX_SAVED_LINE_BYTES:].rstrip().rpartition(b"\n")[2]:
            self.state["last_line"] = line.decode(errors="replace")

    def is_row(self, line: str) -> bool:
        """Whether `line` alone has the header's fields."""
        return bool(self._parse_record([line, ""], 0).fields)

    def _select_columns(
        self, table: pl.DataFrame, block: bytes, is_ascii: bool
    ) -> dict[str, list[pl.Series]]:
        columns = {
            role: [table[str(self._field_indices[name])] for name in names]
            for role, names in self._column_names.items()
        }
        if b" " in block or b"\t" in block or b'"' in block or not is_ascii:
            for role in self._label_roles & columns.keys():
                columns[role] = [column.str.strip_chars() for column in columns[role]]
        if self._has_bare_numbers and (b",\n" in block or b";\n" in block):
            columns["value"] = [columns["value"][0].str.strip_chars_end(",;")]
        return columns

    def _read_csv(self, block: bytes, field_indices: set[int]) -> pl.DataFrame:
        return pl.read_csv(
            block,
            has_header=False,
            separator=self._separator,
            schema={str(index): pl.String for index in range(self._field_count)},
            columns=sorted(field_indices),
        )

    def _read_clean_block(self, block: bytes, is_newline: Mask, line_count: int) -> pl.DataFrame | None:
        """Parse the whole block at once, or return None unless cheap checks prove that every line is regular."""
        if b'"' in block or b"#" in block or b"\xef" in block:
            return None
        data = np.frombuffer(block, np.uint8)
        if np.count_nonzero(data == ord(self._separator)) != line_count * (self._field_count - 1):
            return None
        ends_in_space = data[:-1] <= ord(" ")
        ends_in_space &= is_newline[1:]
        if ends_in_space.any():  # the line may be blank
            return None
        if self._may_have_subtotal(block):
            return None
        last_index = self._field_count - 1
        try:
            table = self._read_csv(block, {*self._field_indices.values(), last_index})
        except pl.exceptions.PolarsError:
            return None
        # The total number of separators is right, so if no row is too short, none is too long.
        last_column = table[str(last_index)]
        if table.height != line_count or last_column.has_nulls():
            return None
        may_repeat_header = (
            self._header and (last_column == self._header.rpartition(self._separator)[2]).any()
        )
        return None if may_repeat_header else table

    def _may_have_subtotal(self, block: bytes) -> bool:
        """Search the whole block, with the cheapest test first. Each label has one of these letters."""
        if not (self._footer and any(letter in block for letter in b"lLuU")):
            return False
        text = pl.Series([block]).cast(pl.String)
        return all(text.str.contains(pattern)[0] for pattern in (SUBTOTAL_PREFILTER, SUBTOTAL_PATTERN))

    def _find_regular_lines(self, block: bytes, line_count: int) -> Mask:
        separator = f"\\x{ord(self._separator):02x}"
        field = f'(?:[^"{separator}]*|"(?:[^"]|"")*")'
        line = pl.first()
        is_regular = (
            line.str.contains(f"^{field}(?:{separator}{field}){{{self._field_count - 1}}}$")
            & ~line.str.contains(f'^(?:#|{BOM}|{ZLIB_SIGNATURE}|[\\s"{separator}]*$)')
            & (line != self._header)
        )
        if self._may_have_subtotal(block):
            is_regular &= ~line.str.contains(SUBTOTAL_PATTERN)
        lines = pl.Series([block.decode()]).str.split("\n").explode().head(line_count)
        return lines.to_frame().select(is_regular).to_series().to_numpy(writable=True)

    def _read_irregular_lines(
        self, is_regular: Mask, get_lines: Callable[[], list[str]], first_line: int, is_final: bool
    ) -> tuple[dict[int, list[str]], list[BadRow], int]:
        """Return the rows that start at irregular lines, the malformed rows, and the number of lines consumed.

        Lines that are inside a quoted cell, deferred, or part of a second table are cleared in `is_regular`.
        """
        if "second_table" in self.state:
            return {}, self._reject_second_table(get_lines(), 0, first_line), len(is_regular)
        rows: dict[int, list[str]] = {}
        malformed_rows: list[BadRow] = []
        next_index = 0
        for index in np.flatnonzero(~is_regular).tolist():
            lines = get_lines()
            text = lines[index]
            if index < next_index or (self._header and text.lstrip(BOM) == self._header):
                continue
            fields, line_count, error = (
                CsvRecord([], 1) if text.startswith("# ") else self._parse_record(lines, index)
            )
            is_gap = text.startswith("#") if error else not fields
            boundary = self._find_boundary(lines, index) if is_gap else Boundary.ABSENT
            if not is_final and (not line_count or boundary is Boundary.UNDETERMINED):
                is_regular[index:], self.in_quote = False, not line_count
                return rows, malformed_rows, index
            if boundary is Boundary.PRESENT:
                is_regular[index:], self.state["second_table"] = False, first_line + index
                logger.warning("another table starts at line %d; only the first is read", first_line + index)
                if index and self._footer and self._footer.is_total_row(lines[index - 1]):
                    _log_total(first_line + index - 1, lines[index - 1])
                    is_regular[index - 1] = False
                    rows.pop(index - 1, None)
                return (
                    rows,
                    malformed_rows + self._reject_second_table(lines, index, first_line),
                    len(is_regular),
                )
            next_index = index + (1 if error else line_count)
            is_regular[index:next_index] = False
            if error and not is_gap:
                malformed_rows.append(make_malformed_row("line", first_line + index, text, error))
            elif fields and not self._skip_subtotal(fields, lines, index, first_line):
                rows[index] = fields
        return rows, malformed_rows, len(is_regular)

    def _find_boundary(self, lines: list[str], index: int) -> Boundary:
        if not self._footer or not self._header:
            return Boundary.ABSENT
        window = lines[index : min(index + MAX_GAP_LINES + 1, len(lines) - 1)]
        return find_table_boundary(window, self._dialect, self._expects_labels)

    def _reject_second_table(self, lines: list[str], start: int, first_line: int) -> list[BadRow]:
        return [
            make_malformed_row("line", first_line + index, lines[index], "belongs to another table")
            for index in range(start, len(lines) if self._is_live else 0)
            if lines[index].strip()
        ]

    def _skip_subtotal(self, fields: list[str], lines: list[str], index: int, first_line: int) -> bool:
        """Return True if the row at `lines[index]` is a subtotal. Only the first is logged."""
        if not (self._footer and re.search(SUBTOTAL_PATTERN, text := lines[index])):
            return False
        earlier_lines = (lines[earlier] for earlier in reversed(range(index)))
        previous_line = next(filter(str.strip, earlier_lines), self.state.get("last_line", ""))
        cells, previous_cells = (
            [field.strip() for field in fields],
            split_line(previous_line, self._separator),
        )
        is_subtotal = is_subtotal_row(cells, previous_cells, self._label_indices)
        if is_subtotal and not self._has_logged_subtotal:
            self._has_logged_subtotal = True
            logger.warning(
                "skipped line %d and any later subtotals: %s", first_line + index, format_value(text)
            )
        return is_subtotal

    def _parse_record(self, lines: list[str], start: int) -> CsvRecord:
        """Parse the record at `lines[start]`. The last item of `lines` is the empty text after the final newline."""
        needs_more_lines = False

        def iter_record_lines() -> Iterator[str]:
            nonlocal needs_more_lines
            stop = min(start + MAX_QUOTED_LINES, len(lines) - 1)
            quote_line_count = 0
            for index in range(start, stop):
                yield lines[index].rstrip(" ") + "\n"
                quote_line_count += '"' in lines[index].replace('""', "")
                if (
                    quote_line_count > self._field_count
                ):  # too many cells; continuing would take quadratic time
                    return
            needs_more_lines = stop < start + MAX_QUOTED_LINES

        reader = csv.reader(
            iter_record_lines(), delimiter=self._separator, skipinitialspace=True, strict=True
        )
        try:
            fields = next(reader)
        except csv.Error:
            is_too_long = reader.line_num == 1 and len(lines[start]) > csv.field_size_limit()
            error = "has too long a cell" if is_too_long else "has a quote that does not close its cell"
            return CsvRecord([], 0 if needs_more_lines else 1, error)
        if not any(map(str.strip, fields)) and not (self._separator == NO_SEPARATOR and '"' in lines[start]):
            return CsvRecord([], reader.line_num)
        if not self._min_field_count <= len(fields) <= self._field_count:
            noun = "field" if len(fields) == 1 else "fields"
            return CsvRecord([], 1, f"has {len(fields)} {noun} where the header has {self._min_field_count}")
        return CsvRecord(fields, reader.line_num)

    def _merge_rows(
        self, block: bytes, is_regular: Mask, rows: dict[int, list[str]], first_line: int
    ) -> tuple[pl.DataFrame, LineNumbers]:
        """Parse the regular lines, and merge them with the irregular `rows` in line order."""
        field_indices = sorted(set(self._field_indices.values()))
        table = pl.DataFrame(
            [
                pl.Series(str(index), [row[index] for row in rows.values()], pl.String)
                for index in field_indices
            ]
        )
        indices = np.fromiter(rows, np.int64, len(rows))
        if is_regular.any():
            if not is_regular.all():
                data = np.frombuffer(block, np.uint8)
                line_lengths = np.diff(np.flatnonzero(data == ord("\n")), prepend=-1)
                block = data[np.repeat(is_regular, line_lengths)].tobytes()
            table = pl.concat([self._read_csv(block, set(field_indices)), table])
            indices = np.append(np.flatnonzero(is_regular), indices)
            if rows:
                order = np.argsort(indices, kind="stable")
                table, indices = table[order], indices[order]
        return table, indices + first_line


def _log_total(line_number: int, text: str) -> None:
    logger.warning("skipped line %d, which totals the rows above it: %s", line_number, format_value(text))
