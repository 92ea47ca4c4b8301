"""The state of every key under one model."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from copy import copy, deepcopy
from itertools import repeat
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.core.errors import UsageError
from stream.core.event import Event, Key
from stream.core.frozen import StateVector
from stream.core.model import InPlaceModel
from stream.core.model_state import ModelState
from stream.core.rejection import Rejection, RejectionCode
from stream.core.sequential import SequentialModel
from stream.core.values import format_value
from stream.engine.alerts.mutes import MuteSchedule
from stream.engine.alerts.policy import create_policy
from stream.engine.alerts.rule_sets import EmptyRuleSet, create_rule_set
from stream.engine.bucket_grid import BucketGrid
from stream.engine.options import Settings
from stream.engine.processor import (
    INPUT_WATERMARK,
    KEY_ACTIVITY_SIZE,
    KEY_EVENT_COUNT,
    KEY_HEADER_SIZE,
    KEY_LATEST_TIME,
    KEY_LIMIT_REJECTION_COUNT,
    PREVIOUS_TIME,
    WATERMARK,
    EventProcessor,
    create_global_counters,
)
from stream.engine.state.arena import StateArena, get_element_indices
from stream.engine.state.key_labels import KeyLabels
from stream.engine.state.key_table import CounterBaseline, KeyTable, OpenBucket
from stream.engine.state.timeline import Timeline
from stream.engine.updater_adapter import UpdaterAdapter, to_in_place_model
from stream.engine.watermark import get_max_step, get_present_time

NO_SLOT = -1


class KeyedStateStore:
    """Maps keys to slots, and holds each slot's state vector. It is not thread-safe."""

    def __init__(self, model: object, settings: Settings) -> None:
        self.declared_model = to_in_place_model(model)
        self.settings = settings
        self.tracks_activity = bool(settings.rules) or settings.tracks_idleness
        self.slots: dict[Key, int] = {}
        self.free_slots: list[int] = []
        self.buffer_version = 0
        """Incremented whenever an array is replaced or resized, which invalidates pointers into it."""

        self.global_counters = create_global_counters()
        self.activity_version = 0
        """Incremented whenever a last-seen time decreases, which invalidates an `IdleKeyIndex`."""

        self.counter_baselines = OrderedDict[Key, CounterBaseline]()
        self.open_buckets: dict[Key, OpenBucket] = {}
        self.timeline = Timeline()
        self.labels = KeyLabels()
        self.checkpoint: KeyTable | None = None
        """The data that a rollback of the timeline's last provisional event restores."""

        self.dimensions = (0, 0)
        """The sizes of the value and of the features that fixed the model's dimension."""

        traits = self.declared_model.traits
        if settings.needs_posterior_tails and (
            traits.takes in ("vector", "label")
            or ("features" in traits.covariates and traits.has_numeric_state)
        ):
            raise UsageError(f"rules and threshold need one main parameter; {self.model_name} has several")
        if (settings.counter or settings.bucket) and traits.takes != "number":
            hint = "; for a share of events, use binomial" * (traits.takes == "flag")
            raise UsageError(f"counter and bucket make counts, which {self.model_name} does not take{hint}")
        self.timezone = settings.timezone or traits.timezone
        self.bucket_grid = BucketGrid(settings.bucket or inf, self.timezone if settings.bucket else "UTC")
        self.mutes = MuteSchedule.parse(settings.mute, self.timezone)
        self._bind_model(self.declared_model)

    @property
    def model_name(self) -> str:
        return str(self.declared_model.options["model"])

    @property
    def uses_event_time(self) -> bool:
        """Whether a wrong timestamp would change the results for other events."""
        settings, needs_time = self.settings, self.declared_model.traits.needs_time
        return needs_time or settings.needs_time or settings.counter or self.model_name == "auto"

    @property
    def counts_rows_as_trials(self) -> bool:
        """Whether, under `bucket`, an event without trials is one trial."""
        return "trials" in self.declared_model.traits.covariates

    @property
    def default_exposure(self) -> float | None:
        """The exposure of an event that has none, or None if the model has no use for one."""
        model = self.declared_model
        if "exposure" not in model.traits.covariates or isinstance(model, UpdaterAdapter):
            return None
        return float(model.options.get("exposure", 1.0))

    def bind_dimensions(self, event: Event) -> None:
        """While there are no keys, let this event fix the model's dimension."""
        if not self.slots:
            self.dimensions = (int(np.size(event.value)), len(event.features))
            model = self.declared_model.bind_dimensions(event)
            if model != self.bound_model:
                self._bind_model(model)

    def make_example_event(self) -> Event:
        """An event of the right dimensions, for finding the shapes of results."""
        value_size, feature_count = self.dimensions
        return Event(
            np.zeros(value_size) if self.declared_model.traits.takes == "vector" else nan,
            features=np.zeros(feature_count),
        )

    def _bind_model(self, model: InPlaceModel) -> None:
        settings = self.settings
        policy = create_policy(model, settings)
        rules = create_rule_set(model, settings.rules) if settings.needs_posterior_tails else EmptyRuleSet()
        season = model.options.get("season")
        self.bound_model = model
        self.processor = EventProcessor(
            model,
            policy,
            rules,
            self.mutes,
            KEY_HEADER_SIZE + policy.state_size,
            KEY_HEADER_SIZE + policy.state_size + rules.state_size,
            settings.silence,
            settings.expire,
            get_max_step(settings.silence, settings.expire),
            season is not None and not isinstance(season, str),
        )
        self.slot_size = self.processor.model_offset + model.state_size
        self.free_slots.clear()
        self.capacity = 0
        self.values: NDArray[Any] = np.zeros(0, float if model.traits.has_numeric_state else object)
        self.activity = np.zeros(0)
        self.offsets, self.sizes, self.allocation = (
            np.zeros(0, np.int64),
            np.zeros(0, np.int64),
            np.zeros(2, np.int64),
        )
        self._refresh_views()

    def _refresh_views(self) -> None:
        """Recreate the memoryviews, which Python indexes three times as fast as arrays."""
        self.buffer_version += 1
        values = self.values if self.values.dtype == object else self.values.data
        self.arena = StateArena(
            values, self.slot_size, self.offsets.data, self.sizes.data, self.allocation.data
        )
        self.activity_view: StateVector = self.activity.data
        self.global_counters_view: StateVector = self.global_counters.data

    def __getstate__(self) -> dict[str, Any]:
        views = ("arena", "activity_view", "global_counters_view")  # a memoryview cannot be pickled
        return {name: value for name, value in vars(self).items() if name not in views}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._refresh_views()

    @property
    def arena_arrays(self) -> tuple[Any, ...]:
        """The arena as compiled code takes it."""
        return self.values, self.slot_size, self.offsets, self.sizes, self.allocation

    def export_keys(self, keys: Sequence[Key] | None = None) -> KeyTable:
        """A copy of these keys' data. By default, the data of all keys, which may share memory with the store."""
        if keys is None:
            stored_keys, slots = list(self.slots), self.get_used_slots()
            baselines, buckets = dict(self.counter_baselines), self.open_buckets
        else:
            stored_keys = [key for key in keys if key in self.slots]
            slots = self.find_slots(stored_keys).astype(np.int64)
            baselines = {
                key: copy(self.counter_baselines[key]) for key in keys if key in self.counter_baselines
            }
            buckets = {key: deepcopy(self.open_buckets[key]) for key in keys if key in self.open_buckets}
        if self.bound_model.has_variable_size:
            sizes = self.sizes[slots]
            values = self.values[get_element_indices(self.offsets[slots], sizes)]
        else:
            sizes, vectors = np.full(len(slots), self.slot_size), self.values.reshape(-1, self.slot_size)
            is_contiguous = keys is None and np.array_equal(slots, np.arange(len(slots)))
            values = (vectors[: len(slots)] if is_contiguous else vectors[slots]).ravel()
        activity = self.activity.reshape(-1, KEY_ACTIVITY_SIZE)[slots if self.tracks_activity else slots[:0]]
        return KeyTable(stored_keys, values, sizes, activity.ravel(), baselines, buckets)

    def import_keys(self, keys: Sequence[Key], table: KeyTable) -> None:
        """Replace the data of these keys with that in a result of `export_keys`."""
        self.release_slots(key for key in keys if key not in table.keys)
        vectors = np.split(table.values, np.cumsum(table.sizes)[:-1])
        for index, key in enumerate(table.keys):
            if key in keys:
                slot = self._write_vector(key, vectors[index])
                if self.tracks_activity:
                    saved_activity = table.activity.reshape(-1, KEY_ACTIVITY_SIZE)[index]
                    self.activity.reshape(-1, KEY_ACTIVITY_SIZE)[slot] = saved_activity
        self._delete_preprocessor_state(keys)
        self.counter_baselines |= {key: x for key, x in table.counter_baselines.items() if key in keys}
        self.open_buckets |= {key: x for key, x in table.open_buckets.items() if key in keys}
        self.activity_version += 1

    def _write_vector(self, key: Key, vector: NDArray[Any]) -> int:
        """Make `vector` the key's whole state vector, and return its slot."""
        slot = self.slots[key] if key in self.slots else self.add_key(key)
        if self.bound_model.has_variable_size and self.sizes[slot] < len(vector):
            while not self.arena.reallocate_slot(slot, len(vector)):
                self.grow_arena()
        target = np.asarray(self.get_vector(key))
        target[: len(vector)], target[len(vector) :] = vector, 0.0
        return slot

    def replace_contents(self, table: KeyTable, global_counters: NDArray[np.float64]) -> None:
        """Replace all keys with those of `table`, whose arrays the store takes over."""
        self.slots = dict(zip(table.keys, range(len(table.keys)), strict=True))
        self.values, self.activity, self.global_counters = table.values, table.activity, global_counters
        self.counter_baselines, self.open_buckets = OrderedDict(table.counter_baselines), table.open_buckets
        self.activity_version += 1
        self.free_slots, self.capacity = [], len(table.keys)
        if self.bound_model.has_variable_size:
            self.offsets, self.sizes = np.cumsum(table.sizes) - table.sizes, table.sizes
            self.allocation[0] = len(table.values)
        self._refresh_views()

    # Slots.

    def add_key(self, key: Key) -> int:
        """A slot for a new key. The caller enforces `max_keys`."""
        slot = self.free_slots.pop() if self.free_slots else len(self.slots)
        if slot >= self.capacity:
            self.reserve_slots(slot + 1)
        self.slots[key] = slot
        return slot

    def find_slots(self, keys: Sequence[Key]) -> NDArray[np.int32]:
        """The slot of each key, or NO_SLOT."""
        return np.fromiter(map(self.slots.get, keys, repeat(NO_SLOT)), np.int32, len(keys))

    def add_keys(self, keys: Sequence[Key]) -> list[int]:
        """`add_key` for each of these keys."""
        reused_slots = [self.free_slots.pop() for _ in range(min(len(keys), len(self.free_slots)))]
        end = len(self.slots) + len(self.free_slots) + len(keys)
        slots = [*reused_slots, *range(end - len(keys) + len(reused_slots), end)]
        self.reserve_slots(end)
        self.slots.update(zip(keys, slots, strict=True))
        return slots

    def reserve_slots(self, count: int) -> None:
        """Make sure that slots below `count` exist."""
        if count <= self.capacity:
            return
        self.capacity = max(count, self.capacity + self.capacity // 16 + 4)
        if self.bound_model.has_variable_size:
            self.offsets, self.sizes = (
                _pad_with_zeros(self.offsets, self.capacity),
                _pad_with_zeros(self.sizes, self.capacity),
            )
        else:
            self._resize_values(self.capacity * self.slot_size)
        if self.tracks_activity:
            self.activity = _pad_with_zeros(self.activity, self.capacity * KEY_ACTIVITY_SIZE)
        self._refresh_views()

    def _resize_values(self, length: int) -> None:
        values = self.values
        del self.arena, self.values  # NumPy resizes only an array that one local name alone refers to
        try:
            values.resize(length)  # in place, so that memory does not peak at twice the state
        except ValueError:  # a view of it is alive
            values = _pad_with_zeros(values, length)
        finally:
            self.values = values

    def grow_arena(self) -> None:
        """After `StateArena.prepare_state` ran out of space: compact the vectors, and allocate more."""
        values = self.values[get_element_indices(self.offsets, self.sizes)]
        self.offsets = np.cumsum(self.sizes) - self.sizes
        self.allocation[0] = len(values)
        self.values = _pad_with_zeros(values, len(values) * 3 // 2 + 2 * int(self.allocation[1]))
        self._refresh_views()

    def prepare_state(self, slot: int) -> StateVector:
        """The slot's state vector, large enough for one more event."""
        while not len(vector := self.arena.prepare_state(self.processor, slot)):
            self.grow_arena()
        return vector

    def reset_if_expired(self, key: Key, time: float) -> None:
        """Reinitialize a known key if it has expired before its event at `time`."""
        activity = self.activity_view[self.slots[key] * KEY_ACTIVITY_SIZE :]
        self.processor.reset_if_expired(self.get_vector(key), activity, self.global_counters_view, time)

    def delete_keys(self, keys: Iterable[Key]) -> int:
        """Delete all data of these keys, and return how many of them had a state."""
        keys = list(keys)
        self._delete_preprocessor_state(keys)
        self.labels.delete_keys(keys)
        events = self.timeline.provisional_events
        for event in events:  # a rollback must not bring a deleted key back
            event.checkpoint_keys = [key for key in event.checkpoint_keys if key not in keys]
        if events and events[0].deferred_amounts and events[0].key in keys:
            events.clear()
        return self.release_slots(keys)

    def _delete_preprocessor_state(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.counter_baselines.pop(key, None)
            self.open_buckets.pop(key, None)

    def reject_new_key(self, key: Key, row: int = 0) -> Rejection:
        """Count, and return, the rejection of an event at the key limit."""
        self.global_counters[KEY_LIMIT_REJECTION_COUNT] += 1.0
        reason = (
            f"cannot add key {format_value(key)}: the key count has reached max_keys={self.settings.max_keys}"
        )
        return Rejection(row, reason, RejectionCode.KEY_LIMIT, "key")

    def release_slots(self, keys: Iterable[Key]) -> int:
        """Release these keys' slots, and return how many of them had one."""
        slots = [slot for key in keys if (slot := self.slots.pop(key, None)) is not None]
        self.free_slots.extend(slots)
        if self.bound_model.has_variable_size:
            self.sizes[slots] = 0
        else:
            self.values.reshape(-1, self.slot_size)[slots] = 0.0
        if self.tracks_activity:
            self.activity.reshape(-1, KEY_ACTIVITY_SIZE)[slots] = 0.0
        return len(slots)

    def get_header_column(self, slots: NDArray[Any], index: int) -> NDArray[np.float64]:
        """The header element at `index` of each slot."""
        if not self.bound_model.has_variable_size:
            return self.values[slots.astype(np.int64) * self.slot_size + index].astype(float)
        column = np.zeros(len(slots))
        is_allocated = self.sizes[slots] > 0
        column[is_allocated] = self.values[self.offsets[slots[is_allocated]] + index]
        return column

    def get_used_slots(self) -> NDArray[np.int64]:
        return np.fromiter(self.slots.values(), np.int64, len(self.slots))

    # Queries.

    @property
    def confirmed_input_time(self) -> float:
        """The watermark of the input events. Under `counter` and `bucket`, that of the model's events lags it."""
        return max(self.global_counters_view[WATERMARK], self.global_counters_view[INPUT_WATERMARK])  # type: ignore[no-any-return]

    @property
    def present_time(self) -> float:
        """The time as of which an idle key is described."""
        return get_present_time(
            self.global_counters_view[WATERMARK], self.global_counters_view[PREVIOUS_TIME]
        )

    def get_open_bucket_starts(self) -> dict[Key, float]:
        start_times = self.bucket_grid.get_start_times(
            [bucket.index for bucket in self.open_buckets.values()]
        )
        return dict(zip(self.open_buckets, start_times.tolist(), strict=True))

    def get_present_vector(self, key: Key) -> StateVector:
        """A known key's state vector as of `present_time`, for reading only."""
        vector, present_time = self.get_vector(key), self.present_time
        if isinstance(self.bound_model, SequentialModel) and -inf < vector[KEY_LATEST_TIME] < present_time:
            array = np.array(vector)
            vector = array if array.dtype.hasobject else array.data
            self.bound_model.advance_idle_time(vector[self.processor.model_offset :], present_time)
        return vector

    def get_vector(self, key: Key) -> StateVector:
        """A view of a known key's whole state vector."""
        return self.arena.get_state(self.processor, self.slots[key])

    def set_state(self, key: Key, state: Any, event_count: int) -> None:
        """Replace the key's state with a result of `get_state`. An `event_count` of 0 only deletes the key."""
        self.release_slots([key])
        if not event_count:
            return
        if isinstance(state, ModelState) and not self.slots and state.model != self.bound_model:
            self._bind_model(state.model)
        model: Any = self.bound_model
        offset = self.processor.model_offset
        size = len(state.vector) if isinstance(state, ModelState) else model.state_size
        vector = np.full(offset + size, 0.0, self.values.dtype)
        vector[KEY_EVENT_COUNT], vector[KEY_LATEST_TIME] = float(event_count), -inf
        if isinstance(state, ModelState):
            vector[offset:] = state.vector
        else:
            model.write_summary(vector[offset:], state)
        self._write_vector(key, vector)

    def get_state(self, key: Key) -> Any:
        """The key's state as of `present_time`. An unknown key has the initial state."""
        model: Any = self.bound_model
        if key not in self.slots:
            return getattr(model, "updater", model).initial()
        vector = self.get_present_vector(key)[self.processor.model_offset :]
        return (
            ModelState.from_vector(model, vector)
            if isinstance(model, SequentialModel)
            else model.read_summary(vector)
        )


def _pad_with_zeros(array: NDArray[Any], length: int) -> NDArray[Any]:
    padded = np.zeros(length, array.dtype)
    padded[: len(array)] = array
    return padded
