"""The interface of a notification receiver, and the HTTP client that all webhooks use."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from stream.connectors.address import ServerAddress, expand_url
from stream.connectors.http_client import HttpClient, parse_retry_after
from stream.connectors.retry import TransientError
from stream.connectors.webhooks.notification import Notification
from stream.core.errors import StreamError, UsageError

REQUEST_TIMEOUT_SECONDS = 10.0
MESSAGE_ERROR_STATUSES = (400, 413, 422)
TRANSIENT_STATUSES = (302, 303, 307, 408, 409, 421, 423, 425, 429)
"""Statuses below 500 after which the same request may succeed."""

MIN_SECRET_LENGTH = 8
"""A segment of the URL's path or query with this many characters is redacted from responses."""


class MessageRejectedError(StreamError):
    """The receiver will never accept this message. Retrying it would block all later ones."""


class EndpointError(TransientError):
    """The URL or the credentials are wrong. No message can be delivered until someone corrects that."""


class Receiver(ABC):
    name: str
    """Identifies the receiver in messages. It must contain no secret."""

    batch_size = 1

    @abstractmethod
    def send(self, notifications: Sequence[Notification]) -> None:
        """Deliver up to `batch_size` notifications. May raise `TransientError` or `MessageRejectedError`."""

    def resend_alerts(self, get_firing: Callable[[], Iterable[Notification]]) -> None:  # noqa: B027 (optional)
        """Called whenever no message is pending, for a receiver whose alerts expire unless they are repeated."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Release the connection."""


class JsonReceiver(Receiver):
    """Posts each notification as a JSON object. `name` omits the URL's path, which is often the secret."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        match = re.fullmatch(
            r"(?i)(https?://)([^/?#]*@)?([^/?#,]+)([^\x00-\x1f\x7f]*)", expand_url(url).strip()
        )
        if not match:
            raise UsageError("a webhook must be a URL such as https://HOST/PATH")
        scheme, userinfo, host, path = match.groups("")
        address = ServerAddress(scheme + userinfo + host, options)
        segments = [segment for segment in re.split("[/?&=]", path) if len(segment) >= MIN_SECRET_LENGTH]
        address.add_secrets(path.partition("?")[0].removesuffix("/"), *segments)
        self.name, self._url = f"the webhook at {address}", scheme + host + path
        self._http = HttpClient(address, REQUEST_TIMEOUT_SECONDS)

    def send(self, notifications: Sequence[Notification]) -> None:
        (notification,) = notifications
        text = f"{notification.text} {notification.url}" if notification.url else notification.text
        self._post_json(msgspec.structs.replace(notification, text=text))

    def close(self) -> None:
        self._http.close()

    def _post_json(self, body: Any) -> None:
        with self._http.open_response(self._url, msgspec.json.encode(body)) as response:
            status, description = response.status_code, self._http.describe_response(response)
        if not response.is_success:
            raise make_delivery_error(status, description, parse_retry_after(response))


def make_delivery_error(status: int, description: str, retry_after: float = 0.0) -> StreamError:
    """Classify an unsuccessful HTTP status."""
    if status in MESSAGE_ERROR_STATUSES:
        return MessageRejectedError(description)
    if status in TRANSIENT_STATUSES or status >= 500:
        return TransientError(description, retry_after)
    return EndpointError(description)
