import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import stream
from stream.core.errors import UsageError
from stream.distributions import Normal
from tests.support import run_command

START = datetime(2026, 1, 5, tzinfo=UTC)
COLUMNS = ["key", "step", "time", "mean", "median", "low", "high"]


def make_table(values, step=timedelta(hours=1), start=START):
    return pl.DataFrame({"at": [start + index * step for index in range(len(values))], "load": values})


def test_family_forecast_repeats_the_predictive():
    model = stream.model("poisson", prior={"shape": 1, "rate": 1})
    forecast = model.get_forecast(model.batch([3, 5, 4]), steps=3, level=0.8)
    reference = stats.nbinom(13, 4 / 5)
    assert forecast.columns == COLUMNS
    assert forecast.rows() == [
        (None, step, None, 3.25, reference.median(), *reference.interval(0.8)) for step in (1, 2, 3)
    ]


def test_prob_crossed_allows_for_the_shared_parameter():
    model = stream.model("bernoulli", prior="flat")
    forecast = model.get_forecast(model.batch([0] * 8), steps=20, threshold=0.5)
    expected = 1 - special.beta(1, 9 + np.arange(1, 21)) / special.beta(1, 9)
    assert forecast["prob_crossed"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("side", [1, -1])
def test_prob_crossed_agrees_with_simulation_in_both_directions(side):
    model = stream.model("normal-known-sd", sd=1)
    forecast = model.get_forecast(model.batch([-0.5, 0.5]), steps=10, threshold=2.0 * side)
    rng = np.random.default_rng(0)
    paths = rng.normal(0, np.sqrt(0.5), (50_000, 1)) + rng.normal(size=(50_000, 10))
    assert forecast["prob_crossed"].to_numpy() == pytest.approx(
        (np.maximum.accumulate(paths, axis=1) > 2).mean(axis=0), abs=0.02
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"half_life": "6h"},
        {"half_life": 9},
        {"window": "12h"},
        {"window": 9},
        {"changepoints": True},
        {"season": "1d"},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["normal", "poisson"])
def test_forecast_works_in_every_front_end_a_wrapper_alike(name, options):
    table = make_table(np.random.default_rng(1).poisson(50, 24 * 8).astype(float))
    monitor = stream.Monitor(name, **options)
    for time, value in table.rows():
        monitor.observe(value, time=time)
    forecast = stream.get_forecast(table, name, value="load", time="at", horizon="1d", **options)
    assert forecast.equals(monitor.get_forecast(steps=24))
    assert forecast["time"].to_list() == [table["at"][-1] + timedelta(hours=step) for step in range(1, 25)]
    assert forecast["median"].to_numpy() == pytest.approx(50, abs=10)
    assert 0 < monitor.get_forecast(steps=2, threshold=60)["prob_crossed"][1] < 0.7


@pytest.mark.parametrize("season", ["1d", 24])
def test_seasonal_forecast_uses_the_slot_of_each_step(season):
    values = np.tile(10.0 * np.arange(24), 6)[:-3] + np.random.default_rng(2).normal(size=141)
    forecast = stream.get_forecast(
        make_table(values), "normal", season=season, value="load", time="at", steps=30
    )
    assert forecast["mean"].to_numpy() == pytest.approx(10.0 * (np.arange(21, 51) % 24), abs=2)


def test_auto_under_changepoints_forecasts_like_auto():
    table, options = (
        make_table(np.arange(60.0) + np.random.default_rng(3).normal(size=60)),
        {"value": "load", "time": "at"},
    )
    expected = stream.get_forecast(table, steps=20, threshold=70, **options)
    assert stream.get_forecast(table, steps=20, threshold=70, changepoints=True, **options).equals(expected)


