"""Asks a `qualm probe` process."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import aiohttp
import msgspec
import structlog

from detectors.errors import InputError
from detectors.probe.detector import ProbeDetector
from detectors.probe.prompt import Case, Prompt
from detectors.probe.reading import Opinion
from gateway.probe.config import ProbeConfig
from gateway.probe.wire import JUDGE, PREFETCH, READY, Ask, Unscored

log = structlog.get_logger()

PATIENCE = 30.0
"""Seconds for a probe process to come up or to notice a new config. One that says it is loading gets all it needs."""
_PAUSE = 0.2


class RemoteProbe:
    def __init__(self, config: ProbeConfig, detectors: Sequence[ProbeDetector]) -> None:
        self._config, self._detectors = config, detectors
        self._url = str(config.url).rstrip("/")
        self._prefetches: set[asyncio.Task[None]] = set()
        self._asking = 0

    async def start(self) -> None:
        headers = {"Content-Type": "application/json"}
        if self._config.api_key:
            headers["Authorization"] = f"Bearer {self._config.api_key}"
        self._session = aiohttp.ClientSession(
            headers=headers, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
        )
        log.info("waiting for the probe process", url=self._url)
        waited, clock = 0.0, asyncio.get_running_loop().time
        while waited < PATIENCE:
            began = clock()
            problem, loading = await self._problem()
            if problem is None:
                return
            await asyncio.sleep(_PAUSE)
            waited += 0 if loading else clock() - began
        raise InputError(f"`probe.url`: {self._url} {problem}")

    async def close(self) -> None:
        for task in self._prefetches:
            task.cancel()
        while self._asking or self._prefetches:
            await asyncio.sleep(0.01)
        await self._session.close()

    def prefetch(self, versions: Sequence[str], prompt: Prompt) -> None:
        if len(self._prefetches) < self._config.max_queue and not self._session.closed:
            task = asyncio.create_task(self._prefetch(Ask(list(versions), Case(prompt, ""))))
            self._prefetches.add(task)
            task.add_done_callback(self._prefetches.discard)

    async def judge(self, version: str, case: Case) -> Opinion:
        if self._session.closed:
            raise Unscored("probe_unavailable")
        if self._asking >= self._config.max_queue * len(self._detectors):
            raise Unscored("probe_overloaded")
        self._asking += 1
        try:
            async with self._session.post(self._url + JUDGE, data=Ask([version], case).encode()) as response:
                if response.status == 200:
                    return msgspec.json.decode(await response.read(), type=Opinion)
                raise Unscored(response.headers.get("x-probe-reason", "probe_unavailable"))
        except aiohttp.ClientError:
            raise Unscored("probe_unavailable") from None
        finally:
            self._asking -= 1

    async def _prefetch(self, ask: Ask) -> None:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with (
                asyncio.timeout(self._config.timeout),
                self._session.post(self._url + PREFETCH, data=ask.encode()),
            ):
                pass

    async def _problem(self) -> tuple[str | None, bool]:
        """What keeps the probe process from serving our detectors, and whether it is still loading."""
        try:
            async with asyncio.timeout(5), self._session.get(self._url + READY) as response:
                if response.status == 401:
                    raise InputError(f"{self._url} refused `probe.api_key`; give it and the gateway the same key")
                state = msgspec.json.decode(await response.read(), type=_State)
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
            return "does not answer as a probe process; start `qualm probe` there, or remove the key", False
        for each in self._detectors:
            if each.version not in state.versions:
                return f"lacks {each.method}@{each.version}; give `qualm probe` the same `detectors`", state.loading
        return None, False


class _State(msgspec.Struct):
    versions: list[str]
    loading: bool
