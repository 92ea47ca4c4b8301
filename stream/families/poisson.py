"""Counts of events in a known exposure."""

from collections.abc import Mapping
from math import log
from typing import Any, ClassVar

from scipy.special import gammaln, xlogy

from stream.core.event import MAX_MAGNITUDE, Event, is_count, replace_nan
from stream.core.family import Sample, require_positive, safe_divide
from stream.core.model import Traits
from stream.distributions.gamma import Gamma
from stream.distributions.negative_binomial import NegativeBinomial
from stream.distributions.numerics import log_gamma
from stream.distributions.poisson import Poisson
from stream.families.rates import FLAT, RateFamily, RateStatistics

JEFFREYS = Gamma(0.5, 0.0)


class PoissonModel(RateFamily):
    """value ~ Poisson(rate * exposure), with rate ~ Gamma(shape, rate).

    Args:
        prior: A `Gamma`. The default is Jeffreys' prior.
        exposure: The exposure of events that do not give their own.

    >>> model = PoissonModel()
    >>> model.posterior(model.update(model.initial(), 7, exposure=2.5))
    Gamma(shape=7.5, rate=2.5)
    """

    name = "poisson"
    traits = Traits("a non-negative integer count with a positive exposure", covariates=("exposure",))
    priors: ClassVar[dict[str, Any]] = {"jeffreys": JEFFREYS, "flat": FLAT}

    prior: Gamma = JEFFREYS
    exposure: float = 1.0

    def __post_init__(self) -> None:
        require_positive(self, "exposure")

    def accepts(self, event: Event) -> bool:
        exposure = replace_nan(event.exposure, self.exposure)
        dead_time = exposure == 0.0 and bool(event.value == 0.0)
        return dead_time or (is_count(event.value) and 1.0 / MAX_MAGNITUDE <= exposure <= MAX_MAGNITUDE)

    def summarise(self, event: Event) -> RateStatistics:
        count, exposure = event.value, replace_nan(event.exposure, self.exposure)
        return RateStatistics(
            count, exposure, count * log(exposure) - log_gamma(count + 1.0) if count > 0.0 else 0.0
        )

    def summarise_all(self, sample: Sample) -> RateStatistics:
        exposure = sample.get_covariate("exposure", self.exposure)
        log_base = xlogy(sample.value, exposure) - gammaln(sample.value + 1.0)
        return RateStatistics(
            sample.weighted_sum(sample.value), sample.weighted_sum(exposure), sample.weighted_sum(log_base)
        )

    def predict(self, state: RateStatistics, event: Event) -> NegativeBinomial:
        posterior = self.posterior(state)
        return NegativeBinomial(
            posterior.shape, safe_divide(replace_nan(event.exposure, self.exposure), posterior.rate)
        )

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Poisson:
        return Poisson(parameters["rate"] * replace_nan(event.exposure, self.exposure))

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        return replace_nan(event.exposure, self.exposure) / parameters["rate"]
