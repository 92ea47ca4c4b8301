"""Measurements with unknown mean and spread."""

from collections.abc import Mapping
from math import log, nan, pi, sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.family import Family, Sample, safe_divide
from stream.core.frozen import Frozen
from stream.core.model import Traits
from stream.distributions.gamma import Gamma
from stream.distributions.normal import Normal
from stream.distributions.normal_inverse_gamma import NormalInverseGamma
from stream.distributions.student_t import StudentT
from stream.families.rates import log_mean_likelihood

JEFFREYS = NormalInverseGamma(0.0, 0.0, -0.5, 0.0)


class Moments(Frozen):
    count: float = 0.0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of squared deviations from the mean."""

    residue: float = 0.0
    """The rounding error of `mean` (Kahan summation). Without it, a large mean stops changing on a long stream."""


def merge_moments(state: Moments, other: Moments) -> Moments:
    if state.count < other.count:
        state, other = other, state
    return (
        _add_to_moments(state, other.count, other.mean, other.squares, other.residue)
        if other.count
        else state
    )


def _add_to_moments(base: Moments, count: float, mean: float, squares: float, residue: float) -> Moments:
    """Chan's parallel update. `base` must have the larger count, so that a distant mean loses no precision."""
    base_count, base_mean, base_residue = base.count, base.mean, base.residue
    total = base_count + count
    mean_difference = (mean - base_mean) + (residue - base_residue)
    step = mean_difference * (count / total)
    squares += base.squares + mean_difference * step * base_count
    step += base_residue
    mean = base_mean + step
    return Moments(total, mean, squares, step - (mean - base_mean))


def scale_moments(state: Moments, factor: float) -> Moments:
    count = state.count * factor
    return Moments(count, state.mean, state.squares * factor, state.residue) if count > 0.0 else Moments()


def compute_moments(sample: Sample, values: NDArray[np.float64], precision: Any = 1.0) -> Moments:
    """The corrected two-pass formula."""
    count, anchor = sample.weighted_sum(precision), values[np.argmax(sample.weight * precision)]
    mean = float(anchor + sample.weighted_sum(precision * (values - anchor)) / count)
    residue = sample.weighted_sum(precision * (values - mean)) / count
    return Moments(count, mean, sample.weighted_sum(precision * (values - mean - residue) ** 2), residue)


def predict_value(posterior: NormalInverseGamma) -> StudentT:
    kappa, alpha = posterior.kappa, posterior.alpha
    scale = sqrt(posterior.beta * (kappa + 1.0) / (alpha * kappa)) if alpha * kappa > 0.0 else nan
    return StudentT(2.0 * alpha, posterior.mu, scale)


class MomentsFamily(Family[Moments]):
    """The base class of the normal and lognormal models."""

    summary = Moments
    priors: ClassVar = {"jeffreys": JEFFREYS, "flat": NormalInverseGamma(0.0, 0.0, -1.5, 0.0)}

    prior: NormalInverseGamma = JEFFREYS

    def merge(self, state: Moments, other: Moments) -> Moments:
        return merge_moments(state, other)

    def scale(self, state: Moments, factor: float) -> Moments:
        return scale_moments(state, factor)

    def posterior(self, state: Moments) -> NormalInverseGamma:
        prior = self.prior
        if state.count < prior.kappa:
            combined = merge_moments(Moments(prior.kappa, prior.mu), state)
        else:
            combined = _add_to_moments(state, prior.kappa, prior.mu, 0.0, 0.0) if prior.kappa else state
        return NormalInverseGamma(
            combined.mean,
            combined.count,
            prior.alpha + 0.5 * state.count,
            prior.beta + 0.5 * combined.squares,
        )

    def log_marginal(self, state: Moments) -> float:
        prior, half = self.prior, 0.5 * state.count
        combined = merge_moments(Moments(prior.kappa, prior.mu), state)
        variance_term = log_mean_likelihood(Gamma(prior.alpha, prior.beta), half, 0.5 * combined.squares)
        return variance_term + 0.5 * log(prior.kappa / combined.count) - half * log(2.0 * pi)

    def statistics(self, state: Moments) -> dict[str, Any]:
        return {"count": state.count, "mean": state.mean, "squares": state.squares}

    def mle(self, state: Moments) -> dict[str, Any]:
        return {
            "mean": state.mean if state.count else nan,
            "variance": safe_divide(state.squares, state.count),
        }

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        return np.diag([1.0 / parameters["variance"], 0.5 / parameters["variance"] ** 2])


class NormalModel(MomentsFamily):
    """value ~ Normal(mean, variance), with variance ~ InverseGamma(alpha, beta)
    and mean ~ Normal(mu, variance / kappa).

    The default prior is flat in the mean and 1/sigma in the spread, which gives the classical t interval.

    Args:
        prior: A `NormalInverseGamma`.

    >>> model = NormalModel()
    >>> model.posterior(model.batch([4, 7, 13, 16]))
    NormalInverseGamma(mu=10.0, kappa=4.0, alpha=1.5, beta=45.0)
    """

    name = "normal"
    traits = Traits("a finite number, up to 1e150 in size")

    def accepts(self, event: Event) -> bool:
        value: float = event.value
        return abs(value) <= MAX_MAGNITUDE

    def summarise(self, event: Event) -> Moments:
        return Moments(1.0, event.value)

    def summarise_all(self, sample: Sample) -> Moments:
        return compute_moments(sample, sample.value)

    def predict(self, state: Moments, event: Event) -> StudentT:
        return predict_value(self.posterior(state))

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Normal:
        return Normal(parameters["mean"], sqrt(parameters["variance"]))

    # Two fast paths for single events, with the results of the general methods.

    def add_event(self, state: Moments, event: Event) -> Moments:
        if event.weight > 0.0 and state.count >= event.weight:
            return _add_to_moments(state, event.weight, event.value, 0.0, 0.0)
        return merge_moments(state, scale_moments(Moments(1.0, event.value), event.weight))

    def update(self, state: Moments, value: Any, /, **details: Any) -> Moments:
        if type(value) is float and not details and abs(value) <= MAX_MAGNITUDE and state.count >= 1.0:
            return _add_to_moments(state, 1.0, value, 0.0, 0.0)
        return super().update(state, value, **details)
