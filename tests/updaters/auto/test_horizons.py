from datetime import date

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import stream
from stream.updaters.auto.autoregression import MAX_HORIZON
from tests.updaters.auto.series import AUTO, HOUR, forecast_series, get_widths, make_times


def test_forecast_of_a_random_walk_widens_with_the_square_root_of_the_horizon():
    widths = [
        get_widths(forecast_series(np.random.default_rng(seed).normal(size=500).cumsum(), steps=100))
        for seed in range(7)
    ]
    assert np.median([width[99] / width[0] for width in widths]) == pytest.approx(10, rel=0.2)


def test_forecast_of_independent_values_does_not_widen():
    widths = get_widths(forecast_series(np.random.default_rng(0).normal(size=1500), steps=100))
    assert widths[[0, 99]] == pytest.approx(3.92, rel=0.2)


@pytest.mark.parametrize("seed", range(2))
def test_forecast_says_when_a_disk_will_be_full(seed):
    hours = np.arange(2016) / 12
    values = 95 - (hours[-1] - hours) / 3 + np.random.default_rng(seed).normal(0, 0.05, len(hours))
    forecast = forecast_series(values, make_times(len(hours), 300.0), horizon="1d", threshold=100)
    probabilities = forecast["prob_crossed"].to_numpy()
    assert forecast.height == 288
    assert probabilities[12 * 13] < 0.05 < 0.95 < probabilities[12 * 17]
    assert (np.diff(probabilities) >= 0).all()


def test_forecast_says_when_free_space_will_reach_zero():
    values = np.linspace(50, 10, 200) + np.random.default_rng(0).normal(0, 0.1, 200)
    forecast = forecast_series(values, steps=80, threshold=0)
    assert forecast["prob_crossed"][40] < 0.05 < 0.95 < forecast["prob_crossed"][60]
    assert forecast["low"].min() == 0


def test_prob_crossed_of_a_random_walk_follows_the_reflection_principle():
    values = np.random.default_rng(3).normal(size=1000).cumsum()
    forecast = forecast_series(values, steps=100, threshold=values[-1] + 8)
    last = forecast.row(-1, named=True)
    marginal = stats.norm(last["median"], (last["high"] - last["low"]) / 3.92).sf(values[-1] + 8)
    assert last["prob_crossed"] == pytest.approx(2 * marginal, rel=0.25)


def test_prob_crossed_of_independent_values_accumulates():
    forecast = forecast_series(np.random.default_rng(4).normal(size=2000), steps=30, threshold=2)
    first, last = forecast["prob_crossed"][[0, -1]]
    assert first == pytest.approx(0.023, abs=0.012)
    assert last == pytest.approx(1 - (1 - first) ** 30, rel=0.25)


@pytest.mark.parametrize("slope", [0.0, 1.0])
def test_monthly_forecast_beats_seasonal_naive(slope):
    months = np.arange(84)
    times, errors, naive_errors = [date(2015 + month // 12, month % 12 + 1, 1) for month in range(84)], [], []
    for seed in range(8):
        values = (
            100
            + slope * months
            + 20 * np.sin(months * np.pi / 6)
            + np.random.default_rng(seed).normal(0, 3, 84)
        )
        forecast = forecast_series(values[:72], times[:72], horizon="365d")
        assert forecast["time"].dt.date().to_list() == times[72:]
        errors.append(forecast["median"].to_numpy() - values[72:])
        naive_errors.append(values[60:72] - values[72:])
    assert np.abs(errors).mean() < 0.9 * np.abs(naive_errors).mean()


def test_hourly_intervals_cover_at_short_and_long_horizons():
    rng, hours, is_covered = np.random.default_rng(5), np.arange(848), []
    for _ in range(40):
        values = (
            50 + 10 * np.sin(hours * np.pi / 12) + rng.normal(0, 0.3, 848).cumsum() + rng.normal(size=848)
        )
        forecast = forecast_series(values[:800], make_times(800, HOUR), steps=48)
        is_covered.append(
            (forecast["low"].to_numpy() <= values[800:]) & (values[800:] <= forecast["high"].to_numpy())
        )
    coverage = np.mean(is_covered, axis=0)
    assert 0.91 < coverage[:12].mean() < 0.985
    assert 0.91 < coverage[24:].mean() < 0.985


def make_hourly_load(seed, count):
    """Return a growing load whose daily and weekly cycles and autocorrelated noise are multiplicative."""
    hours, rng = np.arange(count), np.random.default_rng(seed)
    daily = 0.4 * np.sin(hours * np.pi / 12) + 0.15 * np.sin(hours * np.pi / 6 + seed)
    noise = lfilter([1], [1, -0.9], rng.normal(0, 0.01, count))
    return 500 * np.exp(hours / 2000 + daily - 0.3 * (hours // 24 % 7 >= 5) + noise)


def test_hourly_forecast_of_multiplicative_cycles_beats_the_daily_and_weekly_naive_ones():
    errors = []
    for seed, origin in enumerate(range(700, 960, 44)):
        values = make_hourly_load(seed, origin + 48)
        forecast = forecast_series(values[:origin], make_times(origin, HOUR), steps=48)["median"].to_numpy()
        daily, weekly = np.tile(values[origin - 24 : origin], 2), values[origin - 168 : origin - 120]
        errors.append(np.abs(np.log([forecast, daily, weekly] / values[origin:])).mean(axis=1))
    error, *naive_errors = np.mean(errors, axis=0)
    assert error < 0.5 * min(naive_errors)


def test_forecast_after_an_outage_returns_to_the_earlier_cycle():
    values = make_hourly_load(1, 948)
    values[850:856] = 0.0
    forecast = forecast_series(values[:900], make_times(900, HOUR), steps=48)
    assert np.abs(forecast["median"].to_numpy() / values[900:] - 1).mean() < 0.06


def test_forecast_has_no_jump_where_the_autoregression_ends():
    forecast = forecast_series(make_hourly_load(0, 900), make_times(900, HOUR), steps=MAX_HORIZON + 24)
    medians = forecast["median"].to_numpy()
    weekly_changes = medians[168:] / medians[:-168]
    assert abs(np.diff(weekly_changes)[MAX_HORIZON - 169]) < 0.03


def test_forecast_rows_equal_the_predictives_at_their_times():
    values = 10 * np.sin(np.arange(300) * np.pi / 12) + np.random.default_rng(6).normal(size=300)
    state = AUTO.batch(values, time=make_times(300, HOUR))
    for row in AUTO.get_forecast(state, steps=30, level=0.8)[::7].iter_rows(named=True):
        predictive = AUTO.predictive(state, time=row["time"])
        assert (row["mean"], row["low"], row["high"]) == (predictive.mean, *predictive.interval(0.8))


def test_forecast_follows_a_season_counted_in_events():
    pattern = [3.0, 40, 11, 25, 90, 7, 60]
    values = np.tile(pattern, 30) + np.random.default_rng(7).normal(size=210)
    forecast = forecast_series(values, model=stream.model("auto", season=7), steps=14)
    assert forecast["median"].to_list() == pytest.approx(2 * pattern, abs=2)
