"""The output of every reader: events, and the rows that produced none."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.errors import UsageError
from stream.core.frozen import Frozen
from stream.core.frozen import replace as replace_fields
from stream.core.rejection import Rejection
from stream.core.values import format_value

type LineNumbers = range | NDArray[np.int64]
"""Non-decreasing line or row numbers, starting from 1."""


class BadRow(Frozen):
    """A row that could not be parsed, or whose event was rejected."""

    line: int
    message: str
    """One printable line that names the location and the cause."""

    text: str | None = None
    """The row's own text, if the input is text."""

    is_malformed: bool = False
    """The row could not be split into cells, for example because it is partly written."""

    detail: str = ""
    """`message` without the line number, for sources that identify a row in another way."""

    def describe_at(self, location: str) -> str:
        """Return `message` with `location`, such as "partition 2, offset 17", in place of the line number."""
        return location + (self.detail or f": {self.message}")


def make_bad_row(
    unit: str, line: int, cause: str, text: str | None = None, column_names: tuple[str, ...] = ()
) -> BadRow:
    """Build a bad row with a message such as "line 12, column 'latency': 'x' is not a number"."""
    label = "columns" if len(column_names) > 1 else "column"
    columns = f", {label} {', '.join(map(format_value, column_names))}" if any(column_names) else ""
    return BadRow(line, f"{unit} {line}{columns}: {cause}", text, detail=f"{columns}: {cause}")


def make_malformed_row(unit: str, line: int, text: str, cause: str) -> BadRow:
    """Build the bad row for a `text` that cannot be split into cells. `cause` completes "TEXT ..."."""
    return replace_fields(make_bad_row(unit, line, f"{format_value(text)} {cause}", text), is_malformed=True)


def to_line_array(lines: LineNumbers) -> NDArray[np.int64]:
    return np.arange(lines.start, lines.stop) if isinstance(lines, range) else lines


@dataclass(slots=True)
class EventBatch:
    """The events of consecutive input rows, with the rows that were bad or missing."""

    events: pl.DataFrame
    bad_rows: list[BadRow]
    lines: LineNumbers
    """The line of each event."""

    missing_lines: LineNumbers
    row_count: int
    """The number of data rows, valid or not, from the start of the input to the end of this batch."""

    unit: str
    """What `lines` counts: "line", "row" or "message"."""

    column_names: dict[str, tuple[str, ...]]
    get_line_text: Callable[[int], str | None]

    unknown_field_error: UsageError | None = None
    """Set on live input while a requested field has appeared in no row. The name may be wrong, or the field rare."""

    progress: float | None = None
    """The fraction of the input that has been read, if its size is known."""

    unterminated_bytes: int = 0
    """For a batch that the end of the file completed, the number of bytes that were pending."""

    value_indices: NDArray[np.int64] | None = None
    """If each value column is a key, the index in `column_names["value"]` of each event's column."""

    get_key_labels: Callable[[], dict[str, str | None]] | None = None
    """Returns the encoded labels that the key columns give each key."""

    missing_keys: pl.Series | None = None
    """The key of each missing row, if there are any and they have keys. Not valid after `split`."""

    @property
    def missing_count(self) -> int:
        return len(self.missing_lines)

    def get_row_indices(self) -> NDArray[np.int64]:
        """Return each event's 0-based index among all data rows of the input. Not valid after `split`."""
        lines, bad_lines = to_line_array(self.lines), np.array([row.line for row in self.bad_rows], np.int64)
        all_lines = np.unique(np.concatenate([lines, to_line_array(self.missing_lines), bad_lines]))
        return np.searchsorted(all_lines, lines) + (self.row_count - len(all_lines))

    def add_key_labels(self) -> None:
        """Make labels of the key columns, unless the events have labels already."""
        if self.get_key_labels and "labels" not in self.events:
            keys = self.events["key"].cast(pl.String)
            labels = keys.replace_strict(self.get_key_labels(), default=None, return_dtype=pl.String)
            self.events = self.events.with_columns(labels=labels)

    def to_bad_row(self, rejection: Rejection) -> BadRow:
        """Locate the rejection of `events[rejection.index]` in the input."""
        line, names = int(self.lines[rejection.index]), self.column_names.get(rejection.field, ())
        if rejection.field == "value" and self.value_indices is not None:
            names = (names[self.value_indices[rejection.index]],)
        return make_bad_row(self.unit, line, rejection.reason, self.get_line_text(line), names)

    def split(self, event_count: int) -> tuple[EventBatch, EventBatch | None]:
        """Return the first `event_count` events with the bad rows among them, and the remainder or None."""
        if self.events.height <= event_count:
            return self, None
        head, tail = self._select(slice(event_count)), self._select(slice(event_count, None))
        head.bad_rows = [row for row in self.bad_rows if row.line < tail.lines[0]]
        tail.bad_rows = [row for row in self.bad_rows if row.line >= tail.lines[0]]
        head.missing_lines = range(0)
        return head, tail

    def _select(self, rows: slice) -> EventBatch:
        value_indices = None if self.value_indices is None else self.value_indices[rows]
        return replace(self, events=self.events[rows], lines=self.lines[rows], value_indices=value_indices)

    def reject_events(self, rejections: list[Rejection]) -> None:
        """Move the rejected events to `bad_rows`."""
        if not rejections:
            return
        self.bad_rows = sorted([*self.bad_rows, *map(self.to_bad_row, rejections)], key=lambda row: row.line)
        is_kept = np.ones(self.events.height, bool)
        is_kept[[rejection.index for rejection in rejections]] = False
        self.events, self.lines = self.events.filter(is_kept), to_line_array(self.lines)[is_kept]
        if self.value_indices is not None:
            self.value_indices = self.value_indices[is_kept]
