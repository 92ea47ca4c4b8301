"""Events from a JetStream subject."""

import logging
from typing import Any

from stream.connectors.address import ServerAddress
from stream.connectors.messages import BrokerMessageDecoder
from stream.connectors.nats.connection import REQUEST_TIMEOUT_SECONDS, NatsConnection
from stream.connectors.retry import TransientError
from stream.connectors.source import CheckpointMetadata, PollResult, Source, SourceConfig
from stream.connectors.timer import PeriodicTimer
from stream.core.errors import UsageError

log = logging.getLogger("stream")

MAX_FETCH_MESSAGES = 5000
CONSUMER_CHECK_SECONDS = 2.0
INACTIVE_THRESHOLD_SECONDS = 60.0
"""The server deletes the consumer of a killed process after this long."""


class NatsSource(Source):
    """The position is the stream sequence number, so acknowledgements are not used.

    Each connection creates an ephemeral consumer at that position. Redelivered messages are discarded, and after a
    gap in the delivery sequence the consumer is recreated.
    """

    def __init__(self, address: ServerAddress, config: SourceConfig) -> None:
        self.name, self.position_key = str(address), f"nats:{address.path}"
        self._subject, self._connection = address.path, NatsConnection(address)
        self._decoder = BrokerMessageDecoder(config, "@subject")
        self._sequence, self._timestamp = 0, 0.0  # of the last message returned
        self._max_batch_rows = self._fetch_limit = min(MAX_FETCH_MESSAGES, config.batch_rows)
        self._is_sequence_invalid = False
        self._fetcher: Any = None
        self._consumer_path = "", ""  # the names of the stream and the consumer
        self._subscribed_connection = 0  # the `connection_count` of the subscription, or 0 to subscribe again
        self._sent_count = self._received_count = self._pending_count = 0
        self._consumer_timer = PeriodicTimer(CONSUMER_CHECK_SECONDS)
        self._stream_timer = PeriodicTimer(CONSUMER_CHECK_SECONDS)

    def restore_position(self, metadata: CheckpointMetadata) -> None:
        super().restore_position(metadata)
        if position := self._position:
            self._sequence, self._timestamp = position["sequence"], position["time"]
            self._decoder.restore_inferred_formats(position)

    def poll(self, timeout: float) -> PollResult:
        fetched = self._connection.run_operation(lambda jetstream: self._fetch_messages(jetstream, timeout))
        messages, sequences, timestamps = [], [], []
        for message in fetched:
            metadata = message.metadata
            if metadata.sequence.consumer != self._received_count + 1:
                self._subscribed_connection, self._pending_count = 0, max(self._pending_count, 1)
                break
            self._received_count, self._pending_count = metadata.sequence.consumer, metadata.num_pending
            sequence, timestamp = metadata.sequence.stream, metadata.timestamp.timestamp()
            if timestamp > self._timestamp if self._is_sequence_invalid else sequence > self._sequence:
                self._sequence, self._timestamp, self._is_sequence_invalid = sequence, timestamp, False
                messages.append(message)
                sequences.append(sequence)
                timestamps.append(timestamp)
        if not messages:
            return PollResult(lag=self._pending_count, is_idle=not fetched)
        result = self._decoder.decode(
            [message.data for message in messages],
            timestamps.__getitem__,
            lambda index: messages[index].subject,
            lambda index: f"sequence {sequences[index]}",
            {"sequence": self._sequence, "time": self._timestamp},
        )
        result.lag = self._pending_count
        return result

    def close(self) -> None:
        self._connection.close()

    async def _fetch_messages(self, jetstream: Any, timeout: float) -> list[Any]:
        if self._subscribed_connection != self._connection.connection_count:
            await self._subscribe(jetstream)
        elif self._stream_timer.is_due:  # a second stream may have been created under the wildcard
            await self._find_stream_name()
        # A fetch waits until it is full, so request only the messages that are known to be pending.
        count = min(self._pending_count, self._fetch_limit)
        messages: list[Any] = await self._fetcher.fetch_messages(
            count or 1, REQUEST_TIMEOUT_SECONDS if count > 1 else timeout
        )
        if messages:
            return messages
        if self._sent_count > self._received_count:  # this fetch would have returned it, so it was lost
            self._subscribed_connection = 0
        elif self._pending_count or self._consumer_timer.is_due:  # a deleted consumer also returns nothing
            consumer = await jetstream.consumer_info(*self._consumer_path)
            self._pending_count, self._sent_count = consumer.num_pending, consumer.delivered.consumer_seq
            self._consumer_timer.restart()
        return []

    async def _find_stream_name(self) -> str:
        response = await self._connection.request_api("STREAM.NAMES", subject=self._subject)
        names: list[str] = sorted(response["streams"] or ())
        if not names:
            raise TransientError("no stream contains this subject")
        if len(names) > 1:
            raise UsageError(
                f"{self.name}: the subject must match one stream, but matches {', '.join(names)}; "
                "use a separate source for each stream"
            )
        self._stream_timer.restart()
        return names[0]

    async def _subscribe(self, jetstream: Any) -> None:
        api, stream_name = self._connection.library.js.api, await self._find_stream_name()
        stream = await jetstream.stream_info(stream_name)
        if stream.config.retention != api.RetentionPolicy.LIMITS:
            raise UsageError(
                f"the retention of the stream {stream_name} must be `limits`: with any other, delivered messages "
                "are deleted and would be lost in a crash"
            )
        self._is_sequence_invalid = not await self._is_position_valid(jetstream, stream_name, stream.state)
        if self._is_sequence_invalid:
            log.warning("%s: the stream was recreated or truncated; continuing by timestamp", self.name)
        elif self._sequence and (expired_count := stream.state.first_seq - self._sequence - 1) > 0:
            log.warning(
                "%s: up to %s messages expired before they were read", self.name, f"{expired_count:,}"
            )
        config = api.ConsumerConfig(
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=1 if self._is_sequence_invalid else self._sequence + 1,
            ack_policy=api.AckPolicy.NONE,
            filter_subject=self._subject,
            inactive_threshold=INACTIVE_THRESHOLD_SECONDS,
            mem_storage=True,
        )
        consumer = await jetstream.add_consumer(stream_name, config)
        # The server's `max_request_batch` becomes the consumer's `max_batch`, and larger fetches return nothing.
        info = await self._connection.request_api(f"CONSUMER.INFO.{stream_name}.{consumer.name}")
        self._fetch_limit = min(self._max_batch_rows, info["config"].get("max_batch") or MAX_FETCH_MESSAGES)
        self._consumer_path = stream_name, consumer.name
        self._fetcher = await self._connection.create_fetcher(*self._consumer_path)
        self._subscribed_connection, self._pending_count = (
            self._connection.connection_count,
            consumer.num_pending,
        )
        self._sent_count = self._received_count = 0

    async def _is_position_valid(self, jetstream: Any, stream_name: str, stream_state: Any) -> bool:
        """Whether the saved sequence number still refers to the last message that was processed."""
        if self._sequence > stream_state.last_seq:
            return False
        if self._sequence < max(stream_state.first_seq, 1):
            return True
        try:
            message = await jetstream.get_msg(stream_name, self._sequence)
        except self._connection.library.js.errors.NotFoundError:
            return True
        return bool(abs(message.time.timestamp() - self._timestamp) < 1e-5)
