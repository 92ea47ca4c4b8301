"""A fast path that decodes only the requested fields of JSON objects with the same structure as the first."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from stream.io.readers.input_options import match_columns


class PathSegment(NamedTuple):
    key: str
    conflicting_keys: tuple[str, ...]
    """The keys that `objects.extract_field` would prefer. An object that has one needs the general path."""


type FieldPath = tuple[PathSegment, ...]


class ConflictingField:
    """No JSON value decodes to this type, so a struct field of it rejects any object that has the key."""


def decode_uniform_rows(
    texts: Sequence[bytes], first_row: Any, names: Iterable[str]
) -> tuple[dict[str, list[Any]], Sequence[int]]:
    """Return each name's values from the texts that are structured like `first_row`, and the other texts' indices."""
    paths = {name: _resolve_path(first_row, name) for name in names}
    decoder = _build_decoder(tuple(paths.values())) if all(paths.values()) else None
    if decoder is None:
        return {name: [] for name in paths}, range(len(texts))
    decode, getters = decoder
    rows: list[Any] = []
    other_indices: list[int] = []
    remaining = iter(texts)
    while len(rows) + len(other_indices) < len(texts):
        try:
            rows.extend(map(decode, remaining))  # keeps the rows before an error
        except ValueError, RecursionError:
            other_indices.append(len(rows) + len(other_indices))
    return {name: list(map(get, rows)) for name, get in zip(paths, getters, strict=True)}, other_indices


def _resolve_path(row: Any, name: str) -> FieldPath:
    """Return the keys that lead to the dotted `name` in `row`, or () if it is absent or ambiguous."""
    prefixes = [name, *(name[:index] for index, character in enumerate(name) if character == ".")]
    for index, prefix in enumerate(prefixes if isinstance(row, dict) else ()):
        if keys := match_columns(prefix, row):
            remainder = _resolve_path(row[keys[0]], name[len(prefix) + 1 :]) if index else ()
            segment = PathSegment(keys[0], tuple(key for key in prefixes[: index + 1] if key != keys[0]))
            return (segment, *remainder) if len(keys) == 1 and (remainder or not index) else ()
    return ()


@lru_cache(maxsize=64)
def _build_decoder(
    paths: tuple[FieldPath, ...],
) -> tuple[Callable[[bytes], Any], list[Callable[[Any], Any]]] | None:
    getters = [attrgetter(".".join(_get_attribute_name(segment.key) for segment in path)) for path in paths]
    try:
        return msgspec.json.Decoder(_build_struct_type(paths)).decode, list(getters)
    except ValueError:  # the paths conflict, or msgspec does not support a key, such as one with a quote
        return None


def _build_struct_type(paths: Sequence[FieldPath]) -> Any:
    if not any(paths):
        return Any
    if not all(paths):
        raise ValueError("a field is requested together with one of its subfields")
    subpaths: dict[str, list[FieldPath]] = {}
    for path in paths:
        subpaths.setdefault(path[0].key, []).append(path[1:])
    conflicting_keys = {key for path in paths for key in path[0].conflicting_keys}
    if conflicting_keys & subpaths.keys():
        raise ValueError("the key of one path conflicts with another path")
    fields: list[Any] = [
        (_get_attribute_name(key), _build_struct_type(tails)) for key, tails in subpaths.items()
    ]
    fields += [(_get_attribute_name(key), ConflictingField, None) for key in conflicting_keys]
    rename = {_get_attribute_name(key): key for key in (*subpaths, *conflicting_keys)}
    return msgspec.defstruct("Row", fields, rename=rename, gc=False)


def _get_attribute_name(key: str) -> str:
    return "key_" + key.encode().hex()
