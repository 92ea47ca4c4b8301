from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import stream
from stream import families
from tests.spark.cases import CASES, FAMILY_CASES, make_events
from tests.spark.cluster import assert_records_equal, to_polars, to_spark
from tests.support import flatten_result

EVENTS = make_events()


@pytest.fixture(scope="module")
def shuffled(spark):
    return to_spark(spark, EVENTS.sample(fraction=1.0, shuffle=True, seed=1)).repartition(2).cache()


def test_cases_cover_every_family():
    assert set(FAMILY_CASES) == set(families.NAMES)


@pytest.mark.parametrize("name", ["poisson", "exponential", "multivariate-normal", "regression", "bucket"])
def test_replay_reads_covariate_and_vector_columns(stream_spark, shuffled, name):
    model, options = CASES[name]
    actual = to_polars(stream_spark.replay(shuffled.coalesce(1), model, **options))
    assert_records_equal(actual, stream.replay(EVENTS, model, **options))


@pytest.mark.parametrize("name", ["poisson", "normal", "uniform", "categorical", "multinomial", "regression"])
def test_posteriors_equal_the_final_records(stream_spark, shuffled, name):
    model, options = FAMILY_CASES[name]
    actual = to_polars(stream_spark.posteriors(shuffled, model, **options))
    expected = stream.replay(EVENTS, model, final=True, fields=actual.columns, **options)
    assert actual.columns == ["key", "n", "posterior", *["prob_above"] * ("threshold" in options)]
    if name == "categorical":  # labels are listed as they were met
        actual, expected = (
            pl.DataFrame([flatten_result(row) for row in t.to_dicts()]) for t in (actual, expected)
        )
        actual, expected = (
            t.select(pl.all().name.map(lambda n: n[1:])) for t in (actual[expected.columns], expected)
        )
    assert_records_equal(actual, expected, rel_tol=1e-9, abs_tol=1e-12)


def test_replay_takes_model_options_as_keywords(stream_spark, shuffled):
    options = {"value": "count", "key": "host", "time": "at", "prior": {"shape": 2, "rate": 1}}
    options |= {"half_life": "2h", "season": "1d", "timezone": "Asia/Tokyo"}
    actual = to_polars(stream_spark.replay(shuffled, "poisson", **options))
    assert_records_equal(actual, stream.replay(EVENTS, "poisson", **options))


def test_replay_reads_wide_table_with_labels_and_joined_time(stream_spark, spark):
    table = pl.DataFrame(
        {"az": ["x", "y", "x"], "day": "2024-02-13", "hour": [1, 2, 3], "a": [1.0, None, 4.0], "b": 2.0}
    )
    options = {"value": "a,b", "labels": "az", "time": "day,hour", "fields": "key,n,time,value,labels"}
    frame = to_spark(spark, table).coalesce(1)
    actual = [row.asDict() for row in stream_spark.replay(frame, "normal", **options).drop("time").collect()]
    expected = stream.replay(table, "normal", **options).drop("time").to_dicts()
    assert sorted(actual, key=str) == sorted(expected, key=str)
    with pytest.raises(stream.UsageError, match="field row"):
        stream_spark.replay(frame, "normal", **options | {"fields": "row"})


def test_replay_slices_nested_records_correctly(stream_spark, spark):
    table, (model, options) = make_events(rows=4000, keys=1), CASES["categorical"]
    expected = stream.replay(table, model, **options)
    assert expected.estimated_size() > 2 << 20
    assert_records_equal(
        to_polars(stream_spark.replay(to_spark(spark, table).coalesce(1), model, **options)), expected
    )


def test_task_uses_one_polars_thread(stream_spark, spark):
    from stream.spark.arrow import map_tables

    def threads(tables):
        yield pl.DataFrame({"threads": [pl.thread_pool_size()]})

    assert map_tables(spark.range(1), threads, pl.Schema({"threads": pl.Int64})).first().threads == 1


def test_posteriors_merge_a_hot_key_across_partitions(stream_spark, spark):
    ones = spark.range(0, 3000, 1, 3).selectExpr("id % 10 = 0 AS value")
    merged = stream_spark.posteriors(ones, "bernoulli", fields="n,posterior.params")
    assert to_polars(merged).rows() == [(3000, {"params": {"alpha": 300.5, "beta": 2700.5}})]


@pytest.mark.parametrize("output_options", [{"final": True}, {"alerts_only": True, "rules": "mean > 3"}])
def test_replay_supports_final_and_alerts_only(stream_spark, shuffled, output_options):
    options = {"value": "real", "key": "host,flag", "fields": "key,n,posterior.params.mu", **output_options}
    actual = to_polars(stream_spark.replay(shuffled, "normal", order="SEQ", **options))
    assert_records_equal(actual, stream.replay(EVENTS, "normal", **options))


