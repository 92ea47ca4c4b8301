"""The tail of a 2x2 table, of which the tail of every count distribution here is a case.

For independent gamma variables with shapes a, b, c and d, the tail is P(Ga Gd < Gb Gc), which is also
P(Beta(a, b) < Beta(c, d)). The cells need not be whole. With n = a + b + c + d, its weight is

    Gamma(a + b) Gamma(c + d) Gamma(a + c) Gamma(b + d) / (Gamma(a) Gamma(b) Gamma(c) Gamma(d) Gamma(n)),

and adding one to a cell moves the tail by the weight over that cell.
"""

from math import comb, exp, log, log1p, pi, sqrt

from stream.distributions.numerics.double_double import multiply_add
from stream.distributions.numerics.elementary import log_divergence
from stream.distributions.numerics.gamma import MIN_STIRLING_ARGUMENT, stirling_error

_PRECISION = 2e-15
_MAX_TERM_COUNT = 2000
_MIN_TOTAL = 66.0
_RESCALE = 2.0**-256
_SMALL_CELL_THRESHOLD = 1e-4  # a cell below this makes the tail small regardless of the other cells
_SPACING = 1e-3

# The coefficients of the Chebyshev polynomial T(1 - 2t).
_DEGREE = 20
_CHEBYSHEV = tuple(
    (-4.0) ** m * _DEGREE * comb(_DEGREE + m, 2 * m) / (_DEGREE + m) for m in range(_DEGREE + 1)
)


def is_lesser_tail(a: float, b: float, c: float, d: float) -> bool:
    """Whether this table's tail is the one to evaluate directly. If not, that of (b, a, d, c) is: they sum to one."""
    diagonal, antidiagonal = min(a, d), min(b, c)
    if diagonal < _SMALL_CELL_THRESHOLD or antidiagonal < _SMALL_CELL_THRESHOLD:
        if _converges(a, b, c, d):
            return diagonal >= _SMALL_CELL_THRESHOLD or antidiagonal <= diagonal
        return antidiagonal < _SMALL_CELL_THRESHOLD and antidiagonal < diagonal
    return _converges(a, b, c, d)


def tail_over_weight(a: float, b: float, c: float, d: float) -> float:
    """A table's lesser tail divided by its weight, in a number of steps that does not grow with the cells."""
    if min(b, c) < _SMALL_CELL_THRESHOLD and not _converges(a, b, c, d):
        return _extrapolate_ratio(a, min(b, c), max(b, c, _SMALL_CELL_THRESHOLD), d)
    return _evaluate_ratio(a, b, c, d)


def _converges(a: float, b: float, c: float, d: float) -> bool:
    return (a + 1.0) / (b + 1.0) >= (c + 1.0) / (d + 1.0)


def _extrapolate_ratio(a: float, b: float, c: float, d: float) -> float:
    """The ratio when the tail is small only because b is, as under a very vague prior.

    The continued fraction converges slowly, and the complement of the other tail cancels. The ratio is smooth
    in b, so it is found by Lagrange extrapolation from six values of b at which the complement is accurate.
    """
    total = 0.0
    for node in range(1, 7):
        cell = node * _SPACING
        term = exp(min(-log_weight(a, cell, c, d), 700.0)) - _evaluate_ratio(cell, a, d, c)
        for other in range(1, 7):
            if other != node:
                term *= (b / _SPACING - other) / (node - other)
        total += term
    return max(total, 0.0)


def _evaluate_ratio(a: float, b: float, c: float, d: float) -> float:
    """The ratio of a table for which `_converges` holds.

    The factorial moments of the hypergeometric series for the tail obey a three-term recurrence, which
    gives the continued fraction 1 / (e0 + n1 / (e1 + n2 / (e2 + ...))), where, with s = a + b + c + d - 1,

        e(m) = (a d - (b - 1) (c - 1) + m (s + b + c - 2 - 2 m)) / s,
        n(m) = m (b - m) (c - m) (s - m) / s^2.

    The fraction cancels if a or d is near zero. Unless an integer b or c terminates it, it must converge before
    m reaches s / 2, after which it tends to another limit. Incrementing a or d, with one exact term for each
    increment, avoids both cases.
    """
    partial_sum, term_weight = 0.0, 1.0
    while min(a, d) < 0.25 or (a + b + c + d < _MIN_TOTAL and b % 1.0 != 0.0 and c % 1.0 != 0.0):
        a, d = min(a, d), max(a, d)
        partial_sum += term_weight / a
        term_weight *= (a + b) / (a + b + c + d) * ((a + c) / a)
        a += 1.0
    inverse_total = 1.0 / (a + d + (b + c - 1.0))
    first = scaled_determinant(a, b - 1.0, c - 1.0, d, inverse_total)
    if b > 30.0 and c > 30.0 and first * first < 12.0 * (b * inverse_total * c):
        return partial_sum + term_weight * _evaluate_minimal_solution(first, b, c, inverse_total)
    return partial_sum + term_weight * _evaluate_continued_fraction(first, b, c, inverse_total)


