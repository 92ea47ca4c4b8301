"""Allocating output columns for the selected fields, and converting a filled block to a table of records."""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf, prod
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.distribution import Distribution, get_tail_probability
from stream.core.event import Event
from stream.core.model import allocate_state
from stream.engine.alerts.episodes import STARTED_FIRING
from stream.engine.alerts.reasons import NO_REASON, SHIFT_UP, SPIKE
from stream.engine.jit.policy import JitPolicy
from stream.engine.records.coefficients import build_coefficient_column
from stream.engine.records.columns import OutputColumns, SummaryColumns
from stream.engine.records.fields import (
    CodedField,
    FieldSelection,
    IntegerField,
    NumberField,
    RecordSchema,
)
from stream.engine.records.label_columns import (
    DEFERRED_TYPES,
    DeferredSummaryColumns,
    LabelSummarizer,
    build_label_column,
)
from stream.engine.records.output_block import ColumnAllocator, OutputBlock
from stream.engine.records.record import RECORD_FIELDS, get_value_names
from stream.engine.records.summary import get_part_names, select_params
from stream.engine.records.values import NO_COLUMN, ValueRequest, find_constant_values
from stream.engine.state.keyed_store import KeyedStateStore

type SeriesBuilder = Callable[[OutputBlock], pl.Series]

type RowFilter = Literal["final", "alerts", "episodes"]
"""Keeps the last record of each key, or the alerts and resolutions. "episodes" adds the records that notifications
depend on: each key's first, which ends the episodes of an expired key, and the one with the latest time."""

OBJECT_ROW_BYTES = 1024
"""The approximate memory that the Python objects of one row of a block keep alive."""

_DEFAULT_EVENT_COLUMNS = {
    "key": pl.Series("key", [None], pl.String),
    "time": pl.Series("time", [None], pl.Datetime("us", "UTC")),
    "value": pl.Series("value", [None], pl.Float64),
    "labels": pl.Series("labels", [None], pl.Map(pl.String, pl.String)),
    "row": pl.Series("row", [None], pl.Int64),
    "weight": pl.Series("weight", [1.0], pl.Float64),
    "trials": pl.Series("trials", [None], pl.Float64),
    "exposure": pl.Series("exposure", [None], pl.Float64),
    "censored": pl.Series("censored", [None], pl.Boolean),
}
"""The value of each `EventField` when the table of events has no such column."""


