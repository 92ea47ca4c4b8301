"""The quantiles of a mixture, which have no closed form.

Given the `parts` of a proper mixture, both solvers find the point that leaves probability `tail` on one `side`
of it: -1 for below, and 1 for above. The cost is in the components' tails, so they try to evaluate those
once. Otherwise they use Newton's method on the log of the tail, safeguarded by bisection.
"""

# ruff: noqa: RUF005 (compiled code can join tuples, but not unpack into them)

from math import inf, log, nan, sqrt
from typing import Any

from stream.core.distribution import LocalExpansion
from stream.core.frozen import Frozen, each
from stream.distributions.numerics.elementary import FLOAT_MAX, FLOAT_MIN

NEWTON_STEPS = 12
"""After this many, every other step is a bisection."""

PRECISION = 1e-13
"""The relative error allowed in the tail."""

FINAL_STEP_TOLERANCE = sqrt(PRECISION)
"""Newton's method squares the error, so a step from this relative error in the tail is the last."""

ZERO_TERMS = (0.0,) * 12
TERM_COUNT = len(ZERO_TERMS)
RECIPROCALS = tuple(1.0 / (order + 1) for order in range(TERM_COUNT))


class TaylorSeries(Frozen):
    """The probability between x and x + step * `unit`, as `terms[0] * step + terms[1] * step^2 + ...`."""

    tail: float
    """The tail at x itself."""

    unit: float
    terms: tuple[float, ...]
    last: float
    omitted: float
    approximation_error: float
    """The last term, the next and the error in the fifth, each summed in absolute value."""

    max_squared_rate: float
    """The square of the greatest rate at which a component changes shape. A longer step may jump over one."""

    def add_component(self, weight: float, expansion: LocalExpansion, side: float) -> TaylorSeries:
        """With one more component. The first sets the unit."""
        tail, unit, terms = (
            self.tail + weight * _get_tail(expansion, side),
            self.unit or expansion.unit,
            self.terms,
        )
        ratio = unit / expansion.unit
        previous, current = 0.0, weight * expansion.density * ratio
        if expansion.slope != expansion.slope:  # only the first term is known, and so the error is not
            return TaylorSeries(
                tail, unit, (terms[0] + current,) + terms[1:], nan, nan, nan, self.max_squared_rate
            )
        square = ratio * ratio
        slope, curvature = expansion.slope * ratio, expansion.curvature * square
        linear, quadratic = expansion.linear * ratio, expansion.quadratic * square
        approximation_error = (
            self.approximation_error + 0.05 * abs(current * expansion.cubic_error) * square * square
        )
        # The density obeys Pearson's equation, so each of its Taylor coefficients follows from the two before.
        for order in range(TERM_COUNT):
            reciprocal = RECIPROCALS[order]
            terms = terms[1:] + (terms[0] + current * reciprocal,)  # TERM_COUNT rotations restore the order
            current_factor, previous_factor = slope - linear * order, curvature - quadratic * (order - 1)
            previous, current = (
                current,
                current_factor * reciprocal * current + previous_factor * reciprocal * previous,
            )
        last, omitted = self.last + abs(previous) * reciprocal, self.omitted + abs(current) * reciprocal
        max_squared_rate = max(self.max_squared_rate, abs(curvature) + linear * linear + abs(quadratic))
        return TaylorSeries(tail, unit, terms, last, omitted, approximation_error, max_squared_rate)

    def estimate_error(self, step: float) -> float:
        square = step * step
        fourth = square * square
        return fourth * (
            (self.last + self.omitted * abs(step)) * fourth * fourth + self.approximation_error * abs(step)
        )

    def invert(self, mass: float, step: float) -> float:
        """The step that covers `mass`, by Newton's method from a rough one. NaN if that does not converge."""
        for _ in range(6):
            mean = slope = 0.0
            for order in range(TERM_COUNT - 1, -1, -1):
                mean, slope = mean * step + self.terms[order], slope * step + mean
            density = mean + slope * step
            if not density > 0.0:
                break
            correction = (mass - mean * step) / density
            step += correction
            if abs(correction) <= FINAL_STEP_TOLERANCE * abs(step):
                return step
        return nan


