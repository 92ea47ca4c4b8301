"""HTTP requests to one server, for webhooks and Prometheus."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz

import httpx

from stream.connectors.address import ServerAddress
from stream.connectors.retry import TransientError
from stream.core.errors import UsageError

MAX_RETRY_AFTER_SECONDS = 3600.0
MAX_ERROR_BODY_BYTES = 4096
MAX_ERROR_LENGTH = 300


class HttpClient:
    """Applies the address's credentials and its options `token`, `tenant` and `tls_ca` to every request."""

    def __init__(self, address: ServerAddress, timeout: float) -> None:
        address.require_known_options("token", "tenant", "tls_ca")
        try:
            server = httpx.URL(f"http://{address.hosts[0]}")
            server.host.encode("idna")  # as the socket module will
            if (server.port or 0) > 65535:
                raise ValueError("the port must be at most 65535")
        except (ValueError, httpx.InvalidURL) as error:
            raise UsageError(f"{address} is not a valid server address: {error}") from None
        headers = {"User-Agent": "bayes-stream"}
        if token := _get_header_option(address, "token"):
            headers["Authorization"] = f"Bearer {token}"
        if tenant := _get_header_option(address, "tenant"):
            headers["X-Scope-OrgID"] = tenant
        auth = (address.user, address.password or "") if address.user and not token else None
        self._address = address
        self._client = httpx.Client(
            auth=auth, headers=headers, timeout=timeout, verify=_create_tls_context(address)
        )

    @contextmanager
    def open_response(self, url: str, json_body: bytes | None = None) -> Iterator[httpx.Response]:
        """POST `json_body`, or GET if it is None, and yield the unread response whatever its status.

        Only a GET follows redirects: a redirected POST may become a GET, whose success does not mean delivery.

        Raises:
            TransientError: There is no response, or reading it fails.
        """
        method, headers = ("GET", {}) if json_body is None else ("POST", {"Content-Type": "application/json"})
        try:
            with self._client.stream(
                method, url, content=json_body, headers=headers, follow_redirects=json_body is None
            ) as response:
                yield response
        except httpx.HTTPError as error:
            raise TransientError(self._address.redact(str(error) or type(error).__name__)) from None

    def describe_response(self, response: httpx.Response) -> str:
        """Return the status and the start of the body, redacted, on one line."""
        body = b""
        with suppress(httpx.HTTPError):
            body = next(response.iter_bytes(MAX_ERROR_BODY_BYTES), b"")
        text = " ".join(self._address.redact(body.decode(errors="replace")).split())[:MAX_ERROR_LENGTH]
        return f"status {response.status_code}" + f" ({text})" * bool(text)

    def close(self) -> None:
        self._client.close()


def parse_retry_after(response: httpx.Response) -> float:
    """Return the delay in seconds from a Retry-After header (RFC 9110, section 10.2.3), or 0 without a valid one."""
    header, seconds = response.headers.get("Retry-After", ""), 0.0
    with suppress(ValueError, OverflowError):
        seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(header)) else float(header)
    return min(seconds, MAX_RETRY_AFTER_SECONDS) if seconds > 0 else 0.0


def _get_header_option(address: ServerAddress, name: str) -> str:
    value = address.options.get(name, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"{address}: the option {name} must be printable ASCII")
    return value


def _create_tls_context(address: ServerAddress) -> ssl.SSLContext:
    """Trust only `tls_ca` if it is given, and otherwise both the system's and httpx's certificate authorities."""
    if "tls_ca" not in address.options:
        context = httpx.create_ssl_context()
        context.load_default_certs()
        return context
    try:
        return ssl.create_default_context(cafile=address.options["tls_ca"])
    except OSError as error:
        raise UsageError(f"{address}: cannot load tls_ca: {error}") from None
