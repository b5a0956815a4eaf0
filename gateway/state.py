"""What a worker keeps between requests. None of it matters once the process is gone."""

import asyncio
from typing import TYPE_CHECKING

from aiohttp import web

from gateway.audit.log import AuditLog
from gateway.auth import Keys
from gateway.config import Config
from gateway.proxy.negotiation import Lessons
from gateway.proxy.upstream import Upstreams
from gateway.setup import Setup

if TYPE_CHECKING:
    from gateway.probe.service import Probe


class Gateway:
    upstreams: Upstreams

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.audit = AuditLog(setup.config.audit)
        self.lessons = Lessons()
        self.probe: Probe | None = None
        self.in_flight = 0
        self.draining = False

    @property
    def config(self) -> Config:
        return self.setup.config

    @property
    def keys(self) -> Keys:
        return self.setup.keys

    async def start(self) -> None:
        self.probe = await _start_probe(self.setup)
        await self.audit.start()
        self.upstreams = Upstreams()

    async def switch(self, setup: Setup) -> None:
        """New calls follow the new setup; those in flight keep theirs."""
        old = self.probe
        if _probe_needs(setup) != _probe_needs(self.setup):
            self.probe = await _start_probe(setup)
        self.setup, self.lessons = setup, Lessons()
        if old and old is not self.probe:
            self._retiring = asyncio.create_task(_retire(old, setup.config.drain_timeout))

    async def close(self) -> None:
        await self.upstreams.close()
        if self.probe:
            await self.probe.close()
        await self.audit.close()


GATEWAY = web.AppKey("gateway", Gateway)


def _probe_needs(setup: Setup) -> object:
    return setup.config.probe, [detector.version for detector in setup.readers]


async def _start_probe(setup: Setup) -> "Probe | None":
    if not setup.readers:
        return None
    from gateway.probe.service import Probe

    probe = Probe(setup.config.probe, setup.readers)
    await probe.start()
    return probe


async def _retire(probe: "Probe", after: float) -> None:
    try:
        await asyncio.sleep(after)
    finally:
        await probe.close()
