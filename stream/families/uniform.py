"""Values spread evenly from zero to an unknown bound."""

from collections.abc import Mapping
from math import log, nan
from typing import Any, ClassVar

from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.family import Family, Sample
from stream.core.frozen import Frozen
from stream.core.model import Traits
from stream.distributions.pareto import Pareto
from stream.distributions.uniform import Uniform, UniformPareto

SCALE_FREE = Pareto(0.0, 0.0)


class UniformStatistics(Frozen):
    count: float = 0.0
    largest: float = 0.0


class UniformModel(Family[UniformStatistics]):
    """value ~ Uniform(0, bound), with bound ~ Pareto(shape, minimum).

    A value rules out smaller bounds at any positive weight, so `window` forgets it and `half_life` does not.

    Args:
        prior: A `Pareto`. The default is proportional to 1 / bound.

    >>> model = UniformModel()
    >>> model.posterior(model.batch([19, 40, 42, 60])).mean
    80.0
    """

    name = "uniform"
    traits = Traits("a number from 0 up to 1e150")
    summary = UniformStatistics
    priors: ClassVar = {"jeffreys": SCALE_FREE, "flat": Pareto(-1.0, 0.0)}

    prior: Pareto = SCALE_FREE

    def accepts(self, event: Event) -> bool:
        return bool(0.0 <= event.value <= MAX_MAGNITUDE)

    def summarise(self, event: Event) -> UniformStatistics:
        return UniformStatistics(1.0, event.value)

    def merge(self, state: UniformStatistics, other: UniformStatistics) -> UniformStatistics:
        return UniformStatistics(state.count + other.count, max(state.largest, other.largest))

    def scale(self, state: UniformStatistics, factor: float) -> UniformStatistics:
        count = state.count * factor
        return UniformStatistics(count, state.largest if count > 0.0 else 0.0)

    def summarise_all(self, sample: Sample) -> UniformStatistics:
        return UniformStatistics(sample.weighted_sum(1.0), float(sample.value.max()))

    def posterior(self, state: UniformStatistics) -> Pareto:
        return Pareto(self.prior.shape + state.count, max(self.prior.minimum, state.largest))

    def predict(self, state: UniformStatistics, event: Event) -> UniformPareto:
        posterior = self.posterior(state)
        return UniformPareto(posterior.shape, posterior.minimum)

    def log_marginal(self, state: UniformStatistics) -> float:
        before, after = self.prior, self.posterior(state)
        growth = before.shape * log(after.minimum / before.minimum) + state.count * log(after.minimum)
        return log(before.shape / after.shape) - growth

    def mle(self, state: UniformStatistics) -> dict[str, Any]:
        return {"bound": state.largest if state.count else nan}

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Uniform:
        return Uniform(parameters["bound"])
