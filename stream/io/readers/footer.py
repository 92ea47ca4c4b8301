"""Detects the rows of totals and subtotals that spreadsheets add to their data."""

import re
from collections.abc import Collection, Sequence

from stream.io.readers.cell_types import split_line

TOTAL_LABELS = r"(grand |sub ?)?totals?|sum|summe|gesamt(ergebnis)?|total g[eé]n[eé]ral|totale|totaal"
AVERAGE_LABELS = "average|mean|median|overall"
"""These are also plausible keys and labels, so they mark a footer only in a column that is read as neither."""

_SUBTOTAL_LABELS = r"(?i:sub[ -]?total|grand total|zwischensumme|sous-total)"
SUBTOTAL_PATTERN = rf"{_SUBTOTAL_LABELS}|(?:^|[^0-9A-Za-z_./-])(?:Total|TOTAL|Summe)"
"""Matches in every line that `is_subtotal_row` accepts."""

SUBTOTAL_PREFILTER = "(?i-u:total|summe)"
"""Matches wherever `SUBTOTAL_PATTERN` does, and is faster to search for."""

_SUBTOTAL_CELL = re.compile(rf"{_SUBTOTAL_LABELS}s? ?:?")
_QUALIFIED_SUBTOTAL_CELL = re.compile(rf"(?:\S+ ){{0,3}}({_SUBTOTAL_LABELS})s?(?::? .*|:)?")
_TOTAL_CELL = re.compile(r"(?:(.{1,80}) )?(?:Totals?|TOTALS?|Summe):?(?: (.{1,80}))?")

MAX_FOOTER_LINES = 20
HISTORY_BYTES = 1 << 18


def is_subtotal_row(
    cells: Sequence[str], previous_cells: Sequence[str], label_indices: Collection[int]
) -> bool:
    """Whether any cell is `Subtotal`, or the first is such as `Subtotal Q1`, `East subtotal` or `East Total`.

    Args:
        cells: The row.
        previous_cells: The row above it, or nothing if it is the first.
        label_indices: The fields that are read as keys or labels. There, text in lower case is data.
    """
    filled = [(index, cell) for index, cell in enumerate(cells) if cell]
    for position, (index, cell) in enumerate(filled):
        is_label = index in label_indices
        subtotal_cell = _SUBTOTAL_CELL if position else _QUALIFIED_SUBTOTAL_CELL
        if subtotal_cell.fullmatch(cell) and not (is_label and cell.islower()):
            return True
        # `Total` may also name a series or a product, so the row above must show that this one is of another kind.
        match = _TOTAL_CELL.fullmatch(cell)
        if match and len(previous_cells) == len(cells) and previous_cells[index] != cell:
            group_name = match[1] or match[2]
            has_gap = any(above and not own for own, above in zip(cells, previous_cells, strict=True))
            if has_gap or (group_name == previous_cells[index] if group_name else not (position or is_label)):
                return True
    return False


class FooterDetector:
    """Finds a last row whose first cell is a total label, with only notes below it.

    A label that has started an earlier row is data.
    """

    def __init__(self, separator: str, first_column_is_label: bool) -> None:
        labels = TOTAL_LABELS if first_column_is_label else f"{TOTAL_LABELS}|{AVERAGE_LABELS}"
        self._label = re.compile(rf"({labels})( ?\(.*\))? ?:?", re.I)
        self._separator = separator
        self._history = bytearray()

    def is_total_row(self, line: str) -> bool:
        cells = [cell for cell in split_line(line, self._separator) if cell]
        return len(cells) > 1 and bool(self._label.fullmatch(cells[0]))

    def split(self, block: bytes, follows_rows: bool) -> tuple[bytes, bytes]:
        """Split complete lines into the data and what would be the footer if the input ended here."""
        footer_start = end = len(block)
        for _ in range(MAX_FOOTER_LINES):
            start = block.rfind(b"\n", 0, max(end - 1, 0)) + 1
            line = block[start:end].decode(errors="replace")
            if not (start or follows_rows) or not line or line.count('"') % 2:
                break
            cells = [cell for cell in split_line(line.rstrip("\n"), self._separator) if cell]
            if len(cells) > 1 and not line.startswith("# "):
                if not self._label.fullmatch(cells[0]) or self._starts_earlier_row(cells[0], block[:start]):
                    break
                footer_start = start
            end = start
        self._history += memoryview(block)[max(footer_start - HISTORY_BYTES, 0) : footer_start]
        del self._history[:-HISTORY_BYTES]
        return block[:footer_start], block[footer_start:]

    def _starts_earlier_row(self, label: str, preceding: bytes) -> bool:
        word, separator = (re.escape(text.encode()) for text in (label, self._separator))
        lines = b"\n" + self._history + preceding[-HISTORY_BYTES:]
        return bool(re.search(rb'\n[ "%b]*%b[ "]*%b' % (separator, word, separator), lines))
