"""Empirical Bayes: a prior fitted to the data of many keys."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import reduce
from math import exp, fsum, inf, log, log1p
from typing import Any

import numpy as np
lazy from scipy.optimize import minimize, minimize_scalar

from stream.core.errors import DataError, UsageError
from stream.core.family import Family
from stream.core.frozen import replace
from stream.core.updater import Updater
from stream.distributions.axis import compute_robust_sd
from stream.distributions.beta import Beta
from stream.families.inspection import get_summary, require_family

MAX_DISTINCT_SUMMARY_COUNT = 5000
"""Beyond this many different summaries, an evenly spaced subset of the keys is used."""

LOCATION_PARAMETER = "mu"
MAX_LOG_STEP = 60.0


def from_peers(model: Updater[Any], states: Iterable[Any]) -> Any:
    """Return the empirical Bayes prior of `states`, widened for the uncertainty of the fit.

    It maximises the marginal likelihood times the variance between keys. Plain maximum likelihood often puts that
    variance at zero, and its intervals then cover too rarely. The prior is never more certain than the posterior of
    all the data pooled. With labels or vectors, it is the pooled data at the best weight.

    Args:
        model: A model of one family.
        states: A state of `model` for each key.

    References:
        Li and Lahiri (2010), "An adjusted maximum likelihood method for solving small area estimation problems".

    >>> import stream
    >>> model = stream.model("binomial")
    >>> shops = [model.batch([sales], trials=100) for sales in (2, 9, 14, 5, 21, 8)]
    >>> round(from_peers(model, shops).mean, 3)
    0.098
    """
    family = require_family(model, "empirical Bayes")
    summaries = [get_summary(model, state)[1] for state in states]
    if len(summaries) < 2:
        raise DataError(f"empirical Bayes requires two keys or more, got {len(summaries)}")
    summary_counts = Counter(summaries)
    if len(summary_counts) > MAX_DISTINCT_SUMMARY_COUNT:
        summaries = summaries[:: -(-len(summaries) // MAX_DISTINCT_SUMMARY_COUNT)]
        summary_counts = Counter(summaries)
    family = replace(family, prior=family.priors["jeffreys"])
    pooled = reduce(family.merge, summaries)
    if not family.posterior(pooled).proper:
        raise DataError("empirical Bayes needs more data: even pooled, the keys leave the posterior improper")

    # With two keys the full adjustment would leave the likelihood no maximum.
    adjustment = 1.0 if len(summaries) > 2 else 0.5

    def compute_cost(params: dict[str, Any]) -> float:
        try:
            candidate = replace(family, prior=family.make_prior(params))
        except UsageError:
            return inf
        if not candidate.prior.proper:
            return inf
        return -fsum(
            count * candidate.log_marginal(summary) for summary, count in summary_counts.items()
        ) + adjustment * _get_log_strength(candidate.prior)

    search = _optimize_parameters if family.posterior(pooled).ordered else _optimize_weight
    return family.make_prior(search(family, pooled, len(summaries), compute_cost))


def _get_log_strength(prior: Any) -> float:
    """Return minus the log of the variance between keys that `prior` implies, up to a constant.

    Shape parameters are offset by 1, so that the adjustment does not reward a prior that degenerates.
    """
    match prior.params:
        case {"positives": alpha, "zeros": beta, "kappa": kappa}:
            return log1p(alpha * beta / (alpha + beta)) + log(kappa)
        case {"kappa": kappa}:
            return float(np.log(np.diag(np.atleast_2d(kappa))).mean())
        case {"sigma": sigma}:
            return -2.0 * log(sigma)
        case {"shape": shape}:
            return log1p(shape)
        case {"alpha": alpha, "beta": beta} if isinstance(prior, Beta):
            return log1p(alpha * beta / (alpha + beta))
        case {"alpha": dict(concentrations)}:
            return log1p(fsum(concentrations.values()))
        case {"alpha": alpha}:
            return log1p(float(np.sum(alpha)))
    return 0.0


type CostFunction = Callable[[dict[str, Any]], float]


def _optimize_parameters(
    family: Family[Any], pooled: Any, key_count: int, compute_cost: CostFunction
) -> dict[str, Any]:
    """Start from the posterior of an average key, and search as far as the posterior of them all."""
    average = family.posterior(family.scale(pooled, 1.0 / key_count))
    pooled_params, unit = (
        family.posterior(pooled).params,
        compute_robust_sd(family.posterior(pooled)) * key_count**0.5,
    )
    start, bounds = {}, []
    for name, limit in pooled_params.items():
        typical = average.params[name]
        start[name] = typical if typical > 0.0 or name == LOCATION_PARAMETER else limit / key_count
        if name == LOCATION_PARAMETER:
            bounds.append((-inf, inf))
        elif start[name] == limit:  # pooling did not move it; if the data never did, they cannot tell it
            bounds.append((0.0, 0.0) if limit == family.prior.params[name] else (-MAX_LOG_STEP, 0.0))
        else:
            log_range = log(limit / start[name])
            bounds.append((-MAX_LOG_STEP, log_range) if log_range > 0.0 else (log_range, MAX_LOG_STEP))

    def get_params(steps: Any) -> dict[str, Any]:
        pairs = zip(start.items(), map(float, steps), strict=True)
        return {
            name: x + unit * step if name == LOCATION_PARAMETER else x * exp(step)
            for (name, x), step in pairs
        }

    # The simplex method, because the uniform's likelihood has corners. Its first steps lead into the limits.
    initial_steps = [min(high, 1.0) if high > -low else max(low, -1.0) for low, high in bounds]
    simplex = np.vstack([np.zeros(len(initial_steps)), np.diag(initial_steps)])
    options: Any = {"initial_simplex": simplex, "xatol": 1e-5, "fatol": 1e-6, "maxfev": 2000}

    def compute_step_cost(steps: Any, /) -> float:
        return compute_cost(get_params(steps))

    solution = minimize(compute_step_cost, simplex[0], method="Nelder-Mead", bounds=bounds, options=options)
    return get_params(solution.x)


def _optimize_weight(
    family: Family[Any], pooled: Any, key_count: int, compute_cost: CostFunction
) -> dict[str, Any]:

    def get_params(log_weight: float) -> dict[str, Any]:
        params: dict[str, Any] = family.posterior(family.scale(pooled, exp(log_weight))).params
        return params

    # Too little weight leaves the prior improper, so a coarse scan comes first.
    coarse = min(range(0, -26, -1), key=lambda log_weight: compute_cost(get_params(log_weight)))
    solution = minimize_scalar(
        lambda log_weight: min(compute_cost(get_params(log_weight)), 1e100),
        bounds=(coarse - 1.0, min(coarse + 1.0, 0.0)),
    )
    return get_params(float(solution.x))
