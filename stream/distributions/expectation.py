"""The mean of any function of one number, by quadrature or summation."""

from collections.abc import Callable, Iterable
from math import exp, inf, log, nan
from typing import Any

import numpy as np

from stream.core.distribution import Distribution
from stream.core.event import MAX_COUNT
from stream.distributions.axis import (
    MAX_POSITION,
    ReparameterizedDistribution,
    flatten_components,
    select_axis,
    select_knots,
)
from stream.distributions.hurdle import HurdleDistribution
from stream.distributions.numerics.quadrature import integrate_in_log_space
from stream.distributions.numerics.summation import build_summation_rule

MIN_LOG_DENSITY = -300.0
"""Below this log density the function is not called: a loss such as exp(x) may overflow there."""

MAX_SUMMED_COUNTS = 20_000
"""Up to this many counts are summed one by one."""


def expectation(
    distribution: Distribution, function: Callable[[float], float], kinks: Iterable[float] = ()
) -> float:
    """E[function(X)] under a proper distribution. `kinks` are values at which the function is not smooth."""
    if distribution.discrete:
        return _sum_expectation(distribution, function, kinks)
    if compute_expectation := getattr(distribution, "compute_expectation", None):  # it has point masses
        return float(compute_expectation(function, kinks))
    components = flatten_components(distribution)
    if any(isinstance(component, HurdleDistribution) for _, component in components):
        return sum(weight * _integrate_with_atom(item, function, kinks) for weight, item in components)
    axis = select_axis([distribution])
    reparameterized = ReparameterizedDistribution(distribution, axis)
    kink_positions = [axis.to_position(kink - axis.origin) for kink in kinks]
    knots = sorted(
        {
            *select_knots([reparameterized]),
            *(t for t in kink_positions if reparameterized.start < t < reparameterized.end),
        }
    )
    overflows, far_tail_maximum = set(), np.full(2, -inf)

    def log_integrands(positions: list[float]) -> Any:
        """The positive part and the negative part."""
        density = reparameterized.evaluate(positions)[2]
        points = zip(positions, density, strict=True)
        values = np.array(
            [function(axis.to_value(t)) if log_p > MIN_LOG_DENSITY else 0.0 for t, log_p in points], float
        )
        overflows.update(values[~np.isfinite(values)].tolist())
        values[~np.isfinite(values)] = 0.0
        logs = density + np.log(np.maximum([values, -values], 0.0))
        far = (np.abs(positions) > 0.2 * MAX_POSITION) & (density < 0.7 * MIN_LOG_DENSITY)
        np.maximum(far_tail_maximum, logs[:, far].max(axis=1, initial=-inf), out=far_tail_maximum)
        return logs

    logs, errors = integrate_in_log_space(log_integrands, knots, 1e-9)
    if overflows:
        return float(sum(overflows))
    # The integral diverges if the integrand is still significant where the density is negligible.
    positive, negative = np.where(far_tail_maximum > logs + log(1e-6), inf, np.exp(logs)).tolist()
    error_bound = float(np.exp(logs) @ errors) + _estimate_truncation_error(reparameterized, function)
    return nan if error_bound > 1e-4 * (positive + negative) else float(positive - negative)


def _integrate_with_atom(
    distribution: Distribution, function: Callable[[float], float], kinks: Iterable[float]
) -> float:
    if not isinstance(distribution, HurdleDistribution):
        return expectation(distribution, function, kinks)
    p = distribution.probability
    return (1.0 - p) * function(0.0) + p * expectation(distribution.positive_part, function, kinks)


def _estimate_truncation_error(
    reparameterized: ReparameterizedDistribution, function: Callable[[float], float]
) -> float:
    """The approximate error from treating `function` as constant beyond `MAX_POSITION`."""
    error = 0.0
    for side, edge in enumerate((-MAX_POSITION, MAX_POSITION)):
        mass = exp(reparameterized.evaluate([edge])[side, 0])
        if mass > 1e-12:
            error += mass * abs(
                function(reparameterized.axis.to_value(edge))
                - function(reparameterized.axis.to_value(edge / 2.0))
            )
    return error


def _sum_expectation(
    distribution: Distribution, function: Callable[[float], float], kinks: Iterable[float]
) -> float:
    quantiles = [k for z in range(12) for k in distribution.bounds(0.5 * exp(-0.5 * z * (z + 1.0)))]
    first, end = min(quantiles), min(max(quantiles) + 1.0, MAX_COUNT)
    powers_of_two = 2.0 ** np.arange(54)
    # The mass is smooth between these edges. Near an upper end, as near zero, it may be steep.
    edges = np.concatenate([quantiles, powers_of_two, end - powers_of_two, np.ceil(list(kinks)), [0.0, end]])
    if end - first <= MAX_SUMMED_COUNTS:
        outcomes, weights = np.arange(first, end), np.ones(int(end - first))
    else:
        outcomes, weights = build_summation_rule(np.unique(edges.clip(first, end)))
    masses = [exp(distribution.log_density(k)) for k in outcomes.tolist()]
    terms = zip(outcomes.tolist(), weights.tolist(), masses, strict=True)
    return float(sum(weight * mass * function(k) for k, weight, mass in terms if mass > 0.0))
