"""Wrong timestamps and aggregates over HTTP, where each event may come in a request of its own."""

import pytest

from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess


def post_separately(server, name, events):
    """The records of the events, one request for each."""
    responses = [server.post_events(name, [event], records="true") for event in events]
    return [record for response in responses for record in response.get("records", [])]


def make_event(value, minute, year=2024, key="a"):
    return {"value": value, "key": key, "time": f"{year}-03-01T00:{minute:02}:00Z"}


def test_counter_counts_readings_after_future_one(server, name):
    server.create_stream(name, model="poisson", counter=True)
    events = [make_event(10 * (minute + 1), minute, 2204 if minute == 2 else 2024) for minute in range(5)]
    assert [record["value"] for record in post_separately(server, name, events)] == [10, 20, 10]


@pytest.mark.parametrize("year", [1970, 2023])
def test_bucket_accepts_events_after_first_one_with_wrong_year(server, name, year):
    server.create_stream(name, model="poisson", bucket="1m")
    events = [make_event(9, 0, year), *(make_event(minute, minute) for minute in (1, 2, 3))]
    records = post_separately(server, name, events)
    assert [(record["n"], record["value"]) for record in records] == [(1, 1), (2, 2)]


def test_aggregate_publishes_percentile(server, name):
    server.create_stream(name, model="normal", bucket="1m", aggregate="p75")
    events = [*(make_event(value, 0) for value in (1, 2, 3, 4, 5)), make_event(9, 1)]
    assert [record["value"] for record in post_separately(server, name, events)] == [4]


def test_recovery_reproduces_rollback(tmp_path):
    events = [make_event(minute, minute, 2025 if minute in (2, 14) else 2024) for minute in range(15)]
    with ServiceProcess(tmp_path, prelude=DISABLE_COMPILATION) as server:
        server.create_stream("rate", model="poisson", half_life="1h")
        post_separately(server, "rate", events)
        server.kill()
        server.start()
        (record,) = post_separately(server, "rate", [make_event(15, 15)])
    assert record["n"] == 14


@pytest.mark.parametrize("options", [{}, {"half_life": "1h"}])
@pytest.mark.parametrize(
    ("time", "expected_time"), [("2024-03-01T00:00:00Z", "2024-03-01T00:00:00+00:00"), (5, 5.0)]
)
def test_first_nonzero_time_decides_kind_of_times(server, name, options, time, expected_time):
    server.create_stream(name, model="poisson", **options)
    events = [{"value": 1, "time": 0}, {"value": -1, "time": "2024-01-01"}, *[{"value": 2, "time": time}] * 3]
    assert [record["time"] for record in post_separately(server, name, events)] == [0.0, *[expected_time] * 3]
    assert not post_separately(server, name, [{"value": 1, "time": "2024-03-02" if time == 5 else 5}])


def test_recovery_keeps_kind_of_times_open_after_zero(tmp_path):
    with ServiceProcess(tmp_path, prelude=DISABLE_COMPILATION) as server:
        server.create_stream("rate", model="poisson")
        post_separately(server, "rate", [{"value": 1, "key": "a", "time": 0}])
        for minute, stop in enumerate([server.stop, server.kill, server.stop]):
            stop()
            server.start()
            (record,) = post_separately(server, "rate", [make_event(1, minute)])
            assert (record["n"], record["time"]) == (minute + 2, f"2024-03-01T00:{minute:02}:00+00:00")


def test_bucket_accepts_events_after_first_one_that_is_days_early(server, name):
    server.create_stream(name, model="poisson", bucket="1s")
    times = ["2024-02-27T00:00:00Z", *(f"2024-03-01T00:00:0{second}Z" for second in range(3))]
    records = post_separately(server, name, [{"value": 2, "time": time} for time in times])
    assert [record["value"] for record in records] == [2, 2, 2]


def test_rollback_resolves_alert_and_keeps_response_to_own_record(server, name):
    server.create_stream(name, model="poisson", half_life="1000d")
    server.post_events(name, [make_event(10, minute) for minute in range(40)])
    events = [{"value": 9000, "key": "a", "time": "2024-03-01T05:40:00Z"}, make_event(10, 41)]
    records = post_separately(server, name, events)
    assert [(record["n"], record["reason"]) for record in records] == [(41, "spike"), (41, None)]
    assert server.get(name)["alerting"] == 0
