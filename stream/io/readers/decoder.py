"""Incremental decoding of text that arrives in chunks, and decoding of whole messages."""

import codecs
import copy
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from stream.core.errors import DataError
from stream.core.model import Traits
from stream.io.readers.batch import BadRow, EventBatch
from stream.io.readers.converter import EventConverter
from stream.io.readers.delimited import DelimitedParser
from stream.io.readers.dialect import Dialect, DialectSniffer, iter_lines
from stream.io.readers.input_options import DEFAULT_VALUE_COLUMN, InputOptions
from stream.io.readers.raw_columns import ParsedBlock
lazy from stream.io.readers.logs import LogParser
lazy from stream.io.readers.objects import ObjectParser

MAX_LINE_BYTES = 16 << 20


class StreamDecoder:
    """Decodes CSV, TSV, JSON Lines, bare values or log lines. The result does not depend on chunk boundaries.

    Args:
        options: The input options.
        traits: The model's traits.
        context: The result of another decoder's `get_context`. Feed this one from that decoder's pending bytes on.
        look_ahead: For whole files, as in `EventConverter`.
        skip_rows: As in `EventConverter`.
    """

    def __init__(
        self,
        options: InputOptions,
        traits: Traits,
        context: dict[str, Any] | None = None,
        *,
        look_ahead: bool = False,
        skip_rows: int = 0,
    ) -> None:
        self._options = options
        self._value_kind = traits.takes
        self._look_ahead = look_ahead
        self._converter = EventConverter(options, traits, look_ahead, skip_rows, is_ordered=True)
        self._sniffer = DialectSniffer(options, traits.takes, look_ahead)
        self._transcoder = codecs.getincrementaldecoder(options.encoding)() if options.encoding else None
        self._dialect: Dialect | None = None
        self._parser: DelimitedParser | ObjectParser | LogParser | None = None
        self._buffered_lines = (
            b""  # complete lines that depend on later ones: a preamble, an open quote, a footer
        )
        self._partial_line = bytearray()
        self._line_number = 1  # of the first pending byte
        self._after_return = False  # the last line ended in CR, so a following LF belongs to it
        self._in_long_line = False
        self._fed_bytes = 0
        if context and context["layout"]:
            self._restore_context(copy.deepcopy(context))
        elif options.is_log_format:
            self._set_dialect(Dialect())

    @property
    def pending_bytes(self) -> int:
        """The number of bytes that have been fed but are not yet part of a batch."""
        if not self._dialect:
            return self._fed_bytes
        if not self._transcoder:
            return len(self._buffered_lines) + len(self._partial_line)
        encoding = str(self._options.encoding)
        pending = (self._buffered_lines + self._partial_line).decode().encode(encoding)
        return len(pending) - len("".encode(encoding)) + len(self._transcoder.getstate()[0])

    @property
    def open_quote_line(self) -> int | None:
        """The line of the row whose quote has not been closed yet, if any."""
        return (
            self._line_number if isinstance(self._parser, DelimitedParser) and self._parser.in_quote else None
        )

    def get_context(self) -> dict[str, Any]:
        """Return the state after the consumed bytes, as JSON values. Source positions store it, so keys are fixed."""
        context = {
            "layout": msgspec.json.decode(msgspec.json.encode(self._dialect)),
            "objects": self._parser.state if self._parser else None,
            "line": self._line_number,
            "return": self._after_return and not self._buffered_lines,
            "overlong": self._in_long_line,
            "rows": self._converter.row_count,
            "learned": self._converter.inferred_formats,
            "codec": self._transcoder.getstate()[1] if self._transcoder else 0,
        }
        return copy.deepcopy(context)

    def _restore_context(self, context: dict[str, Any]) -> None:
        self._set_dialect(msgspec.convert(context["layout"], Dialect), context["objects"])
        self._line_number = context["line"]
        self._after_return = context["return"]
        self._in_long_line = context["overlong"]
        self._converter.row_count = context["rows"]
        self._converter.inferred_formats = context["learned"]
        if self._transcoder:
            self._transcoder.setstate((b"", context["codec"]))

    def feed(self, data: bytes) -> list[EventBatch]:
        """Return the rows that `data` completes."""
        self._fed_bytes += len(data)
        data = self._transcode(data, is_final=False)
        batches = []
        for start in range(0, len(data), MAX_LINE_BYTES):  # so only a chunk's first line can be too long
            batches += self._feed_chunk(data[start : start + MAX_LINE_BYTES])
        return batches

    def abandon_open_quote(self) -> list[EventBatch]:
        """Treat the open quote as stray, if it delays a later line that is a valid row."""
        later_lines = (line.decode(errors="replace") for line in self._buffered_lines.splitlines()[1:])
        parser = self._parser
        if isinstance(parser, DelimitedParser) and parser.in_quote and any(map(parser.is_row, later_lines)):
            return self._decode_lines(b"", is_final=True)
        return []

    def finish(self) -> list[EventBatch]:
        """Return the rows that the end of the input completes."""
        self._partial_line += self._transcode(b"", is_final=True)
        last_line, self._partial_line = bytes(self._partial_line), bytearray()
        batches = self._decode_lines(last_line + b"\n" * bool(last_line), is_final=True)
        batches += self._converter.finish()
        if self._parser and self._parser.unknown_field_error:
            raise self._parser.unknown_field_error
        return batches

    def _transcode(self, data: bytes, is_final: bool) -> bytes:
        try:
            return self._transcoder.decode(data, is_final).encode() if self._transcoder else data
        except UnicodeError as error:
            raise DataError(f"the input is not {self._options.encoding} text: {error}") from None

    def _feed_chunk(self, data: bytes) -> list[EventBatch]:
        if self._after_return and data.startswith(b"\n"):
            data = data[1:]
            self._buffered_lines += b"\n" * bool(self._buffered_lines)
        self._after_return = data.endswith(b"\r")
        batches = []
        if self._in_long_line or len(self._partial_line) + len(data) > MAX_LINE_BYTES:
            head = data.splitlines(keepends=True)[0] if data else b""
            if self._in_long_line or len(self._partial_line) + len(head.rstrip(b"\r\n")) > MAX_LINE_BYTES:
                batches = [] if self._in_long_line else self._reject_long_line()
                self._in_long_line = not head.endswith((b"\n", b"\r"))
                data = data[len(head) :]
        end = data.rfind(b"\n") + 1
        end = data.rfind(b"\r", end) + 1 or end
        if not end:
            self._partial_line += data
            return batches
        block = b"".join((self._partial_line, memoryview(data)[:end]))
        self._partial_line = bytearray(data[end:])
        return batches + self._decode_lines(block, is_final=False)

    def _reject_long_line(self) -> list[EventBatch]:
        batches = self._decode_lines(b"", is_final=True)
        line_number = self._line_number + len(self._buffered_lines.splitlines())
        message = f"line {line_number} is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
        if not self._dialect:
            raise DataError(message)
        raw = self._parse_block(b"", is_final=True).raw
        raw.malformed_rows.append(BadRow(self._line_number, message, is_malformed=True))
        self._line_number += 1
        self._partial_line.clear()
        return batches + self._converter.add(raw)

    def _decode_lines(self, block: bytes, is_final: bool) -> list[EventBatch]:
        if not self._dialect:
            block = self._sniff_dialect(block, is_final)
        else:
            block, self._buffered_lines = self._buffered_lines + block, b""
        if not block:
            return []
        raw, consumed_count, deferred_count = self._parse_block(_normalize_newlines(block), is_final)
        if deferred_count:
            self._buffered_lines = b"".join(block.splitlines(keepends=True)[consumed_count:])
        self._line_number += consumed_count
        return self._converter.add(raw)

    def _sniff_dialect(self, block: bytes, is_final: bool) -> bytes:
        """Buffer lines until the dialect is known, and then return those after the header."""
        self._buffered_lines += block
        result = self._sniffer.feed(block)
        if not result and is_final:
            result = self._sniffer.finish()
        if not result:
            if len(self._buffered_lines) > 2 * MAX_LINE_BYTES:
                raise DataError(
                    f"there is no header in the first {2 * MAX_LINE_BYTES >> 20} MiB of the input"
                )
            return b""
        self._set_dialect(result.dialect)
        self._line_number += result.preamble_line_count
        block, self._buffered_lines = self._buffered_lines.removeprefix(codecs.BOM_UTF8), b""
        return block[sum(map(len, islice(iter_lines(block), result.preamble_line_count))) :]

    def _set_dialect(self, dialect: Dialect, state: dict[str, Any] | None = None) -> None:
        self._dialect = dialect
        if self._options.is_log_format:
            self._parser = LogParser(self._options, "line", state)
        elif dialect.json:
            self._parser = ObjectParser(self._options, self._value_kind, "line", state)
        else:
            self._parser = DelimitedParser(
                dialect, self._options, self._value_kind, not self._look_ahead, state
            )

    def _parse_block(self, block: bytes, is_final: bool) -> ParsedBlock:
        assert self._parser
        return self._parser.parse_block(block, self._line_number, is_final, self._converter.has_rows)


