"""The posterior of the data's mean or percentile under a model, derived from the posterior of its parameters."""

from collections.abc import Callable
from functools import lru_cache
from math import inf
from typing import Any

import numpy as np

from stream.core.distribution import Distribution
from stream.core.family import Family
from stream.decisions.lognormal_approximation import MATCHED_PROBABILITIES, match_quantiles
from stream.decisions.options import Statistic
from stream.decisions.prediction import draw_parameters
from stream.distributions import BetaPrime, InverseGamma, Mixture, Normal, Pareto, Weighted
from stream.distributions.joint import Joint
from stream.families.inspection import parse_parameters

DRAW_COUNT = 8192
"""Draws from a posterior of several parameters. Probabilities derived from them are accurate to about 0.01."""

FAMILIES_PARAMETERIZED_BY_MEAN = ("bernoulli", "binomial", "poisson", "normal", "normal-known-sd")

_MEAN_POSTERIORS: dict[str, Callable[[Any, Any], Distribution]] = {
    "exponential": lambda family, rate: InverseGamma(rate.shape, rate.rate),
    "gamma": lambda family, rate: InverseGamma(rate.shape, family.shape * rate.rate),
    "negative-binomial": lambda family, beta: BetaPrime(beta.beta, beta.alpha, family.size),
    "uniform": lambda family, bound: Pareto(bound.shape, 0.5 * bound.minimum),
}


def describes_data(family: Family[Any] | None) -> bool:
    """Whether the family's parameters determine a mean and percentiles that can differ between arms."""
    if family is None or family.name == "normal-known-mean":
        return False
    return type(family).likelihood is not Family.likelihood and type(family).mle is not Family.mle


def is_main_parameter(family: Family[Any] | None, statistic: Statistic) -> bool:
    """Whether `statistic` is the family's main parameter."""
    if statistic.name == "mean":
        return family is not None and family.name in FAMILIES_PARAMETERIZED_BY_MEAN
    return statistic.name == "parameter"


def get_quantity_posterior(family: Any, posterior: Distribution, statistic: Statistic) -> Distribution:
    """Return the posterior of `statistic`: in closed form if there is one, or else through three quantiles.

    >>> import stream
    >>> model = stream.model("exponential")
    >>> get_quantity_posterior(model, model.posterior(model.batch([2, 4, 6])), Statistic("mean"))
    InverseGamma(alpha=3.0, beta=12.0)
    """
    if is_main_parameter(family, statistic) or not posterior.proper:
        return posterior
    if isinstance(posterior, Mixture):
        components = [
            Weighted(part.weight, get_quantity_posterior(family, part.distribution, statistic))
            for part in posterior.parts
            if part.weight > 0.0
        ]
        return (
            Mixture(tuple(components)) if all(x.distribution.proper for x in components) else Normal(0.0, inf)
        )
    if statistic.name == "mean" and family.name in _MEAN_POSTERIORS:
        return _MEAN_POSTERIORS[family.name](family, posterior)
    if isinstance(posterior, Joint):
        return _approximate_by_sampling(family, posterior, statistic)
    # With one parameter the statistic is monotone in it, so quantiles map to quantiles.
    values = [evaluate_statistic(family, posterior.quantile(p), statistic) for p in MATCHED_PROBABILITIES]
    return match_quantiles(*np.sort(values).tolist())


@lru_cache(64)  # a comparison needs it once for the probabilities and once for the decision
def _approximate_by_sampling(family: Family[Any], posterior: Joint, statistic: Statistic) -> Distribution:
    event, probability = family.make_prediction_event(), statistic.probability
    likelihoods = (
        family.likelihood(parameters, event)
        for parameters in draw_parameters(posterior, DRAW_COUNT, np.random.default_rng(0))
    )
    values = [each.mean if probability is None else each.quantile(probability) for each in likelihoods]
    quantiles = np.quantile(
        np.nan_to_num(values, nan=inf, posinf=inf), MATCHED_PROBABILITIES, method="inverted_cdf"
    )
    return match_quantiles(*quantiles.tolist())


def evaluate_statistic(family: Family[Any], parameters: Any, statistic: Statistic) -> float:
    """Return the mean or percentile of the data, given the values of the family's parameters."""
    likelihood = family.likelihood(parse_parameters(family, parameters), family.make_prediction_event())
    return float(
        likelihood.mean if statistic.probability is None else likelihood.quantile(statistic.probability)
    )
