"""Incidents of known shape under `auto`. Each scenario must give the expected alerts on 9 of 10 seeds."""

from functools import wraps

import numpy as np
import polars as pl
import pytest

import stream
from stream.engine.engine import Engine
from tests.engine.alerts.streams import find_alerts, get_texts, replay_values, select_from

pytestmark = pytest.mark.usefixtures("compiled_auto")

MINUTE, HOUR, DAY = 60, 3600, 86400
SECOND_OF_MARCH = 1_772_409_600.0


def on_nine_of_ten_seeds(scenario):
    @wraps(scenario, assigned=("__name__",))
    def run_seeds():
        failures = []
        for seed in range(10):
            try:
                scenario(np.random.default_rng(seed))
            except AssertionError as failure:
                failures.append(f"seed {seed}: {failure}")
        assert len(failures) <= 1, "\n".join(failures)

    del run_seeds.__wrapped__  # or pytest would take `rng` for a fixture
    return run_seeds


@pytest.mark.parametrize(
    ("model", "step"), [("auto", None), ("auto", MINUTE), ("normal", None), ("bernoulli", None)]
)
def test_repeated_run_of_zeros_alerts_each_time(model, step):
    alerts = find_alerts(([1.0] * 500 + [0.0] * 30) * 3, model, step=step)
    assert [(index // 530, index % 530 >= 500) for index in alerts] == [(0, True), (1, True), (2, True)]


@on_nine_of_ten_seeds
def test_repeated_outage_alerts_on_each_first_event(rng):
    values = rng.normal(200, 10, 600)
    values[360:380] *= 4
    values[540:560] *= 4
    for model in ("auto", "normal"):
        assert find_alerts(values, model, step=MINUTE) == {360: "spike", 540: "spike"}


@on_nine_of_ten_seeds
def test_moderate_outage_of_new_key_alerts_each_time(rng):
    for size in (7, 12, 25):
        values, starts = rng.normal(100, 1, 900), np.array([200, 330, 460, 700])
        for start in starts:
            values[start : start + 20] += size
        firing = replay_values(values, step=MINUTE)["firing"]
        assert firing[starts + 6].all()


@on_nine_of_ten_seeds
def test_small_shift_alerts_each_time(rng):
    values, starts = rng.normal(100, 1, 3000), np.array([1000, 1500, 2000, 2500])
    for start in starts:
        values[start : start + 40] += 3
    assert replay_values(values, step=MINUTE)["firing"][starts + 30].all()


@on_nine_of_ten_seeds
def test_oscillation_fires_throughout_with_few_alerts(rng):
    values = 100 + rng.normal(size=3500) * np.repeat([1, 30, 1], [3000, 300, 200])
    records = replay_values(values, step=MINUTE)
    assert len(select_from(get_texts(records, "reason"), 3000)) <= 4
    assert records["firing"][3010:3300].all()
    assert not records["firing"][-1]


@on_nine_of_ten_seeds
def test_large_outage_alerts_however_often_it_recurs(rng):
    values, starts = rng.normal(100, 1, 30_000), range(2000, 30_000, 1777)
    for start in starts:
        values[start : start + 20] += 50
    assert set(starts) <= set(find_alerts(values, step=MINUTE))


@on_nine_of_ten_seeds
def test_repeated_stall_alerts_each_time(rng):
    hours = np.arange(720) % 24
    values = np.where(hours < 7, hours, 0.0)
    values[512:525] = values[632:645] = np.arange(13)
    alerts = select_from(find_alerts(values + rng.normal(0.2, 0.05, 720), step=HOUR), 120)
    assert {(120 + delay) // 24 for delay in alerts} == {21, 26}


@on_nine_of_ten_seeds
def test_outage_after_small_dip_is_critical(rng):
    values = rng.normal(100, 5, 3000)
    values[2800] = 60
    values[2810:2870] += 5000
    for model in ("auto", "normal"):
        severities = get_texts(replay_values(values, model, step=MINUTE), "severity")
        assert select_from(severities, 2800) == {0: "warning", 10: "critical"}


@on_nine_of_ten_seeds
def test_sustained_outage_fires_until_recovery(rng):
    values = rng.normal(100, 5, 4680)
    values[4320:4620] += 900
    records = replay_values(values, step=MINUTE)
    [(delay, reason)] = select_from(get_texts(records, "resolved"), 4320).items()
    assert select_from(get_texts(records, "reason"), 4320) == {0: "spike"}
    assert (300 <= delay < 310, reason) == (True, "spike")
    assert records["firing"][4320:].to_list() == [True] * delay + [False] * (360 - delay)


@on_nine_of_ten_seeds
def test_outage_on_trend_resolves_on_recovery(rng):
    values = rng.normal(size=4000) + 0.05 * np.arange(4000)
    values[3000:3600] += 200
    [(delay, reason)] = select_from(get_texts(replay_values(values, step=MINUTE), "resolved"), 3000).items()
    assert (600 <= delay < 620, reason) == (True, "spike")


@on_nine_of_ten_seeds
def test_daily_count_falling_to_zero_is_drop(rng):
    values = np.round(rng.lognormal(8.5, 0.45, 60))
    values[50] = 0
    assert find_alerts(values, step=DAY).get(50) == "drop"


@on_nine_of_ten_seeds
def test_skewed_latency_falling_to_zero_is_drop(rng):
    values = rng.lognormal(5, 0.8, 3001)
    values[3000] = 0
    assert find_alerts(values, step=MINUTE).get(3000) == "drop"


def test_second_short_outage_of_flag_alerts():
    assert list(find_alerts(([1.0] * 500 + [0.0] * 2) * 2, step=MINUTE)) == [500, 1003]


@on_nine_of_ten_seeds
def test_frozen_wave_alerts_within_30_events(rng):
    values = 50 + 20 * np.sin(np.arange(1800) * 2 * np.pi / 20) + rng.normal(0, 0.5, 1800)
    values[1500:1600] = 50
    alerts = select_from(find_alerts(values, step=MINUTE), 1500)
    assert "frozen" in alerts.values()
    assert max(alerts) < 30


@on_nine_of_ten_seeds
def test_spike_after_short_history_alerts(rng):
    assert find_alerts([*rng.normal(1000, 10, 14), 1250], step=DAY) == {14: "spike"}


@on_nine_of_ten_seeds
def test_spike_after_early_sentinel_alerts(rng):
    values = rng.normal(100, 1, 1530)
    values[5], values[1500] = 2**32 - 1, 130
    assert find_alerts(values) == {1500: "spike"}


def generate_daily_batches(rng):
    """Two weeks of five-minute counts, with a batch at 06:00."""
    return rng.poisson(np.where(np.arange(14 * 288) % 288 == 72, 300, 5)).astype(float)


@on_nine_of_ten_seeds
def test_daily_batch_is_expected_from_fifth_day(rng):
    assert select_from(find_alerts(generate_daily_batches(rng), step=300), 4 * 288) == {}


@on_nine_of_ten_seeds
def test_absent_or_moved_batch_alerts(rng):
    values = generate_daily_batches(rng)
    values[[8 * 288 + 72, 11 * 288 + 72, 11 * 288 + 180]] = 5, 5, 300
    alerts = select_from(find_alerts(values, step=300), 8 * 288)
    assert alerts.items() >= {72: "drop", 3 * 288 + 72: "drop", 3 * 288 + 180: "spike"}.items()
    assert len(alerts) <= 4  # the first batch after an absent one may alert too


@on_nine_of_ten_seeds
def test_sawtooth_alerts_at_most_once(rng):
    assert len(find_alerts(200 + 10 * (np.arange(3000) % 47) + rng.normal(0, 6, 3000), step=MINUTE)) <= 1


def generate_local_peaks(rng):
    """Five weeks of quarter hours with a peak at 09:00 in Paris, where clocks change on day 27."""
    index = np.arange(35 * 96)
    local_hours = (index // 4 + np.where(index < 27 * 96 + 4, 1, 2)) % 24
    return rng.normal(100, 3, len(index)) + 100 * (local_hours == 9)


@on_nine_of_ten_seeds
def test_daylight_saving_is_learnt_within_three_days(rng):
    alerts = find_alerts(generate_local_peaks(rng), step=900, start=SECOND_OF_MARCH)
    assert 27 * 96 < max(alerts) < 30 * 96


@pytest.mark.parametrize(("timezone", "names_timezone"), [(None, True), ("Europe/Paris", False)])
def test_advice_names_timezone_after_daylight_saving(timezone, names_timezone):
    values = generate_local_peaks(np.random.default_rng(0))
    engine = Engine(stream.model("auto", timezone=timezone))
    engine.process_batch(
        pl.DataFrame({"value": values, "time": SECOND_OF_MARCH + 900.0 * np.arange(len(values))})
    )
    assert ("timezone" in (engine.advice or "")) == names_timezone


@on_nine_of_ten_seeds
def test_error_ratio_alerts_only_on_incident_despite_low_night_traffic(rng):
    hours = np.arange(2016) // 4 % 24
    trials = 1 + rng.poisson(np.where((hours >= 8) & (hours < 20), 1000, 3))
    rates = np.full(2016, 0.01)
    rates[1780:1784] = 0.1
    assert find_alerts(rng.binomial(trials, rates), step=900, trials=trials) == {1780: "spike"}


@on_nine_of_ten_seeds
def test_overdispersed_errors_alert_at_most_twice(rng):
    trials = rng.poisson(525 - 475 * np.cos(np.arange(5760) * 2 * np.pi / 1440))
    errors = rng.binomial(trials, rng.beta(5, 495, 5760))
    assert len(find_alerts(errors, step=MINUTE, trials=trials)) <= 2


@on_nine_of_ten_seeds
def test_noisier_new_level_is_accepted_without_further_alerts(rng):
    values = rng.normal(100, 5, 7000) * np.repeat([1, 10], [3000, 4000])
    records = replay_values(values, step=MINUTE)
    assert get_texts(records, "reason") == {3000: "spike"}
    assert get_texts(records, "resolved") == {3000 + 1440: "spike (new normal)"}
