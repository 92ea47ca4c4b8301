"""Invalid options are rejected on the driver, before any job runs."""

import subprocess
import sys

import pytest

import stream
from tests.spark.cases import CASES


@pytest.fixture(scope="module")
def frame(spark):
    return spark.range(3).selectExpr("id", "id AS value", "'a' AS text", "timestamp_seconds(id) AS at")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "name a column with order= or time="),
        ({"order": "nope"}, "no column 'nope'; the columns are 'id', 'value'"),
        ({"order": "text"}, "must hold numbers or timestamps"),
        ({"order": "id", "value": "at"}, "holds Datetime values"),
        ({"order": "id", "trials": 3}, "does not use trials"),
        ({"order": "id", "fields": "nope"}, "unknown field 'nope'"),
        ({"order": "id", "bucket": "1m"}, "name the time column"),
        ({"order": "id", "hash_buckets": 0}, "hash_buckets must be an integer"),
        ({"time": "at", "silence": "1m"}, "silence cannot be used on Spark: .* one clock"),
        ({"time": "at", "expire": "1m"}, "expire cannot be used on Spark: .* one clock"),
        ({"time": "at", "max_keys": 5}, "max_keys cannot be used on Spark: which keys came first"),
        ({"time": "at", "state": "file"}, "checkpointLocation"),
    ],
)
def test_replay_rejects_invalid_options(stream_spark, frame, options, message):
    with pytest.raises(stream.StreamError, match=message):
        stream_spark.replay(frame, "poisson", **options)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("auto", {}),
        (stream.model("poisson", window=5), {}),
        ("poisson", {"counter": True}),
        ("poisson", {"fields": "key,alert"}),
    ],
)
def test_posteriors_rejects_order_dependent_options(stream_spark, frame, model, options):
    with pytest.raises(stream.UsageError, match="replay with final=True"):
        stream_spark.posteriors(frame, model, **options)


def test_streaming_rejects_unsupported_options(stream_spark, spark):
    source = spark.readStream.format("rate").load().selectExpr("*", "array(value, value) AS pair")
    with pytest.raises(stream.UsageError, match="no final records"):
        stream_spark.replay(source, "poisson", time="timestamp", final=True)
    with pytest.raises(stream.UsageError, match="no final posteriors"):
        stream_spark.posteriors(source, "poisson")
    with pytest.raises(stream.UsageError, match="give the model its dimension"):
        stream_spark.replay(source, "multinomial", value="pair", time="timestamp")


def test_replay_rejects_other_table_types(stream_spark):
    with pytest.raises(stream.UsageError, match="must be a Spark DataFrame, not a list"):
        stream_spark.replay([1, 2], order="seq")


@pytest.mark.parametrize("name", CASES)
def test_make_portable_returns_model_options(stream_spark, name):
    from stream.spark.plan import make_portable

    model, _ = CASES[name]
    assert make_portable(model) == model.options


def test_import_names_a_missing_extra():
    script = "import sys; sys.modules['pyspark'] = None; import stream.spark"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'needs pyspark; in a clone of bayes-stream, run: pip install ".[spark]"' in result.stderr
