"""Posteriors of several parameters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution, Seed
from stream.core.errors import UsageError


class Joint(Distribution):
    """Delegates to the marginal of its main parameter, except for `kl`, `params` and the `joint_` members."""

    @property
    def main(self) -> Distribution:
        """The marginal of the main parameter, which is improper whenever the joint distribution is."""
        raise NotImplementedError

    @property
    def marginals(self) -> dict[str, Distribution]:
        """Each parameter's marginal by name, the main one first."""
        raise NotImplementedError

    @property
    def joint_mode(self) -> dict[str, Any]:
        """The most probable values of all the parameters together, by name."""
        raise NotImplementedError

    @property
    def joint_entropy(self) -> float:
        raise NotImplementedError

    def joint_log_density(self, *values: Any, **named: Any) -> float:
        """The log density at one value of each parameter."""
        raise NotImplementedError

    def joint_draw(self, size: int, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Sample every parameter from a distribution that is known to be proper."""
        raise NotImplementedError

    def marginal(self, name: str) -> Distribution:
        marginals = self.marginals
        if name not in marginals:
            raise UsageError(f"name must be one of {', '.join(marginals)} for a {self.family}, got {name!r}")
        return marginals[name]

    def joint_sample(self, size: int = 1, rng: Seed = None) -> dict[str, NDArray[Any]]:
        """Draws of all the parameters together, by name."""
        self.require_proper()
        return self.joint_draw(size, np.random.default_rng(rng))

    @property
    def proper(self) -> bool:
        return self.main.proper

    @property
    def mean(self) -> Any:
        return self.main.mean

    @property
    def variance(self) -> Any:
        return self.main.variance

    @property
    def sd(self) -> Any:
        return self.main.sd

    @property
    def mode(self) -> Any:
        return self.main.mode

    @property
    def entropy(self) -> float:
        return self.main.entropy

    def log_density(self, x: Any) -> float:
        return self.main.log_density(x)

    def log_tails(self, x: Any) -> tuple[float, float]:
        return self.main.log_tails(x)

    def quantile(self, p: float) -> Any:
        return self.main.quantile(p)

    def bounds(self, tail: float) -> tuple[Any, Any]:
        return self.main.bounds(tail)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.main.draw(size, rng)

    def as_scipy(self, stats: Any) -> Any:
        return self.main.as_scipy(stats)
