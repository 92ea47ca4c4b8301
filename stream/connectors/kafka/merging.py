"""A k-way merge of partitions by message timestamp.

A backlog is fetched a megabyte of one partition at a time. Processing it in that order would advance the watermark
past the other partitions, and their keys would raise false silence alerts.
"""

import heapq
from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from typing import Any

IDLE_PARTITION_TIMEOUT_SECONDS = 5.0
"""How long the merge waits for a partition that has unfetched messages but delivers none."""

type BufferedMessage = tuple[float, int, int, Any]
"""The partition's maximum timestamp so far, the partition number, the offset and the message."""


@dataclass(slots=True)
class PartitionBuffer:
    number: int
    offset: int
    """The offset of the next message to process."""

    fetch_offset: int = -1
    """The offset after the last message received."""

    end_offset: int = -1
    """The offset after the partition's last message, or negative if that is unknown."""

    max_timestamp: float = -inf
    messages: list[BufferedMessage] = field(default_factory=list)
    idle_seconds: float = 0.0
    is_paused: bool = False

    def add_message(self, message: Any, now_ms: float) -> None:
        """Timestamps are capped at `now_ms`, since one in the future would sort the partition last indefinitely."""
        offset = message.offset()
        if offset >= self.fetch_offset:
            self.max_timestamp = max(self.max_timestamp, min(message.timestamp()[1], now_ms))
            self.messages.append((self.max_timestamp, self.number, offset, message))
            self.fetch_offset, self.idle_seconds = offset + 1, 0.0

    @property
    def has_unfetched_messages(self) -> bool:
        return self.end_offset < 0 or self.fetch_offset < self.end_offset

    @property
    def lag(self) -> int:
        return len(self.messages) + max(self.end_offset - self.fetch_offset, int(self.end_offset < 0))


def pop_ready_messages(
    partitions: Collection[PartitionBuffer], fetch_seconds: float, max_count: int
) -> list[BufferedMessage]:
    """Remove and return up to `max_count` messages that no unfetched message can precede.

    `fetch_seconds` is the duration of the last fetch, which counts towards IDLE_PARTITION_TIMEOUT_SECONDS.
    """
    for partition in partitions:
        partition.idle_seconds += fetch_seconds * (
            partition.has_unfetched_messages and not partition.messages
        )
    bounds = [
        (partition.max_timestamp, partition.number, inf)
        for partition in partitions
        if partition.has_unfetched_messages and partition.idle_seconds < IDLE_PARTITION_TIMEOUT_SECONDS
    ]
    upper_bound: tuple[Any, ...] = min(bounds, default=(inf,))
    if sum(len(partition.messages) for partition in partitions) > max_count:
        merged = heapq.merge(*(partition.messages for partition in partitions))
        timestamp, number, offset, _ = next(islice(merged, max_count - 1, None))
        upper_bound = min(upper_bound, (timestamp, number, offset + 0.5))
    ready: list[BufferedMessage] = []
    for partition in partitions:
        if count := bisect_right(partition.messages, upper_bound):
            ready += partition.messages[:count]
            del partition.messages[:count]
            partition.offset = ready[-1][2] + 1
    ready.sort()
    return ready
