"""Creates sources, sinks and receivers from URLs. None connects until it is first used."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stream.connectors.address import ServerAddress, get_scheme
from stream.connectors.options import KafkaKeywords, PrometheusKeywords
from stream.connectors.source import Source, SourceConfig
from stream.core.errors import UsageError
from stream.core.options import parse_options
lazy from stream.connectors.file_tail import FileTailSource
lazy from stream.connectors.kafka import KafkaSink, KafkaSource
lazy from stream.connectors.nats import NatsSink, NatsSource
lazy from stream.connectors.pipe import PipeSource
lazy from stream.connectors.prometheus import PrometheusSource
lazy from stream.connectors.sink import Sink
lazy from stream.connectors.webhooks.alertmanager import AlertmanagerReceiver
lazy from stream.connectors.webhooks.apprise import AppriseReceiver
lazy from stream.connectors.webhooks.receiver import JsonReceiver, Receiver

CONNECTORS_BY_SCHEME = {
    "kafka": "Kafka",
    "nats": "NATS",
    "tls": "NATS",
    "http": "Prometheus",
    "https": "Prometheus",
}
KEYWORDS_BY_CONNECTOR = {"Kafka": KafkaKeywords, "Prometheus": PrometheusKeywords}


def open_source(
    location: str, config: SourceConfig, client_options: Mapping[str, Any], options: Mapping[str, Any]
) -> Source:
    """Create a source.

    Args:
        location: A URL, a path, or `-` for standard input.
        config: What the model needs from the source.
        client_options: Settings of the client library.
        options: The values of `LiveSourceKeywords`. Other items, and those that are None, are ignored.
    """
    scheme, keywords = get_scheme(location), {}
    if scheme and scheme not in CONNECTORS_BY_SCHEME:
        raise UsageError(
            f"a source's URL scheme must be one of {', '.join(CONNECTORS_BY_SCHEME)}, got {scheme}"
        )
    connector = CONNECTORS_BY_SCHEME.get(scheme or "")
    for name, declared in KEYWORDS_BY_CONNECTOR.items():
        if name == connector:
            keywords = parse_options(declared, options)
        elif misplaced := parse_options(declared, options):
            raise UsageError(f"{next(iter(misplaced))} applies only to a {name} source")
    if connector == "Kafka":
        return KafkaSource(ServerAddress(location, client_options), config, **keywords)
    if connector == "NATS":
        return NatsSource(ServerAddress(location, client_options), config)
    if connector == "Prometheus":
        return PrometheusSource(ServerAddress(location, client_options), config, **keywords)
    if client_options:
        raise UsageError("client options apply only to a source with a URL")
    return _open_local_source(Path(location), config)


def _open_local_source(path: Path, config: SourceConfig) -> Source:
    if path == Path("-"):
        return PipeSource(None, config)
    if path == Path("/dev/stdin") or path.is_fifo() or path.is_char_device():
        return PipeSource(path, config)
    return FileTailSource(path, config)


def open_sink(url: str, client_options: Mapping[str, Any]) -> Sink:
    connector = CONNECTORS_BY_SCHEME.get(get_scheme(url) or "")
    if connector == "Kafka":
        return KafkaSink(ServerAddress(url, client_options))
    if connector == "NATS":
        return NatsSink(ServerAddress(url, client_options))
    raise UsageError("a sink must be kafka://BROKERS/TOPIC or nats://SERVERS/SUBJECT")


def open_receiver(url: str, client_options: Mapping[str, Any], format: str = "json") -> Receiver:
    """Create the receiver of a webhook. A URL with a scheme other than HTTP's is an Apprise URL."""
    if format == "alertmanager":
        return AlertmanagerReceiver(url, client_options)
    if get_scheme(url) in (None, "http", "https"):
        return JsonReceiver(url, client_options)
    return AppriseReceiver(url, client_options)