def test_monitor_forecasts_an_updater_of_the_user():
    class RandomWalkUpdater:
        def initial(self):
            return 0.0

        def update(self, state, value, **details):
            return value

        def posterior(self, state, **details):
            return Normal(state, 1.0)

        predictive = posterior

    monitor = stream.Monitor(RandomWalkUpdater())
    monitor.observe(3.0, key="a")
    assert monitor.get_forecast("a", steps=2).select("key", "mean").rows() == [("a", 3.0)] * 2


def test_forecast_has_rows_for_each_key_with_its_latest_trials():
    table = {"host": ["a", "b"] * 3, "errors": [1, 10, 1, 10, 1, 10], "requests": [10, 1000] * 3}
    forecast = stream.get_forecast(table, "binomial", value="errors", key="host", trials="requests", steps=2)
    assert forecast["key"].to_list() == ["a", "a", "b", "b"]
    assert forecast["mean"].to_list() == pytest.approx([35 / 31] * 2 + [30_500 / 3001] * 2)


@pytest.mark.parametrize(
    ("times", "timezone", "expected"),
    [
        (["2023-11-30", "2023-12-31", "2024-01-31"], "UTC", ["2024-02-29", "2024-03-31"]),
        (["2023-01-01", "2023-04-01", "2023-07-01"], "UTC", ["2023-10-01", "2024-01-01"]),
        (["2024-03-28", "2024-03-29", "2024-03-30"], "Europe/Paris", ["2024-03-31", "2024-04-01"]),
        (["2024-03-04", "2024-03-05", "2024-03-06", "2024-03-09"], "UTC", ["2024-03-10", "2024-03-11"]),
    ],
)
@pytest.mark.parametrize("name", ["auto", "poisson"])
def test_forecast_times_follow_the_calendar(name, times, timezone, expected):
    table = {"at": times, "load": [3] * len(times)}
    forecast = stream.get_forecast(table, name, value="load", time="at", timezone=timezone, steps=2)
    assert forecast["time"].to_list() == [
        datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(timezone)) for day in expected
    ]


def test_forecast_times_stay_on_the_clock_of_the_user():
    forecast = stream.get_forecast({"t": [0, 10, 20], "x": [3, 4, 5]}, value="x", time="t", horizon="30s")
    assert forecast["time"].to_list() == [30.0, 40.0, 50.0]


def test_forecast_of_an_improper_predictive_is_null():
    forecast = stream.Monitor().get_forecast("new", steps=2, threshold=1)
    assert forecast.drop("key", "step").null_count().row(0) == (2,) * 6


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("auto", {}, "either steps"),
        ("auto", {"steps": 3, "horizon": "1d"}, "either steps"),
        ("auto", {"steps": 0}, "steps must be an integer from 1"),
        ("auto", {"steps": 10**9}, "steps must be an integer from 1"),
        ("auto", {"horizon": "1d"}, "horizon needs the time between steps"),
        ("auto", {"horizon": 5}, "horizon must be a duration.*use steps"),
        ("auto", {"horizon": "99d", "interval": "1s"}, "the limit is 50,000"),
        ("auto", {"steps": 3, "level": 95}, "level must be in"),
        ("auto", {"steps": 3, "threshold": float("nan")}, "threshold must be a finite number"),
        ("auto", {"step": 3}, "did you mean steps"),
        ("binomial", {"steps": 3}, "needs the trials"),
        ("categorical", {"steps": 3}, "a model of single numbers"),
    ],
)
def test_get_forecast_rejects_invalid_options(name, options, message):
    model = stream.model(name)
    with pytest.raises(UsageError, match=message):
        model.get_forecast(model.initial(), **options)


def test_forecast_command_writes_the_rows_of_the_function(tmp_path):
    table = make_table(np.arange(40.0) + np.random.default_rng(4).normal(size=40))
    table.write_csv(path := tmp_path / "load.csv")
    output = run_command(
        "forecast", path, "--value", "load", "--time", "at", "--horizon", "12h", "--threshold", "45"
    ).stdout
    expected = stream.get_forecast(table, value="load", time="at", steps=12, threshold=45)
    rows = [json.loads(line) for line in output.splitlines()]
    assert (
        pl.DataFrame(rows)
        .select("step", "high", "prob_crossed")
        .equals(expected.select("step", "high", "prob_crossed"))
    )


