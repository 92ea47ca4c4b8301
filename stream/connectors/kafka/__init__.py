"""Apache Kafka, through confluent-kafka."""

from stream.connectors.kafka.sink import KafkaSink
from stream.connectors.kafka.source import KafkaSource

__all__ = ["KafkaSink", "KafkaSource"]
