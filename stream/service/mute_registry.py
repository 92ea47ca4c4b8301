"""The service's mutes, in memory and in the store."""

import time
from functools import partial
from typing import Any

from stream.service.errors import HttpError
from stream.service.limits import MAX_MUTES
from stream.service.mutes import Mute, MuteMatcher, build_matchers
from stream.service.storage import mutes as mute_table
lazy from stream.service.service import Service


class MuteRegistry:
    def __init__(self, service: Service) -> None:
        self._service = service
        stored = mute_table.list_mutes(service.database.reader)
        self.by_id = {mute_id: Mute.model_validate_json(body) for mute_id, body in stored.items()}
        """Replaced, never modified, so that any thread can read it."""

    def describe_mute(self, mute_id: int) -> dict[str, Any]:
        return {"id": mute_id, **self.by_id[mute_id].model_dump(mode="json")}

    def list_mutes(self) -> list[dict[str, Any]]:
        """Newest first."""
        return [self.describe_mute(mute_id) for mute_id in reversed(self.by_id)]

    def get_matchers(self, stream: str, has_calendar_time: bool) -> list[MuteMatcher]:
        return build_matchers(list(self.by_id.values()), stream, has_calendar_time, time.time())

    def get_active_matchers(self, stream: str) -> list[MuteMatcher]:
        """The stream's mutes that are in force by the wall clock."""
        return self.get_matchers(stream, has_calendar_time=False)

    async def add_mute(self, mute: Mute) -> int:
        if mute.stream is not None and mute.stream not in self._service.stream_errors:
            self._service.get_stream(mute.stream)  # a mistyped name would mute nothing
        if len(self.by_id) >= MAX_MUTES:
            raise HttpError(422, f"the mute count has reached the limit of {MAX_MUTES:,}; delete some")
        mute_id = await self._service.write(partial(mute_table.add_mute, body=mute.model_dump_json()))
        self.by_id = self.by_id | {mute_id: mute}
        await self.apply_mutes()
        return mute_id

    async def remove_mutes(self, ids: list[int]) -> None:
        await self._service.write(partial(mute_table.remove_mutes, ids=ids))
        self.by_id = {mute_id: mute for mute_id, mute in self.by_id.items() if mute_id not in ids}
        await self.apply_mutes()

    async def apply_mutes(self) -> None:
        """Let each stream close or reopen the alerts of the mutes that have started or ended."""
        for stream in list(self._service.streams.values()):
            await stream.apply_mutes()

    async def remove_ended_before(self, cutoff: float) -> None:
        if ids := [mute_id for mute_id, mute in self.by_id.items() if mute.end.timestamp() < cutoff]:
            await self.remove_mutes(ids)
