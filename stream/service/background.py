"""Background tasks."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

logger = logging.getLogger("stream")

RESTART_DELAY_SECONDS = 5.0


@asynccontextmanager
async def run_in_background(*functions: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Run each of `functions` as a task during the block. One that raises is logged and restarted."""
    tasks = [asyncio.create_task(_restart_on_error(function)) for function in functions]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _restart_on_error(function: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await function()
        except Exception:
            logger.exception("a background task failed and will be restarted")
            await asyncio.sleep(RESTART_DELAY_SECONDS)
