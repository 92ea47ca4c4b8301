"""A power-law tail above a known minimum."""

from collections.abc import Mapping
from math import log, log1p, nan
from typing import Any

import numpy as np

from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.family import Sample, require_positive, safe_divide
from stream.core.model import Traits
from stream.distributions.logarithmic import LogLomax
from stream.distributions.pareto import Pareto
from stream.families.rates import RateFamily, RateStatistics


class ParetoModel(RateFamily):
    """P(value > x) = (`minimum` / x)^index, with index ~ Gamma(shape, rate).

    Args:
        prior: A `Gamma` for the index. The default is Jeffreys' prior.
        minimum: The known lower bound of the data.

    >>> model = ParetoModel(minimum=10)
    >>> round(model.posterior(model.batch([12, 15, 40])).mean, 4)
    1.5197
    """

    name = "pareto"
    traits = Traits("a number from the model's minimum up to 1e150")

    minimum: float = nan

    def __post_init__(self) -> None:
        require_positive(self, "minimum")

    def accepts(self, event: Event) -> bool:
        return bool(self.minimum <= event.value <= MAX_MAGNITUDE)

    def summarise(self, event: Event) -> RateStatistics:
        return RateStatistics(1.0, log1p((event.value - self.minimum) / self.minimum), -log(event.value))

    def summarise_all(self, sample: Sample) -> RateStatistics:
        excess = np.log1p((sample.value - self.minimum) / self.minimum)
        return RateStatistics(
            sample.weighted_sum(1.0), sample.weighted_sum(excess), -sample.weighted_sum(np.log(sample.value))
        )

    def predict(self, state: RateStatistics, event: Event) -> LogLomax:
        posterior = self.posterior(state)
        return LogLomax(posterior.shape, posterior.rate, self.minimum)

    def mle(self, state: RateStatistics) -> dict[str, Any]:
        return {"index": safe_divide(state.events, state.exposure)}

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Pareto:
        return Pareto(parameters["index"], self.minimum)

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        return parameters["index"] ** -2.0
