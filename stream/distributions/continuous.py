"""The base class of continuous scalar distributions."""

from math import inf

from stream.core.distribution import Distribution

MIN_SHAPE = 1e-100
MAX_SHAPE = 1e100
"""A beta, gamma or t whose shape lies outside these is improper: it equals its limit to rounding error."""


class ContinuousDistribution(Distribution):
    """Defines `sd` rather than `variance`, which overflows and underflows at half the exponent."""

    @property
    def sd(self) -> float:
        raise NotImplementedError

    @property
    def variance(self) -> float:
        sd = self.sd
        return sd * sd


def log_density_at_edge(shape: float, log_height: float) -> float:
    """The log at x = 0 of a density that is height * x^(shape - 1) near there."""
    return inf if shape < 1.0 else log_height if shape == 1.0 else -inf
