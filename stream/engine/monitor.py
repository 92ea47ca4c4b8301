"""The per-event interface."""

import inspect
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from datetime import datetime, timedelta
from math import isnan
from typing import Any, Unpack

import numpy as np
from msgspec.structs import force_setattr
lazy import polars as pl

from stream.core.distribution import Distribution
from stream.core.errors import InvalidObservation, UsageError
from stream.core.event import Event, Key
from stream.core.forecast_options import ForecastKeywords
from stream.core.frozen import replace
from stream.core.labels import encode_labels, format_series_key, parse_labels
from stream.core.options import expand_options, get_options, reject_unknown_options
from stream.core.rejection import RejectionCode
from stream.core.timestamps import EPOCH, parse_timestamp, to_seconds
from stream.core.update_dispatch import SAMPLE_INTERVAL
from stream.core.updater import EventKeywords, TimeLike, Updater, ValueLike
from stream.core.values import format_value, parse_key
from stream.engine.counts import EventCounts
from stream.engine.jit.policy import JitPolicy
from stream.engine.jit.profiler import EventProfiler
from stream.engine.options import MonitorKeywords, PreprocessingKeywords, Settings
from stream.engine.records.builder import RecordBuilder
from stream.engine.records.coefficients import name_coefficients
from stream.engine.records.compiled_builder import CompiledRecordBuilder, fits_in_row
from stream.engine.records.record import EventTime, Record
from stream.engine.state.idle_keys import IdleKeyIndex, Silence
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.state_access import StateAccessor
from stream.engine.subscribers import SubscriberList, Subscription
from stream.engine.timestamp_filter import TimestampFilter
from stream.updaters.factory import ModelLike, extract_model
lazy from stream.core.forecast import build_forecast
lazy from stream.engine.forecasts import make_key_forecaster

type EventLike = ValueLike | Mapping[str, Any]


