"""Distributions of a value that is zero, or else positive and continuous."""

from math import exp, inf, log, nan, sqrt
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.core.frozen import replace
from stream.distributions.beta import Beta
from stream.distributions.binomial import Binomial
from stream.distributions.continuous import ContinuousDistribution
from stream.distributions.joint import Joint
from stream.distributions.logarithmic import LogNormal, LogStudentT
from stream.distributions.normal_inverse_gamma import NormalInverseGamma
from stream.distributions.numerics import log_or_minus_inf


class HurdleDistribution(ContinuousDistribution):
    """With `probability`, a draw from `positive_part`, and otherwise 0. The density at 0 is the mass there."""

    probability: float

    @property
    def positive_part(self) -> Any:
        raise NotImplementedError

    @property
    def proper(self) -> bool:
        return 0.0 < self.probability <= 1.0 and bool(self.positive_part.proper)

    @property
    def mean(self) -> float:
        mean: float = self.positive_part.mean
        return self.probability * mean if self.proper else nan

    @property
    def sd(self) -> float:
        if not self.mean < inf:
            return self.mean
        part, p = self.positive_part, self.probability
        return sqrt(p * (part.variance + (1.0 - p) * part.mean * part.mean))

    @property
    def mode(self) -> float:
        if not self.proper:
            return nan
        return 0.0 if self.probability < 1.0 else float(self.positive_part.mode)

    @property
    def entropy(self) -> float:
        p = self.probability
        return Binomial(1.0, p).entropy + p * float(self.positive_part.entropy) if self.proper else nan

    def log_density(self, x: float) -> float:
        if not self.proper:
            return nan
        if x == 0.0:
            return log_or_minus_inf(1.0 - self.probability)
        log_density: float = self.positive_part.log_density(x)
        return log(self.probability) + log_density

    def log_tails(self, x: float) -> tuple[float, float]:
        if not self.proper:
            return nan, nan
        p = self.probability
        if x <= 0.0:
            return (log_or_minus_inf(1.0 - p) if x == 0.0 else -inf), 0.0
        log_lower, log_upper = self.positive_part.log_tails(x)
        return log_or_minus_inf((1.0 - p) + p * exp(log_lower)), log(p) + log_upper

    def above(self, x: float) -> float:
        return self.probability if x == 0.0 and self.proper else exp(self.log_tails(x)[1])

    def quantile(self, p: float) -> float:
        if not self.proper:
            return nan
        positive_p = 1.0 - (1.0 - p) / self.probability
        return 0.0 if positive_p <= 0.0 else float(self.positive_part.quantile(positive_p))

    def kl(self, other: Self) -> float:
        indicator_term = Binomial(1.0, self.probability).kl(Binomial(1.0, other.probability))
        return indicator_term + self.probability * float(self.positive_part.kl(other.positive_part))

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return np.where(rng.random(size) < self.probability, self.positive_part.draw(size, rng), 0.0)


class HurdleLogNormal(HurdleDistribution):
    """`mu` and `sigma` are the mean and sd of the logarithm of a positive value."""

    family: ClassVar[str] = "hurdle-log-normal"

    mu: float
    sigma: float

    @property
    def positive_part(self) -> LogNormal:
        return LogNormal(self.mu, self.sigma)


class HurdleLogStudentT(HurdleDistribution):
    """The predictive of hurdle log-normal data."""

    family: ClassVar[str] = "hurdle-log-student-t"

    df: float
    loc: float
    scale: float

    @property
    def positive_part(self) -> LogStudentT:
        return LogStudentT(self.df, self.loc, self.scale)


class BetaNormalInverseGamma(Joint):
    """probability ~ Beta(positives, zeros), independent of a normal-inverse-gamma for `mean_log` and `variance_log`."""

    family: ClassVar[str] = "beta-normal-inverse-gamma"

    positives: float
    zeros: float
    mu: float
    kappa: float
    alpha: float
    beta: float

    @property
    def log_moments(self) -> NormalInverseGamma:
        """The distribution of the mean and variance of the logarithm of a positive value."""
        return NormalInverseGamma(self.mu, self.kappa, self.alpha, self.beta)

    @property
    def main(self) -> Beta:
        return Beta(self.positives if self.log_moments.proper else nan, self.zeros)

    @property
    def marginals(self) -> dict[str, Distribution]:
        return _name_parameters(Beta(self.positives, self.zeros), self.log_moments.marginals)

    @property
    def joint_mode(self) -> dict[str, Any]:
        return _name_parameters(self.mode, self.log_moments.joint_mode)

    @property
    def joint_entropy(self) -> float:
        return self.entropy + self.log_moments.joint_entropy

    def joint_log_density(self, probability: float, mean_log: float, variance_log: float) -> float:
        return self.log_density(probability) + self.log_moments.joint_log_density(mean_log, variance_log)

    def joint_draw(self, size: int, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        return _name_parameters(self.draw(size, rng), self.log_moments.joint_draw(size, rng))

    def replace_main(self, probability: Beta) -> Self:
        """This distribution with another marginal for `probability`."""
        return replace(self, positives=probability.alpha, zeros=probability.beta)

    def kl(self, other: Self) -> float:
        return self.main.kl(other.main) + self.log_moments.kl(other.log_moments)


def _name_parameters[T](probability: T, log_moments: dict[str, T]) -> dict[str, T]:
    return {
        "probability": probability,
        "mean_log": log_moments["mean"],
        "variance_log": log_moments["variance"],
    }
