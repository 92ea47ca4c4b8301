"""Rows that are Python objects: decoded JSON Lines and messages, and users' lists."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream.core.errors import UsageError
from stream.io.readers.batch import BadRow, LineNumbers, make_malformed_row, to_line_array
from stream.io.readers.input_options import (
    DEFAULT_VALUE_COLUMN,
    MAX_LISTED_COLUMNS,
    InputOptions,
    make_unknown_column_error,
    normalize_name,
)
from stream.io.readers.raw_columns import NON_SCALAR_PREFIX, ParsedBlock, RawColumns
from stream.io.readers.uniform_rows import decode_uniform_rows

ABSENT = sentinel("ABSENT")
"""The value of a field that an object lacks, as opposed to one that is null."""

NUMERIC_TYPES = {float, int, np.float64, type(None)}
_decode_json = msgspec.json.Decoder().decode


def extract_field(rows: list[Any], path: str) -> list[Any]:
    """Return each row's field at a dotted path. A key that contains the dots, or an exact match, takes precedence."""
    try:
        return [row[path] for row in rows]
    except LookupError, TypeError, ValueError:
        rows = [row if type(row) is dict or isinstance(row, Mapping) else {} for row in rows]
    keys = [key for key in set().union(*rows) if isinstance(key, str)]
    items = _extract_by_name(rows, path, keys)
    for dot in (index for index, character in enumerate(path) if character == "."):
        if parents := _extract_by_name(rows, path[:dot], keys):
            items = _coalesce(items, extract_field(parents, path[dot + 1 :]))
    return items or [ABSENT] * len(rows)


def _extract_by_name(rows: list[Any], name: str, keys: list[str]) -> list[Any]:
    """Return each row's field that matches `name`, or an empty list if no row has one."""
    items = [row.get(name, ABSENT) for row in rows] if name in keys else []
    similar = {key for key in keys if normalize_name(key) == normalize_name(name)} - {name}
    if len(similar) > 1:  # a row with several of them gets a list, which makes it a bad row
        matches = ([item for key, item in row.items() if key in similar] or [ABSENT] for row in rows)
        return _coalesce(items, [match if len(match) > 1 else match[0] for match in matches])
    return _coalesce(items, [row.get(key, ABSENT) for key in similar for row in rows])


def _coalesce(first: list[Any], second: list[Any]) -> list[Any]:
    if not first or not second:
        return first or second
    return [fallback if item is ABSENT else item for item, fallback in zip(first, second, strict=True)]


def iter_field_paths(row: Any, max_depth: int = 4) -> Iterator[str]:
    """Yield the dotted paths that `extract_field` would find in `row`."""
    for key, item in row.items():
        if max_depth and isinstance(item, Mapping) and item:
            yield from (f"{key}.{path}" for path in iter_field_paths(item, max_depth - 1))
        else:
            yield str(key)


def objects_to_series(items: list[Any], role: str, options: InputOptions, value_kind: str) -> pl.Series:
    """Build a typed column if the items have one type, and otherwise a text column that is parsed cell by cell."""
    if items and type(items[0]) is str and type(items[-1]) is str:
        with suppress(TypeError, ValueError):  # Polars checks the types faster than the general path
            return pl.Series(items, dtype=pl.String)
    types = set(map(type, items))
    if sentinel in types:
        items = [None if item is ABSENT else item for item in items]
        types = set(map(type, items))
    is_label = role in ("key", "labels") or (
        role == "value" and (value_kind == "label" or options.success is not None)
    )
    is_vector_role = role == "features" or (role == "value" and value_kind == "vector")
    is_vector = is_vector_role and len(options.get_column_names(role)) < 2
    with suppress(OverflowError, UnicodeError, TypeError):
        if types <= {str, type(None)}:
            return pl.Series(items, dtype=pl.String)
        if not is_label and types <= NUMERIC_TYPES:
            return pl.Series(items, dtype=pl.Float64)
        if types <= {bool, type(None)}:
            flags = pl.Series(items, dtype=pl.Boolean)
            is_flag = role == "censored" or (role == "value" and value_kind == "flag" and not is_label)
            return flags if is_flag else flags.cast(pl.String)
        if types <= {int, type(None)}:
            return pl.Series(items, dtype=pl.Int64).cast(pl.String)
        if is_vector and types == {list} and set(map(type, chain.from_iterable(items))) <= NUMERIC_TYPES:
            if items[0] and len(set(map(len, items))) == 1:
                return pl.Series(np.array(items, np.float64))
            return pl.Series(items, dtype=pl.List(pl.Float64), strict=False)
    if role == "labels":
        items = [_encode_object(item) if isinstance(item, Mapping) else item for item in items]
    if role == "time":
        items = [getattr(item, "start_time", item) for item in items]  # a pandas Period
    decimal = "." if is_label else options.decimal or "."
    return pl.Series([_to_text(item, decimal, is_vector) for item in items], dtype=pl.String)


