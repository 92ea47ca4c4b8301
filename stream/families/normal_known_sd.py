"""Measurements that come with their own error bars."""

from collections.abc import Mapping
from math import inf, log, nan, pi, sqrt
from typing import Any, ClassVar

import numpy as np

from stream.core.errors import UsageError
from stream.core.event import Event, replace_nan
from stream.core.family import Family, Sample, require_positive
from stream.core.frozen import Frozen
from stream.core.model import Traits
from stream.distributions.normal import Normal
from stream.families.normal import Moments, compute_moments, merge_moments, scale_moments

FLAT = Normal(0.0, inf)
SQRT_2_PI = sqrt(2.0 * pi)

MAX_MAGNITUDE_WITH_SD = 1e75
"""Squared values are divided by squared sds here, so each has half the usual range."""


class WeightedMoments(Frozen):
    """`Moments` weighted by precision."""

    precision: float = 0.0
    mean: float = 0.0
    squares: float = 0.0
    residue: float = 0.0
    log_base: float = 0.0

    @property
    def moments(self) -> Moments:
        return Moments(self.precision, self.mean, self.squares, self.residue)


def make_weighted_moments(moments: Moments, log_base: float) -> WeightedMoments:
    return WeightedMoments(moments.count, moments.mean, moments.squares, moments.residue, log_base)


class NormalKnownSdModel(Family[WeightedMoments]):
    """value ~ Normal(mean, `sd`), with mean ~ Normal(mu, sigma). `sd` comes with each event, or is set here.

    Args:
        prior: A `Normal`. The default is flat.
        sd: The sd of events that do not give their own.

    >>> model = NormalKnownSdModel()
    >>> model.posterior(model.batch([10, 20], sd=[1, 2])).mean
    12.0
    """

    name = "normal-known-sd"
    traits = Traits(
        "a finite number up to 1e75 in size, and needs an `sd` from 1e-75 to 1e75",
        covariates=("sd",),
        required_covariates=("sd",),
    )
    summary = WeightedMoments
    priors: ClassVar = {"jeffreys": FLAT, "flat": FLAT}

    prior: Normal = FLAT
    sd: float = nan

    def __post_init__(self) -> None:
        if self.sd == self.sd:
            require_positive(self, "sd")
        if not self.prior.sigma >= 1.0 / MAX_MAGNITUDE_WITH_SD:
            raise UsageError(f"prior sigma must be positive, got {self.prior.sigma}")

    def accepts(self, event: Event) -> bool:
        return 1.0 / MAX_MAGNITUDE_WITH_SD <= replace_nan(
            event.sd, self.sd
        ) <= MAX_MAGNITUDE_WITH_SD and bool(abs(event.value) <= MAX_MAGNITUDE_WITH_SD)

    def summarise(self, event: Event) -> WeightedMoments:
        sd = replace_nan(event.sd, self.sd)
        return WeightedMoments(1.0 / (sd * sd), event.value, 0.0, 0.0, -log(SQRT_2_PI * sd))

    def merge(self, state: WeightedMoments, other: WeightedMoments) -> WeightedMoments:
        return make_weighted_moments(
            merge_moments(state.moments, other.moments), state.log_base + other.log_base
        )

    def scale(self, state: WeightedMoments, factor: float) -> WeightedMoments:
        return make_weighted_moments(scale_moments(state.moments, factor), state.log_base * factor)

    def summarise_all(self, sample: Sample) -> WeightedMoments:
        sd = sample.get_covariate("sd", self.sd)
        return make_weighted_moments(
            compute_moments(sample, sample.value, sd**-2.0), -sample.weighted_sum(np.log(SQRT_2_PI * sd))
        )

    def merge_with_prior(self, state: WeightedMoments) -> Moments:
        return merge_moments(
            state.moments, Moments(1.0 / (self.prior.sigma * self.prior.sigma), self.prior.mu)
        )

    def posterior(self, state: WeightedMoments) -> Normal:
        if state.precision == 0.0:
            return self.prior
        combined = self.merge_with_prior(state)
        return Normal(combined.mean, 1.0 / sqrt(combined.count))

    def predict(self, state: WeightedMoments, event: Event) -> Normal:
        posterior, sd = self.posterior(state), replace_nan(event.sd, self.sd)
        return Normal(posterior.mu, sqrt(posterior.sigma * posterior.sigma + sd * sd))

    def predictive(self, state: WeightedMoments, /, **details: Any) -> Any:
        if details.get("sd") is None and self.sd != self.sd:
            raise UsageError("sd is required: pass it to predictive() or to stream.model()")
        return super().predictive(state, **details)

    def log_marginal(self, state: WeightedMoments) -> float:
        shrinkage = log(self.posterior(state).sigma / self.prior.sigma)
        return state.log_base - 0.5 * self.merge_with_prior(state).squares + shrinkage

    def statistics(self, state: WeightedMoments) -> dict[str, Any]:
        return {"precision": state.precision, "mean": state.mean}

    def mle(self, state: WeightedMoments) -> dict[str, Any]:
        return {"mean": state.mean if state.precision else nan}

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Normal:
        return Normal(parameters["mean"], replace_nan(event.sd, self.sd))

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        return replace_nan(event.sd, self.sd) ** -2.0
