"""Running a batch of labels on the compiled row loop.

The states of `categorical` are Python objects. For each batch, those of its keys are converted to the state vectors of
`EncodedCategoricalModel`, and back afterwards.
"""

from collections.abc import Container
from dataclasses import dataclass
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.core.event import Event, Key
from stream.core.frozen import get_field_values, replace
from stream.engine.alerts.model_based import BASELINE, BASELINE_ADVANTAGE, ModelBasedPolicy
from stream.engine.jit.compiled_loop import CompiledLoop, make_read_only, to_nested_tuples
from stream.engine.key_encoding import EncodedKeys
from stream.engine.processor import KEY_EVENT_COUNT, KEY_HEADER_SIZE, EventProcessor
from stream.engine.records.columns import OutputColumns
from stream.engine.records.output_block import OutputBlock
from stream.engine.row_loop import InputColumns
from stream.engine.state.keyed_store import KeyedStateStore
from stream.families.categorical import CategoricalModel
from stream.families.encoded_categorical import LabelCodec, is_exact_amount
lazy from stream.engine.jit.compiler import CompiledFunction

DISTRIBUTION_FIELDS = ("posterior", "predictive", "expected")
"""These need every label's probability, so `write_distributions` computes them afterwards for the rows in use."""

PYTHON_ONLY_FIELDS = ("forecast", "info_gain")

KEY_COST_ROWS, LABEL_COST_ROWS = 4.0, 0.05
"""Converting a key, and each of its labels, takes as long as interpreting this many rows."""

MAX_ARENA_SIZE = 1 << 24
MAX_CODE_COUNT = 4096
"""An event may visit every code, which beyond this takes longer than Python's tree of counts."""


def can_encode_labels(model: Any, field_names: Container[str], is_filtered: bool = False) -> bool:
    """Return whether an `EncodedBatch` gives these fields as `model` does, for all rows or for a filtered few."""
    excluded_fields = PYTHON_ONLY_FIELDS + (() if is_filtered else DISTRIBUTION_FIELDS)
    if type(model) is not CategoricalModel or any(name in field_names for name in excluded_fields):
        return False
    prior = model.prior
    amounts = np.array([prior.total, prior.unseen, *prior.listed.values()])
    return bool(is_exact_amount(amounts).all() and amounts[2:].all())


def encode_processor(processor: EventProcessor, codec: LabelCodec | None = None) -> EventProcessor:
    """Return `processor` for the codec's model. Without a codec, the result has the same type."""
    model, policy = (codec or LabelCodec(processor.model.prior, set())).model, processor.policy
    if isinstance(policy, ModelBasedPolicy):
        policy = replace(policy, baseline_model=model)
    offset = KEY_HEADER_SIZE + policy.state_size
    return replace(processor, model=model, policy=policy, rules_offset=offset, model_offset=offset)


@dataclass
class EncodedRun:
    """The progress of the compiled loop through a batch. `vectors` has a row for each slot."""

    loop: CompiledLoop
    codec: LabelCodec
    inputs: InputColumns
    columns: OutputColumns
    vectors: NDArray[np.float64]
    counters: NDArray[np.float64]
    activity: NDArray[np.float64]
    row: int

    def copy(self) -> EncodedRun:
        arrays = self.vectors.copy(), self.counters.copy(), self.activity.copy()
        return EncodedRun(self.loop, self.codec, self.inputs, self.columns, *arrays, self.row)

    def process_until(self, end_row: int, output: OutputBlock, status: Any) -> None:
        unused = np.zeros(2, np.int64)  # the vectors have a fixed size
        arena = self.vectors.ravel(), self.vectors.shape[1], unused, unused, unused
        arguments = get_field_values(self.inputs), to_nested_tuples(self.columns), output, status[:end_row]
        self.row = self.loop.bind((arena, self.counters, self.activity), arguments, self.row)()

    def get_model_state(self, row: int) -> NDArray[np.float64]:
        return self.vectors[self.inputs.slot[row], -self.codec.model.state_size :]


