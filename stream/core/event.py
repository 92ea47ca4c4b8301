"""One observation with its covariates."""

from math import nan
from typing import Any

from stream.core.frozen import Frozen

Key = str | None
"""What separates a stream into independent series. None is the key of an event that has none."""

MAX_MAGNITUDE = 1e150
"""The largest magnitude that models take: its square, summed over any stream, is still finite."""

MAX_COUNT = 2.0**53
"""The largest count up to which a float represents every integer."""

COVARIATE_NAMES = ("trials", "exposure", "sd", "censored", "features")
"""The fields that condition an event's value. A model lists those that it uses in its traits."""


class Event(Frozen):
    """The input of a model. An absent number is NaN, in which case the model's default applies.

    Attributes:
        value: A float, a float64 array or a label, according to the model's `takes`.
        weight: How many times the event counts.
        time: The event time in seconds.
        trials: The number of trials of which `value` counts the successes.
        exposure: The amount of time or space in which `value` was counted.
        sd: The known standard deviation of `value`.
        censored: Whether `value` is only a lower bound.
        features: A float64 array of regressors, or empty.
        muted: Whether the engine gives the event a record only, without learning it or alerting.

    >>> Event(3.0, trials=10.0).trials
    10.0
    """

    value: Any
    weight: float = 1.0
    time: float = nan
    trials: float = nan
    exposure: float = nan
    sd: float = nan
    censored: bool = False
    features: Any = ()
    muted: bool = False


def replace_nan(value: float, default: float) -> float:
    """`value`, or `default` if it is NaN."""
    return value if value == value else default


def is_count(number: float) -> bool:
    """Whether `number` is a non-negative integer."""
    return 0.0 <= number <= MAX_COUNT and number % 1.0 == 0.0
