"""Servers and stand-ins on the loopback interface."""

import asyncio
import json
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer
from struct import pack, unpack

import confluent_kafka as kafka
import nats

from tests.connectors.harness import find_free_port, wait_until
from tests.support import require


class ServerProcess:
    def __init__(self, program, port, *arguments):
        executable = shutil.which(program) or shutil.which(program, path="/usr/sbin")
        self._command = [require(executable, f"{program} is not installed"), *map(str, arguments)]
        self.port = port

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def _is_listening(self):
        assert self._process.poll() is None, f"{self._command} has exited"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()


class NatsServer(ServerProcess):
    def __init__(self, directory, *arguments, **login):
        port = find_free_port()
        super().__init__(
            "nats-server", port, "-js", "-a", "127.0.0.1", "-p", port, "-sd", directory, *arguments
        )
        self.url, self._login = f"nats://127.0.0.1:{port}", login

    def run_with_client(self, operation):
        async def run_connected():
            async with await nats.connect(self.url, **self._login) as client:
                return await operation(client.jetstream())

        return asyncio.run(run_connected())

    def add_stream(self, name, **config):
        self.run_with_client(lambda js: js.add_stream(name=name, subjects=[name, f"{name}.>"], **config))

    def publish(self, subject, *texts):
        async def publish_all(js):
            for text in texts:
                await js.publish(subject, str(text).encode())

        self.run_with_client(publish_all)

    def read_messages(self, name):
        async def fetch(js):
            count = (await js.stream_info(name)).state.messages
            config = nats.js.api.ConsumerConfig(ack_policy="none")
            return await (await js.pull_subscribe(name, config=config)).fetch(count, 30) if count else []

        return self.run_with_client(fetch)


class KafkaMockCluster:
    """librdkafka's mock cluster, which lives as long as this producer. Topics have four partitions."""

    def __init__(self, **settings):
        self.producer = kafka.Producer(
            {"test.mock.num.brokers": 1, "log_level": 0, "linger.ms": 1, **settings}
        )
        (broker,) = self.producer.list_topics(timeout=10).brokers.values()
        self.host = f"{broker.host}:{broker.port}"

    def create_topic_url(self, topic):
        self.producer.list_topics(topic, 10)
        return f"kafka://{self.host}/{topic}"

    def publish(self, topic, *texts, **keywords):
        for text in texts:
            self.producer.produce(topic, text if isinstance(text, bytes | None) else str(text), **keywords)
        assert self.producer.flush(30) == 0

    def create_consumer(self, group="test"):
        return kafka.Consumer({"bootstrap.servers": self.host, "group.id": group, "fetch.wait.max.ms": 10})

    def read_messages(self, topic):
        consumer, partitions = self.create_consumer(), [kafka.TopicPartition(topic, n, 0) for n in range(4)]
        count = sum(consumer.get_watermark_offsets(partition, 10)[1] for partition in partitions)
        consumer.assign(partitions)
        messages = consumer.consume(count, 30) if count else []
        consumer.close()
        return messages


class SelfSignedCertificate:
    """A self-signed certificate for 127.0.0.1."""

    def __init__(self, directory):
        self.file, self.key = directory / "certificate.pem", directory / "key.pem"
        command = [require(shutil.which("openssl"), "openssl is not installed"), "req", "-x509", "-nodes"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", "/CN=test"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", self.file, "-keyout", self.key]
        subprocess.run(command, check=True, capture_output=True)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.client = ssl.create_default_context(cafile=self.file)
        for context in (self.context, self.client):
            context.load_cert_chain(self.file, self.key)


@contextmanager
def run_tcp_server(handler, certificate=None, port=0, **attributes):
    """Run a threaded TCP server. `attributes` are set on it, for its handlers."""
    with ThreadingTCPServer(("127.0.0.1", port), handler) as server:
        if certificate:
            server.socket = certificate.context.wrap_socket(server.socket, server_side=True)
        vars(server).update(attributes, port=server.server_address[1], daemon_threads=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class KafkaSaslProxy(StreamRequestHandler):
    """Implements SASL PLAIN, which the mock cluster lacks, and proxies all other requests to it."""

    HANDSHAKE, VERSIONS, AUTHENTICATE, AUTHENTICATION_FAILED = 17, 18, 36, 58

    def handle(self):
        host, port = self.server.kafka.host.split(":")
        mock_address, proxy_address = (
            host.encode() + pack(">i", int(number)) for number in (port, self.server.port)
        )
        is_authenticated = False
        with (
            suppress(OSError),
            socket.create_connection((host, port)) as mock,
            mock.makefile("rb") as responses,
        ):
            while request := self._read_frame(self.rfile):
                api_key, version = unpack(">hh", request[:4])
                if api_key == self.HANDSHAKE:
                    response = request[4:8] + pack(">hih5s", 0, 1, 5, b"PLAIN")
                elif api_key == self.AUTHENTICATE:
                    is_authenticated = request.endswith(self.server.login)
                    response = request[4:8] + pack(
                        ">hhi", 0 if is_authenticated else self.AUTHENTICATION_FAILED, -1, 0
                    )
                elif is_authenticated or api_key == self.VERSIONS:
                    mock.sendall(pack(">i", len(request)) + request)
                    response = self._read_frame(responses).replace(mock_address, proxy_address)
                else:
                    return
                if api_key == self.VERSIONS and response[4:6] == b"\0\0":
                    response = self._add_sasl_versions(response, version)
                self.wfile.write(pack(">i", len(response)) + response)

    def _add_sasl_versions(self, response, version):
        assert version < 3, "version 3 uses a compact array encoding"
        count = int.from_bytes(response[6:10]) + 2
        return (
            response[:6] + pack(">i6h", count, self.HANDSHAKE, 0, 1, self.AUTHENTICATE, 0, 0) + response[10:]
        )

    @staticmethod
    def _read_frame(file):
        return file.read(int.from_bytes(file.read(4)))


class JsonHandler(BaseHTTPRequestHandler):
    def send_json(self, status, body, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *arguments):
        pass


class WebhookHandler(JsonHandler):
    """Responds with the server's `responses` and then with 200. Successful requests are added to its `posts`.

    A response is a status, or `(status, body, headers)`.
    """

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.responses.pop(0) if self.server.responses else 200
        self.server.request_times.append(time.monotonic())
        if response == 200:
            content = body if isinstance(body, dict) else {"alerts": body}
            self.server.posts.append(
                {"path": self.path, "authorization": self.headers["Authorization"], **content}
            )
        self.send_json(*response if isinstance(response, tuple) else (response, "", {"Location": "/other"}))

    def do_GET(self):
        self.send_json(200, "")


def run_webhook_server(*responses, **keywords):
    return run_tcp_server(WebhookHandler, responses=list(responses), posts=[], request_times=[], **keywords)
