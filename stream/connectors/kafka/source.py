"""Events from a Kafka topic."""

import logging
import time
from contextlib import suppress
from typing import Any

from stream.connectors.address import ServerAddress
from stream.connectors.kafka.assignment import PartitionAssignment
from stream.connectors.kafka.client import REQUEST_TIMEOUT_SECONDS, KafkaClientFactory
from stream.connectors.kafka.merging import BufferedMessage, PartitionBuffer, pop_ready_messages
from stream.connectors.messages import BrokerMessageDecoder
from stream.connectors.retry import TransientError
from stream.connectors.source import CheckpointMetadata, PollResult, Source, SourceConfig
from stream.connectors.timer import PeriodicTimer
from stream.core.errors import StateError, StreamError, UsageError

log = logging.getLogger("stream")

MAX_FETCH_MESSAGES = 20_000
MAX_BUFFERED_MESSAGES = 50_000
"""A partition is paused while this many of its messages wait for the merge."""

METADATA_REFRESH_SECONDS = 10.0
OFFSET_RESET_INDEXES = {"earliest": 0, "beginning": 0, "smallest": 0, "latest": 1, "end": 1, "largest": 1}
"""For each `auto.offset.reset`, the index into a partition's (low, high) offsets."""

DEFAULT_CONFIG = {"group.id": "bayes-stream", "fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
FIXED_CONFIG = {"enable.auto.commit": False, "enable.partition.eof": True, "auto.offset.reset": "error"}


class KafkaSource(Source):
    """Reads from the offsets in the saved state. They are committed to a `group.id` only for lag monitoring."""

    def __init__(
        self,
        address: ServerAddress,
        config: SourceConfig,
        partitions: Any = None,
        partitioner: str | None = None,
    ) -> None:
        self.name, self.position_key = str(address), f"kafka:{address.path}"
        self._factory = KafkaClientFactory(address)
        self._kafka = self._factory.library
        self._assignment = PartitionAssignment(
            self._kafka, partitions, partitioner, config.columns.key is not None
        )
        self._decoder = BrokerMessageDecoder(config, "@key")
        if (offset_reset := address.options.pop("auto.offset.reset", "earliest")) not in OFFSET_RESET_INDEXES:
            raise UsageError(
                f"{address}: auto.offset.reset must be earliest or latest, got {address.redact(offset_reset)!r}"
            )
        self._offset_reset_index = OFFSET_RESET_INDEXES[offset_reset]
        self._commits_offsets = "group.id" in address.options
        self._max_batch_rows = config.batch_rows
        self._consumer: Any = None
        self._partitions: dict[int, PartitionBuffer] = {}
        self._saved_offsets: dict[str, int] = {}
        self._cluster_id: str | None = None
        self._uncommitted_offsets: dict[str, int] = {}
        self._metadata_timer = PeriodicTimer(METADATA_REFRESH_SECONDS)
        self._has_new_partitions = self._was_batch_full = False
        self._out_of_range_partitions: set[int] = set()
        self._logged_errors: set[str] = set()

    def restore_position(self, metadata: CheckpointMetadata) -> None:
        super().restore_position(metadata)
        if position := self._position:
            self._assignment.restore(position["ownership"])
            self._saved_offsets, self._cluster_id = position["offsets"], position["cluster"]
            self._decoder.restore_inferred_formats(position)

    def poll(self, timeout: float) -> PollResult:
        factory = self._factory
        self._consumer = self._consumer or factory.create_client(
            self._kafka.Consumer, DEFAULT_CONFIG, FIXED_CONFIG
        )
        try:
            if (
                not self._partitions
                or factory.last_error
                or self._out_of_range_partitions
                or self._metadata_timer.is_due
            ):
                self._refresh_metadata()
            self._commit_offsets()
            started_at = time.monotonic()
            has_fetched = self._fetch_messages(0.0 if self._was_batch_full else timeout)
            self._apply_backpressure()
        except self._kafka.KafkaException as error:
            self._fetch_messages(0.0)  # runs the error callback, which has the root cause
            raise factory.make_transient_error(error) from None
        # This advances the offsets, so no retryable call may follow it.
        ready = pop_ready_messages(
            self._partitions.values(), time.monotonic() - started_at, self._max_batch_rows
        )
        self._was_batch_full = len(ready) == self._max_batch_rows
        if ready:
            result = self._decode_messages(ready)
        else:
            result = PollResult(is_idle=not has_fetched and not factory.last_error)
            if self._has_new_partitions:
                result.position = self._decoder.add_inferred_formats(self._get_position())
        result.lag = sum(partition.lag for partition in self._partitions.values())
        self._has_new_partitions = False
        return result

    def commit_position(self, position: Any) -> None:
        self._uncommitted_offsets = position["offsets"] if self._commits_offsets else {}

    def close(self) -> None:
        if self._consumer:
            with suppress(self._kafka.KafkaException):
                self._commit_offsets()
                self._consumer.close()

    def _make_topic_partition(self, number: int, *offset: int) -> Any:
        return self._kafka.TopicPartition(self._factory.topic, number, *offset)

    def _refresh_metadata(self) -> None:
        """Check that the brokers respond, and assign any new partitions."""
        cluster = self._consumer.list_topics(self._factory.topic, REQUEST_TIMEOUT_SECONDS)
        topic = cluster.topics[self._factory.topic]
        if topic.error or not topic.partitions:
            raise TransientError(self._factory.format_error(topic.error or "the topic has no partitions"))
        if self._cluster_id not in (None, cluster.cluster_id):
            raise StateError(
                f"{self.name}: the saved offsets are from another cluster; --again discards them"
            )
        is_new_state = not self._partitions and not self._saved_offsets
        reset_index = self._offset_reset_index if is_new_state else 0
        start_offsets = {}
        for number in self._assignment.get_partitions(len(topic.partitions)):
            if number not in self._partitions:
                offset = self._saved_offsets.get(str(number))
                start_offsets[number] = (
                    self._get_offset_range(number)[reset_index] if offset is None else offset
                )
        if start_offsets:
            self._consumer.incremental_assign(
                [self._make_topic_partition(*item) for item in start_offsets.items()]
            )
            for number, offset in start_offsets.items():
                self._partitions[number] = PartitionBuffer(number, offset, fetch_offset=offset)
            self._has_new_partitions = any(str(number) not in self._saved_offsets for number in start_offsets)
        for number in sorted(self._out_of_range_partitions):
            self._reset_offset(self._partitions[number])
        self._cluster_id, self._factory.last_error = cluster.cluster_id, None
        self._metadata_timer.restart()

    def _get_offset_range(self, number: int) -> tuple[int, int]:
        offsets: tuple[int, int] | None = self._consumer.get_watermark_offsets(
            self._make_topic_partition(number), REQUEST_TIMEOUT_SECONDS
        )
        if offsets is None:
            raise TransientError(f"the offset request for partition {number} timed out")
        return offsets

    def _reset_offset(self, partition: PartitionBuffer) -> None:
        """Handle a fetch offset that is outside the broker's range."""
        low, high = self._get_offset_range(partition.number)
        location = f"{self.name}, partition {partition.number}"
        if partition.fetch_offset > high:
            raise StateError(
                f"{location} ends at offset {high}, but the state has read to {partition.fetch_offset}: "
                "the topic was recreated or has lost messages; --again reads it from the start"
            )
        if (expired_count := low - partition.fetch_offset) > 0:
            log.warning("%s: %s messages expired before they were read", location, f"{expired_count:,}")
            partition.fetch_offset = low
        self._consumer.incremental_unassign([self._make_topic_partition(partition.number)])
        self._consumer.incremental_assign(
            [self._make_topic_partition(partition.number, partition.fetch_offset)]
        )
        self._out_of_range_partitions.discard(partition.number)

    def _fetch_messages(self, timeout: float) -> bool:
        """Wait for one message, then take all that are available: `consume` alone would wait for a full batch."""
        first, now_ms = self._consumer.poll(timeout), time.time() * 1e3
        for message in () if first is None else (first, *self._consumer.consume(MAX_FETCH_MESSAGES, 0)):
            if (error := message.error()) is None:
                self._partitions[message.partition()].add_message(message, now_ms)
            else:
                self._handle_error(error, message)
        if self._factory.fatal_error:
            raise StreamError(f"{self.name}: {self._factory.fatal_error}")
        for number, partition in self._partitions.items() if first is not None else ():
            _, high = self._consumer.get_watermark_offsets(self._make_topic_partition(number), cached=True)
            partition.end_offset = max(partition.end_offset, high)
        return first is not None

    def _handle_error(self, error: Any, message: Any) -> None:
        partition, codes = self._partitions.get(message.partition()), self._kafka.KafkaError
        if partition and error.code() == codes._PARTITION_EOF:
            # Transaction markers occupy offsets, but are never delivered.
            partition.fetch_offset = max(partition.fetch_offset, message.offset())
            partition.end_offset = max(partition.end_offset, message.offset())
        elif partition and error.code() == codes._AUTO_OFFSET_RESET:
            self._out_of_range_partitions.add(partition.number)
        elif (text := self._factory.format_error(error)) not in self._logged_errors:
            self._logged_errors.add(text)
            log.warning("%s: %s", self.name, text)

    def _apply_backpressure(self) -> None:
        for number, partition in self._partitions.items():
            limit = MAX_BUFFERED_MESSAGES // 2 if partition.is_paused else MAX_BUFFERED_MESSAGES
            if partition.is_paused != (len(partition.messages) > limit):
                partition.is_paused = not partition.is_paused
                apply = self._consumer.pause if partition.is_paused else self._consumer.resume
                apply([self._make_topic_partition(number)])

    def _decode_messages(self, ready: list[BufferedMessage]) -> PollResult:
        raw_keys: dict[str, bytes] = {}

        def get_key(index: int) -> str | None:
            raw_key: bytes = ready[index][3].key() or b""
            raw_keys[key := raw_key.decode(errors="backslashreplace")] = raw_key
            return key or None

        def get_timestamp(index: int) -> float:
            milliseconds: int = ready[index][3].timestamp()[1]
            return milliseconds / 1e3 if milliseconds > 0 else time.time()

        result = self._decoder.decode(
            [message.value() for _, _, _, message in ready],
            get_timestamp,
            get_key,
            lambda index: f"partition {ready[index][1]}, offset {ready[index][2]}",
            self._get_position(),
        )
        self._assignment.reject_unassigned_keys(result.batches[0], raw_keys)
        return result

    def _get_position(self) -> dict[str, Any]:
        offsets = {str(number): partition.offset for number, partition in self._partitions.items()}
        return {"cluster": self._cluster_id, "offsets": offsets, "ownership": self._assignment.to_dict()}

    def _commit_offsets(self) -> None:
        offsets, self._uncommitted_offsets = self._uncommitted_offsets, {}
        if offsets:
            self._consumer.commit(
                offsets=[
                    self._make_topic_partition(int(number), offset) for number, offset in offsets.items()
                ]
            )
