"""The validated input options, and the matching of requested column names to an input's."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

import polars as pl

from stream.core.errors import UsageError
from stream.core.frozen import Frozen
from stream.core.options import parse_options, reject_unknown_options
from stream.core.values import format_value
from stream.io.options import InputKeywords

DEFAULT_VALUE_COLUMN = "value"
CONSTANT_ROLES = ("weight", "trials", "exposure", "sd")
"""The roles that accept one number for all rows in place of a column."""

ROLES = ("key", "time", "value", *CONSTANT_ROLES, "censored", "features", "labels")
"""The event fields that are read from columns."""

MAX_LISTED_COLUMNS = 50


class InputOptions(Frozen):
    """The parsed form of `InputKeywords`, which documents each field. Build it with `of`."""

    value: str | tuple[str, ...] | float | None = None
    """A float is the value of every row, for counting rows."""

    key: str | tuple[str, ...] | None = None
    time: str | tuple[str, ...] | None = None
    weight: str | float | None = None
    trials: str | float | None = None
    exposure: str | float | None = None
    sd: str | float | None = None
    censored: str | None = None
    features: tuple[str, ...] = ()
    labels: str | tuple[str, ...] | None = None
    success: str | None = None
    input_format: str | None = None
    pattern: str | None = None
    sheet: str | None = None
    date_order: str | None = None
    time_format: str | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    no_header: bool = False

    @classmethod
    def of(cls, **options: Any) -> InputOptions:
        """Validate the options of `InputKeywords`. None means that an option was not given.

        >>> options = InputOptions.of(value="a,b", exposure="2.5", key=None)
        >>> options.value, options.exposure
        (('a', 'b'), 2.5)
        """
        reject_unknown_options(options, cls.__struct_fields__)
        if options.get("input_format") == "combined" and options.get("time") is None:
            options["time"] = "time"
        parsed = cls(**parse_options(InputKeywords, options))
        if parsed.pattern is not None:
            get_group_names(parsed.pattern)
        return parsed

    @property
    def is_log_format(self) -> bool:
        return self.input_format is not None or self.pattern is not None

    def get_column_names(self, role: str) -> tuple[str, ...]:
        """Return the column names that were given for `role`."""
        names = getattr(self, role)
        return (names,) if isinstance(names, str) else tuple(names) if isinstance(names, tuple | list) else ()

    def get_named_roles(self) -> dict[str, tuple[str, ...]]:
        """Return the column names of each role that has any."""
        return {role: names for role in ROLES if (names := self.get_column_names(role))}

    def resolve_columns(self, header: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Return each role's column names as written in `header`, including the default value column."""
        resolved = {role: _resolve_names(names, header) for role, names in self.get_named_roles().items()}
        if self.value is None:
            named = tuple(name for name in header if name.strip())
            is_only_column = len(named) == 1 and not resolved
            resolved["value"] = named if is_only_column else _resolve_names((DEFAULT_VALUE_COLUMN,), header)
        return resolved


def get_group_names(pattern: str) -> list[str]:
    """Return the named groups of the option `pattern`, or raise `UsageError` if it does not compile."""
    try:
        pl.Series([""]).str.contains(pattern)
        groups = pl.Series([""]).str.extract_groups(pattern).dtype
    except pl.exceptions.PolarsError as error:
        cause = re.search(r"^error: (.*)", str(error), re.MULTILINE)
        detail = cause[1] if cause else str(error).partition("\n")[0]
        raise UsageError(
            f"pattern {format_value(pattern)} is not a valid regular expression: {detail}"
        ) from None
    return [field.name for field in getattr(groups, "fields", ()) if not field.name.isdigit()]


def normalize_name(name: str) -> str:
    """Remove the differences that matching ignores: case, spacing, underscores and Unicode normal form."""
    return " ".join(normalize("NFC", name).casefold().replace("_", " ").split())


def match_columns(name: str, header: Collection[str]) -> list[str]:
    """Return the columns that `name` could refer to. An exact match takes precedence."""
    if exact := [column for column in header if column == name]:
        return exact
    normalized = normalize_name(name)
    return [column for column in header if normalize_name(column) == normalized]


def make_unknown_column_error(name: str, header: Sequence[str]) -> UsageError:
    listing = ", ".join(map(format_value, header[:MAX_LISTED_COLUMNS]))
    if len(header) > MAX_LISTED_COLUMNS:
        listing += ", ..."
    hint = "".join(f"; did you mean {format_value(match)}?" for match in get_close_matches(name, header, 1))
    if name == DEFAULT_VALUE_COLUMN:
        hint = "; choose one with --value"
    if "\ufffd" in listing:
        hint += "; the text is not UTF-8, so give its encoding, such as --encoding cp1252"
    return UsageError(f"there is no column {format_value(name)}; the columns are {listing or 'none'}{hint}")


def rejoin_comma_name(names: tuple[str, ...], header: Sequence[str]) -> tuple[str, ...]:
    """Undo the splitting of an option at commas if `header` has the whole name, such as `latency, ms`."""
    candidates = [comma.join(names) for comma in (",", ", ")] if len(names) > 1 else []
    return next(((name,) for name in candidates if match_columns(name, header)), names)


def _resolve_names(names: tuple[str, ...], header: Sequence[str]) -> tuple[str, ...]:
    resolved = []
    for name in rejoin_comma_name(names, header):
        columns = match_columns(name, header)
        if not columns:
            raise make_unknown_column_error(name, header)
        if len(columns) > 1:
            listing = ", ".join(map(format_value, columns))
            raise UsageError(f"{format_value(name)} could be any of the columns {listing}")
        resolved.append(columns[0])
    return tuple(resolved)
