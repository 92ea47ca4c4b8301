"""The multivariate t and normal distributions, computed from a triangular factor."""

from math import inf, log, log1p, nan, sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.distributions.normal import Normal
from stream.distributions.numerics import (
    HALF_LOG_2PI,
    beta_log_tails,
    digamma,
    gamma_log_tails,
    log_gamma_ratio,
)
from stream.distributions.numerics.gram import factorize_matrix
from stream.distributions.numerics.triangular import (
    TriangularFactor,
    fill_column_squares,
    get_triangle_size,
    make_zero_entries,
)
from stream.distributions.numerics.vector_ops import as_array, pad_vector, zeros
from stream.distributions.student_t import StudentT
from stream.distributions.vector import FloatArray, VectorDistribution


class MultivariateT(VectorDistribution):
    """Centred on the factor's means. The shape matrix is `shape_multiplier` times its centred sums of products."""

    family: ClassVar[str] = "multivariate-t"

    df: float
    factor: TriangularFactor
    shape_multiplier: float

    # Methods that `CoefficientT` overrides.

    @property
    def loc(self) -> FloatArray:
        return self.factor.get_means()

    def compute_scales(self) -> FloatArray:
        size, squares = self.size, zeros(self.size)
        for i in range(1, size + 1):
            row, pivot = self.factor.get_row(i), self.factor.get_pivot(i)
            for k in range(i, size + 1):
                squares[k - 1] += pivot * row[k] * row[k]
        return np.array([sqrt(self.shape_multiplier) * sqrt(square) for square in squares])

    def compute_shape_matrix(self) -> FloatArray:
        return self.shape_multiplier * self.factor.compute_gram_matrix(1, self.size + 1)

    def compute_shape_root(self) -> FloatArray:
        """R such that R'R is the shape matrix."""
        return sqrt(self.shape_multiplier) * self.factor.compute_cholesky(1, self.size + 1)

    def log_determinant(self) -> float:
        """The log determinant of the shape matrix."""
        return self.size * log(self.shape_multiplier) + self.factor.log_determinant(1, self.size + 1)

    def squared_mahalanobis_distance(self, x: FloatArray) -> float:
        """The squared Mahalanobis distance from the centre."""
        row, total = pad_vector(1.0, x, 0.0), 0.0
        self.factor.reduce_row(row)
        for i in range(1, self.size + 1):
            total += row[i] / self.factor.get_pivot(i) * row[i]
        return total / self.shape_multiplier

    # Derived methods.

    @property
    def size(self) -> int:
        return self.factor.size - 1

    @property
    def proper(self) -> bool:
        return self.df > 0.0 and 0.0 < self.shape_multiplier < inf and self.factor.rank == self.factor.size

    @property
    def scale(self) -> FloatArray:
        """Each component's scale. Under the default priors these are the classical standard errors."""
        return self.compute_scales() if self.proper else np.full(self.size, nan)

    @property
    def shape(self) -> FloatArray:
        return self.compute_shape_matrix() if self.proper else np.full((self.size, self.size), nan)

    @property
    def covariance(self) -> FloatArray:
        return self.shape * StudentT(self.df, 0.0, 1.0).variance

    @property
    def param_names(self) -> tuple[str, ...]:
        return "df", "loc", "shape"

    @property
    def param_values(self) -> tuple[Any, ...]:
        return self.df, self.loc, self.shape

    @property
    def components(self) -> list[Any]:
        loc, scale = self.loc, self.scale
        return [StudentT(self.df, float(loc[i]), float(scale[i])) for i in range(self.size)]

    @property
    def mean(self) -> FloatArray:
        return self.mode if self.df > 1.0 else np.full(self.size, nan)

    @property
    def sd(self) -> FloatArray:
        return self.scale * StudentT(self.df, 0.0, 1.0).sd

    @property
    def mode(self) -> FloatArray:
        return self.loc if self.proper else np.full(self.size, nan)

    def bounds(self, tail: float) -> tuple[FloatArray, FloatArray]:
        loc, offset = self.loc, self.scale * StudentT(self.df, 0.0, 1.0).bounds(tail)[0]
        return loc + offset, loc - offset

    @property
    def entropy(self) -> float:
        if not self.proper:
            return nan
        half, combined_half = 0.5 * self.df, 0.5 * (self.df + self.size)
        return combined_half * float(digamma(combined_half) - digamma(half)) - self.log_density(self.loc)

    def log_density(self, x: Any) -> float:
        if not self.proper:
            return nan
        df, half = self.df, 0.5 * self.size
        log_peak = log_gamma_ratio(0.5 * df, half) - half * log(0.5 * df) - self.size * HALF_LOG_2PI
        return (
            log_peak
            - 0.5 * self.log_determinant()
            - (0.5 * df + half) * log1p(self.squared_mahalanobis_distance(self.validate_point(x)) / df)
        )

    def log_tails(self, x: Any) -> tuple[float, float]:
        """The probability nearer the centre than `x`, and farther from it, where the density is lower."""
        if not self.proper:
            return nan, nan
        df, distance = self.df, min(self.squared_mahalanobis_distance(self.validate_point(x)), 1e300)
        return beta_log_tails(0.5 * self.size, 0.5 * df, distance / (distance + df), df / (distance + df))

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        multipliers = np.sqrt(self.df / rng.chisquare(self.df, (size, 1)))
        return self.loc + multipliers * self.draw_normal_noise(size, rng)

    def normal_log_density(self, x: Any) -> float:
        """The log density of the normal with this centre whose covariance is the shape matrix."""
        return -self.size * HALF_LOG_2PI - 0.5 * (
            self.log_determinant() + self.squared_mahalanobis_distance(self.validate_point(x))
        )

    def draw_normal_noise(self, size: int, rng: np.random.Generator) -> FloatArray:
        """Centred normal draws whose covariance is the shape matrix."""
        return rng.standard_normal((size, self.size)) @ self.compute_shape_root()

    def as_scipy(self, stats: Any) -> Any:
        return stats.multivariate_t(self.loc, self.shape, self.df)