def _evaluate_continued_fraction(first: float, b: float, c: float, inverse_total: float) -> float:
    """The fraction by its forward recurrence, scaled so that its terms start near one."""
    scale = 1.0 / (1.0 + abs(first))
    slope = 1.0 + (b + c - 2.0) * inverse_total
    numerator, previous_numerator, denominator, previous_denominator = scale, 0.0, first * scale, 1.0
    change, m = scale, 0.0
    for _ in range(_MAX_TERM_COUNT):
        m += 1.0
        n = m * ((b - m) * inverse_total * scale) * ((c - m) * scale) * (1.0 - m * inverse_total)
        if n == 0.0:
            break
        e = (first + m * (slope - 2.0 * m * inverse_total)) * scale
        numerator, previous_numerator = e * numerator + n * previous_numerator, numerator
        denominator, previous_denominator = e * denominator + n * previous_denominator, denominator
        change *= n
        if not abs(change) > _PRECISION * abs(numerator * previous_denominator):
            break
        if abs(denominator) * _RESCALE > 1.0:
            numerator, previous_numerator, change = (
                numerator * _RESCALE,
                previous_numerator * _RESCALE,
                change * _RESCALE * _RESCALE,
            )
            denominator, previous_denominator = denominator * _RESCALE, previous_denominator * _RESCALE
    return numerator / denominator


def _evaluate_minimal_solution(first: float, b: float, c: float, inverse_total: float) -> float:
    """The fraction near the centre of a large table, where it would take thousands of terms.

    Its value is the y(0) for which sqrt(n(m+1)) y(m+1) = sqrt(n(m)) y(m-1) - e(m) y(m) runs smoothly: any
    other start adds an alternating part. Chebyshev's coefficients, used as weights, cancel the smooth part
    and amplify the alternating one 5.8-fold with each term, so the start that makes their sum zero is it.
    """
    slope = 1.0 + (b + c - 2.0) * inverse_total
    fixed, previous_fixed, free, previous_free = 0.0, 1.0, 1.0, 0.0  # y(m) = fixed + free y(0)
    fixed_sum, free_sum, root, m = 0.0, 1.0, 1.0, 0.0
    for weight in _CHEBYSHEV[1:]:
        e = first + m * (slope - 2.0 * m * inverse_total)
        m += 1.0
        previous_root, root = root, sqrt(m * ((b - m) * inverse_total) * (c - m) * (1.0 - m * inverse_total))
        inverse = 1.0 / root
        fixed, previous_fixed = (previous_root * previous_fixed - e * fixed) * inverse, fixed
        free, previous_free = (previous_root * previous_free - e * free) * inverse, free
        fixed_sum += weight * fixed
        free_sum += weight * free
    return -fixed_sum / free_sum


def scaled_determinant(a: float, b: float, c: float, d: float, inverse_total: float) -> float:
    """(a d - b c) unit, without the rounding of two large products that nearly cancel."""
    diagonal, antidiagonal = a * inverse_total * d, b * inverse_total * c
    if 1e3 < diagonal < 2.0 * antidiagonal < 4.0 * diagonal < 1e100:
        high, low = multiply_add(0.0, 0.0, a, 0.0, d, 0.0)
        return multiply_add(high, low, -b, 0.0, c, 0.0)[0] * inverse_total
    return diagonal - antidiagonal


def cell_deviance(count: float, expected: float, residual: float) -> float:
    """The deviance of a positive count, given `residual` = count - expected, computed without cancellation."""
    return count * log_divergence(-residual / count, expected / count)


def log_weight(a: float, b: float, c: float, d: float) -> float:
    """The log of a table's weight, from the deviance of each cell from its expected value given the margins."""
    top, bottom, left, right, total = a + b, c + d, a + c, b + d, a + b + c + d
    inverse_total = 1.0 / total
    residual = scaled_determinant(a, b, c, d, inverse_total)
    upper, lower = top * inverse_total, bottom * inverse_total
    deviance = (
        cell_deviance(a, upper * left, residual)
        + cell_deviance(b, upper * right, -residual)
        + cell_deviance(c, lower * left, -residual)
        + cell_deviance(d, lower * right, residual)
    )
    margins = stirling_error(top) + stirling_error(bottom) + stirling_error(left) + stirling_error(right)
    cells = stirling_error(a) + stirling_error(b) + stirling_error(c) + stirling_error(d)
    variance_factor = (a / top * b) * (c / bottom * d) * (total / left / right)
    return 0.5 * log(variance_factor / (2.0 * pi)) - deviance + (margins - cells - stirling_error(total))


def beta_log_moment(order: float, alpha: float, beta: float) -> float:
    """log E[p^order] for p ~ Beta(alpha, beta), with small relative error when the result is near zero."""
    growth = 0.0  # the expectation grows by 1 + growth as alpha is raised to MIN_STIRLING_ARGUMENT
    while alpha < MIN_STIRLING_ARGUMENT and growth < 1e3:
        growth += (1.0 + growth) * (order / (alpha + beta + order) * (beta / alpha))
        alpha += 1.0
    total, shifted_alpha = alpha + beta, alpha + order
    leading = (
        (alpha - 0.5) * log1p(order / (total + order) * (beta / alpha))
        - beta * log1p(order / total)
        - order * log1p(beta / shifted_alpha)
    )
    remainder = stirling_error(shifted_alpha) - stirling_error(total + order)
    remainder += stirling_error(total) - stirling_error(alpha)
    return min(leading + remainder - log1p(growth), 0.0)
