"""An increase is a count over the time that has elapsed."""

import numpy as np
import polars as pl
import pytest

import stream
from stream.engine.engine import Engine
from stream.engine.options import Settings

START = 1_700_000_040


def simulate_scrapes(seed, count=300, rate=600):
    """Readings of a Poisson counter, one a minute."""
    totals = np.cumsum(np.random.default_rng(seed).poisson(rate, count))
    return pl.DataFrame({"time": START + 60.0 * np.arange(count), "value": totals})


def replay_counter(readings, model="poisson", **options):
    return stream.replay(readings, model, time="time", counter=True, alert_rate=1e-6, **options)


MODES = [("poisson", {}), ("normal", {}), ("poisson", {"bucket": "1m"}), ("poisson", {"bucket": "5m"})]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("model", "options"), MODES)
def test_counter_raises_no_alert_for_lost_scrapes(model, options, seed):
    readings = simulate_scrapes(seed).filter(~pl.int_range(300).is_in([100, 150, 151, 152, *range(200, 230)]))
    records = replay_counter(readings, model, **options)
    assert records.filter("alert").is_empty()
    if options:
        assert records["value"].sum() == np.ptp(readings["value"].to_numpy())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("lost_rows", [[], [1], [2], [1, 2, 3]])
@pytest.mark.parametrize("bucket", ["1m", "5m"])
def test_counter_raises_no_alert_after_partial_first_bucket(bucket, lost_rows, seed):
    readings = simulate_scrapes(seed, 60)[seed:].filter(~pl.int_range(pl.len()).is_in(lost_rows))
    assert replay_counter(readings, bucket=bucket).filter("alert").is_empty()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("model", "options"), MODES)
def test_counter_raises_no_alert_for_restart_between_scrapes(model, options, seed):
    readings = simulate_scrapes(seed)
    lost_count = readings["value"][200] - 35
    restarted = readings.with_columns(pl.col("value") - lost_count * (pl.int_range(300) >= 200))
    assert replay_counter(restarted, model, **options).filter("alert", pl.col("n") > 12).is_empty()


@pytest.mark.parametrize(("model", "options"), MODES[:3])
def test_counter_alerts_for_real_spike_during_lost_scrape(model, options):
    readings = simulate_scrapes(0).with_columns(pl.col("value") + 600 * (pl.int_range(300) >= 200))
    records = replay_counter(readings.filter(pl.int_range(300) != 200), model, **options)
    assert records.filter("alert")["reason"][0] == "spike"


def test_counter_learns_rate_per_sampling_interval():
    readings = pl.DataFrame({"time": [0, 60, 180, 210, 270, 330], "value": [0, 10, 30, 35, 2, 12]})
    records = replay_counter(readings)
    assert records["value"].to_list() == [10, 20, 5, 2, 10]
    assert records["posterior"][-1]["params"] == {"shape": 45.5, "rate": 4.5}


def test_counter_continues_after_reading_from_clock_that_is_ahead():
    readings = pl.DataFrame({"time": [0, 60, 3720, 180, 240], "value": [0, 10, 20, 30, 40]})
    assert replay_counter(readings)["value"].to_list() == [10, 10, 10, 10]


def test_counter_skips_late_reading_from_before_reset():
    readings = pl.DataFrame({"time": [0, 60, 180, 120, 240], "value": [0, 10, 3, 20, 13]})
    assert replay_counter(readings)["value"].to_list() == [10, 3, 10]


def test_counter_rescales_increase_for_model_without_exposure():
    readings = pl.DataFrame({"time": [0, 60, 120, 180, 360, 421], "value": [0, 10, 22, 30, 63, 73]})
    assert replay_counter(readings, "normal")["value"].to_list() == [10, 12, 8, 11, 10]


def test_counter_distributes_increase_over_buckets_of_lost_scrapes():
    readings = pl.DataFrame({"time": [30, 90, 150, 330], "value": [0, 10, 22, 53]})
    assert replay_counter(readings, bucket="1m")["value"].to_list() == [10, 12, 10, 10, 11]


def test_tick_waits_for_reading_after_lost_scrape():
    engine = Engine(stream.model("poisson"), Settings.parse(counter=True, bucket="1m"))
    engine.process_batch(pl.DataFrame({"time": [30.0, 90.0, 150.0], "value": [0.0, 10.0, 22.0]}))
    assert engine.tick(250.0).records.is_empty()
    assert engine.tick(500.0).records["value"].to_list() == [12, 0, 0, 0, 0, 0]


def test_counter_counts_readings_after_first_one_from_clock_that_is_ahead():
    readings = pl.DataFrame({"time": START + np.array([7200.0, 60, 120, 180]), "value": [10, 20, 30, 45]})
    assert replay_counter(readings)["value"].to_list() == [10, 10, 15]


@pytest.mark.parametrize("seed", range(3))
def test_counter_raises_no_alert_for_restart_under_auto(seed):
    readings = simulate_scrapes(seed)
    restarted = readings.with_columns(
        pl.col("value") - (readings["value"][200] - 35) * (pl.int_range(300) >= 200)
    )
    records = stream.replay(restarted, "auto", time="time", counter=True)
    assert records.filter("alert", pl.col("n").is_between(200, 220)).is_empty()


def disturb_reading(readings, fault):
    """Apply `fault` to reading 200."""
    row, totals = pl.int_range(pl.len()), readings["value"]
    if fault in ("zero", "stale"):
        wrong_total = 0 if fault == "zero" else totals[198]
        return readings.with_columns(value=pl.when(row == 200).then(wrong_total).otherwise("value"))
    if fault == "restart after outage":
        restarted = readings.with_columns(pl.col("value") - totals[198] * (row >= 200))
        return restarted.filter(~row.is_between(180, 199))
    delay = {"duplicate": 0, "extra scrape": 3}[fault]
    extra = readings[200].with_columns(pl.col("time") + delay, pl.col("value") + 13 * delay)
    return pl.concat([readings[:201], extra, readings[201:]])


@pytest.mark.parametrize("fault", ["zero", "stale", "duplicate", "extra scrape", "restart after outage"])
@pytest.mark.parametrize(("model", "options"), MODES)
def test_counter_raises_no_alert_for_faulty_scrape(model, options, fault):
    records = replay_counter(disturb_reading(simulate_scrapes(1), fault), model, **options)
    assert records.filter("alert", pl.col("n") > 12).is_empty()


@pytest.mark.parametrize("wrong_total", [0, 990])
def test_counter_counts_from_total_before_wrong_reading(wrong_total):
    readings = pl.DataFrame({"time": [0, 60, 120, 180], "value": [990, 1000, wrong_total, 1021]})
    records = replay_counter(readings)
    assert records["value"].to_list() == [10, 0, 21]
    assert records["posterior"][-1]["params"] == {"shape": 31.5, "rate": 3.0}


@pytest.mark.parametrize("model", ["normal", "poisson"])
def test_counter_sampled_within_seconds_keeps_its_scale_after_gap(model):
    times = np.delete(0.25 * np.arange(200), range(100, 108))
    readings = pl.DataFrame({"time": times, "value": 40 * times})
    records = stream.replay(readings, model, time="time", counter=True)[-80:]
    assert records["value"].to_list() == [10.0] * 80
    if model == "poisson":
        assert np.diff(records["posterior"].struct["params"].struct["rate"]).tolist() == [1.0] * 79
