"""Student's t distribution."""

from math import inf, log, nan, sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import LocalExpansion
from stream.distributions.continuous import MAX_SHAPE, MIN_SHAPE, ContinuousDistribution
from stream.distributions.numerics.elementary import log1p_ratio
from stream.distributions.numerics.gamma import log_minus_digamma
from stream.distributions.numerics.student import (
    student_log_density,
    student_log_tails,
    student_quantile,
    student_tail,
)


class StudentT(ContinuousDistribution):
    """The posterior of a mean, and the predictive of normal data, when the variance is unknown."""

    family: ClassVar[str] = "student-t"

    df: float
    loc: float
    scale: float

    @property
    def proper(self) -> bool:
        df, scale = self.df, self.scale  # evaluated four times per event, and chained comparisons are slower
        return df > MIN_SHAPE and df < MAX_SHAPE and scale > 0.0 and scale < inf and self.loc * 0.0 == 0.0

    @property
    def mean(self) -> float:
        return self.loc if self.df > 1.0 and self.proper else nan

    @property
    def sd(self) -> float:
        df = self.df
        if not (df > 1.0 and self.proper):
            return nan
        return self.scale * sqrt(df / (df - 2.0)) if df > 2.0 else inf

    @property
    def mode(self) -> float:
        return self.loc if self.proper else nan

    @property
    def entropy(self) -> float:
        if not self.proper:
            return nan
        df = self.df
        mean_log = log1p_ratio(1.0, df) + log_minus_digamma(0.5 * df) - log_minus_digamma(0.5 * (df + 1.0))
        return 0.5 * (df + 1.0) * mean_log - self.log_density(self.loc)

    def log_density(self, x: float) -> float:
        if not self.proper:
            return nan
        return student_log_density(self.df, (x - self.loc) / self.scale) - log(self.scale)

    def log_tails(self, x: float) -> tuple[float, float]:
        return student_log_tails(self.df, (x - self.loc) / self.scale) if self.proper else (nan, nan)

    def expand_at(self, x: float) -> LocalExpansion:
        if not self.proper:
            return LocalExpansion(nan, nan, nan)
        df, t = self.df, (x - self.loc) / self.scale
        tail, density = student_tail(df, t)
        below, above = (tail, 1.0 - tail) if t < 0.0 else (1.0 - tail, tail)
        reciprocal = 1.0 / (df + t * t)
        curvature = -(df + 1.0) * reciprocal
        return LocalExpansion(
            below, above, density, self.scale, curvature * t, curvature, 2.0 * t * reciprocal, reciprocal
        )

    def quantile(self, p: float) -> float:
        return self.loc + self.scale * student_quantile(self.df, p) if self.proper else nan

    def bounds(self, tail: float) -> tuple[float, float]:
        offset = self.scale * student_quantile(self.df, tail) if self.proper else nan
        return self.loc + offset, self.loc - offset

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.loc + self.scale * rng.standard_t(self.df, size)

    def as_scipy(self, stats: Any) -> Any:
        return stats.t(self.df, self.loc, self.scale)
