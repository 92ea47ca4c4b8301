"""Weighted mixtures."""

from math import exp, inf, log, nan
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution, LocalExpansion
from stream.core.frozen import Frozen, each
from stream.distributions.mixture_quantile import (
    expand_mixture_at,
    get_initial_bounds,
    solve_continuous_quantile,
    solve_count_quantile,
)
lazy from stream.distributions.expectation import expectation  # lazy because the import is circular

MIN_LINEAR_PROBABILITY = 1e-280
"""A smaller probability may have lost precision to underflow, and is recomputed in log space."""


class Weighted(Frozen):
    """One component of a mixture. With a weight of 0 it is ignored, and may be improper."""

    weight: float
    distribution: Any


class Mixture(Distribution):
    """Distributions of one class or several, all of counts or all continuous, with weights that sum to 1.

    Its published parameters are the number of components and the largest weight; `parts` has the rest.
    """

    family: ClassVar[str] = "mixture"

    parts: tuple[Weighted, ...]

    @property
    def param_names(self) -> tuple[str, ...]:
        return ("components", "top_weight")

    @property
    def param_values(self) -> tuple[Any, ...]:
        count, top_weight = 0.0, 0.0
        for part in each(self.parts):
            if part.weight > 0.0:
                count += 1.0
                top_weight = max(top_weight, part.weight)
        return count, top_weight

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        discrete = True
        for part in each(self.parts):
            if part.weight > 0.0 and not part.distribution.discrete:
                discrete = False
        return discrete

    @property
    def proper(self) -> bool:
        total = 0.0
        for part in each(self.parts):
            if part.weight > 0.0:
                total += part.weight if part.distribution.proper else nan
        return total > 0.0

    @property
    def mean(self) -> Any:
        mean = 0.0
        for part in each(self.parts):
            if part.weight > 0.0:
                mean += part.weight * part.distribution.mean
        return mean if self.proper else nan

    @property
    def variance(self) -> Any:
        previous_weight = mean = variance = 0.0
        for part in each(self.parts):
            if part.weight > 0.0:
                offset, total = part.distribution.mean - mean, previous_weight + part.weight
                fraction = part.weight / total
                variance += (
                    part.weight * part.distribution.variance + offset * fraction * offset * previous_weight
                )
                mean, previous_weight = mean + fraction * offset, total
        return variance if abs(mean) < inf and self.proper else abs(self.mean)

    def log_density(self, x: Any) -> float:
        log_maximum, total = -inf, 0.0
        for part in each(self.parts):
            if part.weight > 0.0:
                log_maximum, total = _accumulate_log_term(
                    log_maximum, total, part.weight, part.distribution.log_density(x)
                )
        return _to_log_sum(log_maximum, total)

    def expand_at(self, x: float) -> LocalExpansion:
        return expand_mixture_at(self.parts, x)

    def log_tails(self, x: Any) -> tuple[float, float]:
        expansion = self.expand_at(x)
        mass = expansion.density if self.discrete else 0.0
        lower, upper = expansion.below + mass, expansion.above + mass
        if lower > MIN_LINEAR_PROBABILITY and upper > MIN_LINEAR_PROBABILITY:
            return log(min(lower, 1.0)), log(min(upper, 1.0))
        return self.sum_log_tails(x)

    def sum_log_tails(self, x: Any) -> tuple[float, float]:
        lower_maximum, lower, upper_maximum, upper = -inf, 0.0, -inf, 0.0
        for part in each(self.parts):
            if part.weight > 0.0:
                log_lower, log_upper = part.distribution.log_tails(x)
                lower_maximum, lower = _accumulate_log_term(lower_maximum, lower, part.weight, log_lower)
                upper_maximum, upper = _accumulate_log_term(upper_maximum, upper, part.weight, log_upper)
        return _clip_log_probability(_to_log_sum(lower_maximum, lower)), _clip_log_probability(
            _to_log_sum(upper_maximum, upper)
        )

    def quantile(self, p: float) -> Any:
        if not (self.proper and 0.0 <= p <= 1.0):
            return nan
        if p == 0.0 or p == 1.0:
            return self.get_support_bound(p)
        low, high = get_initial_bounds(self.parts, self.param_values[1], min(p, 1.0 - p))
        return self.solve_quantile(min(p, 1.0 - p), 1.0 if p > 0.5 else -1.0, high if p > 0.5 else low)

    def get_support_bound(self, p: float) -> float:
        """The end of the support: its least value for p = 0, and its greatest for p = 1."""
        bound = inf if p == 0.0 else -inf
        for part in each(self.parts):
            if part.weight > 0.0:
                component_bound = part.distribution.quantile(p)
                bound = min(bound, component_bound) if p == 0.0 else max(bound, component_bound)
        return bound

    def bounds(self, tail: float) -> tuple[Any, Any]:
        if not self.proper:
            return nan, nan
        low, high = get_initial_bounds(self.parts, self.param_values[1], tail)
        return self.solve_quantile(tail, -1.0, low), self.solve_quantile(tail, 1.0, high)

    def solve_quantile(self, tail: float, side: float, guess: float) -> float:
        if self.param_values[1] == 1.0:
            return guess
        if self.discrete:
            return solve_count_quantile(self.parts, tail, side, guess)
        return solve_continuous_quantile(self.parts, tail, side, guess)

    @property
    def mode(self) -> Any:
        """The highest point, found on a grid through every component and then refined."""
        if not self.proper:
            return nan
        components = [part.distribution for part in self.parts if part.weight > 0.0]
        grid = [component.quantile(p) for component in components for p in np.linspace(0.02, 0.98, 25)]
        grid += [component.mode for component in components]
        for _ in range(20):
            grid = sorted({x // 1.0 if self.discrete else x for x in grid if x == x})
            best = int(np.argmax([self.log_density(x) for x in grid]))
            mode = grid[best]
            grid = [
                mode,
                *np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 12).tolist(),
            ]
        return mode

    @property
    def entropy(self) -> float:
        """In nats, by summing or integrating over each component in turn."""
        if not self.proper:
            return nan

        parts = [part for part in self.parts if part.weight > 0.0]
        return -sum(part.weight * expectation(part.distribution, self.log_density) for part in parts)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        parts = [part for part in self.parts if part.weight > 0.0]
        counts = rng.multinomial(size, [part.weight for part in parts])
        draws = [part.distribution.draw(count, rng) for part, count in zip(parts, counts, strict=True)]
        return rng.permutation(np.concatenate(draws))

    def __repr__(self) -> str:
        if not self.proper:
            return "<mixture (improper)>"
        low, high = self.interval()
        return f"<mixture of {self.param_values[0]:.0f}: mean {self.mean:g}, 95% from {low:g} to {high:g}>"


class UnorderedMixture(Mixture):
    """A mixture over labels or vectors. Its density and its draws are exact.

    Each component ranks the outcomes in its own way, so the tails are averages of the components' tails, and
    the summaries are those of the heaviest component.
    """

    ordered: ClassVar[bool] = False

    @property
    def heaviest(self) -> Any:
        best = self.parts[0]
        for part in self.parts:
            if part.weight > best.weight:
                best = part
        return best.distribution

    @property
    def mean(self) -> Any:
        return self.heaviest.mean

    @property
    def variance(self) -> Any:
        return self.heaviest.variance

    @property
    def sd(self) -> Any:
        return self.heaviest.sd

    @property
    def mode(self) -> Any:
        return self.heaviest.mode

    @property
    def entropy(self) -> float:
        return float(self.heaviest.entropy)

    def quantile(self, p: float) -> Any:
        return self.heaviest.quantile(p)

    def bounds(self, tail: float) -> tuple[Any, Any]:
        bounds: tuple[Any, Any] = self.heaviest.bounds(tail)
        return bounds

    def log_tails(self, x: Any) -> tuple[float, float]:
        return self.sum_log_tails(x)

    def __repr__(self) -> str:
        return f"<mixture of {self.param_values[0]:.0f}, heaviest component {self.heaviest!r}>"


def _accumulate_log_term(
    log_maximum: float, total: float, weight: float, log_term: float
) -> tuple[float, float]:
    """Add weight * exp(log_term) to a sum that is held as total * exp(log_maximum), so that it cannot underflow."""
    if log_term == log_maximum:
        return log_maximum, total + weight
    if log_term > log_maximum:
        return log_term, total * exp(log_maximum - log_term) + weight
    return log_maximum, total + weight * exp(log_term - log_maximum)


def _to_log_sum(log_maximum: float, total: float) -> float:
    return log_maximum + log(total) if total > 0.0 else nan


def _clip_log_probability(log_probability: float) -> float:
    return 0.0 if log_probability > 0.0 else log_probability
