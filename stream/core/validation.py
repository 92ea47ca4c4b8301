"""Validation of the numbers that users pass as options."""

from decimal import Decimal
from math import inf
from typing import Any

import numpy as np

from stream.core.errors import UsageError
from stream.core.values import format_value


def require_finite(value: Any, name: str, above: float = -inf, below: float = inf) -> float:
    """Return `value` as a float. Raises `UsageError` unless it lies strictly between `above` and `below`."""
    number = value.item() if isinstance(value, np.generic) else value
    if type(number) in (int, float) and max(above, -1e300) < number < min(below, 1e300):
        return float(number)
    limits = [f"above {above:g}"] * (above > -inf) + [f"below {below:g}"] * (below < inf)
    constraint = f"a number {' and '.join(limits)}" if limits else "a finite number"
    raise UsageError(f"{name} must be {constraint}, got {format_value(value)}")


def parse_number_or_percentage(text: str) -> float:
    """Raises `ValueError` if `text` is neither. A percentage is scaled in decimal, so that 0.7% equals 0.007."""
    return float(Decimal(repr(float(text[:-1]))).scaleb(-2)) if text.endswith("%") else float(text)
