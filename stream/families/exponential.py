"""Waiting times, which may be right-censored."""

from collections.abc import Mapping
from typing import Any

from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.family import Sample
from stream.core.model import Traits
from stream.distributions.gamma import Gamma
from stream.distributions.lomax import Lomax
from stream.families.rates import RateFamily, RateStatistics


class ExponentialModel(RateFamily):
    """value ~ Exponential(rate), with rate ~ Gamma(shape, rate). A censored wait lasted at least that long.

    Args:
        prior: A `Gamma`. The default is Jeffreys' prior.

    >>> model = ExponentialModel()
    >>> model.posterior(model.batch([4, 5, 9], censored=[False, False, True]))
    Gamma(shape=2.0, rate=18.0)
    """

    name = "exponential"
    traits = Traits("a waiting time from 0 up to 1e150", covariates=("censored",))

    def accepts(self, event: Event) -> bool:
        return bool(0.0 <= event.value <= MAX_MAGNITUDE)

    def summarise(self, event: Event) -> RateStatistics:
        return RateStatistics(0.0 if event.censored else 1.0, event.value)

    def summarise_all(self, sample: Sample) -> RateStatistics:
        return RateStatistics(sample.weighted_sum(~sample.censored), sample.weighted_sum(sample.value))

    def predict(self, state: RateStatistics, event: Event) -> Lomax:
        posterior = self.posterior(state)
        return Lomax(posterior.shape, posterior.rate)

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Gamma:
        return Gamma(1.0, parameters["rate"])

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        return parameters["rate"] ** -2.0
