"""Metrics and webhooks, against Prometheus and Alertmanager themselves."""

import json
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.harness import ServiceProcess, find_free_port, wait_until
from tests.support import require

KEY = 'a"b\\c\nd} 1'
RULE = "above 50% with 95% probability"


@contextmanager
def run_program(names, *arguments):
    """Run it on a free port, and give a function that gets JSON from it, or None while it is starting."""
    path = require(next(filter(None, map(shutil.which, names)), None), f"{names[0]} is not installed")
    address = f"127.0.0.1:{find_free_port()}"

    def get(path, **query):
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://{address}{path}", params=query, verify=False).raise_for_status().json()

    get.url = f"http://{address}"
    command = [path, f"--web.listen-address={address}", *arguments]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield get
        finally:
            process.kill()


@pytest.fixture(scope="module")
def metrics_server(tmp_path_factory):
    with ServiceProcess(
        tmp_path_factory.mktemp("measured"), config="limits.metric_keys = 10", token="secret"
    ) as server:
        server.create_stream("wide", model="bernoulli", rules=RULE, threshold=0.5)
        server.post_events(
            "wide", [{"value": 0, "key": key} for key in range(200)] + [{"value": 1, "key": KEY}] * 20
        )
        server.create_stream("labels", model="categorical")
        server.post_events("labels", {"value": "a"})
        yield server


def test_metrics_pass_promtool_and_are_bounded(metrics_server):
    text = metrics_server.client.get("/metrics").text
    assert text.count("\nbayes_stream_alerting{") == 10
    assert metrics_server.get_metric('bayes_stream_omitted_keys{stream="wide"}') == 201 - 9
    promtool = require(shutil.which("promtool"), "promtool is not installed")
    check = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True)
    assert check.returncode == 0, check.stdout + check.stderr


def test_prometheus_scrapes_the_alerting_key(metrics_server, tmp_path):
    job = {
        "job_name": "bayes-stream",
        "scrape_interval": "1s",
        "authorization": {"credentials": "secret"},
        "static_configs": [{"targets": [f"127.0.0.1:{metrics_server.port}"]}],
    }
    (tmp_path / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))
    files = f"--config.file={tmp_path}/config.yml", f"--storage.tsdb.path={tmp_path}/data"
    with run_program(["prometheus"], *files) as get:
        query = "bayes_stream_posterior_mean and bayes_stream_alerting == 1 and bayes_stream_predictive_high"
        (result,) = wait_until(
            lambda: (get("/api/v1/query", query=query) or {}).get("data", {}).get("result"), 90
        )
    assert result["metric"]["key"] == KEY and float(result["value"][1]) == pytest.approx(20.5 / 21)


class RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, body = self.server.status, json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((status, self.headers["authorization"], body))
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.status, server.seen = 500, []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_webhook_is_retried_across_a_kill(tmp_path, receiver):
    config = '[[webhooks]]\nname = "chat"\nurl_env = "HOOK"\ntoken_env = "HOOK_TOKEN"\nstreams = ["s"]'
    env = {"HOOK": f"http://127.0.0.1:{receiver.server_port}/hidden", "HOOK_TOKEN": "hush"}
    waiting = 'bayes_stream_webhook_waiting{webhook="chat"}'
    with ServiceProcess(tmp_path, config=config, env=env) as server:
        for name in ("other", "s"):
            server.create_stream(name, model="bernoulli", rules=RULE, alert_rate=1e-30)
            records = server.post_events(
                name, [{"value": x, "key": KEY} for x in [1] * 5 + [0] * 9], records=True
            )
        wait_until(lambda: len(receiver.seen) >= 2)
        assert "status 500" in server.log and "hidden" not in server.log
        server.kill()
        receiver.status = 200
        server.start()
        wait_until(lambda: server.get_metric(waiting) == 0)
        fired, resolved = (body for status, _, body in receiver.seen if status == 200)
        assert receiver.seen[0] == (500, "Bearer hush", fired)
        assert (fired["stream"], fired["key"], fired["status"], fired["reason"]) == ("s", KEY, "firing", RULE)
        assert [fired["record"]] == [record for record in records["records"] if record["alert"]]
        assert resolved["status"] == "resolved" and resolved["id"] != fired["id"]

        receiver.status = 400
        server.post_events("s", [{"value": 1}] * 5)
        wait_until(
            lambda: (
                server.get_metric('bayes_stream_webhook_messages_total{result="dropped",webhook="chat"}') == 1
            )
        )
    stored = b"".join(path.read_bytes() for path in server.data_directory.iterdir())
    assert b"hidden" not in stored and b"hush" not in stored


def test_metrics_carry_each_keys_labels_under_valid_names(server, name):
    server.create_stream(name, model="bernoulli")
    labels = {
        "__name__": "up",
        "az": KEY,
        "host.name": "a",
        "host_name": "b",
        "key": "k",
        "1st": "x",
        "value": "v",
    }
    server.post_events(
        name, [{"key": "labelled", "labels": labels, "value": 1}, {"key": "plain", "value": 1}]
    )
    samples = {
        sample.labels.pop("key"): sample.labels
        for family in text_string_to_metric_families(server.client.get("/metrics").text)
        for sample in family.samples
        if sample.name == "bayes_stream_key_events_total" and sample.labels.pop("stream") == name
    }
    renamed = {
        "metric_name": "up",
        "host_name": "a",
        "exported_host_name": "b",
        "exported_key": "k",
        "exported_1st": "x",
    }
    assert samples == {"labelled": {"az": KEY, "value": "v", **renamed}, "plain": {}}
