"""Parses columns of timestamps: UTC datetimes, or relative seconds if the numbers are too small for Unix time."""

import re
from datetime import UTC, datetime

import numpy as np
import polars as pl

from stream.core.errors import UsageError
from stream.core.parsing.column import (
    CellError,
    InferredFormat,
    ParsedColumn,
    RowErrors,
    collect_parse_errors,
    collect_row_errors,
    is_missing,
    mask_rows,
    resolve_ambiguity,
)
from stream.core.parsing.date_formats import DateFormat, infer_date_format
from stream.core.parsing.numbers import NumberParser, durations_to_seconds
from stream.core.timestamps import MIN_UNIX_SECONDS, UNIX_TIME_UNITS, parse_timestamp
from stream.core.values import format_value

TIMESTAMP_DTYPE = pl.Datetime("us", "UTC")
MIN_MICROSECONDS, MAX_MICROSECONDS = (
    datetime(year, 1, 1, tzinfo=UTC).timestamp() * 1e6 for year in (1000, 9999)
)
EXCEL_EPOCH_DAYS = 25569
EXCEL_DAY_RANGE = (40179, 49310)
"""2010 to 2034."""

NUMBER_PATTERN = r"^[+-]?([\d,]*\.?\d*|[\d.]*,\d*|\d{1,3}(\.\d{3})+)([eE][+-]?\d+)?$"

_MONTH, _DAY = "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
COMPACT_DATE = rf"^(19|20)\d\d{_MONTH}{_DAY}(\d{{4}}|\d{{6}})?$"
"""Text such as 20240131 or 202401311500, which is read as a date although it is also a number."""

_YEAR, _HOUR, _MINUTE = r"(19|20)\d\d", r"([01]\d|2[0-3])", r"[0-5]\d"
NUMERIC_DATE_PATTERNS = {
    "%Y%m": f"{_YEAR}{_MONTH}",
    "%Y%m%d": f"{_YEAR}{_MONTH}{_DAY}",
    "%Y%m%d%H": rf"(199|20\d)\d{_MONTH}{_DAY}\d\d",
    "%Y%m%d%H%M": rf"{_YEAR}{_MONTH}{_DAY}\d{{4}}",
    "%Y%m%d%H%M%S": rf"{_YEAR}{_MONTH}{_DAY}\d{{6}}",
    "%Y%m%d%H%M%S%3f": rf"{_YEAR}{_MONTH}{_DAY}\d{{9}}",
    "%y%m%d": rf"2\d{_MONTH}{_DAY}",
    "%y%m%d%H%M": rf"2\d{_MONTH}{_DAY}{_HOUR}{_MINUTE}",
    "%y%m%d%H%M%S": rf"[12]\d{_MONTH}{_DAY}{_HOUR}{_MINUTE}{_MINUTE}",
    "%d%m%Y": rf"(0?[1-9]|[12]\d|3[01]){_MONTH}20[0-3]\d",
    "%m%d%Y": rf"(0?[1-9]|1[0-2]){_DAY}20[0-3]\d",
}
"""Numbers that may be dates, by format. 2025031821 is both 21:00 on 18 March 2025 and a Unix time in 2034."""

POSSIBLE_DATE = f"^({'|'.join(NUMERIC_DATE_PATTERNS.values())})$"

UNPARSABLE_TIME = CellError(
    "is not a recognized date or time", "--date-order or --time-format gives its format"
)


def convert_to_utc(times: pl.Series, timezone: str) -> pl.Series:
    """Cast dates or datetimes to `TIMESTAMP_DTYPE`. Naive ones are interpreted in `timezone`."""
    if getattr(times.dtype, "time_zone", None) or timezone == "UTC":
        return times if times.dtype == TIMESTAMP_DTYPE else times.cast(TIMESTAMP_DTYPE)
    naive = times.cast(pl.Datetime("us"))
    aware = naive.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
    timestamps = aware.cast(TIMESTAMP_DTYPE)
    if timestamps.null_count() > naive.null_count():  # in the hour that daylight saving skips
        rows = (timestamps.is_null() & naive.is_not_null()).arg_true()
        skipped = [parse_timestamp(time, timezone) for time in naive.gather(rows)]
        timestamps.scatter(rows, pl.Series(skipped, dtype=TIMESTAMP_DTYPE))
    return timestamps


