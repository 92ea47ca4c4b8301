import contextlib
import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stream
from stream.engine.engine import Engine
from stream.engine.options import Settings
from tests.support import make_event_frame

POISSON = stream.model("poisson")


def process_in_batches(model, events, cuts, finish=False, compile=False, **options):
    """The records and counts, with a save and a restore at every cut."""
    engine, frames = Engine(model, Settings.parse(**options), compile=compile), []
    for start, end in itertools.pairwise(sorted({0, *cuts, events.height})):
        frames.append(engine.process_batch(events[start:end]).records)
        saved, engine = (
            engine.serialize(),
            Engine(model, Settings.parse(**options), compile=compile),
        )
        engine.restore(saved)
    if finish:
        engine.process_batch(events.clear())
        frames.append(engine.finish().records)
    return pl.concat(frames), engine.counts


@st.composite
def draw_timed_events(draw):
    steps = draw(
        st.lists(
            st.tuples(st.sampled_from("abc"), st.integers(-3, 9), st.integers(0, 30)), min_size=1, max_size=25
        )
    )
    times = itertools.accumulate(step for _, step, _ in steps)
    events = [
        {"key": key, "time": float(time), "value": value}
        for (key, _, value), time in zip(steps, times, strict=True)
    ]
    return events, draw(st.lists(st.integers(0, len(events)), max_size=4))


@pytest.mark.parametrize("compile", [False, True])
@given(draw_timed_events())
def test_engine_matches_monitor_on_silence_expiry_and_rules_under_any_batching(compile, drawn):
    events, cuts = drawn
    model = stream.model("poisson", window=3)
    options = {"silence": "7s", "expire": "12s", "rules": ["above 12 with 80%", "below 5"], "threshold": 10}
    monitor, published = stream.Monitor(model, **options), []
    monitor.subscribe(published.append)
    list(monitor.run(events))
    records, counts = process_in_batches(model, make_event_frame(events), cuts, compile=compile, **options)

    assert records.to_dicts() == [record.to_dict() for record in published]
    assert counts == monitor.counts


def test_silence_alerts_once_and_expire_resets_key():
    events = {"key": list("abbbba"), "time": [0, 1, 8, 15, 22, 23], "value": [1] * 6}
    records = stream.replay(
        pl.DataFrame(events), POISSON, key="key", time="time", silence="10s", expire="20s"
    )
    assert records.select("key", "time", "n", "reason").rows() == [
        ("a", 0, 1, None),
        ("b", 1, 1, None),
        ("b", 8, 2, None),
        ("a", 10, 1, "silent"),
        ("b", 15, 3, None),
        ("b", 22, 4, None),
        ("a", 23, 1, None),
    ]


def test_tick_raises_silence_alert():
    monitor = stream.Monitor(POISSON, silence="1m", expire="1h")
    monitor.observe(1, key="a", time="2024-01-01T00:00Z")
    assert monitor.tick("2024-01-01T00:00:59Z") == []
    (alert,) = monitor.tick("2024-01-01T00:05Z")
    assert (alert.key, alert.alert, alert.to_dict()["time"]) == ("a", True, "2024-01-01T00:01:00+00:00")
    assert monitor.tick("2024-01-02") == []
    assert (monitor.counts.keys, monitor.counts.expired, monitor.counts.alerts) == (0, 1, 1)


def test_rule_fires_once_and_resolves():
    rule = "error rate above 1% with 95% probability"
    errors = pl.DataFrame({"value": [2] * 5 + [15] * 10 + [2] * 10})
    model = stream.model("binomial", trials=1000, window=5)
    records = stream.replay(errors, model, rules=rule, threshold=0.01, alert_rate=1e-300)
    fired, resolved = records.filter("alert"), records.filter(pl.col("resolved").is_not_null())
    assert fired["reason"].to_list() == resolved["resolved"].to_list() == [rule]
    assert fired["n"][0] == records.filter(pl.col("prob_above") >= 0.95)["n"][0]
    assert resolved["n"][0] == records.filter(pl.col("n") > 15, pl.col("prob_above") < 0.475)["n"][0]
    assert stream.replay(
        errors, model, rules=rule, alerts_only=True, alert_rate=1e-300, fields="n"
    ).rows() == [
        (fired["n"][0],),
        (resolved["n"][0],),
    ]


