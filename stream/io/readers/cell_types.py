"""Classifies single cells of delimited text, to tell headers, units and totals from data."""

import csv
import re
from unicodedata import category, normalize

from stream.core.parsing.column import MISSING_MARKERS
from stream.core.parsing.date_formats import infer_date_format
from stream.core.parsing.numbers import DURATION_UNITS
from stream.core.values import BOOLEAN_WORDS

_NUMBER = re.compile(rf"[+\-\u2212]?(\.?\d[\d.,'\s]*(e[+-]?\d+)?({DURATION_UNITS})?|inf|infinity)", re.I)
_UNIT = re.compile(
    rf"[(\[].+[)\]]|[%‰°$€£¥].{{0,3}}|deg ?[CFK]|[^\W\d]{{1,6}}\^?[23²³]?/[^\W\d]{{1,6}}\^?[23²³]?|{DURATION_UNITS}"
    r"|[nµμumchkKMGT]?(m\^?[23²³]?|g|[lL]|A|V|W|Wh|J|N|Pa|bar|Hz|B|iB|bps|Ω)"
    r"|[CFK]|ppm|ppb|rpm|psi|dBm?|mph|ft|lb|USD|EUR|GBP|UTC|bytes|count|percent|degrees|(milli|micro)seconds"
)


def split_line(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


def is_value(cell: str) -> bool:
    """Whether `cell` is a flag, or a number in any supported format."""
    characters = (character for character in normalize("NFKC", cell[:100]) if category(character) != "Sc")
    return (
        bool(_NUMBER.fullmatch("".join(characters).removesuffix("%").strip()))
        or cell.lower() in BOOLEAN_WORDS
    )


def is_data_cell(cell: str) -> bool:
    return is_value(cell) or cell.lower() in MISSING_MARKERS


def is_name(cell: str) -> bool:
    """Whether `cell` could name a column: it has a letter, and is not a value, a missing marker or a date."""
    return any(map(str.isalpha, cell[:100])) and not (is_data_cell(cell) or infer_date_format(cell[:100]))


def is_unit(cell: str) -> bool:
    """Whether `cell` is a common unit of measurement, or any text in brackets."""
    return bool(_UNIT.fullmatch(cell)) and not is_value(cell[1:-1])
