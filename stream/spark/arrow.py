"""Conversion between Polars tables and the Arrow batches that Spark exchanges with Python."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

CHUNK_ROWS = 100_000
"""Rows converted or processed per step. Spark's own batches are too small to be efficient."""

CHUNK_BYTES = 32 << 20

OUTPUT_BATCH_BYTES = 1 << 20
"""Target size of a batch sent to Spark. Larger buffers are re-mapped on every copy, in Java and in Python."""

type Tables = Iterator[pl.DataFrame]
type Batches = Iterable[pa.RecordBatch]


def map_tables(frame: DataFrame, transform: Callable[[Tables], Tables], schema: pl.Schema) -> DataFrame:
    """Apply `transform` to each partition, as an iterator of tables. Its output tables must have `schema`."""
    return map_batches(
        frame,
        lambda batches: chain.from_iterable(map(to_arrow_batches, transform(_coalesce_batches(batches)))),
        schema,
    )


def map_batches(frame: DataFrame, transform: Callable[[Batches], Batches], schema: pl.Schema) -> DataFrame:
    spark_schema = from_arrow_schema(_to_arrow(pl.DataFrame(schema=schema)).schema, prefer_timestamp_ntz=True)
    arrow_schema = to_arrow_schema(spark_schema, timezone="UTC")
    return frame.mapInArrow(
        lambda batches: (batch.cast(arrow_schema) for batch in transform(batches)), spark_schema
    )


def to_arrow_batches(table: pl.DataFrame) -> Batches:
    arrow = _to_arrow(table)
    yield from arrow.to_batches(max(len(arrow) * OUTPUT_BATCH_BYTES // max(arrow.nbytes, 1), 1))


def to_polars_schema(schema: StructType) -> pl.Schema:
    return pl.DataFrame(to_arrow_schema(schema, timezone="UTC").empty_table()).schema


def _to_arrow(table: pl.DataFrame) -> pa.Table:
    return table.to_arrow(compat_level=pl.CompatLevel.oldest())


def _coalesce_batches(batches: Batches) -> Tables:
    for group in batch_by_weight(
        batches, lambda batch: max(len(batch) / CHUNK_ROWS, batch.nbytes / CHUNK_BYTES)
    ):
        if (table := pl.DataFrame(pa.Table.from_batches(group))).height:
            yield table.rechunk()


def batch_by_weight[Item](items: Iterable[Item], get_weight: Callable[[Item], float]) -> Iterator[list[Item]]:
    """Group `items` into lists, each of which ends once its weights sum to at least 1."""
    group, total_weight = [], 0.0
    for item in items:
        group.append(item)
        if (total_weight := total_weight + get_weight(item)) >= 1.0:
            yield group
            group, total_weight = [], 0.0
    if group:
        yield group
