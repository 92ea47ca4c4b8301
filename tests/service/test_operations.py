"""Changing options while the service runs, isolating unusable streams, readiness and the log."""

import re
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import stream
from stream.cli import main
from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess, wait_until
from tests.service.storage.make_service_fixture import start_service

RULE = "above 50%"


def patch_stream(server, name, **options):
    return server.client.patch(f"/streams/{name}", json=options)


def test_patch_changes_rules_and_keeps_state_and_subscribers(server, name):
    server.create_stream(name, model="bernoulli", level=0.5)
    server.post_events(name, [{"value": 1}] * 30)
    with server.subscribe(name) as events:
        response = patch_stream(server, name, rules=[RULE], level=None)
        assert response.json()["spec"] == {"model": "bernoulli", "rules": [RULE]}
        server.post_events(name, {"value": 1})
        _, record_id, record = next(events)
    expected = stream.replay([1] * 31, "bernoulli")["posterior"][-1]
    assert (record_id, record["reason"], record["posterior"]) == (31, RULE, expected)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"model": "poisson"}, 409, "poisson"),
        ({"half_life": 5}, 409, "half_life"),
        ({"counter": True}, 409, "counter"),
        ({"level": 2}, 422, "level"),
        ({"rulez": None}, 422, "rulez"),
    ],
)
def test_patch_rejects_invalid_change_and_changes_nothing(server, name, options, status, message):
    server.create_stream(name, model="normal")
    server.post_events(name, {"value": 1})
    before = server.get(name)
    response = patch_stream(server, name, **options)
    assert response.status_code == status and message in response.json()["detail"]
    assert server.get(name) == before
    assert server.post_events(name, {"value": 2}, records=True)["records"][0]["n"] == 2


def test_patch_under_concurrent_writes_loses_nothing_and_survives_a_kill(tmp_path):
    def post_events(key):
        return [
            server.post_events("s", {"key": key, "value": 1}, records=True)["records"][0] for _ in range(25)
        ]

    with ServiceProcess(tmp_path, prelude=DISABLE_COMPILATION) as server, ThreadPoolExecutor(3) as pool:
        server.create_stream("s", model="bernoulli")
        results = pool.map(post_events, "abc")
        for level in (0.5, 0.6, 0.7, 0.8):
            patch_stream(server, "s", level=level).raise_for_status()
        published = dict(zip("abc", results, strict=True))
        server.kill()
        server.start()
        assert server.get("s")["spec"]["level"] == 0.8
        for key, records in published.items():
            assert [record["n"] for record in records] == list(range(1, 26))
            assert server.get("s/history", key=key)["records"] == records


def test_patch_resolves_a_removed_rule_and_keeps_the_others_firing(tmp_path):
    with start_service(tmp_path, webhook_status=200) as (server, messages):
        server.create_stream("rules", model="bernoulli", rules=["above 10%", RULE])
        server.post_events("rules", [{"value": 1}] * 30)
        patch_stream(server, "rules", rules=[RULE]).raise_for_status()
        assert not server.post_events("rules", {"value": 1}, records=True)["records"][0]["alert"]
        wait_until(lambda: len(messages) == 3)
        assert (messages[-1]["status"], messages[-1]["reason"]) == ("resolved", "above 10%")
        assert server.get("rules")["alerting"] == 1
        assert patch_stream(server, "rules", rules=None).json()["alerting"] == 0


@pytest.mark.parametrize("option", [{"silence": None}, {"alert_rate": 0}])
def test_patch_that_disables_an_alert_does_not_leave_it_open(server, name, option):
    server.create_stream(name, model="normal", silence="1h")
    events = [{"key": "a", "value": 10 + step * 7 % 11 / 10, "time": 60 * step} for step in range(100)]
    if "silence" in option:
        events.insert(0, {"key": "b", "value": 1, "time": 0})
    else:
        events[-1]["value"] = 500
    server.post_events(name, events)
    assert server.get(name)["alerting"] == 1
    patch_stream(server, name, **option).raise_for_status()
    server.post_events(name, [{"key": "a", "value": 10.5, "time": 6000}] * 50)
    assert server.get(name)["alerting"] == 0


