"""The gamma distribution of unit rate: the regularised incomplete gamma function and its inverse."""

from math import exp, inf, log, log1p, nan, sqrt

from scipy.special.cython_special import gammaincc

from stream.distributions.numerics.asymptotic import cornish_fisher, is_near_normal, temme_ratio
from stream.distributions.numerics.elementary import TOLERANCE
from stream.distributions.numerics.gamma import deviance, gamma_log_peak
from stream.distributions.numerics.inversion import StandardDistribution, compute_log_tails

TINY_SHAPE = 0.01
"""Below this shape nearly all the mass is at zero, and one minus the lower tail would lose digits."""


class StandardGamma(StandardDistribution):
    a: float

    @property
    def log_peak(self) -> float:
        return gamma_log_peak(self.a)

    def evaluate_tail(self, x: float, log_peak: float) -> tuple[float, float, bool]:
        a = self.a
        log_density_drop = deviance(a, x)
        log_term = log_peak - log_density_drop
        if is_near_normal(1.0 / a, log_density_drop):
            size = 1.0 / sqrt(a)
            return log_term, size * temme_ratio(log_density_drop, size if x > a else -size, 0.0), x > a
        if x > get_series_limit(a):
            return log_term, _evaluate_upper_fraction(a, x), True
        if a < TINY_SHAPE and a * log(x) > -0.5:
            return log_term, gammaincc(a, x) * exp(-log_term), True
        return log_term, sum_lower_series(a, x, 0.0), False

    def compute_derivatives(self, x: float) -> tuple[float, float, float, float]:
        return x - self.a, x, x, x

    def expand_quantiles(self, z: float) -> tuple[float, float, bool]:
        sd = sqrt(self.a)
        below, above, exact = cornish_fisher(z, 1.0 / sd, 0.0)
        return self.a + sd * below, self.a + sd * above, exact

    def estimate_quantile(
        self, tail: float, z: float, upper: bool, expansion: float, log_peak: float
    ) -> float:
        a = self.a
        if z * z + 1.0 <= (12.0 if upper else 2.0) * a:
            return expansion
        if upper:
            x = log_peak + a - a * log(a) - log(tail)
            if x >= 1.0:  # the tail is close to exponential
                return x + a * log(x + a) - log1p(x)
        log_lower = log1p(-tail) if upper else log(tail)  # close to a power of x
        x = a * exp((log_lower + log(a) - log_peak) / a - 1.0)
        return x * (1.0 + x / (a + 1.0) * (1.0 + 1.5 * x / (a + 1.0)))


def gamma_log_term(a: float, x: float) -> float:
    """log(x^a exp(-x) / Gamma(a)) for a > 0 and x >= 0."""
    return gamma_log_peak(a) - deviance(a, x)


def gamma_log_tails(a: float, x: float) -> tuple[float, float]:
    """log P(a, x) and log Q(a, x), the lower and upper tails of Gamma(a) at x, for a > 0."""
    if not 0.0 < x < inf:
        return (-inf, 0.0) if x <= 0.0 else (0.0, -inf) if x == inf else (nan, nan)
    log_term, ratio, upper = StandardGamma(a).evaluate_tail(x, gamma_log_peak(a))
    return compute_log_tails(log_term, ratio, upper)


def get_series_limit(a: float) -> float:
    """Up to this x, `sum_lower_series` is faster than the continued fraction and its complement is accurate."""
    return a + (4.0 if a > 0.3 else 2.0)


def sum_lower_series(a: float, x: float, growth: float) -> float:
    """The sum of 1 / a, x / (a (a + 1)), x (x + growth) / (a (a + 1) (a + 2)), and so on."""
    term = total = 1.0 / a
    while term > TOLERANCE * total:
        a += 1.0
        term *= x / a
        x += growth
        total += term
    return total


def _evaluate_upper_fraction(a: float, x: float) -> float:
    """Legendre's continued fraction, summed by Steed's method."""
    denominator = x - a + 1.0
    d = term = total = 1.0 / denominator
    m = 0.0
    while abs(term) > TOLERANCE * total:
        m += 1.0
        denominator += 2.0
        numerator_term = m * (a - m) * d
        d = 1.0 / (denominator + numerator_term)
        term *= -numerator_term * d
        total += term
    return total
