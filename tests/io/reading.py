"""Helpers that read text or bytes through `read_batches`."""

import io

from stream.core.model import Traits
from stream.io.readers import InputOptions, StreamDecoder, read_batches


def read_all(source, takes="number", timezone="UTC", skip_rows=0, **options):
    """`source` is a file's content if it is text or bytes."""
    if isinstance(source, str | bytes):
        source = io.BytesIO(source.encode() if isinstance(source, str) else source)
    traits = Traits("numbers", takes, timezone=timezone)
    return list(read_batches(source, InputOptions.of(**options), traits, skip_rows=skip_rows))


def read_rows(source, **options):
    batches = read_all(source, **options)
    assert [row.message for batch in batches for row in batch.bad_rows] == []
    return [row for batch in batches for row in batch.events.rows()]


def read_values(source, **options):
    return [row[-1] for row in read_rows(source, **options)]


def read_errors(source, **options):
    return [row.message for batch in read_all(source, **options) for row in batch.bad_rows]


def decode_by_line(text, takes="number", **options):
    """Decode as a live source would, resuming from the saved context after each line."""
    arguments = InputOptions.of(**options), Traits("numbers", takes)
    decoder, batches, pending = StreamDecoder(*arguments), [], b""
    for line in text.encode().splitlines(keepends=True):
        data = pending + line
        batches += decoder.feed(data)
        pending = data[len(data) - decoder.pending_bytes :]
        decoder = StreamDecoder(*arguments, decoder.get_context())
    batches += decoder.feed(pending) + decoder.finish()
    return [row for batch in batches for row in batch.events.rows()], [
        row.message for batch in batches for row in batch.bad_rows
    ]
