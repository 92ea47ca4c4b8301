"""The endpoints that ingest events and read their results."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import stream
from tests.service.harness import wait_until
from tests.support import REPLAY_DATA

NDJSON = {"content-type": "application/x-ndjson"}


def get_rejected_indices(response):
    return [rejected["index"] for rejected in response["rejected"]]


def test_put_stream_is_idempotent_and_rejects_conflicting_options(server):
    def put_stream(**options):
        return server.client.put("/streams/twice", json=options).status_code

    assert put_stream(model="normal", half_life="1m") == 201
    assert put_stream(model="normal", half_life="60s", level=0.95) == 200
    assert put_stream(model="normal", half_life="2m") == 409
    assert put_stream(model="normal", half_life="1m", level=0.9) == 409


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "nromal"}, "did you mean normal"),
        ({"model": "normal", "halflife": "1m"}, "halflife"),
        ({"model": "bernoulli", "prior": "priors.json"}, "prior"),
        ({"model": "normal", "level": 2}, "level"),
    ],
)
def test_put_stream_names_the_invalid_option(server, options, message):
    response = server.client.put("/streams/never", json=options)
    assert response.status_code == 422 and message in response.json()["detail"]
    assert server.client.get("/streams/never").status_code == 404


def test_post_events_accepts_an_object_an_array_and_json_lines(server, name):
    server.create_stream(name, model="bernoulli", prior={"alpha": 1, "beta": 1})
    assert server.post_events(name, {"value": 1}) == {"accepted": 1, "rejected": []}
    assert server.post_events(name, [{"value": x} for x in (False, True, "yes", 1, "no")])["accepted"] == 5
    lines = b'{"value": 1}\r\n\n{"value": 0}\n{"value": true}'
    assert (
        server.client.post(f"/streams/{name}/events", content=lines, headers=NDJSON).json()["accepted"] == 3
    )
    assert server.get(f"{name}/state")["posterior"]["params"] == {"alpha": 7, "beta": 4}
    assert server.post_events(name, [], records=True) == {"accepted": 0, "rejected": [], "records": []}


CASES = [
    ({"model": "auto"}, [{"value": x} for x in (1.5, 2.25, 0.5, 3.0, 9.0)]),
    ({"model": "normal", "half_life": "10s"}, [{"value": 1.0}, {"value": 3.0, "weight": 2}, {"value": 2.5}]),
    ({"model": "poisson"}, [{"value": 3, "exposure": 2.5}, {"value": 1}, {"value": 0, "exposure": None}]),
    ({"model": "binomial"}, [{"value": 3, "trials": 10}, {"value": 0, "trials": 4}]),
    ({"model": "exponential"}, [{"value": 2.0}, {"value": 5.0, "censored": True}, {"value": 1.0}]),
    ({"model": "regression"}, [{"value": x * x, "features": [x, 1 / x]} for x in (1.0, 2.0, 3.0, 4.0, 5.0)]),
    ({"model": "multivariate-normal"}, [{"value": [x, x * x]} for x in (1.0, 2.0, 4.0, 3.0, 0.0)]),
    ({"model": "categorical"}, [{"value": label} for label in ("a", "b", "a", "c")]),
]


@pytest.mark.parametrize(("options", "events"), CASES, ids=[options["model"] for options, _ in CASES])
def test_post_events_returns_the_records_of_a_monitor(server, name, options, events):
    server.create_stream(name, **options)
    events = [event | {"time": 10 * index, "key": "k"} for index, event in enumerate(events)]
    records = server.post_events(name, events[:1], records=True)["records"]
    records += server.post_events(name, events[1:], records=True)["records"]
    monitor = stream.Monitor(stream.model(options["model"], half_life=options.get("half_life")))
    expected = [record.to_dict() for record in monitor.run(events)]
    assert records == expected
    assert server.get(f"{name}/state", key="k") == records[-1]
    assert server.get(f"{name}/history", key="k")["records"] == records
    assert server.client.get("/metrics").status_code == 200


INVALID_EVENTS = [
    ({"value": "many"}, "value"),
    ({"value": float("nan")}, "nan"),
    ({"value": -1}, "-1"),
    ({"value": 10**400}, "value"),
    ({"key": "a"}, "value"),
    ({"value": 1, "host": "a"}, "'host'"),
    ({"value": 1, "trials": 3}, "'trials'"),
    ({"value": 1, "exposure": float("nan")}, "exposure"),
    ({"value": 1, "weight": -1}, "weight"),
    ({"value": 1, "time": "soon"}, "'soon'"),
    ({"value": 1, "time": 1e30}, "time"),
    ({"value": 1, "key": ["a"]}, "key"),
    ({"value": 1, "key": "k" * 1025}, "1024"),
    ({"value": 1, "key": "\ud800"}, "Unicode"),
    (7, "object"),
]


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize("padding", [0, 6000])
def test_post_events_reports_each_invalid_event_and_accepts_the_rest(server, name, lines, padding):
    server.create_stream(name, model="poisson", fields="n")
    events = [event for invalid_event, _ in INVALID_EVENTS for event in ({"value": 2}, invalid_event)] + [
        {"value": 2}
    ] * padding
    body = "\n".join(map(json.dumps, events)) if lines else json.dumps(events)
    response = server.client.post(
        f"/streams/{name}/events", content=body, headers=NDJSON if lines else {}
    ).json()
    assert get_rejected_indices(response) == list(range(1, 2 * len(INVALID_EVENTS), 2))
    for rejected, (_, message) in zip(response["rejected"], INVALID_EVENTS, strict=True):
        assert message in rejected["reason"]
    assert server.get(f"{name}/state") == {"n": len(INVALID_EVENTS) + padding} == {"n": response["accepted"]}


def test_post_events_skips_a_malformed_line_and_rejects_a_malformed_array(server, name):
    server.create_stream(name, model="normal")
    url = f"/streams/{name}/events"
    response = server.client.post(
        url, content=b'{"value": 1}\n{"value": \n\xff\n{"value": 2}', headers=NDJSON
    )
    assert response.json()["accepted"] == 2 and get_rejected_indices(response.json()) == [1, 2]
    assert server.client.post(url, content=b'[{"value": 1}, {"val').status_code == 400
    assert "x-ndjson" in server.client.post(url, content=b'{"value": 1}\n{"value": 2}').json()["detail"]
    assert server.get(name)["events"] == 2


def test_group_commit_gives_each_request_its_own_response(server, name):
    server.create_stream(name, model="poisson")

    def post_events(writer):
        events = [{"value": -1 if row == writer % 3 else writer, "key": writer} for row in range(3)]
        return server.post_events(name, events, records=True)

    with ThreadPoolExecutor(16) as pool:
        for writer, response in enumerate(pool.map(post_events, range(96))):
            assert get_rejected_indices(response) == [writer % 3]
            assert [(r["key"], r["value"], r["n"]) for r in response["records"]] == [
                (str(writer), writer, n) for n in (1, 2)
            ]


def test_idempotency_key_returns_the_first_response(server, name):
    server.create_stream(name, model="normal")
    events = [{"value": 1.0}, {"value": "x"}]
    with ThreadPoolExecutor(8) as pool:
        responses = list(
            pool.map(lambda _: server.post_events(name, events, key="once", records=True), range(24))
        )
    assert responses == [responses[0]] * 24 and server.get(name)["events"] == 1
    other = server.client.post(
        f"/streams/{name}/events", json={"value": 2}, headers={"idempotency-key": "once"}
    )
    assert other.status_code == 422 and server.get(name)["events"] == 1
    server.create_stream(name + "-other", model="normal")
    server.post_events(name + "-other", events, key="once")
    assert server.get(name + "-other")["events"] == 1


def test_event_time_defaults_to_arrival_time(server, name):
    server.create_stream(name, model="normal")
    before = datetime.now(UTC)
    times = [None, "2024-03-04T01:00:00+01:00", 1709510400, 1709510400000, 5]
    response = server.post_events(name, [{"value": 1, "time": time} for time in times], records=True)
    arrival, *others = (datetime.fromisoformat(record["time"]) for record in response["records"])
    assert before <= arrival <= datetime.now(UTC)
    assert others == [datetime(2024, 3, 4, tzinfo=UTC)] * 3 and get_rejected_indices(response) == [4]


def test_event_schema_fixes_time_type_and_vector_length(server, name):
    server.create_stream(name, model="regression")
    assert server.post_events(name, {"value": 1e200, "features": [1, 2, 3]})["accepted"] == 0
    assert server.post_events(name, {"value": 1, "features": [1, 2], "time": 5})["accepted"] == 1
    events = [{"features": [1], "time": 6}, {"features": [1, 3]}, {"features": [2, 3], "time": 7}]
    assert get_rejected_indices(server.post_events(name, [event | {"value": 2} for event in events])) == [
        0,
        1,
    ]


def test_keys_and_stream_names_round_trip(server):
    name = 'temp °C <b> "a";'
    keys = ["007", "7", "../x", "a\nb\u2028", "'); DROP TABLE entries; --", "\x00", "键"]
    server.create_stream(name, model="normal")
    server.post_events(name, [{"value": index, "key": key} for index, key in enumerate(keys)])
    assert [row["key"] for row in server.get(f"{name}/keys")["keys"]] == keys
    assert [server.get(f"{name}/state", key=key)["value"] for key in keys] == list(range(len(keys)))
    assert server.client.put("/streams/a%0Ab", json={}).status_code == 422


def test_listings_rank_alerting_keys_and_streams_first(server, name):
    server.create_stream(name, model="normal", window=40)
    normal_values = np.random.default_rng(1).normal(size=40).tolist()
    server.post_events(name, [{"value": x, "key": key} for key in "abc" for x in normal_values])
    server.post_events(name, {"value": 50.0, "key": "b"})
    rows = server.get(f"{name}/keys")["keys"]
    assert [(row["key"], row["alerting"], row["last_reason"]) for row in rows] == [
        ("b", True, "spike"),
        ("a", False, None),
        ("c", False, None),
    ]
    listed = [bool(item["alerting"]) for item in server.client.get("/streams").json()["streams"]]
    assert listed[0] and listed == sorted(listed, reverse=True)
    server.post_events(name, [{"value": x, "key": "b"} for x in normal_values])
    page = server.get(f"{name}/keys", offset=1, limit=1)
    assert page["total"] == 3 and [(r["key"], r["alerting"], r["alerts"]) for r in page["keys"]] == [
        ("b", False, 1)
    ]
    assert server.get(f"{name}/keys", contains="C")["total"] == 1


def test_delete_resets_a_key_or_a_stream(server, name):
    server.create_stream(name, model="normal")
    server.post_events(name, [{"value": 1, "key": key} for key in "aab"], key="first")
    assert server.client.delete(f"/streams/{name}/keys", params={"key": "a"}).status_code == 204
    assert server.client.get(f"/streams/{name}/state", params={"key": "a"}).status_code == 404
    assert server.client.delete(f"/streams/{name}/keys", params={"key": "a"}).status_code == 404
    server.post_events(name, {"value": 5, "key": "a"})
    assert [record["n"] for record in server.get(f"{name}/history", key="a")["records"]] == [1]
    assert server.client.delete(f"/streams/{name}").status_code == 204
    assert server.client.post(f"/streams/{name}/events", json={"value": 1}).status_code == 404
    assert server.create_stream(name, model="poisson")["events"] == 0
    assert server.post_events(name, {"value": 1}, key="first")["accepted"] == 1


def test_predictive_takes_exposure_and_features(server, name):
    server.create_stream(name, model="poisson", prior={"shape": 2, "rate": 1})
    predictive = server.get(f"{name}/predictive", exposure=10)["predictive"]
    assert (predictive["mean"], predictive["sd"] ** 2) == pytest.approx((20, 220))
    assert server.client.get(f"/streams/{name}/predictive?trials=3").status_code == 422
    server.create_stream("line", model="regression")
    assert server.get("line/predictive", features="10")["predictive"] is None
    points = [(0, 1.1), (1, 2.9), (2, 5.2), (3, 6.8), (4, 9.1)]
    server.post_events("line", [{"value": y, "features": [x]} for x, y in points])
    fitted = np.polyval(np.polyfit(*zip(*points, strict=True), 1), 10)
    assert server.get("line/predictive", features="10")["predictive"]["mean"] == pytest.approx(fitted)
    assert server.client.get("/streams/line/predictive?features=1,2").status_code == 422


def test_compare_returns_the_probability_of_being_best(server, name):
    server.create_stream(name, model="poisson", prior={"shape": 2, "rate": 1})
    server.post_events(
        name, [{"key": "a", "value": 217, "exposure": 111}, {"key": "b", "value": 66, "exposure": 44}]
    )
    assert server.get(f"{name}/compare")[0]["prob_best"] == pytest.approx(0.972560, abs=1e-6)
    assert server.get(f"{name}/compare", best="low")[1]["prob_best"] == pytest.approx(0.972560, abs=1e-6)


def test_compare_returns_the_e_value_of_the_command(server, name):
    log = REPLAY_DATA / "ab_test.csv"
    server.create_stream(name, model="bernoulli")
    server.post_events(name, pl.read_csv(log).select(key="variant", value="converted").to_dicts())
    expected = stream.compare(log, "bernoulli", value="converted", key="variant").e_value
    assert [arm["e_value"] for arm in server.get(f"{name}/compare")] == pytest.approx([expected] * 2)


def test_idle_stream_detects_silence_and_expires_keys(server, name):
    server.create_stream(name, model="normal", silence="200ms", expire="2s")
    with server.subscribe(name) as events:
        server.post_events(name, {"value": 1, "key": "a", "time": "2020-01-01T00:00:00Z"})
        assert [next(events)[2]["reason"] for _ in range(2)] == [None, "silent"]
    wait_until(lambda: server.get(name)["expired"] == 1)
    assert server.get(f"{name}/keys") == {"total": 0, "keys": []} and server.get(name)["alerting"] == 0


def test_post_events_applies_bucket_and_counter(server, name):
    server.create_stream(name, model="poisson", bucket="1h")
    records = server.post_events(name, [{"time": time} for time in (1, 2, 3, 7300)], records=True)["records"]
    assert [(record["time"], record["value"]) for record in records] == [(0, 3), (3600, 0)]
    server.create_stream("totals", model="poisson", counter=True)
    records = server.post_events("totals", [{"value": total} for total in (10, 14, 3)], records=True)[
        "records"
    ]
    assert [record["value"] for record in records] == [4, 3]


def test_bucket_closes_for_an_idle_key_while_another_is_active(server, name):
    server.create_stream(name, model="poisson", bucket="300ms")
    server.post_events(name, {"key": "quiet"})

    def get_counts():
        server.post_events(name, {"key": "busy"})
        history = server.client.get(f"/streams/{name}/history?key=quiet").json()
        return [record["value"] for record in history.get("records", [])]

    wait_until(lambda: get_counts()[:2] == [1, 0])
