"""Static assignment of partitions, and so of keys, to a consumer.

A key's state is held by one process, so partitions are never rebalanced. A consumer with a subset of the partitions
processes only the keys that the producers' partitioner maps to that subset. No key is then processed by two
consumers, whichever partitions its messages are written to.
"""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from stream.core.errors import StateError, UsageError
from stream.core.rejection import Rejection
from stream.core.values import format_value
from stream.io.readers import EventBatch

HASH_FUNCTION_NAMES = {"murmur2": "murmur2", "crc32": "consistent", "fnv1a": "fnv1a"}
"""The confluent-kafka function for each value of the `partitioner` option."""


class PartitionAssignment:
    def __init__(self, library: Any, partitions: Any, partitioner: str | None, has_key: bool) -> None:
        self._partitions = None if partitions is None else _parse_partitions(partitions)
        self._partitioner, self._partition_count = partitioner, 0
        if self._partitions is None and partitioner:
            raise UsageError("partitioner requires partitions")
        if self._partitions is None:
            return
        if not has_key:
            raise UsageError(
                "partitions requires key: events without a key form one stream, which cannot be split"
            )
        if partitioner not in HASH_FUNCTION_NAMES:
            raise UsageError(
                "partitions requires the producers' partitioner: murmur2 (Java, kafka-python), "
                f"crc32 (librdkafka, confluent-kafka) or fnv1a (Sarama); got {format_value(partitioner)}"
            )
        self._hash_key = getattr(library, HASH_FUNCTION_NAMES[partitioner])

    def to_dict(self) -> dict[str, Any] | None:
        """Return the settings that are fixed for the lifetime of a state, or None for the whole topic."""
        if self._partitions is None:
            return None
        return {"partitions": self._partitions, "partitioner": self._partitioner, "of": self._partition_count}

    def restore(self, saved: dict[str, Any] | None) -> None:
        self._partition_count = saved["of"] if saved else 0
        if saved != self.to_dict():
            assigned = (
                f"partitions {saved['partitions']} by {saved['partitioner']}" if saved else "the whole topic"
            )
            raise StateError(f"the state is assigned {assigned}; other partitions require a new state")

    def get_partitions(self, partition_count: int) -> list[int]:
        """Return the partitions to read from a topic that now has `partition_count`."""
        if self._partitions is None:
            return list(range(partition_count))
        if self._partition_count not in (0, partition_count):
            raise StateError(
                f"the topic has {partition_count} partitions, not {self._partition_count} as before, so keys have "
                "moved between consumers; start each consumer with a new state"
            )
        if self._partitions[-1] >= partition_count:
            raise UsageError(f"partitions must be in 0 to {partition_count - 1}, got {self._partitions[-1]}")
        self._partition_count = partition_count
        return self._partitions

    def reject_unassigned_keys(self, batch: EventBatch, raw_keys: Mapping[str, bytes]) -> None:
        """Turn the events of other consumers' keys into bad rows.

        `raw_keys` has the bytes of the keys that were decoded from message keys, which need not be UTF-8.
        """
        if self._partitions is None or not batch.events.height:
            return
        keys, assigned = batch.events["key"], set(self._partitions)
        if batch.value_indices is not None:  # each key ends in "/" and the name of its value column
            names = pl.Series(batch.column_names["value"]).gather(batch.value_indices)
            keys = pl.select(pl.when(keys != names).then(keys.str.strip_suffix("/" + names))).to_series()
        partition_by_key = {
            key: self._hash_key(raw_keys.get(key) or key.encode(), self._partition_count)
            for key in keys.drop_nulls().unique()
        }
        reasons = {
            key: f"by {self._partitioner}, {format_value(key)} belongs to partition {partition}"
            for key, partition in partition_by_key.items()
            if partition not in assigned
        }
        is_rejected = keys.is_null() | keys.is_in(pl.Series(list(reasons), dtype=pl.String).implode())
        batch.reject_events(
            [
                Rejection(
                    index, reasons.get(keys[index], "an event without a key has no partition"), field="key"
                )
                for index in is_rejected.arg_true()
            ]
        )


def _parse_partitions(value: Any) -> list[int]:
    """
    >>> _parse_partitions("4,0-2"), _parse_partitions([3, 1])
    ([0, 1, 2, 4], [1, 3])
    """
    numbers: set[int] = set()
    for item in value if isinstance(value, list) and value else str(value).split(","):
        match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", str(item).strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"partitions must be a list such as 0,1,4-7, got {format_value(value)}")
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(numbers)
