"""Root finding for the positive parameters of priors."""

from collections.abc import Callable
from math import exp

lazy from scipy.optimize import brentq

from stream.core.errors import UsageError

MAX_LOG_PARAMETER = 64.0
"""Parameters are sought between exp(-MAX_LOG_PARAMETER) and exp(MAX_LOG_PARAMETER)."""


def find_positive_root(function: Callable[[float], float], error_message: str) -> float:
    """Return the root of an increasing function of a positive number, or raise `UsageError(error_message)`."""

    def evaluate_at_log(log_x: float) -> float:
        return min(max(function(exp(log_x)), -1e300), 1e300)

    direction = 1.0 if evaluate_at_log(0.0) < 0.0 else -1.0
    inner, outer = 0.0, direction
    while direction * evaluate_at_log(outer) < 0.0 and abs(outer) < MAX_LOG_PARAMETER:
        inner, outer = outer, 2.0 * outer
    if not evaluate_at_log(inner) * direction <= 0.0 <= evaluate_at_log(outer) * direction:
        raise UsageError(error_message)
    try:
        return exp(brentq(evaluate_at_log, inner, outer, xtol=1e-14, maxiter=500))
    except ValueError:  # the function was NaN inside the bracket
        raise UsageError(error_message) from None
