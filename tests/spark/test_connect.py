"""Spark Connect, whose client has no SparkContext."""

import pytest

import stream
from tests.spark.cluster import assert_records_equal, to_polars, to_spark
from tests.spark.test_batch import INVALID_EVENTS


@pytest.fixture
def remote_events(spark, monkeypatch):
    from pyspark.sql.connect.session import SparkSession

    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")  # as `SparkSession.builder.remote` does
    session = SparkSession(f"sc://127.0.0.1:{spark.conf.get('spark.connect.grpc.binding.port')}")
    yield to_spark(session, INVALID_EVENTS)
    session.stop()


def test_skip_bad_works_on_spark_connect(stream_spark, remote_events):
    records = stream_spark.replay(remote_events, "poisson", key="k", order="seq", skip_bad=True)
    expected = stream.replay(INVALID_EVENTS[:-1], "poisson", key="k", skip_bad=True)
    assert_records_equal(to_polars(records), expected)


def test_tally_is_rejected_on_spark_connect(stream_spark, remote_events):
    with pytest.raises(stream.UsageError, match="tally needs accumulators"):
        stream_spark.replay(remote_events, "poisson", order="seq", tally=stream_spark.Tally())
