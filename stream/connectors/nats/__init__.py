"""NATS JetStream, through nats-py."""

from stream.connectors.nats.sink import NatsSink
from stream.connectors.nats.source import NatsSource

__all__ = ["NatsSink", "NatsSource"]
