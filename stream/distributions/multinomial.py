"""Distributions of counts by category."""

from math import fsum, inf, log, log1p, nan, sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.event import is_count
from stream.distributions.beta_binomial import BetaBinomial
from stream.distributions.binomial import Binomial
from stream.distributions.continuous import MIN_SHAPE
from stream.distributions.dirichlet import Dirichlet, sum_sequentially
from stream.distributions.numerics import beta_log_term, log_or_minus_inf
from stream.distributions.numerics.ranked_counts import ranked_log_tails
from stream.distributions.numerics.summation import build_summation_rule
from stream.distributions.numerics.vector_ops import FrozenVector, as_array, copy_mutable
from stream.distributions.poisson import Poisson
from stream.distributions.vector import FloatArray, VectorDistribution


class CountVectorDistribution(VectorDistribution):
    """Counts by category, represented as independent counts conditioned on their sum, `trials`."""

    discrete: ClassVar[bool] = True

    trials: float

    def component_log_mass(self, index: int, count: float) -> float:
        """The log mass of one of the independent counts."""
        raise NotImplementedError

    def compute_log_mass_ratios(self, index: int) -> list[float]:
        """The differences of successive `component_log_mass` values, from a count of 0 up to `trials`."""
        raise NotImplementedError

    def component_sd(self, index: int) -> float:
        """The sd of one of the independent counts."""
        raise NotImplementedError

    def total_log_mass(self) -> float:
        """The log probability that the independent counts add up to `trials`."""
        raise NotImplementedError

    def log_density(self, x: Any) -> float:
        if not self.proper:
            return nan
        counts, total = copy_mutable(self.validate_point(x)), 0.0
        if sum_sequentially(counts) != self.trials:
            return -inf
        for index, count in enumerate(counts):
            if not is_count(count):
                return -inf
            if self.trials > 0.0:
                total += self.component_log_mass(index, count)
        return min(0.0, total - self.total_log_mass()) if self.trials > 0.0 else 0.0

    def log_tails(self, x: Any) -> tuple[float, float]:
        """Exact for up to 20,000 possible outcomes, and a saddlepoint approximation for more."""
        log_mass = self.log_density(x)
        if not log_mass > -inf:
            return 0.0 if log_mass == -inf else nan, log_mass
        if self.trials == 0.0:
            return 0.0, 0.0
        return ranked_log_tails(self, self.validate_point(x), log_mass)

    @property
    def mode(self) -> FloatArray:
        """Found by hill climbing from the mean, moving trials between categories in steps that halve."""
        if not self.proper or self.trials == 0.0:
            return self.mean
        counts, step = np.floor(self.mean), self.trials
        counts[np.argmax(self.mean)] += self.trials - counts.sum()
        while step >= 1.0:
            current = self._compute_log_masses(counts)
            gains, losses = (
                self._compute_log_masses(counts + step) - current,
                current - self._compute_log_masses(counts - step),
            )
            recipients, donors = np.argsort(-gains)[:2], np.argsort(losses)[:2]
            gain, i, j = max((gains[i] - losses[j], i, j) for i in recipients for j in donors if i != j)
            if gain > 1e-12:
                counts[i], counts[j] = counts[i] + step, counts[j] - step
            else:
                step //= 2.0
        corner = np.where(np.arange(self.size) == np.argmax(self.mean), self.trials, 0.0)
        return corner if self.log_density(corner) > self.log_density(counts) else counts

    def _compute_log_masses(self, counts: FloatArray) -> FloatArray:
        return np.array(
            [self.component_log_mass(i, x) if x >= 0.0 else -inf for i, x in enumerate(counts.tolist())]
        )

    @property
    def entropy(self) -> float:
        if not self.proper:
            return nan
        if self.trials == 0.0:
            return 0.0
        return self.total_log_mass() - fsum(
            map(self._compute_expected_log_mass, range(self.size), self.components, strict=True)
        )

    def _compute_expected_log_mass(self, index: int, marginal: Any) -> float:
        # The mass is smooth between these edges: powers of two from each end, and steps of one sd.
        powers_of_two, sd_steps = 2.0 ** np.arange(54), marginal.mean + marginal.sd * np.arange(-12, 13)
        edges = np.concatenate([[0.0], powers_of_two, self.trials - powers_of_two, np.floor(sd_steps), [inf]])
        counts, weights = build_summation_rule(np.unique(edges.clip(0.0, self.trials + 1.0)))
        masses = weights * np.exp([marginal.log_density(count) for count in counts.tolist()])
        return fsum(
            mass * self.component_log_mass(index, x)
            for x, mass in zip(counts.tolist(), masses, strict=True)
            if mass
        )


