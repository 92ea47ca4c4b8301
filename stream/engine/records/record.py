"""The record, whose class declares every field.

To add a field, declare it on `Record`. If it needs a new number, compute that in `values.py`.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Self

import msgspec

from stream.core.errors import UsageError
from stream.core.frozen import get_field_values
from stream.core.model import Traits
from stream.core.values import format_value
from stream.engine.alerts.episodes import STILL_FIRING
from stream.engine.alerts.reasons import (
    ANOMALY_REASONS,
    CRITICAL,
    NEW_NORMAL_SUFFIX,
    SILENT,
    WARNING,
    join_reasons,
)
from stream.engine.alerts.rules import format_rule_names
from stream.engine.options import Settings
from stream.engine.records.coefficients import CoefficientsField, has_coefficients
from stream.engine.records.fields import (
    CodedField,
    EventField,
    FieldSelection,
    IntegerField,
    IntervalField,
    NumberField,
    RecordField,
    RecordSchema,
    SummaryField,
    TableOnlyField,
)
from stream.engine.records.summary import (
    SUMMARY_PARTS,
    Summary,
    format_field,
    format_timestamp,
    to_json_value,
)
from stream.engine.records.values import SILENCE_REASON_CODE, FieldValues
lazy from stream.engine.timestamp_filter import Withdrawal

type EventTime = datetime | float | None

_REPR_FIELDS = (
    *("key", "time", "value", "n", "posterior", "predictive"),
    *("surprise", "reason", "resolved", "changepoint"),
)


def _decode_alert(schema: RecordSchema, reason_code: int, fired_rule_bits: int) -> bool:
    """Whether this event opens an episode or escalates it."""
    return bool(reason_code or fired_rule_bits)


def _decode_reason(schema: RecordSchema, reason_code: int, fired_rule_bits: int) -> str | None:
    """On an alert, the rules that fired and the kind of anomaly, joined by semicolons."""
    if reason_code == SILENCE_REASON_CODE:
        return SILENT
    anomaly = ANOMALY_REASONS[reason_code - 1] if reason_code else None
    return join_reasons(format_rule_names(schema.settings.rules, fired_rule_bits), anomaly)


def _decode_severity(
    schema: RecordSchema, reason_code: int, is_critical: int, fired_rule_bits: int
) -> str | None:
    """On an alert, `warning` or `critical`."""
    return CRITICAL if is_critical or fired_rule_bits else WARNING if reason_code else None


def _decode_firing(schema: RecordSchema, reason_code: int, firing_code: int, firing_rule_bits: int) -> bool:
    """Whether an anomaly or a rule is open after this event."""
    return bool(reason_code or firing_code or firing_rule_bits)


def _decode_leader(schema: RecordSchema, leader_code: int) -> str | None:
    """Under `auto`, a name for the structure and the noise that the model favours."""
    return schema.traits.component_names[leader_code - 1] if leader_code else None


def _decode_resolved(
    schema: RecordSchema, resolved_rule_bits: int, resolved_code: int, ends_silence: int
) -> str | None:
    """The reasons that ended on this event, joined by semicolons."""
    anomaly = ANOMALY_REASONS[abs(resolved_code) - 1] if resolved_code else None
    return join_reasons(
        format_rule_names(schema.settings.rules, resolved_rule_bits),
        f"{anomaly}{NEW_NORMAL_SUFFIX}" if resolved_code < 0 else anomaly,
        SILENT if ends_silence else None,
    )


class Record(msgspec.Struct, frozen=True, gc=False, eq=False):
    """The result of one event. Each field is decoded when it is read, and is None if undefined or infinite.

    >>> import stream
    >>> record = stream.Monitor("bernoulli", prior="flat", fields="n,posterior.mean").observe(1, key="checkout")
    >>> record.key, record.posterior.params
    ('checkout', {'alpha': 2.0, 'beta': 1.0})
    >>> record.to_dict()
    {'n': 1, 'posterior': {'mean': 0.6666666666666666}}
    """

    _schema: RecordSchema
    _values: Sequence[float]
    """Starts with the `FieldValues`, in order."""

    _key: str | None
    _time: EventTime
    _value: Any = None
    _posterior: Summary | None = None
    _predictive: Summary | None = None
    _forecast: Summary | None = None
    _labels: dict[str, str] | None = None

    key = EventField[str | None]("The event's key, as text.")
    time = EventField[EventTime]("The event's time: a UTC datetime, or seconds on the caller's own clock.")
    value = EventField[float | Any]("The event's value: a float, a list for a vector, or a label.")
    n = IntegerField[int]("The number of events accepted for this key, from 1.")
    posterior = SummaryField[Summary]("The posterior after the event. A silence alert has none.")
    predictive = SummaryField[Summary | None]("The predictive for the next value. None while improper.")
    log_score = NumberField[float | None]("The log density of the value under the predictive from before it.")
    surprise = NumberField[float | None]("-log10 of the value's p-value under the predictive from before it.")
    log_evidence = NumberField[float | None]("The sum of this key's log scores.")
    alert = CodedField(_decode_alert)
    reason = CodedField(_decode_reason)
    severity = CodedField(_decode_severity)
    firing = CodedField(_decode_firing)
    expected = IntervalField("On an anomaly, the predictive from before the value.", anomalies_only=True)
    changepoint = IntegerField[int | None]("The `n` of the first event of a new regime, reported once.")
    prob_above = NumberField[float | None](
        "The probability that the main parameter exceeds `threshold`.",
        default=lambda settings, traits: settings.has_threshold,
    )
    leader = CodedField(_decode_leader, default=lambda settings, traits: bool(traits.component_names))
    resolved = CodedField(_decode_resolved)
    anomaly_score = NumberField[float | None](
        "From 0 up, and comparable between keys. Above 1 is anomalous.", default=False
    )
    info_gain = NumberField[float | None]("KL(new posterior, previous posterior), in nats.", default=False)
    forecast = IntervalField("The predictive from before the value.", anomalies_only=False, default=False)
    coefficients = CoefficientsField[dict[str, dict[str, float | None]] | None](
        "Under regression, the mean, sd, low and high of each coefficient, by name.",
        default=lambda settings, traits: bool(settings.feature_names) and "features" in traits.covariates,
    )
    labels = EventField[dict[str, str] | None]("The labels of the key, by name.", default=False)
    row = TableOnlyField[int | None]("In a table, the index of the event's input row, from 0.", default=False)
    weight = TableOnlyField[float | None]("In a table, the event's weight.", default=False)
    trials = TableOnlyField[float | None]("In a table, the event's trials.", default=False)
    exposure = TableOnlyField[float | None]("In a table, the event's exposure.", default=False)
    censored = TableOnlyField[bool | None]("In a table, whether the value was censored.", default=False)

    @classmethod
    def for_silence(cls, schema: RecordSchema, key: str | None, time: EventTime, event_count: int) -> Self:
        """Return the alert for a key that has gone silent at `time`."""
        values = FieldValues(event_count, reason_code=SILENCE_REASON_CODE)
        return cls(schema, get_field_values(values), key, time)

    @classmethod
    def for_withdrawal(cls, schema: RecordSchema, withdrawal: Withdrawal, time: EventTime) -> Self:
        """Return the record that resolves the alerts of an event that was rolled back."""
        reasons, rules = withdrawal.reasons, schema.settings.rules
        values = FieldValues(
            withdrawal.n,
            firing_code=STILL_FIRING if withdrawal.is_firing else 0.0,
            resolved_code=sum(code for code, reason in enumerate(ANOMALY_REASONS, 1) if reason in reasons),
            resolved_rule_bits=sum(1 << index for index, rule in enumerate(rules) if rule.text in reasons),
        )
        return cls(schema, get_field_values(values), withdrawal.key, time)

    def to_dict(self) -> dict[str, Any]:
        """Return the selected fields as JSON values, nested as in the commands' output."""
        result = {}
        for name, parts in self._schema.selected_fields.items():
            value = getattr(self, name)
            result[name] = value.to_dict(parts) if parts and value is not None else value
        if self._labels and self._schema.settings.fields is None:
            result["labels"] = self._labels
        if "value" in result:
            result["value"] = to_json_value(self._value)
        if isinstance(self._time, datetime) and "time" in result:
            result["time"] = format_timestamp(self._time)
        return result

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and all(
            getattr(self, name) == getattr(other, name) for name in RECORD_FIELDS
        )

    def __repr__(self) -> str:
        values = {name: value for name in _REPR_FIELDS if (value := getattr(self, name)) is not None}
        return f"Record({', '.join(f'{name}={format_field(value)}' for name, value in values.items())})"


