"""The write requests of one stream that have not been completed."""

import asyncio
from collections import deque
from collections.abc import Callable

import msgspec

from stream.core.values import format_value
from stream.service.errors import HttpError, OverloadedError
from stream.service.group_commit import CommitGroup, IngestResult, WriteRequest
from stream.service.storage.idempotency import StoredResponse

MAX_GROUP_EVENTS = 100_000


class WriteQueue:
    """A request is queued, then in progress as part of a group, and then completed.

    Args:
        max_event_count: The limit on `event_count`, which a single request may exceed.
        find_response: Looks up the stored response for an Idempotency-Key.
    """

    def __init__(self, max_event_count: int, find_response: Callable[[str], StoredResponse | None]) -> None:
        self._max_event_count, self._find_response = max_event_count, find_response
        self._queued: list[WriteRequest] = []
        self._by_idempotency_key: dict[str, WriteRequest] = {}
        self.groups_in_progress: deque[CommitGroup] = deque()
        self.event_count = 0
        """The number of events that are queued or in progress."""

    @property
    def has_queued_requests(self) -> bool:
        return bool(self._queued)

    def add_request(self, request: WriteRequest) -> asyncio.Future[IngestResult]:
        """Return the future of `request`. A retry is not queued, and gets the result of the original."""
        if request.idempotency and (previous_result := self._find_previous_result(*request.idempotency)):
            return previous_result
        if self.event_count and self.event_count + request.event_count > self._max_event_count:
            raise OverloadedError(
                429, f"the write queue is full (limits.waiting_events={self._max_event_count}); retry later"
            )
        request.future = asyncio.get_running_loop().create_future()
        if request.idempotency:
            self._by_idempotency_key[request.idempotency[0]] = request
        self._queued.append(request)
        self.event_count += request.event_count
        return request.future

    def start_group(self) -> CommitGroup:
        count = event_count = 0
        while count < len(self._queued) and event_count < MAX_GROUP_EVENTS:
            event_count, count = event_count + self._queued[count].event_count, count + 1
        requests, self._queued = self._queued[:count], self._queued[count:]
        self.groups_in_progress.append(group := CommitGroup(requests))
        return group

    def complete_oldest_group(self, failure: Exception | None) -> CommitGroup:
        """Give each of the group's futures its result, its own error, or `failure`."""
        group = self.groups_in_progress.popleft()
        self.event_count -= group.event_count
        for request in group.requests:
            if request.idempotency:
                del self._by_idempotency_key[request.idempotency[0]]
            if request.future.done():  # cancelled
                continue
            if error := failure or request.error:
                request.future.set_exception(error)
            else:
                request.future.set_result(request.result)
        return group

    def _find_previous_result(self, key: str, fingerprint: bytes) -> asyncio.Future[IngestResult] | None:
        if pending := self._by_idempotency_key.get(key):
            is_same_body, future = pending.idempotency == (key, fingerprint), asyncio.shield(pending.future)
        elif response := self._find_response(key):
            is_same_body, future = response.fingerprint == fingerprint, asyncio.Future()
            future.set_result(msgspec.json.decode(response.body, type=IngestResult))
        else:
            return None
        if not is_same_body:
            raise HttpError(
                422, f"the Idempotency-Key {format_value(key)} has been used for a different body"
            )
        return future
