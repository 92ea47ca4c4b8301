"""Applies a stream's mutes to its events and to its alerts."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
import polars as pl

from stream.connectors.episodes import Episode, EpisodeChange, EpisodeTracker
from stream.core.event import Key
from stream.core.labels import decode_labels
from stream.engine.alerts.reasons import SILENT
from stream.engine.engine import Engine
from stream.service.mutes import MuteMatcher, find_muted_rows

RECOVERY_EVENT_COUNT = 5
"""After its mute, an anomaly is announced only if it outlasts this many events, since resolving takes a few."""


class MuteFilter:
    """Marks the events that the engine must ignore, and withholds the open episodes of muted keys from webhooks.

    Args:
        saved: The result of `to_builtin`, to continue from.
    """

    def __init__(self, engine: Engine, saved: Any = ((), ())) -> None:
        self._engine = engine
        matchers, withheld = msgspec.convert(saved, tuple[list[MuteMatcher], list[tuple[Key, str, int]]])
        self.withheld = {(key, reason): event_count for key, reason, event_count in withheld}
        """The open episodes that are not announced, with their key's event count when it was last muted."""

        self._batch_labels: dict[Key, str] = {}
        self.set_matchers(matchers)

    def to_builtin(self) -> Any:
        return msgspec.to_builtins((self.matchers, [(*name, count) for name, count in self.withheld.items()]))

    def set_matchers(self, matchers: list[MuteMatcher]) -> None:
        self.matchers = matchers
        self._engine.set_mute_function(
            partial(find_muted_rows, matchers, self._get_labels) if matchers else None
        )

    def observe_labels(self, events: pl.DataFrame) -> None:
        """Call this before each batch: the engine stores a batch's labels only after processing it."""
        self._batch_labels = {}
        if "labels" in events.columns and any(matcher.labels for matcher in self.matchers):
            self._batch_labels = dict(events["key", "labels"].drop_nulls("labels").iter_rows())

    def filter_changes(self, changes: list[EpisodeChange]) -> list[EpisodeChange]:
        """Return `changes` without the episodes that open during a mute, and without the withheld ones' resolutions."""
        announced = []
        for change in changes:
            name = change.key, change.episode.reason
            seconds = change.time.timestamp() if change.time else None
            is_firing, was_withheld = change.kind in ("opened", "escalated"), name in self.withheld
            if (change.kind == "opened" or (is_firing and was_withheld)) and self._is_muted(
                change.key, seconds
            ):
                self.withheld[name] = self._engine.get_event_count(change.key)
                continue
            self.withheld.pop(name, None)
            if is_firing or not was_withheld:
                announced.append(change)
        return announced

    def update_withheld(self, episodes: EpisodeTracker) -> list[EpisodeChange]:
        """Return resolutions for the episodes that have become muted, and reopen those that outlasted a mute."""
        changes, watermark = [], self._engine.watermark
        if not (self.withheld or any(matcher.withholds_alerts(watermark) for matcher in self.matchers)):
            return []
        withheld = {}
        for key, open_episodes in episodes.by_key.items():
            is_muted, event_count = self._is_muted(key), self._engine.get_event_count(key)
            for reason, episode in open_episodes.items():
                muted_at = self.withheld.get((key, reason))
                if is_muted:
                    withheld[key, reason] = event_count
                    changes += [episodes.make_change(key, "muted", episode)] * (muted_at is None)
                elif muted_at is not None and event_count - muted_at < _get_recovery_event_count(episode):
                    withheld[key, reason] = muted_at
                elif muted_at is not None:
                    changes.append(episodes.make_change(key, "opened", episode))
        self.withheld = withheld
        return changes

    def _is_muted(self, key: Key, seconds: float | None = None) -> bool:
        seconds = self._engine.watermark if seconds is None else seconds
        return any(
            matcher.withholds_alerts(seconds) and matcher.matches_key(key, self._get_labels)
            for matcher in self.matchers
        )

    def _get_labels(self, key: Key) -> Mapping[str, str]:
        return decode_labels(self._batch_labels.get(key)) or self._engine.get_labels(key)


def _get_recovery_event_count(episode: Episode) -> int:
    return 0 if episode.reason == SILENT else 1 if episode.is_rule else RECOVERY_EVENT_COUNT
