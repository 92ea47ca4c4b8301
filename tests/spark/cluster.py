"""A real Spark cluster on this machine's loopback address, and comparisons with a single machine."""

import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

FAST_START_JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
"""Java options that start faster, and run slower."""


@contextmanager
def start_session(directory, master="local-cluster[2,1,1024]", java=FAST_START_JAVA_OPTIONS, **settings):
    """A session whose JVM has exited when the block ends."""
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
        SPARK_LOCAL_DIRS=str(directory),
        PYSPARK_PYTHON=sys.executable,
    )
    defaults = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": java,
        "spark.executor.extraJavaOptions": java,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.master.rest.enabled": "false",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": "2",
        "spark.task.maxFailures": "2",
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
    }
    spark = SparkSession.builder.master(master).config(map=defaults | settings).getOrCreate()
    logs = get_log_directory(spark)
    try:
        yield spark
    finally:
        spark.stop()
        gateway, SparkContext._gateway, SparkContext._jvm = SparkContext._gateway, None, None
        gateway.shutdown()
        gateway.proc.stdin.close()  # the JVM leaves when its input ends
        gateway.proc.wait()
        shutil.rmtree(logs, ignore_errors=True)


def get_log_directory(spark):
    """Where the executors write, which no setting changes."""
    import pyspark

    return Path(pyspark.__file__).parent / "work" / spark.sparkContext.applicationId


def write_files(directory, tables, first=0, **options):
    """Files that a stream takes in this order, since it goes by their times."""
    directory.mkdir(exist_ok=True)
    for index, table in enumerate(tables, first):
        path = directory / f"{index}.parquet"
        table.sample(fraction=1.0, shuffle=True, seed=index).write_parquet(path, **options)
        os.utime(path, (1.7e9 + index,) * 2)


def read_files(spark, directory):
    """A stream with one file in each micro-batch."""
    schema = spark.read.parquet(str(directory)).schema
    return spark.readStream.schema(schema).option("maxFilesPerTrigger", 1).parquet(str(directory))


def run_stream(records, directory):
    """Run a query until it has caught up, and return all that its checkpoint has ever committed."""
    writer = records.writeStream.option("checkpointLocation", str(directory / "checkpoint"))
    writer.trigger(availableNow=True).start(str(directory / "records")).awaitTermination()
    return to_polars(records.sparkSession.read.parquet(str(directory / "records")))


def to_spark(spark, table):
    return spark.createDataFrame(table.to_arrow(compat_level=pl.CompatLevel.oldest()))


def to_polars(frame):
    return pl.DataFrame(frame.toArrow())


def assert_records_equal(actual, expected, by=("key", "n"), **tolerance):
    """The same columns and, without a tolerance, the same bits."""
    assert expected.height
    actual, expected = (
        t.cast({name: to_spark_dtype(t[name].dtype) for name in t.columns}) for t in (actual, expected)
    )
    assert_frame_equal(actual.sort(by), expected.sort(by), check_exact=not tolerance, **tolerance)


def to_spark_dtype(dtype):
    """Spark has no enums and no lists of a fixed size."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: to_spark_dtype(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.Array | pl.List):
        return pl.List(to_spark_dtype(dtype.inner))
    return pl.String if isinstance(dtype, pl.Enum) else dtype
