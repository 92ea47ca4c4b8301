"""Finding the labels that single out an incident's keys from the rest of the fleet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import log

import msgspec
lazy from scipy.special import betaln

type Labels = Mapping[str, str]

MIN_LOG_BAYES_FACTOR = log(3.0)
"""The least that counts as positive evidence, in Kass and Raftery (1995), "Bayes factors"."""


class Attribution(msgspec.Struct, frozen=True):
    """How many keys are affected among those that have all of `labels`, and among the others."""

    labels: dict[str, str] = {}
    affected_count: int = 0
    matching_count: int = 0
    other_affected_count: int = 0
    other_count: int = 0

    @property
    def is_fleet_wide(self) -> bool:
        return not self.labels and self.affected_count > max(1.0, 0.5 * self.matching_count)

    def describe(self) -> str:
        """Return a summary such as "az=b: 23 of 24 keys, against 1 of 186 elsewhere"."""
        counts = f"{self.affected_count:,} of {self.matching_count:,} key{'s' * (self.matching_count != 1)}"
        if not self.labels:
            return f"fleet-wide: {counts}" if self.is_fleet_wide else counts
        selector = ", ".join(f"{name}={value}" for name, value in self.labels.items())
        return (
            f"{selector}: {counts}, against {self.other_affected_count:,} of {self.other_count:,} elsewhere"
        )


def attribute_keys(affected: Sequence[Labels], unaffected: Sequence[Labels]) -> Attribution:
    """Return the conjunction of labels that best separates the `affected` keys from the `unaffected` ones.

    Labels are added greedily while each multiplies the Bayes factor by at least 3. The conjunction must cover most
    of the affected keys. Labels that select the same keys, such as a host's name and its address, are all given.

    >>> attribute_keys([{"az": "b"}] * 5, [{"az": "a"}] * 9 + [{"az": "b"}]).describe()
    'az=b: 5 of 6 keys, against 0 of 9 elsewhere'
    """
    total_affected, total = len(affected), len(affected) + len(unaffected)
    selected: dict[str, str] = {}
    log_factor = 0.0
    while True:
        affected_counts, unaffected_counts = (
            Counter(item for labels in group for item in labels.items()) for group in (affected, unaffected)
        )
        scores = {
            item: _compute_log_bayes_factor(count, count + unaffected_counts[item], total_affected, total)
            for item, count in affected_counts.items()
            if 2 * count > total_affected
        }
        best = max(sorted(scores), key=scores.__getitem__, default=None)
        if best is None or scores[best] < log_factor + MIN_LOG_BAYES_FACTOR:
            break
        log_factor = scores[best]
        affected, unaffected = (
            [labels for labels in group if labels.get(best[0]) == best[1]] for group in (affected, unaffected)
        )
        selected |= {
            name: value
            for (name, value), score in scores.items()
            if score == log_factor and all(labels.get(name) == value for labels in (*affected, *unaffected))
        }
    matching_count = len(affected) + len(unaffected)
    return Attribution(
        dict(sorted(selected.items())),
        len(affected),
        matching_count,
        total_affected - len(affected),
        total - matching_count,
    )


def _compute_log_bayes_factor(affected_count: int, count: int, total_affected: int, total: int) -> float:
    """Compare separate failure rates inside and outside a group with one common rate, under uniform priors."""

    def compute_log_marginal(failures: int, size: int) -> float:
        return float(betaln(failures + 1, size - failures + 1))

    if affected_count * total <= total_affected * count:  # the group is affected no more than the fleet
        return 0.0
    return (
        compute_log_marginal(affected_count, count)
        + compute_log_marginal(total_affected - affected_count, total - count)
        - compute_log_marginal(total_affected, total)
    )
