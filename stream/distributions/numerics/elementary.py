"""Logarithms and exponentials that neither raise nor cancel."""

import sys
from collections.abc import Callable
from math import exp, expm1, inf, log, log1p
from typing import Any

FLOAT_MAX = sys.float_info.max
FLOAT_MIN = sys.float_info.min
LOG_FLOAT_MAX = log(FLOAT_MAX)
LOG_HALF = log(0.5)

TOLERANCE = 1e-15
"""Relative tolerance: a series is truncated at the first term below this fraction of its sum."""


def get_double_specialization(fused: Any) -> Callable[..., float]:
    """The version of one of scipy's `cython_special` functions that skips dispatch and can be compiled."""
    version: Callable[..., float] = fused["double"]
    return version


def log_or_minus_inf(x: float) -> float:
    return -inf if x <= 0.0 else log(x)


def exp_or_inf(x: float) -> float:
    return inf if x > LOG_FLOAT_MAX else exp(x)


def log_complement(log_p: float) -> float:
    """log(1 - p), from log(p)."""
    return log1p(-exp(log_p)) if log_p < LOG_HALF else log_or_minus_inf(-expm1(log_p))


def log_ratio(numerator: float, denominator: float) -> float:
    """log(numerator / denominator) for positive numbers, however close together or far apart."""
    ratio = numerator / denominator
    if 0.5 < ratio < 2.0:
        return log1p((numerator - denominator) / denominator)
    return log(ratio) if FLOAT_MIN < ratio < inf else log(numerator) - log(denominator)


def log1p_ratio(numerator: float, denominator: float) -> float:
    """log(1 + numerator / denominator), even if the quotient overflows."""
    ratio = numerator / denominator
    return log1p(ratio) if ratio < inf else log(numerator) - log(denominator)


def log_divergence(change: float, ratio: float) -> float:
    """ratio - 1 - log(ratio), which is never negative.

    `change` is ratio - 1, computed by the caller without cancellation.
    """
    if -0.125 < change < 0.125:
        r = change / (2.0 + change)  # log(ratio) is 2 atanh(r)
        s = r * r
        return r * (
            change - s * (2 / 3 + s * (2 / 5 + s * (2 / 7 + s * (2 / 9 + s * (2 / 11 + s * (2 / 13))))))
        )
    return inf if ratio == inf else ratio - 1.0 - log_or_minus_inf(ratio)
