"""The posterior and the predictive that `auto` publishes."""

from collections.abc import Callable, Iterable
from math import exp, inf, log, log1p, nan, sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.distributions.beta import Beta
from stream.distributions.gamma import Gamma
from stream.distributions.mixture import Mixture
from stream.distributions.numerics import log_complement
from stream.distributions.student_t import StudentT
lazy from stream.distributions.expectation import expectation

STUDENT_T, GAMMA, BETA = range(3)

MAX_SKEWED_SHAPE = 100.0
"""Once the mean is more than 10 sd from a bound, the posterior is a t."""

LOG_ESCAPE_PROBABILITY = log(1e-3)
"""Of the probability beyond a bound, the share that stays there, so that a first value beyond it has a score."""


class ExpectedValuePosterior(Distribution):
    """The posterior of the expected value, which is `level` + `deviation` + `seasonal`.

    It is a Student t. Near a bound it is the gamma or beta distribution of the same mean and variance.

    Attributes:
        kind: STUDENT_T, GAMMA or BETA.
        first: The t's location, the gamma's shape or the beta's alpha.
        second: The t's scale, the gamma's rate or the beta's beta.
        df: The degrees of freedom of the noise variance.
        lower: The least value of a quantile.
        upper: The greatest value of a quantile.
        level: The lasting part of the expected value.
        trend: The level's change per step.
        deviation: The autocorrelated part, which decays.
        seasonal: The sum of the cycles.
        noise_sd: The sd of a value around the expected value.
        step: The typical gap between events in seconds, or 1 without times.
    """

    family: ClassVar[str] = "expected-value"

    kind: int
    first: float
    second: float
    df: float
    lower: float
    upper: float
    level: float
    trend: float
    deviation: float
    seasonal: float
    noise_sd: float
    step: float

    @property
    def param_names(self) -> tuple[str, ...]:
        return ("level", "trend", "deviation", "seasonal", "noise_sd", "df", "step")

    @property
    def param_values(self) -> tuple[Any, ...]:
        return self.level, self.trend, self.deviation, self.seasonal, self.noise_sd, self.df, self.step

    @property
    def proper(self) -> bool:
        return 0.0 < self.second < inf and abs(self.first) < inf

    @property
    def mean(self) -> float:
        if not self.proper:
            return nan
        if self.kind == STUDENT_T:
            return self.first
        return self.first / (self.second if self.kind == GAMMA else self.first + self.second)

    @property
    def sd(self) -> float:
        if self.kind == GAMMA:
            return Gamma(self.first, self.second).sd
        if self.kind == BETA:
            return Beta(self.first, self.second).sd
        return StudentT(self.df, self.first, self.second).sd

    @property
    def variance(self) -> float:
        return self.sd * self.sd

    def log_tails(self, x: float) -> tuple[float, float]:
        if self.kind == GAMMA:
            return Gamma(self.first, self.second).log_tails(x)
        if self.kind == BETA:
            return Beta(self.first, self.second).log_tails(x)
        return StudentT(self.df, self.first, self.second).log_tails(x)

    def bounds(self, tail: float) -> tuple[float, float]:
        if self.kind == GAMMA:
            return Gamma(self.first, self.second).bounds(tail)
        if self.kind == BETA:
            return Beta(self.first, self.second).bounds(tail)
        low, high = StudentT(self.df, self.first, self.second).bounds(tail)
        return _clip(low, self.lower, self.upper), _clip(high, self.lower, self.upper)

    def quantile(self, p: float) -> float:
        low, high = self.bounds(min(p, 1.0 - p))
        return low if p < 0.5 else high

    def _to_standard_form(self) -> Distribution:
        if self.kind == STUDENT_T:
            return StudentT(self.df, self.first, self.second)
        return (Gamma if self.kind == GAMMA else Beta)(self.first, self.second)

    @property
    def mode(self) -> Any:
        return self._to_standard_form().mode

    @property
    def entropy(self) -> float:
        return self._to_standard_form().entropy

    def log_density(self, x: float) -> float:
        return self._to_standard_form().log_density(x)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return self._to_standard_form().draw(size, rng).clip(self.lower, self.upper)

    def as_scipy(self, stats: Any) -> Any:
        return self._to_standard_form().as_scipy(stats)


def match_moments(
    mean: float, variance: float, df: float, lower: float, upper: float
) -> tuple[int, float, float]:
    """Return `kind`, `first` and `second` for a t's `mean` and squared scale, where `lower` is 0 or -inf.

    The beta form is used for an `upper` bound of 1.
    """
    if not variance > 0.0:
        return STUDENT_T, nan, nan
    margin = 0.5 * sqrt(variance)  # about the mean of a half-normal, where the estimate is at or past a bound
    inflated_variance = variance * df / (df - 2.0)
    if lower == 0.0 and upper == 1.0:
        margin = min(margin, 0.5)
        proportion = min(max(mean, margin), 1.0 - margin)
        total = max(proportion * (1.0 - proportion) / inflated_variance - 1.0, 1.0)
        if 0.0 < min(proportion, 1.0 - proportion) * total < MAX_SKEWED_SHAPE:
            return BETA, proportion * total, (1.0 - proportion) * total
    elif lower == 0.0:
        rate = max(mean, margin) / inflated_variance
        if max(mean, margin) * rate < MAX_SKEWED_SHAPE:
            return GAMMA, max(mean, margin) * rate, rate
    return STUDENT_T, min(mean, upper), sqrt(variance)


