"""The result type and the helpers that all column parsers share."""

from typing import Any, NamedTuple

import polars as pl

SPREADSHEET_ERRORS = [
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!"),
    *("#n/a", "#na", "#nv", "#wert!", "#zahl!", "#bezug!", "#valeur!", "#nombre!"),
    *("#field!", "#blocked!", "#connect!", "#busy!", "#unknown!", "#python!", "#getting_data"),
    *(f"err:{code}" for code in range(501, 540)),  # LibreOffice
]
MISSING_MARKERS = [
    *("", "-", "--", "\u2013", "\u2014", ".", "..", "na", "n/a", "<na>", "nan", "nat", "null", "none", "\\n"),
    *("-nan", "n.a.", "(null)", "undefined"),
    *SPREADSHEET_ERRORS,
]
"""Text that denotes a missing value, in lower case."""

type InferredFormat = dict[str, Any]
"""What a column's earlier cells have determined, as JSON values. Source positions store it, so keys are fixed."""


class CellError(NamedTuple):
    """Why a cell could not be parsed."""

    cause: str
    """Completes a sentence whose subject is the cell, as in "is not a number"."""

    hint: str = ""
    """The input option that would fix it. Front ends without input options omit it."""

    is_ambiguous: bool = False
    """The cell has two interpretations, and a later row may determine which one applies."""

    def describe(self) -> str:
        return f"{self.cause}; {self.hint}" if self.hint else self.cause


type RowErrors = dict[int, CellError]


class ParsedColumn(NamedTuple):
    """A column's values. A null is a missing value, unless `row_errors` has its index."""

    values: pl.Series
    row_errors: RowErrors


def is_missing(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().is_in(MISSING_MARKERS)


def collect_row_errors(mask: pl.Series, error: CellError) -> RowErrors:
    return dict.fromkeys(mask.arg_true().to_list(), error) if mask.any() else {}


def collect_parse_errors(text: pl.Series, values: pl.Series, error: CellError) -> RowErrors:
    """Assign `error` to each cell of `text` that is null in `values` and is not a missing marker."""
    if values.null_count() == text.null_count():
        return {}
    rows = values.is_null().arg_true()
    return dict.fromkeys(rows.filter(~is_missing(text.gather(rows))).to_list(), error)


def mask_rows(values: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `values` with nulls where `mask` is true."""
    if not mask.any():
        return values
    return pl.select(pl.when(~mask.fill_null(False)).then(values)).to_series()


def resolve_ambiguity(
    candidates: dict[str, pl.Series], look_ahead: bool, favors_first: pl.Series | None = None
) -> tuple[str | None, pl.Series]:
    """Choose between two interpretations of a column, by the first row that only one of them parses.

    Args:
        candidates: The column's values under each of the two interpretations, by name.
        look_ahead: Whether the deciding row also applies to earlier rows. Live input has already emitted those.
        favors_first: Rows that decide for the first interpretation although both parse them.

    Returns:
        The chosen name, or None if no row decides, and the mask of the rows that remain ambiguous.
    """
    (first_name, first), (second_name, second) = candidates.items()
    differs = (first != second).fill_null(False)
    is_decisive = first.is_null() != second.is_null()
    if favors_first is not None:
        is_decisive |= differs & favors_first
    if not is_decisive.any():
        return None, differs
    row = is_decisive.arg_true()[0]
    ambiguous = differs & (pl.int_range(len(differs), eager=True) < (0 if look_ahead else row))
    return (second_name if first[row] is None else first_name), ambiguous
