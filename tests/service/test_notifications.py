"""The service's webhooks, against Alertmanager itself."""

import json
import random
import time
from contextlib import suppress
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from stream.service.notifications import _decode_message
from tests.connectors.servers import ServerProcess, run_webhook_server
from tests.service.harness import ServiceProcess, find_free_port, wait_until

KEY = 'a"b\\c\nd} 1'
LABELS = {"__name__": "errors", "az": "b", "service.name": "api", "stream": "stderr"}
LOW_RULE, HIGH_RULE = "above 1%", "above 10%"
STREAM_OPTIONS = {"model": "bernoulli", "half_life": 100, "rules": [LOW_RULE, HIGH_RULE], "alert_rate": 1e-30}
SHORT_INTERVALS = """
from stream.connectors.webhooks import alertmanager, max_age
alertmanager.RESEND_INTERVAL_SECONDS = 0.2
alertmanager.DELAYED_ALERT_DURATION /= 15
max_age.BACKFILL_TIMEOUT_SECONDS = 0.5
"""


class AlertmanagerProcess(ServerProcess):
    """Routes every alert to `pager`, a webhook server."""

    def __init__(self, directory, pager):
        port = find_free_port()
        route = {"receiver": "pager", "group_by": ["..."], "group_wait": "500ms", "group_interval": "500ms"}
        receiver = {"name": "pager", "webhook_configs": [{"url": f"http://127.0.0.1:{pager.port}"}]}
        (directory / "routing.yml").write_text(json.dumps({"route": route, "receivers": [receiver]}))
        flags = [f"--config.file={directory}/routing.yml", f"--storage.path={directory}/alertmanager"]
        flags += [f"--web.listen-address=127.0.0.1:{port}", "--cluster.listen-address="]
        super().__init__("prometheus-alertmanager", port, *flags)
        self.url, self.pager = f"http://127.0.0.1:{port}/api/v2/alerts", pager

    def get_alerts(self):
        """Return the firing alerts by reason."""
        with suppress(httpx.HTTPError):
            return {
                alert["labels"]["reason"]: alert for alert in httpx.get(self.url).raise_for_status().json()
            }
        return {}

    def get_pages(self):
        return [(post["commonLabels"]["reason"], post["status"]) for post in self.pager.posts]


@pytest.fixture
def alertmanager(tmp_path):
    with run_webhook_server() as pager, AlertmanagerProcess(tmp_path, pager) as process:
        yield process


def start_service(directory, url, format):
    config = f'[[webhooks]]\nname = "pager"\nurl = "{url}"\nformat = "{format}"'
    return ServiceProcess(directory, config=config, prelude=SHORT_INTERVALS)


def make_events(error_period, count):
    return [{"key": KEY, "value": int(index % error_period == 0)} for index in range(1, count + 1)]


def test_alertmanager_gets_each_rule_as_its_own_alert_with_its_true_start(tmp_path, alertmanager):
    start = int(time.time()) - 900
    events = [
        event | {"time": start + index, "labels": LABELS} for index, event in enumerate(make_events(5, 200))
    ]
    with start_service(tmp_path, alertmanager.url, "alertmanager") as server:
        server.create_stream("s", **STREAM_OPTIONS)
        records = server.post_events("s", events, records=True)["records"]
        expected = {
            record["reason"]: datetime.fromisoformat(record["time"]) for record in records if record["alert"]
        }

        def get_start_times():
            alerts = alertmanager.get_alerts()
            return {reason: datetime.fromisoformat(alert["startsAt"]) for reason, alert in alerts.items()}

        assert expected.keys() == {LOW_RULE, HIGH_RULE}
        wait_until(lambda: get_start_times() == expected and len(alertmanager.get_pages()) == 2)
        link = urlsplit(alertmanager.get_alerts()[LOW_RULE]["generatorURL"])
        assert (link.port, dict(parse_qsl(link.fragment))) == (server.port, {"stream": "s", "key": KEY})
        labels = alertmanager.get_alerts()[LOW_RULE]["labels"]
        assert (labels["alertname"], labels["stream"], labels["key"]) == ("BayesStreamAlert", "s", KEY)

        assert (labels["az"], labels["service_name"], labels["exported_stream"]) == ("b", "api", "stderr")

        server.post_events("s", make_events(33, 600))
        wait_until(lambda: (HIGH_RULE, "resolved") in alertmanager.get_pages())
        assert get_start_times() == {LOW_RULE: expected[LOW_RULE]}

        server.stop()
        alertmanager.stop()  # it loses its alerts
        alertmanager.start()
        server.start()
        wait_until(lambda: get_start_times() == {LOW_RULE: expected[LOW_RULE]})


def test_alertmanager_pages_for_episode_that_ended_during_its_outage(tmp_path, alertmanager):
    alertmanager.stop()
    with start_service(tmp_path, alertmanager.url, "alertmanager") as server:
        server.create_stream("s", **STREAM_OPTIONS | {"rules": HIGH_RULE})
        server.post_events("s", make_events(2, 50))
        server.post_events("s", make_events(1000, 600))
        wait_until(lambda: "retrying" in server.log)
        alertmanager.start()
        wait_until(lambda: alertmanager.get_pages() == [(HIGH_RULE, "firing"), (HIGH_RULE, "resolved")])


