from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import stream
from stream.core.calendar import SECONDS_PER_DAY, SECONDS_PER_WEEK, Calendar


@pytest.mark.parametrize(
    "zone", ["UTC", "Europe/Paris", "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu"]
)
def test_calendar_matches_zoneinfo(zone):
    calendar = Calendar.from_timezone(zone)
    transition_times = [start + offset for start in calendar.transition_times for offset in (-1, 0)]
    for time in [*transition_times[1:], *np.random.default_rng(0).integers(0, 4e9, 500).tolist()]:
        local_time = datetime.fromtimestamp(time, ZoneInfo(zone))
        assert (
            calendar.get_slot_index(time, SECONDS_PER_WEEK, 168)
            == 24 * local_time.weekday() + local_time.hour
        )
        seconds = 3600 * local_time.hour + 60 * local_time.minute + local_time.second
        assert calendar.to_local_seconds(time) % SECONDS_PER_DAY == pytest.approx(seconds)


def test_daily_season_follows_wall_clock_across_daylight_saving():
    paris = ZoneInfo("Europe/Paris")
    monitor = stream.Monitor(stream.model("poisson", season="1d", timezone="Europe/Paris"))
    times = [datetime(2024, 3, 24, tzinfo=UTC) + timedelta(hours=hour) for hour in range(14 * 24)]
    counts = [1000 if time.astimezone(paris).hour == 9 else 10 for time in times]
    records = [monitor.observe(count, time=time) for count, time in zip(counts, times, strict=True)]
    for record, count, next_count in zip(records[48:], counts[48:], counts[49:], strict=False):
        assert record.posterior.mean == pytest.approx(count, rel=0.03)
        assert record.predictive.mean == pytest.approx(next_count, rel=0.03)
        assert record.surprise < 0.1


def test_weekly_season_distinguishes_weekends():
    model = stream.model("poisson", season="7d")
    state = model.initial()
    for day in range(1, 29):
        time = datetime(2024, 1, day, 12)
        state = model.update(state, 5 if time.weekday() >= 5 else 50, time=time)
    assert model.predictive(state).mean == 50.125  # after a Sunday, Monday is expected
    assert model.predictive(state, time=datetime(2024, 2, 3, 12, 30)).mean == 5.125


@pytest.mark.parametrize("forgetting", [{}, {"half_life": 4}, {"window": 9}])
def test_season_in_events_equals_one_model_per_phase(forgetting):
    values = np.random.default_rng(1).normal(size=62)
    model, phase_model = stream.model("normal", season=3, **forgetting), stream.model("normal", **forgetting)
    state = model.batch(values)
    assert model.posterior(state).params == pytest.approx(
        phase_model.posterior(phase_model.batch(values[1::3])).params
    )
    assert model.predictive(state).params == pytest.approx(
        phase_model.predictive(phase_model.batch(values[2::3])).params
    )


@pytest.mark.parametrize(("forgetting", "exposure"), [({"half_life": "1d"}, 0.875), ({"window": "60h"}, 2)])
def test_season_idle_slots_decay_in_event_time(forgetting, exposure):
    model = stream.model("poisson", season="1d", **forgetting)
    state = model.initial()
    for hour in range(72):
        state = model.update(state, 1, time=3600 * hour)
    assert model.posterior(state, time=3600 * 72).rate == pytest.approx(exposure)
