"""Masses and tails of the count distributions in arbitrary precision, straight from their definitions."""

from functools import cache

import mpmath
from mpmath.calculus.quadrature import GaussLegendre

from stream.distributions.beta_binomial import BetaBinomial
from stream.distributions.beta_negative_binomial import BetaNegativeBinomial

mp = mpmath.mp.clone()
mp.dps = 70
NODES = GaussLegendre(mp).calc_nodes(3, mp.prec)
log_gamma = cache(mp.loggamma)


def log_beta(a, b):
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def log_mass(counts, k):
    """Defined between the whole numbers too, so that a long sum can be an integral."""
    k, params = mp.mpf(k), [mp.mpf(value) for value in counts.param_values]
    match counts.family, params:
        case "poisson", [rate]:
            return k * mp.log(rate) - rate - log_gamma(k + 1)
        case "binomial", [n, p]:
            return k * mp.log(p) + (n - k) * mp.log(1 - p) - mp.log(n + 1) - log_beta(k + 1, n - k + 1)
        case "beta-binomial", [n, a, b]:
            return log_beta(k + a, n - k + b) - log_beta(a, b) - mp.log(n + 1) - log_beta(k + 1, n - k + 1)
        case "negative-binomial", [r, odds]:
            return k * mp.log(odds) - (k + r) * mp.log(1 + odds) - mp.log(k + r) - log_beta(k + 1, r)
        case "beta-negative-binomial", [r, a, b]:
            return log_beta(a + r, b + k) - log_beta(a, b) - mp.log(k + r) - log_beta(k + 1, r)


def sum_from(counts, k, step, term=mp.exp):
    """The sum of `term` over k, k + step, ...: by Euler-Maclaurin where masses change slowly."""
    k, total, end = mp.mpf(k), mp.zero, getattr(counts, "trials", mp.inf)
    is_u_shaped = isinstance(counts, BetaBinomial) and max(counts.alpha, counts.beta) < 1  # it rises again

    def f(x):
        return term(log_mass(counts, x))

    def correction(edge):
        a, b, c, d = (f(edge + step * offset) for offset in (-1.5, -0.5, 0.5, 1.5))
        return (c - b) / 24 - 17 * (d - 3 * c + 3 * b - a) / 5760

    while 0 <= k <= end:
        scale = min(k, end - k) / 4
        if scale > 40:
            h = min(scale, 1 + k / 10**9)
            before, here, after = (log_mass(counts, k + offset) for offset in (-h, 0, h))
            scale = min(scale, 2 * h / (abs(after - before) + 2 * mp.sqrt(abs(after - 2 * here + before))))
        if scale > 40:
            half, start = mp.floor(scale), k - step / 2
            part = half * mp.fsum(w * f(start + step * half * (1 + x)) for x, w in NODES)
            part += correction(start) - correction(start + 2 * step * half)
            k += 2 * step * half
        else:
            part = f(k)
            k += step
        total += part
        if abs(part) < 1e-17 * abs(total) and not is_u_shaped:
            break
    return total


def split(counts, k):
    """P(X < k), P(X = k) and P(X > k). One tail is summed, and the other is what is left."""
    mass = mp.exp(log_mass(counts, k))
    heavy = isinstance(counts, BetaNegativeBinomial) and counts.alpha < 2
    if k < counts.median or (heavy and counts.above(k) > 1e-3):
        below = sum_from(counts, mp.mpf(k) - 1, -1)
        return below, mass, 1 - below - mass
    above = sum_from(counts, mp.mpf(k) + 1, 1)
    return 1 - above - mass, mass, above
