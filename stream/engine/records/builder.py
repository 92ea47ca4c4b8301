"""Processing one event in Python, and building its record."""

from typing import Any

from stream.core.distribution import get_tail_probability
from stream.core.event import Event, Key
from stream.core.family import Family
from stream.core.frozen import astuple
from stream.core.values import to_builtin
from stream.engine.records.fields import RecordSchema
from stream.engine.records.record import EventTime, Record, get_value_names, select_fields
from stream.engine.records.summary import Summary
from stream.engine.records.values import (
    ON_REQUEST_VALUES,
    VALUE_NAMES,
    ValueRequest,
    compute_field_values,
    find_constant_values,
)
from stream.engine.state.keyed_store import NO_SLOT, KeyedStateStore


class RecordBuilder:
    """Builds records whose summaries cost nothing until they are read."""

    def __init__(self, store: KeyedStateStore) -> None:
        model, settings = store.declared_model, store.settings
        self.schema = RecordSchema(select_fields(settings, model.traits), settings, model.traits)
        self.takes_floats = model.traits.takes in ("number", "flag")
        self._store = store
        self._tail = get_tail_probability(settings.level)
        self._needs_forecast = "forecast" in self.schema.selected_fields

        selected_values = get_value_names(self.schema.selected_fields)
        skipped_values = find_constant_values(store) | ON_REQUEST_VALUES.difference(selected_values)
        columns = {name: index for index, name in enumerate(VALUE_NAMES) if name not in skipped_values}
        self._request = ValueRequest.from_columns(columns, store)

        self._is_exact = isinstance(model, Family)
        self._can_reuse_predictive = (
            model.traits.takes != "vector"
        )  # a vector of counts implies its own trials
        self.invalidate_cache()

    def invalidate_cache(self) -> None:
        """Release the views of the last key's state. Call this before the store reallocates."""
        self._cached_slot = NO_SLOT
        self._cache: tuple[Any, ...] = ()

    def try_build_record(self, slot: int, key: Key, time: EventTime, value: float) -> Record | None:
        """Process an event that consists of `value` alone. Returns None, and changes nothing, if it is invalid."""
        event = Event(value)
        return (
            self.build_record(slot, key, time, event, True)
            if self._store.bound_model.accepts(event)
            else None
        )

    def build_record(self, slot: int, key: Key, time: EventTime, event: Event, is_bare: bool) -> Record:
        """Process a valid event.

        `is_bare` means that it has no covariates, so the predictive of the key's previous record applies to it.
        """
        store, tail = self._store, self._tail
        processor = store.processor
        model = processor.model
        if is_bare and slot == self._cached_slot:
            state, model_state, forecast = self._cache
        else:
            state = store.prepare_state(slot)
            model_state = state[processor.model_offset :]
            model.advance_time(model_state, event.time)
            forecast = model.get_predictive(model_state, event)
        self._cached_slot = NO_SLOT
        counters, activity = store.global_counters_view, store.activity_view
        values = compute_field_values(
            processor, state, model_state, counters, activity, slot, event, forecast, self._request
        )
        if self._is_exact:
            statistics = model.read_summary(model_state)
            posterior, predictive = Summary(model, tail, statistics), model.predict(statistics, event)
            if is_bare and self._can_reuse_predictive:
                self._cached_slot, self._cache = slot, (state, model_state, predictive)
        else:
            posterior = Summary(model.get_posterior(model_state), tail)
            predictive = model.get_predictive(model_state, event)
        return Record(
            self.schema,
            astuple(values),
            key,
            time,
            event.value if self.takes_floats else to_builtin(event.value),
            posterior,
            Summary(predictive, tail) if predictive.proper else None,
            Summary(forecast, tail)
            if (values.reason_code or self._needs_forecast) and forecast.proper
            else None,
        )
