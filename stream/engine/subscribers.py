"""Delivering records, in order, to callbacks that may raise."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Self

from stream.engine.records.record import Record

logger = logging.getLogger("stream")


class Subscription:
    """To stop receiving records, call it, call its `unsubscribe`, or leave its `with` block."""

    def __init__(self, subscribers: SubscriberList, callback: Callable[[Record], object]) -> None:
        self._subscribers = subscribers
        self.callback = callback
        self.failures = 0
        """The number of times that the callback has raised."""

    def unsubscribe(self) -> None:
        self._subscribers.active.pop(self, None)

    __call__ = unsubscribe

    def __repr__(self) -> str:
        return f"<subscription of {self.callback!r}; call it to unsubscribe>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.unsubscribe()


class SubscriberList:
    """The caller holds the monitor's lock while publishing, which preserves the order across threads."""

    def __init__(self) -> None:
        self.active: dict[Subscription, None] = {}
        self._queue: deque[Record] = deque()
        self._is_delivering = False

    def add(self, callback: Callable[[Record], object]) -> Subscription:
        subscription = Subscription(self, callback)
        self.active[subscription] = None
        return subscription

    def publish(self, record: Record) -> None:
        self._queue.append(record)
        # If a callback observes an event, that record is queued until every subscriber has had the current one.
        if self._is_delivering:
            return
        self._is_delivering = True
        try:
            while self._queue:
                self._deliver(self._queue.popleft())
        finally:
            self._is_delivering = False

    def _deliver(self, record: Record) -> None:
        for subscription in list(self.active):
            try:
                if subscription in self.active:
                    subscription.callback(record)
            except Exception:
                subscription.failures += 1
                logger.exception(
                    "subscriber %r failed on event %d of key %r", subscription.callback, record.n, record.key
                )
