"""The beta distribution: the regularised incomplete beta function and its inverse.

A point is given as both x and y = 1 - x, or as the odds x / y, so that neither end of (0, 1) loses digits.
"""

from math import exp, inf, log, log1p, nan, sqrt

from scipy.special import cython_special

from stream.distributions.numerics.asymptotic import cornish_fisher, is_near_normal, temme_ratio
from stream.distributions.numerics.elementary import (
    FLOAT_MIN,
    LOG_HALF,
    TOLERANCE,
    exp_or_inf,
    get_double_specialization,
    log_divergence,
)
from stream.distributions.numerics.gamma import beta_log_peak
from stream.distributions.numerics.incomplete_gamma import TINY_SHAPE, get_series_limit, sum_lower_series
from stream.distributions.numerics.inversion import StandardDistribution, compute_log_tails

_SMALL_SHAPE = 8.0

_betaincc = get_double_specialization(cython_special.betaincc)


class StandardBetaPrime(StandardDistribution):
    """The odds of a Beta(a, b) variable."""

    a: float
    b: float

    @property
    def log_peak(self) -> float:
        return beta_log_peak(self.a, self.b)

    def evaluate_tail(self, x: float, log_peak: float) -> tuple[float, float, bool]:
        complement = 1.0 / (1.0 + x)
        return _evaluate_tail(self.a, self.b, x * complement, complement, log_peak)

    def compute_derivatives(self, x: float) -> tuple[float, float, float, float]:
        q = 1.0 / (1.0 + x)
        p = x * q
        second = (self.a + self.b) * p * q
        return self.b * p - self.a * q, second, second * (q - p), second * (1.0 - 6.0 * p * q)

    def expand_quantiles(self, z: float) -> tuple[float, float, bool]:
        a, b = self.a, self.b
        quadratic, size = 1.0 / (a + b), sqrt(1.0 / a + 1.0 / b)
        below, above, exact = cornish_fisher(z, (b - a) * quadratic * size, quadratic)
        return _compute_odds(a, b, below / size), _compute_odds(a, b, above / size), exact

    def estimate_quantile(
        self, tail: float, z: float, upper: bool, expansion: float, log_peak: float
    ) -> float:
        if upper:  # the mirror image of a lower tail
            return 1.0 / _estimate_odds(self.b, self.a, log_peak, tail, z, 1.0 / expansion)
        return _estimate_odds(self.a, self.b, log_peak, tail, z, expansion)


def beta_log_term(a: float, b: float, x: float, y: float) -> float:
    """log(x^a y^b / B(a, b)) for positive a and b, where y = 1 - x."""
    return beta_log_peak(a, b) - _deviance(a, b, x, y)


def beta_log_tails(a: float, b: float, x: float, y: float) -> tuple[float, float]:
    """log I_x(a, b) and log I_y(b, a), the lower and upper tails of Beta(a, b) at x = 1 - y."""
    if not (x > 0.0 and y > 0.0):
        return (-inf, 0.0) if x <= 0.0 else (0.0, -inf) if y <= 0.0 else (nan, nan)
    log_term, ratio, upper = _evaluate_tail(a, b, x, y, beta_log_peak(a, b))
    return compute_log_tails(log_term, ratio, upper)


def _compute_odds(a: float, b: float, shift: float) -> float:
    """The odds of x = (a + shift) / (a + b), or NaN if that is not between 0 and 1."""
    return (a + shift) / (b - shift) if -a < shift < b else nan


def _estimate_odds(a: float, b: float, log_peak: float, tail: float, z: float, expansion: float) -> float:
    """Odds that have about `tail` below them: the Cornish-Fisher `expansion`, where that is accurate."""
    if z * z + 1.0 <= min(2.0 * a, 12.0 * b) and expansion > 0.0:
        return expansion
    n = a + b
    minus_log_beta = log_peak + a * log1p(b / a) + b * log1p(a / b)
    x = exp_or_inf((log(tail) + log(a) - minus_log_beta) / a)  # as if the tail were a power of x
    if x * n < 0.5 * (a + 1.0) and x < 0.5:
        x *= 1.0 + x * (b - 1.0) / (a + 1.0)
        return max(x / (1.0 - x), FLOAT_MIN)
    excess = minus_log_beta - b * log(a) - log(tail)  # as if a log(1 / x) were Gamma(b)
    if excess > 1.0:
        odds = 1.0 / (exp_or_inf((excess + b * log(excess + b) - log1p(excess)) / a) - 1.0 + 1e-16)
        return max(odds, FLOAT_MIN)
    return 1.0 / max(exp_or_inf(min((log1p(-tail) + log(b) - minus_log_beta) / b, 0.0)), FLOAT_MIN)


def _deviance(a: float, b: float, x: float, y: float) -> float:
    """How far log(x^a y^b) lies below its peak."""
    n = a + b
    excess = b * x - a * y
    return a * log_divergence(excess / a, x * (n / a)) + b * log_divergence(-excess / b, y * (n / b))


def _evaluate_tail(a: float, b: float, x: float, y: float, log_peak: float) -> tuple[float, float, bool]:
    deviance = _deviance(a, b, x, y)
    log_term = log_peak - deviance
    size_squared = 1.0 / a + 1.0 / b
    if is_near_normal(size_squared, deviance):
        upper = b * x > a * y
        size = sqrt(size_squared)
        quadratic = 1.0 / (a + b)
        return (
            log_term,
            size * temme_ratio(deviance, (b - a if upper else a - b) * quadratic * size, quadratic),
            upper,
        )
    if _is_series_short(a, b, x) or _is_series_short(b, a, y):
        upper = y < x
    else:  # the fraction's first denominator must not be near zero, nor its tail near one
        upper = b * x > a * y if min(a, b) >= _SMALL_SHAPE else (b + 1.0) * x > (a + 1.0) * y
    if upper:
        a, b, x, y = b, a, y, x
    ratio = (
        sum_lower_series(a, (a + b) * x, x)
        if _is_series_short(a, b, x)
        else _evaluate_lower_fraction(a, b, x, y)
    )
    if a < TINY_SHAPE and log_term + log(ratio) > LOG_HALF:
        return log_term, _betaincc(a, b, x) * exp(-log_term), not upper
    return log_term, ratio, upper


def _is_series_short(a: float, b: float, x: float) -> bool:
    """Whether the power series at x is short, as it is for rare events."""
    return a < _SMALL_SHAPE and x < 0.1 and (a + b) * x < get_series_limit(a)


def _evaluate_lower_fraction(a: float, b: float, x: float, y: float) -> float:
    """DiDonato and Morris's continued fraction, which stays exact when x rounds to 1, by Steed's method."""
    first_denominator = a * y - b * x + 1.0
    d = term = total = (a + 1.0) / a / first_denominator
    inverse = 1.0 / (a + 1.0)
    m = 0.0
    while abs(term) > TOLERANCE * total:
        common_factor = (m + 1.0) * (b - m - 1.0) * x * inverse
        numerator_term = (a + m) * inverse * (a + b + m) * x * common_factor * d
        m += 1.0
        inverse = 1.0 / (a + 2.0 * m + 1.0)
        d = 1.0 / (
            m + common_factor + (a + m) * inverse * (first_denominator + m * (1.0 + y)) + numerator_term
        )
        term *= -numerator_term * d
        total += term
    return total