class RecordBatchBuilder:
    """The row loop fills a block as `output_columns` says, and `build_records` converts it.

    Args:
        store: Its model must have its dimensions bound.
        selected_fields: The fields to output.
        example_event: An event from which the shapes of the results can be found.
        jit: The policy for summarizing distributions over labels.
    """

    def __init__(
        self, store: KeyedStateStore, selected_fields: FieldSelection, example_event: Event, jit: JitPolicy
    ) -> None:
        model, settings = store.bound_model, store.settings
        self._schema, self._jit = RecordSchema(selected_fields, settings, model.traits), jit
        self._allocator = ColumnAllocator()
        self._builders: dict[str, SeriesBuilder] = {}
        self._deferred_examples: dict[str, Distribution] = {}
        self._holds_objects = False
        self._reserved_blocks: deque[tuple[int, OutputBlock]] = deque(maxlen=2)

        initial_state = allocate_state(model.state_size, model.traits.has_numeric_state)
        model.initialize_state(initial_state)
        predictive = model.get_predictive(initial_state, example_event)
        summaries = (
            self._add_summary("posterior", model.get_posterior(initial_state)),
            self._add_summary("predictive", predictive),
            self._add_interval("forecast", predictive),
        )
        values = ValueRequest.from_columns(self._add_values(find_constant_values(store)), store)
        previous_activity = self._allocator.allocate(2) if settings.silence < inf else NO_COLUMN
        self._sparse_columns = slice(self._allocator.column_count, None)
        """The columns that the row loop writes only on some rows."""

        expected = self._add_interval("expected", predictive)
        tail = get_tail_probability(settings.level)
        self.output_columns = OutputColumns(tail, values, *summaries, expected, previous_activity)

    def reserve_block(self, row_count: int) -> None:
        """Allocate a block for later and touch each page: page faults cost as much as a simple model's loop."""
        block = self._allocate_block(row_count)
        block[:, ::512] = np.nan
        self._reserved_blocks.append((row_count, block))

    def new_block(self, row_count: int) -> OutputBlock:
        """Return a block with at least `row_count` rows."""
        if self._reserved_blocks and (reserved := self._reserved_blocks.popleft())[0] == row_count:
            return reserved[1]
        return self._allocate_block(row_count)

    def _allocate_block(self, row_count: int) -> OutputBlock:
        # The padding keeps columns from lying a power of two apart, where they compete for the same cache lines.
        padded_count = row_count + 8 if row_count > 64 else max(row_count, 2)
        dtype = object if self._holds_objects else float
        block = np.empty((max(self._allocator.column_count, 2), padded_count), dtype)
        block[self._sparse_columns] = np.nan
        return block

    @property
    def row_bytes(self) -> int:
        """The memory that one row of a block takes."""
        return 8 * self._allocator.column_count + OBJECT_ROW_BYTES * self._holds_objects

    def get_row_mask(self, events: pl.DataFrame, block: OutputBlock, row_filter: RowFilter) -> pl.Series:
        """Return which rows pass the filter. The fields that it reads must be selected: `alert`, `resolved`, `n`."""
        if row_filter == "final":
            return events.get_column("key", default=pl.zeros(events.height, eager=True)).is_last_distinct()
        mask = self._builders["alert"](block) | self._builders["resolved"](block).is_not_null()
        if row_filter == "alerts":
            return mask
        mask |= self._builders["n"](block) == 1
        latest_row = events["time"].arg_max() if "time" in events.columns else None
        return mask if latest_row is None else mask.scatter(latest_row, True)

    def build_records(self, events: pl.DataFrame, block: OutputBlock) -> pl.DataFrame:
        """Return the records of `events`, given a block with one row for each."""
        columns, summarizer = [], LabelSummarizer(self.output_columns.tail, self._jit)
        for name in self._schema.selected_fields:
            if name in self._deferred_examples:
                columns.append(self._build_deferred_summary(name, block, summarizer).alias(name))
            elif name in self._builders:
                columns.append(self._builders[name](block).alias(name))
            elif name == "coefficients":
                posterior = self._builders["posterior"](block)
                columns.append(build_coefficient_column(posterior, self._schema.settings.feature_names))
            elif name == "weight" and name in events.columns:
                columns.append(events[name].fill_null(1.0))
            elif name in events.columns:
                columns.append(events[name].cast(pl.String) if name == "key" else events[name])
            else:
                columns.append(_repeat(_DEFAULT_EVENT_COLUMNS[name], block))
        return pl.DataFrame(columns)

    def suppress_drop_alerts(self, block: OutputBlock, row_mask: NDArray[np.bool_]) -> int:
        """In the masked rows, remove the alerts that too low a count would explain. Returns their number."""
        columns = self.output_columns.values.columns
        if columns.reason_code == NO_COLUMN:
            return 0
        suppressed = row_mask & ~np.isin(block[columns.reason_code], [NO_REASON, SPIKE, SHIFT_UP])
        block[self._sparse_columns, suppressed] = np.nan
        for column in {columns.reason_code, columns.is_critical, columns.resolved_code} - {NO_COLUMN}:
            block[column, suppressed] = 0.0
        if columns.firing_code != NO_COLUMN:
            block[columns.firing_code, suppressed & (block[columns.firing_code] == STARTED_FIRING)] = 0.0
        return int(suppressed.sum())

    def _add_values(self, constant_values: set[str]) -> dict[str, int]:
        """Allocate a column for each value that is needed and can vary."""
        value_names = get_value_names(self._schema.selected_fields)
        columns = {name: self._allocator.allocate(1) for name in value_names if name not in constant_values}
        for name in self._schema.selected_fields:
            match field := RECORD_FIELDS[name]:
                case IntegerField() if name in constant_values:
                    self._builders[name] = partial(_repeat, pl.Series([None], dtype=pl.Int64))
                case IntegerField():
                    self._builders[name] = partial(_build_integers, columns[name])
                case NumberField():
                    self._builders[name] = partial(_build_numbers, columns[name], ())
                case CodedField():
                    self._builders[name] = _CodedSeriesBuilder(field, self._schema, columns)
        return columns

    def _add_result(self, example: Any) -> tuple[int, SeriesBuilder]:
        """Allocate columns for results shaped like `example`. Returns the first, and the builder that reads them."""
        if isinstance(example, dict):
            self._holds_objects = True
            column = self._allocator.allocate(1)
            return column, partial(build_label_column, column)
        shape = np.shape(example)
        column = self._allocator.allocate(prod(shape))
        return column, partial(_build_numbers, column, shape)

    def _add_bounds(self, example: Distribution) -> tuple[int, dict[str, SeriesBuilder]]:
        (column, low), (_, high) = map(self._add_result, example.bounds(0.025))
        return column, {"low": low, "high": high}

    def _add_interval(self, name: str, example: Distribution) -> SummaryColumns:
        if name not in self._schema.selected_fields:
            return SummaryColumns()
        column, builders = self._add_bounds(example)
        selected_builders = {part: builders[part] for part in self._schema.selected_fields[name]}
        self._builders[name] = _NullableSeriesBuilder(partial(_build_struct, selected_builders), column)
        return SummaryColumns(True, bounds=column)

    def _add_summary(self, name: str, example: Distribution) -> SummaryColumns:
        if not (parts := self._schema.selected_fields.get(name, ())):
            return SummaryColumns()
        param_names = select_params(parts, example.param_names)
        if type(example) is DEFERRED_TYPES[name] and parts != ("family",):
            self._deferred_examples[name], self._holds_objects = example, True
            return DeferredSummaryColumns(True, mean=self._allocator.allocate(1))
        columns: dict[str, int] = {}
        builders: dict[str, SeriesBuilder] = {"family": partial(_repeat, _make_family_series(example))}
        if param_names:
            columns["params"] = self._allocator.column_count
            params = zip(example.param_names, example.param_values, strict=True)
            param_builders = {param: self._add_result(value)[1] for param, value in params}
            builders["params"] = partial(
                _build_struct, {param: param_builders[param] for param in param_names}
            )
        for part in sorted({"mean", "sd", "median"}.intersection(parts)):
            columns[part], builders[part] = self._add_result(getattr(example, part))
        if "low" in parts or "high" in parts:
            columns["bounds"], bound_builders = self._add_bounds(example)
            builders |= bound_builders
        self._builders[name] = partial(
            _build_struct, {part: builders[part] for part in get_part_names(parts)}
        )
        if name == "predictive":
            columns["proper"] = self._allocator.allocate(1)
            self._builders[name] = _NullableSeriesBuilder(self._builders[name], columns["proper"])
        return SummaryColumns(True, **columns)

    def _build_deferred_summary(
        self, name: str, block: OutputBlock, summarizer: LabelSummarizer
    ) -> pl.Series:
        example, parts = self._deferred_examples[name], self._schema.selected_fields[name]
        part_names = get_part_names(parts)
        distributions = block[getattr(self.output_columns, name).mean].tolist()
        series = summarizer.summarize(distributions, name, set(part_names))
        series["family"] = _repeat(_make_family_series(example), block)
        if param_names := select_params(parts, example.param_names):
            series["params"] = pl.DataFrame({param: series[param] for param in param_names}).to_struct()
        return pl.DataFrame({part: series[part] for part in part_names}).to_struct()


