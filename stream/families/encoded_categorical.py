"""The categorical model over integer codes, whose state is floats, so that the row loop compiles.

It gives the same bits as `CategoricalModel` only if every sum is exact in any order: see `is_exact_amount`.
"""

from math import nan
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stream.core.event import Event
from stream.core.frozen import Frozen, StateVector
from stream.core.model import InPlaceModel, Traits
from stream.distributions.categorical import LabelDirichlet, compute_log_probability
from stream.distributions.numerics.label_counts import LabelCounts

RESOLUTION = 2.0**-8
MAX_AMOUNT = 2.0**30
"""Two different multiples of RESOLUTION below twice this are further apart than the tolerance for ties."""

TOTAL, RANKS = 0, 1


def is_exact_amount(amount: Any) -> Any:
    """Return whether a concentration, or each in an array, is a multiple of RESOLUTION below MAX_AMOUNT."""
    return (amount % RESOLUTION == 0.0) & (amount < MAX_AMOUNT)


class ScoredLabel(Frozen):
    """Stands for the predictive in the row loop: it holds the scores of one event's label, and no summary."""

    log_probability: float
    log_lower: float
    log_upper: float

    proper: ClassVar[bool] = True
    discrete: ClassVar[bool] = True
    ordered: ClassVar[bool] = False
    param_values: ClassVar[tuple[()]] = ()
    mean: ClassVar[float] = nan
    sd: ClassVar[float] = nan

    def log_density(self, code: float) -> float:
        return self.log_probability

    def log_tails(self, code: float) -> tuple[float, float]:
        return self.log_lower, self.log_upper

    def bounds(self, tail: float) -> tuple[float, float]:
        return nan, nan

    def quantile(self, p: float) -> float:
        return nan

    def kl(self, other: Self) -> float:
        return nan


class EncodedCategoricalModel(InPlaceModel):
    """An event's value is an index into `listed`, or NaN for an invalid label. Its weight must be 1.

    The state is the number of events, then three blocks: each code's rank, and by rank the code and its concentration.
    Concentrations decrease with rank, so a label's tails take time in proportion to the number of likelier labels.
    """

    traits: ClassVar[Traits] = Traits("a label's code", "label")

    listed: NDArray[np.float64]
    """The prior's concentration for each code, in decreasing order. It is 0 for an unlisted label."""

    unseen: float
    prior_total: float

    @property
    def options(self) -> dict[str, Any]:
        return {"model": "categorical"}

    @property
    def state_size(self) -> int:
        return RANKS + 3 * len(self.listed)

    def get_blocks(self, state: StateVector) -> tuple[StateVector, StateVector, StateVector]:
        size = len(self.listed)
        return state[RANKS:], state[RANKS + size :], state[RANKS + 2 * size :]

    def initialize_state(self, state: StateVector) -> None:
        ranks, codes, concentrations = self.get_blocks(state)
        for code in range(len(self.listed)):
            ranks[code] = codes[code] = code
            concentrations[code] = self.listed[code]

    def accepts(self, event: Event) -> bool:
        is_valid: bool = event.value == event.value
        return is_valid

    def update_state(self, state: StateVector, event: Event) -> None:
        ranks, codes, concentrations = self.get_blocks(state)
        rank = int(ranks[int(event.value)])
        concentration = concentrations[rank] + 1.0
        while rank > 0 and concentrations[rank - 1] < concentration:
            codes[rank], concentrations[rank] = codes[rank - 1], concentrations[rank - 1]
            ranks[int(codes[rank])] = rank
            rank -= 1
        ranks[int(event.value)], codes[rank], concentrations[rank] = rank, event.value, concentration
        state[TOTAL] += 1.0

    def get_posterior(self, state: StateVector) -> ScoredLabel:
        return ScoredLabel(nan, nan, nan)

    def get_predictive(self, state: StateVector, event: Event) -> ScoredLabel:
        ranks, _, concentrations = self.get_blocks(state)
        code, unseen, total = int(event.value), self.unseen, self.prior_total + state[TOTAL]
        concentration = concentrations[int(ranks[code])]
        log_probability = compute_log_probability(concentration if concentration else unseen, total)
        if concentration < unseen and self.listed[code] == 0.0:
            concentration = unseen
        greater = unseen if unseen > concentration else 0.0
        equal, rank = unseen if unseen == concentration else 0.0, 0
        while rank < len(self.listed) and concentrations[rank] > concentration:
            greater += concentrations[rank]
            rank += 1
        while rank < len(self.listed) and concentrations[rank] == concentration:
            equal += concentration
            rank += 1
        return ScoredLabel(
            log_probability,
            compute_log_probability(greater + equal, total),
            compute_log_probability(total - greater, total),
        )


class LabelCodec:
    """Converts between the states of `CategoricalModel` and those of `model`, for a fixed set of labels."""

    def __init__(self, prior: LabelDirichlet, labels: set[str]) -> None:
        listed = prior.listed
        names = [*sorted(listed, key=lambda label: -listed[label]), *labels.difference(listed)]
        self._labels = np.array(names, object)
        self._sorted_codes = np.argsort(self._labels)
        self.codes = {label: code for code, label in enumerate(names)}
        concentrations = np.array([listed.get(label) or 0.0 for label in names])
        self.model = EncodedCategoricalModel(concentrations, prior.unseen, prior.total)

    def encode_counts(self, counts: LabelCounts, state: NDArray[np.float64]) -> bool:
        """Write `counts` to `state`, and return whether they are exact amounts."""
        size, label_count = len(self._labels), len(counts.counts)
        concentrations = self.model.listed.copy()
        seen_codes = np.fromiter(map(self.codes.__getitem__, counts.counts.keys()), np.intp, label_count)
        seen_counts = np.fromiter(counts.counts.values(), float, label_count)
        concentrations[seen_codes] += seen_counts
        ranks, codes, ranked_concentrations = state[RANKS : RANKS + 3 * size].reshape(3, size)
        codes[:] = order = np.argsort(-concentrations)
        state[TOTAL], ranks[order], ranked_concentrations[:] = (
            counts.total,
            np.arange(size),
            concentrations[order],
        )
        return bool(
            counts.unit == 1.0 and is_exact_amount(counts.total) and is_exact_amount(seen_counts).all()
        )

    def decode_counts(self, state: NDArray[np.float64], excluded_label: str | None = None) -> LabelCounts:
        """Return the counts in `state`, without one event of `excluded_label`."""
        size, total = len(self._labels), float(state[TOTAL])
        ranks, _, concentrations = state[RANKS : RANKS + 3 * size].reshape(3, size)
        counts = concentrations[ranks.astype(np.intp)] - self.model.listed
        if excluded_label is not None:
            counts[self.codes[excluded_label]] -= 1.0
            total -= 1.0
        seen_codes = self._sorted_codes[counts[self._sorted_codes] > 0.0]
        mapping = dict(zip(self._labels[seen_codes].tolist(), counts[seen_codes].tolist(), strict=True))
        return LabelCounts(mapping, None, total, 1.0)
