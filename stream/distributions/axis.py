"""Continuous distributions of one number, reparameterized onto an axis that runs over the whole real line.

On it every density is bounded and every tail falls at least exponentially, which is what quadrature needs.
It also represents values that underflow: half of Gamma(0.001, 1) lies below 1e-300.
"""

from collections.abc import Iterable, Sequence
from math import asinh, copysign, exp, inf, isfinite, log, log1p, sinh
from typing import Any

import numpy as np

from stream.core.distribution import LOG_2, Distribution
from stream.core.frozen import Frozen, replace
from stream.distributions.beta import Beta
from stream.distributions.joint import Joint
from stream.distributions.mixture import Mixture
from stream.distributions.normal import Normal
from stream.distributions.numerics import beta_log_tails, beta_log_term, log_complement, log_or_minus_inf
from stream.distributions.numerics.quadrature import LOG_UNDERFLOW
from stream.distributions.student_t import StudentT

MAX_POSITION = 250.0
"""Beyond this position a tail is a power law to rounding error, or zero."""

MAX_KNOT_DISTANCE = 1e12

LogProbabilities = tuple[float, float, float]
"""At one position, the logs of the lower tail, the upper tail and the density along the axis."""


class IntegrationAxis(Frozen):
    """value = origin + unit sinh(position), for any real number."""

    unit: float = 1.0
    origin: float = 0.0

    def to_offset(self, position: float) -> float:
        """The value less the origin."""
        return self.unit * sinh(position)

    def to_value(self, position: float) -> float:
        """The value at `position`, which is clipped to `MAX_POSITION`."""
        return self.origin + self.to_offset(min(max(position, -MAX_POSITION), MAX_POSITION))

    def to_position(self, offset: float) -> float:
        return asinh(offset / self.unit)

    def log_jacobian(self, position: float) -> float:
        return log(self.unit) + abs(position) + log1p(exp(-2.0 * abs(position))) - LOG_2


class PositiveAxis(IntegrationAxis):
    """value = unit exp(position)."""

    def to_offset(self, position: float) -> float:
        return self.unit * exp(position)

    def to_position(self, offset: float) -> float:
        return log_or_minus_inf(max(offset, 0.0) / self.unit)

    def log_jacobian(self, position: float) -> float:
        return log(self.unit) + position


class OddsAxis(IntegrationAxis):
    """The position is the log odds of a probability."""

    def to_offset(self, position: float) -> float:
        return 1.0 / (1.0 + exp(-position))

    def to_position(self, offset: float) -> float:
        return log_or_minus_inf(max(offset, 0.0)) - log_or_minus_inf(max(1.0 - offset, 0.0))

    def log_jacobian(self, position: float) -> float:
        return -abs(position) - 2.0 * log1p(exp(-abs(position)))


def flatten_components(distribution: Distribution) -> list[tuple[float, Distribution]]:
    """The components of this distribution, or its main parameter's marginal, with their weights."""
    if isinstance(distribution, Joint):
        return flatten_components(distribution.main)
    if not isinstance(distribution, Mixture):
        return [(1.0, distribution)]
    weighted_components = [part for part in distribution.parts if part.weight > 0.0]
    return [
        (part.weight * inner_weight, component)
        for part in weighted_components
        for inner_weight, component in flatten_components(part.distribution)
    ]


def select_axis(distributions: Iterable[Distribution]) -> IntegrationAxis:
    """The axis that suits all these proper distributions, scaled to the narrowest."""
    components = [
        component for distribution in distributions for _, component in flatten_components(distribution)
    ]
    lowest = min(component.quantile(0.0) for component in components)
    highest = max(component.quantile(1.0) for component in components)
    if lowest == 0.0 and highest == 1.0:
        return OddsAxis()
    if lowest >= 0.0:
        return PositiveAxis(
            next((size for size in map(_estimate_center, components) if 0.0 < size < inf), 1.0)
        )
    narrowest = min(components, key=compute_robust_sd)
    is_location_family = all(isinstance(component, Normal | StudentT) for component in components)
    robust_sd = compute_robust_sd(narrowest)
    return IntegrationAxis(
        robust_sd if 0.0 < robust_sd < inf else 1.0, narrowest.median if is_location_family else 0.0
    )


def compute_robust_sd(distribution: Distribution) -> float:
    """Half the width of the central 68%: the sd of a normal, but finite under any tails."""
    low, high = distribution.bounds(0.16)
    return float(0.5 * (high - low))


