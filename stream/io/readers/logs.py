"""Line-oriented logs: the combined access log format, logfmt, and a user's regular expression."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from stream.core.errors import UsageError
from stream.io.readers.batch import BadRow, LineNumbers, make_malformed_row
from stream.io.readers.input_options import DEFAULT_VALUE_COLUMN, InputOptions, get_group_names, match_columns
from stream.io.readers.objects import FieldTracker
from stream.io.readers.raw_columns import ParsedBlock, RawColumns

MIN_PARALLEL_LINES, MIN_PARALLEL_BYTES = 4000, 1 << 18

_QUOTED_TEXT = r'(?:[^"\\]|\\.)*'
_REQUEST_TOKEN = r'(?:[^ "\\]|\\.)*'

# At each character only one branch of these patterns can match, so the regex engine captures in a single pass.
COMBINED_PREFIX = (
    r"^(?P<client>[^ #][^ ]*) [^ ]+ [^\[]+\[(?P<time>[^\]]+)\] "
    rf'"(?P<method>{_REQUEST_TOKEN})(?: (?P<path>{_REQUEST_TOKEN})(?: {_QUOTED_TEXT})?)?" '
    r"(?P<status>[0-9]{3}) (?P<bytes>[0-9]+|-)"
)
COMBINED_SUFFIX = rf'(?:$| "(?P<referrer>{_QUOTED_TEXT})" "(?P<user_agent>{_QUOTED_TEXT})")'
COMBINED_COLUMNS = ("client", "time", "method", "path", "status", "bytes", "referrer", "user_agent")

_LOGFMT_TOKENS = rf'^(?:[^"]|"{_QUOTED_TEXT}")*'
_LOGFMT_PAIR = rf'([^\s="]+)=("{_QUOTED_TEXT}"|[^\s"]*)'
_ESCAPES = {r"\"": '"', "\\\\": "\\", r"\n": "\n", r"\r": "\r", r"\t": "\t"}


def detect_log_format(line: str) -> str | None:
    """Return the `input_format` that `line` appears to have, for error messages."""
    if re.match(COMBINED_PREFIX, line[:4096]):
        return "combined"
    pairs = re.findall(rf"(?:^|\s){_LOGFMT_PAIR}(?=\s|$)", line[:4096])
    return "logfmt" if len(pairs) > 1 else None


class LogParser:
    """Extracts columns from lines, by `options.input_format`, `options.pattern` or both.

    A line must match each that is given. The pattern's groups take precedence over the format's fields.

    Args:
        options: The input options.
        unit: What an error message calls a line.
        state: The `state` of the parser that this one continues.
    """

    def __init__(
        self, options: InputOptions, unit: str = "line", state: dict[str, Any] | None = None
    ) -> None:
        self._options, self._unit = options, unit
        self._group_names = get_group_names(options.pattern) if options.pattern else []
        self._tracker = FieldTracker(state)
        self.state = self._tracker.state
        self.unknown_field_error: UsageError | None = None
        if options.input_format == "logfmt":
            self._column_names = options.get_named_roles()
            if options.value is None:
                self._column_names["value"] = (DEFAULT_VALUE_COLUMN,)
        elif options.input_format or self._group_names or isinstance(options.value, float):
            format_columns = COMBINED_COLUMNS if options.input_format else ()
            self._column_names = options.resolve_columns(
                [*dict.fromkeys([*format_columns, *self._group_names])]
            )
        else:
            raise UsageError(r"pattern has no named group, such as (?P<value>\d+), so lines have no columns")
        self._names = list(dict.fromkeys(chain(*self._column_names.values())))

    def parse_block(self, block: bytes, first_line: int, is_final: bool, follows_rows: bool) -> ParsedBlock:
        """Parse complete lines. Blank lines, and comments that do not match, are not rows."""
        is_ascii = block.isascii()
        if not is_ascii:
            block = block.decode("utf-8-sig", errors="replace").encode()
        lines = _split_lines(block)
        raw = self._parse_lines(lines, first_line, skips_comments=True)
        raw.may_have_invalid_text = not is_ascii
        return ParsedBlock(raw, len(lines))

    def parse_messages(self, messages: Sequence[bytes]) -> RawColumns:
        """Parse each message as one line."""
        texts = [message.decode(errors="replace").rstrip("\r\n") for message in messages]
        return self._parse_lines(pl.Series(texts, dtype=pl.String), 1, skips_comments=False)

    def _parse_lines(self, lines: pl.Series, first_line: int, skips_comments: bool) -> RawColumns:
        columns, checks = self._extract_columns(lines)
        is_row = pl.repeat(True, len(lines), eager=True)
        if (
            skips_comments and self._options.input_format != "combined"
        ):  # which no blank line or comment matches
            is_row = lines.str.contains(r"^\s*[^\s#]" if self._options.input_format else r"^\s*\S")
        malformed_rows: list[BadRow] = []
        for is_match, cause in checks:
            for index in (is_row & ~is_match).arg_true():
                if not (skips_comments and lines[index].lstrip()[:1] in ("", "#")):
                    malformed_rows.append(
                        make_malformed_row(self._unit, first_line + index, lines[index], cause)
                    )
            is_row &= is_match
        line_numbers: LineNumbers = range(first_line, first_line + len(lines))
        if not is_row.all():
            columns = {name: column.filter(is_row) for name, column in columns.items()}
            line_numbers = np.flatnonzero(is_row.to_numpy()) + first_line
        return RawColumns(
            self._column_names,
            {role: [columns[name] for name in names] for role, names in self._column_names.items()},
            line_numbers,
            self._unit,
            malformed_rows,
            lambda line: lines[line - first_line],
            default_decimal=".",
            may_have_invalid_text=True,
            unknown_field_error=self.unknown_field_error,
        )

    def _extract_columns(self, lines: pl.Series) -> tuple[dict[str, pl.Series], list[tuple[pl.Series, str]]]:
        """Return the requested columns, and for each check the mask of lines that pass and the cause of failure."""
        options, checks = self._options, []
        columns: dict[str, pl.Series] = {}
        groups = {
            name: matches[0] for name in self._names if (matches := match_columns(name, self._group_names))
        }
        field_names = [name for name in self._names if name not in groups]
        if options.input_format == "combined":
            columns, is_match = _extract_combined(lines, field_names)
            checks.append((is_match, "is not in the combined log format"))
        elif options.input_format == "logfmt":
            columns = self._extract_logfmt(lines, field_names)
            checks.append((lines.str.contains(_LOGFMT_TOKENS + "$"), "has a quote that is not closed"))
        if options.pattern is not None:
            captured, is_match = _capture_groups(lines, options.pattern, groups.values())
            columns |= {name: captured[group] for name, group in groups.items()}
            checks.append((is_match, "does not match the pattern"))
        return columns, checks

    def _extract_logfmt(self, lines: pl.Series, names: list[str]) -> dict[str, pl.Series]:
        columns = {name: _extract_logfmt_field(lines, name) for name in names}
        self._tracker.mark_seen(name for name, column in columns.items() if column.count())
        keys = (key for line in lines.head(100) for key, _ in re.findall(_LOGFMT_PAIR, line[:4096]))
        self.unknown_field_error = self._tracker.find_unknown_field(names, keys)
        return columns


def _split_lines(block: bytes) -> pl.Series:
    """`read_lines` is faster on a large block, but takes one that starts with `x^` for zlib data."""
    if len(block) < MIN_PARALLEL_BYTES or block.startswith(b"x"):
        return pl.Series([block]).cast(pl.String).str.split("\n").explode().head(-1)
    return pl.read_lines(block).to_series()


def _capture_groups(
    lines: pl.Series, pattern: str, names: Iterable[str]
) -> tuple[dict[str, pl.Series], pl.Series]:
    """Return the named groups, and the mask of lines that match. A group that captured spares a second search."""
    if not (names := list(names)):
        return {}, lines.str.contains(pattern)
    groups = _extract_groups(lines, pattern)
    columns = {name: groups.struct.field(name) for name in names}
    is_match = columns[names[0]].is_not_null()
    return columns, is_match if is_match.all() else lines.str.contains(pattern)


def _extract_groups(lines: pl.Series, pattern: str) -> pl.Series:
    """Capturing dominates the cost of reading a log, and Polars runs it on one thread for each query."""
    if len(lines) < MIN_PARALLEL_LINES:
        return lines.str.extract_groups(pattern)
    slices = lines.to_frame().iter_slices(
        max(-(-len(lines) // pl.thread_pool_size()), MIN_PARALLEL_LINES // 2)
    )
    queries = [part.lazy().select(pl.first().str.extract_groups(pattern)) for part in slices]
    return pl.concat(queries).collect(engine="in-memory").to_series()


def _extract_combined(lines: pl.Series, names: list[str]) -> tuple[dict[str, pl.Series], pl.Series]:
    """The last two fields are most of a line, so they are parsed only on request. Further fields are ignored."""
    needs_suffix = not {"referrer", "user_agent"}.isdisjoint(names)
    pattern = COMBINED_PREFIX + (COMBINED_SUFFIX if needs_suffix else "(?: |$)")
    for unused_name in set(COMBINED_COLUMNS).difference(names):
        pattern = pattern.replace(f"(?P<{unused_name}>", "(?:")
    columns, is_match = _capture_groups(lines, pattern, names)
    if "bytes" in columns:
        columns["bytes"] = columns["bytes"].replace("-", "0")  # Apache's %b writes - for an empty body
    return columns, is_match


def _extract_logfmt_field(lines: pl.Series, name: str) -> pl.Series:
    """Return the first value of the key `name` on each line. Text inside a quoted value is never a key."""

    def extract_value(key: str) -> pl.Series:
        return lines.str.extract(rf'(?:^|{_LOGFMT_TOKENS}?\s){key}=("{_QUOTED_TEXT}"|[^\s"]*)')

    values = extract_value(pl.escape_regex(name))
    if values.has_nulls():
        values = values.fill_null(extract_value(f"(?i:{pl.escape_regex(name.replace(' ', '_'))})"))
    is_quoted = values.str.starts_with('"')
    if not is_quoted.any():
        return values
    return (
        values.str.strip_prefix('"')
        .str.strip_suffix('"')
        .str.replace_many(_ESCAPES)
        .zip_with(is_quoted, values)
    )