def test_max_keys_rejects_and_counts_new_keys():
    engine = Engine(POISSON, Settings.parse(max_keys=2))
    result = engine.process_batch(make_event_frame([{"key": key, "value": 1} for key in "abcab"]))
    assert result.records["key"].to_list() == list("abab")
    assert [(rejection.index, "max_keys" in rejection.reason) for rejection in result.rejections] == [
        (2, True)
    ]
    assert engine.counts.turned_away == 1
    engine.delete_keys(["a"])
    assert engine.process_batch(make_event_frame([{"key": "c", "value": 1}])).records["n"].to_list() == [1]


def test_reserve_slots_resizes_in_place():
    store = Engine(POISSON).store
    store.reserve_slots(10)
    array_id = id(store.values)  # a reference would itself force the copy
    store.reserve_slots(100_000)
    assert (id(store.values), len(store.values)) == (array_id, 100_000 * store.slot_size)


def test_reserve_slots_keeps_existing_view_valid():
    store = Engine(POISSON).store
    store.reserve_slots(10)
    view = store.values[:5]
    view[:] = 7.0
    store.reserve_slots(100_000)
    assert view.tolist() == store.values[:5].tolist() == [7.0] * 5


def test_rejected_event_creates_no_key():
    engine = Engine(POISSON)
    assert (
        engine.process_batch(
            make_event_frame([{"key": "a", "value": -1}, {"key": "b", "value": 1}])
        ).records.height
        == 1
    )
    assert list(engine.keys) == ["b"]


@pytest.mark.parametrize("dtype", [pl.String, pl.Int64, pl.UInt8, pl.Categorical, pl.Enum(["255", "9", "0"])])
@pytest.mark.parametrize("copies", [1, 200])
def test_engine_accepts_any_key_dtype(dtype, copies):
    keys = pl.Series(["255", None, "0", "255", None] * copies).cast(dtype)
    records = Engine(POISSON).process_batch(pl.DataFrame({"key": keys, "value": 1.0})).records
    assert records.select("key", "n").rows()[:5] == [("255", 1), (None, 1), ("0", 1), ("255", 2), (None, 2)]


def test_counter_handles_reset_and_late_reading():
    events = pl.DataFrame(
        {"time": [0, 1, 3, 2, 4, 5], "value": [10, 12, 17, 14, 3, 4], "all": [100, 150, 210, 180, 40, 90]}
    )
    records = stream.replay(events, "binomial", time="time", trials="all", counter=True)
    assert records["value"].to_list() == [2, 5, 3, 1]
    assert records["posterior"][-1]["params"] == {"alpha": 11.5, "beta": 189.5}


def test_counter_skips_late_reading_after_untimed_one():
    events = pl.DataFrame({"time": [5.0, None, 3.0, 6.0], "value": [100.0, 102.0, 90.0, 105.0]})
    records, counts = process_in_batches(POISSON, events, [], counter=True)
    assert (records["value"].to_list(), counts.late) == ([2, 3], 1)


@pytest.mark.parametrize("cut", range(6))
def test_counter_keeps_new_baseline_after_expiry(cut):
    readings = {"time": [0, 1, 20, 21, 22, 23], "value": [0, 1, 0, 2, 50, 57]}
    events = pl.DataFrame(readings).cast(pl.Float64).with_columns(key=pl.Series(list("aabbaa")))
    records, _ = process_in_batches(POISSON, events, [cut], counter=True, expire="10s")
    assert records.select("key", "value", "n").rows() == [("a", 1, 1), ("b", 2, 1), ("a", 7, 1)]