def _encode_object(item: Mapping[Any, Any]) -> str:
    """Nested values, which are not valid labels, are left empty, however deep they are."""
    scalars: dict[str, object] = {
        str(name): [] if isinstance(value, Mapping | list) else _to_text(value, ".", is_vector=False)
        for name, value in item.items()
    }
    return json.dumps(scalars)


def _to_text(item: Any, decimal: str, is_vector: bool) -> str | None:
    if isinstance(item, np.datetime64):
        item = item.astype("datetime64[us]")
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, timedelta):
        item = item.total_seconds()
    if isinstance(item, str):
        return item.encode(errors="backslashreplace").decode()
    if item is None or type(item).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(item, int | float | Decimal):
        return None if item != item else str(item).lower().replace(".", decimal)
    if isinstance(item, date):
        return item.isoformat()
    if is_vector and isinstance(item, list | tuple):
        parts = (part.item() if isinstance(part, np.generic) else part for part in item)
        return (
            f"[{', '.join(repr(part) if isinstance(part, int | float | None) else '...' for part in parts)}]"
        )
    if isinstance(item, Mapping | list | tuple):
        return NON_SCALAR_PREFIX + ("{...}" if isinstance(item, Mapping) else "[...]")
    return str(item)


class FieldTracker:
    """Tracks which requested fields have appeared. Rows may differ in their fields, so only then is a name valid.

    `state` holds JSON values that source positions store: the default value field ("value"), the requested fields
    that have appeared ("seen"), and other fields to list in an error ("fields").
    """

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self.state: dict[str, Any] = {"value": None, "seen": [], "fields": []} | (state or {})

    def mark_seen(self, names: Iterable[str]) -> None:
        self.state["seen"] = list(dict.fromkeys([*self.state["seen"], *names]))

    def find_unknown_field(self, names: Iterable[str], available_names: Iterable[str]) -> UsageError | None:
        """Return the error for the first of `names` that has not appeared. `available_names` is consumed only then."""
        for name in names:
            if name not in self.state["seen"]:
                fields = dict.fromkeys(chain(self.state["fields"], available_names))
                self.state["fields"] = list(fields)[: MAX_LISTED_COLUMNS + 1]
                return make_unknown_column_error(name, self.state["fields"] or [DEFAULT_VALUE_COLUMN])
        return None


