"""Final posteriors of exact models. Each partition is summarized locally, and only summaries are shuffled."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import batched, groupby
from operator import itemgetter
from typing import Any

import msgspec
import polars as pl
from pyspark.sql import DataFrame

from stream.core import frozen
from stream.core.event import Key
from stream.core.model import InPlaceModel, allocate_state
from stream.engine.engine import Engine
from stream.spark.arrow import Tables, map_tables
from stream.spark.plan import ExecutionPlan, PartitionProcessor
from stream.spark.reader import POSITION

SUMMARY_SCHEMA = pl.Schema({"key": pl.String, POSITION: pl.Int64, "n": pl.Int64, "summary": pl.Binary})

MAX_STATE_SIZE = 4_000_000
"""A task whose state exceeds this many floats emits its summaries and resets its engine."""

KEYS_PER_BATCH = 10_000


def compute_posteriors(frame: DataFrame, plan: ExecutionPlan) -> DataFrame:
    schema = plan.get_record_schema()
    counting_plan = replace(plan, settings=frozen.replace(plan.settings, fields=("n",)))
    summaries = map_tables(frame, partial(summarize_partition, counting_plan), SUMMARY_SCHEMA)
    # Floating-point sums depend on their order, so the summaries are sorted to make it deterministic.
    return map_tables(
        summaries.repartition("key").sortWithinPartitions("key", POSITION),
        partial(merge_partition, plan),
        schema,
    )


def summarize_partition(plan: ExecutionPlan, tables: Tables) -> Tables:
    processor, position = PartitionProcessor(plan), 0
    for events in plan.read_events(tables):
        position = events[POSITION][0]
        for _ in processor.process_events(events):
            pass
        if processor.engine.allocated_value_count > MAX_STATE_SIZE:
            yield _export_summaries(processor.engine, position)
            processor = PartitionProcessor(plan)
    yield _export_summaries(processor.engine, position)


def _export_summaries(engine: Engine, position: int) -> pl.DataFrame:
    rows = [
        (
            key,
            position,
            engine.get_event_count(key),
            _encode_state(engine.model, engine.get_model_vector(key)),
        )
        for key in engine.keys
    ]
    return pl.DataFrame(rows, schema=SUMMARY_SCHEMA, orient="row")


def _encode_state(model: InPlaceModel, vector: Any) -> bytes:
    return msgspec.msgpack.encode(
        [float(value) if isinstance(value, float | int) else [model.encode(value)] for value in vector]
    )


def _decode_state(family: Any, data: bytes) -> Any:
    values = msgspec.msgpack.decode(data)
    vector = allocate_state(len(values), family.traits.has_numeric_state)
    for index, value in enumerate(values):
        vector[index] = value if isinstance(value, float) else family.decode(value[0])
    return family.read_summary(vector)


def merge_partition(plan: ExecutionPlan, tables: Tables) -> Tables:
    processor = PartitionProcessor(plan)
    engine = processor.engine
    engine.process_batch(plan.make_empty_events())  # fixes the model's dimension
    for merged in batched(_merge_by_key(engine.updater, tables), KEYS_PER_BATCH, strict=False):
        for key, event_count, state in merged:
            engine.set_state(key, state, event_count)
        keys = list(engine.keys)
        yield processor.pipeline.select_output(engine.describe_keys(keys))
        engine.delete_keys(keys)


def _merge_by_key(family: Any, tables: Tables) -> Iterator[tuple[Key, int, Any]]:
    """Each key with its number of events and its state, from summaries that are sorted by key."""
    for key, rows in groupby((row for table in tables for row in table.iter_rows()), key=itemgetter(0)):
        event_count, state = 0, family.initial()
        for _, _, count, summary in rows:
            event_count, state = event_count + count, family.merge(state, _decode_state(family, summary))
        yield key, event_count, state
