"""Converts single values from users' code to event fields, and formats them for messages.

Native types are converted here. Text is passed to the column parsers, so it means what it would in a file.
"""

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from math import inf
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stream.core.errors import InvalidObservation
lazy from stream.core.parsing.scalars import parse_flag_text, parse_number_text

type ValueKind = Literal["number", "flag", "vector", "label"]
"""The kind of value that a model takes. A flag is a number that may be written as true/false or yes/no."""

BOOLEAN_WORDS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}
MAX_FORMATTED_LENGTH = 80


def format_value(value: object) -> str:
    """Return a short repr without control characters, for use in a message."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    try:
        text = repr(value)
    except RecursionError:  # JSON parsers accept deeper nesting than repr does
        return "a deeply nested value"
    return text if len(text) <= MAX_FORMATTED_LENGTH else text[: MAX_FORMATTED_LENGTH - 3] + "..."


def to_builtin(value: Any) -> Any:
    """Convert NumPy scalars and arrays to built-in types, also among the values of a dict."""
    if isinstance(value, dict):
        return {name: to_builtin(item) for name, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that `text` cannot act on a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _make_error(field: str, value: object, cause: str) -> InvalidObservation:
    return InvalidObservation(f"{field} {format_value(value)} {cause}", field=field)


def parse_number(value: object, field: str) -> float:
    if type(value) is float:
        return value
    if isinstance(value, float) or (
        isinstance(value, int) and abs(value) < 2**63
    ):  # includes bool and float64
        return float(value)
    value = to_builtin(value)
    if isinstance(value, str):
        return parse_number_text(value, field)
    if not isinstance(value, float | int | Real | Decimal):
        raise _make_error(field, value, "is not a number")
    try:
        return float(value)
    except OverflowError:
        return inf


def parse_nonnegative(value: object, field: str) -> float:
    """Parse trials, exposure or sd. NaN is rejected, since in an `Event` it means that the field is absent."""
    number = value if type(value) is float else parse_number(value, field)
    if not 0.0 <= number < inf:
        raise InvalidObservation(
            f"{field} must be finite and non-negative, got {format_value(number)}", field=field
        )
    return number


def parse_flag(value: object, field: str) -> float:
    if not isinstance(value, str):
        return parse_number(value, field)
    flag = BOOLEAN_WORDS.get(value.strip().lower())
    return parse_flag_text(value, field) if flag is None else flag


def parse_boolean(value: object, field: str) -> bool:
    flag = parse_flag(value, field)
    if flag not in (0.0, 1.0):
        raise _make_error(field, value, "is not 0/1, true/false or yes/no")
    return flag == 1.0


def parse_vector(value: Any, field: str) -> NDArray[np.float64]:
    try:
        vector = np.array(value, dtype=np.float64, ndmin=1)
    except TypeError, ValueError, OverflowError:
        raise _make_error(field, value, "is not a list of numbers") from None
    if vector.ndim != 1:
        raise _make_error(field, value, "is not a flat list of numbers")
    return vector


def parse_label(value: object, field: str) -> str:
    if type(value) is str:
        return value
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if not isinstance(value, str | Real) or value != value:
        raise _make_error(field, value, "is not a label")
    return str(value)


def parse_key(value: object) -> str | None:
    """Convert a key to text as the readers do. The parts of a tuple are joined with slashes."""
    if isinstance(value, tuple | list):
        return "/".join(parse_key(part) or "" for part in value)
    if isinstance(value, bool | np.bool_):
        return parse_label(value, "key")
    return None if value is None else str(value) or None


def broadcast_numbers(numbers: Any, count: int) -> NDArray[np.float64] | None:
    """Return a scalar or a sequence of length `count` as `count` floats, and None for anything else."""
    try:
        array = np.asanyarray(numbers)
    except ValueError:  # ragged
        return None
    if type(array) is not np.ndarray or array.dtype.kind not in "fiub" or array.shape not in ((), (count,)):
        return None
    return np.broadcast_to(array.astype(float, copy=False), count)


def map_events[Result](
    values: Iterable[Any], covariates: dict[str, Any], function: Callable[..., Result]
) -> Iterator[Result]:
    """Yield `function(value, **covariates)` for each value. A covariate is a scalar, or has one item per value."""
    values = list(values)
    columns = {
        name: _broadcast_covariate(name, covariate, len(values)) for name, covariate in covariates.items()
    }
    for index, value in enumerate(values):
        try:
            yield function(value, **{name: column[index] for name, column in columns.items()})
        except InvalidObservation as error:
            raise InvalidObservation(f"index {index}: {error}", error.code, error.field) from None


def _broadcast_covariate(field: str, covariate: Any, count: int) -> list[Any]:
    if np.ndim(covariate) == 0:
        return [covariate] * count
    items = list(covariate.to_numpy() if hasattr(covariate, "to_numpy") else covariate)
    if len(items) != count:
        raise InvalidObservation(f"{field} has {len(items)} entries for {count} values", field=field)
    return items


VALUE_PARSERS: dict[ValueKind, Any] = {
    "number": parse_number,
    "flag": parse_flag,
    "vector": parse_vector,
    "label": parse_label,
}

COVARIATE_PARSERS: dict[str, Any] = {
    "trials": parse_nonnegative,
    "exposure": parse_nonnegative,
    "sd": parse_nonnegative,
    "censored": parse_boolean,
    "features": parse_vector,
    "weight": parse_number,
}