class _CodedSeriesBuilder:
    """Decodes each distinct combination of codes once. In most rows every code is 0."""

    def __init__(self, field: CodedField[Any], schema: RecordSchema, columns: dict[str, int]) -> None:
        self._code_columns = {name: columns[name] for name in field.value_names if name in columns}
        self._decode = partial(field.decode, schema, **dict.fromkeys(field.value_names, 0))
        self._empty = pl.Series(
            [field.empty_value], dtype=pl.String if field.empty_value is None else pl.Boolean
        )

    def __call__(self, block: OutputBlock) -> pl.Series:
        has_code = np.zeros(block.shape[1], bool)
        for column in self._code_columns.values():
            has_code |= block[column] != 0.0
        series, rows = _repeat(self._empty, block), np.flatnonzero(has_code)
        if not len(rows):
            return series
        codes = np.array([block[column, rows] for column in self._code_columns.values()], np.int64)
        distinct_codes, inverse = _find_distinct_columns(codes)
        values = [
            self._decode(**dict(zip(self._code_columns, row, strict=True)))
            for row in distinct_codes.T.tolist()
        ]
        distinct_values = pl.Series(values, dtype=series.dtype)
        return series.scatter(rows, distinct_values[inverse])  # unlike `gather`, indexing runs no query


def _find_distinct_columns(codes: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """Return what `np.unique(codes, axis=1, return_inverse=True)` does, without its slow sort of records."""
    inverse = np.zeros(codes.shape[1], np.int64)
    for component in codes:
        offsets = component - component.min()
        combined = inverse * (offsets.max() + 1) + offsets
        inverse = np.searchsorted(np.unique(combined), combined)
    representatives = np.zeros(inverse.max() + 1, np.intp)
    representatives[inverse] = np.arange(len(inverse))
    return codes[:, representatives], inverse


class _NullableSeriesBuilder:
    """Builds a struct that is null as a whole in the rows where `column` holds NaN."""

    def __init__(self, build: SeriesBuilder, column: int) -> None:
        self._build, self._column = build, column
        self._null: pl.Series | None = None

    def __call__(self, block: OutputBlock) -> pl.Series:
        is_valid = block[self._column] == block[self._column]
        if is_valid.all():
            return self._build(block)
        if self._null is None:
            self._null = self._build(block[:, :0]).clear(1)
        nulls = _repeat(self._null, block)
        return self._build(block).zip_with(pl.Series(is_valid), nulls) if is_valid.any() else nulls


def _build_numbers(column: int, shape: tuple[int, ...], block: OutputBlock) -> pl.Series:
    if not shape:
        return _nullify_non_finite(block[column].astype(float, copy=False))
    flat = _nullify_non_finite(block[column : column + prod(shape)].T.astype(float, order="C").ravel())
    return flat.reshape((block.shape[1], *shape))


def _nullify_non_finite(numbers: NDArray[np.float64]) -> pl.Series:
    if np.isfinite(numbers).all():
        return pl.Series(numbers)
    if (is_infinite := np.isinf(numbers)).any():
        numbers = np.where(is_infinite, np.nan, numbers)
    return pl.Series(numbers, nan_to_null=True)


def _build_integers(column: int, block: OutputBlock) -> pl.Series:
    numbers = block[column].astype(float, copy=False)
    if np.isfinite(numbers).all():
        return pl.Series(numbers.astype(np.int64))  # five times as fast as Polars' checked cast
    return _nullify_non_finite(numbers).cast(pl.Int64)


def _build_struct(builders: dict[str, SeriesBuilder], block: OutputBlock) -> pl.Series:
    return pl.DataFrame([build(block).alias(name) for name, build in builders.items()]).to_struct()


def _make_family_series(example: Distribution) -> pl.Series:
    return pl.Series([example.family], dtype=pl.Enum([example.family]))


def _repeat(single_value: pl.Series, block: OutputBlock) -> pl.Series:
    return single_value.new_from_index(0, block.shape[1]) if block.shape[1] else single_value.clear()


def project_records(
    records: pl.DataFrame, available: FieldSelection, selected: FieldSelection
) -> pl.DataFrame:
    """Narrow `records`, which have the fields `available`, to the fields and parts in `selected`."""
    if selected == available or not records.width:
        return records
    if all(parts == available[name] for name, parts in selected.items()):
        return records[list(selected)]  # avoids the query planner, which would dominate for a small table
    return records.select(
        name if parts == available[name] else _project_struct(name, parts, records.schema[name])
        for name, parts in selected.items()
    )


def _project_struct(name: str, parts: tuple[str, ...], dtype: Any) -> pl.Expr:
    struct, part_names = pl.col(name), get_part_names(parts)
    members = {field.name: struct.struct[field.name] for field in dtype.fields if field.name in part_names}
    if "params" in members and "params" not in parts:
        param_names = [part.removeprefix("params.") for part in parts if part.startswith("params.")]
        members["params"] = pl.struct(members["params"].struct[param] for param in param_names)
    return (
        pl.when(struct.is_not_null())
        .then(pl.struct(member.alias(part) for part, member in members.items()))
        .alias(name)
    )
