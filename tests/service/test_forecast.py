import numpy as np
import pytest

import stream


def test_forecast_endpoint_gives_the_rows_of_a_monitor(server, name):
    values = np.arange(40.0) + np.random.default_rng(0).normal(size=40)
    events = [
        {"key": "disk", "value": value, "time": 1.7e9 + 60 * index}
        for index, value in enumerate(values.tolist())
    ]
    server.create_stream(name)
    server.post_events(name, events)
    monitor = stream.Monitor()
    list(monitor.run(events))
    expected = monitor.get_forecast("disk", steps=10, threshold=45, level=0.8)
    rows = server.get(f"{name}/forecast", key="disk", horizon="10m", threshold=45, level=0.8)["forecast"]
    assert [row["high"] for row in rows] == expected["high"].to_list()
    assert [row["prob_crossed"] for row in rows] == expected["prob_crossed"].to_list()
    assert rows[0]["time"].startswith("2023-11-14T22:53:20")


def test_auto_stream_takes_trials(server, name):
    server.create_stream(name)
    server.post_events(name, [{"value": errors, "trials": 1000} for errors in (9, 11, 10, 12, 8)])
    (row,) = server.get(f"{name}/forecast", steps=1, trials=100)["forecast"]
    assert row["mean"] == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize("options", [{"counter": True}, {"bucket": "1m"}, {"counter": True, "bucket": "1m"}])
def test_auto_stream_adds_up_trials_for_the_keys_that_have_them(server, options):
    name, events = "-".join(["trials", *options]), []
    server.create_stream(name, **options)
    for index in range(40):
        factor, time = index if "counter" in options else 1, 1.7e9 + 30 * index
        events.append({"key": "errors", "value": 10 * factor, "trials": 1000 * factor, "time": time})
        events.append({"key": "requests", "value": 1000 * factor, "time": time})
    assert not server.post_events(name, events)["rejected"]
    (errors,) = server.get(f"{name}/forecast", key="errors", steps=1, trials=500)["forecast"]
    (requests,) = server.get(f"{name}/forecast", key="requests", steps=1)["forecast"]
    assert errors["median"] == 5
    assert requests["median"] == pytest.approx(2000 if "bucket" in options else 1000, rel=0.05)


def test_counter_stream_rejects_a_reading_that_omits_the_trials_of_its_key(server, name):
    server.create_stream(name, counter=True)
    server.post_events(name, [{"value": 1, "trials": 100}])
    (rejection,) = server.post_events(name, [{"value": 2}, {"key": "other", "value": 2}])["rejected"]
    assert rejection["index"] == 0
    assert "trials is required" in rejection["reason"]


@pytest.mark.parametrize(
    ("parameters", "status"),
    [({"key": "other", "steps": 1}, 404), ({}, 422), ({"steps": 20_000}, 422), ({"horizon": "soon"}, 422)],
)
def test_forecast_endpoint_rejects_invalid_requests(server, parameters, status):
    server.client.put("/streams/forecast-errors", json={"model": "poisson"}).raise_for_status()
    server.post_events("forecast-errors", [{"value": 3}])
    assert server.client.get("/streams/forecast-errors/forecast", params=parameters).status_code == status
