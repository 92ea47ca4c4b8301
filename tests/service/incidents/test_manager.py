import time

import numpy as np
import pytest

from tests.connectors.servers import run_webhook_server
from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess, wait_until
from tests.service.incidents.fleet import make_labels, simulate_fleet

FLEET = make_labels(10)
RULE_STREAM = {"model": "normal-known-sd", "window": 1, "alert_rate": 1e-30, "rules": ["above 50"]}
SHORT_INTERVALS = (
    f"{DISABLE_COMPILATION}\nfrom stream.service.incidents import manager\n"
    "from stream.connectors.webhooks import max_age\n"
    "manager.GROUP_WAIT_SECONDS = manager.ORPHAN_TIMEOUT_SECONDS = max_age.BACKFILL_TIMEOUT_SECONDS = 0.3"
)


@pytest.fixture
def receiver():
    with run_webhook_server() as running:
        yield running


@pytest.fixture
def server(tmp_path, receiver):
    url = f"http://127.0.0.1:{receiver.port}"
    config = f'[[webhooks]]\nurl = "{url}/grouped"\n[[webhooks]]\nurl = "{url}/each"\ngroup = false\n'
    with ServiceProcess(tmp_path, config=config, prelude=SHORT_INTERVALS) as running:
        yield running
        assert "Traceback" not in running.log


def post_step(server, name, is_failing, **fields):
    server.post_events(
        name, [{"labels": labels, "value": 100 * is_failing(labels), "sd": 10, **fields} for labels in FLEET]
    )


def get_incidents(server):
    return server.client.get("/incidents").raise_for_status().json()


def get_posts(receiver, path):
    """A message that was repeated after a restart has the same id."""
    return list({post["id"]: post for post in receiver.posts if post["path"] == path}.values())


def test_incident_is_announced_updated_and_resolved_once_across_kills(server, receiver):
    for name in ("latency", "errors"):
        server.create_stream(name, **RULE_STREAM)
        post_step(server, name, lambda labels: False)
    post_step(server, "latency", lambda labels: labels["az"] == "b")
    server.kill()
    server.start()
    (incident,) = get_incidents(server)
    assert (incident["common_labels"], len(incident["keys"]), incident["ended_at"]) == ({"az": "b"}, 8, None)
    post_step(server, "errors", lambda labels: labels["az"] == "b")
    wait_until(lambda: len(get_posts(receiver, "/grouped")) == 2)
    server.kill()
    server.start()
    for name in ("latency", "errors"):
        post_step(server, name, lambda labels: False)
    wait_until(lambda: len(get_posts(receiver, "/each")) == 32 and len(get_posts(receiver, "/grouped")) >= 3)
    opened, updated, resolved = get_posts(receiver, "/grouped")
    assert "Incident 1 opened" in opened["text"]
    assert "az=b: 8 of 8 keys, against 0 of 32 elsewhere" in opened["text"]
    assert opened["record"]["value"] == 100
    assert (updated["status"], updated["incident"]["streams"]) == ("firing", ["errors", "latency"])
    (incident,) = get_incidents(server)
    assert (resolved["status"], resolved["incident"]) == ("resolved", incident)
    assert incident["started_at"] < incident["ended_at"]


def test_backfilled_incident_is_announced_only_if_still_firing(server, receiver):
    server.create_stream("latency", **RULE_STREAM)
    for hours_ago, zone in ((9, None), (8, "a"), (7, None), (5, "c"), (4, "c")):
        post_step(
            server, "latency", lambda x, zone=zone: x["az"] == zone, time=time.time() - 3600 * hours_ago
        )
    assert [incident["common_labels"] for incident in get_incidents(server)] == [{"az": "c"}, {"az": "a"}]
    wait_until(lambda: get_posts(receiver, "/grouped"))
    assert [post["incident"]["id"] for post in get_posts(receiver, "/grouped")] == [2]


def test_incident_of_unlabelled_keys_ends_on_deletion_and_is_notified_per_key(server, receiver):
    server.create_stream("latency", **RULE_STREAM)
    server.post_events("latency", [{"key": key, "value": 100, "sd": 10} for key in "ab"])
    (incident,) = get_incidents(server)
    assert (incident["keys"], incident["summary"]) == (["a", "b"], "fleet-wide: 2 of 2 keys")
    wait_until(lambda: len(get_posts(receiver, "/grouped")) == 2)
    server.client.delete("/streams/latency").raise_for_status()
    assert get_incidents(server)[0]["resolution"] == "removed"
    wait_until(lambda: len(get_posts(receiver, "/grouped")) == 4)
    assert [(post["key"], post["status"]) for post in get_posts(receiver, "/grouped")] == [
        (key, status) for status in ("firing", "resolved") for key in "ab"
    ]


def test_incidents_of_simulated_fleet_are_attributed(server):
    expected, steps = simulate_fleet(np.random.default_rng(0), 15, 60, 30, time.time())
    server.create_stream("latency", model="normal")
    for events in steps:
        server.post_events("latency", events)
    assert [incident["common_labels"] for incident in reversed(get_incidents(server))] == expected
