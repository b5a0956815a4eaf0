"""`qualm probe`: one process that holds the readers for several workers or replicas."""

import asyncio
import hmac
import signal
import socket
from collections.abc import Callable, Sequence
from typing import cast

import msgspec
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from detectors.errors import InputError
from detectors.folder import load_detector
from detectors.probe.detector import ProbeDetector
from detectors.probe.source import require
from gateway.config import Config
from gateway.listening import url_of
from gateway.probe.local import LocalProbe
from gateway.probe.wire import JUDGE, PREFETCH, READY, Ask, Unscored
from gateway.server import until_stopped

log = structlog.get_logger()


def reader_detectors(config: Config) -> Sequence[ProbeDetector]:
    detectors = [each for each in (load_detector(entry.path) for entry in config.detectors) if each.reader]
    if not detectors:
        raise InputError('`detectors` has none that uses a reader; add one, such as {path: "builtin:rag"}')
    require("torch", "transformers")
    return cast(Sequence[ProbeDetector], detectors)


class ProbeServer:
    def __init__(self, key: str | None) -> None:
        self._key = key
        self._probes: list[LocalProbe] = []
        """The newest first. The one before it serves gateways that have yet to reload."""
        self._loading = True

    def app(self) -> web.Application:
        app = web.Application(middlewares=[self._admit], client_max_size=8 << 20)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._health)
        app.router.add_get(READY, self._state)
        app.router.add_post(JUDGE, self._judge)
        app.router.add_post(PREFETCH, self._prefetch)
        return app

    async def load(self, config: Config) -> None:
        self._loading = True
        try:
            probe = LocalProbe(config.probe, await asyncio.to_thread(reader_detectors, config))
            await probe.start()
        finally:
            self._loading = False
        self._probes.insert(0, probe)
        log.info("the probe is ready", detectors=probe.versions)
        await self.close(keep=2)

    async def close(self, keep: int = 0) -> None:
        while len(self._probes) > keep:
            await self._probes.pop().close()

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if request.path not in ("/healthz", "/readyz"):
            if self._key and not hmac.compare_digest(given, f"Bearer {self._key}".encode()):
                raise web.HTTPUnauthorized
            if "Origin" in request.headers:  # any page that the operator opens can reach loopback
                raise web.HTTPForbidden
        try:
            return await handler(request)
        except Unscored as unscored:
            return web.Response(status=503, headers={"x-probe-reason": unscored.reason})

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(status=200 if self._probes or request.path == "/healthz" else 503)

    async def _state(self, request: web.Request) -> web.Response:
        versions = [version for probe in self._probes for version in probe.versions]
        return web.json_response({"versions": versions, "loading": self._loading})

    async def _judge(self, request: web.Request) -> web.Response:
        probe, ask = await self._read(request)
        if not ask.case.has_text:
            raise web.HTTPBadRequest
        opinion = await probe.judge(ask.versions[0], ask.case)
        return web.Response(body=msgspec.json.encode(opinion), content_type="application/json")

    async def _prefetch(self, request: web.Request) -> web.Response:
        probe, ask = await self._read(request)
        probe.prefetch(ask.versions, ask.case.prompt)
        return web.Response(status=204)

    async def _read(self, request: web.Request) -> tuple[LocalProbe, Ask]:
        try:
            ask = Ask.decode(await request.read())
        except (ValueError, RecursionError):
            raise web.HTTPBadRequest from None
        if not ask.versions or ask.case.start < 0 or ask.case.is_too_long:
            raise web.HTTPBadRequest
        for probe in self._probes:
            if set(ask.versions) <= set(probe.versions):
                return probe, ask
        raise Unscored("probe_unavailable")


async def serve(config: Config, sock: socket.socket, reload: Callable[[], Config], parent: int | None = None) -> None:
    """Answers from the start, so that gateways can tell a long download from a wrong address."""
    server, reloads = ProbeServer(config.probe.api_key), asyncio.Event()
    if hasattr(signal, "SIGHUP"):
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloads.set)

    async def keep_loaded() -> None:
        await server.load(config)
        while await reloads.wait():
            reloads.clear()
            try:
                await server.load(reload())
            except Exception as error:
                log.exception("kept the old config", problem=str(error) if isinstance(error, InputError) else None)

    runner = web.AppRunner(server.app(), access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.SockSite(runner, sock).start()
    log.info("the probe is listening", url=url_of(sock))
    tasks = [asyncio.create_task(keep_loaded()), asyncio.create_task(until_stopped(parent))]
    try:
        await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
        await runner.cleanup()
        await server.close()
