"""Access control and limits."""

import asyncio
import subprocess
import sys

import polars as pl
import pytest

from stream.core.errors import UsageError
from stream.service.api.access_control import AccessControl
from stream.service.api.asgi import BodyReader
from stream.service.config import ServiceConfig
from stream.service.errors import HttpError, OverloadedError
from stream.service.service import open_service
from stream.service.storage.options import StreamOptions
from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess

CONFIG = """
allowed_hosts = ["stats.test"]
limits = {body_bytes = 300_000, request_events = 100, streams = 2, subscribers = 1}
streams.small = {model = "normal", max_keys = 2}
"""


@pytest.fixture(scope="module")
def protected_server(tmp_path_factory):
    with ServiceProcess(tmp_path_factory.mktemp("guarded"), config=CONFIG, token="open sesame") as server:
        yield server


def test_access_control_requires_a_token_beyond_loopback(monkeypatch):
    monkeypatch.delenv("BAYES_STREAM_TOKEN", raising=False)
    assert ServiceConfig.load().host == "127.0.0.1"
    for host in ("0.0.0.0", "::", "", "stats.test"):
        with pytest.raises(UsageError, match="BAYES_STREAM_TOKEN"):
            AccessControl(ServiceConfig.load(host=host))
    monkeypatch.setenv("BAYES_STREAM_TOKEN", "secret")
    access_control, scope = AccessControl(ServiceConfig.load(host="0.0.0.0")), {"path": "/streams"}
    access_control.check_request(scope, {b"host": b"stats.test", b"authorization": b"Bearer secret"})
    with pytest.raises(HttpError, match="token"):
        access_control.check_request(scope, {b"host": b"stats.test"})


def test_token_is_required_except_for_health_checks(protected_server):
    client = protected_server.client
    for authorization in ("", "Bearer open", "Basic !", "open sesame"):
        for path in ("/", "/streams", "/metrics", "/openapi.json", "/streams/small/updates"):
            response = client.get(path, headers={"authorization": authorization})
            assert response.status_code == 401 and response.headers["www-authenticate"].startswith("Basic")
        assert (
            client.post(
                "/streams/small/events", json={}, headers={"authorization": authorization}
            ).status_code
            == 401
        )
        assert client.get("/healthz", headers={"authorization": authorization}).status_code == 200
    assert client.get("/streams", auth=("anyone", "open sesame")).status_code == 200
    assert "sesame" not in protected_server.log


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.test"},
        {"host": "other.test", "origin": "http://other.test"},
        {"host": "localhost.other.test"},
        {"host": "other.test@localhost"},
        {"origin": "http://other.test"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_access_control_rejects_cross_origin_requests(server, headers):
    server.create_stream("private", model="normal")
    for method, path in (
        ("GET", ""),
        ("GET", "/updates"),
        ("POST", "/events"),
        ("DELETE", ""),
        ("OPTIONS", ""),
    ):
        response = server.client.request(
            method, f"/streams/private{path}", json={"value": 1}, headers=headers
        )
        assert response.status_code == 403 and "access-control-allow-origin" not in response.headers
    assert server.get("private")["events"] == 0


def test_access_control_allows_same_origin_and_allowed_hosts(protected_server):
    for headers in (
        {"origin": protected_server.url, "sec-fetch-site": "same-origin"},
        {"host": f"localhost:{protected_server.port}"},
        {"host": "[::1]:8000"},
        {"host": "stats.test", "origin": "https://stats.test"},
    ):
        assert protected_server.client.get("/streams", headers=headers).status_code == 200


def test_limits_return_4xx(protected_server):
    client, url = protected_server.client, "/streams/small/events"
    assert client.post(url, content=b" " * 300_001).status_code == 413
    assert client.post(url, content=iter([b" " * 100_000] * 4)).status_code == 413
    assert client.post(url, json=[{"value": 1}] * 101).status_code == 413
    assert client.post(url, content=b"x", headers={"content-encoding": "gzip"}).status_code == 415
    deep = b"[" * 100_000 + b"]" * 100_000
    assert client.post(url, content=deep).status_code == 413
    event = b'{"value":%b}' % (b"[" * 32 + b"]" * 32)
    for response in (client.post(url, content=event), client.put("/streams/b", content=deep)):
        assert response.status_code == 400 and "nested" in response.text

    response = protected_server.post_events(
        "small", [{"value": 1, "key": key} for key in ("[" * 99, "b", "c")] + [{}]
    )
    assert response["accepted"] == 2 and "max_keys" in response["rejected"][0]["reason"]
    assert client.post(url, json={"value": 1, "key": "d"}).status_code == 422

    assert [client.put(f"/streams/{name}", json={}).status_code for name in "bc"] == [201, 422]
    with protected_server.subscribe("small"):
        response = client.get("/streams/small/updates")
        assert response.status_code == 429 and response.headers["retry-after"]


def test_write_queue_overflow_returns_429(tmp_path):
    async def scenario():
        async with open_service(ServiceConfig.load(data=tmp_path, limits={"waiting_events": 10})) as service:
            await service.create_stream("s", StreamOptions.parse({"model": "normal"}))
            stream, events = service.streams["s"], pl.DataFrame({"value": [1.0] * 4})
            requests = (stream.ingest(events, "source", position) for position in range(3))
            *_, last = await asyncio.gather(*requests, return_exceptions=True)
            assert isinstance(last, OverloadedError) and last.status == 429
            assert stream.counts.events == 8 and stream.positions == {"source": 1}
        async with open_service(ServiceConfig.load(data=tmp_path)) as service:
            assert service.streams["s"].positions == {"source": 1}

    asyncio.run(scenario())


def test_body_reader_overflow_returns_503():
    async def receive():
        return {"type": "http.request", "body": b"x" * 60}

    reader = BodyReader(100)
    asyncio.run(reader.read({"header_map": {}}, receive, 1000))
    with pytest.raises(OverloadedError) as error:
        asyncio.run(reader.read({"header_map": {}}, receive, 1000))
    assert error.value.status == 503 and reader.buffered_bytes == 60


def test_openapi_requests_cause_no_server_error(tmp_path):
    with ServiceProcess(tmp_path, prelude=DISABLE_COMPILATION) as server:
        server.create_stream("kept", model="normal")
        server.post_events(
            "kept", [{"value": value, "key": key} for value in (1, 2) for key in ("a", "b", None)]
        )
        # Most requests then reach a stream that exists. The event stream never ends, and Schemathesis cannot
        # generate remote write's protobuf, so those two are left out.
        (tmp_path / "schemathesis.toml").write_text(
            '[[operations]]\ninclude-operation-id = "delete_stream"\nparameters."path.name" = "latency"\n'
            '[[operations]]\nexclude-method = "PUT"\nparameters."path.name" = "kept"\n'
        )
        arguments = [
            "run",
            f"{server.url}/openapi.json",
            "--exclude-path-regex",
            "(updates|write)$",
            "--max-examples",
            "15",
        ]
        arguments += ["--checks", "not_a_server_error,response_schema_conformance", "--seed", "1"]
        arguments += ["--phases", "examples,coverage,fuzzing"]
        program = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"]
        run = subprocess.run(
            [*program, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=300
        )
        assert run.returncode == 0, run.stdout + run.stderr + server.log
        assert "Traceback" not in server.log and server.get("kept")["events"] > 6


def test_health_check_accepts_an_address_that_is_not_in_allowed_hosts(protected_server):
    headers = {"host": "192.0.2.7:8000"}
    assert protected_server.client.get("/healthz", headers=headers).status_code == 200
    assert protected_server.client.get("/streams", headers=headers).status_code == 403
