import itertools
from math import inf

import numpy as np
import polars as pl
import pytest

import stream
from stream.engine.engine import Engine
from stream.engine.options import Settings

REFERENCE_FUNCTIONS = {
    "count": len,
    "sum": np.sum,
    "mean": np.mean,
    "min": np.min,
    "max": np.max,
    "median": np.median,
    "p99": lambda values: np.percentile(values, 99),
    "p99.9": lambda values: np.percentile(values, 99.9),
}


def process_in_batches(events, cuts, **options):
    """The records, with a save and a restore at every cut."""
    saved_state, tables = None, []
    for start, stop in itertools.pairwise([0, *cuts, events.height]):
        engine = Engine(stream.model("normal"), Settings.parse(bucket="1m", **options), compile=False)
        if saved_state:
            engine.restore(saved_state)
        result = engine.process_batch(events[start:stop])
        assert not result.rejections
        tables.append(result.records)
        saved_state = engine.serialize()
    return pl.concat([*tables, engine.finish().records])


@pytest.mark.parametrize("name", REFERENCE_FUNCTIONS)
def test_aggregate_matches_numpy_for_each_key_and_bucket(name):
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 180, 30_000))
    events = pl.DataFrame(
        {"time": times, "key": rng.choice(["a", "b"], 30_000), "value": rng.normal(3, 9, 30_000)}
    )
    records = process_in_batches(events, [1, 9000, 9001, 25_000], aggregate=name).sort("key", "time")
    groups = events.group_by("key", pl.col("time") // 60).agg("value").sort("key", "time")
    expected = [REFERENCE_FUNCTIONS[name](values.to_numpy()) for values in groups["value"]]
    assert records["value"].to_list() == pytest.approx(expected, rel=1e-11)


def test_percentile_of_large_bucket_has_bounded_state_and_error():
    values = 10.0 ** np.random.default_rng(0).uniform(-3, 6, 200_000)
    engine = Engine(stream.model("normal"), Settings.parse(bucket="1m", aggregate="p99"))
    engine.process_batch(pl.DataFrame({"time": 1.0, "value": values}))
    assert len(engine.serialize()) < 600_000
    assert engine.finish().records["value"].item() == pytest.approx(np.percentile(values, 99), rel=5e-4)


@pytest.mark.parametrize(("name", "values"), [("count", [2, 0, 1]), ("max", [7, 4]), ("p50", [6, 4])])
def test_aggregate_reports_empty_bucket_only_if_additive(name, values):
    events = pl.DataFrame({"time": [1, 2, 130], "latency": [5, 7, 4]})
    records = stream.replay(events, "normal", time="time", value="latency", bucket="1m", aggregate=name)
    assert records["value"].to_list() == values


def test_aggregate_of_counter_is_over_increases_without_reset():
    readings = pl.DataFrame({"time": [0.0, 10.0, 20.0, 30.0, 50.0], "value": [0.0, 8.0, 20.0, 1.0, 15.0]})
    assert process_in_batches(readings, [], counter=True, aggregate="mean")["value"].to_list() == [9]


def make_histogram_rows(time, counts, is_cumulative, lower_bounds=-inf):
    columns = {"time": float(time), "value": np.array(counts, float), "lower_bound": lower_bounds}
    return pl.DataFrame({**columns, "upper_bound": [1.0, 2.0, 4.0, inf], "is_cumulative": is_cumulative})


@pytest.mark.parametrize("cuts", [[], range(1, 16)])
@pytest.mark.parametrize(("name", "values"), [("p25", [0.5, 1.5]), ("p90", [3.0, 4.0]), ("count", [100, 8])])
def test_cumulative_histogram_is_differenced_and_interpolated(name, values, cuts):
    scrapes = {0: [500, 600, 700, 800], 20: [520, 640, 750, 850], 40: [550, 680, 800, 900], 70: [0, 4, 6, 8]}
    events = pl.concat(make_histogram_rows(time, counts, True) for time, counts in scrapes.items())
    assert process_in_batches(events, cuts, aggregate=name)["value"].to_list() == pytest.approx(values)


def make_sharded_scrapes(delay_seconds, scrape_count=24):
    """Scrapes 15 s apart, in order of arrival. After the first, the bins 2 and 4 arrive `delay_seconds` late."""
    scrapes = pl.concat(
        make_histogram_rows(15 * index, np.multiply([50, 80, 100, 100], index), True)
        for index in range(scrape_count)
    )
    is_delayed = pl.col("upper_bound").is_in([2.0, 4.0]) & (pl.col("time") > 0)
    return scrapes.sort(pl.col("time") + delay_seconds * is_delayed, maintain_order=True)


@pytest.mark.parametrize("cuts", [[], range(7, 96, 7)])
@pytest.mark.parametrize("delay_seconds", [20, 200])
def test_percentile_waits_for_the_bins_of_a_lagging_shard(delay_seconds, cuts):
    records = process_in_batches(make_sharded_scrapes(delay_seconds), cuts, aggregate="p90")
    assert records["value"].to_list() == pytest.approx([3.0] * 6)


def test_tick_does_not_close_a_bucket_with_lagging_bins():
    engine = Engine(stream.model("normal"), Settings.parse(bucket="1m", aggregate="p90"))
    events = make_sharded_scrapes(200, scrape_count=4)
    engine.process_batch(events[:-6])
    assert engine.tick(100.0).records.is_empty()
    engine.process_batch(events[-6:])
    assert engine.tick(101.0).records["value"].to_list() == pytest.approx([3.0])


def test_percentile_continues_after_a_bin_is_removed():
    events = make_sharded_scrapes(0, scrape_count=60).remove(pl.col("time") >= 120, upper_bound=1.0)
    assert process_in_batches(events, [], aggregate="p90")["value"].to_list() == pytest.approx([3.0] * 15)


def test_disjoint_delta_histogram_is_summed():
    events = pl.concat(
        make_histogram_rows(time, [10, 0, 30, 0], False, [0.5, 1.0, 2.0, 4.0]) for time in (0, 9)
    )
    assert process_in_batches(events, [], aggregate="p50")["value"].item() == pytest.approx(2 + 2 / 3)


def test_histogram_is_rejected_under_mean():
    engine = Engine(stream.model("normal"), Settings.parse(bucket="1m", aggregate="mean"))
    rejections = engine.process_batch(make_histogram_rows(0, [1, 2, 3, 4], False)).rejections
    assert [rejection.index for rejection in rejections] == [0, 1, 2, 3]


def test_counter_passes_delta_rows_through():
    events = pl.DataFrame(
        {"key": list("aabb"), "value": [5.0, 8.0] * 2, "is_cumulative": [True, True, False, False]}
    )
    records = Engine(stream.model("poisson"), Settings.parse(counter=True)).process_batch(events).records
    assert records.select("key", "value").rows() == [("a", 3), ("b", 5), ("b", 8)]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("normal", {"bucket": "1m", "aggregate": "p100"}, "aggregate must be count, sum"),
        ("normal", {"aggregate": "p99"}, "needs bucket"),
        ("poisson", {"bucket": "1m", "aggregate": "mean"}, "takes counts"),
        ("binomial", {"bucket": "1m", "aggregate": "max"}, "needs aggregate=sum"),
    ],
)
def test_replay_rejects_invalid_aggregate(model, options, message):
    with pytest.raises(stream.UsageError, match=message):
        stream.replay(pl.DataFrame({"time": [1], "value": [1]}), model, time="time", **options)


def test_restore_rejects_state_of_another_aggregate():
    saved_state = Engine(stream.model("normal"), Settings.parse(bucket="1m", aggregate="p99")).serialize()
    with pytest.raises(stream.StateError, match="aggregate=p99"):
        Engine(stream.model("normal"), Settings.parse(bucket="1m", aggregate="p50")).restore(saved_state)
