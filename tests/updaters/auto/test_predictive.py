from datetime import UTC, datetime, timedelta
from math import exp
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import stream
from tests.updaters.auto.series import (
    AUTO,
    DAY,
    HOUR,
    get_part,
    get_seasonal_effects,
    is_inside,
    make_times,
    replay_series,
)

COUNT = 8000
DAILY_WAVE = np.sin(np.arange(COUNT) * 2 * np.pi / 288)


@pytest.mark.parametrize(
    ("draw", "leader", "entropy"),
    [
        (lambda rng: rng.normal(size=COUNT), "level", stats.norm().entropy()),
        (lambda rng: rng.standard_t(3, COUNT), "heavy-tailed level", stats.t(3).entropy()),
        (lambda rng: rng.lognormal(3, 1, COUNT), "log level", stats.lognorm(1, scale=exp(3)).entropy()),
        (
            lambda rng: lfilter([1], [1, -0.8], rng.normal(size=COUNT)),
            "autoregression",
            stats.norm().entropy(),
        ),
        (lambda rng: 10 * DAILY_WAVE + rng.normal(size=COUNT), "daily", stats.norm().entropy()),
        (lambda rng: 0.1 * np.arange(COUNT) - 400 + rng.normal(size=COUNT), "trend", stats.norm().entropy()),
        (lambda rng: rng.negative_binomial(0.5, 0.05, COUNT), "counts", stats.nbinom(0.5, 0.05).entropy()),
        (lambda rng: rng.poisson(0.02, COUNT), "counts", stats.poisson(0.02).entropy()),
    ],
)
def test_log_score_is_near_the_entropy_and_the_leader_names_the_structure(draw, leader, entropy):
    values = draw(np.random.default_rng(0))
    records = replay_series(values, make_times(COUNT, 300.0), fields=["log_score", "leader", "forecast"])[
        2000:
    ]
    assert records["leader"].mode().to_list() == [leader]
    assert records["log_score"].mean() == pytest.approx(-entropy, abs=0.05)
    coverage = is_inside(records, "forecast", values[2000:]).mean()
    assert 0.935 < coverage < (0.99 if leader == "counts" else 0.965)


def test_predictive_honours_the_time_on_a_trend():
    times = make_times(120, DAY)
    state = AUTO.batch(100 + np.arange(120) + np.random.default_rng(1).normal(size=120), time=times)
    assert AUTO.predictive(state).mean == pytest.approx(220, abs=1)
    assert AUTO.predictive(state, time=times[-1] + 30 * DAY).mean == pytest.approx(249, abs=2)


def test_predictive_follows_a_trend_across_irregular_gaps():
    rng = np.random.default_rng(2)
    hours = rng.exponential(size=600).cumsum()
    values = 3 * hours + rng.normal(size=600)
    records = replay_series(values, make_times(1, HOUR) + HOUR * hours)[200:]
    assert np.median(get_part(records, "forecast", "high") - get_part(records, "forecast", "low")) < 6
    assert is_inside(records, "forecast", values[200:]).mean() > 0.92


@pytest.mark.parametrize("seed", range(3))
def test_bounds_are_not_negative_while_no_value_has_been(seed):
    rng = np.random.default_rng(seed)
    values = np.concatenate([rng.exponential(100, 200) * (rng.random(200) < 0.4), np.linspace(500, 1, 200)])
    records = replay_series(values, make_times(400, HOUR))
    assert np.nanmin([get_part(records, field, "low") for field in ("posterior", "predictive")]) >= 0


def test_bounds_stay_below_a_ceiling_that_percentages_reach():
    values = np.minimum(np.random.default_rng(3).normal(99.5, 1, 300), 100)
    records = replay_series(values)
    assert get_part(records, "predictive", "high")[50:].max() == 100
    assert records["log_score"][50:].is_finite().all()


def test_first_negative_value_has_a_finite_score():
    state = AUTO.batch(np.random.default_rng(4).exponential(size=50))
    assert -30 < AUTO.predictive(state).log_density(-0.5) < -5


@pytest.mark.parametrize("seed", range(3))
def test_daily_batch_of_five_minutes_is_predicted_by_day_five(seed):
    rates = np.where(np.arange(6 * 288) % 288 == 72, 300, 5)
    records = replay_series(np.random.default_rng(seed).poisson(rates), make_times(6 * 288, 300.0))
    index = 4 * 288 + 72
    assert records["predictive"][index - 1]["mean"] == pytest.approx(300, abs=60)
    assert records["forecast"][index]["low"] > 100
    assert records["forecast"][index + 1]["high"] < 25


def test_daily_batch_among_zeros_is_predicted_by_day_five():
    is_batch = np.arange(5 * 288) % 288 == 72
    values = is_batch * np.random.default_rng(20).normal(300, 20, len(is_batch))
    assert get_seasonal_effects(values, 300.0)[is_batch][4] == pytest.approx(300, abs=40)


