"""Tails and quantiles of a positive variable X whose logarithm has a log-concave density."""

from math import exp, inf, log, nan

from stream.core.frozen import Frozen
from stream.distributions.numerics.elementary import FLOAT_MAX, FLOAT_MIN, exp_or_inf, log_complement
from stream.distributions.numerics.normal import ndtri


class StandardDistribution(Frozen):
    """A distribution in standard form. Its methods are given `log_peak`, so that it is computed once."""

    @property
    def log_peak(self) -> float:
        """The log of the greatest density of log X."""
        raise NotImplementedError

    def evaluate_tail(self, x: float, log_peak: float) -> tuple[float, float, bool]:
        """The log density of log X at x, one tail over that density, and whether it is the upper tail.

        The other tail must be large enough to be found by subtraction.
        """
        raise NotImplementedError

    def compute_derivatives(self, x: float) -> tuple[float, float, float, float]:
        """The first four derivatives, with respect to log x, of minus the log density of log X."""
        raise NotImplementedError

    def expand_quantiles(self, z: float) -> tuple[float, float, bool]:
        """The quantiles that match -z and z on the normal, by `cornish_fisher`, and whether they are exact."""
        raise NotImplementedError

    def estimate_quantile(
        self, tail: float, z: float, upper: bool, expansion: float, log_peak: float
    ) -> float:
        """A point with about `tail` above or below it: that of the `expansion`, where that is accurate."""
        raise NotImplementedError

    def bounds(self, tail: float, lower: bool, upper: bool) -> tuple[float, float]:
        """The points with probability `tail` below and above. One whose flag is false is undefined."""
        swapped = tail > 0.5
        if swapped:
            tail, lower, upper = 1.0 - tail, upper, lower
        low, high = (0.0, inf) if tail == 0.0 else (nan, nan)
        if tail > 0.0:
            z = -ndtri(tail)
            low, high, exact = self.expand_quantiles(z)
            if not exact:
                log_peak = self.log_peak
                if lower:
                    low = _invert_tail(
                        self, self.estimate_quantile(tail, z, False, low, log_peak), tail, False, log_peak
                    )
                if upper:
                    high = _invert_tail(
                        self, self.estimate_quantile(tail, z, True, high, log_peak), tail, True, log_peak
                    )
        return (high, low) if swapped else (low, high)


def compute_log_tails(log_density: float, ratio: float, upper: bool) -> tuple[float, float]:
    """The logs of the lower and upper tails, from what `StandardDistribution.evaluate_tail` returns."""
    if log_density == -inf:
        return (0.0, -inf) if upper else (-inf, 0.0)
    evaluated = min(log_density + log(ratio), 0.0)
    other = log_complement(evaluated)
    return (other, evaluated) if upper else (evaluated, other)


def _invert_tail(
    distribution: StandardDistribution, x: float, p: float, upper: bool, log_peak: float
) -> float:
    """The point with probability 0 < p <= 1/2 above it (if `upper`) or below it, starting from `x`.

    From an accurate `x`, one evaluation and the Taylor series of the inverse suffice. Otherwise Newton's method
    on the log of the tail converges, since that log is concave.
    """
    sign = -1.0 if upper else 1.0
    x = min(max(x, FLOAT_MIN), FLOAT_MAX)
    for _ in range(100):
        log_density, ratio, is_upper = distribution.evaluate_tail(x, log_peak)
        reciprocal = exp(min(-log_density, 709.0))
        if is_upper != upper:  # the lower limit keeps the complement positive after cancellation
            ratio = max(reciprocal - ratio, 1e-16 * reciprocal)
        # h is the Newton step in log x. If it is small, five terms of the inverse are exact.
        if log_density > -709.0:
            h = sign * (p * reciprocal - ratio)
        else:
            h = sign * (exp_or_inf(log(p) - log_density) - ratio)
        g1, g2, g3, g4 = distribution.compute_derivatives(x)
        if h * h * (g1 * g1 + g2 + abs(g3)) < 1e-4 and h * h * h * h * g2 < 1e-9:
            s = g1 * g1
            third = (g2 + 2.0 * s) * (1 / 6)
            fourth = (g3 + g1 * (7.0 * g2 + 6.0 * s)) * (1 / 24)
            fifth = (g4 + 11.0 * g1 * g3 + 7.0 * g2 * g2 + s * (46.0 * g2 + 24.0 * s)) * (1 / 120)
            return x * exp_or_inf(h * (1.0 + h * (0.5 * g1 + h * (third + h * (fourth + h * fifth)))))
        log_residual = log(p) - log_density - log(ratio)
        step = sign * log_residual * ratio
        step /= min(
            max(1.0 - 0.5 * log_residual * (1.0 + sign * g1 * ratio), 0.5), 2.0
        )  # Halley's correction
        next_x = x * exp_or_inf(step)
        if (x == FLOAT_MIN and next_x < x) or (x == FLOAT_MAX and next_x > x) or next_x == x:
            return next_x
        x = min(max(next_x, FLOAT_MIN), FLOAT_MAX)
    return x
