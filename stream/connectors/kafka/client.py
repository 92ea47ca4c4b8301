"""Configuration and error handling shared by the Kafka consumer and producer."""

import logging
import re
from typing import Any

from stream.connectors.address import ServerAddress, import_client_library
from stream.connectors.retry import TransientError
from stream.core.errors import UsageError

log = logging.getLogger("stream")

REQUEST_TIMEOUT_SECONDS = 2.0


class KafkaClientFactory(logging.Handler):
    """Creates a librdkafka client, and receives its log messages and errors so that their secrets are redacted."""

    def __init__(self, address: ServerAddress) -> None:
        super().__init__()
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", address.path):
            raise UsageError(f"{address} has no valid topic; expected kafka://HOST:PORT/TOPIC")
        self.library = import_client_library("confluent_kafka", "confluent-kafka", "kafka")
        self.address, self.topic = address, address.path
        self.last_error: str | None = None
        """The last error since the brokers last responded."""

        self.fatal_error: str | None = None

    def create_client(
        self, client_class: Any, default_config: dict[str, Any], fixed_config: dict[str, Any]
    ) -> Any:
        """The user's options override `default_config`. The delivery guarantees depend on `fixed_config`."""
        address = self.address
        if conflicts := address.options.keys() & fixed_config.keys():
            raise UsageError(f"{address}: the option {min(conflicts)} cannot be changed")
        config = {"bootstrap.servers": ",".join(address.hosts), "client.id": "bayes-stream", **default_config}
        if address.user:
            config |= {"sasl.username": address.user, "sasl.password": address.password or ""}
            config |= {"security.protocol": "SASL_SSL", "sasl.mechanisms": "PLAIN"}
        config |= {**address.options, **fixed_config, "error_cb": self._handle_error}
        logger = logging.Logger("librdkafka")
        logger.addHandler(self)
        try:
            return client_class(config, logger=logger)
        except (self.library.KafkaException, TypeError, ValueError) as error:
            raise UsageError(f"{address}: {self.format_error(error)}") from None

    def emit(self, record: logging.LogRecord) -> None:
        if "debug" in self.address.options:
            log.info("%s", self.address.redact(record.getMessage()))

    def format_error(self, error: Any) -> str:
        error = error.args[0] if isinstance(error, self.library.KafkaException) else error
        text = error.str() if isinstance(error, self.library.KafkaError) else str(error)
        return self.address.redact(re.sub(r" \(after \d+ms in state.*", "", text))

    def make_transient_error(self, error: Any) -> TransientError:
        return TransientError(self.last_error or self.format_error(error))

    def _handle_error(self, error: Any) -> None:
        if error.fatal():
            self.fatal_error = self.format_error(error)
        elif error.code() != self.library.KafkaError._ALL_BROKERS_DOWN or not self.last_error:
            self.last_error = self.format_error(error)