def test_alertmanager_receiver_repeats_resolutions(tmp_path):
    with (
        run_webhook_server() as receiver,
        start_service(tmp_path, f"http://127.0.0.1:{receiver.port}", "alertmanager") as server,
    ):
        server.create_stream("s", **STREAM_OPTIONS | {"rules": HIGH_RULE})
        server.post_events("s", make_events(2, 50) + make_events(1000, 600))

        def get_end_times():
            return [
                alert["endsAt"] for post in receiver.posts for alert in post["alerts"] if "endsAt" in alert
            ]

        wait_until(lambda: len(get_end_times()) >= 3)
        assert len(set(get_end_times())) == 1


def test_webhook_backfill_sends_only_what_is_still_firing_across_requests_and_kill(tmp_path):
    values, now = ([1] * 7 + [0] * 7) * 47 + [1] * 122, int(time.time())
    events = [
        {"value": value, "time": now - 60 * (len(values) - index)} for index, value in enumerate(values)
    ]
    options = {
        "model": "bernoulli",
        "half_life": 2,
        "rules": "above 50% with 80% probability",
        "alert_rate": 1e-30,
    }
    with run_webhook_server() as receiver:
        config = 'external_url = "https://stats.example.org"\n'
        config += f'[[webhooks]]\nname = "pager"\nurl = "http://127.0.0.1:{receiver.port}"'
        with ServiceProcess(tmp_path, config=config) as server:
            server.create_stream("s", **options)
            server.create_stream("live", **options)
            for index in range(0, len(events), 75):  # some requests end inside an episode
                server.post_events("s", events[index : index + 75])
            server.post_events("live", {"value": 1})
            wait_until(lambda: server.get_metric('bayes_stream_webhook_waiting{webhook="pager"}') <= 1)
            server.kill()
            server.start()
            wait_until(lambda: server.get_metric('bayes_stream_webhook_waiting{webhook="pager"}') == 0)
    live, backfilled = {post["id"]: post for post in receiver.posts}.values()
    assert (live["stream"], backfilled["stream"], backfilled["status"]) == ("live", "s", "firing")
    assert live["url"] == "https://stats.example.org/#stream=live" and live["text"].endswith(live["url"])
    assert 117 <= (now - datetime.fromisoformat(backfilled["started_at"]).timestamp()) / 60 <= 122


def test_decode_message_reads_alertmanager_message_of_version_1():
    alert = {
        "labels": {"alertname": "BayesStreamAlert", "stream": "s", "key": "a"},
        "annotations": {"summary": "s, a: above 1%", "reason": "above 1%"},
        "startsAt": "2026-01-01T00:00:00Z",
    }
    for extra_fields, status in (({}, "firing"), ({"endsAt": alert["startsAt"]}, "resolved")):
        notification = _decode_message(json.dumps(alert | extra_fields).encode())
        assert (notification.episode_key, notification.status) == (("s", "a", "above 1%"), status)


def test_alertmanager_receiver_repeats_only_announced_alerts_during_backfill(tmp_path):
    prelude = SHORT_INTERVALS + "max_age.BACKFILL_TIMEOUT_SECONDS = 1e9"
    with run_webhook_server() as receiver:
        config = f'[[webhooks]]\nurl = "http://127.0.0.1:{receiver.port}"\nformat = "alertmanager"'
        with ServiceProcess(tmp_path, config=config, prelude=prelude) as server:
            for name, age in (("old", 7200), ("recent", 0)):
                server.create_stream(name, **STREAM_OPTIONS | {"rules": HIGH_RULE})
                server.post_events(
                    name, [event | {"time": time.time() - age} for event in make_events(2, 50)]
                )
            wait_until(lambda: len(receiver.posts) >= 4)
    assert {alert["labels"]["stream"] for post in receiver.posts for alert in post["alerts"]} == {"recent"}


def test_alertmanager_follows_anomaly_through_escalation_and_recovery(tmp_path, alertmanager):
    rng = random.Random(0)
    with start_service(tmp_path, alertmanager.url, "alertmanager") as server:
        server.create_stream("s", model="normal", fields=["n"])

        def post_values(values):
            server.post_events("s", [{"value": value} for value in values])

        def wait_for_severity(severity):
            wait_until(
                lambda: (
                    alertmanager.get_alerts().get("spike", {}).get("labels", {}).get("severity") == severity
                )
            )
            return alertmanager.get_alerts()["spike"]["startsAt"]

        post_values([*(rng.gauss(100, 1) for _ in range(500)), 104.8])
        start = wait_for_severity("warning")
        post_values([500])
        assert wait_for_severity("critical") == start
        assert len(httpx.get(alertmanager.url).json()) == 1
        post_values([rng.gauss(100, 1) for _ in range(100)])
        wait_until(lambda: httpx.get(alertmanager.url).json() == [])
