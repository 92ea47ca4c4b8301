"""Scatter around a known mean."""

from collections.abc import Mapping
from math import log, nan, pi, sqrt
from typing import Any, ClassVar

from stream.core.errors import UsageError
from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.family import Sample, safe_divide
from stream.core.model import Traits
from stream.distributions.inverse_gamma import InverseGamma
from stream.distributions.normal import Normal
from stream.distributions.student_t import StudentT
from stream.families.rates import RateFamily, RateStatistics

JEFFREYS = InverseGamma(0.0, 0.0)
LOG_BASE = -0.5 * log(2.0 * pi)


class NormalKnownMeanModel(RateFamily):
    """value ~ Normal(`mean`, variance), with variance ~ InverseGamma(alpha, beta).

    The precision is a rate: each value is half an event, in an exposure of half its squared deviation.

    Args:
        prior: An `InverseGamma`. The default is Jeffreys' prior.
        mean: The known mean of the data.

    >>> model = NormalKnownMeanModel(mean=10)
    >>> model.posterior(model.batch([9, 13]))
    InverseGamma(alpha=1.0, beta=5.0)
    """

    name = "normal-known-mean"
    traits = Traits("a finite number, up to 1e150 in size")
    priors: ClassVar[dict[str, Any]] = {"jeffreys": JEFFREYS, "flat": InverseGamma(-1.0, 0.0)}

    prior: InverseGamma = JEFFREYS
    mean: float = nan

    def __post_init__(self) -> None:
        if not abs(self.mean) <= MAX_MAGNITUDE:
            raise UsageError(f"normal-known-mean requires mean, a finite number, got {self.mean}")

    def accepts(self, event: Event) -> bool:
        return bool(-MAX_MAGNITUDE <= event.value <= MAX_MAGNITUDE)

    def summarise(self, event: Event) -> RateStatistics:
        deviation = event.value - self.mean
        return RateStatistics(0.5, 0.5 * deviation * deviation, LOG_BASE)

    def summarise_all(self, sample: Sample) -> RateStatistics:
        return RateStatistics(
            sample.weighted_sum(0.5),
            sample.weighted_sum((sample.value - self.mean) ** 2) / 2,
            sample.weighted_sum(LOG_BASE),
        )

    def posterior(self, state: RateStatistics) -> InverseGamma:
        return InverseGamma(self.prior.alpha + state.events, self.prior.beta + state.exposure)

    def predict(self, state: RateStatistics, event: Event) -> StudentT:
        posterior = self.posterior(state)
        scale = sqrt(posterior.beta / posterior.alpha) if posterior.alpha > 0.0 else nan
        return StudentT(2.0 * posterior.alpha, self.mean, scale)

    def statistics(self, state: RateStatistics) -> dict[str, Any]:
        return {"count": 2.0 * state.events, "squares": 2.0 * state.exposure}

    def mle(self, state: RateStatistics) -> dict[str, Any]:
        return {"variance": safe_divide(state.exposure, state.events)}

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Normal:
        return Normal(self.mean, sqrt(parameters["variance"]))

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        return 0.5 / parameters["variance"] ** 2
