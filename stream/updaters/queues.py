"""Two containers of timestamped summaries that maintain their total and evict their oldest entries.

Both only merge. Subtracting an evicted outlier would leave its rounding error in the total.
Each is a view: a family and an offset in a state vector, where zeros are an empty container.
"""

from typing import Any

from stream.core.frozen import Frozen, StateVector
from stream.core.schema import StateSchema
from stream.updaters.wrapper import fill_zeros, load_summary, shift_right, store_summary

QUEUE_HEADER_SCHEMA = StateSchema(capacity=1, head=1, count=1, front_count=1)
CAPACITY, HEAD, COUNT, FRONT_COUNT = QUEUE_HEADER_SCHEMA.get_offsets(
    "capacity", "head", "count", "front_count"
)
BACK_TOTAL = QUEUE_HEADER_SCHEMA.size


class TwoStackQueue(Frozen):
    """The two-stacks sliding-window aggregator, for entries that arrive in order. The amortised cost is constant.

    Both stacks are in one ring buffer. Each entry of the front (older) stack holds its summary merged with all
    later front entries. Each entry of the back stack holds its own summary, and their total follows the header.
    """

    family: Any
    offset: int
    ring_offset: int
    entry_size: int
    """The number of elements in an entry: its timestamp, then its summary."""

    def get_end_offset(self, capacity: int) -> int:
        """The offset after a ring of this capacity."""
        return self.ring_offset + capacity * self.entry_size

    def get_capacity(self, state: StateVector) -> int:
        return int(state[self.offset + CAPACITY])

    def get_count(self, state: StateVector) -> int:
        return int(state[self.offset + COUNT])

    def get_entry_offset(self, state: StateVector, rank: int) -> int:
        """The offset of the entry that has `rank` older entries."""
        index, capacity = state[self.offset + HEAD] + rank, state[self.offset + CAPACITY]
        return self.ring_offset + int(index if index < capacity else index - capacity) * self.entry_size

    def reset_back_total(self, state: StateVector) -> None:
        store_summary(self.family, state, self.offset + BACK_TOTAL, self.family.initial())

    def grow_ring(self, state: StateVector, capacity: int) -> None:
        """Extend a full ring into the zeros that follow it."""
        old_capacity, head = self.get_capacity(state), int(state[self.offset + HEAD])
        if head > 0:
            shift_right(
                state,
                self.get_end_offset(head),
                (old_capacity - head) * self.entry_size,
                (capacity - old_capacity) * self.entry_size,
            )
            state[self.offset + HEAD] = float(head + capacity - old_capacity)
        state[self.offset + CAPACITY] = float(capacity)

    def can_merge_with_newest(self, state: StateVector, timestamp: float, distance: float) -> bool:
        """Whether the newest entry is in the back stack, and at most `distance` before `timestamp`."""
        count = self.get_count(state)
        return bool(
            count > state[self.offset + FRONT_COUNT]
            and timestamp - state[self.get_entry_offset(state, count - 1)] <= distance
        )

    def push_entry(self, state: StateVector, timestamp: float, summary: Frozen) -> None:
        entry_offset = self.get_entry_offset(state, self.get_count(state))
        state[entry_offset] = timestamp
        store_summary(self.family, state, entry_offset + 1, summary)
        state[self.offset + COUNT] += 1.0
        _merge_into(self.family, state, self.offset + BACK_TOTAL, summary)

    def merge_with_newest(self, state: StateVector, summary: Frozen) -> None:
        """Merge `summary` into the newest entry, which is in the back stack."""
        _merge_into(self.family, state, self.get_entry_offset(state, self.get_count(state) - 1) + 1, summary)
        _merge_into(self.family, state, self.offset + BACK_TOTAL, summary)

    def evict_until(self, state: StateVector, cutoff: float) -> bool:
        """Evict the entries with timestamps up to `cutoff`, and return whether there were any."""
        offset, count_before = self.offset, state[self.offset + COUNT]
        while state[offset + COUNT] > 0.0:
            oldest_offset = self.get_entry_offset(state, 0)
            if state[oldest_offset] > cutoff:
                break
            if state[offset + FRONT_COUNT] == 0.0:
                self.move_to_front(state)
            fill_zeros(state, oldest_offset, self.entry_size)
            head = state[offset + HEAD] + 1.0
            state[offset + HEAD] = head if head < state[offset + CAPACITY] else 0.0
            state[offset + COUNT] -= 1.0
            state[offset + FRONT_COUNT] -= 1.0
        return bool(state[offset + COUNT] < count_before)

    def move_to_front(self, state: StateVector) -> None:
        """Turn the back stack into the front stack, which is empty."""
        family, count = self.family, self.get_count(state)
        suffix_total = load_summary(family, state, self.get_entry_offset(state, count - 1) + 1)
        for rank in range(count - 2, -1, -1):
            offset = self.get_entry_offset(state, rank) + 1
            suffix_total = family.merge(load_summary(family, state, offset), suffix_total)
            store_summary(family, state, offset, suffix_total)
        state[self.offset + FRONT_COUNT] = state[self.offset + COUNT]
        self.reset_back_total(state)

    def get_total(self, state: StateVector) -> Any:
        family = self.family
        total = load_summary(family, state, self.offset + BACK_TOTAL)
        if state[self.offset + FRONT_COUNT] > 0.0:
            total = family.merge(load_summary(family, state, self.get_entry_offset(state, 0) + 1), total)
        return total


