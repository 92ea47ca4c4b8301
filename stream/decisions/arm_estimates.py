"""One arm's estimate of the compared quantity, as confidence bounds at any z-score.

Bounds for counts and ranks invert the signed root of the likelihood ratio statistic. Unlike a normal
approximation, that remains accurate for counts near zero.
"""

from math import inf, log, sqrt

import numpy as np
from scipy.special import expit, kl_div, ndtr

from stream.core.distribution import Distribution
from stream.core.frozen import Frozen
from stream.decisions.lognormal_approximation import MATCHED_Z_SCORE, match_quantiles
from stream.decisions.quantile_sketch import Array, QuantileSketch
from stream.distributions import Beta, Gamma, StudentT

GRID = np.sinh(np.linspace(-5.5, 5.5, 513))
"""Where the likelihood ratio is evaluated before it is inverted by interpolation, in standard errors."""


class ArmEstimate(Frozen):
    """The base of the estimates.

    Attributes:
        sample_size: The number of independent observations behind the estimate.
    """

    sample_size: float

    @property
    def degrees_of_freedom(self) -> float:
        """Those of the variance estimate, or infinity if the variance is not estimated."""
        return inf

    @property
    def density(self) -> float:
        """The fraction of the observations that are nonzero, or for flags that have the rarer outcome."""
        return 1.0

    @property
    def posterior(self) -> Distribution:
        """The distribution of the quantity under a non-informative prior."""
        raise NotImplementedError

    def get_bounds(self, z_scores: Array) -> Array:
        """Return the value that lies each of `z_scores` standard errors above the estimate."""
        raise NotImplementedError


class MeanEstimate(ArmEstimate):
    """A sample mean, or a ratio of two, with the `variance` of one observation."""

    mean: float
    variance: float
    nonzero_count: float

    @property
    def degrees_of_freedom(self) -> float:
        return self.sample_size - 1.0

    @property
    def density(self) -> float:
        return (self.nonzero_count + 1.0) / self.sample_size

    @property
    def squared_error(self) -> float:
        return self.variance / self.sample_size

    @property
    def posterior(self) -> Distribution:
        return StudentT(self.degrees_of_freedom, self.mean, sqrt(self.squared_error))

    def get_bounds(self, z_scores: Array) -> Array:
        return self.mean + sqrt(self.squared_error) * z_scores


class ProportionEstimate(ArmEstimate):
    """`successes` out of `sample_size` independent trials."""

    successes: float

    @property
    def density(self) -> float:
        return (min(self.successes, self.sample_size - self.successes) + 1.0) / self.sample_size

    @property
    def posterior(self) -> Distribution:
        return Beta(self.successes + 0.5, self.sample_size - self.successes + 0.5)

    def get_bounds(self, z_scores: Array) -> Array:
        trials, successes = self.sample_size, self.successes
        log_odds = _make_log_odds_grid(successes, trials - successes)
        probabilities = expit(log_odds)
        deviances = compute_binomial_deviance(successes, trials, probabilities)
        roots = np.copysign(np.sqrt(deviances), probabilities - successes / trials)
        return np.interp(z_scores, roots, probabilities, left=0.0, right=1.0)


class RateEstimate(ArmEstimate):
    """A Poisson `count` in a total `exposure`. Its sample size is the count, which does not depend on units."""

    count: float
    exposure: float

    @property
    def posterior(self) -> Distribution:
        return Gamma(self.count + 0.5, self.exposure)

    def get_bounds(self, z_scores: Array) -> Array:
        means = (self.count + 0.5) * np.exp(GRID / sqrt(self.count + 0.5))
        roots = np.copysign(np.sqrt(2.0 * kl_div(self.count, means).clip(0.0)), means - self.count)
        return np.interp(z_scores, roots, means, left=0.0, right=inf) / self.exposure


class QuantileEstimate(ArmEstimate):
    """A sample quantile. The number of values below the true one is binomial, whatever their distribution."""

    probability: float
    sketch: QuantileSketch

    @property
    def posterior(self) -> Distribution:
        return match_quantiles(*self.get_bounds(np.array([-MATCHED_Z_SCORE, 0.0, MATCHED_Z_SCORE])).tolist())

    def get_bounds(self, z_scores: Array) -> Array:
        count, expected_rank = self.sample_size, self.sample_size * self.probability
        ranks = count * expit(_make_log_odds_grid(expected_rank, count - expected_rank))
        deviances = compute_binomial_deviance(ranks, count, self.probability)
        roots = np.copysign(np.sqrt(deviances), ranks - expected_rank)
        bounds = np.where(
            z_scores == 0.0, expected_rank, np.interp(z_scores, roots, ranks, left=0.0, right=inf)
        )
        return np.where(
            z_scores > 0.0, self.sketch.get_upper_bounds(bounds), self.sketch.get_lower_bounds(bounds)
        )


class PosteriorEstimate(ArmEstimate):
    """The quantiles of a `distribution` that a model gives under its non-informative prior."""

    distribution: Distribution
    estimates_variance: bool

    @property
    def degrees_of_freedom(self) -> float:
        return self.sample_size - 1.0 if self.estimates_variance else inf

    @property
    def posterior(self) -> Distribution:
        return self.distribution

    def get_bounds(self, z_scores: Array) -> Array:
        tails = ndtr(-np.abs(z_scores)).tolist()
        pairs = zip(tails, (z_scores > 0.0).tolist(), strict=True)
        return np.array([self.distribution.bounds(tail)[is_upper] for tail, is_upper in pairs])


def compute_binomial_deviance(successes: Array | float, trials: float, probability: Array | float) -> Array:
    """Return twice the log likelihood ratio of the observed proportion to `probability`."""
    divergence = kl_div(successes, trials * probability) + kl_div(
        trials - successes, trials * (1.0 - probability)
    )
    return np.asarray(2.0 * np.clip(divergence, 0.0, 1e300))


def _make_log_odds_grid(successes: float, failures: float) -> Array:
    successes, failures = successes + 0.5, failures + 0.5
    return log(successes / failures) + sqrt(1.0 / successes + 1.0 / failures) * GRID
