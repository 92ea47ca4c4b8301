"""Student's t distribution in standard form, for 0 < df < inf.

The formulas are in u = log(1 + t^2 / df), in which the density is nearly exponential. With a = df - 1/2,
w = sqrt(a u) is nearly normal, and Hill's series in r = 1 / (48 a^2) turns it into a normal deviate z and
back. For y = w^2 or z^2, four terms are exact to 1e-13 if a > 20 + 1.5 y, and one is if a > 1300 + 200 y.
"""

from math import erfc, exp, expm1, factorial, inf, log, log1p, nan, sqrt

from scipy.special import cython_special

from stream.distributions.numerics.elementary import (
    LOG_HALF,
    exp_or_inf,
    get_double_specialization,
    log_complement,
)
from stream.distributions.numerics.incomplete_beta import StandardBetaPrime, beta_log_tails
from stream.distributions.numerics.normal import HALF_LOG_2PI, SQRT_HALF, ndtri, normal_log_tails

_PRECISION = 1e-14
_MAX_LOG_DENSITY_DROP = 600.0
"""Once the log density has fallen this far, it is near underflow, and the tail is found as a logarithm."""

_stdtrit = get_double_specialization(cython_special.stdtrit)


def _compute_moment_coefficients(count: int) -> tuple[tuple[float, float, float], ...]:
    """The recurrence in `_sum_tail_recurrence`, from the series of (sinh(v / 2) / (v / 2))^(-1/2) in v^2."""
    base = [1.0 / (4.0**k * factorial(2 * k + 1)) for k in range(count + 1)]
    series = [1.0]
    for k in range(1, count + 1):  # Miller's recurrence for a power of a series
        series.append(sum((0.5 * j - k) * base[j] * series[k - j] for j in range(1, k + 1)) / k)
    return tuple(
        (series[k], series[k] * (2 * k - 0.5), series[k] / series[k - 1] * (2 * k - 0.5) * (2 * k - 1.5))
        for k in range(1, count + 1)
    )


_MOMENTS = _compute_moment_coefficients(14)


def _expand_log1p(df: float, square: float) -> float:
    """log(1 + square / df), exact if square < df / 50. That is usual on a long stream, and faster than log1p."""
    v = square / (df + df + square)
    s = v * v
    return (v + v) * ((1.0 + s * (1 / 3)) + s * s * (1 / 5 + s * (1 / 7)))


def student_log_density(df: float, t: float) -> float:
    r, square = 1.0 / df, t * t
    if df > 500.0 and square < 0.02 * df:
        return r * (r * r * (1 / 24) - 0.25) - HALF_LOG_2PI - 0.5 * (df + 1.0) * _expand_log1p(df, square)
    square *= r
    u = log1p(square) if square < inf else 2.0 * log(abs(t)) - log(df)
    return _log_peak_density(df) - 0.5 * (df + 1.0) * u


def _log_peak_density(df: float) -> float:
    """The log density at zero."""
    if df < 20.0:
        return _log_peak_density_small_df(df)
    r = 1.0 / df
    s = r * r
    series = 0.25 - s * (1 / 24 - s * (1 / 20 - s * (17 / 112 - s * (31 / 36 - s * (691 / 88)))))
    return -HALF_LOG_2PI - r * series


def _log_peak_density_small_df(df: float) -> float:
    """The squared peak density over df, interpolated by a rational function, is within 2e-15 from 0 to 20."""
    numerator = 0.07461395228831731 + df * (
        0.01342429829623521 + df * (0.001359750315498884 + df * 6.0611641535627254e-05)
    )
    numerator = 0.5440307721732949 + df * (0.49770916611971616 + df * (0.24953593248679518 + df * numerator))
    denominator = 0.08866673968945238 + df * (0.008733980291521665 + df * 0.00038083417554086476)
    denominator = 3.9641695741663163 + df * (1.8122817207673523 + df * (0.512031108840955 + df * denominator))
    denominator = 1.0 + df * (3.5624174498128993 + df * (5.146022825852957 + df * denominator))
    return 0.5 * log(df * (0.2499999999999997 + df * numerator) / denominator)