def expand_mixture_at(parts: Any, x: float) -> LocalExpansion:
    below = above = density = 0.0
    for part in each(parts):
        if part.weight > 0.0:
            expansion = part.distribution.expand_at(x)
            below += part.weight * expansion.below
            above += part.weight * expansion.above
            density += part.weight * expansion.density / expansion.unit
    return LocalExpansion(below, above, density)


def get_initial_bounds(parts: Any, weight: float, tail: float) -> tuple[float, float]:
    """Where the solvers start: the bounds of the first component that has this weight."""
    bounds = (nan, nan)
    for part in each(parts):
        if part.weight == weight:
            bounds, weight = part.distribution.bounds(tail), nan
    return bounds


def _build_series(parts: Any, x: float, side: float, negligible: float) -> TaylorSeries:
    series = TaylorSeries(0.0, 0.0, ZERO_TERMS, 0.0, 0.0, 0.0, 0.0)
    for part in each(parts):
        if part.weight > negligible:
            series = series.add_component(part.weight, part.distribution.expand_at(x), side)
    return series


def solve_continuous_quantile(parts: Any, tail: float, side: float, guess: float) -> float:
    low, high = -FLOAT_MAX, FLOAT_MAX  # the answer is above low, and at most high
    x, steps = guess if low < guess < high else 0.0, 0
    while low < x < high:
        series = _build_series(parts, x, side, 0.01 * PRECISION * tail)
        mass = side * (series.tail - tail)
        low, high = (x, high) if mass > 0.0 else (low, x)
        step = side * _compute_newton_step(series.tail, series.terms[0], tail, steps)
        converged = (
            abs(mass) < FINAL_STEP_TOLERANCE * tail
            and step * step * series.max_squared_rate < FINAL_STEP_TOLERANCE
        )
        if series.estimate_error(step) < 0.01 * tail:
            refined_step = series.invert(mass, step)
            if refined_step == refined_step:
                step = refined_step
                converged |= (
                    series.estimate_error(step) < PRECISION * tail
                    and step * step * series.max_squared_rate < 1.0
                )
        target = x + step * series.unit
        if target == x or (converged and low <= target <= high):
            return target
        x, steps = target if low < target < high else _bisect_bracket(low, high), steps + 1
    if abs(high) < FLOAT_MIN:  # the bracket has closed on a point mass at zero
        return 0.0
    return inf if high == FLOAT_MAX else -inf if low == -FLOAT_MAX else high


def solve_count_quantile(parts: Any, tail: float, side: float, guess: float) -> float:
    low, high = -1.0, FLOAT_MAX
    x, steps = guess // 1.0 if low < guess < high else 0.0, 0
    while low < x <= high:
        expansion, upper = expand_mixture_at(parts, x), side > 0.0
        outer_tail, mass = _get_tail(expansion, side), expansion.density
        if outer_tail > tail if upper else outer_tail + mass < tail:
            low = x
        elif outer_tail + mass <= tail if upper else outer_tail >= tail:
            high = x - 1.0
        else:
            return x
        if high - low <= max(1.0, 5e-16 * high):
            break
        step = side * _compute_newton_step(outer_tail + 0.5 * mass, mass, tail, steps)
        target = x + step + 0.5 if low - 1.0 < x + step < high + 1.0 else _bisect_bracket(low, high)
        x, steps = min(max(target // 1.0, low + max(1.0, 2e-16 * low)), high), steps + 1
    return inf if high == FLOAT_MAX else high


def _get_tail(expansion: LocalExpansion, side: float) -> float:
    return expansion.above if side > 0.0 else expansion.below


def _compute_newton_step(current_tail: float, density: float, target_tail: float, steps: int) -> float:
    """How far outwards the tail falls to `target_tail`. NaN requests a bisection."""
    if not (current_tail > 0.0 and 0.0 < density < inf) or (steps > NEWTON_STEPS and steps % 2 == 1):
        return nan
    return (log(current_tail) - log(target_tail)) * (current_tail / density)


def _bisect_bracket(low: float, high: float) -> float:
    """A point that splits a bracket: first by sign, then by order of magnitude, then evenly."""
    if low < 0.0 < high:
        return 0.0
    inner, outer = (max(low, FLOAT_MIN), high) if high > 0.0 else (max(-high, FLOAT_MIN), -low)
    if outer / 4.0 <= inner:
        return low + (high - low) / 2.0
    middle = sqrt(inner) * sqrt(outer)
    return middle if high > 0.0 else -middle