class EncodedBatch:
    """The rows of one batch, and the states of their keys. `labels` encodes the column `value`."""

    def __init__(self, store: KeyedStateStore, inputs: InputColumns, labels: EncodedKeys) -> None:
        self._store, self._inputs, self._labels = store, inputs, labels
        self._initial_run: EncodedRun | None = None
        """A copy of the compiled run from before its first row, if distributions are selected."""

        self._slots = np.flatnonzero(np.bincount(inputs.slot + 1)[1:])  # a rejected row has the slot -1
        self._vectors = store.values.reshape(-1, store.slot_size)
        self._has_baseline = isinstance(store.processor.policy, ModelBasedPolicy)
        self._prefix_size = KEY_HEADER_SIZE + BASELINE if self._has_baseline else store.processor.model_offset
        """The number of leading floats that both kinds of state vector share."""

    def try_run(
        self,
        function: CompiledFunction,
        columns: OutputColumns,
        output: OutputBlock,
        status: Any,
        start_row: int,
    ) -> bool:
        """Process the rows from `start_row` on. Returns False, and does nothing, if that would be inexact or slow."""
        store, inputs, labels = self._store, self._inputs, self._labels
        model: Any = store.bound_model
        row_count = len(inputs.slot) - start_row
        if KEY_COST_ROWS * len(self._slots) > row_count or (inputs.weight != 1.0).any():
            return False
        prefixes = self._vectors[self._slots, : self._prefix_size].astype(float)
        summaries = [
            (slot, offset, model.read_summary(self._vectors[slot, offset:]))
            for slot, offset in self._locate_summaries(prefixes, store.processor)
        ]
        if LABEL_COST_ROWS * sum(len(counts.counts) for *_, counts in summaries) > row_count:
            return False
        max_code_count = min(model.max_labels, MAX_CODE_COUNT)
        if len(labels.names) > max_code_count:
            return False
        valid_labels = {label for label in labels.names if label is not None and model.accepts(Event(label))}
        codec = LabelCodec(model.prior, valid_labels.union(*(counts.counts for *_, counts in summaries)))
        processor = encode_processor(store.processor, codec)
        slot_size = processor.model_offset + codec.model.state_size
        if len(codec.codes) > max_code_count or store.capacity * slot_size > MAX_ARENA_SIZE:
            return False

        vectors = np.zeros((store.capacity, slot_size))
        vectors[self._slots, : self._prefix_size] = prefixes
        for (*_, counts), (slot, offset) in zip(
            summaries, self._locate_summaries(prefixes, processor), strict=True
        ):
            if not codec.encode_counts(counts, vectors[slot, offset:]):
                return False
        code_by_label: dict[Key, int] = {label: codec.codes[label] for label in valid_labels}
        codes = np.array([code_by_label.get(label, nan) for label in labels.names], np.float64)
        encoded_inputs = replace(inputs, value=make_read_only(labels.get_row_slots(codes)))
        loop = CompiledLoop(function, processor)
        run = EncodedRun(
            loop, codec, encoded_inputs, columns, vectors, store.global_counters, store.activity, start_row
        )
        if output.dtype == object:
            self._initial_run, numbers = run.copy(), np.full(output.shape, nan)
            run.process_until(len(status), numbers, status)
            output[:, start_row:] = numbers[:, start_row:]
        else:
            run.process_until(len(status), output, status)
        self._store_vectors(vectors, processor, codec)
        return True

    def write_distributions(self, output: OutputBlock, rows: NDArray[np.intp]) -> None:
        """Complete `output`, which has the results of these accepted rows, by repeating the run up to each."""
        if (run := self._initial_run) is None:
            return
        model: Any = self._store.bound_model
        columns, tail, reason_column = run.columns, run.columns.tail, run.columns.values.columns.reason_code
        numbers = np.empty((len(output), len(run.inputs.slot) + 2))
        status = np.zeros(len(run.inputs.slot), np.uint8)
        for index, row in enumerate(rows.tolist()):
            if row < run.row:  # it was interpreted
                continue
            run.process_until(row + 1, numbers, status)
            event, state = self._inputs.get_event(row), run.get_model_state(row)
            counts = run.codec.decode_counts(state)
            if columns.posterior.is_requested:
                columns.posterior.write_summary(output, index, model.posterior(counts), tail)
            if columns.predictive.is_requested:
                columns.predictive.write_summary(output, index, model.predict(counts, event), tail)
            if columns.expected.is_requested and output[reason_column, index]:
                forecast = model.predict(run.codec.decode_counts(state, event.value), event)
                columns.expected.write_summary(output, index, forecast, tail)

    def _store_vectors(
        self, vectors: NDArray[np.float64], processor: EventProcessor, codec: LabelCodec
    ) -> None:
        prefixes = vectors[self._slots, : self._prefix_size]
        self._vectors[self._slots, : self._prefix_size] = prefixes
        self._vectors[self._slots, self._prefix_size :] = 0.0
        sources, targets = (self._locate_summaries(prefixes, x) for x in (processor, self._store.processor))
        for (slot, offset), target in zip(sources, targets, strict=True):
            self._vectors[target] = codec.decode_counts(vectors[slot, offset:])

    def _locate_summaries(
        self, prefixes: NDArray[np.float64], processor: EventProcessor
    ) -> list[tuple[int, int]]:
        """Return the slot and the offset of each model state and baseline that is in use."""
        locations = [
            (slot, processor.model_offset) for slot in self._slots[prefixes[:, KEY_EVENT_COUNT] > 0.0]
        ]
        if self._has_baseline:
            uses_baseline = prefixes[:, KEY_HEADER_SIZE + BASELINE_ADVANTAGE] > 0.0
            locations += [(slot, self._prefix_size) for slot in self._slots[uses_baseline]]
        return locations
