"""Logging and storage of events that cannot be processed, and of records that a sink rejects."""

import base64
import logging
import threading
import time
from collections.abc import Iterable

import msgspec

from stream.connectors.checkpointed_file import CheckpointedFile

log = logging.getLogger("stream")

LOG_BURST_COUNT = 100
"""Capacity of the token bucket that limits log messages. It refills at one token per second."""


class DeadLetterQueue:
    """Logs each dead letter, rate-limited, and appends every one to `file` if there is one. Thread-safe."""

    def __init__(self, file: CheckpointedFile | None, log_prefix: str = "") -> None:
        self._file, self.log_prefix = file, log_prefix
        self._tokens, self._refilled_at = float(LOG_BURST_COUNT), time.monotonic()
        self._suppressed_count = 0
        self._lock = threading.Lock()

    def add_letters(self, origin: dict[str, str], letters: Iterable[tuple[str, bytes]]) -> None:
        """Report `(reason, payload)` pairs. `origin` is `{"source": name}` or `{"sink": name}`."""
        with self._lock:
            entries = []
            for reason, payload in letters:
                self._log_reason(reason)
                if self._file:
                    entries.append({**origin, "reason": reason, **_encode_payload(payload)})
            if self._file and entries:
                self._file.file.write(msgspec.json.Encoder().encode_lines(entries))
                self._file.file.flush()

    def checkpoint(self, is_final: bool) -> None:
        with self._lock:
            if self._file:
                self._file.checkpoint(is_final)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _log_reason(self, reason: str) -> None:
        now = time.monotonic()
        self._tokens, self._refilled_at = min(self._tokens + now - self._refilled_at, LOG_BURST_COUNT), now
        if self._tokens < 1.0:
            self._suppressed_count += 1
            return
        suffix = f" (and {self._suppressed_count:,} more since the last report)" * bool(
            self._suppressed_count
        )
        log.warning("%sskipped %s%s", self.log_prefix, reason, suffix)
        self._tokens, self._suppressed_count = self._tokens - 1.0, 0


def _encode_payload(payload: bytes) -> dict[str, str]:
    try:
        return {"text": payload.decode()}
    except UnicodeError:
        return {"base64": base64.b64encode(payload).decode()}
