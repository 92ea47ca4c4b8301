"""The standard normal distribution."""

from math import erfc, log, log1p, pi, sqrt

from scipy.special import cython_special

from stream.distributions.numerics.elementary import get_double_specialization

HALF_LOG_2PI = 0.5 * log(2.0 * pi)
SQRT_HALF = sqrt(0.5)
SQRT_HALF_PI = sqrt(0.5 * pi)

ndtri = cython_special.ndtri
_erfcx = get_double_specialization(cython_special.erfcx)
_log_ndtr = get_double_specialization(cython_special.log_ndtr)


def normal_log_tails(z: float) -> tuple[float, float]:
    """log P(Z <= z) and log P(Z >= z)."""
    distance = abs(z)
    tail = 0.5 * erfc(distance * SQRT_HALF)
    log_outer_tail = log(tail) if distance < 37.0 else _log_ndtr(-distance)
    return (log_outer_tail, log1p(-tail)) if z < 0.0 else (log1p(-tail), log_outer_tail)


def mills_ratio(z: float) -> float:
    """P(Z >= z) over the density at z."""
    return SQRT_HALF_PI * _erfcx(z * SQRT_HALF)
