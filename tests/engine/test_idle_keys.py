"""An idle key is described as of the stream's present time."""

import numpy as np
import polars as pl
import pytest

import stream

HOUR = 3600.0
EVENTS = [{"key": "idle", "time": 0.0, "value": 1}] * 20 + [
    {"key": "busy", "time": hour * HOUR, "value": hour % 2} for hour in range(11)
]
COLUMNS = {"key": "key", "time": "time", "value": "value"}
IDLE_PARAMS = {"half_life": {"alpha": 0.5 + 20 / 2**10, "beta": 0.5}, "window": {"alpha": 0.5, "beta": 0.5}}


@pytest.mark.parametrize("option", IDLE_PARAMS)
def test_monitor_posterior_of_idle_key_is_aged(option):
    monitor = stream.Monitor("bernoulli", **{option: "1h"})
    list(monitor.run(EVENTS))
    assert monitor.posterior("idle").params == pytest.approx(IDLE_PARAMS[option])
    late_record = monitor.observe(0, key="idle", time=0.0)  # reading has not changed the key's own clock
    assert late_record.posterior.params == {"alpha": 20.5, "beta": 1.5}


def test_monitor_tick_ages_all_keys():
    monitor = stream.Monitor("bernoulli", half_life="1h")
    monitor.observe(1, time=0.0)
    monitor.tick(2 * HOUR)
    assert monitor.posterior().params == pytest.approx({"alpha": 0.75, "beta": 0.5})


@pytest.mark.parametrize("option", IDLE_PARAMS)
def test_final_record_of_idle_key_is_aged(option):
    options = {option: "1h", **COLUMNS}
    idle, busy = stream.replay(pl.DataFrame(EVENTS), "bernoulli", final=True, **options).to_dicts()
    assert (idle["n"], idle["time"], idle["value"]) == (20, 0.0, 1.0)
    assert idle["posterior"]["params"] == pytest.approx(IDLE_PARAMS[option])
    assert idle["predictive"]["mean"] == pytest.approx(idle["posterior"]["mean"])
    assert busy == stream.replay(pl.DataFrame(EVENTS), "bernoulli", **options).row(-1, named=True)


def test_seasonal_predictive_keeps_next_slot_until_event_is_overdue():
    monitor = stream.Monitor("poisson", season="1d")
    list(monitor.run({"key": "a", "time": hour * HOUR, "value": hour % 24 * 10} for hour in range(28)))
    monitor.observe(1, key="b", time=27.5 * HOUR)
    assert monitor.predictive("a").mean == pytest.approx(40.5)
    monitor.observe(1, key="b", time=33.5 * HOUR)
    assert monitor.predictive("a").mean == pytest.approx(90.5)


def test_final_record_of_idle_auto_key_equals_monitor():
    rng, monitor = np.random.default_rng(0), stream.Monitor("auto")
    walk = np.cumsum(rng.normal(size=60))
    events = [{"key": "idle", "time": 60.0 * minute, "value": value} for minute, value in enumerate(walk)]
    events += [{"key": "busy", "time": hour * HOUR, "value": 1.0} for hour in (1, 2, 3)]
    last_record = list(monitor.run(events))[59]
    idle, _ = stream.replay(events, "auto", final=True, **COLUMNS).to_dicts()
    assert idle["posterior"]["sd"] == pytest.approx(monitor.posterior("idle").sd)
    assert idle["predictive"]["sd"] > 3 * last_record.predictive.sd
