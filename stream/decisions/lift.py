"""Quantiles of the difference and of the ratio of two independent quantities."""

from collections.abc import Callable
from functools import cache
from math import exp, inf, isfinite, log, nan
from typing import Any

import numpy as np
lazy from scipy.optimize import brentq

from stream.core.distribution import Distribution
from stream.core.frozen import Frozen
from stream.distributions.axis import (
    ReparameterizedDistribution,
    compute_robust_sd,
    select_axis,
    select_knots,
)
from stream.distributions.numerics import ndtri
from stream.distributions.numerics.quadrature import integrate_in_log_space

LOWER, UPPER = 0, 1

MAX_RELATIVE_ERROR = 1e-2
"""As a fraction of the tail probability. The error bound is conservative: only rounding noise reaches this."""


class Interval(Frozen):
    """An equal-tailed credible interval, and the median."""

    low: float
    median: float
    high: float

    def __repr__(self) -> str:
        return f"Interval(low={self.low:.6g}, median={self.median:.6g}, high={self.high:.6g})"


def compute_difference_interval(arm: Distribution, baseline: Distribution, tail: float) -> Interval | None:
    """arm - baseline. None if an end lies beyond the range of floats."""
    if compute_robust_sd(arm) < compute_robust_sd(
        baseline
    ):  # the integrand is smooth when it runs over the narrower one
        reverse = compute_difference_interval(baseline, arm, tail)
        return reverse and Interval(-reverse.high, -reverse.median, -reverse.low)
    average = _make_integrator(baseline, tail)

    def get_bracket(probability_mass: float) -> tuple[float, float]:
        (low, high), (base_low, base_high) = arm.bounds(probability_mass), baseline.bounds(probability_mass)
        return low - base_high, high - base_low

    return _solve_interval(
        lambda difference, side: average(lambda base: arm.log_tails(base + difference)[side]),
        get_bracket,
        tail,
    )


def compute_lift_interval(arm: Distribution, baseline: Distribution, tail: float) -> Interval | None:
    """arm / baseline - 1. None unless the baseline is clearly above zero, so that a ratio means something."""
    if not baseline.bounds(tail / 2.0)[0] > 0.0:
        return None
    positive = arm.quantile(0.0) >= 0.0 and baseline.quantile(0.0) >= 0.0
    if positive and not arm.bounds(tail / 2.0)[0] > 0.0:
        return None
    inverted = (
        positive and compute_robust_sd(arm) / arm.median < compute_robust_sd(baseline) / baseline.median
    )
    numerator, denominator = (baseline, arm) if inverted else (arm, baseline)
    average = _make_integrator(denominator, tail)
    # A ratio of positive quantities may span hundreds of decades, so its logarithm is solved for.
    to_ratio: Callable[[float], float] = exp if positive else float

    def probability(x: float, side: int) -> float:
        ratio = to_ratio(x)
        return average(lambda base: numerator.log_tails(base * ratio)[side if base > 0.0 else 1 - side])

    def get_bracket(probability_mass: float) -> tuple[float, float]:
        ratios = [
            end / base
            for end in numerator.bounds(probability_mass)
            for base in denominator.bounds(probability_mass)
        ]
        if not positive:
            return min(ratios), max(ratios)
        return (log(min(ratios)), log(max(ratios))) if min(ratios) > 0.0 else (-inf, inf)

    solution = _solve_interval(probability, get_bracket, tail)
    if solution is None:
        return None
    bounds = [solution.low, solution.median, solution.high]
    return Interval(*sorted(to_ratio(-x if inverted else x) - 1.0 for x in bounds))


def _make_integrator(distribution: Distribution, tail: float) -> Callable[[Callable[[float], float]], float]:
    """A function that averages a probability, given by its log, over `distribution`."""
    axis = select_axis([distribution])
    curve = ReparameterizedDistribution(distribution, axis)
    candidate_knots = select_knots([curve])
    lower, upper, _ = curve.evaluate(candidate_knots)
    significant = np.flatnonzero(np.minimum(lower, upper) > log(tail) - 23.0)
    knots = (
        candidate_knots[max(significant[0] - 1, 0) : significant[-1] + 2]
        if len(significant)
        else candidate_knots
    )

    @cache  # root finding evaluates the same panels repeatedly
    def evaluate_panel(positions: tuple[float, ...]) -> tuple[Any, list[float]]:
        return curve.evaluate(positions)[2], [axis.to_value(position) for position in positions]

    def average(log_probability: Callable[[float], float]) -> float:
        def log_integrand(positions: list[float]) -> Any:
            log_density, values = evaluate_panel(tuple(positions))
            return log_density + np.array([log_probability(value) for value in values])

        (log_mean,), (error,) = integrate_in_log_space(log_integrand, knots, 1e-6)
        return exp(log_mean) if error * exp(log_mean) < MAX_RELATIVE_ERROR * tail else nan

    return average


def _solve_interval(
    probability: Callable[[float, int], float],
    get_bracket: Callable[[float], tuple[float, float]],
    tail: float,
) -> Interval | None:
    """`probability(x, side)` is a tail. `get_bracket(p)` leaves at most 2p on each side."""
    inner_low, inner_high = get_bracket(0.45)
    precision = max(1e-9 * (inner_high - inner_low), 5e-324)

    def quantile(probability_mass: float, side: int) -> float:
        @cache
        def compute_residual(x: float) -> float:  # in normal scores a tail is nearly a straight line
            return float(ndtri(min(max(probability(x, side), 1e-300), 1.0 - 1e-16)) - ndtri(probability_mass))

        low, high = get_bracket(probability_mass / 2.0)
        if not (isfinite(high - low + precision) and compute_residual(low) * compute_residual(high) < 0.0):
            return nan
        try:
            return float(brentq(compute_residual, low, high, xtol=precision, maxiter=3000))
        except ValueError:  # an intermediate probability was NaN
            return nan

    bounds = quantile(tail, LOWER), quantile(0.5, LOWER), quantile(tail, UPPER)
    return Interval(*bounds) if all(map(isfinite, bounds)) else None
