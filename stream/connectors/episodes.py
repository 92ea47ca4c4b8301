"""The alert episodes that are open, derived from a stream's records."""

from collections.abc import Iterable
from datetime import UTC, datetime
from math import inf
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import polars as pl

from stream.engine.alerts.reasons import CRITICAL, NEW_NORMAL_SUFFIX, SILENT, split_reasons
from stream.engine.engine import Engine

EPISODE_FIELDS = ("key", "time", "n", "value", "alert", "reason", "severity", "resolved", "expected")
"""The record fields that `EpisodeTracker` requires. It also reads `posterior.mean` if that is selected."""


class Episode(msgspec.Struct, frozen=True):
    """One reason for which one key is alerting. `severity` and the numbers are those of its latest alert."""

    reason: str
    severity: str | None = None
    started_at: datetime | None = None
    """None if the start is unknown, or if events have no calendar time."""

    value: Any = None
    expected: tuple[float, float] | None = None
    is_rule: bool = False
    first_n: int | None = None
    """The `n` of the record that opened it, if that is known."""

    labels: dict[str, str] = {}
    """The key's labels when it opened."""

    rate: float | None = None
    """Under a model of trials, the posterior mean of the probability of success."""


type Resolution = Literal["recovered", "accepted", "muted", "removed"]
"""`accepted` ends an anomaly whose level has become the new normal. `removed` ends an episode whose key, rule or
stream no longer exists."""


class EpisodeChange(NamedTuple):
    row_index: int
    """The record that caused it, if there is one."""

    key: str | None
    kind: Literal["opened", "escalated"] | Resolution
    episode: Episode
    time: datetime | None


class EpisodeTracker:
    """Follows the fields `reason` and `resolved`. Other threads may read a copy of `by_key`.

    Args:
        engine: Supplies the stream's rules and each key's labels.
        saved: The result of `to_builtin`, to continue from. Episodes of rules that no longer exist are discarded.
    """

    def __init__(self, engine: Engine, saved: Any = ()) -> None:
        self._engine, self._rules = engine, {rule.text for rule in engine.settings.rules}
        traits = engine.model.traits
        self._has_flag_values = traits.takes == "flag"
        estimates_rate = traits.takes != "vector" and "trials" in traits.covariates
        self._fields = (*EPISODE_FIELDS, "posterior") if estimates_rate else EPISODE_FIELDS
        self.by_key: dict[str | None, dict[str, Episode]] = {}
        """The open episodes of each key, by reason. The inner dicts are replaced, never modified."""

        for key, episode in msgspec.convert(saved, list[tuple[str | None, Episode]]):
            if episode.reason in self._rules or not episode.is_rule:
                self.by_key.setdefault(key, {})[episode.reason] = episode

    def to_builtin(self) -> Any:
        return msgspec.to_builtins(
            [(key, episode) for key, episodes in self.by_key.items() for episode in episodes.values()]
        )

    def make_change(
        self, key: str | None, kind: Literal["opened"] | Resolution, episode: Episode
    ) -> EpisodeChange:
        """Return a change that has no record, dated at the stream's watermark."""
        watermark = self._engine.watermark
        is_dated = episode.started_at is not None and watermark > -inf
        return EpisodeChange(
            0, key, kind, episode, datetime.fromtimestamp(watermark, UTC) if is_dated else None
        )

    def delete_keys(self, keys: Iterable[str | None]) -> list[EpisodeChange]:
        """Return the resolutions of the keys' episodes."""
        return [
            self.make_change(key, "removed", episode)
            for key in keys
            for episode in self.by_key.pop(key, {}).values()
        ]

    def remove_reason(self, removed_reason: str) -> None:
        self.by_key = {
            key: remaining
            for key, episodes in self.by_key.items()
            if (
                remaining := {
                    reason: episode for reason, episode in episodes.items() if reason != removed_reason
                }
            )
        }

    def update(self, records: pl.DataFrame) -> list[EpisodeChange]:
        """Apply `records` and return their changes in order. A record's resolutions precede its alerts."""
        has_change = records["alert"]
        if "resolved" in records.columns and records["resolved"].null_count() < records.height:
            has_change = has_change | records["resolved"].is_not_null()
        if self._engine.settings.expire < inf and "n" in records.columns:
            has_change = has_change | (records["n"] == 1)
        if not has_change.any():
            return []
        indices = np.flatnonzero(has_change.to_numpy())
        rows = records[[name for name in self._fields if name in records.columns]][indices]
        return [
            change
            for index, record in zip(indices.tolist(), rows.iter_rows(named=True), strict=True)
            for change in self._apply_record(index, record)
        ]

    def _apply_record(self, index: int, record: dict[str, Any]) -> list[EpisodeChange]:
        key, resolved, severity = record["key"], record.get("resolved"), record.get("severity")
        time = record["time"] if isinstance(record["time"], datetime) else None
        episodes, changes = dict(self.by_key.get(key, ())), []
        for reason in split_reasons(resolved):
            episode = episodes.pop(reason, None) or Episode(reason)
            is_accepted = reason + NEW_NORMAL_SUFFIX in str(resolved)
            changes.append(
                EpisodeChange(index, key, "accepted" if is_accepted else "recovered", episode, time)
            )
        if record.get("n") == 1 and record["reason"] != SILENT:  # the key expired, and has started again
            changes += [EpisodeChange(index, key, "removed", episode, time) for episode in episodes.values()]
            episodes.clear()
        rate = (record.get("posterior") or {}).get("mean")
        value = None if self._has_flag_values and rate is not None else record.get("value")
        for reason in split_reasons(record["reason"]):
            is_rule = reason in self._rules
            is_anomaly = not is_rule and reason != SILENT
            previous = episodes.get(reason) if is_anomaly and severity == CRITICAL else None
            bounds: dict[str, Any] = (is_anomaly and record.get("expected")) or {}
            expected = (
                (bounds["low"], bounds["high"]) if None not in map(bounds.get, ("low", "high")) else None
            )
            opening = previous or Episode(
                reason,
                started_at=time,
                is_rule=is_rule,
                first_n=record.get("n"),
                labels=self._engine.get_labels(key),
            )
            episodes[reason] = msgspec.structs.replace(
                opening, severity=severity, value=value, expected=expected, rate=rate
            )
            changes.append(
                EpisodeChange(index, key, "escalated" if previous else "opened", episodes[reason], time)
            )
        if episodes:
            self.by_key[key] = episodes
        else:
            self.by_key.pop(key, None)
        return changes
