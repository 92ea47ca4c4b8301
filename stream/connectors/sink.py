"""Delivery of records to a broker: at least once, each with an id for deduplication."""

import hashlib
import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import batched
from math import inf
from typing import NamedTuple

import polars as pl

from stream.connectors.dead_letters import DeadLetterQueue
from stream.connectors.outputs import Output
from stream.connectors.retry import CancellationToken, retry_with_backoff
from stream.connectors.source import CheckpointMetadata, PollResult
from stream.engine.options import Settings
from stream.io.writers import BackgroundWorker, encode_json_lines

MAX_IN_FLIGHT_MESSAGES = 2000
ID_NAMESPACE_KEY = "lineage"
RECORD_ID_FIELDS = ("key", "time", "n", "value", "alert", "resolved")
"""The record fields that `RecordIdGenerator` and `filter_alert_records` read."""


class SinkMessage(NamedTuple):
    id: str
    key: str | None
    body: bytes


class RejectedMessage(NamedTuple):
    """A message that the broker will never accept, such as one over its size limit."""

    message: SinkMessage
    reason: str


class Sink(ABC):
    name: str
    """Identifies the sink in messages. It must contain no secret."""

    @abstractmethod
    def send(self, messages: Sequence[SinkMessage]) -> list[RejectedMessage]:
        """Return once the broker has stored or rejected every message.

        After a `TransientError`, call it again with the same `messages` object.
        """

    @abstractmethod
    def close(self) -> None: ...


def send_records(
    sink: Sink,
    ids: list[str],
    keys: Sequence[str | None],
    records: pl.DataFrame,
    dead_letters: DeadLetterQueue,
    cancellation: CancellationToken,
) -> int:
    """Send each record as JSON with `id` as its first field, retrying until cancelled.

    Returns:
        The number of records that the broker rejected. They are added to `dead_letters`.
    """
    bodies = encode_json_lines(records.select(pl.Series("id", ids), pl.all()))
    messages = map(SinkMessage, ids, keys, bodies, strict=True)
    letters = [
        (f"a record of {len(message.body):,} bytes that {sink.name} rejected: {reason}", message.body)
        for batch in batched(messages, MAX_IN_FLIGHT_MESSAGES, strict=False)
        for message, reason in retry_with_backoff(partial(sink.send, batch), sink.name, cancellation)
    ]
    dead_letters.add_letters({"sink": sink.name}, letters)
    return len(letters)


def filter_alert_records(records: pl.DataFrame) -> pl.DataFrame:
    """Return the records that open, escalate or resolve an alert."""
    is_resolution = pl.col("resolved").is_not_null() if "resolved" in records.columns else False
    return records.filter(pl.col("alert") | is_resolution)


def generate_id_namespace() -> str:
    """Return a random prefix that distinguishes the record ids of one state from those of all others."""
    return secrets.token_hex(8)


class RecordIdGenerator:
    """Derives an id from the key and its event count, since keys may interleave differently after a restart."""

    def __init__(self, metadata: CheckpointMetadata, settings: Settings, is_replayable: bool) -> None:
        # After a crash, a pipe's new events reuse the counts of the lost ones, so each run needs a new namespace.
        namespace = generate_id_namespace()
        self._namespace = metadata.setdefault(ID_NAMESPACE_KEY, namespace) if is_replayable else namespace
        self._includes_time = settings.expire < inf

    def generate_ids(self, records: pl.DataFrame) -> list[str]:
        # A silence record repeats its key's last n, and an expired key counts from 1 again.
        time = pl.col("time").to_physical() if self._includes_time else pl.lit(0).alias("time")
        rows = records.select("n", pl.col("value").is_null(), time, "key").iter_rows()
        identities = (
            f"{self._namespace} {n} {is_silence} {time} {key is None} {key}"
            for n, is_silence, time, key in rows
        )
        return [hashlib.sha256(identity.encode()).hexdigest()[:32] for identity in identities]


class SinkOutput(Output):
    """Sends the records of `watch` to a sink, on a background thread."""

    def __init__(
        self,
        sink: Sink,
        id_generator: RecordIdGenerator,
        dead_letters: DeadLetterQueue,
        cancellation: CancellationToken,
    ) -> None:
        self._sink, self._id_generator = sink, id_generator
        self._dead_letters, self._cancellation = dead_letters, cancellation
        self._worker = BackgroundWorker()

    def write(self, records: pl.DataFrame, selected: pl.DataFrame) -> None:
        if selected.height:
            self._worker.submit(partial(self._send_selected, records.clone(), selected.clone()))

    def _send_selected(self, records: pl.DataFrame, selected: pl.DataFrame) -> None:
        if selected.height < records.height:
            records = filter_alert_records(records)
        ids, keys = self._id_generator.generate_ids(records), records["key"].to_list()
        send_records(self._sink, ids, keys, selected, self._dead_letters, self._cancellation)

    def observe_poll(self, result: PollResult) -> None:
        if result.is_idle:
            self._worker.wait()

    def flush(self, is_final: bool) -> None:
        self._worker.wait()

    def close(self) -> None:
        try:
            self._worker.close()
        finally:
            self._sink.close()
