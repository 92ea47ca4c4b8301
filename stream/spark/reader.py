"""Converts the rows of a Spark DataFrame to events, with the converter that all inputs share."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any
from zlib import crc32

import numpy as np
import polars as pl
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import StructType

from stream.core.errors import DataError, UsageError
from stream.core.model import InPlaceModel, Traits
from stream.core.parsing.timestamps import TIMESTAMP_DTYPE
from stream.core.values import format_value
from stream.io.readers import BadRow, EventBatch, InputOptions
from stream.io.readers.batch import make_bad_row
from stream.io.readers.converter import EventConverter
from stream.io.readers.input_options import CONSTANT_ROLES
from stream.io.readers.raw_columns import RawColumns
from stream.io.readers.tables import read_table
from stream.spark.arrow import Tables, to_polars_schema
from stream.spark.tally import RowErrorHandler

HASH, ORDER, POSITION = "hash", "order", "position"
"""Columns added to each event: its key's hash, its sort value, and its position in the input."""

SAMPLE_ROWS = 1000
PARTITION_BITS = 36

type InferredFormats = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class SparkEventReader:
    """Formats are inferred once, on the driver, so that all tasks agree."""

    columns: InputOptions
    traits: Traits
    names: dict[str, tuple[str, ...]]
    """Each role's columns."""

    order: str | None
    selected_columns: tuple[str, ...]
    inferred_formats: InferredFormats
    schema: pl.Schema
    """The schema of the converted events."""

    @property
    def vector_roles(self) -> list[str]:
        roles = ("value", "features") if self.traits.takes == "vector" else ("features",)
        return [role for role in roles if role in self.names]

    def create_converter(self) -> EventConverter:
        converter = EventConverter(self.columns, self.traits, look_ahead=True)
        converter.inferred_formats = deepcopy(self.inferred_formats)
        return converter

    def get_raw_columns(self, table: pl.DataFrame) -> Iterator[RawColumns]:
        selected = pl.DataFrame([table[name] for name in dict.fromkeys(chain(*self.names.values()))])
        return (raw_columns for raw_columns, _ in read_table(selected, self.columns, self.traits.takes))

    def read_events(self, tables: Tables, row_error_handler: RowErrorHandler) -> Tables:
        """One partition's events."""
        converter, task = self.create_converter(), TaskContext.get()
        start = (task.partitionId() if task else 0) << PARTITION_BITS
        for table in tables:
            table.columns = list(self.selected_columns)
            for batch, ambiguous_row in map(converter.convert, self.get_raw_columns(table)):
                if ambiguous_row:  # `skip_bad` does not apply: an option must resolve the ambiguity
                    raise DataError(self._describe_bad_row(ambiguous_row, table))
                row_error_handler.count_missing(batch.missing_count)
                for row in batch.bad_rows:
                    row_error_handler.handle_bad_row(self._describe_bad_row(row, table))
                if (
                    batch.events.height
                    and (events := self._add_ordering_columns(batch, table, start, row_error_handler)).height
                ):
                    yield events
            start += table.height

    def _add_ordering_columns(
        self, batch: EventBatch, table: pl.DataFrame, start: int, row_error_handler: RowErrorHandler
    ) -> pl.DataFrame:
        if "labels" in self.schema:
            batch.add_key_labels()
        events, lines = batch.events, batch.lines
        rows = (np.arange(lines.start, lines.stop) if isinstance(lines, range) else lines) - 1
        events = events.with_columns(pl.Series(HASH, _hash_keys(events)), pl.Series(POSITION, rows + start))
        if "key" not in events.columns:
            events = events.with_columns(key=None)
        if ORDER in self.schema:
            events = events.with_columns(table[str(self.order)].gather(rows).alias(ORDER))
            for row in rows[events[ORDER].is_null().to_numpy()].tolist():
                cause = make_bad_row(
                    "row", row + 1, f"its {self.order} is null, so it has no place in the order"
                )
                row_error_handler.handle_bad_row(self._describe_bad_row(cause, table))
            events = events.drop_nulls(ORDER)
        return self.cast_events(events)

    def cast_events(self, events: pl.DataFrame) -> pl.DataFrame:
        return events.select(pl.col(name).cast(dtype) for name, dtype in self.schema.items())

    def _describe_bad_row(self, row: BadRow, table: pl.DataFrame) -> str:
        names = (*self.names.get("key", ()), *filter(None, [self.order]))
        return describe_bad_row(row, {name: table[name][row.line - 1] for name in names})

    @property
    def sort_columns(self) -> list[str]:
        """Rows that tie stay in the order in which Spark read them."""
        return [ORDER if ORDER in self.schema else "time", POSITION]


def describe_bad_row(row: BadRow, identity: Mapping[str, Any]) -> str:
    """A distributed table has no row numbers, so a message names its row by key and order."""
    raw_columns = " and ".join(
        f"{name} {format_value(cell) if isinstance(cell, str) else cell}" for name, cell in identity.items()
    )
    return row.describe_at(f"the row with {raw_columns}" if raw_columns else "a row")


