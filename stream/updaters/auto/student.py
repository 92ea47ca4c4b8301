"""Student's t in standard form, with closed forms at 3 degrees of freedom and at the normal limit."""

from math import atan, erfc, exp, log, pi, sqrt, tan

from stream.distributions.numerics import (
    HALF_LOG_2PI,
    ndtri,
    student_log_density,
    student_quantile,
    student_tail,
)

NORMAL_DF = 1e30
"""With this many degrees of freedom, a t is normal to rounding."""

SQRT_3 = sqrt(3.0)
PEAK_DENSITY = 2.0 / (pi * SQRT_3)
MAX_CLOSED_FORM_T, MIN_CLOSED_FORM_TAIL = 1e30, 1e-80


def get_t_tail(df: float, t: float) -> tuple[float, float]:
    """Return P(T > |t|) and the density at `t`."""
    if df == NORMAL_DF:
        return 0.5 * erfc(abs(t) * sqrt(0.5)), exp(-0.5 * t * t - HALF_LOG_2PI)
    if df != 3.0 or not abs(t) < MAX_CLOSED_FORM_T:
        return student_tail(df, t)
    x = abs(t) / SQRT_3
    share = 1.0 / (1.0 + x * x)
    if x < 20.0:
        angle = 0.5 * pi - atan(x) if x < 1.0 else atan(1.0 / x)
        return (angle - x * share) / pi, PEAK_DENSITY * share * share
    square = 1.0 / (x * x)  # the series in 1 / x avoids cancellation
    series = 2 / 3 - square * (
        4 / 5 - square * (6 / 7 - square * (8 / 9 - square * (10 / 11 - square * (12 / 13))))
    )
    return square / x * series / pi, PEAK_DENSITY * share * share


def get_t_log_density(df: float, t: float) -> float:
    if df == NORMAL_DF:
        return -0.5 * t * t - HALF_LOG_2PI
    if df != 3.0 or not abs(t) < MAX_CLOSED_FORM_T:
        return student_log_density(df, t)
    base = 1.0 + t * t / 3.0
    return log(PEAK_DENSITY / (base * base))


def get_t_quantile(df: float, p: float) -> float:
    if df == NORMAL_DF:
        return ndtri(p)
    tail = min(p, 1.0 - p)
    if df != 3.0 or not MIN_CLOSED_FORM_TAIL < tail < 0.45:
        return student_quantile(df, p)
    # With t = sqrt(3) / tan(x / 2), x - sin(x) = 2 pi tail. Newton's method refines the inverse's series.
    root = exp(log(12.0 * pi * tail) / 3.0)
    square = root * root
    t = SQRT_3 / tan(0.5 * root * (1.0 + square * (1 / 60 + square * (1 / 1400 + square * (1 / 25200)))))
    for _ in range(5):
        actual_tail, density = get_t_tail(df, t)
        step = (actual_tail - tail) / density
        t += step
        if abs(step) < 1e-7 * t:
            break
    return -t if p < 0.5 else t
