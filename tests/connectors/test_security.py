"""Real TLS handshakes and logins, and no secret in any file that a run leaves."""

import base64
import io
import json
from contextlib import closing

import pytest

from stream.cli import main
from stream.connectors.factory import open_sink
from stream.connectors.retry import TransientError
from stream.connectors.sink import SinkMessage
from stream.core.errors import UsageError
from tests.connectors.harness import WatchProcess, deduplicate_records, find_free_port, open_reader
from tests.connectors.servers import (
    KafkaMockCluster,
    KafkaSaslProxy,
    NatsServer,
    SelfSignedCertificate,
    ServerProcess,
    run_tcp_server,
    run_webhook_server,
)

SECRET = "hun@ter/2%41#"
BCRYPTED = "$2b$04$ye3ITY4efTmdcyFHfHD4Pe40GnKMCaZHNFdKjuZ0OI/lnco0kiS8O"
LOGIN = "me:${PASSWORD}@"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return SelfSignedCertificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def work_directory(tmp_path, monkeypatch):
    """The working directory of a run. Afterwards, no file in it may contain the secret."""
    monkeypatch.setenv("PASSWORD", SECRET)
    (directory := tmp_path / "work").mkdir()
    monkeypatch.chdir(directory)
    yield directory
    assert {"state", "watch.log", "report.html"} <= {path.name for path in directory.iterdir()}
    for path in directory.iterdir():
        for secret_form in (b"ter/2", b"ter%2F2", encode_basic_auth(SECRET)[6:].encode()):
            assert secret_form not in path.read_bytes(), path


def encode_basic_auth(password):
    return "Basic " + base64.b64encode(f"me:{password}".encode()).decode()


STATE_ARGUMENTS = ["--model", "normal", "--state", "state", "--report", "report.html", "--fields", "value"]


def format_options(connector, client_options):
    return [f"--{connector}-option={name}={value}" for name, value in client_options.items()]


def assert_poll_fails(url, client_options, cause, error=TransientError, **details):
    with (
        pytest.raises(error, match=cause) as caught,
        open_reader(url, options=client_options, **details) as reader,
    ):
        reader.poll()
    assert "ter/2" not in str(caught.value)


def test_nats_connectors_use_tls_and_credentials(certificate, work_directory, tmp_path):
    flags = ["--user", "me", "--pass", SECRET, "--tlsverify", "--tlscacert", certificate.file]
    flags += ["--tlscert", certificate.file, "--tlskey", certificate.key]
    files = {"tls_ca": certificate.file, "tls_certificate": certificate.file, "tls_key": certificate.key}
    with NatsServer(tmp_path / "nats", *flags, user="me", password=SECRET, tls=certificate.client) as server:
        url = server.url.replace("nats://", f"tls://{LOGIN}")
        assert_poll_fails(f"{url}/events", {}, "certificate verify failed")
        assert_poll_fails(
            f"{url}/events", {"tls_ca": certificate.file}, None
        )  # the server closes the connection
        assert_poll_fails(f"{url}/events", files | {"password": "${PASSWORD}!"}, "Authorization")
        server.add_stream("events")
        server.publish("events", 1, "x", 2, 1, 2, 500)
        arguments = [
            "--sink",
            f"{url}/alerts",
            *format_options("source", files),
            *format_options("sink", files),
        ]
        with WatchProcess(
            work_directory, f"{url}/events", *STATE_ARGUMENTS, "--alerts-only", *arguments
        ) as process:
            process.wait_until(lambda: "retrying" in process.log)
            server.add_stream("alerts")
            process.wait_until(lambda: server.read_messages("alerts"))
            assert process.stop() == 0
        assert deduplicate_records(message.data for message in server.read_messages("alerts")) == [
            {"value": 500}
        ]


