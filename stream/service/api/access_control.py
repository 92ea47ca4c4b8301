"""Token authentication, and the Host and Origin checks that block cross-origin pages."""

import base64
import hmac
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.types import Scope

from stream.core.errors import UsageError
from stream.core.values import format_value
from stream.service.api.asgi import Headers
from stream.service.config import ServiceConfig
from stream.service.errors import HttpError

HEALTH_PATHS = ("/healthz", "/readyz")
"""Exempt from every check: probes connect by IP address and have no token, and the responses hold no data."""

SECURITY_HEADERS = (
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cross-origin-resource-policy", b"same-origin"),
)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(64)
def _parse_hostname(authority: bytes) -> str:
    """The hostname of a Host header, without the port."""
    try:
        parts = urlsplit("//" + authority.decode("latin-1"))
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.username is None else ""


class AccessControl:
    def __init__(self, config: ServiceConfig) -> None:
        token, is_exposed = config.token, not is_loopback(config.host)
        if is_exposed and not token:
            raise UsageError(
                f"host {format_value(config.host)} is not a loopback address, so a token is required: "
                f"set the environment variable {config.token_env}"
            )
        self._token = token.encode() if token else None
        self._authorities = {host.lower().encode() for host in config.allowed_hosts}
        self._hostnames = set(map(_parse_hostname, self._authorities))
        # An exposed service cannot know all its hostnames. A page that rebinds one still lacks the token.
        self._allow_any_host = is_exposed and not config.allowed_hosts

    def check_request(self, scope: Scope, headers: Headers) -> None:
        if scope["path"] in HEALTH_PATHS:
            return
        host = headers.get(b"host", b"").lower()
        if not (self._allow_any_host or _is_local(host) or _parse_hostname(host) in self._hostnames):
            raise HttpError(
                403,
                f"host {format_value(_parse_hostname(host))} is not in allowed_hosts",
            )
        if not self._is_same_origin(scope, headers, host):
            raise HttpError(403, "cross-origin requests are not allowed")
        if self._token:
            credential = _parse_credential(headers.get(b"authorization", b""))
            if not hmac.compare_digest(credential, self._token):
                raise HttpError(401, "send the service's token, as `Authorization: Bearer TOKEN`")

    def _is_same_origin(self, scope: Scope, headers: Headers, host: bytes) -> bool:
        if (origin := headers.get(b"origin")) is not None:
            scheme, _, authority = origin.lower().partition(b"://")
            return scheme in (b"http", b"https") and (authority == host or authority in self._authorities)
        # Browsers send no Origin for images, scripts and links. Only a link to the dashboard is harmless.
        is_dashboard_link = scope["path"] == "/" and headers.get(b"sec-fetch-dest") == b"document"
        return is_dashboard_link or headers.get(b"sec-fetch-site") not in (b"cross-site", b"same-site")


@lru_cache(64)
def _is_local(authority: bytes) -> bool:
    return is_loopback(_parse_hostname(authority))


def _parse_credential(authorization: bytes) -> bytes:
    """The bearer token, or the basic-authentication password, for which a browser prompts."""
    scheme, _, credential = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credential).partition(b":")[2]
        except ValueError:
            return b""
    return credential.strip() if scheme.lower() == b"bearer" else b""
