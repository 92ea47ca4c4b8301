"""One component of the predictive. The four distributions are one class, so that they share compiled code."""

from math import erfc, expm1, inf, log, nan, sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution, LocalExpansion
from stream.distributions.beta_binomial import BetaBinomial
from stream.distributions.mixture import MIN_LINEAR_PROBABILITY
from stream.distributions.negative_binomial import NegativeBinomial
from stream.distributions.normal import Normal
from stream.distributions.numerics import (
    HALF_LOG_2PI,
    exp_or_inf,
    log_complement,
    ndtri,
    normal_log_tails,
    student_log_tails,
)
from stream.updaters.auto.student import NORMAL_DF, get_t_log_density, get_t_quantile, get_t_tail

STUDENT_T, LOG_NORMAL, NEGATIVE_BINOMIAL, BETA_BINOMIAL = range(4)

MIN_ROUNDING_WIDTH = 1e-4
"""Across fewer standard units a density is effectively flat, and a difference of tails loses precision."""

MAX_BOUND_DISTANCE, MAX_NORMAL_BOUND_DISTANCE = 100.0, 9.0
"""A bound that is more standard units away is ignored in the moments."""


class NoiseComponent(Distribution):
    """A Student t, log-normal, negative binomial or beta-binomial distribution.

    | `kind` | `loc` | `scale` | `shape` |
    |---|---|---|---|
    | STUDENT_T | location | scale | degrees of freedom, above 2 |
    | LOG_NORMAL | mean of the logarithm | sd of the logarithm | |
    | NEGATIVE_BINOMIAL | | odds | size |
    | BETA_BINOMIAL | trials | beta | alpha |

    If `is_count`, a t or log-normal value is rounded to the nearest count from 0 up, so that its masses can be
    compared with those of the other two. The moments then allow for the floor at 0, but not for the rounding.
    """

    family: ClassVar[str] = "noise-component"

    kind: int
    is_count: bool
    loc: float
    scale: float
    shape: float

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.is_count

    @property
    def proper(self) -> bool:
        return 0.0 < self.scale < inf and abs(self.loc) < inf

    @property
    def mean(self) -> float:
        return self.get_clipped_moments(0.0 if self.is_count else -inf, inf)[0]

    @property
    def variance(self) -> float:
        return self.get_clipped_moments(0.0 if self.is_count else -inf, inf)[1]

    def get_clipped_moments(self, lower: float, upper: float) -> tuple[float, float]:
        """Return the mean and variance, with a t clipped to [lower, upper]."""
        loc, scale, shape = self.loc, self.scale, self.shape
        if not self.proper:
            return nan, nan
        if self.kind == STUDENT_T:
            mean, variance = _get_clipped_t_moments(shape, (lower - loc) / scale, (upper - loc) / scale)
            return min(max(loc + scale * mean, lower), upper), scale * scale * variance
        if self.kind == LOG_NORMAL:
            mean = exp_or_inf(loc + 0.5 * scale * scale)
            return mean, mean * mean * expm1(min(scale * scale, 700.0))
        if self.kind == NEGATIVE_BINOMIAL:
            return shape * scale, shape * scale * (1.0 + scale)
        return BetaBinomial(loc, shape, scale).mean, BetaBinomial(loc, shape, scale).variance

    @property
    def mode(self) -> float:
        if self.kind == BETA_BINOMIAL:
            return BetaBinomial(self.loc, self.shape, self.scale).mode
        if self.kind == NEGATIVE_BINOMIAL:
            return NegativeBinomial(self.shape, self.scale).mode
        return self._round_value(
            self.loc if self.kind == STUDENT_T else exp_or_inf(self.loc - self.scale * self.scale)
        )

    def expand_at(self, x: float) -> LocalExpansion:
        if not self.proper:
            return LocalExpansion(nan, nan, nan)
        if self.kind == NEGATIVE_BINOMIAL:
            return NegativeBinomial(self.shape, self.scale).expand_at(x)
        if self.kind == BETA_BINOMIAL:
            return BetaBinomial(self.loc, self.shape, self.scale).expand_at(x)
        if not self.is_count:
            return self._expand_density_at(x)
        # The edges of the count x, or twice the edge between the counts on either side of it.
        below, not_below = self._get_tails(self._standardize(-(-x // 1.0) - 0.5)) if x > 0.0 else (0.0, 1.0)
        not_above, above = self._get_tails(self._standardize(x // 1.0 + 0.5)) if x >= 0.0 else (0.0, 1.0)
        return LocalExpansion(below, above, max(not_above - below if below < 0.5 else not_below - above, 0.0))

    def _expand_density_at(self, x: float) -> LocalExpansion:
        if self.kind == STUDENT_T:
            df, t = self.shape, (x - self.loc) / self.scale
            tail, density = get_t_tail(df, t)
            below, above = (tail, 1.0 - tail) if t < 0.0 else (1.0 - tail, tail)
            share = 1.0 / (df + t * t)
            curvature = -(df + 1.0) * share
            return LocalExpansion(
                below, above, density, self.scale, curvature * t, curvature, 2.0 * t * share, share
            )
        if x <= 0.0:
            return LocalExpansion(0.0, 1.0, 0.0)
        logs = Normal(self.loc, self.scale).expand_at(log(x))
        # In units of x, the slope is (a - precision log(1 + u)) / (1 + u), and log(1 + u) is near u / (1 + u / 2).
        a, precision = logs.slope / self.scale - 1.0, 1.0 / self.scale / self.scale
        density = logs.density / self.scale
        return LocalExpansion(
            logs.below, logs.above, density, x, a, 0.5 * a - precision, 1.5, 0.5, precision / 12.0
        )

    def log_density(self, x: float) -> float:
        return self.estimate_log_density(x, MIN_ROUNDING_WIDTH)

    def estimate_log_density(self, x: float, min_rounding_width: float) -> float:
        """Return the log density. It stands in for the mass of a count of under `min_rounding_width` standard units."""
        if not self.proper:
            return nan
        if self.kind == NEGATIVE_BINOMIAL:
            return NegativeBinomial(self.shape, self.scale).log_density(x)
        if self.kind == BETA_BINOMIAL:
            return BetaBinomial(self.loc, self.shape, self.scale).log_density(x)
        if self.is_count:
            if x < 0.0 or x % 1.0 != 0.0:
                return -inf
            low, high = self._standardize(x - 0.5) if x > 0.0 else -inf, self._standardize(x + 0.5)
            if high - low > min_rounding_width:
                return self._get_log_mass_between(low, high)
        z = self._standardize(x)
        if self.kind == STUDENT_T:
            return get_t_log_density(self.shape, z) - log(self.scale)
        return -0.5 * z * z - HALF_LOG_2PI - log(self.scale) - log(x) if x > 0.0 else -inf

    def log_tails(self, x: float) -> tuple[float, float]:
        if not self.proper or x != x:
            return nan, nan
        if self.kind == NEGATIVE_BINOMIAL:
            return NegativeBinomial(self.shape, self.scale).log_tails(x)
        if self.kind == BETA_BINOMIAL:
            return BetaBinomial(self.loc, self.shape, self.scale).log_tails(x)
        if not self.is_count or abs(x) == inf:
            return self._get_log_tails(self._standardize(x))
        lower = self._get_log_tails(self._standardize(x // 1.0 + 0.5))[0] if x >= 0.0 else -inf
        upper = self._get_log_tails(self._standardize(-(-x // 1.0) - 0.5))[1] if x > 0.0 else 0.0
        return lower, upper

    def quantile(self, p: float) -> float:
        if not (self.proper and 0.0 <= p <= 1.0):
            return nan
        if self.kind == NEGATIVE_BINOMIAL:
            return NegativeBinomial(self.shape, self.scale).quantile(p)
        if self.kind == BETA_BINOMIAL:
            return BetaBinomial(self.loc, self.shape, self.scale).quantile(p)
        if self.kind == STUDENT_T:
            return self._round_value(self.loc + self.scale * get_t_quantile(self.shape, p))
        return self._round_value(exp_or_inf(self.loc + self.scale * ndtri(p)))

    def bounds(self, tail: float) -> tuple[float, float]:
        if self.kind == NEGATIVE_BINOMIAL:
            return NegativeBinomial(self.shape, self.scale).bounds(tail)
        if self.kind == BETA_BINOMIAL:
            return BetaBinomial(self.loc, self.shape, self.scale).bounds(tail)
        if self.kind == STUDENT_T:
            radius = -self.scale * get_t_quantile(self.shape, tail) if self.proper else nan
            return self._round_value(self.loc - radius), self._round_value(self.loc + radius)
        radius = -self.scale * ndtri(tail)
        return self._round_value(exp_or_inf(self.loc - radius)), self._round_value(
            exp_or_inf(self.loc + radius)
        )

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        if self.kind == NEGATIVE_BINOMIAL:
            return NegativeBinomial(self.shape, self.scale).draw(size, rng)
        if self.kind == BETA_BINOMIAL:
            return BetaBinomial(self.loc, self.shape, self.scale).draw(size, rng)
        if self.kind == STUDENT_T:
            values = self.loc + self.scale * rng.standard_t(self.shape, size)
        else:
            values = rng.lognormal(self.loc, self.scale, size)
        return np.maximum(np.round(values), 0.0) if self.is_count else values

    def _round_value(self, x: float) -> float:
        if not (self.is_count and x < inf):
            return x
        return -((0.5 - x) // 1.0) if x > 0.5 else 0.0

    def _standardize(self, x: float) -> float:
        if self.kind == STUDENT_T:
            return (x - self.loc) / self.scale
        return (log(x) - self.loc) / self.scale if x > 0.0 else -inf

    def _get_log_tails(self, z: float) -> tuple[float, float]:
        if abs(z) == inf:
            return (0.0, -inf) if z > 0.0 else (-inf, 0.0)
        return student_log_tails(self.shape, z) if self.kind == STUDENT_T else normal_log_tails(z)

    def _get_tails(self, z: float) -> tuple[float, float]:
        """Return the probabilities below and above the standardized value `z`."""
        tail = get_t_tail(self.shape, z)[0] if self.kind == STUDENT_T else 0.5 * erfc(abs(z) * sqrt(0.5))
        return (tail, 1.0 - tail) if z < 0.0 else (1.0 - tail, tail)

    def _get_log_mass_between(self, low: float, high: float) -> float:
        if low > 0.0:  # both shapes are symmetric, and a lower tail keeps its precision
            low, high = -high, -low
        mass = self._get_tails(high)[0] - self._get_tails(low)[0]
        if mass > MIN_LINEAR_PROBABILITY:
            return log(mass)
        outer, inner = self._get_log_tails(high)[0], self._get_log_tails(low)[0]
        return outer + log_complement(inner - outer) if inner < outer else -inf


def make_improper_component(is_count: bool) -> NoiseComponent:
    return NoiseComponent(STUDENT_T, is_count, nan, nan, nan)


def _get_clipped_t_moments(df: float, lower: float, upper: float) -> tuple[float, float]:
    """Return the mean and variance of a standard t that is clipped to [lower, upper]."""
    if lower > MAX_BOUND_DISTANCE or upper < -MAX_BOUND_DISTANCE:
        return 0.0, 0.0  # the caller clips the mean
    mean, square = 0.0, df / (df - 2.0)
    max_distance = MAX_NORMAL_BOUND_DISTANCE if df == NORMAL_DF else MAX_BOUND_DISTANCE
    for side, bound in ((1.0, lower), (-1.0, -upper)):
        if bound > -max_distance:
            tail, density = get_t_tail(df, bound)
            below = tail if bound < 0.0 else 1.0 - tail
            partial_mean = (df + bound * bound) / (df - 1.0) * density
            mean += side * (bound * below + partial_mean)
            square += bound * bound * below + ((df - 1.0) * bound * partial_mean - df * below) / (df - 2.0)
    return mean, max(square - mean * mean, 0.0)