def test_sighup_applies_stream_tables_and_survives_an_invalid_file(tmp_path):
    def reload_config(text, message="reloaded the config"):
        count = server.log.count(message)
        (tmp_path / "config.toml").write_text(text)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.log.count(message) > count)

    def append_rows(count, expected_total):
        with (tmp_path / "a.log").open("a") as file:
            file.write("1\n" * count)
        wait_until(lambda: server.get("a")["events"] == expected_total)

    config = '[streams.a]\nmodel = "bernoulli"\nsource.path = "a.log"\n'
    with ServiceProcess(tmp_path, config=config, prelude=DISABLE_COMPILATION) as server:
        append_rows(30, 30)
        reload_config(f'retention = "1d"\n{config}rules = ["{RULE}"]\n[streams.b]\nmodel = "poisson"')
        append_rows(1, 31)
        assert server.get("a/state")["reason"] == RULE and server.get("b")["events"] == 0
        assert "WARNING the new value of retention takes effect at the next restart" in server.log

        reload_config("[streams", "ERROR the config file was not reloaded")
        reload_config(f"{config}level = 2")
        append_rows(1, 32)
        assert server.get("a")["spec"]["rules"] == [RULE]
        assert server.get_metric('bayes_stream_stream_error{stream="a"}') == 1
        reload_config(config)
        append_rows(1, 33)
        assert server.client.get("/streams").json()["errors"] == {}
        server.stop()
    assert all(
        re.match(r"\d{4}-\d\d-\d\dT[\d:.]+Z (INFO|WARNING|ERROR) ", line) for line in server.log.splitlines()
    )


def test_unusable_streams_do_not_stop_the_others(tmp_path):
    config = """
    streams.good.model = "normal"
    streams.typo.model = "nromal"
    streams.source = { model = "binomial", source.path = "a.log" }
    """
    with ServiceProcess(tmp_path, config=config, prelude=DISABLE_COMPILATION) as server:
        server.create_stream("corrupt", model="normal")
        server.post_events("corrupt", {"value": 1})
        server.stop()
        with closing(sqlite3.connect(server.data_directory / "store.sqlite", autocommit=True)) as connection:
            connection.execute("UPDATE parts SET data = x'00'")
        server.start()
        assert server.post_events("good", {"value": 1})["accepted"] == 1
        assert set(server.client.get("/streams").json()["errors"]) == {"typo", "source", "corrupt"}
        assert server.client.get("/readyz").json() == {"status": "ready", "stream_errors": 3}
        for name, cause in (("typo", "nromal"), ("corrupt", "cannot be read")):
            response = server.client.post(f"/streams/{name}/events", json={"value": 1})
            assert response.status_code == 503 and cause in response.json()["detail"]
        assert server.client.put("/streams/corrupt", json={}).status_code == 503
        assert server.client.delete("/streams/corrupt").status_code == 204
        assert server.create_stream("corrupt")["events"] == 0


def test_check_reports_every_error_beside_a_running_service(server, name, tmp_path, capsys):
    def check_config(text):
        (tmp_path / "c.toml").write_text(text)
        return main(
            ["serve", "--check", "--config", str(tmp_path / "c.toml"), "--data", str(server.data_directory)]
        )

    server.create_stream(name, model="normal")
    server.post_events(name, {"value": 1})
    source = 'source = { path = "a.log", dead_letters = "bad.jsonl" }'
    assert check_config(f'[streams.{name}]\nmodel = "normal"\nrules = "above 5"\n{source}') == 0
    assert (
        check_config(f'streams.{name}.model = "poisson"\nstreams.b.level = 2\nstreams.c.source.pth = "a"')
        == 2
    )
    assert sorted(re.findall(r"error: streams\.(\w+)", capsys.readouterr().err)) == ["b", "c", name]
    assert server.get(name)["spec"] == {"model": "normal"}
    assert [path.name for path in tmp_path.iterdir()] == ["c.toml"]
