"""The one conversion from raw cells to events, for files, tables, messages and HTTP requests."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from stream.core.errors import DataError, UsageError
from stream.core.model import Traits
from stream.core.parsing.column import CellError, InferredFormat, ParsedColumn, collect_row_errors, mask_rows
from stream.core.parsing.numbers import NumberParser, parse_booleans, parse_flags, parse_successes
from stream.core.parsing.timestamps import TimestampParser, join_time_parts
from stream.core.parsing.vectors import holds_lists, parse_lists, stack_columns
from stream.core.values import BOOLEAN_WORDS, format_value
from stream.io.readers.batch import BadRow, EventBatch, LineNumbers, make_bad_row, to_line_array
from stream.io.readers.input_options import ROLES, InputOptions
from stream.io.readers.labels import COLUMN_LABEL, build_labels
from stream.io.readers.raw_columns import NON_SCALAR_PREFIX, RawColumns

MAX_LOOK_AHEAD_ROWS = 2_000_000
"""How many rows are buffered while searching for one that resolves an ambiguity."""

NON_SCALAR = CellError("is not a single value")
NOT_UTF8 = CellError("is not UTF-8 text", "give the file's encoding, such as --encoding cp1252")
BOOLEAN_AS_NUMBER = CellError("is not a number", "for yes or no, give --model bernoulli")


class InvalidCell(NamedTuple):
    """The first cell of an event that could not be parsed."""

    role: str
    column_names: tuple[str, ...]
    cell: object
    error: CellError

    def format_cell(self) -> str:
        cell = self.cell.to_list() if isinstance(self.cell, pl.Series) else self.cell
        return format_value(cell.removeprefix(NON_SCALAR_PREFIX) if isinstance(cell, str) else cell)


type InvalidCells = dict[int, InvalidCell]


class EventConverter:
    """Converts the raw columns of one input, in order, and retains the formats that it infers.

    Args:
        options: The input options.
        traits: The model's traits, which determine the type of a value.
        look_ahead: Buffer ambiguous rows until a later row resolves them. Otherwise they are bad rows, so that the
            result on live input does not depend on how much of it has arrived.
        skip_rows: The number of leading data rows to read for their formats only.
        is_ordered: Whether the rows are in the order in which they were written.
    """

    def __init__(
        self,
        options: InputOptions,
        traits: Traits,
        look_ahead: bool,
        skip_rows: int = 0,
        is_ordered: bool = False,
    ) -> None:
        if options.success is not None and traits.takes in ("vector", "label"):
            raise UsageError(f"--success makes values 0 or 1, but the model takes {traits.value_description}")
        if options.value is not None and not (options.is_log_format or options.get_named_roles()):
            raise UsageError("counting rows needs a column to read; give --time")
        self._options = options
        self._traits = traits
        self._look_ahead = look_ahead
        self._skip_rows = skip_rows
        self._is_ordered = is_ordered
        self._pending: list[RawColumns] = []
        self._ambiguity_error: Exception | None = None
        self.row_count = 0
        self.inferred_formats: dict[str, InferredFormat] = {}
        """By "ROLE COLUMN", such as "time timestamp"."""

    @property
    def has_rows(self) -> bool:
        return bool(self.row_count or self._pending)

    def add(self, raw: RawColumns) -> list[EventBatch]:
        """Return the batches that are unambiguous once `raw` is included."""
        if self._pending:
            self.convert_columns(raw)  # only to update `inferred_formats`
        self._pending.append(raw)
        batches = self._convert_pending()
        if sum(len(pending.lines) for pending in self._pending) > MAX_LOOK_AHEAD_ROWS:
            batches += self.finish()
        return batches

    def finish(self) -> list[EventBatch]:
        """Flush the buffered rows. An ambiguous column takes the decimal mark that the other columns agree on."""
        marks = {inferred["mark"] for inferred in self.inferred_formats.values() if "mark" in inferred}
        if self._pending and len(marks) == 1:
            for inferred in self.inferred_formats.values():
                inferred["mark"] = min(marks)
        batches = self._convert_pending()
        if self._ambiguity_error:
            raise self._ambiguity_error
        return batches

    def _convert_pending(self) -> list[EventBatch]:
        """Convert the buffered chunks, up to the first that has an ambiguous row."""
        is_searching = self._pending and self._look_ahead
        self._ambiguity_error = self._pending[-1].unknown_field_error if is_searching else None
        batches = []
        while self._pending and not self._ambiguity_error:
            batch, ambiguous_row = self.convert(self._pending[0])
            if ambiguous_row and self._look_ahead:
                self._ambiguity_error = DataError(ambiguous_row.message)
                break
            del self._pending[0]
            if batch.row_count > max(self.row_count, self._skip_rows):
                batches.append(batch)
            self.row_count = batch.row_count
        return batches

    def convert(self, raw: RawColumns) -> tuple[EventBatch, BadRow | None]:
        """Return the batch that follows the first `row_count` rows, and its first ambiguous row, if any."""
        columns, invalid_cells = self.convert_columns(raw)
        events = pl.DataFrame([column.alias(role) for role, column in columns.items()])
        lines, value_indices = raw.lines, None
        if (events_per_row := self._count_events_per_row(raw)) > 1:
            lines = np.repeat(to_line_array(lines), events_per_row)
            value_indices = np.arange(len(lines)) % events_per_row

        first_line = self._find_first_new_line(raw)
        bad_rows, ambiguous_row = [row for row in raw.malformed_rows if row.line >= first_line], None
        for index, invalid in sorted(invalid_cells.items()):
            line = int(lines[index])
            # A cell that all events of a row share is reported once.
            if line >= first_line and (invalid.role == "value" or index % events_per_row == 0):
                cause = f"{invalid.format_cell()} {invalid.error.describe()}"
                bad_rows.append(
                    make_bad_row(raw.unit, line, cause, raw.get_line_text(line), invalid.column_names)
                )
                if invalid.error.is_ambiguous:
                    ambiguous_row = ambiguous_row or bad_rows[-1]
        bad_rows.sort(key=lambda row: row.line)

        missing_lines: LineNumbers = range(0)
        missing_keys = None
        null_masks = [
            column.is_null().to_numpy()
            for role, column in columns.items()
            if role not in ("key", "labels") and column.has_nulls()
        ]
        if null_masks or invalid_cells or first_line:
            lines = to_line_array(lines)
            is_valid, is_missing = lines >= first_line, np.any(null_masks, axis=0)
            is_valid[list(invalid_cells)] = False
            is_event = is_valid & ~is_missing
            missing_keys = events["key"].filter(is_valid & is_missing) if "key" in events else None
            events, missing_lines, lines = (
                events.filter(is_event),
                lines[is_valid & is_missing],
                lines[is_event],
            )
            value_indices = None if value_indices is None else value_indices[is_event]
        batch = EventBatch(
            events,
            bad_rows,
            lines,
            missing_lines,
            self.row_count + len(raw.lines) + len(raw.malformed_rows),
            raw.unit,
            raw.column_names,
            raw.get_line_text,
            None if self._look_ahead else raw.unknown_field_error,
            value_indices=value_indices,
            get_key_labels=partial(self._get_key_labels, raw, columns["key"]) if "key" in columns else None,
            missing_keys=missing_keys,
        )
        return batch, ambiguous_row

    def convert_columns(self, raw: RawColumns) -> tuple[dict[str, pl.Series], InvalidCells]:
        """Return each role's parsed column, in which a null is a missing value, and the invalid cells by event."""
        invalid_cells: InvalidCells = {}
        columns = {}
        is_wide = self._count_events_per_row(raw) > 1
        for role in ROLES:
            if role in raw.columns and role != "labels" and not (is_wide and role == "value"):
                columns[role] = self._convert_role(role, raw, invalid_cells)
            elif isinstance(constant := getattr(self._options, role), int | float):
                columns[role] = pl.Series(np.full(len(raw.lines), float(constant)))
        if "labels" in raw.columns and "key" not in columns:
            columns["key"] = build_labels(_get_named_columns(raw, "labels")).keys
        if is_wide:
            columns, invalid_cells = self._unpivot_values(raw, columns, invalid_cells)
        if "labels" in raw.columns:
            label_columns = self._get_label_columns(raw)
            columns["labels"], _, errors = build_labels(label_columns)
            for index, message in errors.items():
                cell = "/".join(str(cells[index]) for cells in label_columns.values())
                error = CellError(f"is invalid: {message}")
                invalid_cells.setdefault(
                    index, InvalidCell("labels", raw.column_names["labels"], cell, error)
                )
        return columns, invalid_cells

    def _get_label_columns(self, raw: RawColumns) -> dict[str, pl.Series]:
        """Return the key columns, the label columns and the value column's name, with one row for each event."""
        columns = _get_named_columns(raw, "key") | _get_named_columns(raw, "labels")
        if (width := self._count_events_per_row(raw)) > 1:
            rows, offsets = np.divmod(np.arange(len(raw.lines) * width), width)
            columns = {name: cells.gather(rows) for name, cells in columns.items()}
            columns[COLUMN_LABEL] = pl.Series(raw.column_names["value"]).gather(offsets)
        return columns

    def _get_key_labels(self, raw: RawColumns, keys: pl.Series) -> dict[str, str | None]:
        rows = (keys.is_last_distinct() & keys.is_not_null()).arg_true()
        columns = {name: cells.gather(rows) for name, cells in self._get_label_columns(raw).items()}
        return dict(zip(keys.gather(rows).cast(pl.String), build_labels(columns).labels, strict=True))

    def _count_events_per_row(self, raw: RawColumns) -> int:
        return 1 if self._traits.takes == "vector" else len(raw.column_names.get("value", ())) or 1

    def _unpivot_values(
        self, raw: RawColumns, shared_columns: dict[str, pl.Series], shared_errors: InvalidCells
    ) -> tuple[dict[str, pl.Series], InvalidCells]:
        """Make an event of each value cell, in row-major order, with its column's name as (part of) the key."""
        names = raw.column_names["value"]
        if len(set(names)) < len(names):
            raise UsageError(f"value names a column twice: {format_value(','.join(names))}")
        width, height = len(names), len(raw.lines)
        values = []
        invalid_cells: InvalidCells = {}
        for offset, (name, cells) in enumerate(zip(names, raw.columns["value"], strict=True)):
            errors = dict(shared_errors)
            values.append(self._convert_column("value", name, cells, raw, errors))
            invalid_cells |= {row * width + offset: invalid for row, invalid in errors.items()}
        rows, offsets = np.divmod(np.arange(height * width), width)
        columns = {role: column.gather(rows) for role, column in shared_columns.items()}
        keys = pl.Series(names).gather(offsets)
        columns["key"] = _join_keys([columns["key"], keys]) if "key" in columns else keys
        columns["value"] = pl.concat(values).gather(offsets * height + rows)
        return {role: columns[role] for role in ROLES if role in columns}, invalid_cells

    def _find_first_new_line(self, raw: RawColumns) -> int:
        """Return the line of the first row after `skip_rows`, or 0 if no row of `raw` is skipped."""
        skip_count = self._skip_rows - self.row_count
        if skip_count <= 0:
            return 0
        if skip_count >= len(raw.lines) + len(raw.malformed_rows):
            return np.iinfo(np.int64).max
        return int(np.sort(np.append(raw.lines, [row.line for row in raw.malformed_rows]))[skip_count])

    def _convert_role(self, role: str, raw: RawColumns, invalid_cells: InvalidCells) -> pl.Series:
        names, columns = raw.column_names[role], raw.columns[role]
        if role == "time" and len(names) > 1:
            return self._convert_time_parts(names, columns, invalid_cells)
        parts = [
            self._convert_column(role, name, cells, raw, invalid_cells)
            for name, cells in zip(names, columns, strict=True)
        ]
        if self._get_kind(role) == "vector" and parts[0].dtype == pl.Float64:
            if role == "features" and role not in self._traits.covariates:
                # These are a comparison's covariates. A missing one is NaN, and does not cost the row.
                return pl.Series(np.column_stack([part.to_numpy() for part in parts]))
            return stack_columns(parts)
        return _join_keys(parts) if len(parts) > 1 else parts[0]

    def _convert_time_parts(
        self, names: tuple[str, ...], columns: list[pl.Series], invalid_cells: InvalidCells
    ) -> pl.Series:
        for name, cells in zip(names, columns, strict=True):
            _check_type(name, cells.dtype, "time part")
        inferred = self.inferred_formats.setdefault(f"time {names[0]}", {})
        text = join_time_parts(columns)
        values, errors = self._parse_times(inferred, lambda parser: parser.parse_joined(text))
        for index, error in errors.items():
            invalid_cells.setdefault(index, InvalidCell("time", names, text[index], error))
        return values

    def _get_kind(self, role: str) -> str:
        """Return the `ValueKind` of a value or of features, and otherwise the role itself."""
        return self._traits.takes if role == "value" else "vector" if role == "features" else role

    def _convert_column(
        self, role: str, name: str, cells: pl.Series, raw: RawColumns, invalid_cells: InvalidCells
    ) -> pl.Series:
        if name.startswith(("^", "*")):  # Series methods would interpret the name as a column selector
            cells = cells.alias(role)
        kind, dtype = self._get_kind(role), cells.dtype
        is_component = kind == "vector" and len(raw.column_names[role]) > 1
        success = self._options.success if role == "value" else None
        _check_type(name, dtype, "number" if is_component else kind)
        inferred = self.inferred_formats.setdefault(f"{role} {name}", {})
        if kind == "vector" and not is_component and (inferred.get("width", 1) > 1 or holds_lists(cells)):
            values, errors = parse_lists(cells, inferred)
        elif success is not None:
            values, errors = parse_successes(cells, success)
        elif kind in ("key", "label"):
            values, errors = _parse_labels(cells, keep_codes=kind == "key" and raw.unit == "row"), {}
        else:
            text = cells.cast(pl.String) if isinstance(dtype, pl.Categorical | pl.Enum) else cells
            values, errors = self._parse_column(role, text, inferred, raw.default_decimal)
        # The other kinds reject invalid text by themselves, and only the cause needs correcting.
        accepts_any_text = kind in ("key", "label") or success is not None
        if raw.may_have_invalid_text and dtype == pl.String and (errors or accepts_any_text):
            errors |= collect_row_errors(cells.str.starts_with(NON_SCALAR_PREFIX), NON_SCALAR)
            if raw.default_decimal:
                errors |= collect_row_errors(cells.str.contains("\ufffd", literal=True), NOT_UTF8)
        for index, error in errors.items():
            invalid_cells.setdefault(index, InvalidCell(role, (name,), cells[index], error))
        return values

    def _parse_column(
        self, role: str, cells: pl.Series, inferred: InferredFormat, default_decimal: str | None
    ) -> ParsedColumn:
        kind, covariates = self._get_kind(role), self._traits.covariates
        if kind == "time":
            return self._parse_times(inferred, lambda parser: parser.parse(cells, default_decimal))
        is_count = role == "trials" or (
            role == "value" and ("trials" in covariates or "exposure" in covariates)
        )
        numbers = NumberParser(inferred, self._options.decimal, self._look_ahead, is_count)
        if kind == "flag":
            return parse_flags(cells, numbers, default_decimal, "--success names the label that counts as 1")
        if kind == "censored":
            return parse_booleans(cells, numbers, default_decimal)
        parsed = numbers.parse(cells, default_decimal)
        if kind == "vector" and parsed.values.null_count() < len(cells):
            inferred["width"] = 1
        if parsed.row_errors and kind == "number" and cells.dtype == pl.String:
            words = [word for word in BOOLEAN_WORDS if word.isalpha()]
            is_word = cells.str.strip_chars().str.to_lowercase().is_in(words)
            parsed.row_errors.update(collect_row_errors(is_word, BOOLEAN_AS_NUMBER))
        return parsed

    def _parse_times(
        self, inferred: InferredFormat, parse: Callable[[TimestampParser], ParsedColumn]
    ) -> ParsedColumn:
        options = self._options
        parser = TimestampParser(
            inferred,
            self._traits.timezone,
            self._look_ahead,
            options.date_order,
            options.time_format,
            options.decimal,
        )
        return parser.resolve_repeated_hour(*parse(parser)) if self._is_ordered else parse(parser)


