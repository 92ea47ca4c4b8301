"""The methods through which code outside `stream.engine` reads, saves and restores keyed state."""

from collections.abc import Iterable, KeysView, Sequence
from math import inf
from time import time as read_wall_clock
from typing import Any

import numpy as np

from stream.core.errors import Improper
from stream.core.event import Key
from stream.core.frozen import StateVector
from stream.core.model import InPlaceModel
from stream.engine.alerts import calibration
from stream.engine.alerts.schedules import DAYLIGHT_SAVING_ADVICE
from stream.engine.bucket_grid import BucketGrid
from stream.engine.counts import EventCounts
from stream.engine.options import Settings
from stream.engine.processor import (
    ALERT_COUNT,
    DAYLIGHT_SAVING_COUNT,
    DISCARDED_COUNT,
    EVENT_COUNT,
    EXPIRED_COUNT,
    FIRING_RULES,
    INPUT_PREVIOUS_TIME,
    INPUT_WATERMARK,
    KEY_ACTIVITY_SIZE,
    KEY_EVENT_COUNT,
    KEY_LIMIT_REJECTION_COUNT,
    LAST_SEEN_TIME,
    LATE_COUNT,
    PREVIOUS_TIME,
    UNSCORED_COUNT,
    WATERMARK,
)
from stream.engine.state import serialization
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.watermark import MIN_STEP_SECONDS
lazy from stream.core.forecast import Forecaster
lazy from stream.engine.forecasts import make_key_forecaster


