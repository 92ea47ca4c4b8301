"""The normal distribution."""

from math import erfc, exp, inf, log, nan
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import LocalExpansion
from stream.distributions.continuous import ContinuousDistribution
from stream.distributions.numerics.elementary import log_divergence
from stream.distributions.numerics.normal import HALF_LOG_2PI, SQRT_HALF, ndtri, normal_log_tails


class Normal(ContinuousDistribution):
    """With `sigma` infinite, it is the flat, improper prior."""

    family: ClassVar[str] = "normal"

    mu: float
    sigma: float

    @property
    def proper(self) -> bool:
        return 0.0 < self.sigma < inf and -inf < self.mu < inf

    @property
    def mean(self) -> float:
        return self.mu if self.proper else nan

    @property
    def sd(self) -> float:
        return self.sigma if self.proper else nan

    @property
    def mode(self) -> float:
        return self.mean

    @property
    def entropy(self) -> float:
        return HALF_LOG_2PI + 0.5 + log(self.sd)

    def log_density(self, x: float) -> float:
        sd = self.sd
        z = (x - self.mu) / sd
        return -0.5 * z * z - HALF_LOG_2PI - log(sd)

    def log_tails(self, x: float) -> tuple[float, float]:
        return normal_log_tails((x - self.mu) / self.sd)

    def expand_at(self, x: float) -> LocalExpansion:
        z = (x - self.mu) / self.sd
        tail = 0.5 * erfc(abs(z) * SQRT_HALF)
        below, above = (tail, 1.0 - tail) if z < 0.0 else (1.0 - tail, tail)
        return LocalExpansion(below, above, exp(-0.5 * z * z - HALF_LOG_2PI), self.sd, -z, -1.0)

    def quantile(self, p: float) -> float:
        return self.mu + self.sd * ndtri(p)

    def bounds(self, tail: float) -> tuple[float, float]:
        offset = self.sd * ndtri(tail)
        return self.mu + offset, self.mu - offset

    def kl(self, other: Self) -> float:
        if not (self.proper and other.proper):
            return nan
        ratio = self.sigma / other.sigma
        change = (self.sigma - other.sigma) / other.sigma
        z = (self.mu - other.mu) / other.sigma
        return log_divergence(change, ratio) + 0.5 * (change * change + z * z)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.normal(self.mu, self.sigma, size)

    def as_scipy(self, stats: Any) -> Any:
        return stats.norm(self.mu, self.sigma)
