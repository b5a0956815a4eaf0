"""Scores an answer with a plan's detectors and applies its rules."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import structlog

from detectors.annotation import Named, Uncertainty, annotate
from detectors.answer import Answer, Messages
from detectors.detector import Detector, Finding
from detectors.draft import Draft
from gateway.audit.gathering import next_step
from gateway.config import Rule
from gateway.proxy.policy import Subject, Verdict, decide
from gateway.setup import Plan, Setup

if TYPE_CHECKING:
    from gateway.probe.service import Probe

log = structlog.get_logger()

_MANY_PIECES = 4000
"""Longer answers take milliseconds to score, which is too long for the event loop."""


def wants_detail(headers: Mapping[str, str]) -> bool:
    return headers.get("x-uncertainty-detail", "").lower() == "tokens"


class Judge:
    __slots__ = ("_detail", "_plan", "_probe", "_setup")

    def __init__(self, setup: Setup, plan: Plan, probe: "Probe | None", *, detail: bool = False) -> None:
        self._setup, self._plan, self._probe, self._detail = setup, plan, probe, detail

    def prepare(self, messages: Messages) -> None:
        if self._probe and self._plan.readers:
            self._probe.prefetch(self._plan.readers, messages)

    async def draft(self, draft: Draft, messages: Messages, *, may_withhold: bool = True) -> Verdict:
        answer = _read(draft.answer, draft, messages)
        await next_step()
        note = await self.score(answer)
        await next_step()
        subject = Subject(None, note) if answer.is_call else Subject(note)
        if draft.arguments and not answer.is_call and any(rule.tool_calls == "judge" for rule in self._plan.rules):
            subject.calls = await self.score(_read(draft.tool_answer, draft, messages))
        verdict = self._decide(Verdict(note, answer), subject, may_withhold)
        if verdict.withheld and draft.arguments and not draft.fault:
            # An earlier rule may have withheld the text before one that judges the calls had its say.
            on_calls, _ = decide(self._plan.guards, Subject(None, subject.calls), self._setup.config.policy.on_unscored)
            verdict.keeps_calls = on_calls == "allow"
        return verdict

    async def answer(self, answer: Answer) -> Verdict:
        note = await self.score(answer)
        return self._decide(Verdict(note, answer), Subject(None, note) if answer.is_call else Subject(note), True)

    def overflowed(self, answer: Answer) -> Verdict:
        verdict = Verdict(Uncertainty(reason="held_too_large"), answer)
        rules = self._plan.guards or [Rule(name="limits.held_bytes", score="entropy", above=0, action="block")]
        verdict.enforce("block", rules[0])
        return verdict

    async def score(self, answer: Answer) -> Uncertainty:
        """Never raises: a fault in scoring must not cost the client its answer."""
        read: dict[int, Finding] = {}
        if self._probe and self._plan.readers:
            found = await asyncio.gather(*(self._probe.find(each, answer) for each in self._plan.readers))
            read = dict(zip(map(id, self._plan.readers), found, strict=True))
        if len(answer.starts) > _MANY_PIECES:
            return await asyncio.to_thread(self._annotate, answer, read)
        return self._annotate(answer, read)

    def _annotate(self, answer: Answer, read: dict[int, Finding]) -> Uncertainty:
        try:
            findings = [
                Named(each.name, each.detector.version, read.get(id(each.detector)) or _find(each.detector, answer))
                for each in self._plan.detectors
            ]
            return annotate(answer, findings, detail=self._detail)
        except Exception:
            log.exception("scoring failed")
            return Uncertainty(reason="scoring_error")

    def _decide(self, verdict: Verdict, subject: Subject, may_withhold: bool) -> Verdict:
        rules = self._plan.rules if may_withhold else [rule for rule in self._plan.rules if not rule.withholds]
        decision, rule = decide(rules, subject, self._setup.config.policy.on_unscored)
        if self._setup.enforcing:
            verdict.enforce(decision, rule)
        else:
            verdict.decision, verdict.rule = decision, rule
        return verdict


@contextmanager
def sparing(answer: Answer) -> Iterator[None]:
    """A fault while reading an answer's tokens leaves it unscored, and costs the client nothing else."""
    try:
        yield
    except Exception:
        log.exception("reading an answer failed")
        answer.logprobs, answer.reason = None, "scoring_error"


def _read(read: Callable[[Messages], Answer], draft: Draft, messages: Messages) -> Answer:
    try:
        return read(messages)
    except Exception:
        log.exception("reading an answer failed")
        return Answer(draft.text, messages, reason="scoring_error")


def _find(detector: Detector, answer: Answer) -> Finding:
    try:
        return detector.find(answer)
    except Exception:
        log.exception("a detector failed", method=detector.method)
        return Finding(None, "scoring_error")
