"""Detects from the first lines of a text its format, its delimiter and where its data start."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from stream.core.errors import DataError, UsageError
from stream.core.frozen import Frozen, replace
from stream.core.parsing.date_formats import infer_date_format
from stream.core.parsing.numbers import parse_success_labels
from stream.core.values import format_value
from stream.io.readers.cell_types import is_data_cell, is_name, is_unit, is_value, split_line
from stream.io.readers.input_options import (
    DEFAULT_VALUE_COLUMN,
    InputOptions,
    make_unknown_column_error,
    match_columns,
    normalize_name,
    rejoin_comma_name,
)
from stream.io.readers.json_array import JSON_LINES_HINT
lazy from stream.io.readers.logs import detect_log_format

logger = logging.getLogger("stream")

SEPARATORS = "\t;,|"
NO_SEPARATOR = "\x1f"
"""The separator of a file with one column, in which a comma is part of the cell."""

MAX_HEADER_LINES = 10
MAX_HEADER_CHARACTERS = 1 << 20
MAX_PREAMBLE_LINES = 200


class Dialect(Frozen):
    """The structure of a text input. Source positions store it, so the field names are fixed."""

    json: bool = False
    separator: str = NO_SEPARATOR
    names: tuple[str, ...] = ("",)
    """The name of each field. The only column of a file without a header is unnamed."""

    header: str = ""
    """The header's text, for recognizing a repeated header."""


class SniffResult(NamedTuple):
    dialect: Dialect
    preamble_line_count: int
    """The number of lines before the data, including the header."""


def iter_lines(block: bytes) -> Iterator[bytes]:
    """Yield complete lines with their terminators, lazily, since sniffing needs only the first few."""
    start = 0
    for terminator in re.finditer(rb"\r\n|\r|\n", block):
        yield block[start : terminator.end()]
        start = terminator.end()


def _ends_in_quote(text: str) -> bool:
    if text.count("\n") >= MAX_HEADER_LINES or text.lstrip().startswith(("{", "[", "#")):
        return False
    return text.count('"') % 2 == 1 and bool(re.search(rf'(^|[{SEPARATORS}])"[^"]*$', text))


def _is_json(text: str) -> bool:
    if text == "{":
        raise DataError(
            "the input is one JSON object over several lines; give one object a line, or an array"
        )
    if re.match(r"\[\s*(\{|$)", text):
        raise DataError(f"the input is a JSON array, which cannot be tailed; use replay. {JSON_LINES_HINT}")
    return bool(re.match(r'\{\s*["}]|\[\s*[-+\d.eE]+\s*[,\]]', text))


