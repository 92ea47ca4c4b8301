"""The retry policy of every connector: exponential backoff with jitter, until cancelled."""

import logging
import random
import time
from collections.abc import Callable

from stream.core.errors import StreamError

log = logging.getLogger("stream")

INITIAL_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 30.0
CANCELLATION_POLL_SECONDS = 0.05


class TransientError(StreamError):
    """A failure, such as a lost connection, after which the call may be repeated.

    Args:
        message: The cause, with no secrets.
        retry_after: The minimum delay in seconds that the server requested.
    """

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class CancellationToken:
    """A request to stop. It takes no lock, so a signal handler may call `cancel`.

    Args:
        parent: A token whose cancellation also cancels this one.
    """

    def __init__(self, parent: CancellationToken | None = None) -> None:
        self._parent, self._is_cancelled = parent, False

    @property
    def is_cancelled(self) -> bool:
        return self._is_cancelled or (self._parent is not None and self._parent.is_cancelled)

    def cancel(self) -> None:
        self._is_cancelled = True

    def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`, or until cancelled."""
        deadline = time.monotonic() + seconds
        while not self.is_cancelled and (remaining := deadline - time.monotonic()) > 0:
            time.sleep(min(remaining, CANCELLATION_POLL_SECONDS))


def retry_with_backoff[T](operation: Callable[[], T], name: str, cancellation: CancellationToken) -> T:
    """Call `operation` until it raises no `TransientError`. After cancellation, that error is raised.

    Args:
        operation: The call to repeat.
        name: Identifies the connector in log messages.
        cancellation: Interrupts the delay between attempts.
    """
    backoff, logged_message = INITIAL_BACKOFF_SECONDS, None
    while True:
        try:
            result = operation()
        except TransientError as error:
            if not cancellation.is_cancelled:
                if str(error) != logged_message or backoff == MAX_BACKOFF_SECONDS:
                    log.warning("%s: %s; retrying", name, logged_message := str(error))
                cancellation.sleep(max(backoff * random.uniform(0.5, 1.0), error.retry_after))
                backoff = min(2 * backoff, MAX_BACKOFF_SECONDS)
            if cancellation.is_cancelled:
                raise TransientError(f"{name}: {error}") from None
        else:
            if logged_message:
                log.info("%s: connected", name)
            return result
