"""Wrong timestamps and idle keys, over HTTP."""

import time

import pytest

from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess


def test_counter_continues_after_a_far_future_reading(server, name):
    server.create_stream(name, model="poisson", counter=True)
    start, results = time.time() - 300, []
    for index, total in enumerate([10, 20, 30, 40, 50]):
        event = {"value": total, "time": "2204-01-01T00:00:00Z" if total == 30 else start + 60 * index}
        results.append(server.post_events(name, event, records=True))
    assert [result["accepted"] for result in results] == [1, 1, 0, 1, 1]
    assert [record["value"] for result in results for record in result["records"]] == [10, 20, 10]


def test_bucket_accepts_current_events_after_a_first_event_from_1970(tmp_path):
    with ServiceProcess(tmp_path, prelude=DISABLE_COMPILATION) as server:
        server.create_stream("s", model="poisson", bucket="1m")
        server.post_events("s", {"key": "a", "time": "1970-01-01T00:00:30Z"})
        for shut_down in (server.kill, server.stop, server.kill):
            for key in "abab":
                assert server.post_events("s", {"key": key}) == {"accepted": 1, "rejected": []}
            shut_down()
            server.start()
        assert server.get("s")["events"] < 10


def test_expire_keeps_other_keys_after_an_event_from_a_fast_clock(server, name):
    server.create_stream(name, model="normal", expire="30m")
    server.post_events(name, [{"key": key, "value": 1} for key in "ab"])
    server.post_events(name, {"key": "fast", "value": 1, "time": time.time() + 3600})
    records = server.post_events(name, [{"key": key, "value": 1} for key in "ab"], records=True)["records"]
    assert [record["n"] for record in records] == [2, 2]


def test_idle_key_is_read_as_of_the_present_time(server, name):
    server.create_stream(name, model="bernoulli", half_life="1h")
    server.post_events(name, [{"key": "idle", "value": 1, "time": 0}] * 20)
    server.post_events(
        name, [{"key": "busy", "value": index % 2, "time": 600 * index} for index in range(61)]
    )
    alpha = 0.5 + 20 / 2**10
    listed = {row["key"]: row["record"] for row in server.get(f"{name}/keys")["keys"]}
    for record in (server.get(f"{name}/state", key="idle"), listed["idle"]):
        assert record["posterior"]["params"] == pytest.approx({"alpha": alpha, "beta": 0.5})
    mean = pytest.approx(alpha / (alpha + 0.5))
    assert server.get(f"{name}/predictive", key="idle")["predictive"]["mean"] == mean
    assert server.get_metric(f'bayes_stream_posterior_mean{{key="idle",stream="{name}"}}') == mean
    assert {arm["key"]: arm["posterior"]["mean"] for arm in server.get(f"{name}/compare")}["idle"] == mean
