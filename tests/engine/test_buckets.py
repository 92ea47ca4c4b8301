from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import stream


def make_regular_times(start, day_count, interval="1h"):
    times = pl.datetime_range(start, start + timedelta(days=day_count), interval, closed="left", eager=True)
    return pl.DataFrame({"time": times})


@pytest.mark.parametrize(("month", "day", "hour_counts"), [(3, 9, [24, 23, 24]), (11, 2, [24, 25, 24])])
def test_bucket_of_one_day_is_local_day(month, day, hour_counts):
    start = datetime(2024, month, day, tzinfo=ZoneInfo("America/New_York"))
    events = make_regular_times(start.astimezone(UTC), 4)
    records = stream.replay(events, "poisson", time="time", bucket="1d", timezone="America/New_York")[:3]
    assert records["value"].to_list() == hour_counts
    assert records["time"].to_list() == [start + timedelta(days=index) for index in range(3)]
    assert records["posterior"][-1]["params"]["rate"] == pytest.approx(sum(hour_counts) / 24)


@pytest.mark.parametrize("timezone", ["Europe/Paris", "Asia/Kathmandu", "America/Santiago"])
@pytest.mark.parametrize("bucket", ["1h", "6h", "1d"])
@pytest.mark.parametrize("start", [(2024, 3, 29), (2024, 4, 5), (2024, 9, 6), (2024, 10, 25)])
def test_bucket_counts_match_local_wall_clock(start, bucket, timezone):
    events = make_regular_times(datetime(*start, tzinfo=UTC), 4, "15m")
    local_times = [time.astimezone(ZoneInfo(timezone)) for time in events["time"]]
    hours = {"1h": 1, "6h": 6, "1d": 24}[bucket]
    labels = [f"{time.date()} {time.hour // hours} {time.fold if hours == 1 else ''}" for time in local_times]
    records = stream.replay(events, "poisson", time="time", bucket=bucket, timezone=timezone)
    assert records["value"].to_list() == pl.Series(labels).rle().struct["len"].to_list()


def test_bucket_continues_state_saved_in_another_timezone(tmp_path):
    events = make_regular_times(datetime(2024, 6, 1, tzinfo=UTC), 2)
    options = {"time": "time", "bucket": "2h", "state": tmp_path / "state"}
    first = stream.replay(events[:13], "poisson", **options)
    second = stream.replay(events[13:], "poisson", timezone="America/New_York", **options)
    assert [*first["value"], *second["value"]] == [2] * 23


def test_bucket_restarts_after_real_gap_too_long_to_report():
    events = pl.DataFrame({"time": [1.0, 2.0, 9e7, 9e7 + 2]})
    assert stream.replay(events, "poisson", time="time", bucket="1s")["value"].to_list() == [1, 1, 1, 0, 1]


@pytest.mark.parametrize("model", ["poisson", "normal", "auto"])
@pytest.mark.parametrize("start", [0.0, 10.0, 30.0, 59.8])
def test_bucket_does_not_learn_partial_first_interval(model, start):
    times = start + np.cumsum(np.random.default_rng(0).exponential(0.1, 12_000))
    records = stream.replay(
        {"time": times[times < 900]}, model, time="time", bucket="1m", fields="alert,weight"
    )
    assert records["weight"].to_list() == [float(start == 0.0)] + [1.0] * 14
    assert not records["alert"].any()


@pytest.mark.parametrize("end", [605.0, 630.0, 660.0])
def test_forecast_ignores_partial_last_bucket(end):
    events = {"time": np.arange(0.0, end, 0.5)}
    forecast = stream.get_forecast(events, "poisson", time="time", bucket="1m", steps=1)
    assert forecast.select("time", "mean").row(0) == (660.0, pytest.approx(120, abs=0.1))
