"""Readers that turn files, pipes, tables and messages into batches of events.

Reading has two steps. A format's parser (`delimited`, `objects`, `logs`, `tables`) splits its input into
`RawColumns`. One `EventConverter` then parses the cells, so a number or a date means the same in every format.
"""

from stream.io.readers.batch import BadRow, EventBatch
from stream.io.readers.decoder import StreamDecoder, decode_messages
from stream.io.readers.dispatch import read_batches
from stream.io.readers.input_options import InputOptions
lazy from stream.io.readers.tables import combine_arrays

__all__ = [
    "BadRow",
    "EventBatch",
    "InputOptions",
    "StreamDecoder",
    "combine_arrays",
    "decode_messages",
    "read_batches",
]
