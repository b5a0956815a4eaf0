"""Health and metrics routes."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from gateway import metrics
from gateway.errors import ApiError
from gateway.state import GATEWAY

routes = web.RouteTableDef()


@routes.get("/healthz")
async def healthz(request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


@routes.get("/readyz")
async def readyz(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    audit = {"audit": "ok" if gateway.audit.ready else "unavailable"}
    try:
        gateway.audit.admit()
    except ApiError as error:
        return web.json_response({"status": "unavailable", **audit, "message": str(error)}, status=503)
    return web.json_response({"status": "ready", **audit})


@routes.get("/metrics")
async def read_metrics(request: web.Request) -> web.Response:
    return web.Response(body=await asyncio.to_thread(metrics.render), headers={"Content-Type": CONTENT_TYPE_LATEST})


async def sample_gauges(app: web.Application) -> AsyncIterator[None]:
    """Any worker may be the one that is scraped, so each writes its levels down as it goes."""
    gateway = app[GATEWAY]
    metrics.RELOADS.labels("refused")  # Prometheus sees no rise in a series that begins at 1

    async def sample() -> None:
        lost = 0
        while True:
            metrics.IN_FLIGHT.set(gateway.in_flight)
            metrics.AUDIT_BACKLOG.set(gateway.audit.backlog)
            metrics.AUDIT_READY.set(gateway.audit.ready)
            metrics.AUDIT_LOST.inc(gateway.audit.lost - lost)
            lost = gateway.audit.lost
            await asyncio.sleep(0.25)

    sampler = asyncio.create_task(sample())
    yield
    sampler.cancel()
