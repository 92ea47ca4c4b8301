"""Errors that have an HTTP status."""

from stream.core.errors import StreamError
from stream.service.storage import StoreWriteError


class HttpError(StreamError):
    """A rejected request, which has changed nothing."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class OverloadedError(HttpError):
    """A rejected request that may succeed if retried."""


def get_http_status(error: StreamError) -> int:
    if isinstance(error, HttpError):
        return error.status
    return 503 if isinstance(error, StoreWriteError) else 422
