"""The options of a forecast, declared once for Python, the command line and HTTP."""

from datetime import timedelta
from numbers import Integral
from typing import Annotated, Any, SupportsFloat, TypedDict

from stream.core.errors import UsageError
from stream.core.options import Option
from stream.core.timestamps import parse_duration
from stream.core.updater import VectorLike
from stream.core.validation import require_finite
from stream.core.values import format_value

MAX_STEPS = 50_000


def _parse_steps(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= MAX_STEPS:
        raise UsageError(f"{name} must be an integer from 1 to {MAX_STEPS:,}, got {format_value(value)}")
    return int(value)


def _parse_horizon(value: Any, name: str) -> float:
    try:
        return parse_duration(value, name)
    except UsageError as error:
        raise UsageError(f"{error}; for a number of steps, use steps (--steps)") from None


class HorizonKeywords(TypedDict, total=False):
    """How far to forecast, and the threshold to cross."""

    steps: Annotated[
        int | None, Option("The number of future steps. Give this or horizon.", "N", parse=_parse_steps)
    ]
    horizon: Annotated[
        str | timedelta | None,
        Option("How far past each key's latest event, such as 7d.", "TIME", parse=_parse_horizon),
    ]
    interval: Annotated[
        str | timedelta | None,
        Option("The time between steps.", "TIME", default="the key's typical gap", parse=parse_duration),
    ]
    threshold: Annotated[
        float | None,
        Option(
            "Add prob_crossed: the probability that a value has crossed this by each step.",
            "X",
            parse=require_finite,
        ),
    ]


class IntervalForecastKeywords(HorizonKeywords, total=False):
    level: Annotated[
        float | None,
        Option("The probability between low and high.", "P", default="0.95", parse=require_finite),
    ]


class ForecastKeywords(IntervalForecastKeywords, total=False):
    """The options of one key's forecast, with the covariates of every future step."""

    trials: Annotated[SupportsFloat | None, Option("The number of trials in each step.", "N")]
    exposure: Annotated[SupportsFloat | None, Option("The exposure of each step.", "N")]
    sd: Annotated[SupportsFloat | None, Option("The known standard deviation of each value.", "N")]
    features: Annotated[VectorLike | None, Option("The predictors of each step, for regression.")]