class DirichletMultinomial(CountVectorDistribution):
    """The counts in `trials` that share one set of probabilities, drawn from Dirichlet(alpha)."""

    family: ClassVar[str] = "dirichlet-multinomial"

    alpha: FrozenVector
    total: float
    """The sum of `alpha`."""

    @property
    def size(self) -> int:
        return len(self.alpha)

    @property
    def param_names(self) -> tuple[str, ...]:
        return "trials", "alpha"

    @property
    def param_values(self) -> tuple[Any, ...]:
        return self.trials, as_array(self.alpha).copy()

    @property
    def proper(self) -> bool:
        return Dirichlet(self.alpha).proper and self.total > MIN_SHAPE and is_count(self.trials)

    @property
    def components(self) -> list[Any]:
        return [BetaBinomial(self.trials, part.alpha, part.beta) for part in Dirichlet(self.alpha).components]

    def component_log_mass(self, index: int, count: float) -> float:
        return self._negative_binomial(self.alpha[index], count)

    def compute_log_mass_ratios(self, index: int) -> list[float]:
        alpha, log_probability = self.alpha[index], -log1p(self.total / self.trials)
        return [log((alpha + count) / (count + 1.0)) + log_probability for count in range(int(self.trials))]

    def component_sd(self, index: int) -> float:
        odds = self.trials / self.total
        return sqrt(self.alpha[index] * odds * (1.0 + odds))

    def total_log_mass(self) -> float:
        return self._negative_binomial(self.total, self.trials)

    def _negative_binomial(self, size: float, count: float) -> float:
        if count == 0.0:
            return -size * log1p(self.trials / self.total)
        combined = self.total + self.trials
        return beta_log_term(size, count, self.total / combined, self.trials / combined) - log(count)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.multinomial(int(self.trials), rng.dirichlet(self.alpha, size)).astype(np.float64)

    def as_scipy(self, stats: Any) -> Any:
        return stats.dirichlet_multinomial(self.alpha, int(self.trials))


class Multinomial(CountVectorDistribution):
    """The counts in `trials` with known `probabilities`."""

    family: ClassVar[str] = "multinomial"

    probabilities: FrozenVector

    @property
    def size(self) -> int:
        return len(self.probabilities)

    @property
    def proper(self) -> bool:
        probabilities = self.probabilities
        return is_count(self.trials) and abs(fsum(probabilities) - 1.0) <= 1e-9 and min(probabilities) >= 0.0

    @property
    def components(self) -> list[Any]:
        return [Binomial(self.trials, p) for p in self.probabilities]

    def component_log_mass(self, index: int, count: float) -> float:
        return Poisson(self.trials * self.probabilities[index]).log_density(count)

    def compute_log_mass_ratios(self, index: int) -> list[float]:
        log_mean = log_or_minus_inf(self.trials * self.probabilities[index])
        return [log_mean - log(count + 1.0) for count in range(int(self.trials))]

    def component_sd(self, index: int) -> float:
        return sqrt(self.trials * self.probabilities[index])

    def total_log_mass(self) -> float:
        return Poisson(self.trials).log_density(self.trials)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.multinomial(int(self.trials), self.probabilities, size).astype(np.float64)

    def as_scipy(self, stats: Any) -> Any:
        return stats.multinomial(int(self.trials), self.probabilities)