@given(draw_timed_events(), st.sampled_from([1, 2, 3]), st.sampled_from([1, 3]))
def test_counter_expiry_is_independent_of_batching(drawn, max_keys, lateness):
    events, cuts = drawn
    events = [{**event, "time": event["time"] - 5 * lateness * (event["key"] == "a")} for event in events]
    options = {"counter": True, "expire": "6s", "max_keys": max_keys}
    unbatched, counts = process_in_batches(POISSON, make_event_frame(events), [], **options)
    for cut_points in (cuts, range(len(events))):
        records, batched_counts = process_in_batches(POISSON, make_event_frame(events), cut_points, **options)
        assert (records.rows(), batched_counts) == (unbatched.rows(), counts)


@pytest.mark.parametrize("cut", range(7))
def test_counter_takes_late_reading_after_expiry_as_baseline(cut):
    readings = {"time": [0, 1, 20, 21, 2, 3], "value": [0, 1, 0, 2, 50, 57]}
    events = pl.DataFrame(readings).cast(pl.Float64).with_columns(key=pl.Series(list("aabbaa")))
    records, _ = process_in_batches(POISSON, events, [cut], counter=True, expire="10s")
    assert records.select("key", "value", "n").rows() == [("a", 1, 1), ("b", 2, 1), ("a", 7, 1)]


def test_counter_expires_keys_with_one_reading():
    engine = Engine(POISSON, Settings.parse(counter=True, expire="10s"))
    engine.process_batch(
        make_event_frame([{"key": f"pod-{t}", "time": float(t), "value": 5} for t in range(100)])
    )
    assert list(engine.store.counter_baselines) == [f"pod-{t}" for t in range(89, 100)]
    engine.tick(200.0)
    assert not engine.has_preprocessor_state


def test_counter_restores_last_seen_times_saved_without_expire():
    first = Engine(POISSON, Settings.parse(counter=True))
    first.process_batch(
        make_event_frame([{"key": "a", "time": 0.0, "value": 1}, {"key": "b", "time": 8.0, "value": 1}])
    )
    second = Engine(POISSON, Settings.parse(counter=True, expire="10s"))
    second.restore(first.serialize())
    result = second.process_batch(make_event_frame([{"key": key, "time": 15.0, "value": 4} for key in "ab"]))
    assert result.records.select("key", "value").rows() == [("b", 3)]


@pytest.mark.parametrize("options", [{"counter": True}, {"bucket": "1m"}, {"counter": True, "bucket": "1m"}])
def test_max_keys_counts_keys_without_events(options):
    engine = Engine(POISSON, Settings.parse(max_keys=2, **options))
    result = engine.process_batch(
        make_event_frame([{"key": key, "time": 1.0, "value": 1} for key in "abcdab"])
    )
    assert [(rejection.index, "max_keys" in rejection.reason) for rejection in result.rejections] == [
        (2, True),
        (3, True),
    ]
    assert engine.counts.turned_away == 2
    assert set(filter(engine.has_key_data, "abcd")) == {"a", "b"}


def test_bucket_includes_empty_intervals():
    events = pl.DataFrame({"host": list("aabaa"), "t": [1, 9, 12, 31, 39]})
    records = stream.replay(events, POISSON, key="host", time="t", bucket="10s").sort("key", "time")
    assert records.select("key", "time", "value").rows() == [
        *[("a", 0, 2), ("a", 10, 0), ("a", 20, 0), ("a", 30, 2)],
        *[("b", 10, 1), ("b", 20, 0), ("b", 30, 0)],
    ]


def test_bucket_sums_counter_increases():
    events = pl.DataFrame({"t": [0, 20, 100, 130], "value": [1, 3, 4, 9]})
    assert stream.replay(events, POISSON, time="t", counter=True, bucket="1m")["value"].to_list() == [2, 1, 5]


def test_bucket_raises_no_drop_for_partial_last_interval():
    arrivals = pl.DataFrame({"t": np.arange(0, 45 * 60 + 5, 0.6)})
    records = stream.replay(arrivals, POISSON, time="t", bucket="1m")
    assert (records["value"][-1], records["alert"].sum(), records["expected"][-1]) == (9, 0, None)


