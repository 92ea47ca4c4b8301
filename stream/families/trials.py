"""The base class of the families that count successes and failures, and have a beta posterior."""

from typing import Any, ClassVar

from stream.core.family import Family, safe_divide
from stream.core.frozen import Frozen
from stream.distributions.beta import Beta
from stream.distributions.numerics import log_beta, log_gamma_ratio

JEFFREYS = Beta(0.5, 0.5)


class BinomialStatistics(Frozen):
    successes: float = 0.0
    failures: float = 0.0
    log_base: float = 0.0
    """The log of the likelihood's factors that do not involve the parameter."""


class TrialsFamily(Family[BinomialStatistics]):
    summary = BinomialStatistics
    priors: ClassVar = {"jeffreys": JEFFREYS, "flat": Beta(1.0, 1.0)}

    prior: Beta = JEFFREYS

    def merge(self, state: BinomialStatistics, other: BinomialStatistics) -> BinomialStatistics:
        return BinomialStatistics(
            state.successes + other.successes,
            state.failures + other.failures,
            state.log_base + other.log_base,
        )

    def scale(self, state: BinomialStatistics, factor: float) -> BinomialStatistics:
        return BinomialStatistics(state.successes * factor, state.failures * factor, state.log_base * factor)

    def posterior(self, state: BinomialStatistics) -> Beta:
        return Beta(self.prior.alpha + state.successes, self.prior.beta + state.failures)

    def log_marginal(self, state: BinomialStatistics) -> float:
        alpha, beta, trials = self.prior.alpha, self.prior.beta, state.successes + state.failures
        if trials < min(alpha, beta):  # a strong prior's large terms must be cancelled analytically
            log_ratio = log_gamma_ratio(alpha, state.successes) + log_gamma_ratio(beta, state.failures)
            return state.log_base + log_ratio - log_gamma_ratio(alpha + beta, trials)
        after = self.posterior(state)
        return state.log_base + log_beta(after.alpha, after.beta) - log_beta(alpha, beta)

    def mle(self, state: BinomialStatistics) -> dict[str, Any]:
        return {"probability": safe_divide(state.successes, state.successes + state.failures)}
