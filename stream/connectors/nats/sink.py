"""Records to a JetStream subject."""

import asyncio
from collections.abc import Sequence
from typing import Any

from stream.connectors.address import ServerAddress
from stream.connectors.nats.connection import REQUEST_TIMEOUT_SECONDS, NatsConnection
from stream.connectors.sink import RejectedMessage, Sink, SinkMessage
from stream.core.errors import UsageError

ID_HEADER = "Nats-Msg-Id"
HEADER_OVERHEAD_BYTES = len(f"NATS/1.0\r\n{ID_HEADER}: \r\n\r\n")
MESSAGE_TOO_LARGE_CODE = 10054


class NatsSink(Sink):
    """Sends the record id as Nats-Msg-Id, so the server discards repeats within the stream's duplicate window."""

    def __init__(self, address: ServerAddress) -> None:
        if {"*", ">"} & set(address.path.split(".")):
            raise UsageError(f"{address}: the subject of a sink must not contain a wildcard")
        self.name, self._subject, self._connection = str(address), address.path, NatsConnection(address)

    def send(self, messages: Sequence[SinkMessage]) -> list[RejectedMessage]:
        return self._connection.run_operation(lambda jetstream: self._publish_all(jetstream, messages))

    def close(self) -> None:
        self._connection.close()

    async def _publish_all(self, jetstream: Any, messages: Sequence[SinkMessage]) -> list[RejectedMessage]:
        # Tasks start in order. `publish_async` is unsuitable: it never completes the future of a rejected message.
        publications = (self._publish_message(jetstream, message) for message in messages)
        outcomes = await asyncio.gather(*publications, return_exceptions=True)
        if errors := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
            raise errors[0]
        return [outcome for outcome in outcomes if isinstance(outcome, RejectedMessage)]

    async def _publish_message(self, jetstream: Any, message: SinkMessage) -> RejectedMessage | None:
        # The server counts headers towards max_payload and closes the connection, but nats-py checks only the body.
        limit = self._connection.max_payload_bytes
        if len(message.body) + len(message.id) + HEADER_OVERHEAD_BYTES > limit:
            return RejectedMessage(
                message, f"the message size exceeds the server's max_payload of {limit:,} bytes"
            )
        try:
            await jetstream.publish(
                self._subject, message.body, 2 * REQUEST_TIMEOUT_SECONDS, headers={ID_HEADER: message.id}
            )
        except self._connection.library.js.errors.APIError as error:
            if error.err_code != MESSAGE_TOO_LARGE_CODE:
                raise
            return RejectedMessage(message, f"{error.description} (error {error.err_code})")
        return None