def make_queue(family: Any, offset: int, summary_size: int) -> TwoStackQueue:
    """The queue that starts at `offset`, for summaries of `summary_size` elements."""
    return TwoStackQueue(family, offset, offset + BACK_TOTAL + summary_size, 1 + summary_size)


class AggregatingHeap(Frozen):
    """A binary min-heap by timestamp, for entries that arrive in any order. The cost is logarithmic.

    The entry count is followed by the nodes: a timestamp, a summary, and the total of the node's subtree.
    """

    family: Any
    offset: int

    def get_node_offset(self, index: int) -> int:
        node_offset: int = self.offset + 1 + index * (1 + 2 * self.family.state_size)
        return node_offset

    def get_subtotal_offset(self, index: int) -> int:
        subtotal: int = self.get_node_offset(index) + 1 + self.family.state_size
        return subtotal

    def get_count(self, state: StateVector) -> int:
        return int(state[self.offset])

    def get_total(self, state: StateVector) -> Any:
        """The total of all entries. The heap must not be empty."""
        return load_summary(self.family, state, self.get_subtotal_offset(0))

    def push_entry(self, state: StateVector, timestamp: float, summary: Frozen) -> None:
        index = last = self.get_count(state)
        state[self.offset] += 1.0
        state[self.get_node_offset(last)] = timestamp
        store_summary(self.family, state, self.get_node_offset(last) + 1, summary)
        while index > 0 and state[self.get_node_offset((index - 1) // 2)] > timestamp:
            self.swap_entries(state, index, (index - 1) // 2)
            index = (index - 1) // 2
        self.update_ancestors(state, last)

    def evict_until(self, state: StateVector, cutoff: float) -> bool:
        """Evict the entries with timestamps up to `cutoff`, and return whether there were any."""
        count_before = self.get_count(state)
        while state[self.offset] > 0.0 and state[self.get_node_offset(0)] <= cutoff:
            last = self.get_count(state) - 1
            sifted_index = self.pop_oldest(state, last)
            fill_zeros(state, self.get_node_offset(last), self.get_node_offset(1) - self.get_node_offset(0))
            state[self.offset] = float(last)
            if last > 0:
                self.update_ancestors(state, (last - 1) // 2)
                self.update_ancestors(state, sifted_index)
        return self.get_count(state) < count_before

    def merge_close_entries(self, state: StateVector, distance: float) -> None:
        """Merge the entries in each interval of length `distance`. The grid is fixed, so timestamps cannot drift."""
        family, count = self.family, self.get_count(state)
        for last in range(count - 1, 0, -1):  # a heapsort, which leaves the newest first
            self.pop_oldest(state, last)
        for index in range(count // 2):
            self.swap_entries(state, index, count - 1 - index)
        last_kept = 0
        for index in range(1, count):
            if (
                state[self.get_node_offset(index)] // distance
                == state[self.get_node_offset(last_kept)] // distance
            ):
                _merge_into(
                    family,
                    state,
                    self.get_node_offset(last_kept) + 1,
                    load_summary(family, state, self.get_node_offset(index) + 1),
                )
            else:
                last_kept += 1
                self.swap_entries(state, last_kept, index)
        fill_zeros(
            state,
            self.get_node_offset(last_kept + 1),
            self.get_node_offset(count) - self.get_node_offset(last_kept + 1),
        )
        state[self.offset] = float(last_kept + 1)
        for index in range(last_kept, -1, -1):
            self.update_subtotal(state, index)

    def pop_oldest(self, state: StateVector, last: int) -> int:
        """Swap the root with the entry at `last`, sift the new root down, and return its final index."""
        self.swap_entries(state, 0, last)
        index = 0
        while 2 * index + 1 < last:
            child = 2 * index + 1
            if (
                child + 1 < last
                and state[self.get_node_offset(child + 1)] < state[self.get_node_offset(child)]
            ):
                child += 1
            if state[self.get_node_offset(index)] <= state[self.get_node_offset(child)]:
                break
            self.swap_entries(state, index, child)
            index = child
        return index

    def swap_entries(self, state: StateVector, first: int, second: int) -> None:
        first_offset, second_offset = self.get_node_offset(first), self.get_node_offset(second)
        for offset in range(1 + self.family.state_size):
            state[first_offset + offset], state[second_offset + offset] = (
                state[second_offset + offset],
                state[first_offset + offset],
            )

    def update_ancestors(self, state: StateVector, index: int) -> None:
        """Recompute the subtotals from this node up to the root."""
        while index >= 0:
            self.update_subtotal(state, index)
            index = (index - 1) // 2

    def update_subtotal(self, state: StateVector, index: int) -> None:
        family = self.family
        total = load_summary(family, state, self.get_node_offset(index) + 1)
        for child in range(2 * index + 1, min(2 * index + 3, self.get_count(state))):
            total = family.merge(total, load_summary(family, state, self.get_subtotal_offset(child)))
        store_summary(family, state, self.get_subtotal_offset(index), total)


def _merge_into(family: Any, state: StateVector, offset: int, summary: Frozen) -> None:
    store_summary(family, state, offset, family.merge(load_summary(family, state, offset), summary))
