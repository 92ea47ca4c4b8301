"""Ratios of gamma functions over arrays, accurate when one argument is large."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from stream.distributions.numerics.normal import HALF_LOG_2PI


def log_scaled_rising_factorial(start: NDArray[np.float64], count: Any) -> NDArray[np.float64]:
    """log(Gamma(start + count) / (Gamma(start) start^count))."""
    end = start + count
    logs: NDArray[np.float64] = (end - 0.5) * np.log1p(count / start) - count
    return logs + _stirling_error(end) - _stirling_error(start)


def log_binomial_coefficient(first: NDArray[np.float64], second: Any) -> NDArray[np.float64]:
    """log C(first + second, first)."""
    smaller, start = np.minimum(first, second), np.maximum(first, second) + 1.0
    logs: NDArray[np.float64] = (
        log_scaled_rising_factorial(start, smaller) + smaller * np.log(start) - gammaln(smaller + 1.0)
    )
    return logs


def _stirling_error(x: NDArray[np.float64]) -> NDArray[np.float64]:
    r, small = 1.0 / x, x < 100.0
    error = r * (1 / 12 - r * r * (1 / 360))
    x = x[small]
    error[small] = gammaln(x) - (x - 0.5) * np.log(x) + x - HALF_LOG_2PI
    return error