def student_tail(df: float, t: float) -> tuple[float, float]:
    """P(T > |t|) and the density at t. Far out they underflow, where `student_log_tails` does not."""
    u = log1p(t * t / df)
    log_density_drop = 0.5 * (df + 1.0) * u
    if not log_density_drop < _MAX_LOG_DENSITY_DROP:
        return exp(_log_far_tail(df, abs(t))), exp(student_log_density(df, t))
    density = exp(_log_peak_density(df) - log_density_drop)
    a = df - 0.5
    y = a * u
    if a > 20.0 + 1.5 * y and y >= 0.0:
        return 0.5 * erfc(SQRT_HALF * _to_normal_deviate(a, y)), density
    return _sum_tail_recurrence(df, abs(t), u, density), density


def student_log_tails(df: float, t: float) -> tuple[float, float]:
    """log P(T <= t) and log P(T >= t)."""
    square = t * t
    u = _expand_log1p(df, square) if df > 500.0 and square < 0.02 * df else log1p(square / df)
    a = df - 0.5
    y = a * u
    if a > 20.0 + 1.5 * y and 0.0 <= y < 1e40:  # beyond that, powers of y would overflow
        z = _to_normal_deviate(a, y)
        return normal_log_tails(-z if t < 0.0 else z)
    log_density_drop = 0.5 * (df + 1.0) * u
    if log_density_drop < _MAX_LOG_DENSITY_DROP:
        tail = _sum_tail_recurrence(df, abs(t), u, exp(_log_peak_density(df) - log_density_drop))
        log_outer_tail, log_inner_tail = log(tail), log1p(-tail)
    else:
        log_outer_tail = _log_far_tail(df, abs(t))
        log_inner_tail = log_complement(log_outer_tail)
    return (log_outer_tail, log_inner_tail) if t < 0.0 else (log_inner_tail, log_outer_tail)


def _log_far_tail(df: float, t: float) -> float:
    square = t * t / df
    if square < 1e20:
        return LOG_HALF + beta_log_tails(0.5 * df, 0.5, 1.0 / (1.0 + square), square / (1.0 + square))[0]
    return -inf if t == inf else _log_peak_density(df) + 0.5 * (df - 1.0) * log(df) - df * log(t)


def _to_normal_deviate(a: float, y: float) -> float:
    r = (1 / 48) / (a * a)
    return sqrt(y) * (1.0 + r * (y + 3.0 if a > 1300.0 + 200.0 * y else _hill_forward(y, r)))


def _hill_forward(y: float, r: float) -> float:
    """Four terms of (z / w - 1) / r, for y = w^2."""
    second = 171 / 2 + y * (24.0 + y * (33 / 10 + y * (2 / 5)))
    third = 17037 / 2 + y * (5175 / 2 + y * (855 / 2 + y * (3267 / 70 + y * (394 / 105 + y * (32 / 105)))))
    high = 313239 / 280 + y * (13729 / 175 + y * (2362 / 525 + y * (48 / 175)))
    fourth = 14119677 / 8 + y * (559494.0 + y * (2020491 / 20 + y * (61938 / 5 + y * high)))
    return y + 3.0 - r * (second - r * (third - r * fourth))


def _hill_backward(y: float, r: float) -> float:
    """Four terms of (1 - w / z) / r, for y = z^2."""
    second = 189 / 2 + y * (36.0 + y * (63 / 10 + y * (2 / 5)))
    third = 18117 / 2 + y * (6615 / 2 + y * (6939 / 10 + y * (6627 / 70 + y * (814 / 105 + y * (32 / 105)))))
    high = 124149 / 56 + y * (31761 / 175 + y * (346 / 35 + y * (48 / 175)))
    fourth = 14606163 / 8 + y * (640656.0 + y * (2677293 / 20 + y * (696546 / 35 + y * high)))
    return y + 3.0 - r * (second - r * (third - r * fourth))


