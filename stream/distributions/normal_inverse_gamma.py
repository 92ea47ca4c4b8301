"""The normal-inverse-gamma distribution."""

from math import inf, log, nan, sqrt
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.distributions.inverse_gamma import InverseGamma
from stream.distributions.joint import Joint
from stream.distributions.normal import Normal
from stream.distributions.numerics.elementary import log_divergence
from stream.distributions.numerics.gamma import digamma
from stream.distributions.numerics.normal import HALF_LOG_2PI
from stream.distributions.student_t import StudentT


class NormalInverseGamma(Joint):
    """variance ~ InverseGamma(alpha, beta), and mean ~ Normal(mu, sqrt(variance / kappa)) given that."""

    family: ClassVar[str] = "normal-inverse-gamma"

    mu: float
    kappa: float
    alpha: float
    beta: float

    @property
    def main(self) -> StudentT:
        alpha, kappa, beta = self.alpha, self.kappa, self.beta
        scale = sqrt(beta / alpha / kappa) if alpha > 0.0 and kappa > 0.0 and beta > 0.0 else nan
        return StudentT(2.0 * alpha, self.mu, scale)

    @property
    def _variance_marginal(self) -> InverseGamma:
        return InverseGamma(self.alpha, self.beta)

    @property
    def marginals(self) -> dict[str, Distribution]:
        return {"mean": self.main, "variance": self._variance_marginal}

    @property
    def joint_mode(self) -> dict[str, Any]:
        return {"mean": self.mode, "variance": self.beta / (self.alpha + 1.5) if self.proper else nan}

    @property
    def joint_entropy(self) -> float:
        if not self.proper:
            return nan
        mean_log_variance = log(self.beta) - digamma(self.alpha)
        return (
            self._variance_marginal.entropy + HALF_LOG_2PI + 0.5 * (1.0 + mean_log_variance - log(self.kappa))
        )

    def joint_log_density(self, mean: float, variance: float) -> float:
        if not self.proper:
            return nan
        variance_log_density = self._variance_marginal.log_density(variance)
        if variance_log_density == -inf:
            return -inf
        return variance_log_density + Normal(self.mu, sqrt(variance / self.kappa)).log_density(mean)

    def joint_draw(self, size: int, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        variance = self._variance_marginal.draw(size, rng)
        return {"mean": rng.normal(self.mu, np.sqrt(variance / self.kappa)), "variance": variance}

    def kl(self, other: Self) -> float:
        if not (self.proper and other.proper):
            return nan
        shift = (self.mu - other.mu) / sqrt(self.beta / self.alpha)
        precision_divergence = log_divergence(
            (other.kappa - self.kappa) / self.kappa, other.kappa / self.kappa
        )
        return self._variance_marginal.kl(other._variance_marginal) + 0.5 * (
            precision_divergence + other.kappa * shift * shift
        )
