"""The interface of every posterior and predictive distribution."""

from math import exp, expm1, inf, log, nan, sqrt
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy import stats  # takes longer to import than the whole of this package

from stream.core.broadcasting import broadcast_methods
from stream.core.errors import Improper, UsageError
from stream.core.frozen import Frozen, get_field_values
lazy from stream.core.scipy_adapter import make_scipy_distribution

LOG_2 = log(2.0)
LOG_10 = log(10.0)

type FloatOrArray = float | Any
"""A float, or an array for a vector, or a dict for labels."""

type Seed = np.random.Generator | int | None


class LocalExpansion(Frozen):
    """A scalar distribution's tails, density and local derivatives at a point x. The tails may have underflowed.

    At x + u * `unit`, the log density has the derivative (slope + curvature u) / (1 + linear u + quadratic u^2)
    in u, to within cubic_error u^3. These coefficients are optional, and speed up a mixture's quantile search.
    """

    below: float
    above: float
    """P(X < x) and P(X > x)."""

    density: float
    """The density per `unit`, or the mass at x if the distribution is discrete."""

    unit: float = 1.0
    slope: float = nan
    curvature: float = 0.0
    linear: float = 0.0
    quadratic: float = 0.0
    cubic_error: float = 0.0


class Distribution(Frozen):
    """An immutable distribution whose fields are its parameters.

    While it is not `proper`, its summaries, densities and tails are NaN, and sampling raises `Improper`.
    A moment that diverges is infinite, and one that does not exist is NaN.

    `log_density`, `cdf`, `above`, `surprise` and `quantile` also take arrays. A subclass defines them for one number.

    >>> from stream.distributions import Beta
    >>> Beta(1.0, 1.0).quantile([0.25, 0.5]).round(6)
    array([0.25, 0.5 ])
    """

    family: ClassVar[str]
    discrete: ClassVar[bool] = False

    ordered: ClassVar[bool] = True
    """False for labels and vectors, whose outcomes `log_tails` ranks from most to least likely."""

    def __init_subclass__(cls) -> None:
        broadcast_methods(cls)

    # Subclasses define these.

    @property
    def proper(self) -> bool:
        """Whether the density integrates to one."""
        raise NotImplementedError

    @property
    def mean(self) -> FloatOrArray:
        raise NotImplementedError

    @property
    def variance(self) -> FloatOrArray:
        raise NotImplementedError

    @property
    def mode(self) -> FloatOrArray:
        raise NotImplementedError

    @property
    def entropy(self) -> float:
        """In nats."""
        raise NotImplementedError

    def log_density(self, x: Any) -> float:
        """The log of the density at `x`, or of the mass if the distribution is discrete."""
        raise NotImplementedError

    def log_tails(self, x: Any) -> tuple[float, float]:
        """log P(X <= x) and log P(X >= x), each accurate long after the probability has underflowed."""
        raise NotImplementedError

    def quantile(self, p: Any) -> Any:
        """The smallest x with P(X <= x) >= p."""
        raise NotImplementedError

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        """Sample from a distribution that is known to be proper."""
        raise NotImplementedError

    def as_scipy(self, stats: Any) -> Any:
        """Build the frozen `scipy.stats` equivalent of a proper distribution from the module `stats`."""
        if not self.ordered:
            raise UsageError(f"scipy.stats has no {self.family} distribution")
        return make_scipy_distribution(self)

    def kl(self, other: Self) -> float:
        """KL(self, other) in nats, where a closed form exists; otherwise NaN."""
        return nan

    # Derived methods.

    @property
    def param_values(self) -> tuple[Any, ...]:
        """The published parameters, floats or arrays, in the order of `param_names`."""
        return get_field_values(self)

    @property
    def param_names(self) -> tuple[str, ...]:
        return self.__struct_fields__

    @property
    def params(self) -> dict[str, Any]:
        return {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in zip(self.param_names, self.param_values, strict=True)
        }

    @property
    def sd(self) -> FloatOrArray:
        return sqrt(self.variance)

    @property
    def median(self) -> FloatOrArray:
        return self.quantile(0.5)

    def cdf(self, x: Any) -> float:
        """P(X <= x)."""
        return exp(self.log_tails(x)[0])

    def above(self, x: Any) -> float:
        """P(X > x), accurate where 1 - cdf(x) would round to zero."""
        return exp(self.log_tails(x // 1.0 + 1.0 if self.discrete and abs(x) < inf else x)[1])

    def expand_at(self, x: float) -> LocalExpansion:
        log_lower, log_upper = self.log_tails(x)
        lower, upper = exp(log_lower), exp(log_upper)
        if not self.discrete:
            return LocalExpansion(
                lower if lower < upper else 1.0 - upper, upper, exp(min(self.log_density(x), 709.0))
            )
        below, above = -expm1(log_upper), -expm1(log_lower)
        return LocalExpansion(below, above, lower - below if lower < upper else upper - above)

    def bounds(self, tail: float) -> tuple[Any, Any]:
        """The quantiles that leave probability `tail` on each side."""
        return self.quantile(tail), self.quantile(1.0 - tail)

    def interval(self, level: float = 0.95) -> tuple[FloatOrArray, FloatOrArray]:
        """The equal-tailed interval that holds probability `level`."""
        return self.bounds(get_tail_probability(level))

    def surprise(self, x: Any) -> float:
        """-log10 of the probability of an outcome as extreme as `x`."""
        log_lower, log_upper = self.log_tails(x)
        return compute_surprise(log_lower, log_upper, self.ordered)

    def sample(self, size: int = 1, rng: Seed = None) -> NDArray[Any]:
        self.require_proper()
        return self.draw(size, np.random.default_rng(rng))

    def to_scipy(self) -> Any:
        """The same distribution as a frozen `scipy.stats` object."""
        self.require_proper()
        return self.as_scipy(stats)

    def require_proper(self) -> None:
        if not self.proper:
            raise Improper(
                f"the {self.family} distribution is improper: it needs more varied data or a proper prior"
            )

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={value!r}" for name, value in self.params.items())
        return f"{type(self).__name__}({params}){'' if self.proper else ' (improper)'}"


broadcast_methods(Distribution)


class HasDistribution(Protocol):
    """A record's `posterior` or `predictive`."""

    @property
    def distribution(self) -> Distribution: ...


type DistributionLike = Distribution | HasDistribution


def get_tail_probability(level: float) -> float:
    """The probability on each side of an equal-tailed interval."""
    if not 0.0 < level < 1.0:
        raise UsageError(f"level must be in (0, 1), such as 0.95, got {level!r}")
    return (1.0 - level) / 2.0


def compute_surprise(log_lower: float, log_upper: float, ordered: bool) -> float:
    """The surprise of a value with these tails: two-sided for numbers, one-sided for labels and vectors."""
    log_p = LOG_2 + (log_lower if log_lower < log_upper else log_upper) if ordered else log_upper
    return 0.0 if log_p >= 0.0 else -log_p / LOG_10
