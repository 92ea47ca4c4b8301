"""The column parsers applied to one string, for per-event interfaces. Native values never reach this module."""

from datetime import UTC, datetime
from typing import Any

import polars as pl

from stream.core.errors import InvalidObservation
from stream.core.parsing.column import InferredFormat, ParsedColumn
from stream.core.parsing.numbers import UNITLESS, NumberParser, parse_flags
from stream.core.parsing.timestamps import TimestampParser
from stream.core.values import format_value

INDEPENDENT_CELLS: InferredFormat = UNITLESS | {"clock": "seconds"}
"""The initial format where no later row can resolve an ambiguity: a number has no unit, and is never a date."""


def parse_number_text(text: str, field: str) -> float:
    parsed = NumberParser(dict(INDEPENDENT_CELLS), None, look_ahead=False).parse(_to_column(text), None)
    return float(_get_value(parsed, text, field))


def parse_flag_text(text: str, field: str) -> float:
    numbers = NumberParser(dict(INDEPENDENT_CELLS), None, look_ahead=False)
    return float(_get_value(parse_flags(_to_column(text), numbers, None), text, field))


def parse_timestamp_text(text: str, timezone: str) -> datetime | float:
    parsed = TimestampParser(dict(INDEPENDENT_CELLS), timezone).parse(_to_column(text), None)
    time = _get_value(parsed, text, "time")
    return time.astimezone(UTC) if isinstance(time, datetime) else float(time)


def _to_column(text: str) -> pl.Series:
    return pl.Series([text.encode(errors="backslashreplace").decode()])


def _get_value(parsed: ParsedColumn, text: str, field: str) -> Any:
    if not parsed.row_errors and (value := parsed.values[0]) is not None:
        return value
    cause = parsed.row_errors[0].cause if parsed.row_errors else "is a missing value"
    raise InvalidObservation(f"{field} {format_value(text)} {cause}", field=field)
