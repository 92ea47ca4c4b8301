"""The input options and those of `replay`, from which Python keywords, flags and TOML settings derive.

To add an input option, declare it here, and give `readers.InputOptions` a field of the same name.
"""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from math import inf
from typing import Annotated, Any, BinaryIO, Literal, Protocol, TypedDict

lazy import polars as pl

from stream.core.errors import UsageError
from stream.core.options import Option
from stream.core.values import format_value, parse_label
from stream.engine.options import TableKeywords

type ColumnNames = str | int | Sequence[str | int]
"""One column, or several as a sequence or as `a,b`. An integer is the index of a matrix column."""

type ColumnData = Collection[Any]
"""An array with one item for each event, beside a source that is an array of values."""

type EventSource = str | os.PathLike[str] | BinaryIO | Iterable[Any] | ArrowStream | pl.LazyFrame
"""A path, a binary file, a table, a dict of columns, an array, or an iterable of values or dicts."""


class ArrowStream(Protocol):
    """A table that implements the Arrow PyCapsule interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_STRFTIME_PATTERN = re.compile(r"([^%]*%(\.?[369]f|\.f|[-_0#:]*[A-Za-z+%]))+[^%]*")
"""Polars panics on some incomplete directives, such as %3."""


def _parse_names(value: Any, name: str) -> tuple[str, ...]:
    parts = value.split(",") if isinstance(value, str) else value
    return tuple(str(part).strip() for part in (parts if isinstance(parts, Iterable) else [parts]))


def _parse_columns(value: Any, name: str) -> str | tuple[str, ...] | None:
    names = _parse_names(value, name)
    return names if len(names) > 1 else next(iter(names), None)


def _parse_value_columns(value: Any, name: str) -> str | tuple[str, ...] | float | None:
    return value if isinstance(value, float) else _parse_columns(value, name)


def _parse_column_or_constant(value: Any, name: str) -> str | float:
    try:
        constant = float(value)
    except TypeError, ValueError:
        return str(value)
    if not 0.0 <= constant < inf:
        raise UsageError(f"{name} must be a column or a finite, non-negative number, got {constant:g}")
    return constant


def _parse_text(value: object, name: str) -> str:
    return str(value)


def _parse_pattern(value: object, name: str) -> str:
    return str(value.pattern if isinstance(value, re.Pattern) else value)


def _make_choice_parser(*choices: str) -> Any:
    def parse_choice(value: object, name: str) -> object:
        if value not in choices:
            raise UsageError(
                f"{name} must be one of {', '.join(map(repr, choices))}, got {format_value(value)}"
            )
        return value

    return parse_choice


def _parse_time_format(value: object, name: str) -> str:
    if value not in ("number", "excel") and not _STRFTIME_PATTERN.fullmatch(str(value)):
        raise UsageError(
            f"{name} must be 'number', 'excel' or a pattern such as '%d/%m/%Y %H:%M', got {format_value(value)}"
        )
    return str(value)


def _parse_separator(value: object, name: str) -> str:
    separator = SEPARATOR_NAMES.get(str(value), str(value))
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise UsageError(f"{name} must be one ASCII character, 'tab' or 'space', got {format_value(value)}")
    return separator


def _parse_encoding(value: object, name: str) -> str:
    try:
        b"a".decode(str(value), "replace")
    except LookupError, UnicodeError:
        raise UsageError(
            f"{name} must be a text encoding such as cp1252 or utf-16, got {format_value(value)}"
        ) from None
    return str(value)


class ColumnKeywords(TypedDict, total=False):
    """The options that say which columns hold the fields of an event."""

    value: Annotated[
        ColumnNames | None,
        Option(
            "The column of values. Several columns are a vector or, for a model of single numbers, one key each.",
            "COLUMNS",
            default="the column `value`, or the only column",
            parse=_parse_value_columns,
        ),
    ]
    key: Annotated[
        ColumnNames | ColumnData | None,
        Option(
            "The column of keys, each of which has its own state. Several columns are joined with /.",
            "COLUMNS",
            parse=_parse_columns,
        ),
    ]
    labels: Annotated[
        ColumnNames | None,
        Option(
            "The columns that label each event, or one of JSON objects. Without key, they determine the key.",
            "COLUMNS",
            parse=_parse_columns,
        ),
    ]
    time: Annotated[
        ColumnNames | ColumnData | None,
        Option(
            "The column of dates, Unix times or seconds. Several columns, such as a date and an hour, are joined.",
            "COLUMNS",
            parse=_parse_columns,
        ),
    ]
    success: Annotated[
        str | int | None,
        Option(
            "The values that count as 1, such as won, 500,503 or 5xx. Others are 0.",
            "LABELS",
            parse=parse_label,
        ),
    ]
    trials: Annotated[
        str | float | ColumnData | None,
        Option(
            "The number of trials, as a column or a constant.", "COLUMN|N", parse=_parse_column_or_constant
        ),
    ]
    exposure: Annotated[
        str | float | ColumnData | None,
        Option(
            "The exposure of a count, such as live time or area, as a column or a constant.",
            "COLUMN|N",
            parse=_parse_column_or_constant,
        ),
    ]
    sd: Annotated[
        str | float | ColumnData | None,
        Option(
            "The known standard deviation, as a column or a constant.",
            "COLUMN|N",
            parse=_parse_column_or_constant,
        ),
    ]
    censored: Annotated[
        str | ColumnData | None,
        Option(
            "The column that is true where a waiting time is right-censored.", "COLUMN", parse=_parse_text
        ),
    ]
    features: Annotated[
        ColumnNames | ColumnData | None,
        Option(
            "The columns of a regression's features, or one column of lists.", "COLUMNS", parse=_parse_names
        ),
    ]
    weight: Annotated[
        str | float | ColumnData | None,
        Option(
            "The number of events that each row counts as, as a column or a constant.",
            "COLUMN|N",
            parse=_parse_column_or_constant,
        ),
    ]


class FormatKeywords(TypedDict, total=False):
    """The options that say how the input is written, where that cannot be detected."""

    input_format: Annotated[
        Literal["combined", "logfmt"] | None,
        Option(
            "Read an Apache or nginx access log (combined), or lines of key=value pairs (logfmt).",
            parse=_make_choice_parser("combined", "logfmt"),
        ),
    ]
    pattern: Annotated[
        str | re.Pattern[str] | None,
        Option(
            "A regular expression whose named groups are the columns of each line.",
            "REGEX",
            parse=_parse_pattern,
        ),
    ]
    sheet: Annotated[
        str | None,
        Option("The sheet of an .xlsx workbook.", "NAME", default="the first visible one", parse=_parse_text),
    ]
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None,
        Option(
            "The order of the fields in a date such as 01/02/03.",
            parse=_make_choice_parser("dmy", "mdy", "ymd"),
        ),
    ]
    time_format: Annotated[
        str | None,
        Option(
            "A strftime pattern, `number`, or `excel` for a count of days.",
            "FORMAT",
            parse=_parse_time_format,
        ),
    ]
    decimal: Annotated[
        str | None,
        Option("The decimal mark: a point or a comma.", "MARK", parse=_make_choice_parser(".", ",")),
    ]
    separator: Annotated[
        str | None,
        Option("The field separator: a character, `tab` or `space`.", "CHAR", parse=_parse_separator),
    ]
    encoding: Annotated[
        str | None,
        Option(
            "The text encoding, such as cp1252 or utf-16.", "NAME", default="utf-8", parse=_parse_encoding
        ),
    ]
    no_header: Annotated[
        bool | None, Option("The first row is data, and the columns are named 1, 2, 3 and so on.")
    ]


class InputKeywords(ColumnKeywords, FormatKeywords):
    """The options of every reader."""


class BadRowKeywords(TypedDict, total=False):
    skip_bad: Annotated[bool | None, Option("Count bad rows and continue, instead of stopping at the first.")]


class SelectionKeywords(TypedDict, total=False):
    """The options that select which records are output."""

    alerts_only: Annotated[bool | None, Option("Output only alerts and their resolutions.")]
    final: Annotated[bool | None, Option("Output only each key's last record.")]


class StateKeywords(TypedDict, total=False):
    """The options that continue a run from a saved state."""

    state: Annotated[
        str | os.PathLike[str] | None,
        Option("Continue from this file, if it exists, and save to it.", "FILE"),
    ]
    again: Annotated[bool | None, Option("Process the input even if the state has processed it already.")]


class SourceKeywords(TableKeywords, InputKeywords, BadRowKeywords):
    """The options of a function that reads a whole input into a model."""


class ReplayKeywords(SourceKeywords, SelectionKeywords, StateKeywords):
    """The options of `stream.replay`."""
