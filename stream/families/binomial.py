"""Successes out of a known number of trials."""

from collections.abc import Mapping
from math import log1p, nan
from typing import Any

from stream.core.errors import UsageError
from stream.core.event import Event, is_count, replace_nan
from stream.core.family import Sample
from stream.core.model import Traits
from stream.distributions.beta_binomial import BetaBinomial
from stream.distributions.binomial import Binomial
from stream.distributions.numerics import log_beta
from stream.distributions.numerics.gamma_arrays import log_binomial_coefficient
from stream.families.trials import BinomialStatistics, TrialsFamily


class BinomialModel(TrialsFamily):
    """value ~ Binomial(trials, probability), with probability ~ Beta(alpha, beta).

    `trials` comes with each event, or is set here for all of them. Without either, the predictive is for one trial.

    Args:
        prior: A `Beta`. The default is Jeffreys' prior.
        trials: The trials of events that do not give their own.

    >>> model = BinomialModel()
    >>> model.posterior(model.update(model.initial(), 3, trials=10))
    Beta(alpha=3.5, beta=7.5)
    """

    name = "binomial"
    traits = Traits(
        "an integer from 0 to trials, which must be given",
        covariates=("trials",),
        required_covariates=("trials",),
    )

    trials: float = nan

    def __post_init__(self) -> None:
        if not is_count(replace_nan(self.trials, 0.0)):
            raise UsageError(f"trials must be a non-negative integer, got {self.trials}")

    def accepts(self, event: Event) -> bool:
        trials = replace_nan(event.trials, self.trials)
        return is_count(event.value) and is_count(trials) and bool(event.value <= trials)

    def summarise(self, event: Event) -> BinomialStatistics:
        successes, failures = event.value, replace_nan(event.trials, self.trials) - event.value
        return BinomialStatistics(
            successes, failures, -log1p(successes + failures) - log_beta(successes + 1.0, failures + 1.0)
        )

    def summarise_all(self, sample: Sample) -> BinomialStatistics:
        failures = sample.get_covariate("trials", self.trials) - sample.value
        log_coefficients = log_binomial_coefficient(sample.value, failures)
        return BinomialStatistics(
            sample.weighted_sum(sample.value),
            sample.weighted_sum(failures),
            sample.weighted_sum(log_coefficients),
        )

    def get_trials(self, event: Event) -> float:
        return replace_nan(event.trials, replace_nan(self.trials, 1.0))

    def predict(self, state: BinomialStatistics, event: Event) -> BetaBinomial:
        posterior = self.posterior(state)
        return BetaBinomial(self.get_trials(event), posterior.alpha, posterior.beta)

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Binomial:
        return Binomial(self.get_trials(event), parameters["probability"])

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        p = parameters["probability"]
        return self.get_trials(event) / (p * (1.0 - p))
