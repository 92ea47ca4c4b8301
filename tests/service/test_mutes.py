import json
import time

import pytest

import stream
from stream.service.storage import open_read_transaction
from stream.service.storage.export import StreamExport
from tests.service.harness import wait_until
from tests.service.storage.make_service_fixture import start_service
from tests.service.test_dashboard import wait_for_text

START = int(time.time()) // 60 * 60 - 3000


def create_mute(server, **fields):
    return server.client.post("/mutes", json=fields).raise_for_status().json()


def make_fleet_events(steps, outage_value=None):
    """One event a minute from each of 6 hosts. With `outage_value`, that is the value in zone b."""
    return [
        {
            "labels": {"az": az, "host": f"{az}{index}"},
            "time": START + 60 * step,
            "value": outage_value if outage_value and az == "b" else 10 + step * 7 % 11 / 10,
        }
        for step in steps
        for az in "ab"
        for index in range(3)
    ]


@pytest.fixture
def service(tmp_path):
    """A service of its own, since mutes and incidents span streams. Its webhook covers the stream `rules`."""
    with start_service(tmp_path, webhook_status=200) as (server, messages):
        yield server, messages


def test_mute_stops_alerts_and_learning_of_matching_keys_across_restarts(service):
    server, messages = service
    server.create_stream("rules", model="normal")
    server.post_events("rules", make_fleet_events(range(40)))
    mute = create_mute(server, start=START + 60 * 40, end=START + 60 * 46, labels={"az": "b"})
    for steps, shut_down in ((range(40, 43), server.kill), (range(43, 46), server.stop)):
        records = server.post_events("rules", make_fleet_events(steps, 500), records=True)["records"]
        assert len(records) == 18 and not any(record["alert"] for record in records)
        shut_down()
        server.start()
    assert server.client.get("/mutes").json() == [mute]
    for key, step_count in (('{az="b",host="b0"}', 40), ('{az="a",host="a0"}', 46)):
        values = [event["value"] for event in make_fleet_events(range(step_count))[::6]]
        assert (
            server.get("rules/state", key=key)["posterior"]
            == stream.replay(values, "normal")["posterior"][-1]
        )
    assert messages == [] == server.client.get("/incidents").json()
    records = server.post_events("rules", make_fleet_events([46], 500), records=True)["records"]
    assert [record["alert"] for record in records] == [False] * 3 + [True] * 3


@pytest.mark.parametrize("has_calendar_time", [True, False])
def test_mute_of_a_key_ends_when_deleted(server, name, has_calendar_time):
    def post_ones():
        events = [{"key": key, "value": 1, "time": None if has_calendar_time else 5} for key in ("a", None)]
        records = server.post_events(name, events, records=True)["records"]
        return [record["posterior"]["params"]["alpha"] for record in records]

    server.create_stream(name, model="bernoulli", prior="flat")
    assert post_ones() == [2, 2]
    mute = create_mute(server, end=time.time() + 3600, stream=name, keys=[""])
    assert post_ones() == [3, 2]
    assert [server.client.delete(f"/mutes/{mute['id']}").status_code for _ in range(2)] == [204, 404]
    assert post_ones() == [4, 3]


def test_mute_covers_empty_buckets(server, name):
    server.create_stream(name, model="poisson", bucket="1m")
    create_mute(server, start=START + 60 * 30, end=START + 60 * 40, stream=name)
    events = [{"value": 90 + step * 7 % 21, "time": START + 60 * step} for step in (*range(30), 40, 41, 42)]
    records = server.post_events(name, events, records=True)["records"]
    total = sum(event["value"] for event in events[:-1])  # the last bucket is still open
    assert len(records) == 42 and not any(record["alert"] for record in records)
    assert records[-1]["posterior"]["params"] == {"shape": 0.5 + total, "rate": 32}


def test_mute_withholds_a_silence_until_it_ends(service):
    def post_steps(steps, keys):
        server.post_events(
            "rules", [{"key": key, "value": 1, "time": start + 60 * step} for step in steps for key in keys]
        )

    server, messages = service
    start = int(time.time()) - 1800
    server.create_stream("rules", model="bernoulli", silence="3m")
    create_mute(server, start=start, end=start + 60 * 20, keys=["returns", "gone"])
    post_steps(range(3), ["steady", "returns", "gone"])
    post_steps(range(3, 10), ["steady"])
    server.stop()
    server.start()
    post_steps(range(10, 19), ["steady", "returns"])
    assert server.client.get("/incidents").json() == []
    post_steps(range(19, 23), ["steady", "returns"])
    wait_until(lambda: messages)
    assert [(message["key"], message["reason"], message["status"]) for message in messages] == [
        ("gone", "silent", "firing")
    ]