@pytest.mark.parametrize(
    ("times", "options"),
    [
        ([0.5, 10.25, 9.0], {}),
        ([1_700_000_000_000, 1_700_000_009_000, 1_700_000_003_000], {}),
        (["31/01/2024 10:00", "01/03/2024 09:00", "02/02/2024 08:00"], {"timezone": "Asia/Tokyo"}),
    ],
)
def test_replay_orders_by_parsed_time(stream_spark, spark, times, options):
    nested = [{"took.ms": Decimal(x)} for x in ("1.5", "2.5", "7.0")]
    table = pl.DataFrame({"when": times, "request": nested})
    options |= {"value": "request.took.ms", "time": "when"}
    actual = to_polars(stream_spark.replay(to_spark(spark, table), "normal", **options))
    assert_records_equal(actual, stream.replay(table[[0, 2, 1]], "normal", **options))


def test_replay_describes_an_idle_key_as_of_the_latest_event(stream_spark, spark):
    table = pl.DataFrame(
        {"key": ["idle"] * 20 + ["busy"] * 61, "time": [0] * 20 + [*range(0, 36_001, 600)], "value": 1}
    )
    options = {"key": "key", "time": "time", "half_life": "1h", "final": True}
    actual = to_polars(stream_spark.replay(to_spark(spark, table).repartition(2), "bernoulli", **options))
    assert actual.filter(key="idle")["posterior"].item()["params"]["alpha"] == pytest.approx(0.5 + 20 / 2**10)
    assert_records_equal(actual, stream.replay(table, "bernoulli", **options))


def test_replay_keeps_input_order_for_ties(stream_spark, spark):
    table = EVENTS.with_columns(pl.col("at").dt.truncate("6h"))
    options = {"value": "counts", "key": "host", "time": "at"}
    actual = to_polars(stream_spark.replay(to_spark(spark, table), "multinomial", **options))
    assert_records_equal(actual, stream.replay(table, "multinomial", **options))


def test_replay_accepts_a_custom_updater(stream_spark, shuffled):
    class Optimist:
        def initial(self):
            return 0.0

        def update(self, state, value, **details):
            return max(state, value)

        def posterior(self, state):
            return stream.distributions.Normal(state, 1.0)

        def predictive(self, state, **details):
            return stream.distributions.Normal(state, 2.0)

    actual = to_polars(stream_spark.replay(shuffled, Optimist(), value="real", key="host", order="seq"))
    assert_records_equal(actual, stream.replay(EVENTS, Optimist(), value="real", key="host"))


INVALID_EVENTS = pl.DataFrame(
    {"seq": [0, 1, 2, 3, 4, 5, None], "k": "a", "value": ["1", "x", None, "-4", "2", "", "3"]}
)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (1, "the row with k 'a' and seq 1, column 'value': 'x' is not a number"),
        (3, "the row with key 'a' and seq 3, column 'value': value -4.* is invalid"),
    ],
)
def test_replay_fails_on_a_bad_row(stream_spark, spark, row, message):
    records = stream_spark.replay(to_spark(spark, INVALID_EVENTS[[0, row]]), "poisson", key="k", order="seq")
    with pytest.raises(Exception, match=f"DataError: {message}"):
        records.collect()


def test_skip_bad_counts_rows_in_the_tally(stream_spark, spark, caplog):
    tally = stream_spark.Tally()
    records = stream_spark.replay(
        to_spark(spark, INVALID_EVENTS), "poisson", key="k", order="seq", skip_bad=True, tally=tally
    )
    actual = to_polars(records)
    assert (tally.bad, tally.missing) == (3, 2)
    assert "3 bad (skipped)" in caplog.text
    assert_records_equal(actual, stream.replay(INVALID_EVENTS[:-1], "poisson", key="k", skip_bad=True))


def test_replay_of_no_events_is_empty(stream_spark, shuffled):
    options = {"value": "count", "key": "host", "time": "seq", "bucket": "1m"}
    actual = to_polars(stream_spark.replay(shuffled.limit(0), "poisson", **options))
    assert (actual.height, actual.columns) == (0, stream.replay(EVENTS, "poisson", **options).columns)


@pytest.mark.parametrize("size", [1, 7, 40])
@pytest.mark.parametrize("name", ["half-life", "counter"])
def test_partition_is_processed_in_chunks(stream_spark, shuffled, name, size):
    """Records must come out before the next chunk goes in, and no engine may keep the keys that are done."""
    from stream.spark import api, batch

    model, options = CASES[name]
    _, plan = api._build_plan(shuffled, model, None, False, None, dict(options))
    ordered = pl.concat(plan.read_events(iter([EVENTS.select(plan.reader.selected_columns)]))).sort(
        "hash", "time"
    )
    consumed = []
    chunks = (consumed.append(chunk) or chunk for chunk in ordered.iter_slices(size))
    actual, progress = zip(
        *((table, len(consumed)) for table in batch._process_partition(plan, None, chunks)), strict=True
    )
    assert_records_equal(pl.concat(actual), stream.replay(EVENTS, model, **options))
    assert set(progress) == set(range(1, len(consumed) + 1))
    runs = [
        pl.concat(run)["key"].n_unique() for run in batch.group_by_key_boundary(ordered.iter_slices(size))
    ]
    assert np.sum(runs) == 5
    assert max(runs) == 1 or size > 7
