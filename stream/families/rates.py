"""The base class of the families whose likelihood is rate^events * exp(-rate * exposure)."""

from math import log
from typing import Any, ClassVar

from stream.core.family import Family, safe_divide
from stream.core.frozen import Frozen, get_field_values
from stream.distributions.gamma import Gamma
from stream.distributions.numerics import log_gamma_ratio
from stream.distributions.numerics.elementary import log1p_ratio

SCALE_FREE = Gamma(0.0, 0.0)
FLAT = Gamma(1.0, 0.0)


class RateStatistics(Frozen):
    events: float = 0.0
    exposure: float = 0.0
    log_base: float = 0.0
    """The log of the likelihood's factors that do not involve the parameter."""


class RateFamily(Family[RateStatistics]):
    summary = RateStatistics
    priors: ClassVar[dict[str, Any]] = {"jeffreys": SCALE_FREE, "flat": FLAT}

    prior: Any = SCALE_FREE

    def merge(self, state: RateStatistics, other: RateStatistics) -> RateStatistics:
        return RateStatistics(
            state.events + other.events, state.exposure + other.exposure, state.log_base + other.log_base
        )

    def scale(self, state: RateStatistics, factor: float) -> RateStatistics:
        return RateStatistics(state.events * factor, state.exposure * factor, state.log_base * factor)

    def posterior(self, state: RateStatistics) -> Any:
        return Gamma(self.prior.shape + state.events, self.prior.rate + state.exposure)

    def log_marginal(self, state: RateStatistics) -> float:
        return state.log_base + log_mean_likelihood(self.prior, state.events, state.exposure)

    def mle(self, state: RateStatistics) -> dict[str, Any]:
        return {"rate": safe_divide(state.events, state.exposure)}


def log_mean_likelihood(prior: Frozen, events: float, exposure: float) -> float:
    """log E[x^events exp(-exposure x)] under a gamma prior, with its large terms cancelled analytically."""
    shape, rate = map(float, get_field_values(prior))
    return (
        log_gamma_ratio(shape, events) - shape * log1p_ratio(exposure, rate) - events * log(rate + exposure)
    )
