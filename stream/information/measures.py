"""Entropy and divergences. Each takes distributions, or probabilities as a list or by label."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import fsum, inf, isnan, log
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import brentq

from stream.core.distribution import LOG_2, Distribution, DistributionLike
from stream.core.errors import UsageError
from stream.core.values import format_value
from stream.distributions.axis import MAX_POSITION, ReparameterizedDistribution, select_axis, select_knots
from stream.distributions.categorical import Categorical, LabelDirichlet
from stream.distributions.expectation import expectation
from stream.distributions.joint import Joint
from stream.distributions.multinomial import Multinomial
from stream.distributions.multivariate_t import MultivariateNormal
from stream.distributions.negative_binomial import NegativeBinomial
from stream.distributions.numerics.quadrature import integrate_in_log_space

NATS_PER_UNIT = {"nats": 1.0, "bits": LOG_2}

type Probabilities = DistributionLike | Sequence[float] | NDArray[Any] | Mapping[Any, float]


def entropy(p: Probabilities, unit: str = "nats") -> float:
    """Return the Shannon or differential entropy. For several parameters it is the joint entropy.

    Args:
        p: A distribution, or probabilities as a list or by label.
        unit: `nats` or `bits`.

    >>> entropy([0.25, 0.25, 0.5], "bits")
    1.5
    """
    p = _to_distribution(p)
    return _convert_nats(unit, p.joint_entropy if isinstance(p, Joint) else p.entropy)


def kl(p: Probabilities, q: Probabilities, unit: str = "nats") -> float:
    """Return the Kullback-Leibler divergence, the mean of log(p / q) under p, in closed form or by quadrature.

    Args:
        p: A distribution, or probabilities as a list or by label.
        q: The same, over the same outcomes.
        unit: `nats` or `bits`.

    >>> round(kl([0.01, 0.99], [0.7, 0.3]), 6)
    1.139498
    """
    p, q = _to_distribution_pair(p, q)
    is_same_kind = p.family == q.family and (isinstance(p, type(q)) or isinstance(q, type(p)))
    closed_form = _compute_closed_form_kl(p, q) if is_same_kind else None
    if closed_form is not None and not isnan(closed_form):
        return _convert_nats(unit, closed_form)
    if isinstance(p, Joint) or isinstance(q, Joint) or not (p.ordered and q.ordered):
        raise UsageError(f"there is no formula for the KL between this {p.family} and this {q.family}")
    if p.quantile(0.0) < q.quantile(0.0) or p.quantile(1.0) > q.quantile(1.0):
        return _convert_nats(unit, inf)
    if p.discrete:
        return _convert_nats(unit, max(expectation(p, lambda k: p.log_density(k) - q.log_density(k)), 0.0))
    return _convert_nats(unit, _integrate_kl(p, q))


def cross_entropy(p: Probabilities, q: Probabilities, unit: str = "nats") -> float:
    """Return the mean of -log q under p.

    Args:
        p: A distribution, or probabilities as a list or by label.
        q: The same, over the same outcomes.
        unit: `nats` or `bits`.

    >>> cross_entropy([1.0, 0.0], [0.25, 0.75], "bits")
    2.0
    """
    return entropy(p, unit) + kl(p, q, unit)


def total_variation(p: Probabilities, q: Probabilities) -> float:
    """Return the largest difference between the probabilities that `p` and `q` give any event.

    For several parameters it compares the main parameter's marginals.

    Args:
        p: A distribution, or probabilities as a list or by label.
        q: The same, over the same outcomes.

    >>> total_variation([0.5, 0.5], [0.25, 0.75])
    0.25
    """
    p, q = _to_distribution_pair(p, q)
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        second_values = q.mean
        return fsum(
            max(probability - second_values.get(label, 0.0), 0.0) for label, probability in p.mean.items()
        )
    if not (p.ordered and q.ordered):
        raise UsageError(f"total variation is for one number or label, not a {p.family} and a {q.family}")
    if p.discrete:
        return expectation(p, lambda k: -np.expm1(min(q.log_density(k) - p.log_density(k), 0.0)))
    return _compute_continuous_total_variation(p, q)


def _convert_nats(unit: str, nats: float) -> float:
    if unit not in NATS_PER_UNIT:
        raise UsageError(f"unit must be nats or bits, got {format_value(unit)}")
    return float(nats) / NATS_PER_UNIT[unit] + 0.0  # never -0.0


def _to_distribution(value: Any) -> Distribution:
    value = getattr(value, "distribution", value)
    if isinstance(value, Distribution):
        value.require_proper()
        return value
    try:
        probabilities = np.array(list(value.values()) if isinstance(value, Mapping) else value, float).ravel()
    except TypeError, ValueError:
        raise UsageError(f"{format_value(value)} is neither a distribution nor probabilities") from None
    if not (np.all(probabilities >= 0.0) and abs(probabilities.sum() - 1.0) < 1e-6):
        raise UsageError(f"probabilities must be non-negative and add up to 1, got {format_value(value)}")
    labels = map(str, value if isinstance(value, Mapping) else range(len(probabilities)))
    return Categorical(
        LabelDirichlet.from_concentrations(dict(zip(labels, probabilities.tolist(), strict=True)))
    )


def _to_distribution_pair(first: Any, second: Any) -> tuple[Distribution, Distribution]:
    p, q = _to_distribution(first), _to_distribution(second)
    if all(isinstance(x, list | tuple | np.ndarray) for x in (first, second)) and len(first) != len(second):
        raise UsageError(f"p and q must have the same length, got {len(first)} and {len(second)}")
    if p.discrete != q.discrete:
        raise UsageError(f"a {p.family} and a {q.family} cannot be compared: one is a mass, one a density")
    return p, q


def _compute_closed_form_kl(p: Any, q: Any) -> float:
    """Closed forms that no record field needs are defined here, so that they are not compiled."""
    if isinstance(p, NegativeBinomial) and p.size == q.size:
        return p.size * (1.0 + p.odds) * kl([p.p, p.odds * p.p], [q.p, q.odds * q.p])
    if isinstance(p, Multinomial) and p.size == q.size:
        return p.trials * kl(p.probabilities, q.probabilities) if p.trials == q.trials else inf
    if isinstance(p, MultivariateNormal) and p.size == q.size:
        trace = np.sum(np.linalg.solve(q.compute_shape_root().T, p.compute_shape_root().T) ** 2)
        log_determinant_ratio = q.log_determinant() - p.log_determinant()
        return max(
            0.5 * float(trace - p.size + q.squared_mahalanobis_distance(p.loc) + log_determinant_ratio), 0.0
        )
    return float(p.kl(q))


def _make_curves(
    p: Distribution, q: Distribution
) -> tuple[ReparameterizedDistribution, ReparameterizedDistribution]:
    """Divergences are invariant under a change of variable."""
    axis = select_axis([p, q])
    return ReparameterizedDistribution(p, axis), ReparameterizedDistribution(q, axis)


def _compute_continuous_total_variation(p: Distribution, q: Distribution) -> float:
    """From one crossing of the densities to the next, the area is a difference of probabilities."""
    first_values, second_values = _make_curves(p, q)

    def compute_log_ratio(positions: list[float]) -> Any:
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(
                first_values.evaluate(positions)[2] - second_values.evaluate(positions)[2]
            ).clip(-1e3, 1e3)

    knots = select_knots([first_values, second_values])
    grid = np.interp(np.arange(4 * len(knots) - 3) / 4, range(len(knots)), knots).tolist()
    crossings = [grid[0], grid[-1]]
    for (left, right), (before, after) in zip(pairwise(grid), pairwise(compute_log_ratio(grid)), strict=True):
        if before * after <= 0.0 and before != after:
            crossings.append(
                brentq(
                    lambda t: compute_log_ratio([t])[0], left, right, xtol=1e-12 * (right - left), maxiter=500
                )
            )
    crossings.sort()
    cdf_differences = np.exp(first_values.evaluate(crossings)[0]) - np.exp(
        second_values.evaluate(crossings)[0]
    )
    return min(0.5 * float(np.abs(np.diff(cdf_differences)).sum()), 1.0)


def _integrate_kl(p: Distribution, q: Distribution) -> float:
    curves = _make_curves(p, q)

    def log_integrand(positions: list[float]) -> Any:
        with np.errstate(all="ignore"):
            return _compute_log_kl_term(*(curve.evaluate(positions)[2] for curve in curves))

    def finite_log_integrand(positions: list[float]) -> Any:
        logs = log_integrand(positions)
        return np.where(logs < inf, logs, -inf)

    # Past the edge a light tail reads as zero, so whether the integral diverges is judged at the edge.
    for edge in (-MAX_POSITION, MAX_POSITION):
        (at_edge, beyond_edge) = log_integrand([edge, edge * (1.0 + 1e-9)])
        if beyond_edge == inf and at_edge > log(1e-9):
            return inf
    return float(np.exp(integrate_in_log_space(finite_log_integrand, select_knots(curves))[0][0]))


def _compute_log_kl_term(log_p: Any, log_q: Any) -> Any:
    """p log(p / q) - p + q, which is never negative, so that nothing cancels between close distributions."""
    log_ratio = log_q - log_p
    return np.where(
        (log_ratio > 40.0) | (log_p == -inf), log_q, log_p + np.log(np.expm1(log_ratio) - log_ratio)
    )
