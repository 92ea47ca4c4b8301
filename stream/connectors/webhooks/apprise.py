"""Notifications to chat, paging and email services, through Apprise."""

import html
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from stream.connectors.address import expand_url, get_scheme, import_client_library
from stream.connectors.retry import TransientError
from stream.connectors.webhooks.notification import ZERO_WIDTH_SPACE, Notification
from stream.connectors.webhooks.receiver import (
    EndpointError,
    MessageRejectedError,
    Receiver,
    make_delivery_error,
)
from stream.core.errors import StreamError, UsageError
from stream.engine.alerts.reasons import WARNING

MAX_UNCLASSIFIED_ATTEMPTS = 5


class AppriseReceiver(Receiver):
    """Apprise gives the cause of a failure only in its log, which is parsed but not shown: it may quote secrets."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.name = f"the {get_scheme(url)}:// webhook"
        self._unclassified_count = 0
        if options:
            raise UsageError(f"{self.name} takes its options in the URL, got {', '.join(options)}")
        self._apprise = import_client_library("apprise", "apprise", "notify").Apprise()
        logger = logging.getLogger("apprise")
        logger.setLevel(logging.DEBUG)  # an SMTP status is logged only at this level
        logger.propagate = False
        url = expand_url(url)
        if get_scheme(url) == "pagerduty" and not re.search(r"[?&]action=", url):
            url += f"{'&' if '?' in url else '?'}action=map"  # by default, even a resolution would page
        if not self._apprise.add([url]):
            raise UsageError(
                f"{self.name} is not a valid Apprise URL, and a webhook must be one or be http(s)://"
            )

    def send(self, notifications: Sequence[Notification]) -> None:
        (notification,) = notifications
        notify_type = "warning" if notification.severity == WARNING else "failure"
        # Apprise escapes HTML where a service needs it, but preserves Slack's <...> mentions.
        title, body = (
            html.unescape(text).replace("<", f"<{ZERO_WIDTH_SPACE}")
            for text in (notification.title, notification.text)
        )
        body += f" {notification.url}" if notification.url else ""
        is_resolved = notification.status == "resolved"
        with self._apprise.notify(
            body,
            title,
            notify_type="success" if is_resolved else notify_type,
            body_format="text",
            log_level=logging.DEBUG,
        ) as result:
            if not result:
                raise self._classify_failure(list(result.logs()))
        self._unclassified_count = 0

    def _classify_failure(self, entries: list[Any]) -> StreamError:
        warnings = "\n".join(entry.message for entry in entries if entry.level != "DEBUG")
        if match := re.search(r"error=([345]\d\d)\b", warnings):
            return make_delivery_error(int(match[1]), f"HTTP status {match[1]}")
        for entry in entries:
            if match := re.match(r"Socket Exception: (?:\{.*?)?\((5\d\d), b", entry.message):
                return EndpointError(f"SMTP status {match[1]}")
        if "connection error" in warnings.lower():
            return TransientError("Apprise could not connect")
        self._unclassified_count += 1
        error_class = (
            TransientError if self._unclassified_count % MAX_UNCLASSIFIED_ATTEMPTS else MessageRejectedError
        )
        return error_class("Apprise could not deliver the notification")
