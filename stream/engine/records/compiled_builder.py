"""Processing one event with the compiled row loop, as a table of one row."""

from array import array
from collections.abc import Callable, Iterator
from math import isfinite, nan
from typing import Any

import numpy as np

from stream.core.distribution import Distribution
from stream.core.event import Event, Key
from stream.core.frozen import Frozen, get_field_values
from stream.core.model import allocate_state
from stream.engine.jit.compiled_loop import CompiledLoop, get_state_arrays
from stream.engine.jit.single_row import SingleRowTable, has_scalar_events
from stream.engine.records.builder import RecordBuilder
from stream.engine.records.columns import OutputColumns, SummaryColumns
from stream.engine.records.output_block import ColumnAllocator
from stream.engine.records.record import EventTime, Record
from stream.engine.records.summary import Summary, to_json_value
from stream.engine.records.values import NO_COLUMN, VALUE_COUNT, VALUE_NAMES, FieldValues
from stream.engine.row_loop import ROW_ACCEPTED
from stream.engine.state.keyed_store import KeyedStateStore

_REASON_COLUMN = VALUE_NAMES.index("reason_code")


class DistributionColumns(Frozen):
    """The columns in which a row holds a distribution of the same class as `example`."""

    example: Distribution
    columns: SummaryColumns
    statistic_columns: dict[str, int]

    def posterior(self, row: array[float]) -> Any:
        """Reconstruct the distribution. `Summary` calls this as it would call a family's method."""
        return _reconstruct(self.example, iter(row[self.columns.fields :]))


def _make_row_property(name: str) -> Any:
    """Return a property that reads the statistic from the row, or computes it if it was not selected."""
    compute = getattr(Summary, name).fget

    def get_statistic(summary: Summary) -> Any:
        if (column := summary._source.statistic_columns[name]) == NO_COLUMN:
            return compute(summary)
        return number if isfinite(number := summary._state[column]) else None

    return property(get_statistic)


class RowSummary(Summary):
    """A summary whose `_source` is a `DistributionColumns`, and whose `_state` is the row."""

    mean, sd, median, low, high = map(_make_row_property, ("mean", "sd", "median", "low", "high"))

    @property
    def family(self) -> str:  # type: ignore[override]
        return str(self._source.example.family)

    @property
    def params(self) -> dict[str, Any]:
        names, column = self._source.example.param_names, self._source.columns.params
        return dict(zip(names, map(to_json_value, self._state[column : column + len(names)]), strict=True))


class CompiledRecordBuilder(RecordBuilder):
    """Builds records that read a copy of the output row, which has the selected statistics and each distribution."""

    def __init__(self, store: KeyedStateStore, loop: CompiledLoop) -> None:
        super().__init__(store)
        self._loop = loop
        self._allocator = ColumnAllocator(VALUE_COUNT)
        selected_fields = self.schema.selected_fields
        posterior, predictive = get_example_distributions(store)
        self._posterior = self._allocate(posterior, selected_fields.get("posterior", ()))
        self._predictive = self._allocate(predictive, selected_fields.get("predictive", ()))
        self._forecast = self._allocate(predictive, selected_fields.get("forecast", ()))
        self._proper_column = self._predictive.columns.proper
        forecast, unused = self._forecast.columns, SummaryColumns()
        columns = OutputColumns(
            self._tail,
            self._request,
            self._posterior.columns,
            self._predictive.columns,
            forecast=forecast if self._needs_forecast else unused,
            expected=unused if self._needs_forecast else forecast,
        )
        self._row = array("d", get_field_values(FieldValues(nan)))
        self._row.extend([nan] * (self._allocator.column_count - VALUE_COUNT))
        self._table = SingleRowTable(columns, np.frombuffer(self._row).reshape(-1, 1))
        self._bind_arguments()

    def _allocate(self, example: Distribution, parts: tuple[str, ...]) -> DistributionColumns:
        sizes = {"proper": 1, "params": len(example.param_names), "fields": _count_numbers(example)}
        sizes |= {part: 1 for part in ("mean", "sd", "median") if part in parts}
        if "low" in parts or "high" in parts:
            sizes["bounds"] = 2
        columns = SummaryColumns(
            True, **{name: self._allocator.allocate(size) for name, size in sizes.items()}
        )
        statistic_columns = {part: getattr(columns, part) for part in ("mean", "sd", "median")}
        statistic_columns |= {"low": columns.bounds, "high": columns.bounds + ("bounds" in sizes)}
        return DistributionColumns(example, columns, statistic_columns)

    def _bind_arguments(self) -> None:
        """The bound call holds raw pointers into the store, which are valid while its `buffer_version` is."""
        self._process_row: Callable[[], int] = self._loop.bind(
            get_state_arrays(self._store), self._table.arguments
        )
        self._buffer_version = self._store.buffer_version

    def build_record(self, slot: int, key: Key, time: EventTime, event: Event, is_bare: bool) -> Record:
        self._table.set_details(event)
        try:
            record = self.try_build_record(slot, key, time, event.value)
        finally:
            self._table.clear_details()
        return record or self._store.bound_model.reject_event(event)

    def try_build_record(self, slot: int, key: Key, time: EventTime, value: float) -> Record | None:
        table = self._table
        table.slot[0] = slot
        table.value[0] = value
        if self._buffer_version != self._store.buffer_version:
            self._bind_arguments()
        while not self._process_row():
            self._store.grow_arena()
            self._bind_arguments()
        if table.status[0] != ROW_ACCEPTED:
            return None
        row, tail = self._row[:], self._tail
        has_forecast = (row[_REASON_COLUMN] or self._needs_forecast) and row[
            self._forecast.columns.proper
        ] == 1.0
        return Record(
            self.schema,
            row,
            key,
            time,
            value,
            RowSummary(self._posterior, tail, row),
            RowSummary(self._predictive, tail, row) if row[self._proper_column] == 1.0 else None,
            RowSummary(self._forecast, tail, row) if has_forecast else None,
        )


def get_example_distributions(store: KeyedStateStore) -> tuple[Distribution, Distribution]:
    """Return the posterior and the predictive of the initial state."""
    model = store.bound_model
    state = allocate_state(model.state_size, True)
    model.initialize_state(state)
    return model.get_posterior(state), model.get_predictive(state, store.make_example_event())


def fits_in_row(store: KeyedStateStore) -> bool:
    """Return whether the model's events, parameters and distributions consist of scalars, as a row requires."""
    if not has_scalar_events(store.bound_model.traits):
        return False
    return all(
        all(isinstance(leaf, float | int) for leaf in _iterate_leaves(example))
        and all(isinstance(value, float | int) for value in example.param_values)
        for example in get_example_distributions(store)
    )


def _iterate_leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Frozen | tuple):
        for item in get_field_values(value) if isinstance(value, Frozen) else value:
            yield from _iterate_leaves(item)
    else:
        yield value


def _count_numbers(example: Distribution) -> int:
    return sum(1 for _ in _iterate_leaves(example))


def _reconstruct(example: Any, numbers: Iterator[float]) -> Any:
    if isinstance(example, Frozen):
        return type(example)(*[_reconstruct(item, numbers) for item in get_field_values(example)])
    if isinstance(example, tuple):
        return tuple([_reconstruct(item, numbers) for item in example])
    number = next(numbers)  # a user's formula may return an int for the initial state, and floats later
    return type(example)(number) if number.is_integer() else number