def create_reader(
    frame: DataFrame,
    columns: InputOptions,
    model: InPlaceModel,
    traits: Traits,
    order: str | None,
    outputs_labels: bool,
) -> tuple[DataFrame, SparkEventReader]:
    """The required columns and their reader. Raises `UsageError` for unusable names and types."""
    fields = dict(_flatten_fields(frame.schema))
    names = columns.resolve_columns(list(fields))
    time = names["time"][0] if "time" in names else None
    order = time if order is None else InputOptions(value=order).resolve_columns(list(fields))["value"][0]
    selected = tuple(dict.fromkeys(chain(*names.values(), filter(None, [order]))))
    frame = frame.select(*(fields[name].alias(f"_{index}") for index, name in enumerate(selected)))
    input_schema = pl.Schema(zip(selected, to_polars_schema(frame.schema).dtypes(), strict=True))

    reader = SparkEventReader(columns, traits, names, order, selected, {}, pl.Schema())
    reader = replace(
        reader, inferred_formats=_infer_formats(frame, input_schema, reader, model.options.get("dimension"))
    )
    schema = _get_event_types(reader)
    if outputs_labels and (
        "labels" in names or "key" in names or (len(names.get("value", ())) > 1 and traits.takes != "vector")
    ):
        schema["labels"] = pl.String
    if order is not None and order != time:
        if not (input_schema[order].is_numeric() or input_schema[order].is_temporal()):
            raise UsageError(
                f"the order column {format_value(order)} must hold numbers or timestamps; cast it"
            )
        schema[ORDER] = (
            TIMESTAMP_DTYPE if getattr(input_schema[order], "time_zone", None) else input_schema[order]
        )
    return frame, replace(reader, schema=pl.Schema(schema | {HASH: pl.Int32, POSITION: pl.Int64}))


def _infer_formats(
    frame: DataFrame, input_schema: pl.Schema, reader: SparkEventReader, dimension: int | None
) -> InferredFormats:
    """Infer the time type and the list lengths. A streaming DataFrame cannot be sampled."""
    single_columns = {role: names[0] for role, names in reader.names.items() if len(names) == 1}
    list_roles = [
        role
        for role in reader.vector_roles
        if role in single_columns and not input_schema[single_columns[role]].is_numeric()
    ]
    times = (
        ["time"]
        if "time" in single_columns and not isinstance(input_schema[single_columns["time"]], pl.Datetime)
        else []
    )
    inferred_columns = [
        frame.columns[reader.selected_columns.index(single_columns[role])] for role in list_roles + times
    ]
    sample = pl.DataFrame(schema=input_schema).clear(1)  # a row of nulls is enough to have the types checked
    if inferred_columns and not frame.isStreaming:
        first = frame.dropna(subset=inferred_columns).limit(SAMPLE_ROWS).toArrow()
        sample = pl.DataFrame(first.rename_columns(reader.selected_columns)) if len(first) else sample
    converter = reader.create_converter()
    for raw_columns in reader.get_raw_columns(sample):
        converter.convert(raw_columns)
    formats = converter.inferred_formats
    if "time" in single_columns:
        formats[f"time {single_columns['time']}"].setdefault("seconds", False)
    for role in list_roles:
        list_format = formats[f"{role} {single_columns[role]}"]
        list_format["width"] = dimension or list_format.get("width")
        if not list_format["width"]:
            raise UsageError(
                f"Spark must know the length of the lists in {format_value(single_columns[role])} in advance; "
                "give the model its dimension, or name one column for each number"
            )
    return formats


def _get_event_types(reader: SparkEventReader) -> dict[str, Any]:
    formats = {
        role: reader.inferred_formats.get(f"{role} {names[0]}", {}) for role, names in reader.names.items()
    }
    types: dict[str, Any] = {
        "key": pl.String,
        "value": pl.String if reader.traits.takes == "label" else pl.Float64,
    }
    types |= {role: pl.Float64 for role in CONSTANT_ROLES if getattr(reader.columns, role) is not None}
    if "censored" in formats:
        types["censored"] = pl.Boolean
    if "time" in formats:
        types["time"] = pl.Float64 if formats["time"].get("seconds") else TIMESTAMP_DTYPE
    for role in reader.vector_roles:
        types[role] = pl.Array(pl.Float64, len(reader.names[role]) * formats[role].get("width", 1))
    return types


def _flatten_fields(schema: StructType, parent: Column | None = None) -> Iterator[tuple[str, Column]]:
    """Each column and each field of a struct, by dotted name. A name with its own dot comes last, to win."""
    for field in sorted(schema, key=lambda field: not isinstance(field.dataType, StructType)):
        quoted = "`" + field.name.replace("`", "``") + "`"
        column = sql.col(quoted) if parent is None else parent.getField(field.name)
        if isinstance(field.dataType, StructType):
            yield from (
                (f"{field.name}.{name}", inner) for name, inner in _flatten_fields(field.dataType, column)
            )
        else:
            yield field.name, column


def _hash_keys(events: pl.DataFrame) -> Any:
    """Checkpoints depend on this never changing: 31 bits of the CRC-32 of the key's text."""
    if "key" not in events.columns:
        return np.zeros(events.height, np.int32)
    keys = events["key"].cast(pl.String).fill_null("").cast(pl.Binary).to_list()
    return (np.fromiter(map(crc32, keys), np.uint32, len(keys)) >> 1).astype(np.int32)
