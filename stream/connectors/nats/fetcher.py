"""Pull requests to a JetStream consumer.

nats-py's `fetch` takes any message with a `Status` header for a server's reply, and cannot limit a batch's bytes.
"""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec

MAX_FETCH_BYTES = 16 << 20
"""The server disconnects a client that has 64 MiB pending."""

MIN_EXPIRY_SECONDS = 0.001
"""A request with an expiry of 0 never expires."""


class MessageFetcher:
    """Receives a consumer's messages. Await `subscribe` before the first fetch.

    Args:
        client: The connected nats-py client.
        request_subject: The consumer's `MSG.NEXT` API subject.
        reply_timeout: The seconds to wait for the server after a request has expired.
    """

    def __init__(self, client: Any, request_subject: str, reply_timeout: float) -> None:
        self._client, self._request_subject, self._reply_timeout = client, request_subject, reply_timeout
        self._inbox, self._request_count = client.new_inbox(), 0
        self._messages: list[Any] = []
        self._batch_size, self._is_complete = 0, asyncio.Event()

    async def subscribe(self) -> None:
        await self._client.subscribe(f"{self._inbox}.*", cb=self._handle_message)

    async def fetch_messages(self, batch_size: int, timeout: float) -> list[Any]:
        """Wait for `batch_size` messages, for `MAX_FETCH_BYTES` or for `timeout` seconds, whichever is first."""
        if not self._messages:  # otherwise, some arrived after the previous fetch had timed out
            self._request_count, self._batch_size = self._request_count + 1, batch_size
            self._is_complete.clear()
            request = {
                "batch": batch_size,
                "expires": round(max(timeout, MIN_EXPIRY_SECONDS) * 1e9),
                "max_bytes": max(MAX_FETCH_BYTES, 2 * self._client.max_payload),
            }
            await self._client.publish(
                self._request_subject, msgspec.json.encode(request), self._reply_subject
            )
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_complete.wait(), timeout + self._reply_timeout)
        messages, self._messages = self._messages, []
        return messages

    @property
    def _reply_subject(self) -> str:
        return f"{self._inbox}.{self._request_count}"

    async def _handle_message(self, message: Any) -> None:
        """A stored message has a subject for its acknowledgement. Anything else is a status, which ends a request."""
        if message.reply:
            self._messages.append(message)
        if len(self._messages) >= self._batch_size or (
            not message.reply and message.subject == self._reply_subject
        ):
            self._is_complete.set()
