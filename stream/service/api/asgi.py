"""Reads request bodies and writes responses at the ASGI level."""

import asyncio
from collections.abc import Iterable
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stream.core.errors import StreamError
from stream.service.errors import HttpError, OverloadedError, get_http_status
from stream.service.limits import BODY_TIMEOUT_SECONDS

Headers = dict[bytes, bytes]

JSON_CONTENT_TYPE = (b"content-type", b"application/json")
RETRY_HEADERS = {"retry-after": "1"}
CHALLENGE_HEADERS = {
    "www-authenticate": 'Basic realm="bayes-stream: any user name, and the token as password"'
}


def make_json_response(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Non-finite numbers are encoded as null."""
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def make_error_response(error: StreamError) -> Response:
    status = get_http_status(error)
    headers = {401: CHALLENGE_HEADERS, 429: RETRY_HEADERS, 503: RETRY_HEADERS}.get(status)
    return make_json_response(
        {"detail": str(error).encode(errors="backslashreplace").decode()}, status, headers
    )


async def send_json(send: Send, status: int, body: bytes) -> None:
    headers = [JSON_CONTENT_TYPE, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def add_headers(send: Send, headers: Iterable[tuple[bytes, bytes]]) -> Send:
    async def send_with_headers(message: Any) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message.get("headers", ()), *headers]
        await send(message)

    return send_with_headers


class BodyReader:
    """Reads request bodies, and bounds the total size of those that await a response."""

    def __init__(self, max_buffered_bytes: int) -> None:
        self._max_buffered_bytes = max_buffered_bytes
        self.buffered_bytes = 0

    async def read(self, scope: Scope, receive: Receive, max_bytes: int, is_encoded: bool = False) -> bytes:
        """The caller must subtract the body's length from `buffered_bytes` after responding.

        With `is_encoded`, the caller also handles the Content-Encoding.
        """
        headers: Headers = scope["header_map"]
        _check_size(int(headers.get(b"content-length", 0)), max_bytes)
        if not is_encoded and headers.get(b"content-encoding", b"identity") != b"identity":
            raise HttpError(415, "send the body without a Content-Encoding")
        chunks, size = [], 0
        deadline = asyncio.get_running_loop().time() + BODY_TIMEOUT_SECONDS
        try:
            message = await receive()
            while message["type"] == "http.request":
                chunks.append(chunk := message.get("body", b""))
                size, self.buffered_bytes = size + len(chunk), self.buffered_bytes + len(chunk)
                _check_size(size, max_bytes)
                if self.buffered_bytes > self._max_buffered_bytes and self.buffered_bytes > size:
                    raise OverloadedError(
                        503, "pending request bodies exceed limits.waiting_bytes; retry later"
                    )
                if not message.get("more_body"):
                    size = 0
                    return b"".join(chunks)
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            raise HttpError(400, "the connection closed before the end of the body")
        except TimeoutError:
            raise HttpError(
                408, f"the body took more than {BODY_TIMEOUT_SECONDS:g} seconds to arrive"
            ) from None
        finally:
            self.buffered_bytes -= size


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise HttpError(413, f"the body is larger than the limit of {max_bytes:,} bytes")
