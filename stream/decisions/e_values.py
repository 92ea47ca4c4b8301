"""An e-value for "the arms differ" that stays valid however often it is looked at.

Suppose that all arms share the parameter theta. Give each arm its own conjugate prior, centred on theta, and
divide its marginal likelihood by its likelihood at theta. The product over the arms is a martingale with mean
one, whatever decides which arm comes next, and so is an average of such products over the priors' strength.
The e-value is the least value of that average over theta. It is never above the martingale of the true theta,
so by Ville's inequality it ever reaches x with probability at most 1/x.

The rules are selected by the class of the posterior, so a new family with a beta or gamma posterior has them already.
"""

from collections.abc import Callable, Iterable
from math import exp, inf, isnan, log, nan, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, exprel

from stream.core.family import Family
from stream.core.frozen import get_field_values, replace
from stream.distributions import (
    Beta,
    BetaNormalInverseGamma,
    Gamma,
    InverseGamma,
    Normal,
    NormalInverseGamma,
    Pareto,
)
from stream.distributions.numerics.gamma_arrays import log_scaled_rising_factorial

type Array = NDArray[np.float64]

MAX_E_VALUE = 1e300

LOG_ROUNDING_ALLOWANCE = 2e-14
"""Subtracted from the log for each count, so that rounding error in a very large count is not evidence."""

STRENGTH_EXPONENTS = np.arange(-5.0, 13.0)
"""The strengths are 4 to these powers. At strength k the arms scatter by 1 / sqrt(k): in log odds, in the log
of a rate, or in the data's sd."""

INITIAL_GRID_OFFSETS = np.array([0.2, 0.5, 1.5, 5.0, 100.0])
"""Where the search for theta starts, in standard errors on each side of the pooled estimate."""


def _compute_log_weights(exponents: Array, center: float, width: float) -> Array:
    """Return the log probability that a logistic distribution gives each exponent."""
    distance = np.abs(exponents - center)
    return np.log(expit((0.5 - distance) / width) - expit((-0.5 - distance) / width))


_STRENGTHS = 4.0 ** STRENGTH_EXPONENTS[:, None]
_LOG_WEIGHTS = _compute_log_weights(
    STRENGTH_EXPONENTS, 3.5, 1.6
)  # four fifths lie on differences from 1% to 140%


def has_e_value(model: Any) -> bool:
    return isinstance(model, Family) and type(model.prior) in _RULES


def compute_e_value(family: Any, states: Iterable[Any]) -> float | None:
    """Return the e-value from each arm's state. None until two arms have data, and for a model that has no e-value."""
    if not has_e_value(family):
        return None
    empty_prior, rule = _RULES[type(family.prior)]
    prior_free_family = replace(
        family, prior=empty_prior
    )  # whose posterior's parameters are the data's own statistics
    arms = [get_field_values(arm) for arm in map(prior_free_family.posterior, states) if arm != empty_prior]
    if len(arms) < 2:
        return None
    with np.errstate(all="ignore"):
        log_e = rule(family, *np.array(arms).T)
    return None if isnan(log_e) else exp(min(log_e, log(MAX_E_VALUE)))


def _compute_log_e_for_probabilities(family: Family[Any], successes: Array, failures: Array) -> float:
    counts = np.array([successes, failures, successes + failures])[:, None, None, :]

    def log_factors(log_odds: Array) -> Any:
        alpha, beta = (_STRENGTHS * (1.0 + np.exp(x.clip(-200.0, 200.0))) for x in (log_odds, -log_odds))
        log_rising_factorial = log_scaled_rising_factorial(np.array([alpha, beta, alpha + beta]), counts)
        return (
            log_rising_factorial[0]
            + log_rising_factorial[1]
            - log_rising_factorial[2]
            - LOG_ROUNDING_ALLOWANCE * counts[2]
        )

    total_successes, total_failures = successes.sum() + 0.5, failures.sum() + 0.5
    estimates = np.log((successes + 0.5) / (failures + 0.5))
    return _minimize_log_mixture(
        log_factors,
        log(total_successes / total_failures),
        sqrt(1.0 / total_successes + 1.0 / total_failures),
        estimates,
    )


def _compute_log_e_for_rates(family: Family[Any], events: Array, exposure: Array) -> float:
    """The search is over the log of the number of events expected in all the arms together."""
    if not exposure.any():  # every waiting time was rounded to zero
        return nan
    shares, log_rising_factorial = (
        exposure / exposure.sum(),
        log_scaled_rising_factorial(_STRENGTHS, events) - LOG_ROUNDING_ALLOWANCE * events,
    )

    def log_factors(log_total: Array) -> Any:
        expected = shares * np.exp(log_total.clip(-400.0, 400.0))
        return log_rising_factorial + expected - (_STRENGTHS + events) * np.log1p(expected / _STRENGTHS)

    total = events.sum() + 0.5
    return _minimize_log_mixture(
        log_factors, log(total), 1.0 / sqrt(total), np.log((events + 0.5) / shares.clip(1e-100))
    )