class StateAccessor:
    """The base of `Engine` that concerns its state. `store` is for `stream.engine` only."""

    def __init__(self, store: KeyedStateStore) -> None:
        self.store = store

    # Configuration.

    @property
    def model(self) -> InPlaceModel:
        """The model as it was given, or a user's `Updater` in its adapter."""
        return self.store.declared_model

    @property
    def updater(self) -> Any:
        """The `Updater` whose methods take the results of `get_state`. Its dimension is that of the data."""
        return getattr(self.store.bound_model, "updater", self.store.bound_model)

    @property
    def model_name(self) -> str:
        return self.store.model_name

    @property
    def settings(self) -> Settings:
        return self.store.settings

    @property
    def requires_time(self) -> bool:
        """Whether every event must have a time."""
        return self.settings.needs_time or self.model.traits.needs_time

    @property
    def uses_event_time(self) -> bool:
        """Whether a wrong timestamp would change the results for other events."""
        return self.store.uses_event_time

    @property
    def computes_scores(self) -> bool:
        """Whether events are scored. If not, `counts.unscored` is meaningless."""
        return self.store.processor.computes_scores

    # All keys.

    @property
    def keys(self) -> KeysView[Key]:
        """The keys that have a state, in order of arrival."""
        return self.store.slots.keys()

    @property
    def counts(self) -> EventCounts:
        counters = self.store.global_counters
        return EventCounts(
            events=int(counters[EVENT_COUNT]),
            keys=len(self.keys),
            unscored=int(counters[UNSCORED_COUNT]),
            late=int(counters[LATE_COUNT]),
            alerts=int(counters[ALERT_COUNT]),
            expired=int(counters[EXPIRED_COUNT]),
            turned_away=int(counters[KEY_LIMIT_REJECTION_COUNT]),
            discarded=int(counters[DISCARDED_COUNT]),
        )

    @property
    def advice(self) -> str | None:
        """How the model misfits the data and what to try, or None if it fits."""
        model, counters = self.store.bound_model, self.store.global_counters_view
        if self.keys and counters[UNSCORED_COUNT] == counters[EVENT_COUNT] > 10 * len(self.keys):
            try:
                model.get_posterior(self.get_model_vector(next(iter(self.keys)))).require_proper()
            except Improper as cause:
                return f"nothing could be scored, since {cause}"
        if counters[DAYLIGHT_SAVING_COUNT] and "timezone" not in model.options:
            return DAYLIGHT_SAVING_ADVICE
        return calibration.get_calibration_advice(counters, self.model_name, model.options)

    @property
    def watermark(self) -> float:
        """The event time that the stream has reached, in seconds. It is minus infinity before the first event.

        One event with a wrong time does not move it, unless it is the first. It then moves back with the second.
        """
        store, now = self.store, read_wall_clock()
        last_times = [event.time for event in store.timeline.provisional_events]
        last_times += store.global_counters[[PREVIOUS_TIME, INPUT_PREVIOUS_TIME]].tolist()
        if store.confirmed_input_time > -inf:  # the wall clock confirms a jump to the present
            last_times = [time for time in last_times if abs(time - now) < MIN_STEP_SECONDS]
        return max([store.confirmed_input_time, *last_times])

    @property
    def present_time(self) -> float:
        """The time as of which keys are described."""
        return self.store.present_time

    @property
    def bucket_grid(self) -> BucketGrid:
        """Converts between times and the indices of buckets."""
        return self.store.bucket_grid

    @property
    def allocated_value_count(self) -> int:
        """The number of floats allocated to the state vectors of all keys."""
        return len(self.store.values)

    def get_calibration_counts(self) -> list[float]:
        """The number of scored values in each equally likely bin of their predictives."""
        counts: list[float] = self.store.global_counters[: calibration.BIN_COUNT].tolist()
        return counts

    def get_pit_histogram(self) -> list[float]:
        """`get_calibration_counts` as shares of the total."""
        return calibration.get_pit_histogram(self.store.global_counters_view)

    def get_open_buckets(self) -> dict[Key, float]:
        """Under `bucket`, the index of each key's open bucket."""
        return {key: bucket.index for key, bucket in self.store.open_buckets.items()}

    @property
    def has_preprocessor_state(self) -> bool:
        """Whether any key has a counter baseline or an open bucket."""
        return bool(self.store.counter_baselines or self.store.open_buckets)

    # Single keys.

    def get_state(self, key: Key) -> Any:
        """The key's state as of `present_time`, for the methods of `updater`. An unknown key has the initial state."""
        return self.store.get_state(key)

    def make_forecaster(self, key: Key) -> Forecaster:
        """A forecaster for `build_forecast`. It holds a copy of the key's state, so it can be used without a lock."""
        return make_key_forecaster(self.store, key)

    def set_state(self, key: Key, state: Any, event_count: int) -> None:
        """The inverse of `get_state`. The key's alert state and log evidence are reset."""
        self.store.set_state(key, state, event_count)

    def get_model_vector(self, key: Key) -> StateVector:
        """The model's part of a known key's state vector, for reading only."""
        return self.store.get_vector(key)[self.store.processor.model_offset :]

    def get_labels(self, key: Key) -> dict[str, str]:
        """The labels of the key's latest labelled event. It is safe to call from any thread."""
        return self.store.labels.get_labels(key)

    def has_labels(self, key: Key) -> bool:
        return key in self.store.labels.encoded

    @property
    def has_any_labels(self) -> bool:
        return bool(self.store.labels.encoded)

    def get_event_count(self, key: Key) -> int:
        """The `n` of the key's latest record, or 0 for an unknown key."""
        return int(self.store.get_vector(key)[KEY_EVENT_COUNT]) if key in self.keys else 0

    def get_firing_rules(self, keys: Sequence[Key]) -> list[int]:
        """For each known key, a bitmask in which bit i is set if rule i is firing."""
        if not self.settings.rules:
            return [0] * len(keys)
        indices = self.store.find_slots(keys).astype(np.int64) * KEY_ACTIVITY_SIZE + FIRING_RULES
        bitmasks: list[int] = self.store.activity[indices].astype(np.int64).tolist()
        return bitmasks

    def get_open_bucket(self, key: Key) -> float | None:
        """The index of the key's open bucket, or None."""
        bucket = self.store.open_buckets.get(key)
        return None if bucket is None else bucket.index

    def has_counter_baseline(self, key: Key) -> bool:
        return key in self.store.counter_baselines

    def has_key_data(self, key: Key) -> bool:
        """Whether the key has a state, a counter baseline or an open bucket."""
        return key in self.keys or self.has_counter_baseline(key) or key in self.store.open_buckets

    # Changes other than events.

    def delete_keys(self, keys: Iterable[Key]) -> int:
        """Delete all data of these keys, and return how many of them had a state."""
        return self.store.delete_keys(keys)

    def resume_at(self, time: float) -> None:
        """Move the watermark to `time` after downtime, which counts as idle time only for silent keys."""
        store, watermark = self.store, max(self.watermark, time)
        if store.tracks_activity:
            indices = store.get_used_slots() * KEY_ACTIVITY_SIZE + LAST_SEEN_TIME
            is_active = store.activity[indices] >= self.watermark - self.settings.silence
            store.activity[indices[is_active]] = watermark
        store.global_counters[[WATERMARK, INPUT_WATERMARK]] = watermark

    def serialize(self, metadata: dict[str, Any] | None = None) -> bytes:
        """The whole state in the format of `--state`, with `metadata`, such as a position in a source."""
        return serialization.serialize_state(self.store, metadata)

    def restore(self, data: bytes) -> dict[str, Any]:
        """Replace the state with a result of `serialize` from any release, and return its metadata.

        Raises:
            StateError: `data` is damaged, from a later release, or from another model.
        """
        return serialization.restore_state(self.store, data)


def parse_model_options(data: bytes) -> dict[str, Any]:
    """The options of the model that saved a state."""
    return serialization.parse_state(data).model