class BoundedPredictive(Distribution):
    """A mixture that is clipped to the data's bounds, with an extra probability of exactly zero.

    Clipping puts a mass on each bound. Unless the values are counts, the density there is that mass divided by
    `resolution`, which keeps log scores in the data's units.

    Attributes:
        mixture: The distribution before clipping, given that the extra zero is not drawn.
        zero_weight: The extra probability of zero.
        lower: 0 while no value has been negative, and otherwise -inf.
        upper: A ceiling that the values have reached repeatedly, or inf.
        resolution: The smallest difference between successive values.
        center: The point forecast.
        seasonal: The sum of the cycles at this time.
        spread: The noise sd at this time of day and week, relative to the typical one.
    """

    family: ClassVar[str] = "mixture"

    mixture: Mixture
    zero_weight: float
    lower: float
    upper: float
    resolution: float
    center: float
    seasonal: float
    spread: float

    @property
    def param_names(self) -> tuple[str, ...]:
        return ("center", "seasonal", "spread", "zero_weight", "components", "top_weight")

    @property
    def param_values(self) -> tuple[Any, ...]:
        count, top_weight = self.mixture.param_values
        return self.center, self.seasonal, self.spread, self.zero_weight, count, top_weight

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return bool(self.mixture.parts[0].distribution.is_count)

    @property
    def proper(self) -> bool:
        return self.mixture.proper

    @property
    def mean(self) -> float:
        return self._get_moments()[0]

    @property
    def variance(self) -> float:
        return self._get_moments()[1]

    def _get_moments(self) -> tuple[float, float]:
        total, mean, variance = self.zero_weight, 0.0, 0.0
        for part in self.mixture.parts:
            weight = part.weight * (1.0 - self.zero_weight)
            if weight > 0.0:
                part_mean, part_variance = part.distribution.get_clipped_moments(self.lower, self.upper)
                offset, share = part_mean - mean, weight / (total + weight)
                variance += weight * part_variance + offset * share * offset * total
                mean, total = mean + share * offset, total + weight
        return mean, variance

    def log_density(self, x: float) -> float:
        log_retained = log1p(-self.zero_weight)
        if self.lower < x < self.upper:
            return self.mixture.log_density(x) + log_retained
        if x != self.lower and x != self.upper:
            return self.mixture.log_density(x) + log_retained + LOG_ESCAPE_PROBABILITY
        side, spacing = 0 if x == self.lower else 1, 1.0 if self.discrete else 0.5 * self.resolution
        log_mass = self.log_tails(x)[side]
        if side == 1 or not self.discrete:  # leave out what escapes
            log_escaped = self.log_tails(x + spacing if side == 1 else x - spacing)[side]
            log_mass += log_complement(log_escaped - log_mass) if log_escaped < log_mass else 0.0
        return log_mass if self.discrete else log_mass - log(self.resolution)

    def log_tails(self, x: float) -> tuple[float, float]:
        log_lower, log_upper = self.mixture.log_tails(x)
        if log_lower != log_lower:
            return nan, nan
        if self.zero_weight > 0.0:
            log_upper += log1p(-self.zero_weight)
            if x < 0.0:
                log_lower += log1p(-self.zero_weight)
            else:
                log_lower = min(log(self.zero_weight + (1.0 - self.zero_weight) * exp(log_lower)), 0.0)
        if x < self.lower:
            log_lower += LOG_ESCAPE_PROBABILITY
            return log_lower, log_complement(log_lower)
        if x > self.upper:
            log_upper += LOG_ESCAPE_PROBABILITY
            return log_complement(log_upper), log_upper
        return 0.0 if x == self.upper else log_lower, 0.0 if x == self.lower else log_upper

    def above(self, x: float) -> float:
        if x == self.upper:
            return 0.0
        if x == self.lower:
            return 1.0 - self.cdf(x)
        return exp(self.log_tails(x // 1.0 + 1.0 if self.discrete and abs(x) < inf else x)[1])

    def quantile(self, p: float) -> float:
        if not (self.proper and 0.0 <= p <= 1.0):
            return nan
        if p <= self.zero_weight and self.lower == 0.0:
            return 0.0
        return _clip(
            self.mixture.quantile((p - self.zero_weight) / (1.0 - self.zero_weight)), self.lower, self.upper
        )

    def bounds(self, tail: float) -> tuple[float, float]:
        if self.zero_weight > 0.0:
            return self.quantile(tail), self.quantile(1.0 - tail)
        low, high = self.mixture.bounds(tail)
        return _clip(low, self.lower, self.upper), _clip(high, self.lower, self.upper)

    @property
    def mode(self) -> float:
        if not self.proper:
            return nan
        candidates = [_clip(self.mixture.mode, self.lower, self.upper), self.lower, self.upper]
        return max((x for x in candidates if abs(x) < inf), key=self.log_density)

    @property
    def entropy(self) -> float:
        return -expectation(self, self.log_density) if self.proper else nan

    def compute_expectation(self, function: Callable[[float], float], kinks: Iterable[float]) -> float:
        """Return E[function(X)] for continuous values, with the masses on the bounds."""
        kinks = [*kinks, *(bound for bound in (self.lower, self.upper) if abs(bound) < inf)]
        clipped = expectation(self.mixture, lambda x: function(_clip(x, self.lower, self.upper)), kinks)
        return clipped + self.zero_weight * (function(0.0) - clipped) if self.zero_weight else clipped

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        values = self.mixture.draw(size, rng).clip(self.lower, self.upper)
        return np.where(rng.random(size) < self.zero_weight, 0.0, values)

    def __repr__(self) -> str:
        if not self.proper:
            return "<mixture (improper)>"
        low, high = self.interval()
        return f"<mixture: mean {self.mean:g}, 95% from {low:g} to {high:g}>"


def _clip(x: float, lower: float, upper: float) -> float:
    """Clip `x`, and pass NaN through."""
    return lower if x < lower else upper if x > upper else x
