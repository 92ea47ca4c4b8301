"""A streaming query resumes from a checkpoint of each released version."""

import tarfile

import polars as pl
import pytest

from tests.spark.cluster import assert_records_equal
from tests.spark.make_checkpoint_fixture import get_fixture_path, run_micro_batch

pytestmark = pytest.mark.parametrize("version", [1])


def resume_query(spark, name, version, directory):
    """The records of the next micro-batch, and those that the checkpoint's own release gave."""
    with tarfile.open(get_fixture_path(version)) as archive:
        archive.extractall(directory)
    return run_micro_batch(spark, name, directory), pl.read_parquet(directory / f"{name}.parquet")


def test_checkpoint_keeps_posteriors_counters_buckets_and_firing_rules(spark, version, tmp_path):
    actual, expected = resume_query(spark, "exact", version, tmp_path)
    fields = ["key", "time", "value", "n", "posterior", "log_score", "log_evidence", "reason", "resolved"]
    assert_records_equal(actual[fields], expected[fields], rel_tol=1e-12, abs_tol=0.0)


def test_checkpoint_keeps_what_auto_has_learnt(spark, version, tmp_path):
    actual, expected = resume_query(spark, "auto", version, tmp_path)
    assert_records_equal(actual["key", "n", "value", "alert"], expected["key", "n", "value", "alert"])
    for bound in ("low", "high"):  # the keys' levels are 10 apart
        bounds = [records["predictive"].struct[bound].to_list() for records in (actual, expected)]
        assert bounds[0] == pytest.approx(bounds[1], abs=1.0)
