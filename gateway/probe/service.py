"""The probe as the pipeline sees it, whether the reader runs in this process or behind `probe.url`."""

import asyncio
from collections.abc import Sequence
from typing import cast

import structlog

from detectors.answer import Answer, Messages
from detectors.detector import Detector, Finding
from detectors.probe.detector import ProbeDetector
from detectors.probe.prompt import case_of, prompt_of
from gateway.probe.config import ProbeConfig
from gateway.probe.local import LocalProbe
from gateway.probe.remote import RemoteProbe
from gateway.probe.wire import Unscored

log = structlog.get_logger()


class Probe:
    def __init__(self, config: ProbeConfig, detectors: Sequence[Detector]) -> None:
        self._config = config
        self._backend = (RemoteProbe if config.url else LocalProbe)(config, cast(Sequence[ProbeDetector], detectors))

    async def start(self) -> None:
        try:
            await self._backend.start()
        except BaseException:
            await self._backend.close()
            raise

    async def close(self) -> None:
        """Lets work in hand finish."""
        await self._backend.close()

    def prefetch(self, detectors: Sequence[Detector], messages: Messages) -> None:
        """Starts on the prompt while the upstream generates. Never blocks or raises."""
        try:
            prompt = prompt_of(messages, roles=self._config.context_roles)
            if wanting := [
                each for each in cast(Sequence[ProbeDetector], detectors) if not each.prompt_refusal(prompt)
            ]:
                self._backend.prefetch([each.version for each in wanting], prompt)
        except Exception:
            log.exception("the probe could not start on a prompt")

    async def find(self, detector: Detector, answer: Answer) -> Finding:
        """Never raises."""
        probe, skipped = cast(ProbeDetector, detector), None
        try:
            case = case_of(answer, self._config.context_roles)
            skipped = list(case.prompt.skipped)
            if not (reason := probe.refusal(answer, case)):
                async with asyncio.timeout(self._config.timeout):
                    return probe.finding(answer, case, await self._backend.judge(probe.version, case))
        except TimeoutError:
            reason = "probe_timeout"
        except Unscored as unscored:
            reason = unscored.reason
        except Exception:
            log.exception("the probe failed")
            reason = "probe_error"
        return Finding(None, reason, skipped=skipped)