class Monitor:
    """Keeps one state per key, and returns a `Record` for each event. It is thread-safe.

    A monitor can be copied and pickled. The copy has its own states, and no subscribers.

    >>> monitor = Monitor("bernoulli", prior="flat")
    >>> monitor.observe(1, key="checkout").posterior.params
    {'alpha': 2.0, 'beta': 1.0}
    """

    model: Updater[Any]
    checkpoint_metadata: dict[str, Any]
    """The metadata of a loaded state, such as the files that it has processed. `save` writes it back unchanged."""

    @expand_options
    def __init__(self, model: ModelLike = "auto", **options: Unpack[MonitorKeywords]) -> None:
        """Create a monitor with no keys.

        Args:
            model: An `Updater`, or a model's name. The options from `prior` to `season` require a name.
        """
        settings: dict[str, Any] = dict(options)
        for name in get_options(PreprocessingKeywords):
            if settings.pop(name, None):
                raise UsageError(f"{name} applies to tables: use stream.replay, a command or the service")
        reject_unknown_options(settings, get_options(MonitorKeywords))
        self.model = (
            extract_model(model, settings, options.get("timezone")) if isinstance(model, str) else model
        )
        self.store = KeyedStateStore(self.model, Settings.parse(**settings))
        self.checkpoint_metadata = {}
        self._idle_keys = IdleKeyIndex(self.store)
        self._initialize_runtime()

    def _initialize_runtime(self) -> None:
        """Create the attributes that a copy does not share."""
        self.lock = threading.RLock()
        """Held while an event is processed and its record is delivered."""

        self._timezone = self.store.timezone
        self._tracks_idleness = self.store.settings.tracks_idleness
        self._timestamp_filter = TimestampFilter(self.store) if self.store.uses_event_time else None
        self.accessor = StateAccessor(self.store)
        """The state's interface, which `stream.save` and `stream.load` use too."""

        self._subscribers = SubscriberList()
        self._builder = RecordBuilder(self.store)
        self._takes_floats = self._builder.takes_floats
        self._compiled_builder: CompiledRecordBuilder | None = None
        self._jit = JitPolicy(self.store, "per_event")
        self._profiler: EventProfiler | None = None
        self._events_until_sample = SAMPLE_INTERVAL

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            state = {
                name: getattr(self, name) for name in ("model", "store", "checkpoint_metadata", "_idle_keys")
            }
            return deepcopy(state, memo={id(self.model): self.model})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._initialize_runtime()

    @expand_options
    def observe(
        self,
        value: ValueLike,
        key: object = None,
        *,
        time: TimeLike | None = None,
        labels: Mapping[str, object] | None = None,
        **details: Unpack[EventKeywords],
    ) -> Record:
        """Process one event, publish its record to the subscribers, and return it.

        Args:
            value: A number, a flag, a label or a vector, as the model takes.
            key: The key whose state is updated. It is converted to text.
            time: A datetime, a date string, Unix time, or seconds on the caller's own clock.
            labels: Text by name, which the key keeps. If `key` is None, they determine it.

        Raises:
            InvalidObservation: If the event is rejected. Nothing has changed.
        """
        name: Key = key if key is None or (type(key) is str and key) else parse_key(key)
        parsed_labels = None
        if labels is not None:
            parsed_labels = parse_labels(labels)
            name = name or format_series_key(parsed_labels)
        if type(value) is float and self._takes_floats and not (details or labels):
            if time is None and not self.store.labels.encoded:
                with (
                    self.lock
                ):  # the most common call skips the general path, unless it is due to be profiled
                    slot = self.store.slots.get(name) if self._events_until_sample else None
                    if slot is not None and (
                        record := self._builder.try_build_record(slot, name, None, value)
                    ):
                        self._events_until_sample -= 1
                        if self._subscribers.active:
                            self._subscribers.publish(record)
                        return record
            event = Event(value)
        else:
            event = self.store.declared_model.make_event(value, **details)
        timestamp = None
        if time is not None:
            timestamp = parse_timestamp(time, self._timezone)
            event = replace(event, time=to_seconds(timestamp))
        with self.lock:
            if timestamp is None or self._timestamp_filter is None:
                record = self._process_event(name, timestamp, event, not details)
            else:
                record = self._process_timed_event(
                    self._timestamp_filter, name, timestamp, event, not details
                )
            if parsed_labels and (encoded := encode_labels(parsed_labels)):
                self.store.labels.encoded[name] = encoded
                self.store.labels.prune(self.store.slots.__contains__)
            if self.store.labels.encoded:
                self._add_labels(record)
            if self._subscribers.active:
                self._subscribers.publish(record)
        return record

    def _add_labels(self, record: Record) -> None:
        force_setattr(record, "_labels", self.store.labels.get_labels(record.key) or None)

    def _process_timed_event(
        self, timestamp_filter: TimestampFilter, key: Key, time: datetime | float, event: Event, is_bare: bool
    ) -> Record:
        if not timestamp_filter.try_confirm(event.time):
            if not self.store.bound_model.bind_dimensions(event).is_valid_event(event):
                self.store.bound_model.reject_event(event)
            self._builder.invalidate_cache()  # a rollback may change any key
            screening = timestamp_filter.screen_times(np.array([event.time]), key)
            if withdrawal := screening.withdrawal:
                withdrawn_time = _convert_like(time, withdrawal.time)
                self._publish_notice(Record.for_withdrawal(self._builder.schema, withdrawal, withdrawn_time))
            for rejection in screening.rejections:
                raise InvalidObservation(rejection.reason, rejection.code, rejection.field)
            if screening.provisional_rows:
                with timestamp_filter.process_provisionally(key, event.time):
                    record = self._process_event(key, time, event, is_bare)
                timestamp_filter.record_alerts(record.reason, record.resolved)
                return record
        return self._process_event(key, time, event, is_bare)

    def _process_event(self, key: Key, time: EventTime, event: Event, is_bare: bool) -> Record:
        store = self.store
        if key not in store.slots:
            self._require_new_key_allowed(key, event)
        elif not store.bound_model.is_valid_event(event):
            store.bound_model.reject_event(event)
        if self._tracks_idleness and time is not None:
            watermark = store.processor.get_next_watermark(store.global_counters_view, event.time)
            silences, expired_keys = self._idle_keys.advance_watermark(watermark)
            if (
                watermark < event.time and key in store.slots
            ):  # the key's own event shows that time has passed
                silences += self._idle_keys.find_own_silence(key, event.time)
                self._builder.invalidate_cache()
                store.reset_if_expired(key, event.time)
            self._publish_silences(silences, time)
            self.store.labels.delete_keys(expired for expired in expired_keys if expired != key)
        if (slot := store.slots.get(key)) is None:
            return self._process_first_event(key, time, event)
        if self._events_until_sample:
            self._events_until_sample -= 1
            return self._builder.build_record(slot, key, time, event, is_bare)
        return self._process_sampled_event(slot, key, time, event, is_bare)

    def _require_new_key_allowed(self, key: Key, event: Event) -> None:
        store = self.store
        store.bind_dimensions(event)
        if not store.bound_model.is_valid_event(event):
            store.bound_model.reject_event(event)
        for rule in store.settings.rules if isnan(event.time) else ():
            if rule.duration and rule.duration.is_duration:
                reason = f"the rule {rule.text!r} needs event times: pass time, or write `for` as a number of events"
                raise InvalidObservation(reason, RejectionCode.MISSING_TIME, "time")
        excess_count = len(store.slots) + 1 - store.settings.max_keys
        if excess_count > 0 and len(self._idle_keys.find_keys_expiring_by(event.time)) < excess_count:
            rejection = store.reject_new_key(key)
            raise InvalidObservation(rejection.reason, rejection.code, rejection.field)

    def _process_first_event(self, key: Key, time: EventTime, event: Event) -> Record:
        self._builder.invalidate_cache()  # adding a key may reallocate every key's state
        try:
            return self._builder.build_record(self.store.add_key(key), key, time, event, False)
        except BaseException:
            self.store.release_slots([key])
            raise

    def _process_sampled_event(self, *arguments: Any) -> Record:
        """Profile this event, and switch to compiled code if the policy now has it."""
        if self._compiled_builder or not (self._profiler or fits_in_row(self.store)):
            self._events_until_sample = -1  # counts down without reaching 0 again
            return self._builder.build_record(*arguments)
        self._profiler = self._profiler or EventProfiler(self._jit)
        self._events_until_sample = SAMPLE_INTERVAL - 1
        record = self._profiler.profile_event(self._builder.build_record, *arguments)
        self._switch_to_compiled()
        return record

    def _switch_to_compiled(self) -> None:
        if loop := self._jit.get_compiled_loop():
            self._builder = self._compiled_builder = CompiledRecordBuilder(self.store, loop)

    def tick(self, time: TimeLike) -> list[Record]:
        """Advance event time without an event. Publishes and returns an alert for each key that has gone silent."""
        timestamp = parse_timestamp(time, self._timezone)
        with self.lock:
            silences, expired_keys = self._idle_keys.advance_watermark(to_seconds(timestamp))
            alerts = self._publish_silences(silences, timestamp)
            self.store.labels.delete_keys(expired_keys)
        return alerts

    def _publish_silences(self, silences: list[Silence], example_time: datetime | float) -> list[Record]:
        alerts = [
            Record.for_silence(self._builder.schema, key, _convert_like(example_time, seconds), event_count)
            for key, seconds, event_count in silences
        ]
        for alert in alerts:
            self._publish_notice(alert)
        return alerts

    def _publish_notice(self, record: Record) -> None:
        """Publish a record that has no event."""
        self._add_labels(record)
        self._subscribers.publish(record)

    def run(self, events: Iterable[EventLike]) -> Iterator[Record]:
        """Lazily yield the record of each event. An event is a value, or a mapping of the arguments of `observe`."""
        return map(self._observe_item, events)

    async def arun(self, events: AsyncIterable[EventLike]) -> AsyncIterator[Record]:
        """Like `run`, for an asynchronous iterable."""
        async for event in events:
            yield self._observe_item(event)

    def _observe_item(self, event: EventLike) -> Record:
        return self.observe(**event) if isinstance(event, Mapping) else self.observe(event)

    def subscribe(self, callback: Callable[[Record], object]) -> Subscription:
        """Call `callback` with every later record, in order. An error that it raises is only logged."""
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise UsageError(
                f"callback must be a synchronous function, got {format_value(callback)}; "
                "in asynchronous code, iterate over arun"
            )
        return self._subscribers.add(callback)

    def state(self, key: object = None) -> Any:
        """Return the key's state as of the stream's latest time. An unknown key has the initial state."""
        with self.lock:
            return self.store.get_state(parse_key(key))

    def posterior(self, key: object = None) -> Distribution:
        """Return the key's posterior as of the stream's latest time."""
        return name_coefficients(self.model.posterior(self.state(key)), self.store.settings.feature_names)

    @expand_options
    def predictive(
        self, key: object = None, *, time: TimeLike | None = None, **details: Unpack[EventKeywords]
    ) -> Distribution:
        """Return the distribution of the key's next value.

        Args:
            key: The key.
            time: The time of that value, for a model that depends on time.
        """
        return self.model.predictive(self.state(key), **details, **({} if time is None else {"time": time}))

    @expand_options
    def get_forecast(self, key: object = None, **options: Unpack[ForecastKeywords]) -> pl.DataFrame:
        """Forecast the key's values after its latest event, with a row for each step.

        Args:
            key: The key.

        Returns:
            The columns `key`, `step`, `time`, `mean`, `median`, `low`, `high` and, with `threshold`, `prob_crossed`.
        """
        name = parse_key(key)
        with self.lock:
            forecaster = make_key_forecaster(self.store, name)
        return build_forecast(forecaster, {"level": self.store.settings.level, **options}, name)

    def keys(self) -> list[Key]:
        """Return the keys that have a state."""
        with self.lock:
            return list(self.store.slots)

    def forget(self, key: object = None) -> bool:
        """Delete a key's state. Returns whether it had one."""
        with self.lock:
            self._builder.invalidate_cache()
            return bool(self.store.delete_keys([parse_key(key)]))

    @property
    def counts(self) -> EventCounts:
        """The numbers of events, keys and alerts so far."""
        with self.lock:
            return self.accessor.counts

    @property
    def advice(self) -> str | None:
        """How the model misfits the data so far, and what to try instead. None while it fits."""
        with self.lock:
            return self.accessor.advice

    def __repr__(self) -> str:
        counts = self.counts
        return f"<Monitor of {self.model!r}: events {counts.events:,}, keys {counts.keys:,}, alerts {counts.alerts:,}>"


def _convert_like(example: datetime | float, seconds: float) -> datetime | float:
    """Return `seconds` as the same kind of timestamp as `example`."""
    return EPOCH + timedelta(seconds=seconds) if isinstance(example, datetime) else seconds
