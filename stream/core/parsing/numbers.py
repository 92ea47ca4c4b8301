"""Parsers for columns of numbers, durations and flags."""

import re
from typing import cast

import polars as pl

from stream.core.parsing.column import (
    MISSING_MARKERS,
    CellError,
    InferredFormat,
    ParsedColumn,
    RowErrors,
    collect_parse_errors,
    collect_row_errors,
    mask_rows,
    resolve_ambiguity,
)
from stream.core.values import BOOLEAN_WORDS

OTHER_DECIMAL = {".": ",", ",": "."}
DECIMAL_NAMES = {".": "point", ",": "comma"}
GROUP_SEPARATORS = " '\u2019\u00a0\u202f\u2009"
"""Thousands separators that are valid with either decimal mark."""

PRICE_PATTERN = r"^\s*[-+\u2212]?\p{Sc}\s*-?\d|\d\s*\p{Sc}\s*$"

SUBSECOND_EXPONENTS = {"ns": "e-9", "us": "e-6", "\u00b5s": "e-6", "\u03bcs": "e-6", "ms": "e-3"}
"""Appending an exponent to the text gives the nearest float, which dividing by a power of ten may not."""

SECONDS_BY_SUFFIX = {
    suffix: seconds
    for suffixes, seconds in [
        ("s sec secs second seconds", 1.0),
        ("min mins minute minutes", 60.0),
        ("h hr hrs hour hours", 3600.0),
        ("d day days", 86400.0),
        ("week weeks", 604800.0),
    ]
    for suffix in suffixes.split()
}
"""`m` alone is absent, since it may mean metres or millions."""

DURATION_UNITS = "|".join([*SUBSECOND_EXPONENTS, *SECONDS_BY_SUFFIX])
COMPOUND_DURATIONS = (
    r"^([0-9]+)h ?([0-9]+)m(?: ?([0-9]+(?:\.[0-9]+)?)s)?$",
    r"^()([0-9]+)m ?([0-9]+(?:\.[0-9]+)?)s$",
    r"^([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)$",
)
"""1h30m, 1m30.5s and 1:30:00. The groups are hours, minutes and seconds."""

DURATION_PATTERN = rf"\d\s*(?:{DURATION_UNITS})\s*$|\dh ?\d+m\s*$|\d:\d\d:\d"

SUFFIX_CHARACTER = "[%:a-z]"
"""A cheap test that every percentage and duration passes."""

NOT_A_FLAG = "is not 0/1, true/false or yes/no"

UNITLESS: InferredFormat = {"duration": False, "currency": None}
"""The format for cells that are parsed independently, where nothing could check that they share one unit."""


def cast_to_float(cells: pl.Series) -> pl.Series:
    """Cast typed cells or unformatted text to Float64. NaN, which is pandas' missing value, becomes null."""
    values = cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64, strict=False)
    total = values.sum()
    return values if total == total else values.fill_nan(None)


def durations_to_seconds(durations: pl.Series) -> pl.Series:
    """Divide in NumPy: Polars multiplies by the reciprocal, which can miss the nearest float."""
    ticks_per_second = {"ms": 1e3, "us": 1e6, "ns": 1e9}[cast(pl.Duration, durations.dtype).time_unit]
    return pl.Series(durations.to_physical().to_numpy() / ticks_per_second, nan_to_null=True)


def _parse_plain(text: pl.Series, decimal: str) -> pl.Series:
    if decimal == ",":
        text = mask_rows(text, text.str.contains(".", literal=True)).str.replace(",", ".", literal=True)
    return cast_to_float(text)


def _parse_formatted(text: pl.Series, decimal: str) -> pl.Series:
    """Parse numbers that may have padding, thousands separators, a percent sign or a unit of time."""
    values = _parse_plain(text, decimal)
    if values.null_count() == text.null_count():
        return values
    rows = (values.is_null() & text.is_not_null()).arg_true()
    stripped = text.gather(rows).str.strip_chars().str.replace("\u2212", "-", literal=True)
    parse = _parse_with_suffix if stripped.str.contains(SUFFIX_CHARACTER).any() else _parse_grouped
    return values.scatter(rows, parse(stripped, decimal))


def _parse_grouped(text: pl.Series, decimal: str, exponents: pl.Series | None = None) -> pl.Series:
    group = f"[{OTHER_DECIMAL[decimal]}{GROUP_SEPARATORS}]"
    # The Indian system has groups of two before the last group: 12,34,567.
    is_grouped = text.str.contains(
        rf"^[+-]?[1-9](\d?\d?({group}\d{{3}})*|\d?({group}\d\d)+){group}\d{{3}}([{decimal}]\d*)?$"
    )
    text = text.str.replace_all(group, "").zip_with(is_grouped, text)
    return _parse_plain(text if exponents is None else text + exponents, decimal)


