"""Runs readers in one thread of this process. The queues are touched only on the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import structlog

from detectors.probe.detector import ProbeDetector
from detectors.probe.prompt import Case, Prompt
from detectors.probe.reading import Opinion
from gateway.probe.config import ProbeConfig
from gateway.probe.wire import Unscored

if TYPE_CHECKING:
    from detectors.probe.reader import Errand, Reader

log = structlog.get_logger()
_T = TypeVar("_T")


@dataclass(slots=True, eq=False)
class _Work:
    reader: "Reader"
    case: Case
    """Without text, for a prompt that is read ahead."""
    waiters: list[tuple[ProbeDetector, asyncio.Future[Opinion]]] = field(default_factory=list)
    errand: "Errand | None" = None

    @property
    def left(self) -> int:
        """Work that has not been looked at counts as none, so that it is looked at next."""
        return self.errand.left if self.errand else 0


class LocalProbe:
    def __init__(self, config: ProbeConfig, detectors: Sequence[ProbeDetector]) -> None:
        self._config = config
        self._detectors = {each.version: each for each in detectors}
        self._readers: dict[str, Reader] = {}
        self._answers: dict[tuple[Reader, Case], _Work] = {}
        self._prompts = deque[_Work](maxlen=config.max_queue)
        self._thread = ThreadPoolExecutor(1, "probe")
        self._runner: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def versions(self) -> list[str]:
        return list(self._detectors)

    async def start(self) -> None:
        for version, detector in self._detectors.items():
            log.info("loading the reader", reader=detector.reader)
            self._readers[version] = await self._in_thread(detector.open_reader, self._config.device)

    async def close(self) -> None:
        self._closed = True
        self._prompts.clear()
        if self._runner:
            await self._runner
        self._thread.shutdown(wait=False)
        self._readers.clear()

    def prefetch(self, versions: Sequence[str], prompt: Prompt) -> None:
        if not self._closed:
            readers = {self._readers[version] for version in versions}
            self._prompts.extend(_Work(reader, Case(prompt, "")) for reader in readers)
            self._wake()

    async def judge(self, version: str, case: Case) -> Opinion:
        """Cancelling the call stops the work at the next batch."""
        if self._closed:
            raise Unscored("probe_unavailable")
        reader = self._readers[version]
        for ahead in [each for each in self._prompts if each.reader is reader and each.case.prompt == case.prompt]:
            self._prompts.remove(ahead)  # the answer's own reading picks up where this one has got to
        key = (reader, case)
        if key not in self._answers and len(self._answers) >= self._config.max_queue:
            raise Unscored("probe_overloaded")
        work = self._answers.setdefault(key, _Work(reader, case))
        waiter = (self._detectors[version], asyncio.Future[Opinion]())
        work.waiters.append(waiter)
        self._wake()
        try:
            return await waiter[1]
        finally:
            work.waiters.remove(waiter)
            if not work.waiters:
                del self._answers[key]

    def _wake(self) -> None:
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())

    async def _run(self) -> None:
        while batch := self._next_batch():
            try:
                await self._in_thread(_advance, batch)
                for work in batch:
                    await self._conclude(work)
            except Exception as error:
                log.exception("the reader failed")
                # The others get another try without the likeliest cause.
                culprit = next((work for work in batch if not work.errand), None) or max(batch, key=lambda w: w.left)
                self._drop(culprit, "probe_out_of_memory" if isinstance(error, MemoryError) else "probe_error")

    def _next_batch(self) -> list[_Work]:
        """Answers before prompts, and the nearly done first, so that overload does not leave everything half read."""
        awaited = [work for work in self._answers.values() if any(not future.done() for _, future in work.waiters)]
        due = sorted(awaited, key=lambda work: work.left) or self._prompts
        return [work for work in due if work.reader is due[0].reader]

    async def _conclude(self, work: _Work) -> None:
        if work.errand is None or work.left:
            return
        if work in self._prompts:
            self._prompts.remove(work)
        for detector, future in list(work.waiters):
            try:
                opinion = await self._in_thread(_judge, detector, work)
            except Exception:
                log.exception("a detector failed", method=detector.method)
                self._drop(work, "probe_error")
                return
            if not future.done():
                future.set_result(opinion)

    def _drop(self, work: _Work, reason: str) -> None:
        if work in self._prompts:
            self._prompts.remove(work)
        for _, future in work.waiters:
            if not future.done():
                future.set_exception(Unscored(reason))

    async def _in_thread(self, function: Callable[..., _T], *arguments: object) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)


def _advance(batch: Sequence[_Work]) -> None:
    reader = batch[0].reader
    for work in batch:
        if work.errand is None:
            work.errand = reader.begin(work.case) if work.case.text else reader.begin_prompt(work.case.prompt)
    if unfinished := [work.errand for work in batch if work.errand and work.left]:
        reader.step(unfinished)


def _judge(detector: ProbeDetector, work: _Work) -> Opinion:
    assert work.errand is not None
    return detector.head.judge(work.case, work.errand.reading)
