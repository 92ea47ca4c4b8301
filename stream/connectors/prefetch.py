"""Polling of a source on a background thread, one result ahead of processing."""

import logging
import queue
import threading
from collections.abc import Iterator
from contextlib import closing, suppress

from stream.connectors.retry import CancellationToken, TransientError, retry_with_backoff
from stream.connectors.source import PollResult, Source
from stream.connectors.timer import PeriodicTimer

log = logging.getLogger("stream")

POLL_TIMEOUT_SECONDS = 0.1
"""A source with no data for this long is idle."""

LAG_LOG_INTERVAL_SECONDS = 5.0
SHUTDOWN_TIMEOUT_SECONDS = 2.0
"""How long shutdown waits for a source that is blocked in a call."""


class SourcePrefetcher:
    """Yields the source's results, and an empty result whenever none arrives within POLL_TIMEOUT_SECONDS.

    Iteration stops at the end of the input or on cancellation. If the source is not replayable, the results that
    were already read are yielded first.
    """

    def __init__(self, source: Source, cancellation: CancellationToken) -> None:
        self.source, self._cancellation = source, CancellationToken(cancellation)
        self.lag = 0
        self.has_ended = self.is_connected = False
        self._results: queue.Queue[PollResult | Exception | None] = queue.Queue(1)
        self._thread = threading.Thread(target=self._run_poll_loop, name="source", daemon=True)
        self._lag_timer, self._has_logged_lag = PeriodicTimer(LAG_LOG_INTERVAL_SECONDS), False
        self._closed = threading.Event()

    def __iter__(self) -> Iterator[PollResult]:
        self._thread.start()
        shutdown_seconds = 0.0
        while shutdown_seconds < SHUTDOWN_TIMEOUT_SECONDS:
            try:
                result = self._results.get(timeout=POLL_TIMEOUT_SECONDS)
            except queue.Empty:
                result = PollResult(lag=self.lag)
                shutdown_seconds += POLL_TIMEOUT_SECONDS * self._cancellation.is_cancelled
            if result is None or (self._cancellation.is_cancelled and self.source.is_replayable):
                return
            if isinstance(result, Exception):
                raise result
            self.has_ended = result.is_last
            self._update_lag(result.lag)
            yield result

    def close(self) -> None:
        self._cancellation.cancel()
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join(SHUTDOWN_TIMEOUT_SECONDS)

    def _run_poll_loop(self) -> None:
        with closing(self.source):
            try:
                while not self._cancellation.is_cancelled:
                    result = retry_with_backoff(self._poll_source, self.source.name, self._cancellation)
                    self._enqueue(result)
                    if result.is_last:
                        break
            except TransientError:  # raised only after cancellation
                pass
            except Exception as error:
                self._enqueue(error)
            self._enqueue(None)
            self._closed.wait()  # keep the source open for the final `commit_position`

    def _poll_source(self) -> PollResult:
        try:
            result = self.source.poll(POLL_TIMEOUT_SECONDS)
        except Exception:
            self.is_connected = False
            raise
        self.is_connected = True
        return result

    def _enqueue(self, item: PollResult | Exception | None) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                self._results.put(item, timeout=POLL_TIMEOUT_SECONDS / 2)
                break

    def _update_lag(self, lag: int) -> None:
        self.lag = lag
        if not lag:
            if self._has_logged_lag:
                log.info("%s: caught up", self.source.name)
            self._has_logged_lag = False
            self._lag_timer.restart()
        elif self._lag_timer.is_due:
            log.info("%s: %s %s behind", self.source.name, f"{lag:,}", self.source.lag_unit)
            self._has_logged_lag = True
            self._lag_timer.restart()
