"""Events from standard input or a named pipe."""

import queue
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from stream.connectors.source import PollResult, Source, SourceConfig
from stream.connectors.text import (
    BLOCK_BYTES,
    OpenQuoteTimer,
    assign_ingestion_time,
    create_decoder,
    require_text,
)

PIPE_BUFFER_BYTES = 1 << 20
"""The largest pipe buffer that Linux allows an unprivileged user. The default size makes batches too small."""


class PipeSource(Source):
    """Reads on a separate thread, since not every platform can wait for a pipe with a timeout."""

    lag_unit = "bytes"
    is_replayable = False

    def __init__(self, path: Path | None, config: SourceConfig) -> None:
        self.name = str(path or "standard input")
        self._path, self._config = path, config
        self._decoder, self._quote_timer = create_decoder(config), OpenQuoteTimer()
        self._chunks: queue.SimpleQueue[bytes | OSError] = queue.SimpleQueue()
        self._read_bytes = self._consumed_bytes = 0
        self._space_available = threading.Event()
        self._reader_thread = threading.Thread(target=self._run_reader, name="pipe", daemon=True)

    def poll(self, timeout: float) -> PollResult:
        if self._reader_thread.ident is None:
            self._reader_thread.start()
        try:
            chunks = [self._chunks.get(timeout=timeout)]
        except queue.Empty:
            batches = self._quote_timer.flush_if_expired(self._decoder)
            return PollResult(assign_ingestion_time(batches, self._config), is_idle=not batches)
        chunks += [self._chunks.get() for _ in range(self._chunks.qsize())]
        data = b"".join(chunk for chunk in chunks if isinstance(chunk, bytes))
        if not self._consumed_bytes:
            require_text(data)
        self._consumed_bytes += len(data)
        self._space_available.set()
        if isinstance(last_chunk := chunks[-1], OSError) or not last_chunk:
            if data:  # defer the end of input to the next poll, so that an error there cannot discard `data`
                self._chunks.put(last_chunk)
            elif isinstance(last_chunk, OSError):
                raise last_chunk
            else:
                return PollResult(assign_ingestion_time(self._decoder.finish(), self._config), is_last=True)
        batches, lag = self._decoder.feed(data), self._read_bytes - self._consumed_bytes
        if not lag:
            batches += self._quote_timer.flush_if_expired(self._decoder)
        return PollResult(assign_ingestion_time(batches, self._config), lag=lag)

    def _run_reader(self) -> None:
        try:
            if self._path:
                with self._path.open("rb", buffering=0) as file:
                    self._read_chunks(file)
            else:  # a thread that is blocked in the buffered reader would hold its lock at exit
                self._read_chunks(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer))
        except OSError as error:
            self._chunks.put(error)

    def _read_chunks(self, file: Any) -> None:
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(file.fileno(), fcntl.F_SETPIPE_SZ, PIPE_BUFFER_BYTES)
        while (data := file.read(PIPE_BUFFER_BYTES)) != b"":
            if data is None:  # another process has made the pipe non-blocking
                time.sleep(0.001)
                continue
            self._read_bytes += len(data)
            self._chunks.put(data)
            while self._read_bytes - self._consumed_bytes >= BLOCK_BYTES:
                self._space_available.wait()
                self._space_available.clear()
        self._chunks.put(b"")
