"""Decoding of broker messages into events."""

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from stream.connectors.ingestion_time import assign_timestamps
from stream.connectors.source import PollResult, SourceConfig
from stream.connectors.text import is_count_only, make_count_batch
from stream.core.frozen import replace
from stream.io.readers import BadRow, EventBatch, decode_messages

FORMATS_KEY = "learned"
"""The key of the inferred formats in a stored position."""

SCHEMA_REGISTRY_HEADER = re.compile(rb"\0(.{4})", re.DOTALL)
"""The Confluent wire format: a zero byte, then a big-endian schema id."""


class BrokerMessageDecoder:
    """Decodes one event from each message.

    Args:
        config: The columns and the model's traits.
        envelope_key: The value of the `key` option that selects the broker's own key or subject.
    """

    def __init__(self, config: SourceConfig, envelope_key: str) -> None:
        self._uses_envelope_key = config.columns.key == envelope_key
        if self._uses_envelope_key:
            config = replace(config, columns=replace(config.columns, key=None))
        self._config = config
        self._inferred_formats: dict[str, Any] = {}
        self._are_fields_verified = False

    def restore_inferred_formats(self, position: dict[str, Any]) -> None:
        self._inferred_formats = position[FORMATS_KEY]

    def add_inferred_formats(self, position: dict[str, Any]) -> dict[str, Any]:
        return {**position, FORMATS_KEY: copy.deepcopy(self._inferred_formats)}

    def decode(
        self,
        payloads: Sequence[bytes | None],
        get_timestamp: Callable[[int], float],
        get_key: Callable[[int], str | None],
        get_location: Callable[[int], str],
        position: dict[str, Any],
    ) -> PollResult:
        """Decode `payloads`, in which None is a tombstone. The three functions take an index into it.

        Args:
            payloads: The message bodies.
            get_timestamp: Returns the broker's timestamp, which is the same when a message is read again.
            get_key: Returns the broker's key or subject.
            get_location: Returns the message's offset or sequence number, as text for an error message.
            position: The source's position after these messages.
        """

        def describe_row(row: BadRow) -> tuple[str, bytes]:
            location, payload = get_location(row.line - 1), payloads[row.line - 1] or b""
            if header := SCHEMA_REGISTRY_HEADER.match(payload):
                framing = f"Schema Registry framing (schema id {int.from_bytes(header[1])})"
                return f"{location}: the message has {framing}; only plain JSON is supported", payload
            return row.describe_at(location), payload

        batch = self._decode_payloads([payload or b"null" for payload in payloads])
        if None in payloads:
            _mark_missing(batch, [line for line, payload in enumerate(payloads, 1) if payload is None])
        indices = (np.asarray(batch.lines, np.int64) - 1).tolist()
        if self._config.uses_ingestion_time:
            batch.events = assign_timestamps(batch.events, list(map(get_timestamp, indices)))
        if self._uses_envelope_key:
            keys = pl.Series(list(map(get_key, indices)), dtype=pl.String)
            if batch.value_indices is not None:  # each value column is a key of its own
                keys = (keys + "/").fill_null("") + batch.events["key"]
            batch.events = batch.events.with_columns(key=keys)
        return PollResult([batch], self.add_inferred_formats(position), describe_row=describe_row)

    def _decode_payloads(self, payloads: list[bytes]) -> EventBatch:
        if is_count_only(self._config):
            return make_count_batch(len(payloads), unit="message")
        batch = decode_messages(payloads, self._config.columns, self._config.traits, self._inferred_formats)
        self._are_fields_verified |= not batch.unknown_field_error and batch.events.height > 0
        if self._are_fields_verified:  # `decode_messages` knows only this batch
            batch.unknown_field_error = None
        return batch


def _mark_missing(batch: EventBatch, lines: list[int]) -> None:
    """Count `lines` as missing values, even if the value is a constant that needs no payload."""
    is_kept, line_set = ~np.isin(batch.lines, lines), set(lines)
    batch.events, batch.lines = batch.events.filter(is_kept), np.asarray(batch.lines, np.int64)[is_kept]
    if batch.value_indices is not None:
        batch.value_indices = batch.value_indices[is_kept]
    batch.bad_rows = [row for row in batch.bad_rows if row.line not in line_set]
    batch.missing_lines = np.union1d(np.asarray(batch.missing_lines, np.int64), lines)
