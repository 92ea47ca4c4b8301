"""Runs the service until it receives a termination signal."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from types import FrameType

import numpy as np
import uvicorn
from starlette.types import ASGIApp

from stream.core.errors import UsageError
from stream.engine.jit.background import GIL_SWITCH_INTERVAL_SECONDS
from stream.service import demo
from stream.service.api.access_control import AccessControl
from stream.service.api.app import ServiceApp
from stream.service.background import run_in_background
from stream.service.config import ServiceConfig
from stream.service.service import Service, open_service
from stream.service.supervisor import run_connectors

logger = logging.getLogger("stream")

type ConfigLoader = Callable[[], ServiceConfig]


def make_uvicorn_config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=3,
    )


class _GracefulServer(uvicorn.Server):
    """uvicorn waits for open responses before it stops, so the subscriptions must be ended first."""

    def __init__(self, app: ASGIApp, before_shutdown: Callable[[], Awaitable[None]]) -> None:
        super().__init__(make_uvicorn_config(app))
        self._before_shutdown = before_shutdown

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's handler re-raises the signal, which would terminate the process with the store open."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._before_shutdown()
        await super().shutdown(sockets)


def serve(config: ServiceConfig, with_demo: bool = False, load_config: ConfigLoader | None = None) -> None:
    """`load_config`, if given, is called on each SIGHUP."""
    access_control = AccessControl(config)
    _tune_process()
    with asyncio.Runner(loop_factory=uvicorn.Config("", log_config=None).get_loop_factory()) as runner:
        runner.run(_serve(config, access_control, with_demo, load_config))


def _tune_process() -> None:
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    # In-flight requests alone would exceed the default threshold several times per commit group.
    gc.set_threshold(10_000)
    # Once glibc has freed a block this large, it keeps smaller ones for reuse (see M_MMAP_THRESHOLD in mallopt).
    # Otherwise each batch would cause page faults for its few megabytes.
    np.empty(16 << 20, np.uint8)


async def _serve(
    config: ServiceConfig, access_control: AccessControl, with_demo: bool, load_config: ConfigLoader | None
) -> None:
    reload_requested = asyncio.Event()
    if load_config and sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload_requested.set)
    async with open_service(config) as service, AsyncExitStack() as sources:
        with _create_listener(config.host, config.port) as listener:
            service.webhooks.port = listener.getsockname()[1]
            sources.push_async_callback(service.stop)
            await sources.enter_async_context(run_connectors(service))
            if load_config:
                await sources.enter_async_context(
                    run_in_background(partial(_run_reload_loop, service, load_config, reload_requested))
                )
            if with_demo:
                await demo.create_streams(service)
                await sources.enter_async_context(run_in_background(partial(demo.feed_streams, service)))
            server = _GracefulServer(ServiceApp(service, access_control), sources.aclose)
            gc.freeze()  # a full collection over the imported modules would stall requests for tens of ms
            host = f"[{config.host}]" if ":" in config.host else config.host
            logger.info("serving %s at http://%s:%d/", config.data, host, listener.getsockname()[1])
            await server.serve([listener])


async def _run_reload_loop(service: Service, load_config: ConfigLoader, requested: asyncio.Event) -> None:
    while await requested.wait():
        requested.clear()
        try:
            config = await asyncio.to_thread(load_config)
        except UsageError as error:
            logger.error("the config file was not reloaded: %s", error)
            continue
        for name, value in config:
            if name != "streams" and value != getattr(service.config, name):
                logger.warning("the new value of %s takes effect at the next restart", name)
        await asyncio.shield(service.apply_stream_configs(config))  # shutdown waits for a change in progress
        logger.info("reloaded the config file")


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
