"""The log-gamma function, and differences of it whose large terms are cancelled analytically."""

from math import log, log1p

from scipy.special import cython_special

from stream.distributions.numerics.elementary import (
    get_double_specialization,
    log1p_ratio,
    log_divergence,
    log_ratio,
)
from stream.distributions.numerics.normal import HALF_LOG_2PI

MIN_STIRLING_ARGUMENT = 10.0
"""From here up, seven terms of Stirling's series are exact to rounding."""

log_gamma = cython_special.gammaln
digamma = get_double_specialization(cython_special.psi)


def stirling_error(x: float) -> float:
    """log Gamma(x) - log(sqrt(2 pi / x) (x / e)^x) for x > 0: also the error of Stirling's log x!."""
    if x < MIN_STIRLING_ARGUMENT:
        return log_gamma(x) - (x - 0.5) * log(x) + x - HALF_LOG_2PI
    r = 1.0 / x
    return r * (1 / 12 - r * r * (1 / 360)) if x > 2000.0 else r * (1 / 12) + _stirling_remainder(r)


def _stirling_remainder(r: float) -> float:
    """Stirling's series in r = 1 / x, after its first term."""
    s = r * r
    return (
        -r * s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s * (691 / 360360 - s / 156)))))
    )


def _stirling_remainder_derivative(r: float) -> float:
    """The derivative of `_stirling_remainder` with respect to x."""
    s = r * r
    return s * s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132 - s * (691 / 32760 - s / 12)))))


def log_minus_digamma(x: float) -> float:
    """log(x) - digamma(x), about 1 / (2 x)."""
    if x < MIN_STIRLING_ARGUMENT:
        return log(x) - digamma(x)
    r = 1.0 / x
    return r * (0.5 + r / 12.0) - _stirling_remainder_derivative(r)


def deviance(count: float, mean: float) -> float:
    """count log(count / mean) + mean - count, for count >= 0 and mean >= 0."""
    return mean if count == 0.0 else count * log_divergence((mean - count) / count, mean / count)


def log_gamma_ratio(x: float, step: float) -> float:
    """log Gamma(x + step) - log Gamma(x), where both arguments are positive."""
    end = x + step
    if x < MIN_STIRLING_ARGUMENT or end < MIN_STIRLING_ARGUMENT:
        return log_gamma(end) - log_gamma(x)
    growth = log1p(step / x) if end > 0.5 * x else log_ratio(end, x)
    return (x - 0.5) * growth + step * (log(end) - 1.0) + (stirling_error(end) - stirling_error(x))


def log_beta(a: float, b: float) -> float:
    """log B(a, b) for positive arguments."""
    small, large = (a, b) if a < b else (b, a)
    if small < MIN_STIRLING_ARGUMENT:
        return log_gamma(small) - log_gamma_ratio(large, small)
    return -beta_log_peak(a, b) - a * log1p_ratio(b, a) - b * log1p_ratio(a, b)


def gamma_log_peak(a: float) -> float:
    """The log of the greatest value of x^a exp(-x) / Gamma(a), which it takes at x = a."""
    return 0.5 * log(a) - HALF_LOG_2PI - stirling_error(a)


def beta_log_peak(a: float, b: float) -> float:
    """The log of the greatest value of x^a (1 - x)^b / B(a, b), which it takes at x = a / (a + b)."""
    n = a + b
    harmonic = a * (b / n) if a < b else b * (a / n)
    return 0.5 * log(harmonic) - HALF_LOG_2PI + (stirling_error(n) - stirling_error(a) - stirling_error(b))


def gamma_entropy(a: float) -> float:
    """The entropy of log X for X ~ Gamma(a), whatever the rate."""
    return a * log_minus_digamma(a) - gamma_log_peak(a)


def beta_entropy(a: float, b: float) -> float:
    """The entropy of log(X / (1 - X)) for X ~ Beta(a, b)."""
    n = a + b
    return (
        a * log_minus_digamma(a) + b * log_minus_digamma(b) - n * log_minus_digamma(n) - beta_log_peak(a, b)
    )


def shape_divergence(a: float, other: float, step: float) -> float:
    """The KL divergence between gamma distributions of one mean and shapes `a` and `other` = a + step.

    It is how far log Gamma(x) - x log x lies above its tangent at `a`. For a small step every term
    here is of order step^2, so nothing cancels.
    """
    change = step / a
    if abs(change) > 0.1:  # far enough apart for direct subtraction
        correction = stirling_error(other) - stirling_error(a) - step * (0.5 / a - log_minus_digamma(a))
        return 0.5 * log_divergence(change, other / a) + correction
    total = 0.0
    if a < MIN_STIRLING_ARGUMENT:  # raise both shapes by Gamma(x + 1) = x Gamma(x)
        total -= other * log_divergence(-step / other, a / other)
        while a < MIN_STIRLING_ARGUMENT:
            total += log_divergence(step / a, other / a)
            a += 1.0
            other += 1.0
        total += other * log_divergence(-step / other, a / other)
        change = step / a
    if abs(change) > 1e-4:
        remainder = (
            _stirling_remainder(1.0 / other)
            - _stirling_remainder(1.0 / a)
            - step * _stirling_remainder_derivative(1.0 / a)
        )
    else:  # the difference would cancel, so use the second derivative at a + step / 3
        r = 1.0 / (a + step / 3.0)
        s = r * r
        remainder = -step * step * r * s * s * (1 / 60 - s * (1 / 84 - s * (1 / 60 - s * (5 / 132))))
    return total + 0.5 * log_divergence(change, other / a) + change * change / (12.0 * other) + remainder
