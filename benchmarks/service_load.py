"""A load generator that costs little beside the server, and the empty servers that it is compared with."""

import asyncio
import re
import socket
import sys
import time

LENGTH = re.compile(rb"content-length: (\d+)")


def encode_request(path, body, lines=False):
    kind = "application/x-ndjson" if lines else "application/json"
    head = f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: {kind}\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n".encode() + body


class LoadConnection(asyncio.Protocol):
    """Calls `on_response` with itself after each complete response, whose status must be 200."""

    def __init__(self, on_response):
        self._on_response, self._buffer = on_response, b""
        self.failure = None

    def connection_made(self, transport):
        self.send, self.close = transport.write, transport.close

    def data_received(self, data):
        self._buffer += data
        head, found, body = self._buffer.partition(b"\r\n\r\n")
        if found and len(body) >= int(LENGTH.search(head)[1]):
            self._buffer = b""
            if head[9:12] != b"200" or b'"index"' in body:
                self.failure = head + body[:300]
            self._on_response(self)


async def connect(port, count, on_response):
    loop = asyncio.get_running_loop()
    return [
        (await loop.create_connection(lambda: LoadConnection(on_response), "127.0.0.1", port))[1]
        for _ in range(count)
    ]


async def run_closed_loop(port, requests, connections, seconds):
    """Each connection sends the next of `requests` on receiving a response. Returns responses per second."""
    response_count, idle, finished = 0, 0, asyncio.Event()

    def send(connection):
        nonlocal idle
        if time.perf_counter() < deadline and (message := next(requests, None)):
            connection.send(message)
        elif (idle := idle + 1) == connections:
            finished.set()

    def on_response(connection):
        nonlocal response_count
        response_count += 1
        send(connection)

    open_connections = await connect(port, connections, on_response)
    started = time.perf_counter()
    deadline = started + seconds
    for connection in open_connections:
        send(connection)
    await asyncio.wait_for(finished.wait(), seconds + 120)
    return response_count / _close_connections(open_connections, started)


def _close_connections(connections, started):
    for connection in connections:
        connection.close()
        assert connection.failure is None, connection.failure
    return time.perf_counter() - started


async def run_open_loop(port, make_request, rate, seconds, connections):
    """Send `make_request(index)` on a fixed schedule. Requests queue while every connection is busy.

    Returns each request's scheduled time, so that queueing counts in its latency.
    """
    count, sent, free = int(rate * seconds), 0, []

    def send_due(connection=None):
        nonlocal sent
        free.extend([connection] if connection else [])
        while free and sent < min(count, (time.perf_counter() - started) * rate):
            free.pop().send(make_request(sent))
            sent += 1

    open_connections = await connect(port, connections, send_due)
    free += open_connections
    started = time.perf_counter()
    async with asyncio.timeout(seconds + 120):
        while sent < count or len(free) < connections:
            send_due()
            await asyncio.sleep(0.001)
    _close_connections(open_connections, started)
    return [started + index / rate for index in range(count)]


async def subscribe(port, path, arrivals):
    """Appends (time, cumulative record count) to `arrivals` until cancelled."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 22)
    writer.write(f"GET {path} HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n".encode())
    count, tail = 0, b""
    try:
        while data := await reader.read(1 << 22):
            count, tail = count + (tail + data).count(b"}\n\n"), data[-2:]
            arrivals.append((time.perf_counter(), count))
    finally:
        writer.close()


def serve_empty(kind):
    """An empty handler under the service's own uvicorn settings. It prints its port."""
    import uvicorn
    from fastapi import FastAPI, Response

    from stream.service.api.asgi import send_json
    from stream.service.server import make_uvicorn_config

    async def bare(scope, receive, send):
        await send_json(send, 200, b"{}")

    api = FastAPI()

    @api.post("/streams/empty/events")
    async def empty():
        return Response(b"{}")

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(make_uvicorn_config(api if kind == "fastapi" else bare)).run([listener])


if __name__ == "__main__":
    serve_empty(sys.argv[1])