def _parse_with_suffix(text: pl.Series, decimal: str) -> pl.Series:
    suffixes = text.str.extract(rf"[\d\s](%|{DURATION_UNITS})$").fill_null("")
    exponents = suffixes.replace_strict({"%": "e-2", **SUBSECOND_EXPONENTS}, default="")
    values = _parse_grouped(text.str.strip_suffix(suffixes).str.strip_chars_end(), decimal, exponents)
    values *= suffixes.replace_strict(SECONDS_BY_SUFFIX, default=1.0)
    for pattern in COMPOUND_DURATIONS if text.str.contains(r"\d[hm:] ?\d").any() else ():
        hours, minutes, seconds = map(cast_to_float, text.str.extract_groups(pattern).struct.unnest())
        values = values.fill_null(3600.0 * hours.fill_null(0.0) + 60.0 * minutes + seconds.fill_null(0.0))
    return values


class NumberParser:
    """Parses the cells of one column as floats. Durations become seconds.

    Args:
        inferred: The column's decimal mark, its currency and whether it holds durations. Updated in place.
        decimal: The decimal mark, if the user has given it.
        look_ahead: Whether a row that determines the decimal mark also applies to earlier rows.
        is_count: Whether the values must be integers, which can determine the decimal mark.
    """

    def __init__(
        self, inferred: InferredFormat, decimal: str | None, look_ahead: bool, is_count: bool = False
    ) -> None:
        self._inferred = inferred
        self._decimal = decimal
        self._look_ahead = look_ahead
        self._is_count = is_count

    def parse(self, cells: pl.Series, default_decimal: str | None) -> ParsedColumn:
        """Parse `cells`. `default_decimal` is None for formats with native numbers, where none is inferred."""
        if isinstance(cells.dtype, pl.Duration):
            return ParsedColumn(durations_to_seconds(cells), {})
        if (values := self._parse_unformatted(cells, default_decimal)) is not None:
            return self._enforce_unit_kind(ParsedColumn(values, {}), None)
        parsed = self._parse_text(cells, default_decimal)
        may_have_units = cells.str.contains(SUFFIX_CHARACTER).any()
        return self._enforce_unit_kind(
            parsed, cells.str.contains(DURATION_PATTERN) if may_have_units else None
        )

    def _parse_unformatted(self, cells: pl.Series, default_decimal: str | None) -> pl.Series | None:
        """The fast path: return None unless one cast parses every cell."""
        if cells.dtype != pl.String:
            return cast_to_float(cells)
        decimal = self._decimal or self._inferred.get("mark")
        if decimal == "." or not (decimal or default_decimal):
            values = cast_to_float(cells)
        elif not decimal:
            values = cells.cast(pl.Int64, strict=False).cast(pl.Float64)
        else:
            return None
        return values if values.null_count() == cells.null_count() else None

    def _parse_text(self, text: pl.Series, default_decimal: str | None) -> ParsedColumn:
        decimal = self._decimal or self._inferred.get("mark")
        text = self._strip_currency(text)
        ambiguities: RowErrors = {}
        if decimal:
            values = _parse_formatted(text, decimal)
        elif default_decimal:
            values, ambiguities = self._infer_decimal(text, default_decimal)
        else:
            values = _parse_formatted(mask_rows(text, text.str.contains(",", literal=True)), ".")
        errors = collect_parse_errors(text, values, CellError("is not a number"))
        if errors:
            decimal = decimal or self._inferred.get("mark", ".")
            rows = pl.Series(list(errors))
            failed = text.gather(rows)
            cause = f"is not a number with a decimal {DECIMAL_NAMES[decimal]}"
            fits_other = _parse_formatted(failed, OTHER_DECIMAL[decimal]).is_not_null()
            errors |= dict.fromkeys(
                rows.filter(fits_other), CellError(cause, "--decimal names the column's mark")
            )
            if currency := self._inferred.get("currency"):
                error = CellError(f"is not in the column's currency, {currency}")
                errors |= dict.fromkeys(rows.filter(failed.str.contains(PRICE_PATTERN)), error)
        return ParsedColumn(values, errors | ambiguities)

    def _strip_currency(self, text: pl.Series) -> pl.Series:
        """Strip only the column's first currency symbol, since amounts in two currencies cannot be pooled."""
        if not (is_price := text.str.contains(PRICE_PATTERN).fill_null(False)).any():
            return text
        first_symbol = text.filter(is_price).head(1).str.extract(r"(\p{Sc})")[0]
        symbol = self._inferred.setdefault("currency", first_symbol)
        return text.str.replace(rf"\s*[{symbol}]\s*", "").zip_with(is_price, text) if symbol else text

    def _infer_decimal(self, text: pl.Series, default: str) -> ParsedColumn:
        other = OTHER_DECIMAL[default]
        candidates = {decimal: _parse_formatted(text, decimal) for decimal in (default, other)}
        favors_default = text.str.contains(default, literal=True)
        if self._is_count:
            # 12.100 read as 12.1 is not a count, and a file with decimal commas is not separated by commas.
            favors_default |= (candidates[other] % 1 != 0) | (default == ".")
        decimal, ambiguous = resolve_ambiguity(candidates, self._look_ahead, favors_default)
        if decimal:
            self._inferred["mark"] = decimal
        error = CellError(
            "could have a decimal mark or a thousands separator",
            "give --decimal . or --decimal ,",
            is_ambiguous=True,
        )
        values = mask_rows(candidates[decimal or default], ambiguous)
        return ParsedColumn(values, collect_row_errors(ambiguous, error))

    def _enforce_unit_kind(self, parsed: ParsedColumn, has_unit: pl.Series | None) -> ParsedColumn:
        """A column holds either durations or plain numbers: 850 beside "1.2 s" has an unknown unit. 0 fits both."""
        values, errors = parsed
        if has_unit is None:
            if "duration" not in self._inferred and len(values) and values[0]:
                self._inferred["duration"] = False
            if self._inferred.get("duration") is False:
                return parsed
            has_unit = pl.repeat(False, len(values), eager=True)
        is_duration, is_plain = has_unit & values.is_not_null(), ~has_unit & (values != 0.0)
        if "duration" not in self._inferred:
            if not (is_decisive := is_duration | is_plain).any():
                return parsed
            self._inferred["duration"] = is_duration[is_decisive.arg_true()[0]]
        if self._inferred["duration"]:
            mismatch, error = is_plain, CellError("has no unit, but earlier values are durations")
        else:
            mismatch, error = is_duration, CellError("is a duration, where a plain number is expected")
        return ParsedColumn(mask_rows(values, mismatch), errors | collect_row_errors(mismatch, error))