def _sum_tail_recurrence(df: float, t: float, u: float, density: float) -> float:
    """The tail beyond t >= 0, where Hill's series is not exact."""
    # Each step replaces df by df + 2 at the same u. Far out that sums a power series; near the centre it
    # stops where the expansion in normal moments becomes exact.
    x = df / (df + t * t)
    target_df = 18.0 if x > 0.25 else inf
    current_df, weight, total = df, 1.0, 0.0
    while current_df < target_df:
        step = weight / current_df
        total += step
        weight = x * (weight + step)
        if weight < 0.1 * _PRECISION:
            return density * t * total
        current_df += 2.0
    a = 0.5 * current_df - 0.25
    r = 1.0 / a
    tail = 0.5 * erfc(sqrt(a * u)) + density * t * total
    power = 0.5 * density * weight * r * sqrt(u * df / (x * sqrt(x)))
    term, r_squared, u_squared, tolerance = 0.0, r * r, u * u, _PRECISION * tail
    for coefficient, shifted_coefficient, recurrence_factor in _MOMENTS:
        term = power * (coefficient * u + shifted_coefficient * r) + recurrence_factor * r_squared * term
        tail += term
        if -tolerance <= term <= tolerance:
            break
        power *= u_squared
    return tail


def student_quantile(df: float, p: float) -> float:
    # This function is short enough to be inlined, so that the row loop computes z once for all rows.
    z = ndtri(p)
    return _expand_quantile(1.0 / df, z) if df > 250.0 + 60.0 * z * z else _find_quantile(df, p, z)


def _expand_quantile(r: float, z: float) -> float:
    """Four terms of the Cornish-Fisher series in r = 1 / df, which are exact to 1e-13 if df > 250 + 60 z^2."""
    y = z * z
    second = 1 / 32 + y * (1 / 6 + y * (5 / 96))
    third = -5 / 128 + y * (17 / 384 + y * (19 / 384 + y * (1 / 128)))
    fourth = -21 / 2048 + y * (-1 / 48 + y * (247 / 15360 + y * (97 / 11520 + y * (79 / 92160))))
    return z * (1.0 + r * (0.25 + 0.25 * y + r * (second + r * (third + r * fourth))))


def _find_quantile(df: float, p: float, z: float) -> float:
    """The quantile at p, given the normal distribution's."""
    y = z * z
    a = df - 0.5
    t = nan
    if y < a - 1.5:
        r = (1 / 48) / (a * a)
        factor = 1.0 - r * _hill_backward(y, r)
        t = sqrt(df * expm1(y * factor * factor / a))
        if a > 20.0 + 1.5 * y:
            return -t if z < 0.0 else t
    if not 0.0 < y < inf:
        return z
    return -_solve_upper_quantile(df, p, t) if z < 0.0 else _solve_upper_quantile(df, 1.0 - p, t)


def _solve_upper_quantile(df: float, tail: float, start: float) -> float:
    """The t with probability `tail` < 1/2 above it. `start` is Hill's estimate, or NaN."""
    if start == start and 1e-30 < tail < 0.45:  # three terms of the inverse's Taylor series
        start_tail, density = student_tail(df, start)
        df_plus_square = df + start * start
        step, slope_factor = (start_tail - tail) / density, (df + 1.0) / df_plus_square
        slope = slope_factor * start
        if abs(step) * (1.0 + slope) < 2e-4:
            curvature = slope * slope / 3.0 + slope_factor * (2.0 * df - df_plus_square) / (
                6.0 * df_plus_square
            )
            return start + step * (1.0 + step * (0.5 * slope + step * curvature))
    if df >= 1.0 and 1e-30 < tail < 0.45:  # elsewhere scipy's loses digits, or fails
        return -_stdtrit(df, tail)
    odds = StandardBetaPrime(0.5, 0.5 * df).bounds(2.0 * tail, False, True)[1]  # t^2 / df
    if odds < 1e20:
        return sqrt(df) * sqrt(odds)
    return exp_or_inf((_log_peak_density(df) + 0.5 * (df - 1.0) * log(df) - log(tail)) / df)
