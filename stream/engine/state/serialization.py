"""The saved form of a keyed store: a line with the format version, a MessagePack body, and a SHA-256 of both.

The body holds the schema of every vector in it. Loading maps the saved elements onto today's by block name.
"""

import hashlib
import re
from collections.abc import Callable
from math import isnan
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream.core.errors import StateError
from stream.core.event import COVARIATE_NAMES, Event, Key
from stream.core.schema import MISSING, StateSchema
from stream.engine.bucket_grid import BucketGrid
from stream.engine.processor import (
    FIRING_RULES,
    GLOBAL_COUNTERS_SCHEMA,
    KEY_ACTIVITY_SCHEMA,
    LAST_SEEN_TIME,
    WATERMARK,
    create_global_counters,
)
from stream.engine.state import migrations
from stream.engine.state.clock_repair import derive_timeline
from stream.engine.state.key_labels import KeyLabels
from stream.engine.state.key_table import CounterBaseline, KeyTable, OpenBucket
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.state.saved_state import SavedKeyTable, SavedState
from stream.engine.state.timeline import Timeline

FORMAT_VERSION = 2
_HEADER_PATTERN = re.compile(rb"bayes-stream state (\d{1,6})\n")
_DIGEST_SIZE = 32

type Vector = NDArray[Any]


def serialize_state(store: KeyedStateStore, metadata: dict[str, Any] | None = None) -> bytes:
    """The store's whole state, with `metadata`."""
    has_provisional = bool(store.timeline.provisional_events)
    saved = SavedState(
        version=FORMAT_VERSION,
        model=store.bound_model.options,
        dimensions=store.dimensions,
        counter=store.settings.counter,
        bucket=store.settings.bucket,
        aggregate=store.settings.aggregate.name,
        bucket_timezone=store.bucket_grid.timezone,
        rules=[rule.text for rule in store.settings.rules],
        schemas={
            "state": store.processor.state_schema.encode(),
            "activity": KEY_ACTIVITY_SCHEMA.encode(),
            "global_counters": GLOBAL_COUNTERS_SCHEMA.encode(),
        },
        global_counters=store.global_counters.tolist(),
        table=_encode_table(store, store.export_keys()),
        timeline=store.timeline,
        checkpoint=_encode_table(store, store.checkpoint) if store.checkpoint and has_provisional else None,
        metadata=metadata or {},
        labels=store.labels.encoded,
    )
    data = bytearray(b"bayes-stream state %d\n" % FORMAT_VERSION)
    msgspec.msgpack.Encoder().encode_into(saved, data, -1)
    data += hashlib.sha256(data).digest()
    return data  # type: ignore[return-value]


def _encode_table(store: KeyedStateStore, table: KeyTable) -> SavedKeyTable:
    model, values, objects = store.bound_model, table.values, []
    if not model.traits.has_numeric_state:
        objects = [
            (index, model.encode(x)) for index, x in enumerate(values) if not isinstance(x, float | int)
        ]
        values = values.copy()
        values[[index for index, _ in objects]] = 0.0
    return SavedKeyTable(
        table.keys,
        values.astype("<f8", copy=False).data,
        (table.sizes if model.has_variable_size else table.sizes[:0]).astype("<i8").data,
        objects,
        table.activity.astype("<f8").data,
        table.counter_baselines,
        table.open_buckets,
    )


def parse_state(data: bytes) -> SavedState:
    """Verify and decode a saved state of any version. This does not need its model."""
    header = _HEADER_PATTERN.match(data)
    if header is None:
        raise StateError("the file is not a bayes-stream state")
    version, view = int(header[1]), memoryview(data)
    if version > FORMAT_VERSION:
        raise StateError(
            f"the state has format version {version}, and this release reads up to {FORMAT_VERSION}; upgrade"
        )
    if hashlib.sha256(view[:-_DIGEST_SIZE]).digest() != data[-_DIGEST_SIZE:]:
        raise StateError("the state is damaged: its checksum does not match")
    body = view[header.end() : -_DIGEST_SIZE]
    try:
        return (
            migrations.decode_v1_body(body) if version == 1 else msgspec.msgpack.decode(body, type=SavedState)
        )
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise StateError(f"the state is damaged: {error}") from None


