"""The posterior of a mean vector and a covariance matrix."""

from math import inf, log, nan, pi
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.core.errors import UsageError
from stream.distributions.linear import SequentialRegressionPosterior
from stream.distributions.multivariate_t import MultivariateT, make_multivariate_normal
from stream.distributions.numerics import HALF_LOG_2PI, digamma, log_gamma
from stream.distributions.numerics.triangular import TriangularFactor
from stream.distributions.vector import FloatArray


class InverseWishart(Distribution):
    """A covariance matrix. `psi` is the factor's centred sums of products, and summaries are matrices."""

    family: ClassVar[str] = "inverse-wishart"
    ordered: ClassVar[bool] = False

    nu: float
    factor: TriangularFactor

    @property
    def size(self) -> int:
        return self.factor.size - 1

    @property
    def psi(self) -> FloatArray:
        return self.factor.compute_gram_matrix(1, self.factor.size)

    @property
    def param_names(self) -> tuple[str, ...]:
        return "nu", "psi"

    @property
    def param_values(self) -> tuple[Any, ...]:
        return self.nu, self.psi

    @property
    def proper(self) -> bool:
        return self.nu > self.size - 1 and self.factor.rank == self.factor.size

    def _make_divergent_moment(self) -> FloatArray:
        return np.where(np.eye(self.size, dtype=bool) & self.proper, inf, nan)

    @property
    def mean(self) -> FloatArray:
        excess_df = self.nu - self.size - 1.0
        return self.psi / excess_df if self.proper and excess_df > 0.0 else self._make_divergent_moment()

    @property
    def variance(self) -> FloatArray:
        excess_df, mean = self.nu - self.size - 1.0, self.mean
        if not (self.proper and excess_df > 2.0):
            return self._make_divergent_moment()
        diagonal = np.outer(mean.diagonal(), mean.diagonal())
        return ((excess_df + 2.0) * mean * mean + excess_df * diagonal) / (
            (excess_df + 1.0) * (excess_df - 2.0)
        )

    @property
    def sd(self) -> FloatArray:
        return np.sqrt(self.variance)

    @property
    def mode(self) -> FloatArray:
        return self.psi / (self.nu + self.size + 1.0 if self.proper else nan)

    def _log_normaliser(self) -> float:
        gammas = sum(log_gamma(0.5 * (self.nu - i)) + 0.5 * i * log(pi) for i in range(self.size))
        return float(gammas) - 0.5 * self.nu * self._log_half_psi()

    def _log_half_psi(self) -> float:
        return self.factor.log_determinant(1, self.factor.size) - self.size * log(2.0)

    def mean_log_determinant(self) -> float:
        return self._log_half_psi() - float(sum(digamma(0.5 * (self.nu - i)) for i in range(self.size)))

    @property
    def entropy(self) -> float:
        if not self.proper:
            return nan
        power = 0.5 * (self.nu + self.size + 1.0)
        return self._log_normaliser() + power * self.mean_log_determinant() + 0.5 * self.nu * self.size

    def log_density(self, x: Any) -> float:
        if not self.proper:
            return nan
        normal = make_multivariate_normal(np.zeros(self.size), x)
        if not normal.proper:
            return -inf
        trace = sum(
            normal.squared_mahalanobis_distance(row)
            for row in self.factor.compute_cholesky(1, self.factor.size)
        )
        return -self._log_normaliser() - 0.5 * (
            (self.nu + self.size + 1.0) * normal.log_determinant() + trace
        )

    def log_tails(self, x: Any) -> Any:
        raise UsageError("tails and quantiles are undefined for a covariance matrix; use sample()")

    def quantile(self, p: float) -> Any:
        return self.log_tails(p)

    def draw_roots(self, size: int, rng: np.random.Generator) -> FloatArray:
        """Matrices R such that R'R is a draw, by Bartlett's decomposition."""
        lower, diagonal = np.tril(rng.standard_normal((size, self.size, self.size))), np.arange(self.size)
        lower[:, diagonal, diagonal] = np.sqrt(rng.chisquare(self.nu - diagonal, (size, self.size)))
        return np.linalg.solve(lower, self.factor.compute_cholesky(1, self.factor.size)).astype(np.float64)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        roots = self.draw_roots(size, rng)
        return roots.mT @ roots

    def as_scipy(self, stats: Any) -> Any:
        return stats.invwishart(self.nu, self.psi)