def _estimate_center(distribution: Distribution) -> float:
    """Near the peak on the axis. The median is the last choice, since it may underflow or overflow."""
    mean = distribution.mean
    return float(mean if isfinite(mean) else distribution.mode or distribution.median)


def _shift_origin(component: Distribution, origin: float) -> Distribution:
    """Subtract `origin` from the location. Near 1e9, a narrow posterior would otherwise lose precision."""
    if isinstance(component, Normal):
        return replace(component, mu=component.mu - origin)
    return replace(component, loc=component.loc - origin) if isinstance(component, StudentT) else component


class ReparameterizedDistribution:
    """One proper distribution along an axis. Its components are shifted to the axis's origin."""

    def __init__(self, distribution: Distribution, axis: IntegrationAxis) -> None:
        self.axis = axis
        self.components = [
            (weight, _shift_origin(component, axis.origin))
            for weight, component in flatten_components(distribution)
        ]
        self.candidate_knots = [
            knot for _, component in self.components for knot in self._find_candidate_knots(component)
        ]
        """Positions that resolve the density, each with the distance within which another knot can replace it."""

        self.start, self.end = min(self.candidate_knots)[0], max(self.candidate_knots)[0]

    @property
    def mean_offset(self) -> float:
        return float(sum(weight * component.mean for weight, component in self.components))

    def evaluate(self, positions: Sequence[float]) -> Any:
        """The three rows of a `LogProbabilities`, with a column for each position."""
        rows = [
            np.array([self._evaluate_component(component, t) for t in positions]).T + log(w)
            for w, component in self.components
        ]
        return rows[0] if len(rows) == 1 else np.logaddexp.reduce(rows)

    def _evaluate_component(self, component: Distribution, position: float) -> LogProbabilities:
        axis = self.axis
        if abs(position) > MAX_POSITION:
            return _extrapolate_tail(
                self._evaluate_component(component, copysign(MAX_POSITION, position)), position
            )
        offset = axis.to_offset(position)
        if isinstance(component, Beta) and isinstance(
            axis, OddsAxis
        ):  # 1 - offset would lose its digits near 1
            point = component.alpha, component.beta, offset, axis.to_offset(-position)
            return *beta_log_tails(*point), beta_log_term(*point)
        return *component.log_tails(offset), component.log_density(offset) + axis.log_jacobian(position)

    def _find_candidate_knots(self, component: Distribution) -> list[tuple[float, float]]:
        axis = self.axis
        centre = min(max(axis.to_position(_estimate_center(component)), -MAX_POSITION), MAX_POSITION)
        low, high = map(axis.to_position, component.bounds(0.16))
        width = 0.5 * (high - low) if 0.0 < high - low < 2.0 else 1.0
        knots = [(centre, width)]
        for side, direction in enumerate((-1.0, 1.0)):
            end, distance = axis.to_position(component.quantile(float(side))), 2.5 * width
            while (end - centre) * direction > distance:
                position = centre + direction * distance
                knots.append((position, distance / 3.0))
                # Expected losses also need the tail's contribution to the mean to be negligible.
                leverage = max(axis.log_jacobian(position) - log(axis.unit), 0.0)
                if (
                    distance > MAX_KNOT_DISTANCE
                    or not self._evaluate_component(component, position)[side] + leverage > LOG_UNDERFLOW
                ):
                    break
                distance *= 3.0
            else:
                knots.append((end, 0.0))
        return knots


def _extrapolate_tail(edge: LogProbabilities, position: float) -> LogProbabilities:
    tail, density = edge[position > 0.0], edge[2]
    if tail > 2.0 * LOG_UNDERFLOW and density > -inf:
        log_drop = exp(density - tail) * (abs(position) - MAX_POSITION)
        tail, density = tail - log_drop, density - log_drop
    else:
        tail = density = -inf
    return (log_complement(tail), tail, density) if position > 0.0 else (tail, log_complement(tail), density)


def select_knots(
    distributions: Iterable[ReparameterizedDistribution], start: float = -inf, end: float = inf
) -> list[float]:
    """A small set of knots that resolves every distribution, between `start` and `end`."""
    candidates = sorted(knot for distribution in distributions for knot in distribution.candidate_knots)
    start, end = max(start, candidates[0][0]), min(end, candidates[-1][0])
    knots = [start]
    for position, tolerance in candidates:
        if knots[-1] + tolerance < position < end:
            knots.append(position)
    return [*knots, end]