RECORD_FIELDS: dict[str, RecordField[Any]] = {
    name: field for name, field in vars(Record).items() if isinstance(field, RecordField)
}

# The interpreter inlines the getter of a plain property, but not that of another descriptor.
for _field in RECORD_FIELDS.values():
    setattr(Record, _field.name, property(_field.make_getter(), doc=_field.description))


def select_fields(settings: Settings, traits: Traits, extra_fields: tuple[str, ...] = ()) -> FieldSelection:
    """Resolve `settings.fields`, followed by `extra_fields`. The name "default" stands for the default fields."""
    default_names = [name for name, field in RECORD_FIELDS.items() if field.is_default(settings, traits)]
    selection: FieldSelection = {}
    for item in (*(("default",) if settings.fields is None else settings.fields), *extra_fields):
        for path in default_names if item == "default" else [item]:
            name, _, part = path.partition(".")
            field = RECORD_FIELDS.get(name)
            if field is None or not _is_valid_part(field, part):
                raise UsageError(
                    f"unknown field {format_value(path)}; the fields are {', '.join(RECORD_FIELDS)}, "
                    f"and within posterior and predictive: {', '.join(SUMMARY_PARTS)}"
                )
            parts = (part,) if part else field.default_parts
            selection[name] = tuple(dict.fromkeys((*selection.get(name, ()), *parts)))
    if not selection:
        raise UsageError("fields must name at least one field")
    if "coefficients" in selection and not has_coefficients(traits):
        raise UsageError("the field coefficients requires the model regression")
    if "prob_above" in selection and not settings.has_threshold:
        raise UsageError("the field prob_above requires the option threshold")
    return selection


def _is_valid_part(field: RecordField[Any], part: str) -> bool:
    return not part or part in field.parts or ("params" in field.parts and part.startswith("params."))


def get_value_names(field_names: Iterable[str]) -> tuple[str, ...]:
    """Return the `FieldValues` that these fields are decoded from."""
    return tuple(dict.fromkeys(value for name in field_names for value in RECORD_FIELDS[name].value_names))
