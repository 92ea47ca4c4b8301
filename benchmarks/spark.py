"""Events a second on Spark, beside a stateful job that does nothing: python -m benchmarks.spark

The jobs read Parquet files, one a micro-batch, and write to Spark's `noop` sink, with checkpoints on disk.
A stream's rate is that of its median micro-batch, leaving out the first ones, which start the workers. The
pass-through and the first model each run once beforehand, so that Java has compiled the code of both.
"""

import argparse
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import stream
import stream.spark
from benchmarks.harness import duration, header, row
from tests.spark.cluster import read_files, start_session, write_files

COLUMNS = {"key": "key", "order": "seq"}
HASH_BUCKETS = 32
WARM_UP = 2
RATES = ("Events/s", "CPU an event")


def generate_tables(keys, rows, count):
    rng = np.random.default_rng(0)
    for index in range(count):
        seq = np.arange(rows) + index * rows
        names = "key-" + pl.Series(rng.integers(0, keys, rows)).cast(pl.String)
        yield pl.DataFrame({"seq": seq, "key": names, "value": rng.normal(100.0, 5.0, rows)})


def pass_through(source):
    """What Spark itself costs: the same buckets and operator, with a counter for a state and no model."""

    def echo(group, chunks, state):
        state.update((state.get[0] + 1 if state.exists else 1,))
        for chunk in chunks:
            yield chunk.drop(columns="bucket")

    grouped = source.selectExpr("*", f"pmod(hash(key), {HASH_BUCKETS}) AS bucket").groupBy("bucket")
    return grouped.applyInPandasWithState(echo, source.schema, "batches LONG", "append", "NoTimeout")


def read_clocks():
    """The time, and the CPU seconds that this process's descendants have used: the JVM and its workers."""
    cpu_seconds = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # Hadoop runs short commands, such as chmod
            cpu_seconds += sum(child.cpu_times()[:4])
    return np.array([time.perf_counter(), cpu_seconds])


def measure_stream(records, checkpoint):
    """The wall and CPU seconds that a micro-batch takes, and the bytes of state that the last one wrote."""
    writer = records.writeStream.format("noop").option("checkpointLocation", str(checkpoint))
    query, ends = writer.trigger(availableNow=True).start(), []
    while query.isActive or (checkpoint / "commits" / str(len(ends))).exists():
        if (checkpoint / "commits" / str(len(ends))).exists():
            ends.append(read_clocks())
        time.sleep(0.02)
    query.awaitTermination()
    written = sum(path.stat().st_size for path in checkpoint.glob(f"state/*/*/{len(ends)}.delta"))
    return np.median(np.diff(ends[WARM_UP - 1 :], axis=0), axis=0), written


def measure_batch(result):
    """The wall and CPU seconds that the second of two runs takes."""
    for _ in range(2):
        start = read_clocks()
        result.write.format("noop").mode("overwrite").save()
    return read_clocks() - start


def format_rates(seconds, events):
    wall, cpu = seconds
    return f"{events / wall:,.0f}", duration(cpu / events)


def measure_state_size(model, table, directory):
    path = directory / f"{model}.state"
    stream.replay(table, model, key="key", fields="n", state=path)
    return path.stat().st_size / table["key"].n_unique()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=100_000)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in each micro-batch")
    parser.add_argument("--batches", type=int, default=WARM_UP + 3)
    parser.add_argument("--models", nargs="+", default=["normal", "auto"])
    parser.add_argument("--master", default="local[2]")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_files(
            directory / "events", generate_tables(args.keys, args.rows, args.batches), row_group_size=50_000
        )
        # This also leaves the compiled scans where the executors find them.
        table = next(generate_tables(1000, 200_000, 1))
        sizes = {model: measure_state_size(model, table, directory) for model in args.models}
        with start_session(
            directory / "spark", args.master, java="", **{"spark.driver.memory": "6g"}
        ) as spark:
            source = read_files(spark, directory / "events")
            warmup_records = stream.spark.replay(source, args.models[0], hash_buckets=HASH_BUCKETS, **COLUMNS)
            for index, records in enumerate((pass_through(source), warmup_records)):
                measure_stream(records, directory / f"warmup {index}")
            header("Stream", *RATES, "Of pass-through", "State a key", "Written a micro-batch")
            baseline, _ = measure_stream(pass_through(source), directory / "pass-through")
            row("pass-through", *format_rates(baseline, args.rows), "100%", "", "")
            jobs = [(model, fields) for model in args.models for fields in ("default", "key,n,alert")]
            for model, fields in jobs:
                records = stream.spark.replay(
                    source, model, hash_buckets=HASH_BUCKETS, fields=fields, **COLUMNS
                )
                seconds, written = measure_stream(records, directory / f"{model} {len(fields)}")
                cells = (
                    f"{baseline[0] / seconds[0]:.0%}",
                    f"{sizes[model]:,.0f} B",
                    f"{written / 1e6:,.1f} MB",
                )
                row(f"{model}, fields {fields}", *format_rates(seconds, args.rows), *cells)

            events, total = spark.read.parquet(str(directory / "events")), args.rows * args.batches
            header("Batch, normal", *RATES)
            for label, result in {
                "replay": stream.spark.replay(events, "normal", **COLUMNS),
                "posteriors": stream.spark.posteriors(events, "normal", key="key"),
                "posteriors, one key": stream.spark.posteriors(events, "normal"),
            }.items():
                row(label, *format_rates(measure_batch(result), total))


if __name__ == "__main__":
    main()
