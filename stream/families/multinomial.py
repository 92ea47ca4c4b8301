"""Counts by category, out of a total that is known beforehand."""

from collections.abc import Mapping
from math import fsum, nan
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln

from stream.core.errors import InvalidObservation, UsageError
from stream.core.event import Event, is_count, replace_nan
from stream.core.family import Sample
from stream.core.frozen import Frozen, StateVector
from stream.core.model import Traits
from stream.core.values import format_value
from stream.distributions.dirichlet import Dirichlet, categorical_fisher, sum_sequentially
from stream.distributions.multinomial import DirichletMultinomial, Multinomial
from stream.distributions.numerics import log_gamma, log_gamma_ratio
from stream.distributions.numerics.vector_ops import (
    FrozenVector,
    as_array,
    copy_mutable,
    freeze_vector,
    write_vector,
    zeros,
)
from stream.families.vectors import VectorFamily, VectorPrior, parse_prior_arrays, serialize_arrays


class DirichletPrior(VectorPrior):
    alpha: FrozenVector
    """One for each category, or one for all."""

    @property
    def proper(self) -> bool:
        return min(self.alpha) > 0.0


class MultinomialStatistics(Frozen):
    counts: FrozenVector
    log_base: float
    """The log of the likelihood's factors that do not involve the probabilities."""


def make_symmetric_prior(alpha: float) -> DirichletPrior:
    return DirichletPrior(serialize_arrays({"alpha": np.array(alpha)}), 0, (alpha,))


def get_trials(event: Event) -> float:
    """The event's `trials`, or else the sum of its counts, or else one."""
    return replace_nan(event.trials, replace_nan(sum_sequentially(copy_mutable(as_array(event.value))), 1.0))


JEFFREYS = make_symmetric_prior(0.5)


class MultinomialModel(VectorFamily[MultinomialStatistics]):
    """counts ~ Multinomial(trials, p), with p ~ Dirichlet(alpha). An event's trials are its counts' sum.

    Args:
        prior: A result of `make_prior`.
        dimension: The number of categories, or 0 to infer it from the first event.

    >>> model = MultinomialModel()
    >>> model.posterior(model.batch([[3, 0, 1], [2, 2, 0]]))
    Dirichlet(alpha=[5.5, 2.5, 1.5])
    """

    name = "multinomial"
    traits = Traits(
        "a list of non-negative integers, whose sum is trials if that is given", "vector", ("trials",)
    )
    summary = MultinomialStatistics
    priors: ClassVar = {"jeffreys": JEFFREYS, "flat": make_symmetric_prior(1.0)}
    min_dimension = 2
    max_dimension = 10_000
    dimension_name = "categories"

    prior: DirichletPrior = JEFFREYS

    def get_dimension(self, state: MultinomialStatistics) -> int:
        return len(state.counts)

    def accepts(self, event: Event) -> bool:
        counts = copy_mutable(event.value)
        for count in counts:
            if not is_count(count):
                return False
        total = sum_sequentially(counts)
        return (
            self.accepts_length(len(counts)) and is_count(total) and replace_nan(event.trials, total) == total
        )

    def initial(self) -> MultinomialStatistics:
        return MultinomialStatistics(freeze_vector(zeros(self.dimension)), 0.0)

    def summarise(self, event: Event) -> MultinomialStatistics:
        counts = copy_mutable(event.value)
        log_base = log_gamma(sum_sequentially(counts) + 1.0)
        for count in counts:
            log_base -= log_gamma(count + 1.0)
        return MultinomialStatistics(freeze_vector(counts), log_base)

    def merge(self, state: MultinomialStatistics, other: MultinomialStatistics) -> MultinomialStatistics:
        if len(state.counts) == 0 or len(other.counts) == 0:
            return state if len(state.counts) else other
        if len(state.counts) != len(other.counts):
            raise InvalidObservation("cannot merge states that have different dimensions")
        counts = copy_mutable(state.counts)
        for index in range(len(counts)):
            counts[index] += other.counts[index]
        return MultinomialStatistics(freeze_vector(counts), state.log_base + other.log_base)

    def scale(self, state: MultinomialStatistics, factor: float) -> MultinomialStatistics:
        if factor == 0.0:
            return self.initial()
        counts = copy_mutable(state.counts)
        for index in range(len(counts)):
            counts[index] *= factor
        return MultinomialStatistics(freeze_vector(counts), state.log_base * factor)

    def summarise_all(self, sample: Sample) -> MultinomialStatistics:
        log_coefficients = gammaln(sample.value.sum(axis=1) + 1.0) - gammaln(sample.value + 1.0).sum(axis=1)
        return MultinomialStatistics(
            tuple(map(sample.weighted_sum, sample.value.T)), sample.weighted_sum(log_coefficients)
        )

    def posterior(self, state: MultinomialStatistics) -> Dirichlet:
        alpha, prior = (
            copy_mutable(state.counts) if len(state.counts) else zeros(self.dimension),
            self.prior.alpha,
        )
        if len(alpha) == 0:  # improper until the number of categories is known
            return Dirichlet(freeze_vector(zeros(self.min_dimension)))
        for index in range(len(alpha)):
            alpha[index] += prior[index % len(prior)]
        return Dirichlet(freeze_vector(alpha))

    def predict(self, state: MultinomialStatistics, event: Event) -> DirichletMultinomial:
        alpha = self.posterior(state).alpha
        return DirichletMultinomial(get_trials(event), alpha, sum_sequentially(alpha))

    def log_marginal(self, state: MultinomialStatistics) -> float:
        if not state.counts:
            return 0.0
        prior = np.broadcast_to(self.prior.alpha, len(state.counts)).tolist()
        log_gamma_ratios = fsum(map(log_gamma_ratio, prior, state.counts, strict=True))
        return state.log_base + log_gamma_ratios - log_gamma_ratio(fsum(prior), fsum(state.counts))

    def statistics(self, state: MultinomialStatistics) -> dict[str, Any]:
        return {"counts": list(state.counts)}

    def mle(self, state: MultinomialStatistics) -> dict[str, Any]:
        total = fsum(state.counts) or nan
        return {"probabilities": [count / total for count in state.counts]}

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Multinomial:
        return Multinomial(get_trials(event), tuple(map(float, parameters["probabilities"])))

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        return get_trials(event) * categorical_fisher(as_array(parameters["probabilities"]))

    @property
    def state_size(self) -> int:
        return 1 + self.dimension

    def read_summary(self, vector: StateVector) -> MultinomialStatistics:
        return MultinomialStatistics(freeze_vector(copy_mutable(vector[1 : self.state_size])), vector[0])

    def write_summary(self, vector: StateVector, state: MultinomialStatistics) -> None:
        vector[0] = state.log_base
        write_vector(vector[1:], state.counts)

    @classmethod
    def make_prior(cls, params: Mapping[str, Any]) -> DirichletPrior:
        """`alpha` is one number for every category, or a list with one for each."""
        if set(params) != {"alpha"}:
            raise UsageError(f"a multinomial prior takes alpha; got {format_value(list(params))}")
        arrays, length = parse_prior_arrays(cls.name, params, {"alpha": 1})
        if np.any(arrays["alpha"] < 0.0):
            raise UsageError("prior alpha must be non-negative, got " + format_value(params["alpha"]))
        return DirichletPrior(serialize_arrays(arrays), length, tuple(arrays["alpha"].ravel().tolist()))
