"""Builds a table from decoded events with the readers' `EventConverter`, and checks it against the stream's schema.

A stream's first accepted event fixes its `EventSchema`: the kind of its times and the lengths of its vectors.
"""

from collections import Counter
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from stream.core.errors import InvalidObservation, StreamError
from stream.core.labels import encode_labels, format_series_key, parse_labels
from stream.core.model import InPlaceModel
from stream.core.parsing.column import InferredFormat, mask_rows
from stream.core.parsing.scalars import INDEPENDENT_CELLS
from stream.core.parsing.timestamps import TIMESTAMP_DTYPE
from stream.core.rejection import Rejection, RejectionCode
from stream.core.values import format_value
from stream.engine.row_loop import SCALAR_INPUT_DEFAULTS
from stream.engine.time_columns import has_only_zero_times
from stream.io.readers import InputOptions
from stream.io.readers.converter import EventConverter
from stream.io.readers.objects import objects_to_series
from stream.io.readers.raw_columns import RawColumns
from stream.service.limits import MAX_KEY_LENGTH

EventSchema = dict[str, pl.DataType]
"""The types of `time`, `value` and `features`. It is empty before the first event, and lacks `time` while all are 0."""

SCHEMA_FIELDS = ("time", "value", "features")
MAX_SCHEMA_CANDIDATES = 100
"""How many events are tried as the stream's first. If none is valid, the batch's most common lengths are used."""

_DEFAULT_OPTIONS = InputOptions()


class EventTable(NamedTuple):
    """One row for each event. The rows in `row_errors` hold arbitrary values."""

    events: pl.DataFrame
    row_errors: dict[int, Rejection]


def concatenate_tables(tables: list[EventTable]) -> EventTable:
    """Join tables that have the same columns."""
    row_errors: dict[int, Rejection] = {}
    offset = 0
    for table in tables:
        row_errors |= {offset + row: error for row, error in table.row_errors.items()}
        offset += table.events.height
    return EventTable(pl.concat([table.events for table in tables], rechunk=True), row_errors)


def get_event_schema(events: pl.DataFrame) -> EventSchema:
    open_fields = ("time",) if has_only_zero_times(events) else ()
    return {
        name: dtype
        for name, dtype in events.schema.items()
        if name in SCHEMA_FIELDS and name not in open_fields
    }


def build_event_table(
    events: list[Any], model: InPlaceModel, schema: EventSchema, success: str | int | None = None
) -> EventTable:
    """Convert a non-empty list of `EventDecoder` structs. An optional field that is null takes its default."""
    if not schema and len(events) > 1:
        schema = _infer_schema(events, model, success)
    traits = model.traits
    options = _DEFAULT_OPTIONS if success is None else InputOptions(success=str(success))
    converter = EventConverter(options, traits, look_ahead=False)
    raw = RawColumns({}, {}, range(len(events)))
    items_by_field = {}
    for field in events[0].__struct_fields__:
        items = list(map(attrgetter(field), events))
        if items[0] is None and items.count(None) == len(items):
            continue
        if field == "labels":
            items_by_field[field] = items
            continue
        if is_vector := field == "features" or (field == "value" and traits.takes == "vector"):
            items = [item if isinstance(item, list) else [item] for item in items]
        items_by_field[field], raw.column_names[field] = items, (field,)
        raw.columns[field] = [objects_to_series(items, field, options, traits.takes)]
        converter.inferred_formats[f"{field} {field}"] = _get_format(
            field, schema, items if is_vector else None
        )
    columns, invalid_cells = converter.convert_columns(raw)

    row_errors = {}
    for row, (field, _, _, error) in invalid_cells.items():
        reason = f"{field} {format_value(items_by_field[field][row])} {error.cause}"
        row_errors[row] = Rejection(row, reason, field=field)
    if traits.takes == "label":
        columns["value"] = mask_rows(columns["value"], columns["value"].str.strip_chars() == "")
    for field, column in columns.items():
        if field == "key" or not column.has_nulls():
            continue
        items = items_by_field[field]
        for row in column.is_null().arg_true():
            if items[row] is not None:
                reason = f"{field} {format_value(items[row])} is a missing value"
                row_errors.setdefault(row, Rejection(row, reason, field=field))
        if field in SCALAR_INPUT_DEFAULTS and field != "time":
            columns[field] = column.fill_null(SCALAR_INPUT_DEFAULTS[field])
    if "labels" in items_by_field:
        _add_labels(columns, items_by_field["labels"], row_errors)
    return EventTable(pl.DataFrame(columns), row_errors)


