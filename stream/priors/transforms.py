"""Change of variables."""

from collections.abc import Callable
from math import inf, nan, sqrt
from typing import Any, ClassVar, overload

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, logit
lazy from scipy.optimize import minimize_scalar

from stream.core.distribution import Distribution, DistributionLike
from stream.core.errors import UsageError
from stream.core.frozen import Frozen, replace
from stream.distributions.expectation import expectation
from stream.distributions.numerics import exp_or_inf, log_or_minus_inf

type ScalarFunction = Callable[[float], float]


class Transform(Frozen):
    """A monotone change of variable.

    Attributes:
        name: Its name, for messages.
        forward: Maps an old value to the new one.
        inverse: Maps a new value to the old one.
        log_jacobian: Maps a new value to log |d old / d new|.
        increasing: Whether `forward` is increasing.
    """

    name: str
    forward: ScalarFunction
    inverse: ScalarFunction
    log_jacobian: ScalarFunction
    increasing: bool = True
    domain: tuple[float, float] = (-inf, inf)
    """The old values that it applies to."""

    def __repr__(self) -> str:
        return f"<Transform: {self.name}>"


def make_shift(offset: float) -> Transform:
    return Transform(f"plus {offset:g}", lambda old: old + offset, lambda new: new - offset, lambda new: 0.0)


def _compute_reciprocal(x: float) -> float:
    return 1.0 / x if x > 0.0 else inf


IDENTITY = replace(make_shift(0.0), name="identity")
LOG = Transform("log", log_or_minus_inf, exp_or_inf, float, domain=(0.0, inf))
LOG_ODDS = Transform(
    "log odds",
    lambda p: float(logit(p)),
    lambda odds: float(expit(odds)),
    lambda odds: float(log_expit(odds) + log_expit(-odds)),
    domain=(0.0, 1.0),
)
SQUARE_ROOT = Transform(
    "square root",
    sqrt,
    lambda root: root * root,
    lambda root: log_or_minus_inf(2.0 * root),
    domain=(0.0, inf),
)
RECIPROCAL = Transform(
    "reciprocal",
    _compute_reciprocal,
    _compute_reciprocal,
    lambda new: -2.0 * log_or_minus_inf(new),
    False,
    (0.0, inf),
)


@overload
def carry_over(density: DistributionLike, transform: Transform) -> TransformedDistribution: ...
@overload
def carry_over(density: ScalarFunction, transform: Transform) -> ScalarFunction: ...
def carry_over(density: Any, transform: Transform) -> Any:
    """Return the density of `transform.forward` of the variable, including the Jacobian.

    Args:
        density: A distribution, or a function that returns a log density, as an improper prior must be given.
            The result has the same form.
        transform: The change of variable.

    >>> from stream.distributions import Gamma
    >>> round(carry_over(Gamma(3.0, 10.0), RECIPROCAL).mean, 9)
    5.0
    """
    density = getattr(density, "distribution", density)
    if not isinstance(density, Distribution):
        return lambda new: density(transform.inverse(new)) + transform.log_jacobian(new)
    if density.discrete or not density.ordered:
        raise UsageError(f"density must be continuous and scalar, got a {density.family}")
    min_value, max_value = transform.domain
    if density.quantile(0.0) < min_value or density.quantile(1.0) > max_value:
        raise UsageError(
            f"the {transform.name} requires values from {min_value:g} to {max_value:g}, got {density!r}"
        )
    return TransformedDistribution(density, transform)


class TransformedDistribution(Distribution):
    """The distribution of `transform.forward(X)`. Quantiles carry over; means and modes do not."""

    family: ClassVar[str] = "transformed"

    base: Distribution
    transform: Transform

    @property
    def params(self) -> dict[str, Any]:
        return {"base": self.base, "transform": self.transform.name}

    @property
    def proper(self) -> bool:
        return self.base.proper

    def _compute_expectation(self, function: ScalarFunction) -> float:
        base, min_value, max_value = self.base, self.base.quantile(0.0), self.base.quantile(1.0)
        if not base.proper:
            return nan
        # A probability within 1e-16 of 1 rounds to it, where its log odds would be infinite.
        interior = np.nextafter([min_value, max_value], [max_value, min_value]).tolist()
        return expectation(
            base, lambda old: function(self.transform.forward(min(max(old, interior[0]), interior[1])))
        )

    @property
    def mean(self) -> float:
        return self._compute_expectation(float)

    @property
    def variance(self) -> float:
        mean = self.mean
        return (
            self._compute_expectation(lambda new: (new - mean) * (new - mean))
            if abs(mean) < inf
            else abs(mean)
        )

    @property
    def entropy(self) -> float:
        return self.base.entropy - self._compute_expectation(self.transform.log_jacobian)

    @property
    def mode(self) -> float:
        if not self.proper:
            return nan
        peak = minimize_scalar(
            lambda p: -self.log_density(self.quantile(p)), bounds=(0.0, 1.0), options={"xatol": 1e-12}
        )
        return self.quantile(float(peak.x))

    def _get_support(self) -> list[float]:
        return sorted(map(self.transform.forward, self.transform.domain))

    def log_density(self, x: float) -> float:
        min_value, max_value = self._get_support()
        if not min_value < x < max_value:
            return -inf
        return self.base.log_density(self.transform.inverse(x)) + self.transform.log_jacobian(x)

    def log_tails(self, x: float) -> tuple[float, float]:
        min_value, max_value = self._get_support()
        lower, upper = self.base.log_tails(self.transform.inverse(min(max(x, min_value), max_value)))
        return (lower, upper) if self.transform.increasing else (upper, lower)

    def quantile(self, p: float) -> float:
        return self.transform.forward(self.base.quantile(p if self.transform.increasing else 1.0 - p))

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return np.array([self.transform.forward(old) for old in self.base.draw(size, rng).tolist()])
