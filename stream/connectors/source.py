"""The interface that every live source implements."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from stream.core.frozen import Frozen
from stream.core.model import Traits
from stream.engine.options import Settings
from stream.io.readers import BadRow, EventBatch, InputOptions

type CheckpointMetadata = dict[str, Any]
"""JSON values that are saved atomically with the state."""


class SourceConfig(Frozen):
    """What a source needs to know to decode events for one model."""

    columns: InputOptions
    traits: Traits
    settings: Settings
    batch_rows: int = 1 << 20
    """The maximum number of events in one `PollResult`."""

    @property
    def needs_time(self) -> bool:
        return self.traits.needs_time or self.settings.needs_time

    @property
    def uses_ingestion_time(self) -> bool:
        """Whether the source must assign timestamps, because they are required and there is no time column."""
        return self.columns.time is None and self.needs_time


def _describe_text_row(row: BadRow) -> tuple[str, bytes]:
    return row.message, (row.text or "").encode()


@dataclass(slots=True)
class PollResult:
    """The result of one `Source.poll`. It is processed completely or not at all."""

    batches: Sequence[EventBatch] = ()
    position: Any = None
    """The position after `batches`, as JSON values. None if it is unchanged."""

    lag: int = 0
    """The amount of unread input, in the source's `lag_unit`."""

    is_idle: bool = False
    """The source is connected, and had no data for the whole timeout."""

    is_last: bool = False
    """The input has ended."""

    watermark: float | None = None
    """The event time up to which the input is complete, if the source knows it."""

    requires_checkpoint: bool = False
    """Earlier positions may soon become invalid, so this one must be saved immediately."""

    describe_row: Callable[[BadRow], tuple[str, bytes]] = _describe_text_row
    """Returns the reason and the payload for a bad row's dead letter."""

    polled_at: float = field(default_factory=lambda: time.monotonic())
    """Monotonic time of the poll. A blocked output can delay processing for any time after it."""


class Source(ABC):
    """Call `restore_position` first. Then one thread calls `poll` and `close`, and another the remaining methods."""

    name: str
    """Identifies the source in messages. It must contain no secret."""

    position_key = ""
    """Identifies the position in the saved state. It omits the servers, whose addresses may change."""

    lag_unit = "messages"
    is_replayable = True
    """Whether the events after a saved position can be read again after a restart."""

    def restore_position(self, metadata: CheckpointMetadata) -> None:
        """Continue from the position that `store_position` wrote to `metadata`, if any."""
        self._position: Any = copy.deepcopy(metadata.get("positions", {}).get(self.position_key))

    def store_position(self, metadata: CheckpointMetadata, position: Any) -> None:
        metadata.setdefault("positions", {})[self.position_key] = position

    @abstractmethod
    def poll(self, timeout: float) -> PollResult:
        """Return as soon as there is data, or after about `timeout` seconds. May raise `TransientError`."""

    def commit_position(self, position: Any) -> None:  # noqa: B027 (optional)
        """Called once `position` is on disk."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Release the connection or the file."""
