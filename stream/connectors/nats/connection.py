"""A blocking wrapper around the asynchronous nats-py client."""

import asyncio
import re
import ssl
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from stream.connectors.address import ServerAddress, import_client_library
from stream.connectors.nats.fetcher import MessageFetcher
from stream.connectors.retry import TransientError
from stream.core.errors import UsageError

REQUEST_TIMEOUT_SECONDS = 2.0
CLIENT_OPTIONS = (
    "user",
    "password",
    "token",
    "user_credentials",
    "nkeys_seed",
    "tls_hostname",
    "inbox_prefix",
)
TLS_FILE_OPTIONS = ("tls_ca", "tls_certificate", "tls_key")


class NatsConnection:
    """Runs the client's event loop on its own thread, so that it responds to pings while the caller is busy.

    The client's automatic reconnection is disabled. After any failure, the next call opens a new connection.
    """

    def __init__(self, address: ServerAddress) -> None:
        if not re.fullmatch(r"[^\s.]+(\.[^\s.]+)*", address.path):
            raise UsageError(f"{address} has no valid subject; expected nats://HOST:PORT/SUBJECT")
        address.require_known_options(*CLIENT_OPTIONS, *TLS_FILE_OPTIONS, "domain")
        self.library = import_client_library("nats", "nats-py", "nats")
        self._address, self._connect_options = address, _build_connect_options(address)
        self._client: Any = None
        self._jetstream: Any = None
        self._last_error: Exception | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="nats", daemon=True)
        self.connection_count = 0

    @property
    def max_payload_bytes(self) -> int:
        return int(self._client.max_payload)

    def run_operation[T](self, operation: Callable[[Any], Awaitable[T]]) -> T:
        """Connect if necessary, and return the result of `operation(jetstream)`."""
        if self._thread.ident is None:
            self._thread.start()
        return asyncio.run_coroutine_threadsafe(self._run_connected(operation), self._loop).result()

    async def request_api(self, endpoint: str, **parameters: Any) -> dict[str, Any]:
        """Call the JetStream API from within an operation, for the fields that nats-py does not expose."""
        body = msgspec.json.encode(parameters) if parameters else b""
        reply = await self._client.request(self._get_api_subject(endpoint), body, REQUEST_TIMEOUT_SECONDS)
        response: dict[str, Any] = msgspec.json.decode(reply.data)
        if "error" in response:
            self.library.js.errors.APIError.from_error(response["error"])  # raises
        return response

    async def create_fetcher(self, stream_name: str, consumer_name: str) -> MessageFetcher:
        subject = self._get_api_subject(f"CONSUMER.MSG.NEXT.{stream_name}.{consumer_name}")
        fetcher = MessageFetcher(self._client, subject, REQUEST_TIMEOUT_SECONDS)
        await fetcher.subscribe()
        return fetcher

    def _get_api_subject(self, endpoint: str) -> str:
        domain = self._address.options.get("domain")
        return f"$JS.{domain}.API.{endpoint}" if domain else f"$JS.API.{endpoint}"

    def close(self) -> None:
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._disconnect(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
        self._loop.close()

    async def _run_connected[T](self, operation: Callable[[Any], Awaitable[T]]) -> T:
        try:
            if self._client is None:
                self._client, self._last_error = self.library.NATS(), None
                await self._client.connect(error_cb=self._handle_error, **self._connect_options)
                self.connection_count += 1
                self._jetstream = self._client.jetstream(
                    timeout=REQUEST_TIMEOUT_SECONDS, domain=self._address.options.get("domain")
                )
            return await operation(self._jetstream)
        except (self.library.errors.Error, OSError) as error:
            message = str(self._last_error or error) or "the request timed out"
            await self._disconnect()
            raise TransientError(self._address.redact(message).removeprefix("nats: ")) from None
        except ImportError:
            raise UsageError("NATS credentials require nkeys; install it with: pip install nkeys") from None

    async def _handle_error(self, error: Exception) -> None:
        self._last_error = error

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(self.library.errors.Error, OSError):
                await asyncio.wait_for(client.close(), REQUEST_TIMEOUT_SECONDS)


def _build_connect_options(address: ServerAddress) -> dict[str, Any]:
    options = address.options
    connect_options: dict[str, Any] = {
        "servers": [
            f"nats://{host}{'' if re.search(r':[0-9]+$', host) else ':4222'}" for host in address.hosts
        ],
        "name": "bayes-stream",
        "allow_reconnect": False,
        "max_reconnect_attempts": 1,  # 0 means unlimited
        "reconnect_time_wait": 0,
    }
    if address.user and address.password is None:
        connect_options["token"] = address.user
    elif address.user:
        connect_options |= {"user": address.user, "password": address.password}
    if address.scheme == "tls" or options.keys() & TLS_FILE_OPTIONS:
        try:
            connect_options["tls"] = ssl.create_default_context(cafile=options.get("tls_ca"))
            if "tls_certificate" in options:
                connect_options["tls"].load_cert_chain(options["tls_certificate"], options.get("tls_key"))
        except OSError as error:
            raise UsageError(f"{address}: cannot load the TLS files: {address.redact(error)}") from None
    return connect_options | {name: options[name] for name in CLIENT_OPTIONS if name in options}