def _get_named_columns(raw: RawColumns, role: str) -> dict[str, pl.Series]:
    return dict(zip(raw.column_names.get(role, ()), raw.columns.get(role, ()), strict=True))


def _parse_labels(cells: pl.Series, keep_codes: bool) -> pl.Series:
    """Return text, with null for an empty string. With `keep_codes`, integers and categoricals are not cast."""
    dtype = cells.dtype
    if keep_codes and (dtype.is_integer() or (isinstance(dtype, pl.Enum) and "" not in dtype.categories)):
        return cells
    if not (dtype == pl.String or (keep_codes and isinstance(dtype, pl.Categorical | pl.Enum))):
        cells = (cells.fill_nan(None) if dtype.is_float() else cells).cast(pl.String)
    return mask_rows(cells, cells == "")


def _join_keys(keys: list[pl.Series]) -> pl.Series:
    """Join key columns with slashes. The result is null only where all of them are."""
    parts = pl.DataFrame({str(index): key.cast(pl.String) for index, key in enumerate(keys)})
    joined = pl.concat_str(pl.all().fill_null(""), separator="/")
    return parts.select(pl.when(pl.any_horizontal(pl.all().is_not_null())).then(joined)).to_series()


def _check_type(name: str, dtype: pl.DataType, kind: str) -> None:
    """Reject a typed column that a cast would misinterpret, such as dates as values."""
    if isinstance(dtype, pl.Float64 | pl.String):
        return
    if isinstance(dtype, pl.List | pl.Array):
        is_usable = kind == "vector" and (dtype.inner.is_numeric() or dtype.inner in (pl.String, pl.Null))
    elif isinstance(dtype, pl.Duration):
        is_usable = kind not in ("key", "label", "time part")
    elif dtype.is_temporal():
        is_usable = kind in ("key", "label", "time part") or (kind == "time" and dtype != pl.Time)
    else:
        is_usable = dtype not in (pl.Struct, pl.Object, pl.Binary) and (kind != "time" or dtype != pl.Boolean)
    if not is_usable:
        raise DataError(
            f"column {format_value(name)} holds {dtype.base_type()} values, which cannot be a {kind}"
        )
