"""Distributions over labels, and over their probabilities. Summaries are dictionaries by label."""

from collections.abc import Iterable, Mapping
from math import fsum, inf
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from rpds import HashTrieMap

from stream.core.distribution import Distribution
from stream.core.errors import UsageError
from stream.core.frozen import Frozen
from stream.core.values import format_value, parse_label, parse_number
from stream.distributions.beta import Beta
from stream.distributions.dirichlet import Dirichlet
from stream.distributions.numerics import log_or_minus_inf
from stream.distributions.numerics.label_counts import EMPTY_LABEL_COUNTS, LabelCounts
from stream.distributions.numerics.treap import split_sums
from stream.distributions.vector import FloatArray

UNSEEN = "(unseen)"
"""The outcome that represents all labels that have not appeared yet."""

TIE_TOLERANCE = 1e-12


class LabelDirichlet(Distribution):
    """The probabilities of the labels listed or seen, and of `UNSEEN` if `unseen` is positive.

    A label's concentration is what the prior lists for it plus its weight in the data. With `unseen` above
    zero this is a Dirichlet process. Each summary takes time in proportion to the labels, when it is read.
    """

    family: ClassVar[str] = "dirichlet"
    ordered: ClassVar[bool] = False

    listed: HashTrieMap[str, float]
    listed_total: float
    unseen: float
    label_counts: LabelCounts

    @classmethod
    def from_concentrations(cls, alpha: Mapping[str, float], unseen: float = 0.0) -> Self:
        return cls(HashTrieMap(alpha), fsum(alpha.values()), unseen, EMPTY_LABEL_COUNTS)

    def condition_on(self, label_counts: LabelCounts) -> LabelDirichlet:
        return LabelDirichlet(self.listed, self.listed_total, self.unseen, label_counts)

    @property
    def total(self) -> float:
        return self.listed_total + self.unseen + self.label_counts.weight

    def get_concentration(self, label: str) -> float:
        """Zero for a label that is neither listed nor seen."""
        return (self.listed.get(label) or 0.0) + self.label_counts.get_weight(label)

    @property
    def alpha(self) -> dict[str, float]:
        alpha = self.label_counts.weights
        if not self.listed:
            return alpha
        for label, listed in self.listed.items():
            alpha[label] = listed + alpha.get(label, 0.0)
        return dict(sorted(alpha.items()))

    @property
    def outcomes(self) -> dict[str, float]:
        """`alpha`, followed by the concentration of `UNSEEN`."""
        outcomes = self.alpha
        if self.unseen:
            outcomes[UNSEEN] = self.unseen
        return outcomes

    @property
    def param_names(self) -> tuple[str, ...]:
        return "alpha", "unseen"

    @property
    def param_values(self) -> tuple[Any, ...]:
        return self.alpha, self.unseen

    @property
    def proper(self) -> bool:
        return self.total > 0.0

    def marginal(self, label: Any) -> Beta:
        """The distribution of one label's probability."""
        label, outcomes = parse_label(label, "label"), self.outcomes
        if label not in outcomes:
            raise UsageError(
                f"label {format_value(label)} has not been observed; use {UNSEEN!r} for new labels"
            )
        return Beta(outcomes.pop(label), fsum(outcomes.values()))

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(tuple(self.outcomes.values()))

    def attach_labels(self, values: FloatArray) -> dict[str, float]:
        """One number for each of `outcomes`, under its label."""
        return dict(zip(self.outcomes, values.tolist(), strict=True))

    @property
    def mean(self) -> dict[str, float]:
        return self.attach_labels(self._dirichlet.mean)

    @property
    def variance(self) -> dict[str, float]:
        return self.attach_labels(self._dirichlet.variance)

    @property
    def sd(self) -> dict[str, float]:
        return self.attach_labels(self._dirichlet.sd)

    @property
    def mode(self) -> dict[str, float]:
        """The joint mode."""
        return self.attach_labels(self._dirichlet.mode)

    def quantile(self, p: float) -> dict[str, float]:
        return self.attach_labels(self._dirichlet.quantile(p))

    def bounds(self, tail: float) -> tuple[Any, Any]:
        low, high = self._dirichlet.bounds(tail)
        return self.attach_labels(low), self.attach_labels(high)

    def above(self, x: float) -> Any:
        return self.attach_labels(self._dirichlet.above(x))

    def cdf(self, x: float) -> Any:
        return self.attach_labels(self._dirichlet.cdf(x))

    @property
    def entropy(self) -> float:
        return self._dirichlet.entropy

    def log_density(self, x: Mapping[str, float]) -> float:
        outcomes = self.outcomes
        return (
            self._dirichlet.log_density([x[label] for label in outcomes]) if set(x) == set(outcomes) else -inf
        )

    def log_tails(self, x: Any) -> tuple[float, float]:
        raise UsageError("tail probabilities are undefined for a Dirichlet distribution; use marginal(label)")

    def kl(self, other: Self) -> float:
        """Over the outcomes of `other`: a label that it lacks is merged into `UNSEEN`."""
        other_outcomes, own_outcomes = other.outcomes, self.outcomes
        new = fsum(own_outcomes.pop(label) for label in list(own_outcomes) if label not in other_outcomes)
        if new:
            own_outcomes[UNSEEN] = own_outcomes.get(UNSEEN, 0.0) + new
        if set(own_outcomes) != set(other_outcomes):
            return inf
        return Dirichlet(tuple(own_outcomes[label] for label in other_outcomes)).kl(other._dirichlet)

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        """One column for each of `outcomes`."""
        return self._dirichlet.draw(size, rng)

    def as_scipy(self, stats: Any) -> Any:
        return self._dirichlet.as_scipy(stats)


