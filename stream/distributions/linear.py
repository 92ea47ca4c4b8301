"""The posterior of a linear regression, and the base class that it shares with the normal-inverse-Wishart."""

from math import inf, log, nan, sqrt
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.core.errors import Improper
from stream.distributions.inverse_gamma import InverseGamma
from stream.distributions.joint import Joint
from stream.distributions.multivariate_t import CoefficientT
from stream.distributions.numerics import HALF_LOG_2PI, digamma, log_divergence, log_gamma
from stream.distributions.numerics.triangular import TriangularFactor
from stream.distributions.numerics.vector_ops import zeros
from stream.distributions.student_t import StudentT
from stream.distributions.vector import FloatArray


class SequentialRegressionPosterior(Joint):
    """Independent normal-inverse-gamma regressions of each column from `first` on, on the columns before it.

    `factor` holds the prior's and the data's products together. The last column's variance has shape `alpha`,
    and each column before it half less.
    """

    ordered: ClassVar[bool] = False

    factor: TriangularFactor
    alpha: float

    @property
    def first_response_column(self) -> int:
        raise NotImplementedError

    @property
    def main(self) -> Any:
        raise NotImplementedError

    def residual_variance(self, column: int) -> InverseGamma:
        return InverseGamma(
            self.alpha - 0.5 * (self.factor.size - 1 - column), 0.5 * self.factor.get_pivot(column)
        )

    @property
    def scale(self) -> FloatArray:
        """The scale of each component's t marginal: under the default prior, its classical standard error."""
        scale: FloatArray = self.main.scale
        return scale

    def above(self, x: float) -> Any:
        return self.main.above(x)

    def cdf(self, x: Any) -> Any:
        return self.main.cdf(x)

    def explain_impropriety(self) -> str:
        raise NotImplementedError

    def require_proper(self) -> None:
        if not self.proper:
            raise Improper(f"the posterior is improper: {self.explain_impropriety()}")

    def __repr__(self) -> str:
        parameters = ", ".join(
            f"{name}={value!r}" for name, value in self.params.items() if "root" not in name
        )
        suffix = "" if self.proper else f" (improper: {self.explain_impropriety()})"
        return f"{type(self).__name__}({parameters}){suffix}"

    def log_normaliser(self) -> float:
        """The log of the integral of the unnormalised density, but for a constant of the dimension."""
        total = 0.0
        for column in range(self.first_response_column, self.factor.size):
            variance = self.residual_variance(column)
            total += log_gamma(variance.alpha) - variance.alpha * log(variance.beta)
            total -= 0.5 * self.factor.log_determinant(0, column)
        return total

    def kl(self, other: Self) -> float:
        own_factor, other_factor, size = self.factor, other.factor, self.factor.size
        if not (self.proper and other.proper and size == other_factor.size):
            return nan
        # The residual sum of squares of each column on `other`'s rows under this fit, minus that under its own.
        excess_squares = zeros(size)
        for i in range(size - 1):
            row, weight = other_factor.get_row(i), other_factor.get_pivot(i)
            own_factor.reduce_row(row)
            for k in range(i + 1, size):
                excess_squares[k] += weight * row[k] * row[k]
        total = precision_divergence = 0.0
        for column in range(size):
            pivot, other_pivot = own_factor.get_pivot(column), other_factor.get_pivot(column)
            if column >= self.first_response_column:
                variance = self.residual_variance(column)
                total += variance.kl(other.residual_variance(column))
                total += 0.5 * precision_divergence + variance.alpha * excess_squares[column] / pivot
            precision_divergence += excess_squares[column] / pivot + log_divergence(
                (other_pivot - pivot) / pivot, other_pivot / pivot
            )
        return total