def _compute_log_e_for_means(
    family: Family[Any], mean: Array, count: Array, half_count: Array, half_sum_of_squares: Array
) -> float:
    """Only the means are shared. Each arm's precision has a prior too, and is minimised over analytically."""
    if np.count_nonzero(half_sum_of_squares) < 2:
        return nan
    # An arm that has not varied is given its least factor, that of an infinite spread.
    mean, root = mean - mean[0], np.sqrt(2.0 * np.where(half_sum_of_squares > 0.0, half_sum_of_squares, inf))
    shape, shrinkage = 2.0 * _STRENGTHS, _STRENGTHS / (_STRENGTHS + count)
    at_zero_precision = 0.5 * np.log(shrinkage) + log_scaled_rising_factorial(shape, half_count)

    def log_factors(shared: Array) -> Any:
        square = count * ((mean - shared) / root).clip(-1e75, 1e75) ** 2
        gain = np.maximum((1.0 + shrinkage * square) / (1.0 + square) * (1.0 + half_count / shape), 1.0)
        return at_zero_precision + (shape + half_count) * (1.0 - 1.0 / gain - np.log(gain))

    return _minimize_log_mixture(log_factors, *_pool_estimates(mean, root / count), mean)


def _compute_log_e_for_known_sd(family: Family[Any], mean: Array, error: Array) -> float:
    """Without the model's own sd, nothing known beforehand sets a scale, so the weights are spread widely."""
    mean, sd = mean - mean[0], getattr(family, "sd", inf)
    if sd < inf:
        strengths, log_weights = _STRENGTHS / (sd * sd), _LOG_WEIGHTS
    else:  # leaving out the exponents far from the data only lowers the average
        exponents = STRENGTH_EXPONENTS - STRENGTH_EXPONENTS[-3] - round(log(error.min(), 2.0))
        strengths, log_weights = 4.0 ** exponents[:, None], _compute_log_weights(exponents, 0.0, 15.0)
    ratio = 1.0 / (strengths * error * error)

    def log_factors(shared: Array) -> Any:
        z = ((mean - shared) / error).clip(-1e75, 1e75)
        return 0.5 * (z * z * ratio / (1.0 + ratio) - np.log1p(ratio))

    return _minimize_log_mixture(log_factors, *_pool_estimates(mean, error), mean, log_weights)


def _compute_log_e_for_bounds(family: Family[Any], count: Array, largest: Array) -> float:
    """Half of an arm's prior is on theta and half is below it. The least factor is at the largest value."""
    gap = np.log(largest.max() or 1.0) - np.log(np.where(largest > 0.0, largest, largest.max() or 1.0))
    below = _STRENGTHS * gap * exprel(np.minimum((count - _STRENGTHS) * gap, 650.0))
    return float(np.logaddexp.reduce(_LOG_WEIGHTS + np.log(0.5 + 0.5 * below).sum(axis=1)))


_RULES: dict[type, tuple[Any, Callable[..., float]]] = {
    Beta: (Beta(0.0, 0.0), _compute_log_e_for_probabilities),
    BetaNormalInverseGamma: (
        BetaNormalInverseGamma(0.0, 0.0, 0.0, 0.0, 0.0, 0.0),
        lambda family, positives, zeros, *_: _compute_log_e_for_probabilities(family, positives, zeros),
    ),
    Gamma: (Gamma(0.0, 0.0), _compute_log_e_for_rates),
    InverseGamma: (InverseGamma(0.0, 0.0), _compute_log_e_for_rates),
    NormalInverseGamma: (NormalInverseGamma(0.0, 0.0, 0.0, 0.0), _compute_log_e_for_means),
    Normal: (Normal(0.0, inf), _compute_log_e_for_known_sd),
    Pareto: (Pareto(0.0, 0.0), _compute_log_e_for_bounds),
}


def _pool_estimates(means: Array, errors: Array) -> tuple[float, float]:
    weights = (errors.min() / errors) ** 2
    return float(weights @ means / weights.sum()), float(errors.min() / sqrt(weights.sum()))


def _minimize_log_mixture(
    log_factors: Callable[[Array], Any],
    center: float,
    error: float,
    estimates: Array,
    log_weights: Array = _LOG_WEIGHTS,
) -> float:
    """Return the minimum over theta of the log mixture. `log_factors` is indexed by theta, strength and arm."""
    sampled_estimates = np.sort(estimates)[:: 1 + len(estimates) // 16]
    central_grid = center + error * np.concatenate([-INITIAL_GRID_OFFSETS, [0.0], INITIAL_GRID_OFFSETS])
    grid = np.unique(np.concatenate([central_grid, sampled_estimates, [estimates.max()]]))
    for _ in range(40):
        log_mixtures = np.logaddexp.reduce(log_weights + log_factors(grid[:, None, None]).sum(axis=2), axis=1)
        best_index = int(log_mixtures.argmin())
        if best_index in (0, len(grid) - 1):
            break
        left, right = grid[best_index - 1], grid[best_index + 1]
        if max(log_mixtures[best_index - 1], log_mixtures[best_index + 1]) - log_mixtures[best_index] < 0.05:
            return float(log_mixtures[best_index]) - _compute_parabola_depth(
                grid[best_index - 1 : best_index + 2], log_mixtures[best_index - 1 : best_index + 2]
            )
        grid = np.unique(np.append(np.linspace(left, right, 10), grid[best_index]))
    return float(log_mixtures[best_index])


def _compute_parabola_depth(x: Array, y: Array) -> float:
    """How far the parabola through three points falls below the middle one, which is the lowest."""
    before, after = (x[1] - x[0]) / (x[2] - x[0]), (x[2] - x[1]) / (x[2] - x[0])
    left_slope, right_slope = (y[1] - y[0]) / before, (y[2] - y[1]) / after
    slope = left_slope * after + right_slope * before
    return float(slope * slope / (4.0 * (right_slope - left_slope))) if right_slope > left_slope else 0.0