@pytest.mark.parametrize(("options", "values"), [({"bucket": "1m"}, [22, 15]), ({"counter": True}, [2, 3])])
def test_preprocessing_rejects_only_the_invalid_value(options, values):
    events = pl.DataFrame({"t": [1, 2, 3, 61], "x": [10.0, 12.0, 12.5, 15.0]})
    assert (
        stream.replay(events, POISSON, value="x", time="t", skip_bad=True, **options)["value"].to_list()
        == values
    )


def test_bucket_rejects_unconfirmed_gap_over_limit():
    events = pl.DataFrame({"t": [0.0015, 3000.0, 3000.0, 0.0035]})
    with pytest.raises(stream.InvalidObservation, match=r"row 2.*buckets after"):
        stream.replay(events, POISSON, time="t", bucket="1ms")
    records = stream.replay(events, POISSON, time="t", bucket="1ms", skip_bad=True)
    assert records["value"].to_list() == [1, 0, 1]


@pytest.mark.parametrize("options", [{"bucket": "5s"}, {"counter": True}, {"bucket": "5s", "counter": True}])
@given(draw_timed_events())
def test_preprocessing_is_independent_of_batching(options, drawn):
    events, cuts = drawn
    unbatched, batched = (
        process_in_batches(POISSON, make_event_frame(events), cut_points, finish=True, **options)
        for cut_points in ([], cuts)
    )
    assert (batched[0].to_dicts(), batched[1]) == (unbatched[0].to_dicts(), unbatched[1])
    if "counter" not in options:
        assert unbatched[0]["value"].sum() == sum(event["value"] for event in events)


def test_window_reallocation_keeps_keys_separate():
    rng = np.random.default_rng(0)
    events = pl.DataFrame({"key": rng.zipf(1.5, 3000) % 40, "value": rng.poisson(9, 3000).astype(float)})
    records, _ = process_in_batches(
        stream.model("poisson", window=100), events, [1000], fields="posterior.params.shape"
    )
    expected = events.select(pl.col("value").rolling_sum(100, min_samples=1).over("key") + 0.5)
    assert records.unnest("posterior").unnest("params")["shape"].to_list() == expected["value"].to_list()


@given(draw_timed_events(), st.integers(1, 2))
def test_expiry_frees_slot_at_once_under_any_batching(drawn, max_keys):
    events, cuts = drawn
    events = [{**event, "value": -1 if event["value"] > 27 else event["value"]} for event in events]
    options = {"expire": "6s", "silence": "4s", "max_keys": max_keys}
    monitor, published = stream.Monitor(POISSON, **options), []
    monitor.subscribe(published.append)
    for event in events:
        with contextlib.suppress(stream.InvalidObservation):
            monitor.observe(**event)
    records, counts = process_in_batches(POISSON, make_event_frame(events), cuts, **options)
    assert records.to_dicts() == [record.to_dict() for record in published]
    assert counts == monitor.counts


def test_max_keys_ignores_expired_keys_and_rejected_events():
    events = {"key": list("xabbc"), "time": [0, 0, 5, 11, 12], "value": [-1, 1, 2, 3, 4]}
    options = {"key": "key", "time": "time", "expire": "10s", "max_keys": 1, "skip_bad": True}
    assert stream.replay(pl.DataFrame(events), POISSON, **options)["value"].to_list() == [1, 3]


@pytest.mark.parametrize("length", [0.1, 7, 49, 60, 300, 900])
def test_bucket_boundary_belongs_to_later_interval(length):
    times = (1.7e9 // length + np.arange(200)) * length
    records = stream.replay(pl.DataFrame({"t": times}), POISSON, time="t", bucket=f"{length}s")
    assert records["value"].to_list() == [1] * 200
    assert records["time"].dt.epoch("us").to_list() == np.round(times * 1e6).tolist()