class NormalInverseWishart(SequentialRegressionPosterior):
    """covariance ~ InverseWishart(nu, psi), and mean ~ Normal(mu, covariance / kappa) given that.

    `psi_root`, the upper Cholesky factor of `psi`, retains the precision that `psi` loses when components are
    nearly collinear.
    """

    family: ClassVar[str] = "normal-inverse-wishart"

    @property
    def first_response_column(self) -> int:
        return 1

    @property
    def mu(self) -> FloatArray:
        return self.factor.get_means()

    @property
    def kappa(self) -> float:
        return self.factor.weight

    @property
    def nu(self) -> float:
        return 2.0 * self.alpha

    @property
    def psi(self) -> FloatArray:
        return self.factor.compute_gram_matrix(1, self.factor.size)

    @property
    def psi_root(self) -> FloatArray:
        size = self.factor.size
        return (
            self.factor.compute_cholesky(1, size)
            if self.factor.rank == size
            else np.full((size - 1, size - 1), nan)
        )

    @property
    def param_names(self) -> tuple[str, ...]:
        return "mu", "kappa", "nu", "psi", "psi_root"

    @property
    def param_values(self) -> tuple[Any, ...]:
        return self.mu, self.kappa, self.nu, self.psi, self.psi_root

    def get_noisy_mean(self, noise: float) -> MultivariateT:
        """The distribution of the mean plus an error with `noise` times the covariance."""
        df, kappa = self.nu - (self.factor.size - 2), self.kappa
        return MultivariateT(df, self.factor, (noise + 1.0 / kappa) / df if df > 0.0 and kappa > 0.0 else nan)

    @property
    def main(self) -> MultivariateT:
        return self.get_noisy_mean(0.0)

    @property
    def _covariance_marginal(self) -> InverseWishart:
        return InverseWishart(self.nu, self.factor)

    @property
    def marginals(self) -> dict[str, Distribution]:
        named = {f"mean_{number}": part for number, part in enumerate(self.main.components, 1)}
        return {"mean": self.main, "covariance": self._covariance_marginal, **named}

    @property
    def joint_mode(self) -> dict[str, Any]:
        return {
            "mean": self.mode,
            "covariance": self.psi / (self.nu + self.factor.size + 1.0 if self.proper else nan),
        }

    @property
    def joint_entropy(self) -> float:
        if not self.proper:
            return nan
        covariance_term, per_component = (
            self._covariance_marginal,
            HALF_LOG_2PI + 0.5 * (1.0 - log(self.kappa)),
        )
        return (
            covariance_term.entropy
            + covariance_term.size * per_component
            + 0.5 * covariance_term.mean_log_determinant()
        )

    def joint_log_density(self, mean: Any, covariance: Any) -> float:
        covariance_term = self._covariance_marginal.log_density(covariance)
        if not covariance_term > -inf:
            return covariance_term
        return covariance_term + make_multivariate_normal(
            self.mu, np.divide(covariance, self.kappa)
        ).log_density(mean)

    def joint_draw(self, size: int, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        roots = self._covariance_marginal.draw_roots(size, rng)
        noise = np.einsum("si,sij->sj", rng.standard_normal(roots.shape[:2]), roots)
        return {"mean": self.mu + noise / np.sqrt(self.kappa), "covariance": roots.mT @ roots}

    def explain_impropriety(self) -> str:
        rank = self.factor.rank
        if rank == self.factor.size or self.kappa < self.factor.size:
            return "there are too few events"
        return f"component {rank} is constant, or collinear with the components before it"
