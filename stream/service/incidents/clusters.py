"""Finding warnings that share a label too often for chance, such as all four series of one host."""

from collections import Counter
from collections.abc import Collection, Mapping
from time import monotonic

lazy from scipy.special import pdtrc

from stream.engine.engine import Engine
from stream.service.incidents.grouping import (
    FALSE_EPISODE_EVENT_COUNT,
    FALSE_INCIDENT_PROBABILITY,
    GroupedAlert,
)

RECOUNT_INTERVAL_SECONDS = 60.0
MAX_KEY_COUNT_DRIFT = 0.1
"""The fleet's labels are counted again after that interval, or once its key count has changed by this share."""


class ClusterDetector:
    """A scan statistic over label values: a Poisson tail for each, with a Bonferroni correction.

    Attributes:
        engines: The engine of each stream, by name.
    """

    def __init__(self) -> None:
        self.engines: Mapping[str, Engine] = {}
        self._label_counts = Counter[tuple[str, str]]()
        self._key_count, self._counted_at = 0, monotonic()

    @property
    def false_alert_rate(self) -> float:
        """The expected number of false alerts while every key sends one event."""
        return sum(len(engine.keys) * engine.settings.alert_rate for engine in self.engines.values())

    def find_cluster(self, alert: GroupedAlert, firing: Collection[GroupedAlert]) -> list[GroupedAlert]:
        """Return the smallest significant subset of `firing` that shares a label with `alert`, or an empty list."""
        if len(firing) < 2 or not (labels := self._get_labels(alert)):
            return []
        self._refresh_label_counts()
        labelled = [(other, self._get_labels(other)) for other in firing]
        mean_firing_count = self.false_alert_rate * FALSE_EPISODE_EVENT_COUNT
        for name, value in sorted(labels.items(), key=self._label_counts.__getitem__):
            cluster = [other for other, other_labels in labelled if other_labels.get(name) == value]
            key_count = len({(other.stream, other.key) for other in cluster})
            share = max(self._label_counts[name, value], key_count) / max(self._key_count, key_count)
            if pdtrc(key_count - 1, share * mean_firing_count) < share * FALSE_INCIDENT_PROBABILITY:
                return cluster
        return []

    def _get_labels(self, alert: GroupedAlert) -> dict[str, str]:
        engine = self.engines.get(alert.stream)
        return engine.get_labels(alert.key) if engine else {}

    def _refresh_label_counts(self) -> None:
        engines = self.engines.values()
        key_count = sum(len(engine.keys) for engine in engines)
        if (
            abs(key_count - self._key_count) > MAX_KEY_COUNT_DRIFT * self._key_count
            or monotonic() - self._counted_at > RECOUNT_INTERVAL_SECONDS
        ):
            self._label_counts = Counter(
                item
                for engine in engines
                for key in list(engine.keys)
                for item in engine.get_labels(key).items()
            )
            self._key_count, self._counted_at = key_count, monotonic()