class DialectSniffer:
    """Consumes lines until they determine the dialect.

    The header is the line that has all requested columns and is followed by a row, since a title may contain a
    column's name too. If no column was requested, a line with a single value means that the file has one column.
    """

    def __init__(self, options: InputOptions, value_kind: str, look_ahead: bool) -> None:
        self._options = options
        self._expects_labels = value_kind == "label" or options.success is not None
        self._success_labels = parse_success_labels(options.success)
        self._look_ahead = look_ahead
        self._separators = options.separator or SEPARATORS
        self._has_named_columns = bool(options.get_named_roles())
        self._line_count = 0
        self._open_quote_text = ""
        self._content_lines: dict[int, str] = {}  # by line number, without blank lines and comments
        self._header: SniffResult | None = None
        self._blocks: list[bytes] = []

    def feed(self, block: bytes) -> SniffResult | None:
        """Consume complete lines. Return None if more are needed."""
        self._blocks.append(block)
        lines = (line.rstrip(b"\r\n").decode(errors="replace") for line in iter_lines(block))
        return next(filter(None, map(self._sniff_line, lines)), None)

    def finish(self) -> SniffResult | None:
        """Return the most likely dialect of the lines so far, or None if they have no content."""
        if self._open_quote_text:
            text = format_value(self._open_quote_text)
            raise DataError(f"line {self._line_count}: the input ends inside a quote: {text}")
        if self._header or not self._content_lines:
            return self._header
        first_line = next(iter(self._content_lines.values()))
        if log_format := detect_log_format(first_line) and detect_log_format(self._previous_line):
            raise _make_log_format_error(log_format)
        result = self._find_widest_header()
        if result is None:
            if any(
                all(map(is_data_cell, split_line(first_line, separator))) for separator in self._separators
            ):
                raise UsageError(
                    f"the input starts with {format_value(first_line)}, not with a header; "
                    "with --no-header its columns are named 1, 2, 3 and so on"
                )
            result = self._find_single_column_header("")
        if any(result.dialect.names):
            self._options.resolve_columns(result.dialect.names)
        return result

    def _sniff_line(self, line: str) -> SniffResult | None:
        self._line_count += 1
        line, self._open_quote_text = self._open_quote_text + line.removeprefix("\ufeff"), ""
        if not self._header and not self._options.no_header and _ends_in_quote(line):
            self._open_quote_text = line + "\n"  # a spreadsheet's header cell may span several lines
            return None
        text = line.strip()
        if "\x00" in line and not self._header:
            raise DataError("the input is not UTF-8 text; if it is Windows' Unicode, give --encoding utf-16")
        if text.startswith("```") and not self._content_lines:
            raise DataError(
                f"line {self._line_count} opens a Markdown code block; remove the lines of backticks"
            )
        result = None
        if declaration := re.fullmatch(r'"?sep=([\t -~])"?[,;]*', line, re.I):
            self._separators = self._options.separator or declaration[1]
        elif text.startswith("#") and not is_data_cell(text) and not self._fits_header(line):
            self._header = self._header or self._parse_header(line) or self._parse_header(line.lstrip("# "))
        elif text.strip(SEPARATORS + ' "'):
            result = self._sniff_row(line)
            self._content_lines[self._line_count] = line
        return result or (self.finish() if self._line_count >= MAX_PREAMBLE_LINES else None)

    def _sniff_row(self, line: str) -> SniffResult | None:
        if not self._header and _is_json(line.strip()):
            return SniffResult(Dialect(json=True), next(iter(self._content_lines), self._line_count) - 1)
        if len(line) > MAX_HEADER_CHARACTERS:
            if self._header:
                return self._header
            raise DataError(
                f"line {self._line_count} is too long for a header: the limit is {MAX_HEADER_CHARACTERS:,} characters"
            )
        if self._options.no_header:
            return SniffResult(self._make_headerless_dialect(line), self._line_count - 1)
        if header := self._parse_header(line):
            self._header = header
            return None
        if self._header:
            if not self._skip_units_row(self._header.dialect, line):
                return _add_trailing_fields(self._header, line)
            self._header = SniffResult(self._header.dialect, self._line_count)
            return None
        if not self._content_lines and detect_log_format(line) == "combined":
            raise _make_log_format_error("combined")
        if not self._has_named_columns and self._is_single_value(line):
            is_first = not self._content_lines
            return (
                SniffResult(Dialect(), self._line_count - 1)
                if is_first
                else self._find_single_column_header(line)
            )
        is_logfmt = detect_log_format(line) and detect_log_format(self._previous_line)
        if not self._look_ahead and (is_logfmt or self._is_under_header(line)):
            self._content_lines[self._line_count] = line
            return self.finish()  # on live input, a wrong column name must be reported without delay
        return None

    def _skip_units_row(self, dialect: Dialect, line: str) -> bool:
        """Return True, and log it, if `line`, which follows the header, has a unit and no number or date."""
        cells = split_line(line, dialect.separator)
        key_names = {normalize_name(name) for name in self._options.get_column_names("key")}
        has_time = self._options.time is not None  # then a row without a time cannot be an event
        has_unit = any(
            (is_unit(cell) or (has_time and is_name(cell))) and normalize_name(name) not in key_names
            for name, cell in zip(dialect.names, cells, strict=False)
        )
        if self._expects_labels or not has_unit or any(map(_is_number_or_date, cells)):
            return False
        logger.info("skipped the row of units under the header: %s", format_value(line))
        return True

    def _fits_header(self, line: str) -> bool:
        """Whether a line that starts with # is a row, as `#general,5` is."""
        dialect = self._header.dialect if self._header else Dialect()
        return not line.startswith("# ") and 1 < len(dialect.names) == len(
            split_line(line, dialect.separator)
        )

    def _parse_header(self, line: str) -> SniffResult | None:
        """Return the dialect under which `line` has all requested columns, if there is one."""
        splits = [(split_line(line, separator), separator) for separator in self._separators]
        for names, separator in sorted(splits, key=lambda split: -len(split[0])):
            if all(match_columns(name, names) for name in self._get_required_columns(names)):
                dialect = Dialect(False, separator if len(names) > 1 else NO_SEPARATOR, tuple(names), line)
                return SniffResult(dialect, self._line_count)
        return None

    def _get_required_columns(self, header: list[str]) -> list[str]:
        groups = [*self._options.get_named_roles().values()]
        if self._options.value is None:
            groups.append((DEFAULT_VALUE_COLUMN,))
        return [name for names in groups for name in rejoin_comma_name(names, header)]

    def _make_headerless_dialect(self, line: str) -> Dialect:
        separators = self._options.separator or self._separators.replace(self._options.decimal or ".", "")
        separator = next((each for each in separators if len(split_line(line, each)) > 1), NO_SEPARATOR)
        return Dialect(False, separator, tuple(str(n + 1) for n in range(len(split_line(line, separator)))))

    def _is_single_value(self, line: str) -> bool:
        cell = split_line(line, NO_SEPARATOR)[0].rstrip(SEPARATORS)
        if self._expects_labels and self._content_lines:
            # Any title could be a label, so in a file the search for a better header continues.
            has_one_cell = all(not any(split_line(line, separator)[1:]) for separator in self._separators)
            return has_one_cell and not self._look_ahead and self._line_count - 1 in self._content_lines
        if "\t" in cell or not (is_data_cell(cell) or cell.lower() in self._success_labels):
            return False
        if "," not in cell or line.startswith('"'):
            return True
        if self._content_lines:  # 1,5 is two cells if the header has two names
            header = self._previous_line
            return len(split_line(header, ",")) == 1 or (", " in header and self._options.decimal == ",")
        if self._options.decimal:
            return True
        raise DataError(
            f"line {self._line_count}: {format_value(line)} could be one number or several columns; give --decimal , "
            "(or --decimal . if commas separate thousands), or --no-header and a column's number as --value"
        )

    @property
    def _previous_line(self) -> str:
        return next(reversed(self._content_lines.values()), "")

    def _is_under_header(self, line: str) -> bool:
        """Whether `line` has a value, and the previous line has a name for each of its fields."""
        splits = (
            (split_line(self._previous_line, each), split_line(line, each)) for each in self._separators
        )
        return any(
            len(names) == len(cells)
            and any(names)
            and names[-1]
            and (self._expects_labels or any(map(is_value, cells)))
            for names, cells in splits
        )

    def _find_widest_header(self) -> SniffResult | None:
        """Return the first line with the most names among those that are followed by a row of equal width."""
        lines = list(self._content_lines.items())
        candidates = [
            SniffResult(Dialect(False, separator, tuple(names), line), number)
            for (number, line), (_, next_line) in pairwise(lines if len(lines) > 1 else lines * 2)
            for separator in self._separators
            if 1 < len(names := split_line(line, separator)) == len(split_line(next_line, separator))
            and not all(map(is_data_cell, names))
        ]
        return max(
            candidates,
            key=lambda result: sum(not is_data_cell(name) for name in result.dialect.names),
            default=None,
        )

    def _find_single_column_header(self, first_row: str) -> SniffResult:
        """The header is the first line that is not a title. A title precedes a blank line, or has several words."""
        content = self._content_lines
        candidates = {number: line for number, line in content.items() if is_name(line.strip())} or content
        non_titles = (
            number
            for number, line in candidates.items()
            if number + 1 in content and (self._expects_labels or " " not in line.strip())
        )
        number = next(non_titles, max(candidates))
        line = candidates[number]
        may_be_label = (
            self._expects_labels
            and not self._has_named_columns
            and normalize_name(line) != DEFAULT_VALUE_COLUMN
        )
        line_counts = self._count_buffered_lines() if may_be_label else Counter[str]()
        if line_counts[line.strip()] > 1:
            return SniffResult(Dialect(), number - 1)  # it recurs, so it is a label
        for separator in self._separators:  # a short first row must not hide a header of several columns
            if sum(map(bool, names := split_line(line, separator))) > 1 and separator + " " not in line:
                raise make_unknown_column_error(DEFAULT_VALUE_COLUMN, names)
        failure_labels = {*map(str.lower, line_counts)} - {line.strip().lower(), "", *self._success_labels}
        if may_be_label and not (self._success_labels and failure_labels):
            logger.warning(
                "took %s for the header; if it is the first label, add --no-header", format_value(line)
            )
        separator = line[-1] if line.endswith(tuple(SEPARATORS)) else first_row[-1:]
        separator = separator if separator in tuple(SEPARATORS) else NO_SEPARATOR
        dialect = Dialect(False, separator, tuple(split_line(line, separator)), line)
        number += self._skip_units_row(dialect, content.get(number + 1, ""))
        return _add_trailing_fields(SniffResult(dialect, number), first_row)

    def _count_buffered_lines(self) -> Counter[str]:
        """Count each distinct line that has been fed, sniffed or not. From a file that is tens of thousands."""
        return Counter(map(str.strip, b"".join(self._blocks).decode("utf-8-sig", "replace").splitlines()))


def _is_number_or_date(cell: str) -> bool:
    return is_value(cell) or cell[:1].isdigit() or bool(infer_date_format(cell[:100]))


def _make_log_format_error(log_format: str) -> UsageError:
    description = "an access log" if log_format == "combined" else "a log of key=value pairs"
    return UsageError(
        f"the input has no header, and looks like {description}; give --input-format {log_format}"
    )


def _add_trailing_fields(result: SniffResult, first_row: str) -> SniffResult:
    """Some programs end each row, but not the header, with a separator."""
    dialect = result.dialect
    extra = tuple(split_line(first_row, dialect.separator)[len(dialect.names) :])
    return result if any(extra) else result._replace(dialect=replace(dialect, names=dialect.names + extra))
