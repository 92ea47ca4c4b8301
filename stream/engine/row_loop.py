"""The loop over a table of events. The same code is interpreted for small inputs and compiled for large ones."""

from typing import Any

from stream.core.event import Event
from stream.core.frozen import Frozen, StateVector, asdict
from stream.engine.processor import KEY_ACTIVITY_SIZE, KEY_EVENT_COUNT, LAST_SEEN_TIME, EventProcessor
from stream.engine.records.columns import OutputColumns
from stream.engine.records.output_block import prefetch_output, write_result, write_selected
from stream.engine.records.values import NO_COLUMN, compute_field_values, get_state_values
from stream.engine.state.arena import StateArena

ROW_ACCEPTED, ROW_REJECTED = 1, 2
ALL_SLOTS = (0, 2**31)

PREFETCH_ROWS = 4
"""How many rows ahead a key's state is prefetched. With a million keys, each state comes from main memory."""

SCALAR_INPUT_DEFAULTS = {name: x for name, x in asdict(Event(None)).items() if isinstance(x, float | bool)}
"""The input columns other than `slot`, `value` and `features`, each with its value when it is absent."""


class InputColumns(Frozen):
    """One event per row. A row whose slot is negative is rejected."""

    slot: Any
    value: Any
    weight: Any
    time: Any
    trials: Any
    exposure: Any
    sd: Any
    censored: Any
    features: Any
    muted: Any

    def get_event(self, row: int) -> Event:
        return Event(
            self.value[row],
            self.weight[row],
            self.time[row],
            self.trials[row],
            self.exposure[row],
            self.sd[row],
            self.censored[row],
            self.features[row],
            self.muted[row],
        )


def process_rows(
    processor: EventProcessor,
    arena: StateArena,
    counters: StateVector,
    activity: StateVector,
    inputs: InputColumns,
    columns: OutputColumns,
    output: Any,
    status: Any,
    start_row: int,
    slot_range: tuple[int, int],
) -> int:
    """Process the rows from `start_row` on, and write their results to `output` and `status`.

    A valid row whose slot is outside `slot_range` belongs to another thread, and only advances the watermark.
    Returns the first unprocessed row, which is less than the row count if the arena must grow.
    """
    model, tail, row = processor.model, columns.tail, max(start_row, 0) - 1
    while (row := row + 1) < len(status):  # unlike `range`, this lets LLVM prove that `row` is not negative
        prefetch_output(output, row)
        if row + PREFETCH_ROWS < len(status) and len(arena.values):
            upcoming_slot = inputs.slot[row + PREFETCH_ROWS]
            is_own_slot = slot_range[0] <= upcoming_slot < slot_range[1]
            arena.prefetch_state(processor, upcoming_slot if is_own_slot else slot_range[0])
        slot = inputs.slot[row]
        event = inputs.get_event(row)
        if slot < 0 or not model.is_valid_event(event):
            status[row] = ROW_REJECTED
            continue
        if not slot_range[0] <= slot < slot_range[1]:
            if event.time == event.time:
                processor.advance_watermark(counters, event.time)
            continue
        state = arena.prepare_state(processor, slot)
        if len(state) == 0:
            return row
        if columns.values.tracks_activity:
            key_activity = activity[slot * KEY_ACTIVITY_SIZE :]
            if columns.previous_activity > NO_COLUMN:
                previous_activity = key_activity[LAST_SEEN_TIME], state[KEY_EVENT_COUNT]
                write_result(output, columns.previous_activity, row, previous_activity)
            processor.reset_if_expired(state, key_activity, counters, event.time)
        model_state = state[processor.model_offset :]
        model.advance_time(model_state, event.time)
        forecast = model.get_predictive(model_state, event)
        values = compute_field_values(
            processor, state, model_state, counters, activity, slot, event, forecast, columns.values
        )
        status[row] = ROW_ACCEPTED

        write_selected(output, columns.values.columns, row, values)
        if columns.posterior.is_requested:
            columns.posterior.write_summary(output, row, model.get_posterior(model_state), tail)
        if columns.predictive.is_requested:
            columns.predictive.write_summary(output, row, model.get_predictive(model_state, event), tail)
        if columns.forecast.is_requested:
            columns.forecast.write_summary(output, row, forecast, tail)
        if columns.expected.is_requested and values.reason_code != 0.0:
            columns.expected.write_summary(output, row, forecast, tail)
    return len(status)


def describe_state(
    processor: EventProcessor,
    state: StateVector,
    firing_rule_bits: float,
    event: Event,
    columns: OutputColumns,
    output: Any,
    row: int,
) -> None:
    """Write the results that follow from a key's state alone to `output`, which is filled with NaN."""
    model, model_state = processor.model, state[processor.model_offset :]
    write_selected(
        output,
        columns.values.columns,
        row,
        get_state_values(processor, state, firing_rule_bits, columns.values),
    )
    columns.posterior.write_summary(output, row, model.get_posterior(model_state), columns.tail)
    columns.predictive.write_summary(output, row, model.get_predictive(model_state, event), columns.tail)
