"""One invalid event, or one small request, must not corrupt or block a stream."""

import asyncio
import threading
import time

import polars as pl
import pytest

from stream.service.config import ServiceConfig
from stream.service.service import open_service
from stream.service.state.stream_state import StreamState
from stream.service.storage.log import Tick
from stream.service.storage.options import StreamOptions
from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess, wait_until
from tests.service.test_events import get_rejected_indices

DAY = "2024-01-01T00:00:00Z"


@pytest.mark.parametrize("option", ["expire", "silence", "bucket", "half_life"])
def test_post_events_rejects_a_far_future_time(server, name, option):
    server.create_stream(name, model="poisson", **{option: "1h"})
    events = [{"key": "a"}, {"key": "c", "time": "2207-01-01T00:00:00Z"}, {"key": "a"}]
    response = server.post_events(name, [event | {"value": 1} for event in events])
    assert get_rejected_indices(response) == [1] and "future" in response["rejected"][0]["reason"]
    assert (server.get(name)["expired"], server.get(name)["alerts"]) == (0, 0)


def test_bucket_is_not_closed_by_a_clock_that_is_ahead(server, name):
    server.create_stream(name, model="poisson", bucket="1s")
    server.post_events(name, [{"key": "a"}, {"key": "ahead", "time": time.time() + 7200}])
    wait_until(lambda: server.get(name)["events"])
    assert server.get(name)["events"] < 60


@pytest.mark.parametrize(
    ("options", "events", "rejected"),
    [
        ({"model": "lognormal"}, [{"value": -1, "time": 1}, {"time": DAY}, {}], [0]),
        ({"model": "lognormal"}, [{"value": -1, "time": DAY}, {"time": 1}, {"time": 2}], [0]),
        ({"model": "lognormal"}, [{}, {"time": 1}, {}], [1]),
        ({"model": "regression"}, [{"features": [1]}, {"features": [1, 2]}, {"features": [1, 2]}], [1, 2]),
        (
            {"model": "multinomial", "prior": {"alpha": [1, 1]}},
            [{"value": [1] * n} for n in (3, 3, 2)],
            [0, 1],
        ),
    ],
)
def test_event_schema_comes_from_an_accepted_event(server, name, options, events, rejected):
    server.create_stream(name, **options)
    assert (
        get_rejected_indices(server.post_events(name, [{"value": 1} | event for event in events])) == rejected
    )


@pytest.mark.parametrize("preprocessing", [{"bucket": "1h"}, {"counter": True}])
def test_event_schema_ignores_a_rejected_event_under_preprocessing(server, name, preprocessing):
    server.create_stream(name, model="poisson", **preprocessing)
    assert server.post_events(name, {"time": 1, "value": -1})["accepted"] == 0
    assert server.post_events(name, {"value": 1})["accepted"] == 1
    assert "no record yet" in server.client.get(f"/streams/{name}/state").json()["detail"]


def test_post_events_converts_fields_like_the_file_reader(server, name):
    server.create_stream(name, model="regression")
    events = [{"value": "1.5", "key": key, "features": 2} for key in (1.5, True, 7, "")]
    records = server.post_events(name, events, records=True)["records"]
    assert [(r["key"], r["value"]) for r in records] == [(key, 1.5) for key in ("1.5", "true", "7", None)]
    for key in (1.5, True):
        assert server.post_events(name, {"value": 1, "key": key, "features": 2})["accepted"] == 1
    assert server.get(f"{name}/state", key="true")["n"] == server.get(f"{name}/state", key="1.5")["n"] == 2


def test_success_option_maps_labels_to_flags(server, name):
    server.create_stream(name, model="bernoulli", success="ok")
    response = server.post_events(
        name, [{"value": x} for x in ("OK", "timeout", 500, "", "ok")], records=True
    )
    assert [record["value"] for record in response["records"]] == [1, 0, 0, 1] and get_rejected_indices(
        response
    ) == [3]
    assert server.client.put(f"/streams/{name}", json={"model": "bernoulli"}).status_code == 409


def test_post_events_rejects_a_blank_label(server, name):
    server.create_stream(name, model="categorical")
    assert get_rejected_indices(server.post_events(name, [{"value": label} for label in ("", "a", " ")])) == [
        0,
        2,
    ]


@pytest.mark.parametrize(("trials", "status"), [("2.5", 422), ("1e300", 422), ("10.0", 200)])
def test_predictive_requires_integer_trials(server, trials, status):
    server.create_stream("tries", model="binomial")
    assert server.client.get(f"/streams/tries/predictive?trials={trials}").status_code == status