def test_kafka_connectors_use_tls_and_sasl(certificate, work_directory, monkeypatch):
    monkeypatch.setattr("stream.connectors.kafka.source.REQUEST_TIMEOUT_SECONDS", 0.7)
    monkeypatch.setattr("stream.connectors.kafka.sink.REQUEST_TIMEOUT_SECONDS", 0.7)
    kafka, ca_options = KafkaMockCluster(), {"ssl.ca.location": certificate.file}
    kafka.publish("events", 1, "x", 2, partition=0)
    kafka.create_topic_url("records")
    with run_tcp_server(KafkaSaslProxy, certificate, kafka=kafka, login=f"\0me\0{SECRET}".encode()) as proxy:
        url, invalid_options = (
            f"kafka://{LOGIN}127.0.0.1:{proxy.port}",
            ca_options | {"sasl.password": "${PASSWORD}!"},
        )
        assert_poll_fails(f"{url}/events", {}, "certificate verify failed")
        assert_poll_fails(f"{url}/events", invalid_options, "SASL authentication")
        assert_poll_fails(f"{url}/events", {"security.protocol": "${PASSWORD}"}, r"\*\*\*", UsageError)
        with (
            closing(open_sink(f"{url}/records", invalid_options)) as sink,
            pytest.raises(TransientError, match="SASL auth"),
        ):
            sink.send([SinkMessage("1", None, b"{}")])
        debug_options = ca_options | {"debug": "security,conf"}
        arguments = [
            "--sink",
            f"{url}/records",
            *format_options("source", debug_options),
            *format_options("sink", debug_options),
        ]
        with WatchProcess(work_directory, f"{url}/events", *STATE_ARGUMENTS, *arguments) as process:
            process.wait_until(lambda: len(kafka.read_messages("records")) == 2)
            assert process.stop() == 0
            assert "sasl.password" in process.log
    assert sorted(json.loads(message.value())["value"] for message in kafka.read_messages("records")) == [
        1,
        2,
    ]


def test_prometheus_source_uses_tls_and_basic_auth(certificate, work_directory, tmp_path):
    port, ca_options = find_free_port(), {"tls_ca": certificate.file}
    tls = {"cert_file": str(certificate.file), "key_file": str(certificate.key)}
    (tmp_path / "web").write_text(
        json.dumps({"tls_server_config": tls, "basic_auth_users": {"me": BCRYPTED}})
    )
    (tmp_path / "config").write_text("{}")
    flags = [f"--config.file={tmp_path}/config", f"--web.config.file={tmp_path}/web"]
    flags += [f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address=127.0.0.1:{port}"]
    with ServerProcess("prometheus", port, *flags):
        url = f"https://{LOGIN}127.0.0.1:{port}"
        assert_poll_fails(url, {}, "certificate verify failed", query="1")
        assert_poll_fails(url.replace("}@", "}!@"), ca_options, "credentials", UsageError, query="1")
        with WatchProcess(
            work_directory,
            url,
            "--query",
            "vector(7)",
            *STATE_ARGUMENTS,
            *format_options("source", ca_options),
        ) as process:
            assert process.read_record() == {"value": 7}
            assert process.stop() == 0


def test_webhook_uses_tls_and_credentials(certificate, work_directory, capsys, monkeypatch):
    monkeypatch.setenv("HOOK", "a@b/ter/2?c=d")
    with run_webhook_server(500, certificate=certificate) as receiver:
        for login, extra_arguments in ((LOGIN, {}), ("", {"token": "${PASSWORD}"})):
            url, client_options = (
                f"https://{login}127.0.0.1:{receiver.port}/${{HOOK}}",
                {"tls_ca": certificate.file},
            )
            (work_directory / "state").unlink(missing_ok=True)
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"1\n2\n1\n2\n500\n")))
            assert (
                main(
                    [
                        "watch",
                        *STATE_ARGUMENTS,
                        "--webhook",
                        url,
                        *format_options("webhook", client_options | extra_arguments),
                    ]
                )
                == 0
            )
    (work_directory / "watch.log").write_text(capsys.readouterr().err)
    assert [post["authorization"] for post in receiver.posts] == [
        encode_basic_auth(SECRET),
        f"Bearer {SECRET}",
    ]
    assert receiver.posts[0]["path"] == "/a@b/ter/2?c=d"
