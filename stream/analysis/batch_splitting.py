"""Splitting batches so that a key's state can be read after chosen numbers of its events."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.event import Key
from stream.io.readers import EventBatch


def split_into_stages(
    batches: Iterable[EventBatch], get_stage: Callable[[NDArray[np.int64]], NDArray[Any]]
) -> Iterator[tuple[EventBatch, list[Key]]]:
    """Yield parts of the batches, each with the keys whose stage it completes. Each key's rows stay in order.

    `get_stage` gives the stage of a row from the number of its key's rows before it.
    """
    row_counts: dict[Key, int] = {}
    for batch in batches:
        events = batch.events
        if events.is_empty():
            yield batch, []
            continue
        keys = get_key_column(events).to_frame("key")
        sizes = dict(keys.group_by("key").len().iter_rows())
        previous_counts = {key: row_counts.get(key, 0) for key in sizes}
        row_counts.update({key: previous_counts[key] + size for key, size in sizes.items()})
        start = pl.col("key").replace_strict(
            list(previous_counts), list(previous_counts.values()), return_dtype=pl.Int64
        )
        row_indexes = keys.select(pl.int_range(pl.len()).over("key") + start).to_series().to_numpy()
        stages = get_stage(row_indexes)
        ends_stage, lines = get_stage(row_indexes + 1) != stages, np.asarray(batch.lines)
        order = np.argsort(stages, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(stages[order])) + 1):
            stage_batch = dataclasses.replace(batch, events=events[rows], lines=lines[rows])
            yield stage_batch, keys["key"].gather(rows[ends_stage[rows]]).to_list()
            batch = dataclasses.replace(batch, bad_rows=[], missing_lines=range(0))  # reported once


def get_key_column(events: pl.DataFrame) -> pl.Series:
    if "key" in events.columns:
        return events["key"].cast(pl.String)
    return pl.repeat(None, events.height, dtype=pl.String, eager=True)
