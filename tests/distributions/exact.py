"""Slow, high-precision answers for the continuous distributions, from textbook formulas in mpmath."""

import math

import mpmath

mp = mpmath.mp.clone()
mp.dps = 90


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def _lower_beta(a, b, x, y):
    """DLMF 8.17.22, since mpmath's own betainc does not converge for huge shapes."""
    c, d = mp.inf, mp.one
    fraction = mp.one
    for k in range(1, 10**6):
        m = k // 2
        top = -(a + m) * (a + b + m) if k % 2 else m * (b - m)
        numerator = top * x / ((a + k - 1) * (a + k))
        c, d = 1 + numerator / (1 if k == 1 else c), 1 / (1 + numerator * (0 if k == 1 else d))
        fraction *= c * d
        if k % 2 and abs(c * d - 1) < 1e-22:
            break
    return a * mp.log(x) + b * mp.log(y) - log_beta(a, b) - mp.log(a * fraction)


def odds_log_tails(a, b, odds):
    a, b, odds = mp.mpf(a), mp.mpf(b), mp.mpf(odds)
    x, y = odds / (1 + odds), 1 / (1 + odds)
    if odds < (a + 1) / (b + 1):
        lower = _lower_beta(a, b, x, y)
        return lower, mp.log1p(-mp.exp(lower))
    upper = _lower_beta(b, a, y, x)
    return mp.log1p(-mp.exp(upper)), upper


def odds_log_term(a, b, odds):
    """The log density of the log of the odds."""
    a, b, odds = mp.mpf(a), mp.mpf(b), mp.mpf(odds)
    return a * mp.log(odds) - (a + b) * mp.log1p(odds) - log_beta(a, b)


HUGE = mp.mpf(10) ** 45
"""Gamma(a) is the limit of b times the odds of Beta(a, b)."""


def gamma_log_tails(a, x):
    return odds_log_tails(a, HUGE, x / HUGE)


def gamma_log_term(a, x):
    return a * mp.log(x) - x - mp.loggamma(a)


def student_log_tails(df, t):
    far = odds_log_tails(0.5, mp.mpf(df) / 2, mp.mpf(t) ** 2 / df)[1] - mp.log(2)
    near = mp.log1p(-mp.exp(far))
    return (far, near) if t < 0 else (near, far)


def student_log_density(df, t):
    df = mp.mpf(df)
    return -(df + 1) / 2 * mp.log1p(mp.mpf(t) ** 2 / df) - log_beta(df / 2, 0.5) - mp.log(df) / 2


def log_error(found, exact):
    """The relative error of a log, or of the probability itself where that is the more lenient."""
    return float(abs(found - exact) / max(1, abs(exact)))


def quantile_error(log_tail, log_term, p):
    """The relative error of a point whose true tail and log density of log x are given, and should be p."""
    return float(abs(log_tail - math.log(p)) * mp.exp(log_tail - log_term))