def parse_flags(
    cells: pl.Series, numbers: NumberParser, default_decimal: str | None, hint: str = ""
) -> ParsedColumn:
    """Parse numbers that may be written as true/false or yes/no."""
    if cells.dtype == pl.String and cells.cast(pl.Float64, strict=False).null_count() > cells.null_count():
        digits = {word: str(int(number)) for word, number in BOOLEAN_WORDS.items()}
        cells = cells.str.strip_chars().str.to_lowercase().replace(digits)
    values, errors = numbers.parse(cells, default_decimal)
    if errors and (~values.is_in([0.0, 1.0])).sum() > values.count() / 2:
        return ParsedColumn(values, errors)  # a comparison without a model reads any numbers as well as flags
    flag_error = CellError(NOT_A_FLAG, hint)
    return ParsedColumn(
        values, {row: error if error.is_ambiguous else flag_error for row, error in errors.items()}
    )


def parse_booleans(cells: pl.Series, numbers: NumberParser, default_decimal: str | None) -> ParsedColumn:
    values, errors = parse_flags(cells, numbers, default_decimal)
    is_other = (values != 0) & (values != 1)
    return ParsedColumn(values == 1, errors | collect_row_errors(is_other, CellError(NOT_A_FLAG)))


def parse_success_labels(success: str | None) -> set[str]:
    """Return the option's whole text and each of its comma-separated labels, in lower case."""
    if success is None:
        return set()
    return {success.strip().lower(), *filter(None, (part.strip().lower() for part in success.split(",")))}


def parse_successes(cells: pl.Series, success: str) -> ParsedColumn:
    """Map the labels in `success` to 1 and other labels to 0, ignoring case. 5xx matches 500 to 599."""
    if cells.dtype.is_float():
        cells = cast_to_float(cells)
    cells = cells.cast(pl.String)
    # A column of labels has few distinct ones, so only those are normalized.
    normalized = {cell: cell.strip().lower() for cell in cells.unique().to_list() if cell is not None}
    # pandas converts an integer column with missing values to floats, so 200 is written as 200.0.
    labels = {label.removesuffix(".0") for label in parse_success_labels(success)}
    labels |= {f"{label[0]}{n:02}" for label in labels if re.fullmatch(r"\dxx", label) for n in range(100)}
    successes = [cell for cell, text in normalized.items() if text.removesuffix(".0") in labels]
    missing_markers = set(MISSING_MARKERS) - labels
    missing = [cell for cell, text in normalized.items() if text in missing_markers]
    flags = cells.is_in(successes).cast(pl.Float64)
    return ParsedColumn(mask_rows(flags, cells.is_in(missing)) if missing else flags, {})
