"""Binary outcomes."""

from collections.abc import Mapping
from typing import Any

from stream.core.event import Event, replace_nan
from stream.core.family import Sample
from stream.core.model import Traits
from stream.distributions.beta_binomial import BetaBinomial
from stream.distributions.binomial import Binomial
from stream.families.trials import BinomialStatistics, TrialsFamily


class BernoulliModel(TrialsFamily):
    """value ~ Bernoulli(probability), with probability ~ Beta(alpha, beta).

    An event is one trial, but the predictive can be asked about several.

    Args:
        prior: A `Beta`. The default is Jeffreys' prior.

    >>> model = BernoulliModel()
    >>> model.predictive(model.batch([1, 0, 1]), trials=8).mean
    5.0
    """

    name = "bernoulli"
    traits = Traits("0/1, true/false or yes/no, one trial at a time", takes="flag", covariates=("trials",))

    def accepts(self, event: Event) -> bool:
        return bool(event.value == 0.0 or event.value == 1.0) and replace_nan(event.trials, 1.0) == 1.0

    def summarise(self, event: Event) -> BinomialStatistics:
        return BinomialStatistics(event.value, 1.0 - event.value)

    def summarise_all(self, sample: Sample) -> BinomialStatistics:
        return BinomialStatistics(
            sample.weighted_sum(sample.value == 1.0), sample.weighted_sum(sample.value == 0.0)
        )

    def predict(self, state: BinomialStatistics, event: Event) -> BetaBinomial:
        posterior = self.posterior(state)
        return BetaBinomial(replace_nan(event.trials, 1.0), posterior.alpha, posterior.beta)

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Binomial:
        return Binomial(replace_nan(event.trials, 1.0), parameters["probability"])

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        return 1.0 / (parameters["probability"] * (1.0 - parameters["probability"]))