@pytest.mark.parametrize("name", ["auto", "poisson"])
@pytest.mark.parametrize("year", [1949, 1969, 2021])
@pytest.mark.parametrize("day", [1, 15])
def test_get_forecast_continues_monthly_dates_after_february(name, year, day):
    times = [datetime(year + index // 12, index % 12 + 1, day, tzinfo=UTC) for index in range(17)]
    table = pl.DataFrame({"at": times[:15], "load": [20, 22, 21] * 5})
    forecast = stream.get_forecast(table, name, value="load", time="at", steps=2, threshold=30)
    assert forecast["time"].to_list() == times[15:]


def test_replay_reports_a_fan_for_dates_before_1967(tmp_path):
    make_table([20, 22, 21] * 5, start=START.replace(year=1949)).write_csv(path := tmp_path / "old.csv")
    options = ["--value", "load", "--time", "at", "--model", "poisson", "--report", tmp_path / "old.html"]
    assert run_command("replay", path, *options).returncode == 0
    assert '"bands"' in (tmp_path / "old.html").read_text()


@pytest.mark.parametrize(("interval", "hours"), [("23h", 23), ("63d", 63 * 24), ("30d", 31 * 24)])
def test_get_forecast_keeps_a_given_interval_unless_it_is_months(interval, hours):
    forecast = stream.get_forecast(
        make_table([3, 5]), "poisson", value="load", time="at", steps=1, interval=interval
    )
    assert forecast["time"][0] == START + timedelta(hours=1 + hours)


@pytest.mark.parametrize(("options", "expected_mean"), [({"counter": True}, 10), ({"bucket": "4h"}, 40)])
def test_get_forecast_uses_the_trials_of_the_latest_increase_or_bucket(options, expected_mean):
    scale = np.arange(1, 23) if "counter" in options else np.ones(22, dtype=int)
    table = make_table(10 * scale).with_columns(total=1000 * scale)
    forecast = stream.get_forecast(
        table, "binomial", value="load", time="at", trials="total", steps=1, **options
    )
    assert forecast["mean"][0] == pytest.approx(expected_mean, rel=0.01)


def test_get_forecast_scales_a_counter_rate_to_its_step():
    table = make_table(10 * np.arange(30)).filter(pl.col("load") != 10)  # the second scrape is lost
    forecast = stream.get_forecast(table, "poisson", value="load", time="at", counter=True, steps=1)
    assert forecast["time"][0] == START + timedelta(hours=30)
    assert forecast["mean"][0] == pytest.approx(10, rel=0.01)


def test_get_forecast_rejects_a_proportion_as_threshold():
    with pytest.raises(UsageError, match="multiply it by the 200 trials"):
        stream.get_forecast([3, 5, 4], "binomial", trials=200, steps=1, threshold=0.05)


def test_forecast_command_does_not_learn_muted_events(tmp_path):
    make_table([10] * 24 + [500] * 24).write_csv(path := tmp_path / "load.csv")
    options = ["--value", "load", "--time", "at", "--model", "poisson", "--steps", "1"]
    result = run_command("forecast", path, *options, "--mute", "2026-01-06/2026-01-06")
    assert json.loads(result.stdout)["median"] == 10


@pytest.mark.parametrize(
    ("name", "covariate", "invalid"), [("binomial", "trials", 3), ("poisson", "exposure", -3)]
)
def test_get_forecast_ignores_the_covariates_of_a_skipped_row(name, covariate, invalid):
    table = pl.DataFrame({"value": [10, 20, 10, 50], "size": [100, 100, 100, invalid]})
    options = {covariate: "size", "steps": 1}
    forecast = stream.get_forecast(table, name, skip_bad=True, **options)
    assert forecast.equals(stream.get_forecast(table[:3], name, **options))
