"""Writes checkpoints that every later release must resume: python -m tests.spark.make_checkpoint_fixture VERSION

Run it once for each version of the state format; a released fixture is never regenerated. Each checkpoint holds
one micro-batch. Beside it go the records that the same release gave for the second.
"""

import shutil
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from tests.spark.cluster import start_session

RULES = ["above 10%", "above 40%"]
QUERIES = {
    "exact": {
        "model": "binomial",
        "half_life": "1h",
        "counter": True,
        "bucket": "30m",
        "trials": "request_total",
        "value": "error_total",
        "rules": RULES,
        "alert_rate": 1e-30,
    },
    "auto": {"model": "auto", "value": "latency"},
}


def get_fixture_path(version):
    return Path(__file__).with_name(f"checkpoints_{version}.tar.xz")


def run_micro_batch(spark, name, directory):
    """Returns the records of the query's next micro-batch. Unlike a file source, this one stores no path."""
    from stream.spark import replay

    source = spark.readStream.format("rate-micro-batch").options(rowsPerBatch=120, numPartitions=1).load()
    events = source.selectExpr(
        "concat('web-', value % 3) AS host",
        "timestamp_seconds(1704067200 + 140 * value) AS at",
        "(value % 3 * 24 + 1) * value + value % 2 AS error_total",
        "100 * value + value % 7 AS request_total",
        "50 + 10 * (value % 3) + value * value % 11 / 10 AS latency",
    )
    records = replay(events, key="host", time="at", hash_buckets=2, **QUERIES[name])
    writer = records.writeStream.option("checkpointLocation", str(directory / name))
    with TemporaryDirectory() as output_directory:
        writer.trigger(availableNow=True).start(output_directory).awaitTermination()
        return pl.read_parquet(f"{output_directory}/*.parquet").sort("key", "n")


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(version):
    with TemporaryDirectory() as scratch, start_session(Path(scratch), "local[1]") as spark:
        saved, resumed = Path(scratch, "saved"), Path(scratch, "resumed")
        for name in QUERIES:
            run_micro_batch(spark, name, saved)
            shutil.copytree(saved / name, resumed / name)
            run_micro_batch(spark, name, resumed).write_parquet(saved / f"{name}.parquet")
        with tarfile.open(get_fixture_path(version), "w:xz") as archive:
            archive.add(saved, ".", filter=remove_owner)


if __name__ == "__main__":
    main(sys.argv[1])
