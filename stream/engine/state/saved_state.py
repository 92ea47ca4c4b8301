"""The body of a saved state. The field names are MessagePack keys, and so part of the format."""

from typing import Any

import msgspec

from stream.core.event import Key
from stream.engine.state.key_table import CounterBaseline, OpenBucket
from stream.engine.state.timeline import Timeline


class SavedKeyTable(msgspec.Struct):
    """A `KeyTable`. Arrays are little-endian, and hold the keys' parts consecutively in the order of `keys`."""

    keys: list[Key]
    values: memoryview
    """The state vectors, as float64."""

    sizes: memoryview
    """The length of each state vector, as int64. It is empty if the model's state has a fixed size."""

    objects: list[tuple[int, Any]]
    """The index and the encoding of each element of `values` that is a Python object."""

    activity: memoryview
    """Each key's activity, as float64. It is empty if activity was not tracked."""

    counter_baselines: dict[Key, CounterBaseline]
    open_buckets: dict[Key, OpenBucket]


class SavedState(msgspec.Struct):
    version: int
    """The format version in which the models' vectors were written."""

    model: dict[str, Any]
    dimensions: tuple[int, int]
    counter: bool
    bucket: float
    aggregate: str
    bucket_timezone: str
    rules: list[str]
    schemas: dict[str, Any]
    """The encoded `StateSchema` of `state`, `activity` and `global_counters`."""

    global_counters: list[float]
    table: SavedKeyTable
    timeline: Timeline
    checkpoint: SavedKeyTable | None
    metadata: dict[str, Any]
    """What the caller saves atomically with the state, such as its position in a source."""

    labels: dict[Key, str] = {}
    """The encoded labels of each key that has any."""
