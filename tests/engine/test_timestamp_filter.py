"""One wrong timestamp changes no other event's record."""

import contextlib
import itertools
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream
from stream.core.rejection import RejectionCode
from stream.engine.engine import Engine
from stream.engine.options import Settings

START = datetime(2024, 3, 4, tzinfo=UTC).timestamp()
MINUTE, HOUR, DAY, YEAR = 60.0, 3600.0, 86400.0, 365 * 86400.0
FIELDS = "key,time,n,value,posterior.mean,predictive.mean,log_evidence,reason"
COLUMNS = {"key": "key", "time": "time", "value": "value"}

# The model's options, and the engine's.
CONFIGURATIONS = {
    "half_life": ({"half_life": "1h"}, {"silence": "10m", "rules": "above 12"}),
    "window": ({"window": "20m"}, {"expire": "15m"}),
    "season": ({"season": "1h"}, {}),
    "counter": ({}, {"counter": True, "expire": "30m"}),
    "bucket": ({}, {"bucket": "1h"}),
    "counter and bucket": ({}, {"counter": True, "bucket": "1h"}),
    "auto": ({"name": "auto"}, {}),
}


def build_model(options):
    return stream.model(**{"name": "poisson"} | options)


def make_table(events):
    """`events` are (key, seconds, value)."""
    table = pl.DataFrame(events, {"key": pl.String, "time": pl.Float64, "value": pl.Float64}, orient="row")
    return table.with_columns((pl.col("time") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")))


def process_in_batches(name, events, cuts):
    """The records, with a save and a restore at every cut."""
    model_options, options = CONFIGURATIONS[name]
    model, table, saved_state, records = build_model(model_options), make_table(events), None, []
    for start, stop in itertools.pairwise(sorted({0, *cuts, len(events)})):
        engine = Engine(model, Settings.parse(fields=FIELDS, **options), compile=False)
        if saved_state:
            engine.restore(saved_state)
        records += engine.process_batch(table[start:stop]).records.to_dicts()
        saved_state = engine.serialize()
    return records + engine.finish().records.to_dicts()


@st.composite
def draw_events_with_outlier(draw):
    """A stream with late events and real gaps, the same with one wrong time inserted, and that time."""
    step_choices = st.sampled_from([0.0, MINUTE, MINUTE, 4 * MINUTE, -MINUTE, 25 * MINUTE, 2 * DAY])
    rows = draw(
        st.lists(st.tuples(st.sampled_from("abc"), step_choices, st.integers(0, 20)), min_size=3, max_size=12)
    )
    keys, steps, increases = zip(*rows, strict=True)
    times = [START + offset for offset in itertools.accumulate(steps)]
    events = list(zip(keys, times, map(float, itertools.accumulate(increases)), strict=True))
    index = draw(st.integers(0, len(events) - 1))
    wrong_time = draw(
        st.sampled_from([START + YEAR, START + 180 * YEAR, 0.0, *([START - YEAR] if index else [])])
    )
    outlier = draw(st.sampled_from("abz")), wrong_time, 7.0
    return events, [*events[:index], outlier, *events[index:]], wrong_time


def exclude_time(records, time):
    return [record for record in records if record["time"].timestamp() != time]


@pytest.mark.parametrize("name", CONFIGURATIONS)
@settings(max_examples=25)
@given(draw_events_with_outlier(), st.sets(st.integers(0, 12), max_size=4) | st.just(range(13)))
def test_engine_gives_other_events_the_same_records_under_any_batching(name, drawn, cuts):
    events, with_outlier, wrong_time = drawn
    records = process_in_batches(name, with_outlier, [cut for cut in cuts if cut < len(with_outlier)])
    assert exclude_time(records, wrong_time) == process_in_batches(name, events, [])


@pytest.mark.parametrize("name", ["half_life", "window", "season"])
@settings(max_examples=40)
@given(draw_events_with_outlier())
def test_monitor_gives_other_events_the_same_records(name, drawn):
    events, with_outlier, wrong_time = drawn
    model_options, options = CONFIGURATIONS[name]
    published, monitors = ([], []), []
    for stream_events, records in zip((events, with_outlier), published, strict=True):
        monitors.append(monitor := stream.Monitor(build_model(model_options), **options))
        monitor.subscribe(records.append)
        for key, time, value in stream_events:
            with contextlib.suppress(stream.InvalidObservation):
                monitor.observe(value, key=key, time=datetime.fromtimestamp(time, UTC))
    others = [record.to_dict() for record in published[1] if record.time.timestamp() != wrong_time]
    assert others == [record.to_dict() for record in published[0]]
    assert set(monitors[1].keys()) == set(monitors[0].keys())
    assert monitors[1].counts.events == monitors[0].counts.events


def make_regular_events(count=20):
    return [(key, START + MINUTE * index, 10.0 + index) for index in range(count) for key in "ab"]


@pytest.mark.parametrize("offset", [3 * DAY, 30 * DAY, YEAR, 180 * YEAR, -YEAR])
def test_replay_reports_outlier_as_bad_row(offset):
    events = make_regular_events()
    table = make_table([*events[:14], ("a", START + offset, 1.0), *events[14:]])
    options = {"half_life": "1h", "silence": "10m", **COLUMNS}
    with pytest.raises(stream.InvalidObservation, match=r"row 15, column 'time': time .* is an outlier"):
        stream.replay(table, "poisson", **options)
    records = stream.replay(table, "poisson", skip_bad=True, **options)
    assert records.equals(stream.replay(make_table(events), "poisson", **options))


@pytest.mark.parametrize("cuts", [[], range(10)])
@pytest.mark.parametrize("name", ["bucket", "counter"])
def test_engine_does_not_learn_gap_after_first_time_with_wrong_year(name, cuts):
    events = [("a", START + 20 * MINUTE * index, 3.0 * index) for index in range(10)]
    records = process_in_batches(name, [("a", START - YEAR, 1.0), *events], cuts)
    assert records == process_in_batches(name, events, [])


def test_replay_rejects_run_of_future_times_that_stream_returns_from():
    events = make_regular_events()
    wrong_events = [(key, START + 180 * YEAR, 1.0) for key in "ab"]
    engine = Engine(build_model({"half_life": "1h"}))
    rejections = engine.process_batch(make_table([*events[:6], *wrong_events, *events[6:]])).rejections
    assert [(x.index, x.code) for x in rejections] == [(row, RejectionCode.TIME_OUTLIER) for row in (6, 7)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("ordering", ["gap", "next year", "yearly", "reversed", "shuffled", "sorted by key"])
def test_replay_accepts_legitimate_times(ordering, seed):
    rng = np.random.default_rng(seed)
    times = START + np.cumsum(rng.exponential(HOUR, 60))
    times = {
        "gap": times + (np.arange(60) >= 30) * rng.uniform(2, 500) * DAY,
        "next year": times - START + datetime.now(UTC).timestamp() + YEAR,
        "yearly": START + YEAR * np.arange(60),
        "reversed": START - YEAR * np.arange(40),
        "shuffled": START + rng.uniform(0, 5 * YEAR, 60),
        "sorted by key": np.concatenate([times, [times[-1] + 50 * DAY], times]),
    }[ordering]
    table = make_table([("a", time, 3.0) for time in times])
    assert stream.replay(table, "poisson", half_life="1h", **COLUMNS)["n"].to_list() == [
        *range(1, len(times) + 1)
    ]


def test_monitor_rejects_distant_future_time_at_once():
    monitor = stream.Monitor("poisson", half_life="1h")
    list(monitor.run({"value": 5, "time": START + MINUTE * index} for index in range(3)))
    with pytest.raises(stream.InvalidObservation, match=r"2204-03-01 00:00:00 UTC is an outlier"):
        monitor.observe(5, time="2204-03-01")


def test_monitor_counts_and_logs_discarded_event(caplog):
    monitor = stream.Monitor("poisson", half_life="1h")
    list(
        monitor.run(
            {"value": 5, "key": "a", "time": START + offset} for offset in (0, MINUTE, YEAR, 2 * MINUTE)
        )
    )
    assert (monitor.counts.events, monitor.counts.discarded) == (3, 1)
    assert "discarded an earlier event of key 'a': time 2025-03-04" in caplog.text


def test_monitor_accepts_two_interleaved_timelines():
    monitor = stream.Monitor("poisson", half_life="1h")
    for index in range(40):
        monitor.observe(5, key="live", time=START + MINUTE * index)
        if index >= 20:
            record = monitor.observe(5, key="backfill", time=START - 2 * YEAR + MINUTE * index)
    assert (record.n, monitor.counts.discarded) == (19, 1)


@pytest.mark.parametrize("cuts", [[], range(41)])
@pytest.mark.parametrize("name", ["half_life", "window"])
def test_engine_keeps_other_keys_when_one_clock_is_an_hour_ahead(name, cuts):
    events = make_regular_events()
    records = process_in_batches(name, [*events[:14], ("z", START + 66 * MINUTE, 1.0), *events[14:]], cuts)
    assert [record for record in records if record["key"] != "z"] == process_in_batches(name, events, [])


def test_monitor_reports_silences_and_expiry_after_real_gap():
    monitor, records = stream.Monitor("poisson", silence="10m", expire="30m"), []
    monitor.subscribe(records.append)
    for key, minute in [("a", 0), ("b", 1), ("a", 90), ("a", 91)]:
        monitor.observe(1, key=key, time=START + MINUTE * minute)
    assert [(record.key, record.n, record.reason) for record in records[2:]] == [
        ("a", 1, "silent"),
        ("a", 1, None),
        ("b", 1, "silent"),
        ("a", 2, None),
    ]
    assert monitor.keys() == ["a"]


def test_engine_accepts_current_events_after_first_event_from_1970_and_ticks():
    engine = Engine(build_model({}), Settings.parse(bucket="1m"))
    engine.process_batch(make_table([("a", 5.0, 1.0)]))
    assert engine.tick(125.0).records.height == 2
    results = [engine.process_batch(make_table([event])) for event in make_regular_events(3)]
    records = pl.concat(result.records for result in results)
    assert not any(result.rejections for result in results)
    assert records.select("key", "n", "value").rows() == [
        ("a", 1, 10),
        ("b", 1, 10),
        ("a", 2, 11),
        ("b", 2, 11),
    ]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("half-life", {"half_life": "1h", "silence": "10m"}),
        ("window", {"window": "1h", "expire": "1h"}),
        ("counter", {"counter": True}),
        ("bucket", {"bucket": "1d"}),
    ],
)
def test_replay_recovers_version_1_state_with_future_clock(name, options, tmp_path):
    """Key a of each state had one event dated a year ahead."""
    state_path = (Path(__file__).parent / f"state/version_1/future-clock-{name}.state").copy_into(tmp_path)
    step = DAY if name == "bucket" else 5 * MINUTE
    events = [
        ("a", START + 5 * MINUTE + step * i, 100.0 * (i + 1 if name == "counter" else 1)) for i in range(60)
    ]
    records = stream.replay(make_table(events), "poisson", state=state_path, **options, **COLUMNS)
    assert records.filter(pl.col("key") == "a")["posterior"][-1]["mean"] == pytest.approx(100, rel=0.05)
    assert records.filter(pl.col("reason") == "silent")["key"].to_list() == ["b"] * ("silence" in options)


@pytest.mark.parametrize("cuts", [[], [15], range(41)])
@pytest.mark.parametrize("hours", [1, 5.5, 14])
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_engine_discards_time_that_is_hours_ahead(name, hours, cuts):
    events = make_regular_events(10)
    outlier = "a", START + 7 * MINUTE + hours * HOUR, 17.0
    records = process_in_batches(name, [*events[:14], outlier, *events[14:]], [x for x in cuts if x < 21])
    # Only the outlier's own provisional rows are later than the other events.
    assert [x for x in records if x["time"].timestamp() < START + 10 * MINUTE] == process_in_batches(
        name, events, []
    )


@pytest.mark.parametrize("offset_start", [0, 10])
def test_monitor_follows_key_whose_clock_stays_hours_ahead(offset_start):
    monitor = stream.Monitor("poisson", half_life="1h")
    for minute in range(200):
        monitor.observe(5, key="busy", time=START + MINUTE * minute)
        if minute % 10 == 9:
            monitor.observe(
                5, key="sparse", time=START + MINUTE * minute + 5 * HOUR * (minute > offset_start)
            )
    assert (monitor.counts.discarded, monitor.counts.late) == (int(offset_start > 0), 0)


@pytest.mark.parametrize("offset", [5 * HOUR, 30 * DAY])
@pytest.mark.parametrize(("options", "reason"), [({}, "spike"), ({"rules": "above 20"}, "above 20; spike")])
def test_rollback_withdraws_alert_of_provisional_record(options, reason, offset):
    events = [("a", START + MINUTE * index, 10.0) for index in range(40)]
    events.insert(38, ("a", START + offset, 9000.0))
    model, fields = stream.model("poisson", half_life="1000d"), "time,n,value,reason,firing,resolved"
    engine = Engine(model, Settings.parse(fields=fields, **options), compile=False)
    rows = [row for event in events for row in engine.process_batch(make_table([event])).records.rows()]
    wrong_time = datetime.fromtimestamp(START + offset, UTC)
    assert rows[38:40] == [
        (wrong_time, 39, 9000.0, reason, True, None),
        (wrong_time, 38, None, None, False, reason),
    ]
    monitor, records = stream.Monitor(model, **options), []
    monitor.subscribe(records.append)
    for key, time, value in events:
        monitor.observe(value, key=key, time=time)
    assert [tuple(getattr(record, name) for name in fields.split(",")) for record in records] == rows


@pytest.mark.parametrize(
    ("index", "error"), [(0, YEAR), (0, -40 * YEAR), (20, 5 * HOUR), (20, 9 * DAY), (20, YEAR)]
)
def test_replay_skips_wrong_time_that_columns_of_row_share(index, error):
    table = pl.DataFrame({"time": START + MINUTE * np.arange(40), "a": 3, "b": 4, "c": 5})
    wrong = table.with_columns(pl.col("time") + error * (pl.int_range(40) == index))
    options = {"time": "time", "value": "a,b,c", "half_life": "1h", "fields": FIELDS, "skip_bad": True}
    expected = stream.replay(table.filter(pl.int_range(40) != index), "poisson", **options)
    assert stream.replay(wrong, "poisson", **options).equals(expected)


def test_replay_skips_burst_of_wrong_years():
    events = [("a", START + MINUTE * index + YEAR * (20 <= index < 25), 3.0) for index in range(40)]
    assert process_in_batches("half_life", events, []) == process_in_batches(
        "half_life", events[:20] + events[25:], []
    )


@pytest.mark.parametrize("years", [(-50, -25, 0), (2, 1, 0)])
def test_replay_accepts_distant_dates_that_many_keys_share(years):
    events = [(str(key), START + year * YEAR, 3.0) for year in years for key in range(12)]
    assert stream.replay(make_table(events), "poisson", half_life="900d", **COLUMNS).height == 36
