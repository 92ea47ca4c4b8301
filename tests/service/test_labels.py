"""Labels in requests, in a stream's source, and across restarts."""

import json

import pytest

from tests.service.harness import ServiceProcess, wait_until

LABELS = {"__name__": "up", "az": "b", "port": "80"}
KEY = 'up{az="b",port="80"}'


def test_post_events_derives_key_from_labels(server, name):
    server.create_stream(name, model="normal")
    assert "labels" not in server.post_events(name, {"value": 1}, records=True)["records"][0]
    events = [
        {"value": 1, "labels": LABELS | {"port": 80, "pod": ""}},
        {"value": 2, "labels": {"az": ["b"]}},
        {"value": 3, "labels": {"az": "c"}, "key": "own"},
        {"value": 4, "labels": {"az": "\ud800"}},
        {"value": 5, "labels": {"az": "x" * 2000}},
        {"value": 6},
    ]
    body = json.dumps(events)
    response = server.client.post(f"/streams/{name}/events?records=true", content=body).json()
    assert [(record["key"], record["labels"]) for record in response["records"]] == [
        (KEY, LABELS),
        ("own", {"az": "c"}),
        (None, None),
    ]
    assert [(each["index"], each["field"]) for each in response["rejected"]] == [
        (n, "labels") for n in (1, 3, 4)
    ]


@pytest.mark.parametrize("shutdown", ["kill", "stop"])
def test_service_keeps_labels_across_restart(tmp_path, shutdown):
    (tmp_path / "log.csv").write_text("host,az,value\na,b,1\n")
    config = f'[streams.file]\nmodel = "normal"\nsource = {{ path = "{tmp_path}/log.csv", key = "host,az" }}'
    with ServiceProcess(tmp_path, config=config) as server:
        server.create_stream("posted", model="normal")
        server.post_events("posted", [{"value": 1, "labels": LABELS}])
        wait_until(lambda: server.get("file")["events"])
        getattr(server, shutdown)()
        server.start()
        assert server.get("posted/state", key=KEY)["labels"] == LABELS
        assert server.get("file/history", key="a/b")["records"][0]["labels"] == {"host": "a", "az": "b"}
