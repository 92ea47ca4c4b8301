"""The records of a batch DataFrame.

Spark sorts each partition by key and order, spilling to disk as needed. Python holds one chunk of events and the
states of that chunk's keys, whatever the size of the partition or of its hottest key.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from stream.engine.time_columns import to_seconds_array
from stream.engine.watermark import get_present_time
from stream.io.replay import collect_last_records
from stream.spark.arrow import Tables, map_tables
from stream.spark.plan import ExecutionPlan, PartitionProcessor, select_event_columns
from stream.spark.reader import HASH
from stream.spark.tally import RowErrorHandler


def replay_batch(frame: DataFrame, plan: ExecutionPlan) -> DataFrame:
    schema = plan.get_record_schema()
    end_time = None
    if plan.settings.bucket:
        end_time = _find_end_time(frame, plan)
    elif plan.final and plan.reader.columns.time and PartitionProcessor(plan).engine.ages_idle_keys:
        end_time = _find_present_time(frame, plan)
    return map_tables(_sort_events(frame, plan), partial(_process_partition, plan, end_time), schema)


def _sort_events(frame: DataFrame, plan: ExecutionPlan) -> DataFrame:
    events = map_tables(frame, plan.read_events, plan.reader.schema)
    return events.repartition(HASH).sortWithinPartitions(HASH, *plan.reader.sort_columns)


def _process_partition(plan: ExecutionPlan, end_time: float | None, tables: Tables) -> Tables:
    for run in group_by_key_boundary(map(plan.reader.cast_events, tables)):
        processor = PartitionProcessor(plan)
        records = _process_key_group(processor, run, end_time)
        if plan.final:
            records = map(processor.engine.refresh_records, collect_last_records(records))
        yield from map(processor.pipeline.select_output, records)


def _process_key_group(processor: PartitionProcessor, run: Tables, end_time: float | None) -> Tables:
    for events in run:
        yield from processor.process_events(events)
    if end_time is not None and processor.engine.settings.bucket:
        processor.engine.end_time = end_time
        yield processor.pipeline.finish()
    elif end_time is not None:
        processor.engine.tick(end_time)


def group_by_key_boundary(tables: Tables) -> Iterator[Tables]:
    """Split tables that are sorted by hash into short runs, such that no key spans two runs."""

    def number_runs() -> Iterator[tuple[int, pl.DataFrame]]:
        run, open_hash = 0, None
        for table in tables:
            last_hash = table[HASH][-1]
            if complete_row_count := table[HASH].search_sorted(last_hash, side="left"):
                yield run, table[:complete_row_count]
            run, open_hash = run + (last_hash != open_hash), last_hash
            yield run, table[complete_row_count:]

    return (map(itemgetter(1), run) for _, run in groupby(number_runs(), key=itemgetter(0)))


def _find_present_time(frame: DataFrame, plan: ExecutionPlan) -> float | None:
    """The time as of which final records describe idle keys, or None if there are no events."""

    def find_latest_times(tables: Tables) -> Tables:
        for events in plan.read_events(tables):
            yield pl.DataFrame({"time": to_seconds_array(events["time"].top_k(2))})

    plan = replace(plan, row_error_handler=RowErrorHandler(skip_bad=True))  # the main pass reports bad rows
    times = map_tables(frame, find_latest_times, pl.Schema({"time": pl.Float64}))
    latest = [row["time"] for row in times.orderBy("time", ascending=False).take(2)]
    return get_present_time(latest[-1], latest[0]) if latest else None


def _find_end_time(frame: DataFrame, plan: ExecutionPlan) -> float | None:
    """A time in the latest bucket over all keys, or None if there are no events."""
    # The main pass reports bad rows.
    plan = replace(plan, row_error_handler=RowErrorHandler(skip_bad=True))
    times = map_tables(
        _sort_events(frame, plan), partial(_find_partition_end_times, plan), pl.Schema({"time": pl.Float64})
    )
    latest = times.agg(sql.max("time")).collect()[0][0]
    return None if latest is None else float(latest)


def _find_partition_end_times(plan: ExecutionPlan, tables: Tables) -> Tables:
    for run in group_by_key_boundary(map(plan.reader.cast_events, tables)):
        engine = PartitionProcessor(plan).engine
        end_time = engine.find_end_time(map(select_event_columns, run))
        yield pl.DataFrame({"time": [end_time]}).filter(pl.col("time").is_finite())
