"""Credible intervals."""

from bisect import bisect_left
from math import exp, inf
from typing import Any

lazy from scipy.optimize import brentq

from stream.core.distribution import Distribution, DistributionLike, get_tail_probability
from stream.core.errors import UsageError
from stream.core.event import MAX_COUNT
from stream.core.values import format_value
from stream.decisions.estimates import get_proper_distribution, require_scalar

INTERVAL_KINDS = ("equal-tailed", "highest-density", "upper", "lower")
GRID_SIZE = 32


def interval(
    posterior: DistributionLike,
    level: float = 0.95,
    kind: str = "equal-tailed",
    *,
    parameter: str | None = None,
) -> tuple[Any, Any]:
    """Return the bounds of a credible interval.

    Args:
        posterior: A distribution, or the `posterior` or `predictive` of a record.
        level: The probability inside the interval.
        kind: `equal-tailed`; `highest-density`, the shortest single interval; `upper`, from the least possible
            value to an upper limit; or `lower`, the reverse.
        parameter: Which marginal to use, if the posterior has several parameters. By default the main one.

    >>> from stream.distributions import Gamma
    >>> [round(end, 6) for end in interval(Gamma(1.0, 1.0), 0.9, "upper")]
    [0.0, 2.302585]
    """
    distribution, tail = get_proper_distribution(posterior, parameter), get_tail_probability(level)
    if kind == "equal-tailed":
        low, high = distribution.bounds(tail)
    elif kind == "upper":
        low, high = distribution.quantile(0.0), distribution.quantile(level)
    elif kind == "lower":
        low, high = distribution.quantile(1.0 - level), distribution.quantile(1.0)
    elif kind == "highest-density":
        require_scalar(distribution, "a highest-density interval")
        low, high = (_find_shortest_discrete_interval if distribution.discrete else _find_shortest_interval)(
            distribution, level
        )
    else:
        raise UsageError(f"kind must be one of {', '.join(INTERVAL_KINDS)}, got {format_value(kind)}")
    return low, high


def _find_shortest_interval(distribution: Distribution, level: float) -> tuple[float, float]:
    """The ends of a shortest interval have equal densities, unless one is an end of the range."""

    def get_bounds(lower_fraction: float) -> tuple[float, float]:
        """Return the interval that has `lower_fraction` of the excluded probability below it."""
        return distribution.quantile(lower_fraction * (1.0 - level)), distribution.quantile(
            1.0 - (1.0 - lower_fraction) * (1.0 - level)
        )

    def compute_log_density_ratio(lower_fraction: float) -> float:
        low, high = (
            distribution.log_density(end) if abs(end) < inf else -inf for end in get_bounds(lower_fraction)
        )
        return 0.0 if low == high else min(max(low - high, -1e3), 1e3)

    fractions = [index / GRID_SIZE for index in range(GRID_SIZE + 1)]
    log_density_ratios = list(map(compute_log_density_ratio, fractions))
    roots = [
        brentq(compute_log_density_ratio, fractions[index], fractions[index + 1], xtol=1e-15)
        for index in range(GRID_SIZE)
        if log_density_ratios[index] <= 0.0 <= log_density_ratios[index + 1]
    ]
    return min(map(get_bounds, [0.0, 1.0, *roots]), key=lambda pair: pair[1] - pair[0])


def _find_shortest_discrete_interval(distribution: Distribution, level: float) -> tuple[float, float]:
    """Return the fewest consecutive integers that hold `level`, and of those ranges the most probable."""

    def get_range(low: float) -> tuple[float, float]:
        return low, distribution.quantile(min(get_mass_below(low) + level, 1.0))

    def get_mass_below(low: float) -> float:
        return distribution.cdf(low - 1.0) if low > 0.0 else 0.0

    def is_past_peak(low: int) -> bool:
        first, last = get_range(float(low))
        return last == inf or exp(distribution.log_density(first)) >= exp(
            distribution.log_density(last + 1.0)
        )

    max_low = int(min(distribution.quantile(1.0 - level), MAX_COUNT))
    peak_index = bisect_left(range(max_low + 1), True, key=is_past_peak)
    candidates = {0, max_low, *range(max(peak_index - 2, 0), min(peak_index + 2, max_low) + 1)}
    ranges = [get_range(float(low)) for low in sorted(candidates)]
    return min(
        ranges, key=lambda pair: (pair[1] - pair[0], get_mass_below(pair[0]) - distribution.cdf(pair[1]))
    )
