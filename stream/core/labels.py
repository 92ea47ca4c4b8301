"""Labels: named text that describes a key, such as its host or zone."""

from collections.abc import Mapping
from numbers import Real

import msgspec

from stream.core.errors import InvalidObservation
from stream.core.values import format_value, parse_label

METRIC_NAME_LABEL = "__name__"
MAX_LABEL_COUNT = 64
MAX_LABELS_LENGTH = 16_384
"""The limit on the characters in the names and values of one event's labels."""

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder(dict[str, str]).decode


def parse_labels(labels: object) -> dict[str, str]:
    """Validate users' labels and convert them to text. As in Prometheus, an empty label is an absent one."""
    if not isinstance(labels, Mapping):
        raise InvalidObservation(f"labels must map names to text, got {format_value(labels)}", field="labels")
    parsed = {}
    for name, value in labels.items():
        if not (isinstance(name, str) and name and isinstance(value, str | Real | None)):
            item = f"{format_value(name)}: {format_value(value)}"
            raise InvalidObservation(f"labels must map names to text, got {item}", field="labels")
        if value is not None and value == value and (text := parse_label(value, "labels")):
            parsed[str(name)] = text
    length = sum(map(len, parsed)) + sum(map(len, parsed.values()))
    if len(parsed) > MAX_LABEL_COUNT or length > MAX_LABELS_LENGTH:
        raise InvalidObservation(
            f"labels must have at most {MAX_LABEL_COUNT} items and {MAX_LABELS_LENGTH:,} characters, "
            f"got {len(parsed):,} and {length:,}",
            field="labels",
        )
    try:
        _encode_sorted(parsed)
    except UnicodeError:
        raise InvalidObservation("labels must be valid Unicode", field="labels") from None
    return parsed


def encode_labels(labels: Mapping[str, str]) -> str | None:
    """Return the form in which tables of events and states hold labels: JSON with sorted names, or None if empty.

    >>> encode_labels({"job": "api", "az": "b", "pod": ""})
    '{"az":"b","job":"api"}'
    """
    present = {name: value for name, value in labels.items() if value}
    return _encode_sorted(present).decode() if present else None


def decode_labels(encoded: str | None) -> dict[str, str]:
    return _decode(encoded) if encoded else {}


def matches_labels(labels: Mapping[str, str], required: Mapping[str, str]) -> bool:
    """Whether `labels` has every item of `required`, where an empty value requires the label to be absent."""
    return all(labels.get(name, "") == value for name, value in required.items())


def format_series_key(labels: Mapping[str, str]) -> str | None:
    """Return the key that `labels` determine, in PromQL notation, or None if there are none.

    >>> format_series_key({"job": "api", "__name__": "up"})
    'up{job="api"}'
    """
    metric_name = labels.get(METRIC_NAME_LABEL, "")
    is_plain_name = "{" not in metric_name
    pairs = ",".join(
        f"{_format_name(name)}={_quote(value)}"
        for name, value in sorted(labels.items())
        if value and not (name == METRIC_NAME_LABEL and is_plain_name)
    )
    return (metric_name if is_plain_name else "") + (f"{{{pairs}}}" if pairs else "") or None


def _format_name(name: str) -> str:
    """Quote a name that could make two sets of labels look alike."""
    return _quote(name) if "=" in name or "," in name or '"' in name else name


def _quote(text: str) -> str:
    return _encode_sorted(text).decode()
