"""Immutable weights by label. Adding to one, or scaling all, costs the same however many labels there are."""

from collections import Counter
from collections.abc import Container, Mapping
from typing import Any

from rpds import HashTrieMap

from stream.core.frozen import Frozen
from stream.distributions.numerics.treap import Treap, add_copies, build_treap

RESCALE_THRESHOLD = 2.0**-64
"""When `unit` falls below this, the counts are rescaled and labels below this fraction of the total are removed."""

MAX_DICT_LABELS = 48
"""Up to this many labels, copying or scanning a dict is faster than maintaining a trie and a treap."""

REBUILD_COST_RATIO = 20
"""Changing one label in the trie and the treap costs about as much as rebuilding them for this many labels."""


class LabelCounts(Frozen):
    """A label's weight is its count times `unit`.

    `counts` is a dict sorted by label, up to `MAX_DICT_LABELS` labels. Otherwise it is a persistent map, and
    `treap` holds the counts of the labels not in `listed`, the labels that the prior names. A larger dict is valid
    too, which saves building both where no update in Python follows. `merge` converts it.
    """

    counts: Any
    treap: Treap
    total: float
    unit: float

    @classmethod
    def from_mapping(
        cls, counts: Mapping[str, float], listed: Container[str], total: float, unit: float = 1.0
    ) -> LabelCounts:
        if len(counts) <= MAX_DICT_LABELS:
            return cls(dict(sorted(counts.items())), None, total, unit)
        unlisted_counts = (
            [x for label, x in counts.items() if label not in listed] if listed else counts.values()
        )
        return cls(HashTrieMap(counts), build_treap(Counter(unlisted_counts)), total, unit)

    @classmethod
    def from_label(cls, label: str) -> LabelCounts:
        return cls({label: 1.0}, None, 1.0, 1.0)

    @property
    def uses_dict(self) -> bool:
        return type(self.counts) is dict

    @property
    def weight(self) -> float:
        return self.total * self.unit

    @property
    def weights(self) -> dict[str, float]:
        """A new dict, in the order of the labels."""
        counts, unit = self.counts, self.unit
        ordered = counts.copy() if self.uses_dict else dict(sorted(counts.items()))
        return ordered if unit == 1.0 else {label: count * unit for label, count in ordered.items()}

    def get_weight(self, label: str) -> float:
        return (self.counts.get(label) or 0.0) * self.unit

    def increment(self, label: str) -> LabelCounts:
        """Add a weight of 1 to an existing label. A fast path for `merge`, up to `MAX_DICT_LABELS` labels."""
        counts, count = self.counts.copy(), 1.0 / self.unit
        counts[label] += count
        return LabelCounts(counts, None, self.total + count, self.unit)

    def merge(self, other: LabelCounts, listed: Container[str]) -> LabelCounts:
        """The sum of both, in time proportional to the smaller one."""
        if len(other.counts) > len(self.counts):
            return other.merge(self, listed)
        counts, treap, unit_ratio = self.counts, self.treap, other.unit / self.unit
        total = self.total + other.total * unit_ratio
        if self.uses_dict or len(counts) < REBUILD_COST_RATIO * len(other.counts):
            counts = counts.copy() if self.uses_dict else dict(counts.items())
            for label, count in other.counts.items():
                if new_count := counts.get(label, 0.0) + count * unit_ratio:
                    counts[label] = new_count
            if len(counts) == len(self.counts) <= MAX_DICT_LABELS:
                return LabelCounts(counts, None, total, self.unit)
            return LabelCounts.from_mapping(counts, listed, total, self.unit)
        for label, count in other.counts.items():
            old_count = counts.get(label) or 0.0
            new_count = old_count + count * unit_ratio
            if new_count > old_count:
                counts = counts.insert(label, new_count)
                if label not in listed:
                    treap = add_copies(add_copies(treap, old_count, -1) if old_count else treap, new_count, 1)
        return LabelCounts(counts, treap, total, self.unit)

    def scale(self, factor: float, listed: Container[str]) -> LabelCounts:
        if self.total == 0.0:
            return self
        unit = self.unit * factor
        if RESCALE_THRESHOLD < unit < 1.0 / RESCALE_THRESHOLD:
            return LabelCounts(self.counts, self.treap, self.total, unit)
        total = self.total * unit
        retained = {
            label: count * unit
            for label, count in self.counts.items()
            if count * unit > RESCALE_THRESHOLD * total
        }
        return LabelCounts.from_mapping(retained, listed, total if retained else 0.0)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, LabelCounts)
            and (self.total, self.unit) == (other.total, other.unit)
            and (self.counts is other.counts or dict(self.counts.items()) == dict(other.counts.items()))
        )

    def __hash__(self) -> int:
        return hash((len(self.counts), self.total, self.unit))

    def __repr__(self) -> str:
        return f"LabelCounts({self.weights})"


EMPTY_LABEL_COUNTS = LabelCounts.from_mapping({}, (), 0.0)
