"""Running the row loop over a batch, interpreted or compiled."""

from time import thread_time
from typing import Any

import numpy as np
import polars as pl

from stream.core.errors import InvalidObservation
from stream.core.frozen import get_field_values
from stream.engine.jit.compiled_loop import CompiledLoop, get_state_arrays, to_nested_tuples
from stream.engine.jit.policy import JitPolicy
from stream.engine.jit.sharding import ShardedRun, split_slots
from stream.engine.records.columns import OutputColumns
from stream.engine.records.output_block import OutputBlock
from stream.engine.row_loop import ALL_SLOTS, ROW_REJECTED, InputColumns, process_rows
from stream.engine.state.keyed_store import KeyedStateStore
lazy from stream.engine.jit.encoded_labels import EncodedBatch

FIRST_CHUNK_ROWS = 32
MAX_CHUNK_ROWS = 4096

MIN_SAMPLE_ROWS, SAMPLE_SHARE = 512, 1 / 64
"""The first rows of a batch run on one thread. Their time decides how many threads the rest get."""

MIN_SHARD_SECONDS = 0.005
MIN_SHARDED_SECONDS_PER_EVENT = 1.6e-7
"""A cheaper loop is bound by memory, and every thread reads every row."""


class TieredExecutor:
    """Interprets a batch in chunks of growing size, and hands the rest to compiled code once the policy has it."""

    def __init__(self, store: KeyedStateStore, columns: OutputColumns, jit: JitPolicy) -> None:
        self._store, self._columns, self._jit = store, columns, jit
        self._flat_columns = to_nested_tuples(columns)
        # Polars' count respects CPU affinity, container quotas, and the share of a Spark task.
        self._max_thread_count = store.settings.threads or pl.thread_pool_size()

    def run(
        self, inputs: InputColumns, output: OutputBlock, status: Any, labels: EncodedBatch | None = None
    ) -> dict[int, InvalidObservation]:
        """Process every row. Returns the error for each row that a user's updater rejected while updating.

        `labels` is the same batch for the compiled loop of labels, which requires a policy that `encodes_labels`.
        """
        errors: dict[int, InvalidObservation] = {}
        row, chunk_rows, seconds_per_event = 0, FIRST_CHUNK_ROWS, 0.0
        while row < len(status):
            pending_seconds = seconds_per_event * (len(status) - row)
            if labels and (function := self._jit.get_compiled_function(pending_seconds)):
                if labels.try_run(function, self._columns, output, status, row):
                    break
                labels = None
            if loop := self._jit.get_compiled_loop(pending_seconds):
                self._run_compiled(loop, inputs, output, status, row)
                break
            end, start_time = min(row + chunk_rows, len(status)), thread_time()
            errors |= self._interpret(inputs, output, status, row, end)
            elapsed_seconds = thread_time() - start_time
            if labels or self._store.bound_model.traits.has_numeric_state:
                self._jit.add_interpreted_time(elapsed_seconds)
            # The first chunk runs with cold caches, so its time overestimates that of the rest.
            seconds_per_event = elapsed_seconds / (end - row) / (4.0 if row == 0 else 1.0)
            row, chunk_rows = end, min(chunk_rows * 8, MAX_CHUNK_ROWS)
        return errors

    def _run_compiled(
        self, loop: CompiledLoop, inputs: InputColumns, output: OutputBlock, status: Any, row: int
    ) -> None:
        arguments, row_count = (get_field_values(inputs), self._flat_columns, output), len(status)
        sample_rows = max(MIN_SAMPLE_ROWS, int(SAMPLE_SHARE * row_count))
        if self._max_thread_count > 1 and len(self._store.slots) > 1 and row_count - row > 2 * sample_rows:
            start_time = thread_time()
            self._run_on_this_thread(loop, arguments, status[: row + sample_rows], row)
            row, seconds_per_event = row + sample_rows, (thread_time() - start_time) / sample_rows
            shard_count = min(
                self._max_thread_count, int(seconds_per_event * (row_count - row) / MIN_SHARD_SECONDS)
            )
            if shard_count > 1 and seconds_per_event > MIN_SHARDED_SECONDS_PER_EVENT:
                sharded_run = ShardedRun(loop, self._store, (*arguments, status), row_count)
                sharded_run.run(split_slots(inputs.slot[row:], shard_count), row)
                return
        self._run_on_this_thread(loop, arguments, status, row)

    def _run_on_this_thread(
        self, loop: CompiledLoop, arguments: tuple[Any, ...], status: Any, row: int
    ) -> None:
        while (row := loop.bind(get_state_arrays(self._store), (*arguments, status), row)()) < len(status):
            self._store.grow_arena()

    def _interpret(
        self, inputs: InputColumns, output: OutputBlock, status: Any, start: int, end: int
    ) -> dict[int, InvalidObservation]:
        store = self._store
        chunk = InputColumns(
            *(x[start:end].tolist() if x.ndim == 1 else x[start:end] for x in get_field_values(inputs))
        )
        output, status = output[:, start:end], status[start:end]
        errors: dict[int, InvalidObservation] = {}
        row = 0
        while row < len(status):
            state = store.processor, store.arena, store.global_counters_view, store.activity_view
            try:
                row = process_rows(*state, chunk, self._columns, output, status, row, ALL_SLOTS)
            except InvalidObservation as error:
                row += int(np.argmin(status[row:] != 0))
                status[row], errors[start + row] = ROW_REJECTED, error.with_traceback(None)
                row += 1
            else:
                if row < len(status):
                    store.grow_arena()
        return errors
