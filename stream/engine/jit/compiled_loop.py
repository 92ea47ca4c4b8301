"""The calling convention of the compiled row loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.core.frozen import Frozen, get_field_values
from stream.engine.processor import EventProcessor
from stream.engine.records.columns import OutputColumns, SummaryColumns
from stream.engine.records.values import ValueColumns, ValueRequest
from stream.engine.row_loop import ALL_SLOTS, SCALAR_INPUT_DEFAULTS, InputColumns
from stream.engine.state.arena import StateArena
from stream.engine.state.keyed_store import KeyedStateStore
lazy from stream.engine.jit import compiler  # importing numba takes longer than a small job


class CompiledLoop:
    """The compiled `process_rows`, with its `processor` argument flattened once."""

    def __init__(self, function: compiler.CompiledFunction, processor: EventProcessor) -> None:
        self._function, self._processor = function, compiler.flatten_value(processor)[0]

    def bind(
        self,
        state_arrays: tuple[Any, ...],
        arguments: tuple[Any, ...],
        start_row: int = 0,
        slot_range: tuple[int, int] = ALL_SLOTS,
    ) -> Callable[[], int]:
        """Return a call of the loop, which is valid while this object and the arrays are alive and in place.

        Args:
            state_arrays: The arguments from `arena` to `activity`, as `get_state_arrays` returns them.
            arguments: The arguments from `inputs` to `status`, as nested tuples.
            start_row: The first row to process.
            slot_range: The slots to process.
        """
        return self._function.bind((self._processor, *state_arrays, *arguments, start_row, slot_range))


def get_state_arrays(store: KeyedStateStore) -> tuple[Any, ...]:
    return store.arena_arrays, store.global_counters, store.activity


def to_nested_tuples(value: Any) -> Any:
    """Convert a `Frozen` value whose fields are numbers, arrays and other such values."""
    return tuple(map(to_nested_tuples, get_field_values(value))) if isinstance(value, Frozen) else value


def make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def make_unused_columns() -> OutputColumns:
    """Return columns that request no results."""
    values, summary = ValueRequest(ValueColumns(), 0.0, False, False), SummaryColumns()
    return OutputColumns(0.0, values, summary, summary, summary, summary)


def make_example_arguments(processor: EventProcessor) -> tuple[Any, ...]:
    """Return arguments of the types that `process_rows` takes, which are the same for every table and selection."""
    floats, integers = np.zeros(0), np.zeros(0, np.int64)
    inputs = {name: np.zeros(0, type(default)) for name, default in SCALAR_INPUT_DEFAULTS.items()}
    inputs["slot"], inputs["features"] = np.zeros(0, np.int32), np.zeros((0, 0))
    inputs["value"] = np.zeros((0, 0)) if processor.model.traits.takes == "vector" else floats
    return (
        processor,
        StateArena(floats, 0, integers, integers, integers),
        floats,
        floats,
        InputColumns(**{name: make_read_only(column) for name, column in inputs.items()}),
        make_unused_columns(),
        np.zeros((2, 2)),
        np.zeros(0, np.uint8),
        0,
        ALL_SLOTS,
    )