def _normalize_newlines(block: bytes) -> bytes:
    """Replace CRLF and CR with LF."""
    if b"\r" not in block:
        return block
    data = np.frombuffer(block, np.uint8)
    if block.endswith(b"\n") and not ((data[:-1] == ord("\r")) & (data[1:] != ord("\n"))).any():
        return block.replace(b"\r", b"")  # several times faster than replacing the pair
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def decode_messages(
    messages: list[bytes],
    options: InputOptions,
    traits: Traits,
    inferred_formats: dict[str, Any] | None = None,
) -> EventBatch:
    """Decode one row from each message: a JSON object, a bare value or a log line.

    Args:
        messages: The payloads. A row's line number is its position in this list, starting from 1.
        options: The input options.
        traits: The model's traits.
        inferred_formats: JSON values, initially empty and updated in place. Pass the same dict for all batches of
            a stream, so that they share one kind of time and one vector length.
    """
    parser: LogParser | ObjectParser
    if options.is_log_format:
        parser = LogParser(options, "message")
    else:
        parser = ObjectParser(options, traits.takes, "message", {"value": DEFAULT_VALUE_COLUMN})
    converter = EventConverter(options, traits, look_ahead=False)
    converter.inferred_formats = {} if inferred_formats is None else inferred_formats
    return converter.convert(parser.parse_messages(messages))[0]