def test_mute_and_deletion_resolve_open_alerts(service):
    def expect_messages(*expected):
        wait_until(lambda: len(messages) >= len(expected))
        assert [(message["key"], message.get("resolution")) for message in messages] == list(expected)
        messages.clear()

    def post_values(**values):
        server.post_events("rules", [{"key": key, "value": value} for key, value in values.items()])

    server, messages = service
    server.create_stream("rules", model="poisson", window=1, rules="above 50", alert_rate=0)
    post_values(broken=200, repaired=200, deleted=200)
    expect_messages(("broken", None), ("repaired", None), ("deleted", None))
    server.client.delete("/streams/rules/keys?key=deleted").raise_for_status()
    expect_messages(("deleted", "removed"))
    mute = create_mute(server, end=time.time() + 3600)
    expect_messages(("broken", "muted"), ("repaired", "muted"))
    assert [incident["resolution"] for incident in server.client.get("/incidents").json()] == ["muted"]
    server.stop()
    server.start()
    server.client.delete(f"/mutes/{mute['id']}").raise_for_status()
    post_values(broken=200, repaired=1)
    expect_messages(("broken", None))
    server.client.delete("/streams/rules").raise_for_status()
    expect_messages(("broken", "removed"))


def test_export_gives_muted_events_no_weight(server, name):
    server.create_stream(name, model="normal")
    create_mute(server, start=START + 60 * 5, end=START + 60 * 8, stream=name, labels={"az": "b"})
    server.post_events(name, make_fleet_events(range(5)) + make_fleet_events(range(5, 8), 500))
    with open_read_transaction(server.data_directory) as connection:
        (events,) = StreamExport(connection, name).read_events()
    assert events["muted"].to_list() == (events["value"] == 500).to_list()
    last = stream.replay(events, "normal", labels="labels", time="time", weight="weight").row(-1, named=True)
    assert last["posterior"] == server.get(f"{name}/state", key=last["key"])["posterior"]


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({}, 422, "end"),
        ({"start": "2030-01-02", "end": "2030-01-01"}, 422, "must be after start"),
        ({"end": "2999-01-01", "label": {"az": "b"}}, 422, "label"),
        ({"end": "2999-01-01", "keys": []}, 422, "keys"),
        ({"end": "2999-01-01", "stream": "typo"}, 404, "typo"),
    ],
)
def test_create_mute_rejects_invalid_fields(server, fields, status, message):
    response = server.client.post("/mutes", content=json.dumps(fields))
    assert response.status_code == status and message in response.json()["detail"]


def test_dashboard_leads_from_an_incident_to_its_keys_and_a_mute(service, visit):
    server, _ = service
    server.create_stream("latency", model="normal")
    events = make_fleet_events(range(40)) + make_fleet_events([40], 500)
    for event in events:
        event["labels"] |= {"__name__": "latency", "cluster": "production-eu-west-1"}
    server.post_events("latency", events)
    wait_until(lambda: server.client.get("/incidents").json())
    page = visit(f"{server.url}/")
    wait_for_text(page, ".incident", "latency: az=b: 3 of 3 keys, against 0 of 3 elsewhere")
    page.get_by_role("link", name="Matching keys of latency").click()
    wait_for_text(page, ".active-alerts", "spike")
    names = page.locator("section + section .menu .name").all_text_contents()
    assert sorted(names) == [f'latency{{host="b{index}", …}}' for index in range(3)]
    page.go_back()
    page.locator(".incident").get_by_role("button", name="Mute…").click()
    page.get_by_label("Comment").fill("maintenance")
    page.get_by_role("button", name="Mute", exact=True).click()
    wait_for_text(page, "table", "stream latency, az=b")
    (mute,) = server.client.get("/mutes").json()
    assert (mute["stream"], mute["labels"], mute["comment"]) == ("latency", {"az": "b"}, "maintenance")
    wait_for_text(page, ".incident", "muted")
    page.get_by_role("button", name="Unmute").click()
    wait_until(lambda: server.client.get("/mutes").json() == [])


def test_dashboard_lists_each_key_of_an_incident_once_with_its_stream(service, visit):
    server, _ = service
    for name, rules in (("errors", ["above 1", "above 2"]), ("latency", ["above 1"])):
        server.create_stream(name, model="poisson", rules=rules)
        server.post_events(name, [{"key": "web-1", "value": 50}])
    wait_until(lambda: server.client.get("/incidents").json()[0]["key_count"] == 2)
    page = visit(f"{server.url}/")
    wait_for_text(page, ".incident", "latency, web-1")
    assert page.locator(".key-list li").all_text_contents() == [
        "errors, web-1 above 1; above 2",
        "latency, web-1 above 1",
    ]