def restore_state(store: KeyedStateStore, data: bytes) -> dict[str, Any]:
    """Replace the store's contents with a saved state, and return its metadata."""
    saved = parse_state(data)
    value_size, feature_count = saved.dimensions
    if saved.table.keys and 0 <= min(saved.dimensions) <= max(saved.dimensions) <= len(data):
        store.bind_dimensions(Event(np.zeros(value_size), features=np.zeros(feature_count)))
    _require_same_options(store, saved)
    try:
        decoder = _StateDecoder(store, saved)
        table = decoder.decode_table(saved.table)
        checkpoint = decoder.decode_table(saved.checkpoint) if saved.checkpoint else None
    except StateError:
        raise
    except (ValueError, IndexError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise StateError(f"the state is damaged: {error}") from None
    store.replace_contents(table, decoder.global_counters)
    store.labels = KeyLabels(saved.labels)
    store.timeline, store.checkpoint = saved.timeline, checkpoint
    if not store.uses_event_time:
        store.timeline = Timeline()
    elif saved.version == 1:
        derive_timeline(store)
    return saved.metadata


def _require_same_options(store: KeyedStateStore, saved: SavedState) -> None:
    options = msgspec.msgpack.decode(msgspec.msgpack.encode(store.bound_model.options))
    # The default of a covariate does not affect what was learnt.
    names = (saved.model.keys() | options.keys()) - set(COVARIATE_NAMES) if saved.table.keys else {"model"}
    if any(saved.model.get(name) != options.get(name) for name in names):
        raise StateError(
            f"the state is of another model: {_format_options(saved.model)}, not {_format_options(options)}"
        )
    is_empty = not (saved.table.keys or saved.table.counter_baselines or saved.table.open_buckets)
    if saved.bucket != store.settings.bucket or (saved.counter != store.settings.counter and not is_empty):
        bucket = f"{saved.bucket:g}s" if saved.bucket else None
        raise StateError(f"the state was saved with other options: counter={saved.counter}, bucket={bucket}")
    if saved.aggregate != store.settings.aggregate.name:
        raise StateError(f"the state was saved with other options: aggregate={saved.aggregate[:20]}")


def _format_options(options: dict[str, Any]) -> str:
    return " ".join(f"{name}={value!r}" for name, value in options.items())[:300]


class _StateDecoder:
    """Converts the arrays of one saved state to the store's layouts."""

    def __init__(self, store: KeyedStateStore, saved: SavedState) -> None:
        self._store, self._saved = store, saved
        self.global_counters = create_global_counters()
        counters_schema = StateSchema.decode(saved.schemas["global_counters"])
        _copy_mapped(
            np.array(saved.global_counters).reshape(counters_schema.size),
            GLOBAL_COUNTERS_SCHEMA.map_indices(counters_schema),
            self.global_counters,
        )

    def decode_table(self, table: SavedKeyTable) -> KeyTable:
        model, key_count = self._store.bound_model, len(table.keys)
        if self._saved.version == 1:
            schema = migrations.get_v1_state_schema(model)
        else:
            schema = StateSchema.decode(self._saved.schemas["state"])
        values = np.frombuffer(table.values, "<f8").astype(self._store.values.dtype)
        sizes = np.frombuffer(table.sizes, "<i8") if len(table.sizes) else np.full(key_count, schema.size)
        if not len(set(table.keys)) == len(sizes) == key_count or sizes.sum() != len(values):
            raise ValueError(
                f"expected {sizes.sum()} values for {key_count} distinct keys, got {len(values)}"
            )
        for index, encoded in table.objects:
            values[index] = model.decode(encoded)
        has_same_layout = schema.list_blocks() == self._store.processor.state_schema.list_blocks()
        if key_count and (self._saved.version == 1 or not has_same_layout):
            vectors = list(map(self._make_converter(schema), np.split(values, np.cumsum(sizes)[:-1])))
            values, sizes = np.concatenate(vectors), np.array(list(map(len, vectors)))
        slot_size = self._store.slot_size
        if (sizes < slot_size if model.has_variable_size else sizes != slot_size).any():
            raise ValueError(f"expected state vectors of {slot_size} values, got {sizes.min()}")
        activity = self._decode_activity(table)
        return KeyTable(
            table.keys,
            values,
            sizes.astype(np.int64),
            activity,
            self._decode_baselines(table),
            self._decode_buckets(table),
        )

    def _decode_baselines(self, table: SavedKeyTable) -> dict[Key, CounterBaseline]:
        """In order of last use, which is not maintained without `expire`."""
        for baseline in table.counter_baselines.values():
            if isnan(baseline.last_seen_time):
                baseline.last_seen_time = float(self.global_counters[WATERMARK])
        return dict(sorted(table.counter_baselines.items(), key=lambda item: item[1].last_seen_time))

    def _decode_buckets(self, table: SavedKeyTable) -> dict[Key, OpenBucket]:
        """If the time zone has changed, an open bucket continues as the one that contains its midpoint."""
        grid = self._store.bucket_grid
        if table.open_buckets and self._saved.bucket_timezone != grid.timezone:
            saved_grid = BucketGrid(grid.length, self._saved.bucket_timezone)
            for bucket in table.open_buckets.values():
                bucket.index = float(
                    grid.get_indices(saved_grid.get_start_times(bucket.index) + grid.length / 2)
                )
        return table.open_buckets

    def _make_converter(self, saved_schema: StateSchema) -> Callable[[Vector], Vector]:
        """A function from a saved state vector to today's. A block that is new starts as zeros."""
        processor, is_v1 = self._store.processor, self._saved.version == 1
        slices, saved_slices = processor.state_schema.get_slices(), saved_schema.get_slices()
        prefix_indices = processor.state_schema.map_indices(saved_schema)[: processor.model_offset]
        saved_model_schema: Any = saved_schema.blocks["model"]
        saved_policy_schema: Any = saved_schema.blocks["alert_policy"]
        convert_model = processor.model.migrate_v1_state if is_v1 else self._map_model(saved_model_schema)
        policy_slices = saved_policy_schema.get_slices()

        def convert(saved_vector: Vector) -> Vector:
            prefix = np.full(processor.model_offset, 0.0, saved_vector.dtype)
            _copy_mapped(saved_vector, prefix_indices, prefix)
            if is_v1 and hasattr(processor.policy, "migrate_v1_state"):
                saved_policy = saved_vector[saved_slices["alert_policy"]]
                blocks = {name: saved_policy[elements] for name, elements in policy_slices.items()}
                processor.policy.migrate_v1_state(blocks, prefix[slices["alert_policy"]])
            return np.concatenate([prefix, convert_model(saved_vector[saved_slices["model"].start :])])

        return convert

    def _map_model(self, saved_schema: StateSchema) -> Callable[[Vector], Vector]:
        """A model needs exactly the blocks that were saved. They may be reordered if their offsets are fixed."""
        model = self._store.bound_model
        blocks, saved_blocks = model.state_schema.list_blocks(), saved_schema.list_blocks()
        if blocks == saved_blocks:
            return lambda vector: vector
        if sorted(blocks) != sorted(saved_blocks) or model.has_variable_size:
            raise StateError(
                f"the state has the blocks {', '.join(saved_blocks)[:500]}, "
                f"but the model now has {', '.join(blocks)[:500]}"
            )
        indices = model.state_schema.map_indices(saved_schema)
        return lambda vector: vector[indices]

    def _decode_activity(self, table: SavedKeyTable) -> NDArray[np.float64]:
        """Keys whose activity was not tracked count as last seen at the watermark."""
        store, key_count = self._store, len(table.keys)
        activity = np.zeros((key_count if store.tracks_activity else 0, KEY_ACTIVITY_SCHEMA.size))
        activity[:, LAST_SEEN_TIME] = self.global_counters[WATERMARK]
        if len(table.activity) and store.tracks_activity:
            schema = StateSchema.decode(self._saved.schemas["activity"])
            saved_activity = np.frombuffer(table.activity, "<f8").reshape(key_count, schema.size)
            _copy_mapped(saved_activity, KEY_ACTIVITY_SCHEMA.map_indices(schema), activity)
        # A rule is identified by its text, so it keeps firing when other rules are added, removed or reordered.
        saved_bitmasks = activity[:, FIRING_RULES].astype(np.int64)
        activity[:, FIRING_RULES] = sum(
            (saved_bitmasks >> self._saved.rules.index(rule.text) & 1) << index
            for index, rule in enumerate(store.settings.rules)
            if rule.text in self._saved.rules
        )
        return activity.ravel()


def _copy_mapped(source: Vector, indices: NDArray[np.intp], target: Vector) -> None:
    """Copy along the last axis by a result of `map_indices`. Elements that `source` lacks are left as they are."""
    is_present = indices != MISSING
    target[..., is_present] = source[..., indices[is_present]]
