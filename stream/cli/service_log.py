"""The log format of `serve`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from stream.core.values import escape_unprintable

LOGGER_NAMES = ("stream", "uvicorn")


class ServiceLogFormatter(logging.Formatter):
    """Formats `TIME LEVEL message` on one line, followed by the traceback if there is one."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        lines = [f"{time.removesuffix('+00:00')}Z {record.levelname} {record.getMessage().rstrip()}"]
        if record.exc_info:
            lines += (f"  {line}" for line in self.formatException(record.exc_info).split("\n"))
        return "\n".join(map(escape_unprintable, lines))


@contextmanager
def use_service_log_format() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(ServiceLogFormatter())
    previous_handlers = {logger: logger.handlers for logger in map(logging.getLogger, LOGGER_NAMES)}
    for logger in previous_handlers:
        logger.handlers = [handler]
    try:
        yield
    finally:
        for logger, handlers in previous_handlers.items():
            logger.handlers = handlers