class ObjectParser:
    """Extracts the requested fields from rows, each of which is a mapping or a bare value.

    Args:
        options: The input options.
        value_kind: The model's `ValueKind`.
        unit: What an error message calls a row.
        state: The `state` of the parser that this one continues.
    """

    def __init__(
        self, options: InputOptions, value_kind: str, unit: str, state: dict[str, Any] | None = None
    ) -> None:
        self._options = options
        self._value_kind = value_kind
        self._unit = unit
        self._tracker = FieldTracker(state)
        self.state = self._tracker.state
        self.unknown_field_error: UsageError | None = None

    def parse_objects(
        self, rows: list[Any], lines: LineNumbers, merge: Callable[[str, list[Any]], list[Any]] | None = None
    ) -> RawColumns:
        """`merge(name, items)` interleaves the items of `rows` with those of rows that were extracted already."""
        column_names = self._get_column_names(rows)
        columns: dict[str, list[pl.Series]] = {role: [] for role in column_names}
        for role, names in column_names.items():
            for name in names:
                items = self._extract_items(rows, name, accepts_bare=role == "value" and name == names[0])
                items = merge(name, items) if merge else items
                columns[role].append(objects_to_series(items, role, self._options, self._value_kind))
        if len(lines):
            paths = chain.from_iterable(map(iter_field_paths, _iter_mappings(rows[:100])))
            self.unknown_field_error = self._tracker.find_unknown_field(chain(*column_names.values()), paths)
        return RawColumns(
            column_names,
            columns,
            lines,
            self._unit,
            may_have_invalid_text=True,
            unknown_field_error=self.unknown_field_error,
        )

    def _get_column_names(self, rows: list[Any]) -> dict[str, tuple[str, ...]]:
        names = self._options.get_named_roles()
        if self._options.value is None:
            names["value"] = (self._get_default_field(rows, is_only_role=not names),)
        return names

    def _get_default_field(self, rows: list[Any], is_only_role: bool) -> str:
        """Return "value", or the only field of the first object."""
        if self.state["value"] is None:
            for row in islice(_iter_mappings(rows), 1):
                paths = list(iter_field_paths(row))
                uses_only_field = is_only_role and len(paths) == 1 and DEFAULT_VALUE_COLUMN not in row
                self.state["value"] = paths[0] if uses_only_field else DEFAULT_VALUE_COLUMN
        return str(self.state["value"] or DEFAULT_VALUE_COLUMN)

    def _extract_items(self, rows: list[Any], name: str, accepts_bare: bool) -> list[Any]:
        items = named_items = extract_field(rows, name)
        if accepts_bare and (types := set(map(type, rows))) != {dict}:
            is_mapping = {cls: issubclass(cls, Mapping) for cls in types}
            items = [item if is_mapping[type(row)] else row for row, item in zip(rows, items, strict=True)]
        # A bare value has no name, so it cannot confirm a name that the user gave.
        evidence = items if name == DEFAULT_VALUE_COLUMN or self._options.value is None else named_items
        if name not in self.state["seen"] and any(item is not ABSENT for item in evidence):
            self._tracker.mark_seen([name])
        return items

    def parse_block(self, block: bytes, first_line: int, is_final: bool, follows_rows: bool) -> ParsedBlock:
        """Parse complete JSON Lines. Blank lines and comments are not rows."""
        texts = block.split(b"\n")[:-1]
        return ParsedBlock(self._parse_json(texts, first_line, are_messages=False), len(texts))

    def parse_messages(self, messages: Sequence[bytes]) -> RawColumns:
        """Parse each message as a JSON value or as unquoted text."""
        return self._parse_json(messages, 1, are_messages=True)

    def _parse_json(self, texts: Sequence[bytes], first_line: int, are_messages: bool) -> RawColumns:
        head = list(self._decode_rows(texts, range(len(texts))[:1], first_line, are_messages)[0].values())
        names = chain(*self._get_column_names(head).values())
        uniform_items, other_indices = decode_uniform_rows(texts, head[0] if head else None, names)
        other_rows, malformed_rows = self._decode_rows(texts, other_indices, first_line, are_messages)
        if len(other_indices) < len(texts):
            self._tracker.mark_seen(uniform_items)
        lines: LineNumbers = range(first_line, first_line + len(texts))
        if len(other_rows) < len(other_indices):
            lines = np.delete(
                to_line_array(lines), [index for index in other_indices if index not in other_rows]
            )

        def merge_items(name: str, items: list[Any]) -> list[Any]:
            if not items or len(other_indices) == len(texts):
                return items or uniform_items[name]
            uniform, others = iter(uniform_items[name]), dict(zip(other_rows, items, strict=True))
            indices = (to_line_array(lines) - first_line).tolist()
            return [others[index] if index in others else next(uniform) for index in indices]

        raw = self.parse_objects(list(other_rows.values()), lines, merge_items)
        raw.malformed_rows = malformed_rows
        raw.get_line_text = lambda line: texts[line - first_line].decode(errors="replace")
        return raw

    def _decode_rows(
        self, texts: Sequence[bytes], indices: Sequence[int], first_line: int, are_messages: bool
    ) -> tuple[dict[int, Any], list[BadRow]]:
        """Fully decode the texts at `indices`."""
        with suppress(ValueError, RecursionError):
            return {index: _decode_json(texts[index]) for index in indices}, []
        rows, malformed_rows = {}, []
        for index in indices:
            if are_messages or texts[index].lstrip()[:1] not in b"#":
                try:
                    rows[index] = self._decode_row(texts[index], accepts_text=are_messages)
                except ValueError as error:
                    text = texts[index].decode(errors="replace")
                    malformed_rows.append(
                        make_malformed_row(self._unit, first_line + index, text, str(error))
                    )
        return rows, malformed_rows

    def _decode_row(self, data: bytes, accepts_text: bool) -> Any:
        """As in CSV, bytes that are not UTF-8 are an error only in a requested field."""
        with suppress(ValueError, RecursionError):
            return _decode_json(data)
        text = data.decode("utf-8-sig", errors="replace").strip()
        row = text if accepts_text and not text.startswith(("{", "[", '"')) else _load_json(text)
        if "\ufffd" in text:
            names = chain(*self._get_column_names([row]).values())
            items = [extract_field([row], name)[0] for name in names] if isinstance(row, dict) else [row]
            if any(isinstance(item, str) and "\ufffd" in item for item in items):
                raise ValueError("is not UTF-8 text")
        return row


def _iter_mappings(rows: list[Any]) -> Iterator[Any]:
    return (row for row in rows if type(row) is not float and isinstance(row, Mapping))


def _load_json(text: str) -> Any:
    """Decode with the standard library, which accepts NaN and Infinity."""
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"is not JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
        ) from None
    except ValueError:
        raise ValueError("has a number with too many digits") from None
