"""Records to a Kafka topic."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from stream.connectors.address import ServerAddress
from stream.connectors.kafka.client import REQUEST_TIMEOUT_SECONDS, KafkaClientFactory
from stream.connectors.retry import TransientError
from stream.connectors.sink import RejectedMessage, Sink, SinkMessage
from stream.core.errors import StreamError

DEFAULT_CONFIG = {"enable.idempotence": True, "message.timeout.ms": 0, "partitioner": "murmur2_random"}
FIXED_CONFIG = {"delivery.report.only.error": False, "acks": "all"}
RECORD_ERRORS = ("MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE", "INVALID_RECORD")
"""Errors that are caused by a record's content, so that retrying it cannot succeed."""


class KafkaSink(Sink):
    """The producer itself retries indefinitely and in order, so a repeated `send` only resumes waiting.

    A broker rejects a whole batch for one oversized record. The messages of such a batch are therefore sent again
    one at a time, and only those that fail alone are rejected.
    """

    def __init__(self, address: ServerAddress) -> None:
        self.name, self._factory = str(address), KafkaClientFactory(address)
        self._producer = self._factory.create_client(
            self._factory.library.Producer, DEFAULT_CONFIG, FIXED_CONFIG
        )
        self._in_flight: Sequence[SinkMessage] = ()
        self._failed_in_batch: deque[SinkMessage] = deque()
        self._rejected: list[RejectedMessage] = []
        self._error: Any = None

    def send(self, messages: Sequence[SinkMessage]) -> list[RejectedMessage]:
        if messages is not self._in_flight:
            self._in_flight, self._failed_in_batch, self._rejected, self._error = messages, deque(), [], None
            for message in messages:
                self._produce_message(message, is_batched=True)
        self._wait_for_delivery()
        while self._failed_in_batch:
            self._produce_message(self._failed_in_batch.popleft(), is_batched=False)
            self._wait_for_delivery()
        return self._rejected

    def close(self) -> None:
        self._producer.purge()
        self._producer.flush(0)

    def _produce_message(self, message: SinkMessage, is_batched: bool) -> None:
        on_delivery = partial(self._handle_delivery, message, is_batched)
        while True:
            try:
                self._producer.produce(
                    self._factory.topic,
                    message.body,
                    message.key,
                    headers={"id": message.id},
                    on_delivery=on_delivery,
                )
                return
            except BufferError:
                self._producer.poll(0.1)
            except self._factory.library.KafkaException as error:
                self._handle_delivery(message, False, error.args[0])
                return

    def _handle_delivery(
        self, message: SinkMessage, is_batched: bool, error: Any, _report: Any = None
    ) -> None:
        if error is None:
            return
        if error.name() not in RECORD_ERRORS:
            self._error = self._error or error
        elif is_batched:
            self._failed_in_batch.append(message)
        else:
            self._rejected.append(RejectedMessage(message, self._factory.format_error(error)))

    def _wait_for_delivery(self) -> None:
        factory = self._factory
        try:
            pending_count = self._producer.flush(REQUEST_TIMEOUT_SECONDS)
        except factory.library.KafkaException as error:
            self._error, pending_count = error, 0
        if factory.fatal_error or self._error:
            cause = factory.fatal_error or factory.format_error(self._error)
            raise StreamError(f"cannot write to {self.name}: {cause}")
        if pending_count:
            raise TransientError(factory.last_error or "the brokers have not acknowledged the last records")
        factory.last_error = None