class LinearPosterior(SequentialRegressionPosterior):
    """variance ~ InverseGamma(alpha, beta), and coefficients ~ Normal(mu, variance / kappa) given that.

    `mu` lists the intercept and then the features, and `kappa` is a matrix. `kappa_root`, its upper Cholesky
    factor, retains the precision that `kappa` loses when the features are nearly collinear.
    """

    family: ClassVar[str] = "normal-inverse-gamma"

    @property
    def first_response_column(self) -> int:
        return self.factor.size - 1

    @property
    def is_identified(self) -> bool:
        """Whether the design matrix has full column rank."""
        return self.factor.rank >= self.first_response_column

    @property
    def mu(self) -> FloatArray:
        return self.main.loc

    @property
    def kappa(self) -> FloatArray:
        return self.factor.compute_gram_matrix(0, self.first_response_column)

    @property
    def kappa_root(self) -> FloatArray:
        return (
            self.factor.compute_cholesky(0, self.first_response_column)
            if self.is_identified
            else np.full((self.first_response_column, self.first_response_column), nan)
        )

    @property
    def beta(self) -> float:
        """Zero while the fit is exact to within rounding."""
        if self.factor.rank == self.factor.size:
            return 0.5 * self.factor.get_pivot(self.first_response_column)
        return 0.0 if self.is_identified else nan

    @property
    def param_names(self) -> tuple[str, ...]:
        return "mu", "kappa", "alpha", "beta", "kappa_root"

    @property
    def param_values(self) -> tuple[Any, ...]:
        return self.mu, self.kappa, self.alpha, self.beta, self.kappa_root

    @property
    def main(self) -> CoefficientT:
        return CoefficientT(
            2.0 * self.alpha, self.factor, self.beta / self.alpha if self.alpha > 0.0 else nan
        )

    def predict_response(self, row: list[float]) -> StudentT:
        """The predictive of the value, given the row 1, features, 0."""
        factor, alpha = self.factor, self.alpha
        if factor.rank < factor.size or alpha <= 0.0:
            return StudentT(2.0 * alpha, nan, nan)
        residual, leverage = factor.fit_row(row)
        residual_scale = sqrt(0.5 * factor.get_pivot(factor.size - 1) / alpha)
        return StudentT(2.0 * alpha, 0.0 - residual, residual_scale * sqrt(1.0 + leverage))

    @property
    def _variance_marginal(self) -> InverseGamma:
        return InverseGamma(self.alpha, self.beta)

    @property
    def marginals(self) -> dict[str, Distribution]:
        intercept, *slopes = self.main.components
        named = {f"feature_{number}": slope for number, slope in enumerate(slopes, 1)}
        return {
            "coefficients": self.main,
            "variance": self._variance_marginal,
            "intercept": intercept,
            **named,
        }

    @property
    def joint_mode(self) -> dict[str, Any]:
        variance = self.beta / (self.alpha + 1.0 + 0.5 * self.first_response_column) if self.proper else nan
        return {"coefficients": self.mode, "variance": variance}

    @property
    def joint_entropy(self) -> float:
        if not self.proper:
            return nan
        mean_log_variance = log(self.beta) - float(digamma(self.alpha))
        per_coefficient = HALF_LOG_2PI + 0.5 * (1.0 + mean_log_variance)
        return (
            self._variance_marginal.entropy
            + self.first_response_column * per_coefficient
            - 0.5 * self.factor.log_determinant(0, self.first_response_column)
        )

    def joint_log_density(self, coefficients: Any, variance: float) -> float:
        if not self.proper:
            return nan
        if variance <= 0.0:
            return -inf
        conditional = CoefficientT(inf, self.factor, float(variance))
        return self._variance_marginal.log_density(variance) + conditional.normal_log_density(coefficients)

    def joint_draw(self, size: int, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        variance = self._variance_marginal.draw(size, rng)
        noise = CoefficientT(inf, self.factor, 1.0).draw_normal_noise(size, rng)
        return {"coefficients": self.mu + np.sqrt(variance)[:, None] * noise, "variance": variance}

    def explain_impropriety(self) -> str:
        rank = self.factor.rank
        if self.is_identified or self.factor.weight < self.first_response_column:
            exact = self.is_identified and self.alpha > 0.0
            return "the features fit the values exactly" if exact else "there are too few events"
        return f"feature {rank} is constant, or collinear with the features before it"


class NamedLinearPosterior(LinearPosterior):
    """A posterior whose `marginal` also takes each of `coefficient_names`, unless a parameter has that name."""

    coefficient_names: tuple[str, ...]

    @property
    def marginals(self) -> dict[str, Distribution]:
        marginals = super().marginals
        for name, component in zip(self.coefficient_names, self.main.components, strict=True):
            marginals.setdefault(name, component)
        return marginals
