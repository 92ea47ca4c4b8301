"""Expansions about the normal, shared by the beta and gamma distributions when their shapes are large.

Centred on its mean and scaled, either is a variable v with density proportional to exp(-D(v)) / V(v), where
V(v) = 1 + skew v - quadratic v^2 and D' = v / V. For Gamma(a), skew = 1 / sqrt(a) and quadratic = 0. For Beta(a, b)
with n = a + b, skew = (b - a) / sqrt(a b n) and quadratic = 1 / n. The expansions are in powers of
size = sqrt(skew^2 + 4 quadratic), which for the beta is sqrt(1 / a + 1 / b).
"""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from stream.distributions.numerics.elementary import TOLERANCE
from stream.distributions.numerics.normal import mills_ratio

_ORDER = 20
_PAIRS = 6
"""The Cornish-Fisher expansion is tabulated for this many pairs of an even and an odd order."""


def _multiply_series(left: NDArray[np.float64], right: NDArray[np.float64], k: int) -> NDArray[np.float64]:
    """Row k of the product of two power series, whose rows are polynomials."""
    width = left.shape[1]
    return sum((np.convolve(left[i], right[k - i])[:width] for i in range(k + 1)), np.zeros(width))


def _compute_temme_coefficients() -> tuple[float, ...]:
    """The series of w / v in the signed root w = sqrt(2 D), from v dv/dw = w V(v).

    The coefficient of w^k is a sum of multiples of skew^(k - 2 j) quadratic^j. Those multiples are listed for
    k = 1, 2, ... in turn, by rising j. While solving, a row is a polynomial in quadratic, and skew is 1.
    """
    v = np.zeros((_ORDER + 1, _ORDER // 2 + 1))  # v / w
    v[0, 0] = 1.0
    square, inverse = v.copy(), v.copy()
    for k in range(1, _ORDER + 1):
        square[k] = 2.0 * (v[k - 1] - (np.roll(square[k - 2], 1) if k > 1 else 0.0)) / (k + 2)
        v[k] = (square[k] - _multiply_series(v, v, k)) / 2.0
        inverse[k] = -_multiply_series(inverse, v, k)
    return tuple(float(c) for k in range(1, _ORDER + 1) for c in inverse[k, : k // 2 + 1])


def _compute_cornish_fisher_coefficients() -> tuple[float, ...]:
    """The quantile v as a series in size, from its equation V(v) (v'' + z v') = (v + V'(v)) v'^2.

    Order k is a sum of skew^(k - 2 j) quadratic^j times a polynomial in the normal quantile z. The list runs
    over pairs of orders, then rising j, then the even and the odd order, then falling powers of z.
    While solving, a row holds the polynomials of one order end to end, and skew is 1.
    """
    orders = 2 * _PAIRS
    stride = orders + 2
    powers = np.tile(np.arange(stride), _PAIRS)
    v, slope, lhs_derivatives, variance_function, rhs_factor, slope_squared = np.zeros(
        (6, orders, len(powers))
    )
    v[0, 1] = slope[0, 0] = lhs_derivatives[0, 1] = variance_function[0, 0] = rhs_factor[
        0, 1
    ] = slope_squared[0, 0] = 1.0
    for k in range(1, orders):
        variance_function[k] = v[k - 1] - np.roll(_multiply_series(v, v, k - 2), stride)
        rhs_factor[k] = -2.0 * np.roll(v[k - 2], stride) if k > 1 else slope[0]
        slope_squared[k] = _multiply_series(slope, slope, k)
        remainder = _multiply_series(variance_function, lhs_derivatives, k) - _multiply_series(
            rhs_factor, slope_squared, k
        )
        for power in range(k + 1, -1, -2):  # solve u + z u' - u'' = remainder, from the top down
            v[k, power::stride] = remainder[power::stride] / (power + 1)
            if power > 1:
                remainder[power - 2 :: stride] += power * (power - 1) * v[k, power::stride]
        slope[k] = np.roll(powers * v[k], -1)
        lhs_derivatives[k] = np.roll(powers * slope[k], -1) + powers * v[k]
        rhs_factor[k] += v[k]
        slope_squared[k] += 2.0 * slope[k]
    return tuple(
        float(v[k, j * stride + power])
        for pair in range(_PAIRS)
        for j in range(pair + 1)
        for k in (2 * pair, 2 * pair + 1)
        for power in range(k + 1, -1, -2)
    )


_TEMME = _compute_temme_coefficients()
_CORNISH_FISHER = _compute_cornish_fisher_coefficients()


def is_near_normal(size_squared: float, deviance: float) -> bool:
    """Whether `temme_ratio` is exact to rounding. Elsewhere the continued fractions are short."""
    return size_squared < 0.04 and size_squared * deviance < 0.25


def temme_ratio(deviance: float, skew: float, quadratic: float) -> float:
    """The tail of v above the point where D(v) = `deviance`, over V(v) times the density there.

    This is Temme's uniform expansion. Negate `skew` for the lower tail.
    """
    w = sqrt(2.0 * deviance)
    previous_moment, moment = mills_ratio(w), 1.0  # of the normal beyond w, over its density there
    total = previous_term = previous_moment
    power = 1.0
    skew_squared = skew * skew
    index = 0
    for k in range(1, _ORDER + 1):
        coefficient = _TEMME[index]
        quadratic_power = 1.0
        for j in range(1, k // 2 + 1):
            quadratic_power *= quadratic
            coefficient = coefficient * skew_squared + _TEMME[index + j] * quadratic_power
        index += k // 2 + 1
        term = coefficient * moment * (skew if k % 2 else 1.0)
        total += term
        if abs(term) + abs(previous_term) < 100.0 * TOLERANCE * total:  # either may vanish by symmetry
            break
        previous_term = term
        power *= w
        previous_moment, moment = moment, power + k * previous_moment
    return total


def cornish_fisher(z: float, skew: float, quadratic: float) -> tuple[float, float, bool]:
    """The quantiles of v that match -z and z on the normal, and whether they are exact to rounding.

    If the series cannot converge to rounding error, it is truncated and gives an initial value for Newton's method.
    """
    y = z * z
    skew_squared = skew * skew
    convergence_ratio = (
        (skew_squared + 4.0 * quadratic) * (y + 5.0) / 14.0
    )  # bounds the ratio of one pair to the one before
    exact = convergence_ratio < 0.018
    odd = even = 0.0
    error = skew_power = 1.0
    start = 0
    for pair in range(_PAIRS if exact else 3):
        odd_term = even_term = 0.0
        quadratic_power, index, stride = 1.0, start, 2 * pair + 3
        for _ in range(pair + 1):
            odd_part, even_part = 0.0, _CORNISH_FISHER[index + pair + 1]
            for i in range(index, index + pair + 1):
                odd_part = odd_part * y + _CORNISH_FISHER[i]
                even_part = even_part * y + _CORNISH_FISHER[i + pair + 2]
            if quadratic == 0.0:  # a gamma has only the first term
                odd_term, even_term = odd_part * skew_power, even_part * skew_power
                break
            odd_term = odd_term * skew_squared + quadratic_power * odd_part
            even_term = even_term * skew_squared + quadratic_power * even_part
            quadratic_power *= quadratic
            index += stride
        odd += odd_term
        even += even_term
        start += stride * (pair + 1)
        skew_power *= skew_squared
        error *= convergence_ratio
        if error < 3e-12:
            break
    return skew * even - z * odd, skew * even + z * odd, exact
