"""Positive amounts with a known shape."""

from collections.abc import Mapping
from math import log, nan
from typing import Any

import numpy as np
from scipy.special import gammaln

from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.family import Sample, require_positive
from stream.core.model import Traits
from stream.distributions.beta_prime import BetaPrime
from stream.distributions.gamma import Gamma
from stream.distributions.numerics import log_gamma
from stream.families.rates import RateFamily, RateStatistics


class GammaModel(RateFamily):
    """value ~ Gamma(`shape`, rate), with a gamma posterior for the rate.

    Args:
        prior: A `Gamma` for the rate. The default is Jeffreys' prior.
        shape: The known shape of the data.

    >>> model = GammaModel(shape=2)
    >>> model.posterior(model.batch([1.5, 2.5]))
    Gamma(shape=4.0, rate=4.0)
    """

    name = "gamma"
    traits = Traits("a positive number up to 1e150")

    shape: float = nan

    def __post_init__(self) -> None:
        require_positive(self, "shape")

    def accepts(self, event: Event) -> bool:
        return bool(0.0 < event.value <= MAX_MAGNITUDE)

    def summarise(self, event: Event) -> RateStatistics:
        return RateStatistics(
            self.shape, event.value, (self.shape - 1.0) * log(event.value) - log_gamma(1.0 * self.shape)
        )

    def summarise_all(self, sample: Sample) -> RateStatistics:
        log_base = (self.shape - 1.0) * np.log(sample.value) - gammaln(self.shape)
        return RateStatistics(
            sample.weighted_sum(self.shape), sample.weighted_sum(sample.value), sample.weighted_sum(log_base)
        )

    def predict(self, state: RateStatistics, event: Event) -> BetaPrime:
        posterior = self.posterior(state)
        return BetaPrime(self.shape, posterior.shape, posterior.rate)

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Gamma:
        return Gamma(self.shape, parameters["rate"])

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        return self.shape / parameters["rate"] ** 2