@pytest.mark.parametrize("day", [0, 1, 5])
def test_single_outage_is_not_forecast_for_the_next_day(day):
    values = np.random.default_rng(5).normal(100, 5, 1440 * (day + 2))
    start = 1440 * day + 70
    values[start : start + 30] += 300
    records = replay_series(values, make_times(len(values), 60.0), fields=["predictive"])
    assert np.abs(get_part(records, "predictive", "mean")[start + 1400 : start + 1500] - 100).max() < 20


def test_daily_and_weekly_cycles_are_learnt_together():
    hours = np.arange(24 * 7 * 10)
    means = 100 + 20 * np.sin(hours * np.pi / 12) - 30 * (hours // 24 % 7 >= 5)
    records = replay_series(
        means + np.random.default_rng(6).normal(size=len(hours)), make_times(len(hours), HOUR)
    )
    assert np.abs(get_part(records, "predictive", "mean")[-337:-1] - means[-336:]).mean() < 0.8


def test_weekly_and_yearly_cycles_are_learnt_together_from_daily_values():
    days = np.arange(365 * 4)
    means = 100 + 30 * np.sin(days * 2 * np.pi / 365.25) + 10 * (days % 7 == 2)
    times = make_times(len(days), DAY)
    values = means + np.random.default_rng(7).normal(size=len(days))
    forecast = stream.get_forecast(
        {"value": values[:-90], "time": times[:-90]}, value="value", time="time", steps=90
    )
    assert np.abs(forecast["median"].to_numpy() - means[-90:]).mean() < 3


def test_spread_and_chance_of_zero_follow_the_time_of_day():
    rng, is_night = np.random.default_rng(8), np.arange(24 * 40) % 24 < 8
    times = make_times(len(is_night), HOUR)
    records = replay_series(rng.normal(0, np.where(is_night, 1, 5)), times)[-240:]
    widths = get_part(records, "forecast", "high") - get_part(records, "forecast", "low")
    assert 3 < np.median(widths[~is_night[-240:]]) / np.median(widths[is_night[-240:]]) < 6

    spend = rng.lognormal(3, 0.5, len(is_night)) * (rng.random(len(is_night)) < np.where(is_night, 0.1, 0.9))
    state = AUTO.batch(spend, time=times)
    night, day = (AUTO.predictive(state, time=times[-1] + hours * HOUR).cdf(0.0) for hours in (29, 39))
    assert night > 0.7 > 0.3 > day


@pytest.mark.parametrize("concentration", [1e9, 2000.0], ids=["binomial", "overdispersed"])
def test_predictive_with_trials_is_calibrated_at_any_traffic(concentration):
    rng, is_busy = np.random.default_rng(9), np.arange(4800) % 96 >= 40
    trials = rng.poisson(np.where(is_busy, 2000, 4)) + 1
    errors = rng.binomial(trials, rng.beta(0.01 * concentration, 0.99 * concentration, len(trials)))
    records = replay_series(
        errors, make_times(len(trials), 900.0), fields=["surprise", "forecast"], trials=trials
    )
    inside = is_inside(records, "forecast", errors)[200:]
    assert 0.935 < inside[is_busy[200:]].mean() < 0.98
    assert inside[~is_busy[200:]].mean() > 0.95
    assert records["surprise"][200:].max() < 4.7
    assert (get_part(records, "forecast", "high") <= trials)[1:].all()


@pytest.mark.parametrize("index", [0, 1, 2, 3, 4, 5, 20, 150])
@pytest.mark.parametrize("sentinel", [2.0**32 - 1, -9999.0])
def test_auto_outlier_does_no_lasting_harm(index, sentinel):
    values = np.random.default_rng(index).normal(100, 1, index + 100)
    values[index] = sentinel
    records = replay_series(values, make_times(len(values), HOUR))[-50:]
    assert np.abs(get_part(records, "predictive", "mean") - 100).max() < 2
    assert (get_part(records, "predictive", "high") - get_part(records, "predictive", "low")).max() < 8


def test_wild_value_in_a_constant_series_does_no_lasting_harm():
    values = np.concatenate([[5.5] * 20, [4e9], [5.5] * 5, np.random.default_rng(0).normal(5.5, 0.1, 100)])
    assert AUTO.predictive(AUTO.batch(values)).sd < 0.3


@pytest.mark.parametrize("jump", [10.0, 1e6, -1e6])
def test_new_level_is_accepted(jump):
    values = np.random.default_rng(10).normal(size=400)
    values[250:] += jump
    records = replay_series(values)
    assert np.abs(get_part(records, "posterior", "mean")[265:] - jump).max() < 2
    assert records["log_score"][265:].mean() > -1.7


@pytest.mark.parametrize("unit", [1e-12, 1e7])
def test_records_follow_the_units(unit):
    values = np.random.default_rng(11).lognormal(np.sin(np.arange(400) * np.pi / 12), 0.5)
    plain, scaled = (replay_series(series, make_times(400, HOUR))[10:] for series in (values, values * unit))
    assert scaled["log_score"].to_numpy() == pytest.approx(plain["log_score"].to_numpy() - np.log(unit))
    for field in ("posterior", "predictive"):
        assert get_part(scaled, field, "high") / unit == pytest.approx(get_part(plain, field, "high"))


def test_constant_series_has_no_scale_until_it_varies():
    scores = replay_series([0.5] * 30 + [0.7, 0.5])["log_score"]
    assert scores[:31].is_null().all()
    assert scores[31] > 0


@pytest.mark.parametrize("other", [20.5, -3.0])
def test_counts_may_turn_into_measurements(other):
    rng = np.random.default_rng(12)
    records = replay_series(np.concatenate([rng.poisson(20, 200), [other], rng.normal(20, 4, 100)]))
    assert records["log_score"][2:].is_finite().fill_null(False).all()
    assert "counts" not in records["leader"][-1]


def test_season_counted_in_events_is_learnt():
    values = np.tile([3.0, 40, 11, 25, 90, 7, 60], 100) + np.random.default_rng(13).normal(size=700)
    assert replay_series(values, model=stream.model("auto", season=7))["log_score"][300:].mean() > -1.7


def test_daily_cycle_follows_the_wall_clock_across_daylight_saving():
    times = [datetime(2024, 3, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in range(24 * 33)]
    is_busy = np.array([9 <= time.astimezone(ZoneInfo("Europe/Paris")).hour < 17 for time in times])
    values = 50.0 * is_busy + np.random.default_rng(14).normal(size=len(times))
    worst = {
        zone: replay_series(values, times, stream.model("auto", timezone=zone))["surprise"][-72:].max()
        for zone in ("Europe/Paris", "UTC")
    }
    assert worst["Europe/Paris"] < 4 < worst["UTC"]


@pytest.mark.parametrize("noise_sd", [0.0, 1.0])
def test_trend_is_not_taken_for_a_cycle(noise_sd):
    values = np.arange(3000) + np.random.default_rng(15).normal(0, noise_sd, 3000)
    records = replay_series(values, make_times(3000, 300.0), fields=["predictive"])
    errors = np.abs(get_part(records, "predictive", "mean") - np.arange(1, 3001))
    assert errors[50:].max() < (2.5 if noise_sd else 6)
    assert errors[2000:].max() < (2.5 if noise_sd else 0.25)  # the weekly cycle starts at index 2,304


@pytest.mark.parametrize("steps_per_day", [24, 288])
@pytest.mark.parametrize("day", [3.4, 6.3, 10.4, 13.6, 17.4])
def test_level_step_stays_out_of_the_weekly_cycle(steps_per_day, day):
    days = np.arange(28 * steps_per_day) / steps_per_day
    wave = 10 * np.sin(2 * np.pi * days)
    values = 100 + wave + 30 * (days >= day) + np.random.default_rng(16).normal(size=len(days))
    assert (get_seasonal_effects(values, DAY / steps_per_day) - wave)[days > 19].std() < 0.5


def test_weekly_cycle_starts_without_a_jump():
    days = np.arange(10 * 288) / 288
    values = 100 - 30 * (days % 7 >= 5) + np.random.default_rng(17).normal(size=len(days))
    assert np.ptp(get_seasonal_effects(values, 300.0)[2250:2500]) < 3


@pytest.mark.parametrize(("size", "length"), [(900, 300), (20, 550)])
def test_single_long_incident_leaves_the_cycles_unchanged(size, length):
    values = np.random.default_rng(18).normal(100, 5, 1440 * 12)
    values[4320 : 4320 + length] += size
    assert np.abs(get_seasonal_effects(values, 60.0)[4320:]).max() < 2


def test_daily_batch_leaves_the_other_slots_unchanged():
    is_batch = np.arange(7 * 288) % 288 == 72
    values = np.random.default_rng(19).normal(10, 1, len(is_batch)) + 300 * is_batch
    daily_medians = np.median(get_seasonal_effects(values, 300.0).reshape(7, 288)[1:], axis=1)
    assert np.abs(daily_medians).max() < 0.3


@pytest.mark.parametrize(
    ("period", "step"), [(2, None), (7, None), (24, None), (45, None), (17, HOUR), (37, 60.0)]
)
def test_period_that_no_option_names_is_found(period, step):
    rng = np.random.default_rng(period)
    values = 50 + np.resize(10 * rng.normal(size=period), 1000) + rng.normal(size=1000)
    records = replay_series(values, step and make_times(1000, step), fields=["log_score"])
    assert records["log_score"][700:].mean() > -stats.norm().entropy() - 0.25


@pytest.mark.parametrize("period", [7, 24])
def test_interval_narrows_to_the_noise_soon_after_a_strong_cycle_is_learnt(period):
    rng = np.random.default_rng(21)
    values = np.resize(30 * rng.normal(size=period), 99) + rng.normal(size=99)
    model = stream.model("auto", season=period)
    assert model.posterior(model.batch(values)).params["noise_sd"] < 2
