"""Failures before a known number of successes."""

from collections.abc import Mapping
from math import log
from typing import Any, ClassVar

import numpy as np

from stream.core.event import Event, is_count
from stream.core.family import Sample, require_positive, safe_divide
from stream.core.model import Traits
from stream.distributions.beta import Beta
from stream.distributions.beta_negative_binomial import BetaNegativeBinomial
from stream.distributions.negative_binomial import NegativeBinomial
from stream.distributions.numerics import log_beta
from stream.distributions.numerics.gamma_arrays import log_binomial_coefficient
from stream.families.trials import BinomialStatistics, TrialsFamily

JEFFREYS = Beta(0.0, 0.5)


class NegativeBinomialModel(TrialsFamily):
    """value = failures before `size` successes, with the success probability ~ Beta(alpha, beta).

    A size of 1 is the geometric distribution.

    Args:
        prior: A `Beta`. The default is Jeffreys' prior.
        size: The number of successes that ends a count.

    >>> model = NegativeBinomialModel(size=2)
    >>> model.posterior(model.batch([3, 0, 4]))
    Beta(alpha=6.0, beta=7.5)
    """

    name = "negative-binomial"
    traits = Traits("a non-negative integer count of failures")
    priors: ClassVar = {"jeffreys": JEFFREYS, "flat": Beta(1.0, 1.0)}

    prior: Beta = JEFFREYS
    size: float = 1.0

    def __post_init__(self) -> None:
        require_positive(self, "size")

    def accepts(self, event: Event) -> bool:
        return is_count(event.value)

    def summarise(self, event: Event) -> BinomialStatistics:
        return BinomialStatistics(
            self.size, event.value, -log(event.value + self.size) - log_beta(self.size, event.value + 1.0)
        )

    def summarise_all(self, sample: Sample) -> BinomialStatistics:
        log_coefficients = log_binomial_coefficient(sample.value, self.size) - np.log1p(
            sample.value / self.size
        )
        return BinomialStatistics(
            sample.weighted_sum(self.size),
            sample.weighted_sum(sample.value),
            sample.weighted_sum(log_coefficients),
        )

    def predict(self, state: BinomialStatistics, event: Event) -> BetaNegativeBinomial:
        posterior = self.posterior(state)
        return BetaNegativeBinomial(self.size, posterior.alpha, posterior.beta)

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> NegativeBinomial:
        return NegativeBinomial(
            self.size, safe_divide(1.0 - parameters["probability"], parameters["probability"])
        )

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        p = parameters["probability"]
        return self.size / (p * p * (1.0 - p))