@pytest.mark.parametrize(
    ("options", "events"),
    [
        ({"model": "categorical"}, [{"value": label} for label in range(3000)]),
        ({"model": "categorical", "changepoints": True}, [{"value": label} for label in range(3000)]),
        ({"model": "multinomial"}, [{"value": [1] * 25}] * 20_000),
        ({"model": "regression"}, [{"value": 1, "features": [1] * 60}] * 8000),
    ],
    ids=["labels", "mixed labels", "categories", "features"],
)
def test_post_events_rejects_a_batch_with_oversized_records(server, name, options, events):
    server.create_stream(name, **options)
    for before in (0, 2):
        headers = {"idempotency-key": f"try {before}"}
        response = server.client.post(f"/streams/{name}/events", json=events, headers=headers)
        assert response.status_code == 413 and "limit" in response.json()["detail"]
        assert server.get(name)["events"] == before
        assert server.post_events(name, events[:2], key=f"try {before}")["accepted"] == 2


def test_label_limit_does_not_apply_without_label_fields(server, name):
    server.create_stream(name, model="categorical", fields="n")
    assert server.post_events(name, [{"value": label} for label in range(600)])["accepted"] == 600


def test_empty_bucket_limit_rejects_only_the_offending_event(server, name):
    server.create_stream(name, model="poisson", bucket="1s")
    events = [("a", 0), ("a", 900_000), ("a", 2), ("b", 50_000_000), ("b", 1)]
    response = server.post_events(name, [{"key": key, "time": time} for key, time in events], records=True)
    assert get_rejected_indices(response) == [1, 3] and [
        record["value"] for record in response["records"]
    ] == [1, 0]


def test_silence_counts_from_a_restart(tmp_path):
    with ServiceProcess(tmp_path, prelude=DISABLE_COMPILATION) as server:
        server.create_stream("s", model="normal", silence="2s")
        server.post_events("s", [{"value": 1, "key": key} for key in "abc"])
        server.kill()
        time.sleep(2)
        server.start()
        for key in "ab":
            server.post_events("s", {"value": 1, "key": key})
        assert server.get("s")["alerts"] == 0
        wait_until(lambda: server.get("s")["alerts"] == 3)
        before = server.get("s/history", key="c")["records"]
        assert [record["reason"] for record in before] == [None, "silent"]
        server.kill()
        server.start()
        assert server.get("s/history", key="c")["records"] == before and server.get("s")["alerts"] == 3


def test_empty_bucket_limit_excludes_downtime(tmp_path):
    with ServiceProcess(
        tmp_path,
        prelude=f"import stream.service.decoding.size_checks as m\nm.MAX_EMPTY_BUCKETS = 15\n{DISABLE_COMPILATION}",
    ) as server:
        server.create_stream("s", model="poisson", bucket="100ms")
        server.post_events("s", {})
        server.kill()
        time.sleep(1.5)
        server.start()
        assert get_rejected_indices(server.post_events("s", [{}, {"time": time.time() + 60}])) == [1]


def test_tick_closes_a_bounded_number_of_buckets(monkeypatch):
    monkeypatch.setattr("stream.service.state.stream_state.MAX_BUCKETS_PER_TICK", 20)
    state = StreamState(StreamOptions.parse({"model": "poisson", "bucket": "1s"}), 1000)
    state.apply(pl.DataFrame({"key": ["a", "b"], "time": 0.0, "value": 1.0}))
    steps = [state.apply(state.limit_tick(Tick(25.0))).records.height for _ in range(4)]
    assert steps == [20, 20, 10, 0]


def test_durable_stream_processes_wide_records_off_the_event_loop(tmp_path):
    async def scenario():
        async with open_service(ServiceConfig.load(data=tmp_path)) as service:
            await service.create_stream("s", StreamOptions.parse({"model": "categorical"}))
            stream, threads = service.streams["s"], []
            apply = stream.state.apply
            stream.state.apply = lambda change: threads.append(threading.current_thread()) or apply(change)
            await stream.ingest(pl.DataFrame({"value": ["a"]}))
            return threads

    (thread,) = asyncio.run(scenario())
    assert thread is not threading.current_thread()


def test_post_events_rejects_csv_and_suggests_a_source(server, name):
    server.create_stream(name, model="normal")
    response = server.client.post(
        f"/streams/{name}/events", content="value\n1", headers={"content-type": "text/csv"}
    )
    assert response.status_code == 415 and "source" in response.text
