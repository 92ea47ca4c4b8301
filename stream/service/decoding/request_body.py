"""Decodes a request's body into structs that have exactly the fields which the stream's model can use."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from types import GenericAlias
from typing import Annotated, Any, NamedTuple, cast

import msgspec
import numpy as np

from stream.core.model import Traits
from stream.core.rejection import Rejection, RejectionCode
from stream.core.values import format_value
from stream.engine.options import Settings
from stream.service.errors import HttpError
from stream.service.limits import MAX_JSON_DEPTH, MAX_KEY_LENGTH, MAX_VECTOR_LENGTH

BoundedText = Annotated[str, msgspec.Meta(max_length=MAX_KEY_LENGTH)]
BoundedVector = Annotated[list[float], msgspec.Meta(min_length=1, max_length=MAX_VECTOR_LENGTH)]
NonNegative = Annotated[float, msgspec.Meta(ge=0.0)]
VALUE_TYPES: dict[str, Any] = {
    "number": float | BoundedText,
    "flag": float | bool | BoundedText,
    "vector": BoundedVector,
    "label": BoundedText | int | float | bool,
}
COVARIATE_FIELDS: dict[str, tuple[Any, ...]] = {
    "trials": (NonNegative | None, None),
    "exposure": (NonNegative | None, None),
    "sd": (NonNegative | None, None),
    "censored": (bool | int | BoundedText | None, None),
    "features": (BoundedVector | float,),
}
"""The type of each field, and its default if it is optional."""

FIELD_SAMPLE_BYTES = 1024

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NON_BLANK_LINE = re.compile(rb"\S[^\n]*")
_NON_BRACKET_BYTES = bytes(set(range(256)) - set(b"[]{}"))


class DecodedRequest(NamedTuple):
    """The well-formed events of one request, the index of each in the request, and the rejections of the others."""

    events: list[Any]
    indices: Sequence[int]
    rejected: list[Rejection]


class EventDecoder:
    """Checks the structure of posted events. `build_event_table` then interprets their values.

    Args:
        traits: The model's traits.
        settings: The stream's settings.
        max_events: The limit for one request.
        has_success_labels: Whether values are labels that the option `success` maps to 0 or 1.
    """

    def __init__(
        self, traits: Traits, settings: Settings, max_events: int, has_success_labels: bool = False
    ) -> None:
        value_type = VALUE_TYPES["label" if has_success_labels else traits.takes]
        fields: dict[str, Any] = {
            "value": (value_type,),
            "key": (BoundedText | int | float | bool | None, None),
            "labels": (dict[str, Any] | None, None),
            "time": (float | BoundedText | None, None),
            "weight": (float | None, None),
            **{name: COVARIATE_FIELDS[name] for name in traits.accepted_covariates},
        }
        if settings.bucket:
            fields = {name: fields[name] for name in ("key", "labels", "time", "trials") if name in fields}
            if settings.aggregate.name != "sum":
                fields.pop("trials", None)
            fields["value"] = (
                (value_type, 1.0)
                if settings.aggregate.is_additive and not has_success_labels
                else (value_type,)
            )
        if "trials" in traits.required_covariates and (settings.counter or settings.bucket):
            fields["trials"] = (NonNegative,) if settings.counter else (NonNegative, 1.0)
        self._declarations = fields
        self._get_decoders = cache(self._create_decoders)
        self._line_decoder = self._get_decoders(tuple(fields))[True]
        self.event_type = cast("Any", self._line_decoder.type)
        self._fields = {field.name: field for field in msgspec.structs.fields(self.event_type)}
        self._max_events = max_events

    def _create_decoders(self, names: tuple[str, ...]) -> dict[bool, msgspec.json.Decoder[Any]]:
        """Return the decoders of events that have only these fields, by whether they decode one line."""
        declarations: list[Any] = [(name, *self._declarations[name]) for name in names]
        event_type: Any = msgspec.defstruct(
            "Event", declarations, kw_only=True, forbid_unknown_fields=True, gc=False
        )
        return {
            True: msgspec.json.Decoder(event_type),
            False: msgspec.json.Decoder(event_type | GenericAlias(list, event_type)),
        }

    def decode(self, body: bytes, is_json_lines: bool, omits_unused_fields: bool = False) -> DecodedRequest:
        """Decode a JSON object or array or, with `is_json_lines`, one object on each non-blank line.

        With `omits_unused_fields`, the structs may lack optional fields that no event has, so that none is read.
        """
        if omits_unused_fields:
            head = body[:FIELD_SAMPLE_BYTES]
            names = (
                x for x, field in self._fields.items() if field.default is not None or x.encode() in head
            )
            with suppress(ValueError):
                return self._decode_valid(body, is_json_lines, tuple(names))
        try:
            return self._decode_valid(body, is_json_lines, tuple(self._fields))
        except ValueError:
            return self._decode_individually(body, is_json_lines)

    def _decode_valid(self, body: bytes, is_json_lines: bool, names: tuple[str, ...]) -> DecodedRequest:
        decoder = self._get_decoders(names)[is_json_lines]
        events = decoder.decode_lines(body) if is_json_lines else decoder.decode(body)
        events = events if isinstance(events, list) else [events]
        self._check_count(len(events))
        return DecodedRequest(events, range(len(events)), [])

    def _check_count(self, event_count: int) -> None:
        if event_count > self._max_events:
            raise HttpError(
                413, f"the request has {event_count:,} events, and the limit is {self._max_events:,}"
            )

    def _decode_individually(self, body: bytes, is_json_lines: bool) -> DecodedRequest:
        container_count = body.count(b"{") + body.count(b"[")  # each would become a Python object
        if container_count > 4 * self._max_events + 1:
            raise HttpError(
                413, f"the request has more JSON than the limit of {self._max_events:,} events could hold"
            )
        items = _NON_BLANK_LINE.findall(body) if is_json_lines else parse_json(body)
        items = items if isinstance(items, list) else [items]
        self._check_count(len(items))
        events, indices, rejections = [], [], []
        for index, item in enumerate(items):
            result = self._decode_line(item, index) if is_json_lines else self._convert_object(item, index)
            if isinstance(result, Rejection):
                rejections.append(result)
            else:
                events.append(result)
                indices.append(index)
        return DecodedRequest(events, indices, rejections)

    def _decode_line(self, line: bytes, index: int) -> Any:
        """Return an event or a `Rejection`."""
        with suppress(ValueError):
            return self._line_decoder.decode(line)
        try:
            return self._convert_object(parse_json(line), index)
        except HttpError as error:
            return Rejection(index, str(error), RejectionCode.MALFORMED, "")

    def _convert_object(self, item: Any, index: int) -> Any:
        """Return an event or a `Rejection`."""
        try:
            return _convert(item, self.event_type)
        except ValueError as error:
            field, reason = self._find_invalid_field(item) or ("", str(error))
            return Rejection(index, reason, RejectionCode.MALFORMED, field)

    def _find_invalid_field(self, item: Any) -> tuple[str, str] | None:
        """Return the first field of `item` that is unknown, invalid or absent, and the reason."""
        if not isinstance(item, dict):
            return None
        for name, value in item.items():
            if name not in self._fields:
                return (
                    "",
                    f"there is no field {format_value(name)}; this stream's events have {', '.join(self._fields)}",
                )
            try:
                _convert(value, self._fields[name].type)
            except UnicodeError:
                return name, f"{name} is not valid Unicode"
            except ValueError as error:
                return name, f"{name}: {error}"
        absent = (name for name, field in self._fields.items() if field.required and name not in item)
        return next(((name, f"field {name!r} is required") for name in absent), None)


def _convert(item: Any, target_type: Any) -> Any:
    result = msgspec.convert(item, target_type, strict=False)  # a number may be quoted, as in a file
    for part in msgspec.structs.astuple(result) if isinstance(result, msgspec.Struct) else [result]:
        if isinstance(part, str):
            part.encode()  # JSON can encode a lone surrogate, which is not text
    return result


def parse_json(text: bytes) -> Any:
    """Decode with the standard library, which accepts NaN, so that a NaN invalidates only its own event."""
    if text.count(b"[") + text.count(b"{") > MAX_JSON_DEPTH:
        brackets = np.frombuffer(_JSON_STRING.sub(b"", text).translate(None, _NON_BRACKET_BYTES), np.uint8)
        is_opening = (brackets == ord("[")) | (brackets == ord("{"))
        if np.cumsum(is_opening.view(np.int8) * 2 - 1, dtype=np.int32).max(initial=0) > MAX_JSON_DEPTH:
            raise HttpError(400, f"the JSON is nested more than {MAX_JSON_DEPTH} deep")
    try:
        return json.loads(text.decode("utf-8-sig"))
    except ValueError as error:
        at_new_object = isinstance(error, json.JSONDecodeError) and error.doc.startswith("\n{", error.pos - 1)
        hint = "; send JSON Lines as application/x-ndjson" if at_new_object else ""
        raise HttpError(400, f"invalid JSON: {error}{hint}") from None