class Indicators(Frozen):
    """Variables that are 1 with these probabilities, and otherwise 0."""

    mean: FloatArray

    @property
    def variance(self) -> FloatArray:
        return self.mean * (1.0 - self.mean)

    @property
    def sd(self) -> FloatArray:
        return np.sqrt(self.variance)

    def quantile(self, p: float) -> FloatArray:
        return (1.0 - self.mean < p).astype(np.float64)

    def above(self, x: float) -> FloatArray:
        return self.mean if 0.0 <= x < 1.0 else np.full_like(self.mean, x < 0.0)


class Categorical(Distribution):
    """One label, drawn in proportion to its concentration. Every new label is the one outcome `UNSEEN`.

    The mean, sd, quantiles, `cdf` and `above` are those of each label's 0/1 indicator, so the mean lists
    the probabilities.
    """

    family: ClassVar[str] = "categorical"
    discrete: ClassVar[bool] = True
    ordered: ClassVar[bool] = False

    dirichlet: LabelDirichlet

    @property
    def param_names(self) -> tuple[str, ...]:
        return ("probabilities",)

    @property
    def param_values(self) -> tuple[Any, ...]:
        return (self.mean,)

    @property
    def proper(self) -> bool:
        return self.dirichlet.proper

    @property
    def mean(self) -> dict[str, float]:
        total = self.dirichlet.total
        return {label: alpha / total for label, alpha in self.dirichlet.outcomes.items()}

    @property
    def _indicators(self) -> Indicators:
        return Indicators(np.array(list(self.mean.values())))

    @property
    def variance(self) -> dict[str, float]:
        return self.dirichlet.attach_labels(self._indicators.variance)

    @property
    def sd(self) -> dict[str, float]:
        return self.dirichlet.attach_labels(self._indicators.sd)

    @property
    def mode(self) -> str:
        probabilities = self.mean
        return max(probabilities, key=probabilities.__getitem__)

    def quantile(self, p: float) -> dict[str, float]:
        return self.dirichlet.attach_labels(self._indicators.quantile(p))

    def above(self, x: float) -> Any:
        return self.dirichlet.attach_labels(self._indicators.above(parse_number(x, "limit")))

    def cdf(self, x: float) -> Any:
        return {label: 1.0 - probability for label, probability in self.above(x).items()}

    @property
    def entropy(self) -> float:
        return -fsum(p * log_or_minus_inf(p) for p in self.mean.values() if p)

    def log_density(self, x: Any) -> float:
        label, dirichlet = parse_label(x, "value"), self.dirichlet
        concentration = dirichlet.get_concentration(label)
        return compute_log_probability(
            concentration if concentration or label in dirichlet.listed else dirichlet.unseen, dirichlet.total
        )

    def log_tails(self, x: Any) -> tuple[float, float]:
        """A label whose weight has decayed below `unseen` is ranked as a new label, and so is no more surprising."""
        label, dirichlet = parse_label(x, "value"), self.dirichlet
        concentration, label_counts = dirichlet.get_concentration(label), dirichlet.label_counts
        if concentration < dirichlet.unseen and label not in dirichlet.listed:
            concentration = dirichlet.unseen
        low, high = concentration * (1.0 - TIE_TOLERANCE), concentration * (1.0 + TIE_TOLERANCE)
        if label_counts.uses_dict:
            unranked: Iterable[float] = dirichlet.outcomes.values()
            more_likely = less_likely = 0.0
        else:
            unranked = dirichlet.unseen, *map(dirichlet.get_concentration, sorted(dirichlet.listed))
            more_likely = split_sums(label_counts.treap, low / label_counts.unit)[1] * label_counts.unit
            less_likely = split_sums(label_counts.treap, high / label_counts.unit)[0] * label_counts.unit
        for alpha in unranked:
            if alpha > low:
                more_likely += alpha
            if alpha <= high:
                less_likely += alpha
        total = dirichlet.total
        return compute_log_probability(more_likely, total), compute_log_probability(less_likely, total)

    def kl(self, other: Self) -> float:
        """Over the outcomes of `other`: a label that it lacks is merged into `UNSEEN`."""
        other_outcomes = other.mean
        own_outcomes: dict[str, float] = {}
        for label, p in self.mean.items():
            outcome = label if label in other_outcomes else UNSEEN
            own_outcomes[outcome] = own_outcomes.get(outcome, 0.0) + p
        return fsum(
            p * (log_or_minus_inf(p) - other.log_density(label)) for label, p in own_outcomes.items() if p
        )

    def draw(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        probabilities = self.mean
        return rng.choice(np.array(list(probabilities), dtype=object), size, p=list(probabilities.values()))


def compute_log_probability(concentration: float, total: float) -> float:
    """Rounding never takes the result above 0."""
    return log_or_minus_inf(concentration / total) if concentration < total else 0.0