class CoefficientT(MultivariateT):
    """Centred on the fit of the factor's last column. The shape is `shape_multiplier` over the others' products."""

    @property
    def loc(self) -> FloatArray:
        return self.factor.solve_coefficients() if self.factor.rank >= self.size else np.full(self.size, nan)

    def compute_scales(self) -> FloatArray:
        scales = np.empty(self.size)
        for i in range(self.size):
            row, total = self.factor.compute_inverse_row(i), 0.0
            for k in range(i, self.size):
                total += row[k] / self.factor.get_pivot(k) * row[k]
            scales[i] = sqrt(self.shape_multiplier) * sqrt(total)
        return scales

    def compute_shape_matrix(self) -> FloatArray:
        root = self.compute_shape_root()
        return root.T @ root

    def compute_shape_root(self) -> FloatArray:
        root = np.zeros((self.size, self.size))
        for i in range(self.size):
            row = self.factor.compute_inverse_row(i)
            for k in range(i, self.size):
                root[k, i] = row[k] * sqrt(self.shape_multiplier / self.factor.get_pivot(k))
        return root

    def log_determinant(self) -> float:
        return self.size * log(self.shape_multiplier) - self.factor.log_determinant(0, self.size)

    def squared_mahalanobis_distance(self, x: FloatArray) -> float:
        difference, total = x - self.loc, 0.0
        for i in range(self.size):
            row, projection = self.factor.get_row(i), 0.0
            for k in range(i, self.size):
                projection += row[k] * float(difference[k])
            total += self.factor.get_pivot(i) * projection * projection
        return total / self.shape_multiplier


class MultivariateNormal(MultivariateT):
    """The limit in which `df` is infinite."""

    family: ClassVar[str] = "multivariate-normal"

    @property
    def param_names(self) -> tuple[str, ...]:
        return "mean", "covariance"

    @property
    def param_values(self) -> tuple[Any, ...]:
        return self.loc, self.shape

    @property
    def covariance(self) -> FloatArray:
        return self.shape

    @property
    def components(self) -> list[Any]:
        return [Normal(*pair) for pair in zip(self.loc.tolist(), self.scale.tolist(), strict=True)]

    @property
    def sd(self) -> FloatArray:
        return self.scale

    def bounds(self, tail: float) -> tuple[FloatArray, FloatArray]:
        return VectorDistribution.bounds(self, tail)

    @property
    def entropy(self) -> float:
        return 0.5 * self.size - self.log_density(self.loc)

    def log_density(self, x: Any) -> float:
        return self.normal_log_density(x) if self.proper else nan

    def log_tails(self, x: Any) -> tuple[float, float]:
        return (
            gamma_log_tails(0.5 * self.size, 0.5 * self.squared_mahalanobis_distance(self.validate_point(x)))
            if self.proper
            else (nan, nan)
        )

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.loc + self.draw_normal_noise(size, rng)

    def as_scipy(self, stats: Any) -> Any:
        return stats.multivariate_normal(self.loc, self.shape)


def make_multivariate_normal(mean: Any, covariance: Any) -> MultivariateNormal:
    """The result is improper unless `covariance` is positive definite."""
    size = len(as_array(mean))
    packed = np.zeros((size + 1, size + 1))
    packed[0] = 1.0, *as_array(mean)
    block = factorize_matrix(as_array(covariance).reshape(size, size))
    if block is not None:
        packed[1:, 1:] = block
    rank = size + 1 if np.all(packed.diagonal() > 0.0) else 0
    entries = make_zero_entries(size + 1)
    entries[: get_triangle_size(size + 1)] = packed[np.triu_indices(size + 1)].tolist()
    return MultivariateNormal(
        inf, TriangularFactor(size + 1, rank, False, tuple(fill_column_squares(entries, size + 1))), 1.0
    )
