"""The real service in a process of its own, on a free port of the loopback address."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=30.0):
    """Poll `condition` until its result is true, and return that result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def count_events_after(connection, stream_id, after_id):
    """Count the events in a stream's write-ahead log after the entry `after_id`."""
    query = "SELECT total(events) FROM entries WHERE stream = ? AND id > ?"
    return int(connection.execute(query, (stream_id, after_id)).fetchone()[0])


class ServiceWebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(length := int(self.headers["content-length"]))
        if len(body) < length:  # the sender was killed
            return
        self.server.messages.append(json.loads(body))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def run_webhook_receiver(status):
    """Yields an HTTP server that responds with `status`, and collects the JSON bodies in its `messages`."""
    with HTTPServer(("127.0.0.1", 0), ServiceWebhookHandler) as receiver:
        receiver.status, receiver.messages = status, []
        threading.Thread(target=receiver.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()


class ServiceProcess:
    """`config` is the text of a config file. `prelude` is Python to run first, such as a shorter interval."""

    def __init__(self, directory, *arguments, config=None, token=None, prelude="", env=None):
        directory.mkdir(parents=True, exist_ok=True)
        self.data_directory, self._log_path = directory / "data", directory / "service.log"
        self.arguments = ["serve", "--data", str(self.data_directory), "--port", "0", *arguments]
        if config is not None:
            (directory / "config.toml").write_text(config)
            self.arguments += ["--config", str(directory / "config.toml")]
        self._token, self._prelude, self._env = token, prelude, env or {}
        self.process = self.client = None

    @property
    def log(self):
        return self._log_path.read_text()

    def launch(self):
        program = f"{self._prelude}\nimport sys, stream.cli\nsys.exit(stream.cli.main())"
        env = os.environ | {"BAYES_STREAM_TOKEN": self._token or ""} | self._env
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", program, *self.arguments], stderr=log, env=env, start_new_session=True
            )

    def start(self):
        self.launch()
        wait_until(lambda: "serving" in self.log or self.process.poll() is not None, 120)
        match = re.search(r"http://[\d.]+:(\d+)", self.log)
        assert match, self.log
        self.url, self.port = match[0], int(match[1])
        headers = {"authorization": f"Bearer {self._token}"} if self._token else {}
        self.client = httpx.Client(
            base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False
        )
        self.client.get("/healthz").raise_for_status()
        return self

    def keep_port(self):
        """Listen on the same port after a restart."""
        self.arguments += ["--port", str(self.port)]

    def kill(self):
        """kill -9, of the compiler too if one is running."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self._wait_for_exit()

    def stop(self):
        self.process.terminate()
        assert self._wait_for_exit() == 0, self.log

    def _wait_for_exit(self):
        status = self.process.wait(60)
        if self.client:
            self.client.close()
        return status

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *error):
        self.kill()

    def create_stream(self, name, **options):
        return self.client.put(f"/streams/{name}", json=options).raise_for_status().json()

    def post_events(self, name, events, key=None, **query):
        headers = {"idempotency-key": key} if key else {}
        response = self.client.post(
            f"/streams/{name}/events", content=json.dumps(events), headers=headers, params=query
        )
        return response.raise_for_status().json()

    def get(self, path, **query):
        return self.client.get(f"/streams/{path}", params=query).raise_for_status().json()

    def get_metric(self, series):
        match = re.search(rf"^{re.escape(series)} (\S+)$", self.client.get("/metrics").text, re.MULTILINE)
        return match and float(match[1])

    @contextmanager
    def subscribe(self, name, last_id=None, client=None, **query):
        """An iterator of (kind, id, data)."""
        headers = {} if last_id is None else {"last-event-id": str(last_id)}
        with (client or self.client).stream(
            "GET", f"/streams/{name}/updates", params=query, headers=headers
        ) as response:
            yield _parse_events(response.raise_for_status().iter_bytes())


def _parse_events(chunks):
    buffer = b""
    for chunk in chunks:
        *blocks, buffer = (buffer + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.split(": ", 1) for line in block.decode().split("\n") if line != ":")
            if "data" in fields:
                yield fields.get("event", "record"), int(fields["id"]), json.loads(fields["data"])