def _add_labels(columns: dict[str, pl.Series], items: list[Any], row_errors: dict[int, Rejection]) -> None:
    """Add the column `labels`, and give each event without a key the one that its labels determine."""
    keys = columns["key"].to_list() if "key" in columns else [None] * len(items)
    encoded: list[str | None] = [None] * len(items)
    parsed_by_json: dict[bytes, tuple[str | None, str | None]] = {}
    for row, item in enumerate(items):
        try:
            if (parsed := parsed_by_json.get(text := msgspec.json.encode(item))) is None:
                labels = parse_labels(item or {})
                parsed = parsed_by_json[text] = encode_labels(labels), format_series_key(labels)
        except (InvalidObservation, UnicodeError) as error:
            reason = "labels must be valid Unicode" if isinstance(error, UnicodeError) else str(error)
            row_errors.setdefault(row, Rejection(row, reason, field="labels"))
            continue
        encoded[row], keys[row] = parsed[0], keys[row] or parsed[1]
        if len(keys[row] or "") > MAX_KEY_LENGTH:
            reason = f"labels determine a key of over {MAX_KEY_LENGTH:,} characters; give a shorter key"
            row_errors.setdefault(row, Rejection(row, reason, field="labels"))
    columns["key"], columns["labels"] = pl.Series(keys, dtype=pl.String), pl.Series(encoded, dtype=pl.String)


def _get_format(field: str, schema: EventSchema, vectors: list[list[float]] | None) -> InferredFormat:
    """Requests may share a table, so a cell's format comes from the schema and not from the other cells."""
    inferred, dtype = dict(INDEPENDENT_CELLS), schema.get(field)
    if field == "time" and dtype is not None:
        inferred["seconds"] = dtype == pl.Float64
    elif isinstance(dtype, pl.Array):
        inferred["width"] = dtype.size
    elif vectors:
        inferred["width"] = Counter(map(len, vectors)).most_common(1)[0][0]
    return inferred


def _infer_schema(events: list[Any], model: InPlaceModel, success: str | int | None) -> EventSchema:
    """Return the schema of the first event that the model accepts, so that an invalid one cannot fix it.

    Events at time 0 are tried last, since 0 is also the Unix time of a field that was never set.
    """
    for candidate in sorted(events[:MAX_SCHEMA_CANDIDATES], key=lambda event: event.time == 0):
        table, row_errors = build_event_table([candidate], model, {}, success)
        if row_errors:
            continue
        with suppress(StreamError):
            fields = table.drop("key", "time", "labels", strict=False).row(0, named=True)
            event = model.make_event(fields.pop("value"), **fields)
            if model.bind_dimensions(event).is_valid_event(event):
                return ({} if "time" in table.columns else {"time": TIMESTAMP_DTYPE}) | get_event_schema(
                    table
                )
    return {}


def enforce_schema(table: EventTable, schema: EventSchema, now: float) -> EventTable:
    """Give every event a key, which may be null, and a time, by default `now`. Reject those that violate `schema`."""
    columns, row_errors, row_count = table.events.to_dict(), dict(table.row_errors), table.events.height
    columns["key"] = (
        columns["key"].cast(pl.String) if "key" in columns else _make_nulls(pl.String(), row_count)
    )
    times = columns.get("time")
    if times is None or times.has_nulls():
        if schema.get("time", TIMESTAMP_DTYPE if times is None else times.dtype) != TIMESTAMP_DTYPE:
            times = _make_nulls(pl.Float64(), row_count) if times is None else times
            reason = (
                "field 'time' is required, since this stream's times are plain seconds and not Unix times"
            )
            for row in times.is_null().arg_true():
                row_errors.setdefault(row, Rejection(row, reason, RejectionCode.MISSING_TIME, "time"))
        else:
            arrival_times = pl.Series(np.full(row_count, round(now * 1e6))).cast(TIMESTAMP_DTYPE)
            times = arrival_times if times is None else times.fill_null(arrival_times.cast(times.dtype))
        columns["time"] = times
    for field, dtype in schema.items():
        if (actual := columns[field].dtype if field in columns else None) != dtype:
            reason = f"field {field!r} has type {actual}, but the stream's schema requires {dtype}"
            for row in range(row_count):
                row_errors.setdefault(row, Rejection(row, reason, RejectionCode.SCHEMA_MISMATCH, field))
    return EventTable(pl.DataFrame(columns), row_errors)


def _make_nulls(dtype: pl.DataType, row_count: int) -> pl.Series:
    return pl.Series(dtype=dtype).clear(row_count)
