"""The kinds of record field. `Record` declares each field as one of these, and both builders derive from that."""

from collections.abc import Callable
from inspect import signature
from math import isfinite
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any

from stream.core.frozen import Frozen
from stream.core.model import Traits
from stream.engine.options import Settings
from stream.engine.records.summary import DEFAULT_SUMMARY_PARTS, SUMMARY_PARTS, Summary
from stream.engine.records.values import VALUE_NAMES

type FieldSelection = dict[str, tuple[str, ...]]
"""The selected fields in order, each with its selected parts. A part may be one parameter: "params.mu"."""


class RecordSchema(Frozen):
    """What all records of one stream share."""

    selected_fields: FieldSelection
    settings: Settings
    traits: Traits


type DefaultCondition = bool | Callable[[Settings, Traits], bool]


class RecordField[Value]:
    """The declaration of a field whose Python value has type `Value`.

    Args:
        description: The docstring of the attribute.
        default: Whether the field is output when `fields` is not given, or a predicate that decides it.
    """

    name: str
    description: str
    parts: tuple[str, ...] = ()
    default_parts: tuple[str, ...] = ()

    def __init__(self, description: str, *, default: DefaultCondition = True) -> None:
        self.description, self._default = description, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    if TYPE_CHECKING:

        def __get__(self, record: object, owner: type) -> Value: ...

    def is_default(self, settings: Settings, traits: Traits) -> bool:
        return self._default(settings, traits) if callable(self._default) else self._default

    @property
    def value_names(self) -> tuple[str, ...]:
        """The `FieldValues` that the field is decoded from."""
        return ()

    def make_getter(self) -> Callable[[Any], Any]:
        """Return the function that reads the field from a `Record`."""
        return attrgetter(f"_{self.name}")


class EventField[Value](RecordField[Value]):
    """A column of the table of events that is copied to the records."""


class TableOnlyField[Value](EventField[Value]):
    """An `EventField` that a single event does not have."""

    def make_getter(self) -> Callable[[Any], Any]:
        return lambda record: None


class NumberField[Value](RecordField[Value]):
    """The float of the same name in `FieldValues`. It is null if NaN or infinite."""

    @property
    def value_names(self) -> tuple[str, ...]:
        return (self.name,)

    def make_getter(self) -> Callable[[Any], Any]:
        index = VALUE_NAMES.index(self.name)
        return lambda record: number if isfinite(number := record._values[index]) else None


class IntegerField[Value](NumberField[Value]):
    """A `NumberField` that holds an integer."""

    def make_getter(self) -> Callable[[Any], Any]:
        index = VALUE_NAMES.index(self.name)
        return lambda record: int(number) if (number := record._values[index]) == number else None


class CodedField[Value](RecordField[Value]):
    """A string or a boolean that a function decodes from integer codes.

    The function takes the `RecordSchema`, then the `FieldValues` that its other parameters name.
    """

    def __init__(self, decode: Callable[..., Value], *, default: DefaultCondition = True) -> None:
        super().__init__(decode.__doc__ or "", default=default)
        self.decode = decode
        self._value_names = tuple(signature(decode).parameters)[1:]
        self.empty_value = decode(RecordSchema({}, Settings(), Traits("")), *[0] * len(self._value_names))
        """The value where every code is 0: None for a string field, and False for a boolean one."""

    @property
    def value_names(self) -> tuple[str, ...]:
        return self._value_names

    def make_getter(self) -> Callable[[Any], Any]:
        indices = [VALUE_NAMES.index(name) for name in self.value_names]
        decode, empty_value, get_codes = self.decode, self.empty_value, itemgetter(*indices)
        empty_codes = get_codes([0.0] * len(VALUE_NAMES))

        def get_value(record: Any) -> Any:
            if get_codes(record._values) == empty_codes:
                return empty_value
            return decode(record._schema, *[int(record._values[index]) for index in indices])

        return get_value


class SummaryField[Value](RecordField[Value]):
    """The summary of a distribution after the event."""

    parts, default_parts = SUMMARY_PARTS, DEFAULT_SUMMARY_PARTS


class IntervalField(RecordField[Summary | None]):
    """The interval of the predictive from before the event: on every record, or only where an anomaly opens."""

    parts = default_parts = ("low", "high")

    def __init__(self, description: str, *, anomalies_only: bool, default: DefaultCondition = True) -> None:
        super().__init__(description, default=default)
        self.anomalies_only = anomalies_only

    @property
    def value_names(self) -> tuple[str, ...]:
        return ("reason_code",) if self.anomalies_only else ()

    def make_getter(self) -> Callable[[Any], Any]:
        name, index = self.name, VALUE_NAMES.index("reason_code")
        if self.anomalies_only:
            return lambda record: record._forecast if record._values[index] else None
        return lambda record: record._forecast if name in record._schema.selected_fields else None
