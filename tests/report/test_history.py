import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import stream
from stream.report import history as module
from stream.report.history import DownsampledHistory
from stream.report.views import build_timeline


def make_records(values, keys=1, alerts=(), surprise=5.0):
    row = np.arange(len(values))
    return pl.DataFrame(
        {
            "key": (row % keys).astype(str),
            "value": np.asarray(values, float),
            "n": row // keys + 1,
            "alert": np.isin(row, alerts),
            "surprise": np.where(np.isin(row, alerts), surprise, 0.1),
        }
    )


def build_history(table, rows=None):
    history = DownsampledHistory(0.95)
    for part in table.iter_slices(rows or table.height):
        history.add(part)
    return history.get_charted_keys()


@pytest.fixture
def small_limits(monkeypatch):
    limits = {
        "MAX_CHARTED_KEYS": 4,
        "MAX_TRACKED_KEYS": 20,
        "MAX_BUCKET_COUNT": 400,
        "MAX_BUCKETS_PER_KEY": 64,
        "BLOCK_ROWS": 500,
    }
    for name, limit in limits.items():
        monkeypatch.setattr(module, name, limit)


def test_bucket_has_extremes_of_its_events():
    values = np.random.default_rng(1).standard_cauchy(600_001)
    for key_history in build_history(make_records(values, keys=3), 70_000):
        key_values, starts = values[int(key_history.key) :: 3], key_history.buckets["n"].to_numpy() - 1
        assert module.MAX_BUCKETS_PER_KEY // 2 <= len(starts) <= module.MAX_BUCKETS_PER_KEY
        assert key_history.buckets["count"].sum() == len(key_values)
        assert (key_history.buckets["most"].to_numpy() == np.maximum.reduceat(key_values, starts)).all()
        assert (key_history.buckets["least"].to_numpy() == np.minimum.reduceat(key_values, starts)).all()


def test_history_is_independent_of_batch_size(small_limits):
    table = make_records(np.random.default_rng(2).integers(100, size=3000), keys=2, alerts=[7, 2500])
    for one, other in zip(build_history(table), build_history(table, 7), strict=True):
        assert_frame_equal(one.buckets, other.buckets)
        assert_frame_equal(one.marks, other.marks)


def test_history_replaces_quiet_keys_with_alerting_ones(small_limits):
    history = DownsampledHistory(0.95)
    history.add(make_records(np.zeros(5000), keys=1000, alerts=[3900, 4900, 4777]))
    actual = history.get_charted_keys()
    assert [(key_history.key, key_history.alerts) for key_history in actual] == [
        ("900", 2),
        ("777", 1),
        ("0", 0),
        ("1", 0),
    ]
    assert actual[0].buckets["n"].to_list() == [4, 5]
    assert actual[2].buckets["n"].to_list() == [1, 2, 3, 4, 5]
    assert (history.events, history.alerts) == (5000, 3)


def test_history_ranks_one_large_spike_above_several_small_ones(small_limits):
    table = make_records(np.zeros(100), keys=10, alerts=[*range(20), 29]).filter(
        pl.int_range(100).is_in([9, 19]).not_()
    )
    table = table.with_columns(surprise=pl.when(key="9", alert=True).then(300.0).otherwise("surprise"))
    assert build_history(table)[0].key == "9"


def test_history_memory_is_bounded(small_limits):
    history = DownsampledHistory(0.95)
    for _ in range(5):
        history.add(make_records(np.zeros(4000), keys=50, alerts=range(4000)))
        assert all(frame.height <= 2 * module.MAX_BUCKET_COUNT for frame in history._tables.values())
    assert history.alerts == 20_000


def test_history_keeps_most_surprising_alerts(small_limits):
    surprises = np.random.default_rng(3).permutation(2000) + 5.0
    (key_history,) = build_history(make_records(np.zeros(2000), alerts=range(2000), surprise=surprises))
    assert key_history.alerts == 2000
    assert sorted(key_history.marks["surprise"]) == sorted(surprises)[-16:]


def test_history_pairs_value_with_preceding_band(monkeypatch):
    monkeypatch.setattr(module, "BLOCK_ROWS", 7)
    model, values = stream.model("normal"), np.random.default_rng(4).normal(size=40)
    table = stream.replay(pl.DataFrame({"value": values, "key": ["a", "b"] * 20}), model, key="key")
    for key_history, key_values in zip(build_history(table), (values[::2], values[1::2]), strict=True):
        _, points, _ = build_timeline(key_history, False)
        expected = [model.predictive(model.batch(key_values[:n])).interval(0.95) for n in range(2, 20)]
        assert points["low"][:2].is_null().all()
        assert points.select("low", "high")[2:].to_numpy() == pytest.approx(np.array(expected))


def test_history_does_not_fill_band_across_missing_records():
    table = stream.replay(np.arange(10.0) % 3, "normal").filter(pl.col("n") != 6)
    (key_history,) = build_history(table)
    assert key_history.buckets.filter(pl.col("banded") == 0)["n"].to_list() == [1, 2, 7]


def test_timeline_puts_changepoint_at_regime_start():
    table = make_records(np.zeros(10_000)).with_columns(
        time=pl.col("n") * 2.0, changepoint=pl.when(pl.col("n") == 7000).then(6003)
    )
    axis, _, marks = build_timeline(build_history(table)[0], False)
    assert (axis, marks["x"].to_list()) == ("time", [12_006.0])


@pytest.mark.parametrize(
    ("times", "axis"),
    [
        (np.arange(50.0), "time"),
        (np.r_[0:20, 5, 21:50], "time"),
        (np.arange(50.0)[::-1], "event"),
        (np.arange(50.0) // 25, "event"),
    ],
)
def test_timeline_uses_time_axis_only_for_distinct_times(times, axis):
    table = make_records(np.zeros(50)).with_columns(time=pl.Series(times, dtype=pl.Float64))
    actual, points, _ = build_timeline(build_history(table)[0], False)
    assert actual == axis
    assert points["x"].is_sorted()


def test_history_counts_silence_as_alert_but_not_event():
    events = pl.DataFrame({"value": 1.0, "key": ["a", "b", "b"], "time": [0.0, 1.0, 50.0]})
    table = stream.replay(events, "poisson", key="key", time="time", silence="30s")
    quiet = next(key_history for key_history in build_history(table) if key_history.key == "a")
    assert quiet.marks.select("reason", "time").rows() == [("silent", 30.0)]
    assert quiet.buckets.height == 1
    assert quiet.last["posterior"] is not None
