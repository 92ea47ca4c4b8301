"""Runs the row loop over a table of events, and builds the table of records."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from math import inf, nan
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.errors import InvalidObservation
from stream.core.event import Event, Key
from stream.core.frozen import Frozen, replace
from stream.core.rejection import Rejection
from stream.engine.alerts.silences import find_silences_within_batch, insert_silence_alerts
from stream.engine.jit.compiled_loop import make_read_only
from stream.engine.jit.executor import TieredExecutor
from stream.engine.jit.policy import JitPolicy
from stream.engine.key_encoding import EncodedKeys
from stream.engine.processor import (
    ALERT_COUNT,
    FIRING_RULES,
    KEY_ACTIVITY_SIZE,
    KEY_EVENT_COUNT,
    PREVIOUS_TIME,
    WATERMARK,
)
from stream.engine.records.batch_builder import RecordBatchBuilder, RowFilter
from stream.engine.records.fields import FieldSelection
from stream.engine.records.record import get_value_names
from stream.engine.records.values import MODEL_VALUES, SCORE_VALUES
from stream.engine.row_loop import ROW_ACCEPTED, SCALAR_INPUT_DEFAULTS, InputColumns, describe_state
from stream.engine.slot_assignment import assign_slots
from stream.engine.state.idle_keys import IdleKeyIndex
from stream.engine.state.keyed_store import NO_SLOT, KeyedStateStore
from stream.engine.time_columns import to_seconds_array
from stream.engine.watermark import compute_present_times, compute_watermarks
lazy from stream.engine.jit.encoded_labels import EncodedBatch, can_encode_labels

type MuteFunction = Callable[[pl.DataFrame], pl.Series]


class BatchResult(Frozen):
    """The result of a table of events."""

    records: pl.DataFrame
    """One for each accepted event, in order. Under `silence`, the alerts for silent keys are among them."""

    rejections: list[Rejection]
    expired_keys: list[Key]
    """The keys whose state was released."""


class BatchRunner:
    """The part of `Engine` that comes after the timestamp filter and preprocessing."""

    def __init__(
        self, store: KeyedStateStore, fields: FieldSelection, jit: JitPolicy, resumable: bool
    ) -> None:
        self._store, self._fields, self._jit = store, fields, jit
        value_names = set(get_value_names(fields))
        self._evaluates_alerts = resumable or bool(value_names - MODEL_VALUES - SCORE_VALUES)
        self._computes_scores = resumable or bool(value_names & SCORE_VALUES)
        self._prepared: tuple[Any, RecordBatchBuilder, TieredExecutor] | None = None
        self.idle_keys = IdleKeyIndex(store)
        self.mute_function: MuteFunction | None = None
        self.time_type: pl.DataType = pl.Datetime("us", "UTC")
        """The type of the events' times, which records that have no event must share."""

    @cached_property
    def _loop_jit(self) -> JitPolicy:
        """The row loop's policy. Where distributions of labels are selected, `_jit` is the summarizer's."""
        model = self._store.declared_model
        if model.traits.takes != "label" or self._jit.encodes_labels:
            return self._jit
        return JitPolicy(
            self._store, self._jit.mode, can_encode_labels(model, self._fields, is_filtered=True)
        )

    @property
    def working_bytes_per_row(self) -> int:
        return self._prepared[1].row_bytes if self._prepared else 0

    def reserve_output(self, row_count: int) -> None:
        if self._prepared:
            self._prepared[1].reserve_block(row_count)

    def run_batch(
        self,
        events: pl.DataFrame,
        keys: EncodedKeys | None = None,
        *,
        row_filter: RowFilter | None,
        ends_incomplete: bool = False,
    ) -> BatchResult:
        """Process the events. With `ends_incomplete`, those at the latest time are partial buckets."""
        store, row_count, silence = self._store, events.height, self._store.settings.silence
        muted = [self.mute_function(events).alias("muted")] if self.mute_function and row_count else []
        encodes_labels = (self._loop_jit if row_filter else self._jit).encodes_labels
        labels = EncodedKeys.from_series(events["value"]) if encodes_labels else None
        inputs = _make_inputs(events.with_columns(muted) if muted else events, labels)
        builder, executor = self._prepare(inputs)
        keys = keys or EncodedKeys.from_events(events)
        if row_count:
            slots, row_slots = assign_slots(store, self.idle_keys, keys, inputs)
            inputs = replace(inputs, slot=make_read_only(row_slots))
        watermark, previous_time = store.global_counters[[WATERMARK, PREVIOUS_TIME]].tolist()
        output, status = builder.new_block(row_count), np.zeros(row_count, np.uint8)
        encoded_batch = EncodedBatch(store, inputs, labels) if labels else None
        errors = executor.run(inputs, output, status, encoded_batch)

        output, times, is_accepted = output[:, :row_count], inputs.time, status == ROW_ACCEPTED
        if ends_incomplete and row_count:
            is_partial = (times == times.max()) & is_accepted
            store.global_counters[ALERT_COUNT] -= builder.suppress_drop_alerts(output, is_partial)
        rejected_rows = np.flatnonzero(~is_accepted).tolist()
        rejections = [self._make_rejection(events, inputs, row, errors) for row in rejected_rows]
        if rejections:
            event_counts = store.get_header_column(np.maximum(slots, 0), KEY_EVENT_COUNT)
            store.release_slots(
                keys.names[i] for i in np.flatnonzero((slots != NO_SLOT) & (event_counts == 0.0))
            )
            events, output, times = events.filter(is_accepted), output[:, is_accepted], times[is_accepted]
        kept_rows = None
        if row_filter:
            kept_rows = builder.get_row_mask(events, output, row_filter).arg_true().to_numpy()
            kept_output = output[:, kept_rows]
            if encoded_batch:
                encoded_batch.write_distributions(kept_output, np.flatnonzero(is_accepted)[kept_rows])
            records = builder.build_records(events[kept_rows], kept_output)
        else:
            records = builder.build_records(events, output)
        if silence < inf:
            watermarks, _ = compute_watermarks(
                times, watermark, previous_time, store.processor.max_watermark_step
            )
            activity = output[builder.output_columns.previous_activity :][:2]
            silences, last_rows = find_silences_within_batch(
                events, compute_present_times(watermarks, times), activity, watermark, silence, store.mutes
            )
            store.global_counters[ALERT_COUNT] += len(silences)
            silences += self.idle_keys.find_silences_since(watermark)
            records = insert_silence_alerts(
                records, watermarks, silences, self.time_type, last_rows, kept_rows
            )
        return BatchResult(records, rejections, self.idle_keys.release_expired_keys())

    def describe_keys(self, keys: list[Key]) -> pl.DataFrame:
        store, events = self._store, self._make_empty_events()
        builder, _ = self._prepare(_make_inputs(events))
        output, event = builder.new_block(len(keys))[:, : len(keys)], store.make_example_event()
        output[:] = nan
        for row, key in enumerate(keys):
            index = store.slots[key] * KEY_ACTIVITY_SIZE + FIRING_RULES
            firing_rule_bits = store.activity_view[index] if store.tracks_activity else 0.0
            describe_state(
                store.processor,
                store.get_present_vector(key),
                firing_rule_bits,
                event,
                builder.output_columns,
                output,
                row,
            )
        if keys:
            events = events.clear(len(keys)).with_columns(key=pl.Series(keys, dtype=pl.String))
        return builder.build_records(events, output)

    def _make_empty_events(self) -> pl.DataFrame:
        value_size, feature_count = self._store.dimensions
        value_types = {"vector": pl.Array(pl.Float64, max(value_size, 1)), "label": pl.String}
        schema: dict[str, Any] = {"time": self.time_type}
        schema["value"] = value_types.get(self._store.bound_model.traits.takes, pl.Float64)
        if feature_count:
            schema["features"] = pl.Array(pl.Float64, feature_count)
        return pl.DataFrame(schema=schema)

    def _prepare(self, inputs: InputColumns) -> tuple[RecordBatchBuilder, TieredExecutor]:
        """Bind the model's dimensions to those of `inputs`, and return the objects that depend on them."""
        store = self._store
        value = np.zeros(inputs.value.shape[1]) if inputs.value.ndim == 2 else nan
        store.bind_dimensions(Event(value, features=np.zeros(inputs.features.shape[1])))
        if self._prepared is None or self._prepared[0] is not store.bound_model:
            store.processor = replace(
                store.processor,
                computes_scores=self._computes_scores,
                evaluates_alerts=self._evaluates_alerts,
            )
            needs_real_event = len(inputs.value) and not store.bound_model.traits.has_numeric_state
            example_event = inputs.get_event(0) if needs_real_event else store.make_example_event()
            builder = RecordBatchBuilder(store, self._fields, example_event, self._jit)
            self._prepared = (
                store.bound_model,
                builder,
                TieredExecutor(store, builder.output_columns, self._loop_jit),
            )
        return self._prepared[1:]

    def _make_rejection(
        self, events: pl.DataFrame, inputs: InputColumns, row: int, errors: dict[int, InvalidObservation]
    ) -> Rejection:
        model, event = self._store.bound_model, inputs.get_event(row)
        if error := errors.get(row):
            return Rejection(row, str(error), error.code, error.field)
        if not model.is_valid_event(event):
            return model.make_rejection(event, row)
        key = events["key"][row] if "key" in events.columns else None
        return self._store.reject_new_key(key, row)


def _make_inputs(events: pl.DataFrame, labels: EncodedKeys | None = None) -> InputColumns:
    row_count, names = events.height, events.columns
    columns: dict[str, Any] = {
        name: make_read_only(to_seconds_array(events[name]) if name == "time" else events[name].to_numpy())
        if name in names
        else _make_constant_column(default, row_count)
        for name, default in SCALAR_INPUT_DEFAULTS.items()
    }
    features = events["features"].to_numpy() if "features" in names else np.empty((row_count, 0))
    values = labels.get_row_slots(np.array(labels.names, object)) if labels else events["value"].to_numpy()
    return InputColumns(
        slot=_make_constant_column(np.int32(NO_SLOT), row_count),
        value=make_read_only(values),
        features=make_read_only(features),
        **columns,
    )


@lru_cache(typed=True)
def _make_constant_column(value: Any, row_count: int) -> NDArray[Any]:
    return np.broadcast_to(value, row_count)
