"""Positive measurements whose logarithm is normal, such as latencies and sizes."""

from collections.abc import Mapping
from math import inf, log, sqrt
from typing import Any

import numpy as np

from stream.core.event import Event
from stream.core.family import Sample
from stream.core.model import Traits
from stream.distributions.logarithmic import LogNormal, LogStudentT
from stream.families.normal import Moments, MomentsFamily, compute_moments, predict_value


class LognormalModel(MomentsFamily):
    """The normal model of log(value). The posterior is on that scale; the predictive is in the data's units.

    Args:
        prior: A `NormalInverseGamma` for the logarithm. The default is that of `NormalModel`.

    >>> model = LognormalModel()
    >>> round(model.predictive(model.batch([10, 100, 1000])).median, 9)
    100.0
    """

    name = "lognormal"
    traits = Traits("a positive, finite number")

    def accepts(self, event: Event) -> bool:
        return bool(0.0 < event.value < inf)

    def summarise(self, event: Event) -> Moments:
        return Moments(1.0, log(event.value))

    def summarise_all(self, sample: Sample) -> Moments:
        return compute_moments(sample, np.log(sample.value))

    def predict(self, state: Moments, event: Event) -> LogStudentT:
        logarithm = predict_value(self.posterior(state))
        return LogStudentT(logarithm.df, logarithm.loc, logarithm.scale)

    def log_marginal(self, state: Moments) -> float:
        return super().log_marginal(state) - state.count * state.mean

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> LogNormal:
        return LogNormal(parameters["mean"], sqrt(parameters["variance"]))
