"""A sliding window."""

from typing import Any, ClassVar

from stream.core.errors import UsageError
from stream.core.event import Event
from stream.core.frozen import StateVector
from stream.core.model_state import ModelState
from stream.core.schema import StateSchema
from stream.core.timestamps import Period
from stream.updaters.queues import QUEUE_HEADER_SCHEMA, AggregatingHeap, TwoStackQueue, make_queue
from stream.updaters.wrapper import (
    CLOCK_SCHEMA,
    CURRENT_TIME,
    ModelWrapper,
    advance_clock,
    fill_zeros,
    load_summary,
    shift_right,
    store_summary,
)
lazy from stream.core.forecast import Forecaster
lazy from stream.updaters.forecasters import ForgettingForecaster

MAX_WINDOW_EVENT_COUNT = 10_000_000
"""The most events that a window counted in events may hold."""

MAX_DISTINCT_TIMESTAMPS = 1_000_000
"""A time window holds up to this many distinct timestamps. Beyond that, events closer together than the window
divided by this number share an entry, which bounds the state size at any event rate."""

TOTAL_OFFSET = CLOCK_SCHEMA.size


class WindowedModel(ModelWrapper):
    """A family over the last `window` events, or over those whose time is less than `window` ago.

    A late event counts if its timestamp is inside the window, and is evicted by that timestamp.
    The state holds the clock, the window's total, a queue of the in-order events and a heap of the late ones.
    """

    has_variable_size: ClassVar[bool] = True

    window: Period

    def __post_init__(self) -> None:
        length = self.window.length
        if not self.uses_event_time and (length % 1.0 != 0.0 or length > MAX_WINDOW_EVENT_COUNT):
            raise UsageError(
                f"window must be an integer number of events up to {MAX_WINDOW_EVENT_COUNT:,}, or a time such as 10m, "
                f"got {self.window.option_value}; half_life has no such limit"
            )

    @property
    def uses_event_time(self) -> bool:
        return self.window.is_duration

    @property
    def options(self) -> dict[str, Any]:
        return {**self.inner.options, "window": self.window.option_value}

    @property
    def queue(self) -> TwoStackQueue:
        summary_size = self.inner.state_size
        return make_queue(self.inner, TOTAL_OFFSET + summary_size, summary_size)

    @property
    def state_schema(self) -> StateSchema:
        """The layout while both containers have no capacity. Their entries are inserted as they grow."""
        summary = self.inner.state_schema
        return StateSchema(
            clock=CLOCK_SCHEMA, total=summary, queue=QUEUE_HEADER_SCHEMA, back_total=summary, late_count=1
        )

    @property
    def state_size(self) -> int:
        return self.queue.get_end_offset(0) + 1

    def initialize_state(self, state: StateVector) -> None:
        store_summary(self.inner, state, TOTAL_OFFSET, self.inner.initial())
        self.queue.reset_back_total(state)

    def get_required_capacity(self, state: StateVector, queue: TwoStackQueue) -> int:
        """The capacity that the queue needs for one more event."""
        capacity = queue.get_capacity(state)
        if queue.get_count(state) < capacity:
            return capacity
        doubled = max(2 * capacity, 4)
        return doubled if self.window.is_duration else min(doubled, int(self.window.length))

    def get_required_size(self, state: StateVector) -> int:
        queue = self.queue
        end = queue.get_end_offset(self.get_required_capacity(state, queue))
        if not self.window.is_duration:
            return end + 1
        late_count, node_count = _get_late_event_heap(state, queue).get_count(state), 1
        while node_count <= late_count:  # doubling, so that the state is seldom reallocated
            node_count *= 2
        return AggregatingHeap(self.inner, end).get_node_offset(node_count)

    def advance_time(self, state: StateVector, time: float) -> None:
        if self.window.is_duration and advance_clock(state, time) > 0.0:
            queue, cutoff = self.queue, self.get_cutoff(state)
            heap, evicted_in_order = _get_late_event_heap(state, queue), queue.evict_until(state, cutoff)
            if heap.evict_until(state, cutoff) or evicted_in_order:
                total = queue.get_total(state)
                if heap.get_count(state) > 0:
                    total = self.inner.merge(total, heap.get_total(state))
                store_summary(self.inner, state, TOTAL_OFFSET, total)

    def make_forecaster(self, state: ModelState) -> Forecaster:
        return ForgettingForecaster(self, state)

    def rewind_clock(self, state: StateVector, time: float) -> None:
        """The window restarts, since the wrong time has evicted the other events."""
        if self.window.is_duration and state[CURRENT_TIME] > time:
            fill_zeros(state, 0, len(state))
            self.initialize_state(state)

    def update_state(self, state: StateVector, event: Event) -> None:
        family, queue, is_timed = self.inner, self.queue, self.window.is_duration
        is_late = is_timed and event.time < state[CURRENT_TIME]
        if is_late and event.time <= self.get_cutoff(state):
            return
        summary = family.summarise(event)
        if event.weight != 1.0:
            summary = family.scale(summary, event.weight)
        # This comes first because a family may still reject the event, if it has too many labels.
        total = family.merge(load_summary(family, state, TOTAL_OFFSET), summary)
        if is_late:
            heap = _get_late_event_heap(state, queue)
            if heap.get_count(state) >= 2 * MAX_DISTINCT_TIMESTAMPS:
                heap.merge_close_entries(state, self.window.length / MAX_DISTINCT_TIMESTAMPS)
            heap.push_entry(state, event.time, summary)
        elif is_timed and queue.can_merge_with_newest(
            state, state[CURRENT_TIME], self.get_time_resolution(state, queue)
        ):
            queue.merge_with_newest(state, summary)
        elif is_timed:
            self.enqueue_summary(state, queue, summary)
        else:
            state[CURRENT_TIME] += 1.0
            has_evicted = queue.evict_until(state, self.get_cutoff(state))
            self.enqueue_summary(state, queue, summary)
            if has_evicted:
                total = queue.get_total(state)
        store_summary(family, state, TOTAL_OFFSET, total)

    @property
    def baseline_model(self) -> Any:
        return self.inner

    def get_baseline_offset(self, state: StateVector) -> int:
        return TOTAL_OFFSET

    def get_posterior(self, state: StateVector) -> Any:
        return self.inner.posterior(load_summary(self.inner, state, TOTAL_OFFSET))

    def get_predictive(self, state: StateVector, event: Event) -> Any:
        return self.inner.predict(load_summary(self.inner, state, TOTAL_OFFSET), event)

    def get_cutoff(self, state: StateVector) -> float:
        """The latest timestamp that is outside the window."""
        cutoff: float = state[CURRENT_TIME] - self.window.length
        return cutoff

    def get_time_resolution(self, state: StateVector, queue: TwoStackQueue) -> float:
        return (
            self.window.length / MAX_DISTINCT_TIMESTAMPS
            if queue.get_count(state) >= MAX_DISTINCT_TIMESTAMPS
            else 0.0
        )

    def enqueue_summary(self, state: StateVector, queue: TwoStackQueue, summary: Any) -> None:
        capacity = self.get_required_capacity(state, queue)
        if capacity > queue.get_capacity(state):
            heap = _get_late_event_heap(state, queue)
            shift_right(
                state,
                heap.offset,
                heap.get_node_offset(heap.get_count(state)) - heap.offset,
                queue.get_end_offset(capacity) - heap.offset,
            )
            queue.grow_ring(state, capacity)
        queue.push_entry(state, state[CURRENT_TIME], summary)


def _get_late_event_heap(state: StateVector, queue: TwoStackQueue) -> AggregatingHeap:
    return AggregatingHeap(queue.family, queue.get_end_offset(queue.get_capacity(state)))
