"""Keeps each stream's source and sink in line with the configuration, independently of the other streams."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from stream.core.errors import StreamError
from stream.service.background import run_in_background
from stream.service.config import StreamConfig
from stream.service.runners import ConnectorMetrics, run_stream_connectors
from stream.service.service import Service


class ConnectorSupervisor:
    def __init__(self, service: Service) -> None:
        self._service, self._metrics = service, ConnectorMetrics(service)
        self._running: dict[str, tuple[StreamConfig, AsyncExitStack]] = {}
        self._lock = asyncio.Lock()

    async def reconcile(self) -> None:
        """Stop the connectors that are no longer declared, restart the changed ones, and start the new ones."""
        async with self._lock:
            service = self._service
            desired = {
                name: config.model_copy(update={"spec": service.streams[name].options})
                for name, config in service.config.streams.items()
                if config.has_connectors and name in service.streams
            }
            await self._stop(
                [name for name, (config, _) in self._running.items() if desired.get(name) != config]
            )
            for name, config in desired.items():
                if name not in self._running and not service.stopped.is_set():
                    await self._start(name, config)

    async def run(self) -> None:
        while await self._service.options_changed.wait():
            self._service.options_changed.clear()
            await asyncio.shield(self.reconcile())  # a cancelled restart would leave threads running

    async def close(self) -> None:
        async with self._lock:
            await self._stop(list(self._running))

    async def _start(self, name: str, config: StreamConfig) -> None:
        stack = AsyncExitStack()
        try:
            await stack.enter_async_context(run_stream_connectors(self._service, name, config, self._metrics))
        except (StreamError, OSError) as error:
            self._service.report_stream_error(name, str(error))
        else:
            self._running[name] = config, stack

    async def _stop(self, names: list[str]) -> None:
        await asyncio.gather(*(self._running.pop(name)[1].aclose() for name in names))


@asynccontextmanager
async def run_connectors(service: Service) -> AsyncIterator[None]:
    """Run every valid source and sink during the block."""
    supervisor = ConnectorSupervisor(service)
    try:
        await supervisor.reconcile()
        async with run_in_background(supervisor.run):
            yield
    finally:
        await supervisor.close()
