"""The records of a streaming DataFrame, with the state in Spark's checkpoints.

Keys are grouped into hash buckets, each with one serialized engine state. Spark's stateful operator supports only
pandas, which is slow and loses types, so events and records cross it as Arrow IPC payloads in a binary column.
"""

import io
import json
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout

from stream.core.errors import StateError
from stream.spark.arrow import Batches, Tables, batch_by_weight, map_batches, map_tables, to_arrow_batches
from stream.spark.plan import ExecutionPlan, PartitionProcessor
from stream.spark.reader import HASH

BUCKET, PAYLOAD = "bucket", "payload"
PAYLOAD_SCHEMA = pl.Schema({BUCKET: pl.Int32, PAYLOAD: pl.Binary})
STATE_SCHEMA = "made_with STRING, population BINARY"
"""These column names are stored in checkpoints."""

SPLIT_BYTES = 64 << 20

BYTES_PER_PADDING_ROW = 1024
"""Output for each empty row of padding, which keeps its cost small whatever Spark's batch size."""

SENTINEL_BUCKET = -1
"""A bucket that holds no keys and is in every micro-batch. Without it, changed options would pass unnoticed
whenever a micro-batch met only buckets that have no state yet."""


def replay_stream(frame: DataFrame, plan: ExecutionPlan, hash_buckets: int) -> DataFrame:
    schema = plan.get_record_schema()
    batch_rows = int(str(frame.sparkSession.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch")))
    payloads = (
        map_tables(frame, partial(encode_payloads, plan, hash_buckets), PAYLOAD_SCHEMA)
        .groupBy(BUCKET)
        .applyInPandasWithState(
            HashBucketProcessor(plan, hash_buckets, batch_rows).process_bucket,
            f"{PAYLOAD} BINARY",
            STATE_SCHEMA,
            "append",
            GroupStateTimeout.NoTimeout,
        )
    )
    return map_batches(payloads, _decode_payloads, schema)


def encode_payloads(plan: ExecutionPlan, hash_buckets: int, tables: Tables) -> Tables:
    # A payload has a fixed cost, so with thousands of buckets it pays to partition many events at once.
    for event_tables in batch_by_weight(
        plan.read_events(tables), lambda events: events.estimated_size() / SPLIT_BYTES
    ):
        partitions = (
            pl.concat(event_tables).with_columns(pl.col(HASH) % hash_buckets).partition_by(HASH, as_dict=True)
        )
        buckets = [SENTINEL_BUCKET, *(bucket for (bucket,) in partitions)]
        payloads = [None, *(part.write_ipc_stream(None).getvalue() for part in partitions.values())]
        yield pl.DataFrame({BUCKET: buckets, PAYLOAD: payloads}, PAYLOAD_SCHEMA)


class HashBucketProcessor:
    """Processes one task's hash buckets in sequence."""

    def __init__(self, plan: ExecutionPlan, hash_buckets: int, batch_rows: int) -> None:
        self._plan, self._batch_rows = plan, batch_rows
        self._buffered_bytes = 0
        options = PartitionProcessor(plan).engine.model.options
        fixed_options: dict[str, object] = {
            "hash_buckets": hash_buckets,
            "counter": plan.settings.counter,
            "bucket": plan.settings.bucket,
        }
        if (aggregate := plan.settings.aggregate.name) != "sum":  # a version 1 checkpoint has no such entry
            fixed_options["aggregate"] = aggregate
        self._options_json = json.dumps(options | fixed_options)

    @cached_property
    def _reusable_processor(self) -> PartitionProcessor:
        """Restoring a state into it avoids preparing a row loop for each bucket."""
        return PartitionProcessor(self._plan, resumable=True)

    def process_bucket(
        self, group: Any, chunks: Iterable[pd.DataFrame], state: GroupState
    ) -> Iterator[pd.DataFrame]:
        payloads = [payload for chunk in chunks for payload in chunk[PAYLOAD]]
        options_json, serialized_state = state.get if state.exists else (self._options_json, None)
        _check_options_match(json.loads(options_json), json.loads(self._options_json))
        if group[0] != SENTINEL_BUCKET:
            if serialized_state:
                processor = self._reusable_processor
                processor.engine.restore(serialized_state)
            else:
                processor = PartitionProcessor(self._plan, resumable=True)
            events = pl.concat(map(pl.read_ipc_stream, payloads)).sort(self._plan.reader.sort_columns)
            for records in map(processor.pipeline.select_output, processor.process_events(events)):
                rows: list[bytes | None] = []
                for payload in map(_encode_batch, to_arrow_batches(records)):
                    rows += [payload, *self._make_padding(len(payload))]
                yield pd.DataFrame({PAYLOAD: rows})
            serialized_state = bytes(processor.engine.serialize())
            if padding := self._make_padding(len(serialized_state)):
                yield pd.DataFrame({PAYLOAD: padding})
        state.update((options_json, serialized_state))

    def _make_padding(self, size: int) -> list[None]:
        """PySpark holds output and states back until it has a batch's worth of rows, whatever their size.

        Empty rows make it send them, so that a task's memory does not grow with its number of buckets. They also
        end the batch that Java gathers for the next step, which keeps its buffers small enough to be reused.
        """
        self._buffered_bytes += size
        if self._buffered_bytes < BYTES_PER_PADDING_ROW * self._batch_rows:
            return []
        self._buffered_bytes = 0
        return [None] * (self._batch_rows + 1)


def _check_options_match(old: dict[str, Any], new: dict[str, Any]) -> None:
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    if changed:
        name = changed[0]
        raise StateError(
            f"the checkpoint was made with {name}={old.get(name)!r}, not {new.get(name)!r}; "
            "restore the previous options, or use a new checkpointLocation"
        )


def _encode_batch(batch: pa.RecordBatch) -> bytes:
    payload = io.BytesIO()
    with pa.ipc.new_stream(payload, batch.schema) as writer:
        writer.write(batch)
    return payload.getvalue()


def _decode_payloads(batches: Batches) -> Batches:
    for batch in batches:
        for row in np.flatnonzero(batch[PAYLOAD].is_valid()):
            yield from pa.ipc.open_stream(batch[PAYLOAD][row].as_buffer())
