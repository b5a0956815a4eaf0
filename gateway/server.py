"""Runs the application in one process: its socket, its signals and its shutdown."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import structlog
from aiohttp import web

from detectors.errors import InputError
from gateway import metrics
from gateway.app import build_app
from gateway.config import Config
from gateway.listening import listen, url_of
from gateway.setup import Setup
from gateway.state import GATEWAY, Gateway

log = structlog.get_logger()


def run(main: Coroutine[Any, Any, None]) -> None:
    if sys.platform == "win32":
        asyncio.run(main)
    else:
        import uvloop

        uvloop.run(main)


@asynccontextmanager
async def serving(config: Config) -> AsyncIterator[str]:
    """Runs a gateway in the current event loop, and yields its URL."""
    setup = Setup(config)
    with listen(config) as sock:
        async with _running(setup, sock):
            yield url_of(sock)


async def serve(setup: Setup, sock: socket.socket, reload: Callable[[], Setup], parent: int | None = None) -> None:
    """Serves until told to stop, or until the `parent` pipe closes."""
    loop, reloads = asyncio.get_running_loop(), asyncio.Queue[None](maxsize=1)
    if hasattr(signal, "SIGHUP"):
        loop.add_signal_handler(signal.SIGHUP, lambda: None if reloads.full() else reloads.put_nowait(None))
    async with _running(setup, sock) as gateway:
        gc.freeze()  # what start-up made lives for good, so collections need not walk it
        # Once glibc has freed a block of this size, it stops handing each long reply's buffers back to the kernel.
        bytes(8 << 20)
        log.info("listening", url=url_of(sock), upstream=setup.endpoint("").host, policy=setup.policy_version)
        reloader = asyncio.create_task(_reload_on_request(gateway, reload, reloads))
        await until_stopped(parent)
        reloader.cancel()
        log.info("draining", in_flight=gateway.in_flight)


async def until_stopped(parent: int | None = None) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        if parent is not None:
            loop.add_reader(parent, stop.set)
    await stop.wait()
    if parent is not None:
        loop.remove_reader(parent)


@asynccontextmanager
async def _running(setup: Setup, sock: socket.socket) -> AsyncIterator[Gateway]:
    app = build_app(setup)
    runner = web.AppRunner(
        app,
        access_log=None,  # the audit log is the record, and a request line can hold a key
        handler_cancellation=True,  # a client that leaves must stop the upstream
        shutdown_timeout=setup.config.drain_timeout / 2,  # aiohttp waits this long twice
        max_field_size=65_536,  # Entra ID tokens pass aiohttp's 8 KB
    )
    await runner.setup()
    try:
        await web.SockSite(runner, sock, backlog=4096).start()
        yield app[GATEWAY]
    finally:
        app[GATEWAY].draining = True
        await runner.cleanup()


async def _reload_on_request(gateway: Gateway, reload: Callable[[], Setup], requests: asyncio.Queue[None]) -> None:
    while True:
        await requests.get()
        try:
            await gateway.switch(await asyncio.to_thread(reload))
        except Exception as error:
            metrics.RELOADS.labels("refused").inc()
            log.exception("kept the old config", problem=str(error) if isinstance(error, InputError) else None)
        else:
            metrics.RELOADS.labels("applied").inc()
            log.info("reloaded the config", policy=gateway.setup.policy_version)