def _parse_unix_times(numbers: pl.Series) -> pl.Series:
    """Convert the numbers that are in the range of Unix times. The others become null."""
    values = numbers.to_numpy()
    limits, ticks_per_second = np.array(UNIX_TIME_UNITS).T
    is_unix = (values >= MIN_UNIX_SECONDS) & (values < limits[-1])
    values = np.where(is_unix, values, 0.0)
    seconds = values / ticks_per_second[np.searchsorted(limits, values, side="right")]
    whole = np.floor(seconds)
    microseconds = whole.astype(np.int64) * 1_000_000 + np.rint((seconds - whole) * 1e6).astype(np.int64)
    return mask_rows(pl.Series(microseconds).cast(TIMESTAMP_DTYPE), pl.Series(~is_unix))


def _to_text(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.strip_chars().str.strip_suffix(".0" * cells.dtype.is_float())


def join_time_parts(parts: list[pl.Series]) -> pl.Series:
    """Join columns such as a date and an hour with spaces. A row with a missing part becomes null."""
    texts = [mask_rows(text, is_missing(text)) for text in map(_to_text, parts)]
    joined = texts[0].str.replace(r"[T ]00:00:00(\.0+)?$", "")  # a date that is stored as a datetime
    for text in texts[1:]:
        joined = joined + " " + text
    return joined


class TimestampParser:
    """Parses the cells of one time column.

    Args:
        inferred: The column's date order, and whether it holds relative seconds. Updated in place.
        timezone: The zone of timestamps that have none.
        look_ahead: Whether a row that resolves an ambiguity also applies to earlier rows.
        date_order: The input option of that name, as are `time_format` and `decimal`.
    """

    def __init__(
        self,
        inferred: InferredFormat,
        timezone: str,
        look_ahead: bool = False,
        date_order: str | None = None,
        time_format: str | None = None,
        decimal: str | None = None,
    ) -> None:
        self._inferred = inferred
        self._timezone = timezone
        self._look_ahead = look_ahead
        self._date_order = date_order
        self._time_format = time_format
        self._numbers = NumberParser(inferred, decimal, look_ahead)
        self._has_local_times = False

    def parse(self, cells: pl.Series, default_decimal: str | None) -> ParsedColumn:
        if isinstance(cells.dtype, pl.Datetime | pl.Date):
            return self._enforce_time_kind(self._localize_times(cells), None, {})
        if isinstance(cells.dtype, pl.Duration):
            return self._parse_numbers(durations_to_seconds(cells), {})
        if self._time_format and "%" in self._time_format:
            return self._parse_user_format(_to_text(cells), self._time_format)
        if self._time_format:
            return self._parse_numbers(*self._numbers.parse(cells, default_decimal))
        if cells.dtype != pl.String:
            return self._parse_numbers(*self._parse_unambiguous_numbers(cells, None))
        return self._parse_text(cells, default_decimal)

    def parse_joined(self, text: pl.Series) -> ParsedColumn:
        """Parse the result of `join_time_parts`: a date or a year, month and day, and then a time or an hour."""
        if self._time_format:
            return self.parse(text, None)
        for pattern, replacement in (
            (r"^(\d{4}) (\d\d?) (\d\d?)\b", "$1-$2-$3"),
            (r"^(.{6,}?) (\d\d?) (\d\d?) (\d\d?(?:\.\d+)?)$", "$1 $2:0$3:0$4"),
            (r"^(.{6,}?) (\d\d?) (\d\d?)$", "$1 $2:0$3"),
            (r"^(.{6,}?) (\d\d?)(?:\.0)?( ?[AaPp][Mm])?$", "$1 $2:00$3"),
        ):
            text = text.str.replace(pattern, replacement)
        text = text.str.replace_all(r":0(\d\d)", ":$1")
        # Hours that are numbered 1 to 24 end at 24:00, which strptime does not accept.
        end_of_day = r" 24:00(:00)?$"
        is_end_of_day = text.str.contains(end_of_day)
        text = text.str.replace(end_of_day, " 23:59:59")
        timestamps, errors = self._parse_dates(text)
        seconds = is_end_of_day.cast(pl.Int64) * 1_000_000
        return self._enforce_time_kind(timestamps + seconds.cast(pl.Duration("us")), None, errors)

    def _parse_user_format(self, text: pl.Series, time_format: str) -> ParsedColumn:
        pattern, padded = time_format.replace(".%f", "%.f"), text  # in Polars, .%f would count nanoseconds
        if re.search("%[-_0]?[HIkl]", pattern) and not re.search("%[-_0]?M", pattern):
            pattern, padded = pattern + " %M", text + " 00"  # Polars requires minutes with an hour
        if re.search("%[-_0]?[UVW]", pattern) and not re.search("%[-_0]?[uwaAdej]", pattern):
            pattern, padded = (
                pattern + " %w",
                padded + (" 0" if "U" in pattern else " 1"),
            )  # the week's first day
        timestamps = self._parse_format(padded, DateFormat(pattern), "dmy")
        if re.search("%[-_0]?[YyGgFDxcvs+]", pattern):
            error = CellError(f"does not match the time format {format_value(time_format)}")
        else:
            error = CellError(
                f"cannot be dated, since the time format {format_value(time_format)} has no year"
            )
        return ParsedColumn(timestamps, collect_parse_errors(text, timestamps, error))

    def _parse_unambiguous_numbers(self, cells: pl.Series, default_decimal: str | None) -> ParsedColumn:
        """Parse numbers, but reject those that could be dates until the column has had one that cannot be."""
        numbers, errors = self._numbers.parse(cells, default_decimal)
        if not self._inferred.get("clock") and len(numbers) and (first := numbers[0]) is not None:
            is_excel_day = EXCEL_DAY_RANGE[0] <= first <= EXCEL_DAY_RANGE[1]
            if not (is_excel_day or re.match(POSSIBLE_DATE, f"{first:.0f}")):
                self._inferred["clock"] = "seconds"
        if self._inferred.get("clock") or numbers.null_count() == len(numbers):
            return ParsedColumn(numbers, errors)
        digits = mask_rows(numbers, numbers % 1.0 != 0.0).cast(pl.Int64, strict=False).cast(pl.String)
        is_compact = digits.str.contains(POSSIBLE_DATE).fill_null(False)
        is_excel = numbers.is_between(*EXCEL_DAY_RANGE) & bool(default_decimal)
        candidates = {"seconds": numbers, "date": -mask_rows(numbers, ~(is_compact | is_excel))}
        self._inferred["clock"], ambiguous = resolve_ambiguity(candidates, self._look_ahead)
        hint = "give --time-format number or --time-format "
        excel_error = CellError("could be seconds or an Excel date", hint + "excel", is_ambiguous=True)
        errors |= collect_row_errors(ambiguous & is_excel, excel_error)
        if (ambiguous & is_compact).any():
            # The format that matches the most rows is assigned last.
            matches = {
                time_format: ambiguous & digits.str.contains(f"^{pattern}$")
                for time_format, pattern in reversed(NUMERIC_DATE_PATTERNS.items())
            }
            for time_format, is_match in sorted(matches.items(), key=lambda item: item[1].sum()):
                unit = "Unix time" if "%H" in time_format else "seconds"
                error = CellError(
                    f"could be {unit} or a date written as {time_format}", hint + time_format, True
                )
                errors |= collect_row_errors(is_match, error)
        return ParsedColumn(mask_rows(numbers, ambiguous), errors)

    def _parse_text(self, cells: pl.Series, default_decimal: str | None) -> ParsedColumn:
        """Try the format of the first cell on the whole column, and fall back to a format for each cell."""
        first = (cells[0] or "") if len(cells) else ""
        if default_decimal and "compact" not in self._inferred:
            with_digits = cells.filter(cells.str.contains(r"\d")).head(1)
            if len(with_digits):
                self._inferred["compact"] = bool(re.match(COMPACT_DATE, with_digits[0].strip()))
        is_compact = self._inferred.get("compact", False)
        order = self._date_order or self._inferred.get("order")
        if not is_compact and re.match(NUMBER_PATTERN, first):
            is_numeric = cells.cast(pl.Float64, strict=False).null_count() == cells.null_count()
            if is_numeric and (default_decimal or not cells.str.contains(COMPACT_DATE).any()):
                return self._parse_numbers(*self._parse_unambiguous_numbers(cells, default_decimal))
        elif (form := infer_date_format(first, self._date_order)) and (order or not form.is_ambiguous):
            for pattern in dict.fromkeys((form.exact_pattern, form.pattern)):
                timestamps = self._parse_format(
                    cells, DateFormat(str(pattern), form.has_zone), order or "dmy"
                )
                if timestamps.null_count() == cells.null_count():
                    return self._enforce_time_kind(timestamps, None, {})
        text = cells.str.strip_chars().str.strip_chars("[]")
        is_number = text.str.contains(NUMBER_PATTERN) & (not is_compact)
        if not default_decimal:  # a format with native numbers would not quote one
            is_number &= ~text.str.contains(COMPACT_DATE)
        numbers, errors = self._parse_unambiguous_numbers(mask_rows(text, ~is_number), default_decimal)
        dates, date_errors = self._parse_dates(mask_rows(text, is_number))
        return self._parse_numbers(numbers, errors | date_errors, dates)

    def _parse_numbers(
        self, numbers: pl.Series, errors: RowErrors, dates: pl.Series | None = None
    ) -> ParsedColumn:
        """Convert numbers to timestamps. `dates` holds the rows that were not numbers."""
        if self._time_format == "excel":
            days = mask_rows(numbers, (numbers < 0) | (numbers > 2e6)) - EXCEL_EPOCH_DAYS
            naive = (days * 86_400_000).round().cast(pl.Int64).cast(pl.Datetime("ms"))
            errors |= collect_row_errors(
                days.is_null() & numbers.is_not_null(), CellError("is not an Excel date")
            )
            return ParsedColumn(self._localize_times(naive), errors)
        timestamps = _parse_unix_times(numbers)
        seconds = None
        if timestamps.null_count() > numbers.null_count():
            is_relative = numbers.abs() < MIN_UNIX_SECONDS
            seconds = mask_rows(numbers, ~is_relative)
            error = CellError("is neither Unix time nor a plausible number of seconds")
            errors |= collect_row_errors(timestamps.is_null() & ~is_relative, error)
        return self._enforce_time_kind(
            timestamps if dates is None else timestamps.fill_null(dates), seconds, errors
        )

    def _enforce_time_kind(
        self, timestamps: pl.Series, seconds: pl.Series | None, errors: RowErrors
    ) -> ParsedColumn:
        """A column holds either absolute timestamps or relative seconds, as its first nonzero cell does.

        0 is also the Unix time of a field that was never set. So on live input, zeros alone leave the kind open.
        """
        if seconds is None:
            if self._inferred.get("seconds") is False:
                return ParsedColumn(timestamps, errors)
            seconds = pl.Series(dtype=pl.Float64).clear(len(timestamps))
        if "seconds" not in self._inferred:
            if len(nonzero_rows := (timestamps.is_not_null() | (seconds != 0.0)).arg_true()):
                self._inferred["seconds"] = seconds[nonzero_rows[0]] is not None
            elif self._look_ahead and seconds.count():
                self._inferred["seconds"] = True
        if self._inferred.get("seconds", seconds.count()):
            error = CellError("is a date or Unix time, but earlier times are plain seconds")
            return ParsedColumn(seconds, errors | collect_row_errors(timestamps.is_not_null(), error))
        error = CellError("is a plain number, but the other times are dates or Unix times")
        return ParsedColumn(timestamps, errors | collect_row_errors(seconds.is_not_null(), error))

    def _parse_dates(self, text: pl.Series) -> ParsedColumn:
        order = self._date_order or self._inferred.get("order")
        timestamps, depends_on_order = self._parse_mixed_formats(text, order or "dmy")
        ambiguities: RowErrors = {}
        if depends_on_order and not order:
            candidates = {"dmy": timestamps, "mdy": self._parse_mixed_formats(text, "mdy")[0]}
            order, ambiguous = resolve_ambiguity(candidates, self._look_ahead)
            if order:
                self._inferred["order"] = order
            timestamps = mask_rows(candidates[order or "dmy"], ambiguous)
            hint = "give --date-order dmy or --date-order mdy"
            error = CellError("could be day first or month first", hint, is_ambiguous=True)
            ambiguities = collect_row_errors(ambiguous, error)
        return ParsedColumn(timestamps, collect_parse_errors(text, timestamps, UNPARSABLE_TIME) | ambiguities)

    def _parse_mixed_formats(self, text: pl.Series, order: str) -> tuple[pl.Series, bool]:
        """Parse each cell in its own format. Also return whether any format depends on `order`."""
        timestamps = pl.Series(dtype=TIMESTAMP_DTYPE).clear(len(text))
        tried: set[DateFormat] = set()
        for first_only in (True, True, False):  # the first two formats usually leave few cells to inspect
            rows = (timestamps.is_null() & text.is_not_null()).arg_true()
            unparsed = text.gather(rows)
            if first_only:
                samples = unparsed.head(1)
            else:
                samples = unparsed.filter(unparsed.str.replace_all(r"\d", "0").is_first_distinct())
            for sample in samples:
                if (form := infer_date_format(sample, self._date_order)) and form not in tried:
                    tried.add(form)
                    parsed = self._parse_format(unparsed, form, order)
                    timestamps.scatter(rows, timestamps.gather(rows).fill_null(parsed))
        return timestamps, any(form.is_ambiguous for form in tried)

    def _parse_format(self, text: pl.Series, form: DateFormat, order: str) -> pl.Series:
        # Polars' cache pays only if cells repeat, as in a busy log with a resolution of one second.
        has_repeats = len(text) > 1000 and text.head(1000).n_unique() < 500
        try:
            times = text.str.to_datetime(
                form.get_pattern(order), time_unit="us", strict=False, cache=has_repeats
            )
        except pl.exceptions.PolarsError as error:
            reason = str(error).splitlines()[0]
            raise UsageError(f"time format {format_value(form.pattern)} cannot be used: {reason}") from None
        microseconds = times.to_physical()
        low, high = microseconds.min(), microseconds.max()
        if (
            isinstance(low, int)
            and isinstance(high, int)
            and not MIN_MICROSECONDS <= low <= high < MAX_MICROSECONDS
        ):
            # %Y also matches the 24 of 01/02/24.
            times = mask_rows(times, ~microseconds.is_between(MIN_MICROSECONDS, MAX_MICROSECONDS))
        return convert_to_utc(times, "UTC") if form.has_zone else self._localize_times(times)

    def _localize_times(self, times: pl.Series) -> pl.Series:
        self._has_local_times |= self._timezone != "UTC" and not getattr(times.dtype, "time_zone", None)
        return convert_to_utc(times, self._timezone)

    def resolve_repeated_hour(self, timestamps: pl.Series, errors: RowErrors) -> ParsedColumn:
        """Correct the result of parsing rows that are in order, where daylight saving repeats an hour.

        Such a local time takes its second occurrence if the previous row is nearer to that, and within an hour.
        """
        if not (self._has_local_times and timestamps.dtype == TIMESTAMP_DTYPE and timestamps.count()):
            return ParsedColumn(timestamps, errors)
        rows = timestamps.is_not_null().arg_true()
        local = timestamps.gather(rows).dt.convert_time_zone(self._timezone)
        second = local.dt.replace_time_zone(None).dt.replace_time_zone(self._timezone, ambiguous="latest")
        times, second_times = local.to_physical().to_numpy(writable=True), second.to_physical().to_numpy()
        for index in np.flatnonzero(times != second_times).tolist():
            previous = times[index - 1] if index else self._inferred.get("previous", times[0])
            if abs(second_times[index] - previous) <= min(abs(times[index] - previous), 3600e6):
                times[index] = second_times[index]
        self._inferred["previous"] = int(times[-1])
        return ParsedColumn(timestamps.clone().scatter(rows, pl.Series(times).cast(TIMESTAMP_DTYPE)), errors)
