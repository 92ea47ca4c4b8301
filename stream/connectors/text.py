"""Incremental decoding of the text from a pipe or a tailed file."""

import time
from typing import Any

import polars as pl

from stream.connectors.ingestion_time import assign_timestamps
from stream.connectors.source import SourceConfig
from stream.core.errors import DataError
from stream.io.readers import EventBatch, StreamDecoder
from stream.io.readers.dispatch import UNSUPPORTED_SIGNATURES

BLOCK_BYTES = 2 << 20
"""The maximum size of one batch from a backlog."""

OPEN_QUOTE_TIMEOUT_SECONDS = 2.0
"""How long an unclosed quote may delay the rows after it."""

BINARY_SIGNATURES = {
    b"\x1f\x8b": "compressed with gzip; use replay, or pipe it through `gzip -dc`",
    b"PAR1\x15": "a Parquet file, which cannot be appended to; use replay",
    **UNSUPPORTED_SIGNATURES,
}


def require_text(head: bytes) -> None:
    for signature, description in BINARY_SIGNATURES.items():
        if head.startswith(signature):
            raise DataError(f"the input is {description}")


def is_count_only(config: SourceConfig) -> bool:
    """Whether each row counts as 1 whatever its content, as under `bucket` with no column options."""
    columns = config.columns
    return columns.value is not None and not columns.get_named_roles() and not columns.is_log_format


def make_count_batch(row_count: int, preceding_rows: int = 0, unit: str = "line") -> EventBatch:
    """Return a batch of `row_count` events with the value 1."""
    events = pl.DataFrame({"value": pl.repeat(1.0, row_count, eager=True)})
    lines = range(preceding_rows + 1, preceding_rows + row_count + 1)
    return EventBatch(events, [], lines, range(0), preceding_rows + row_count, unit, {}, lambda line: None)


class LineCounter:
    """Replaces a `StreamDecoder` when lines are only counted, so that they may contain any text."""

    def __init__(self, row_count: int) -> None:
        self._row_count = row_count
        self.pending_bytes = 0

    def get_context(self) -> dict[str, Any]:
        return {"layout": None, "rows": self._row_count}

    def feed(self, data: bytes) -> list[EventBatch]:
        line_count = data.count(b"\n")
        self.pending_bytes = len(data) - data.rfind(b"\n") - 1 + (0 if line_count else self.pending_bytes)
        self._row_count += line_count
        return [make_count_batch(line_count, self._row_count - line_count)] if line_count else []

    def finish(self) -> list[EventBatch]:
        return self.feed(b"\n") if self.pending_bytes else []


class OpenQuoteTimer:
    """Treats a quote that stays open for OPEN_QUOTE_TIMEOUT_SECONDS as a malformed row."""

    def __init__(self) -> None:
        self._line: int | None = None
        self._opened_at = 0.0

    def flush_if_expired(self, decoder: StreamDecoder | LineCounter) -> list[EventBatch]:
        """Return the rows behind an expired quote. Call it only after feeding all available input."""
        if isinstance(decoder, LineCounter):
            return []
        now = time.monotonic()
        if decoder.open_quote_line != self._line:
            self._line, self._opened_at = decoder.open_quote_line, now
        if self._line is None or now - self._opened_at < OPEN_QUOTE_TIMEOUT_SECONDS:
            return []
        self._opened_at = now
        return decoder.abandon_open_quote()


def create_decoder(
    config: SourceConfig, context: dict[str, Any] | None = None, skip_rows: int = 0
) -> StreamDecoder | LineCounter:
    if is_count_only(config):
        return LineCounter(context["rows"] if context else 0)
    return StreamDecoder(config.columns, config.traits, context, skip_rows=skip_rows)


def assign_ingestion_time(batches: list[EventBatch], config: SourceConfig) -> list[EventBatch]:
    """Give the events the current time, if they need a time and have none."""
    for batch in batches if config.uses_ingestion_time else ():
        batch.events = assign_timestamps(batch.events, time.time())
    return batches
