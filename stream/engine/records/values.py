"""The numbers behind a record's scalar fields. Every interface and both execution tiers compute them here."""

from collections.abc import Mapping
from math import nan
from typing import Any, Self

import msgspec

from stream.core.event import Event
from stream.core.frozen import Frozen, StateVector, count_fields
from stream.core.model import InPlaceModel
from stream.engine.processor import (
    FIRING_RULES,
    KEY_ACTIVITY_SIZE,
    KEY_EVENT_COUNT,
    KEY_LOG_EVIDENCE,
    EventProcessor,
)
from stream.engine.state.keyed_store import KeyedStateStore

NO_COLUMN = -1
"""Comparing with `> NO_COLUMN` also tells the compiler that a column index is not negative."""

SILENCE_REASON_CODE = -1


class FieldValues(Frozen):
    """The floats that the fields of `Record` decode. NaN is a null number, and 0 is an empty code."""

    n: float
    log_score: float = nan
    surprise: float = nan
    log_evidence: float = nan
    anomaly_score: float = nan
    changepoint: float = nan
    info_gain: float = nan
    prob_above: float = nan
    leader_code: float = 0.0
    """1 + an index into the model's `component_names`."""

    reason_code: float = 0.0
    """1 + an index into `ANOMALY_REASONS`, or SILENCE_REASON_CODE."""

    is_critical: float = 0.0
    firing_code: float = 0.0
    """The anomaly's: NOT_FIRING, STARTED_FIRING or STILL_FIRING."""

    resolved_code: float = 0.0
    """The reason code of an anomaly that ended, negated if it was accepted as the new normal."""

    ends_silence: float = 0.0
    fired_rule_bits: float = 0.0
    resolved_rule_bits: float = 0.0
    firing_rule_bits: float = 0.0


VALUE_NAMES = FieldValues.__struct_fields__
VALUE_COUNT = count_fields(FieldValues)

SCORE_VALUES = frozenset({"log_score", "log_evidence"})
MODEL_VALUES = frozenset({"n", "changepoint", "info_gain", "prob_above", "leader_code"})
"""These and SCORE_VALUES can be computed without evaluating the alert policy."""

ON_REQUEST_VALUES = frozenset({"info_gain", "prob_above"})
"""`Monitor` computes these only if their fields are selected, and every other value always."""

ValueColumns: Any = msgspec.defstruct(
    "ValueColumns", [(name, int, NO_COLUMN) for name in VALUE_NAMES], bases=(Frozen,), module=__name__
)
"""The output column of each of the `FieldValues`. A costly value is computed only if it has a column."""


class ValueRequest(Frozen):
    """The values to compute, and the settings that they depend on."""

    columns: ValueColumns
    threshold: float
    tracks_activity: bool
    has_extra_values: bool
    """False if the values after `anomaly_score` have their defaults on every event outside an anomaly."""

    @classmethod
    def from_columns(cls, columns: Mapping[str, int], store: KeyedStateStore) -> Self:
        has_extra_values = store.tracks_activity or not MODEL_VALUES.isdisjoint(columns.keys() - {"n"})
        return cls(ValueColumns(**columns), store.settings.threshold, store.tracks_activity, has_extra_values)


def find_constant_values(store: KeyedStateStore) -> set[str]:
    """Return the names of the `FieldValues` that always have their defaults under this model and these settings."""
    model, names = store.declared_model, set()
    if type(model).get_new_regime_length is InPlaceModel.get_new_regime_length:
        names.add("changepoint")
    if not model.traits.component_names:
        names.add("leader_code")
    if not store.tracks_activity:
        names |= {"ends_silence", "fired_rule_bits", "resolved_rule_bits", "firing_rule_bits"}
    return names


def compute_field_values(
    processor: EventProcessor,
    state: StateVector,
    model_state: StateVector,
    counters: StateVector,
    activity: StateVector,
    slot: int,
    event: Event,
    predictive: Any,
    request: ValueRequest,
) -> FieldValues:
    """Process a valid event, which updates the key's state, and return the values for its record.

    `model_state` is the model's part of `state`, advanced to the event's time. `predictive` is computed from it.
    """
    model, columns = processor.model, request.columns
    if columns.info_gain > NO_COLUMN:
        previous_posterior = model.get_posterior(model_state)
    log_score, surprise, result = processor.process_event(state, model_state, counters, event, predictive)
    event_count, log_evidence = state[KEY_EVENT_COUNT], state[KEY_LOG_EVIDENCE]
    if not (request.has_extra_values or result.firing_code or result.reason or result.resolved_reason):
        return FieldValues(event_count, log_score, surprise, log_evidence, result.score)

    info_gain = prob_above = nan
    if columns.info_gain > NO_COLUMN or columns.prob_above > NO_COLUMN:
        posterior = model.get_posterior(model_state)
        if columns.info_gain > NO_COLUMN:
            info_gain = posterior.kl(previous_posterior)
        if columns.prob_above > NO_COLUMN:
            prob_above = processor.rules.get_probability_above(posterior, request.threshold)
    fired_rule_bits = resolved_rule_bits = firing_rule_bits = 0
    ends_silence = False
    if request.tracks_activity:
        key_activity = activity[slot * KEY_ACTIVITY_SIZE :]
        ends_silence = event_count > 1.0 and processor.ends_silence(key_activity, counters, event.time)
        fired_rule_bits, resolved_rule_bits = processor.update_activity(
            state, key_activity, counters, event, result.reason != 0
        )
        firing_rule_bits = int(key_activity[FIRING_RULES])
    has_changepoint = columns.changepoint > NO_COLUMN and not processor.is_muted(event)
    return FieldValues(
        event_count,
        log_score,
        surprise,
        log_evidence,
        result.score,
        processor.get_changepoint(state) if has_changepoint else nan,
        info_gain,
        prob_above,
        model.get_leader_index(model_state) + 1 if columns.leader_code > NO_COLUMN else 0,
        result.reason,
        1 if result.is_critical else 0,
        result.firing_code,
        -result.resolved_reason if result.is_accepted else result.resolved_reason,
        1 if ends_silence else 0,
        fired_rule_bits,
        resolved_rule_bits,
        firing_rule_bits,
    )


def get_state_values(
    processor: EventProcessor, state: StateVector, firing_rule_bits: float, request: ValueRequest
) -> FieldValues:
    """Return the values that follow from a key's state alone. Those that describe one event are null."""
    model, model_state = processor.model, state[processor.model_offset :]
    prob_above = nan
    if request.columns.prob_above > NO_COLUMN:
        prob_above = processor.rules.get_probability_above(
            model.get_posterior(model_state), request.threshold
        )
    return FieldValues(
        n=state[KEY_EVENT_COUNT],
        log_evidence=state[KEY_LOG_EVIDENCE],
        prob_above=prob_above,
        leader_code=model.get_leader_index(model_state) + 1,
        firing_code=processor.get_alert_status(state).firing_code,
        firing_rule_bits=firing_rule_bits,
    )
