"""Amounts that are zero or else log-normal, such as revenue per visitor."""

from collections.abc import Mapping
from math import inf, log, sqrt
from typing import Any, ClassVar

import numpy as np

from stream.core.event import Event
from stream.core.family import Family, Sample, safe_divide
from stream.core.frozen import Frozen, replace
from stream.core.model import Traits
from stream.distributions.beta import Beta
from stream.distributions.hurdle import BetaNormalInverseGamma, HurdleLogNormal, HurdleLogStudentT
from stream.families.bernoulli import BernoulliModel
from stream.families.lognormal import LognormalModel
from stream.families.normal import Moments, compute_moments, merge_moments, predict_value, scale_moments
from stream.families.trials import BinomialStatistics

JEFFREYS = BetaNormalInverseGamma(0.5, 0.5, 0.0, 0.0, -0.5, 0.0)


class HurdleStatistics(Frozen):
    """The number of zeros, and the `Moments` of the logarithms of the positive values."""

    zeros: float = 0.0
    positives: float = 0.0
    mean: float = 0.0
    squares: float = 0.0
    residue: float = 0.0

    @property
    def moments(self) -> Moments:
        return Moments(self.positives, self.mean, self.squares, self.residue)


def _make_statistics(zeros: float, moments: Moments) -> HurdleStatistics:
    return HurdleStatistics(zeros, moments.count, moments.mean, moments.squares, moments.residue)


class HurdleLognormalModel(Family[HurdleStatistics]):
    """A value is positive with `probability`, and then log(value) ~ Normal(mean_log, variance_log).

    This is the delta-lognormal model of Aitchison (1955): independent `bernoulli` and `lognormal` models.

    Args:
        prior: A `BetaNormalInverseGamma`. The default combines those of the two models.

    >>> model = HurdleLognormalModel()
    >>> predictive = model.predictive(model.batch([0, 0, 0, 0, 0, 0, 10, 100, 1000]))
    >>> predictive.above(0), round(predictive.quantile(1 - 0.35 / 2), 6)
    (0.35, 100.0)
    """

    name = "hurdle-lognormal"
    traits = Traits("a finite number that is zero or positive")
    summary = HurdleStatistics
    priors: ClassVar = {"jeffreys": JEFFREYS, "flat": BetaNormalInverseGamma(1.0, 1.0, 0.0, 0.0, -1.5, 0.0)}

    prior: BetaNormalInverseGamma = JEFFREYS

    @property
    def positive_model(self) -> LognormalModel:
        return LognormalModel(self.prior.log_moments)

    def accepts(self, event: Event) -> bool:
        return bool(0.0 <= event.value < inf)

    def summarise(self, event: Event) -> HurdleStatistics:
        if event.value == 0.0:
            return HurdleStatistics(1.0)
        return HurdleStatistics(0.0, 1.0, log(event.value))

    def merge(self, state: HurdleStatistics, other: HurdleStatistics) -> HurdleStatistics:
        return _make_statistics(state.zeros + other.zeros, merge_moments(state.moments, other.moments))

    def scale(self, state: HurdleStatistics, factor: float) -> HurdleStatistics:
        return _make_statistics(state.zeros * factor, scale_moments(state.moments, factor))

    def summarise_all(self, sample: Sample) -> HurdleStatistics:
        is_positive = sample.value > 0.0
        zeros = sample.weighted_sum(~is_positive)
        if not is_positive.any():
            return HurdleStatistics(zeros)
        positives = replace(sample, weight=sample.weight[is_positive])
        return _make_statistics(zeros, compute_moments(positives, np.log(sample.value[is_positive])))

    def posterior(self, state: HurdleStatistics) -> BetaNormalInverseGamma:
        logs = self.positive_model.posterior(state.moments)
        positives, zeros = self.prior.positives + state.positives, self.prior.zeros + state.zeros
        return BetaNormalInverseGamma(positives, zeros, logs.mu, logs.kappa, logs.alpha, logs.beta)

    def predict(self, state: HurdleStatistics, event: Event) -> HurdleLogStudentT:
        posterior = self.posterior(state)
        logarithm = predict_value(posterior.log_moments)
        probability = Beta(posterior.positives, posterior.zeros).mean
        return HurdleLogStudentT(probability, logarithm.df, logarithm.loc, logarithm.scale)

    def log_marginal(self, state: HurdleStatistics) -> float:
        indicator_model = BernoulliModel(Beta(self.prior.positives, self.prior.zeros))
        indicator_term = indicator_model.log_marginal(BinomialStatistics(state.positives, state.zeros))
        return indicator_term + self.positive_model.log_marginal(state.moments)

    def statistics(self, state: HurdleStatistics) -> dict[str, Any]:
        return {
            "zeros": state.zeros,
            "positives": state.positives,
            "mean": state.mean,
            "squares": state.squares,
        }

    def mle(self, state: HurdleStatistics) -> dict[str, Any]:
        logs = self.positive_model.mle(state.moments)
        probability = safe_divide(state.positives, state.positives + state.zeros)
        return {"probability": probability, "mean_log": logs["mean"], "variance_log": logs["variance"]}

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> HurdleLogNormal:
        sigma = sqrt(parameters["variance_log"])
        return HurdleLogNormal(parameters["probability"], parameters["mean_log"], sigma)

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        p, variance = parameters["probability"], parameters["variance_log"]
        return np.diag([1.0 / (p * (1.0 - p)), p / variance, 0.5 * p / variance**2])
