"""Each key's alert count, and the order in which the keys that are alerting last alerted."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import polars as pl

from stream.connectors.episodes import EpisodeChange
from stream.core.event import Key


class KeyAlertStatus(NamedTuple):
    alert_count: int
    reason: str
    """Of the last alert."""


class ActiveAlerts:
    """A key is alerting while it has an open episode."""

    def __init__(self, saved: Any = ((), ())) -> None:
        self.by_key = {key: KeyAlertStatus(alert_count, reason) for key, alert_count, reason, *_ in saved[0]}
        self.active_keys: dict[Key, None] = dict.fromkeys(saved[1])
        """The keys that are alerting, with the latest alert last."""

    def to_snapshot(self) -> Any:
        return [(key, *status) for key, status in self.by_key.items()], list(self.active_keys)

    def update(self, records: pl.DataFrame, changes: list[EpisodeChange], open_keys: Container[Key]) -> None:
        """Apply the records of a batch, given their changes and the keys that have an open episode afterwards."""
        if not changes:
            return
        reasons = records["reason"]
        for row, key in {x.row_index: x.key for x in changes if x.kind in ("opened", "escalated")}.items():
            self.by_key[key] = KeyAlertStatus(self.by_key.get(key, (0,))[0] + 1, reasons[row])
            self.active_keys.pop(key, None)
            self.active_keys[key] = None
        self.remove_resolved((change.key for change in changes), open_keys)

    def remove_resolved(self, keys: Iterable[Key], open_keys: Container[Key]) -> None:
        for key in keys:
            if key not in open_keys:
                self.active_keys.pop(key, None)

    def delete_keys(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.active_keys.pop(key, None)
            self.by_key.pop(key, None)
