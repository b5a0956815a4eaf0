"""One model's attempt at a call: asking the upstream, reading its reply, and judging each choice."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from aiohttp import ClientResponse
from multidict import CIMultiDict

from detectors.answer import Answer
from gateway.errors import ApiError
from gateway.proxy.apis.base import Call
from gateway.proxy.events import Splitter, too_large
from gateway.proxy.judge import Judge
from gateway.proxy.negotiation import REFUSALS, next_try
from gateway.proxy.outlet import Outlet
from gateway.proxy.plain_reply import read_plain
from gateway.proxy.policy import Verdict
from gateway.proxy.relay import DetailedRelay, LiveRelay, Relay
from gateway.proxy.sentence_relay import SentenceRelay, Sentences
from gateway.proxy.upstream import cut_short, read_all, read_some
from gateway.setup import Setup
from gateway.state import Gateway

_USAGE_WAIT = 0.5
"""Seconds that a finishing chunk waits for the usage behind it, which belongs in the same audit record."""
_LARGE = 1 << 20
"""A reply of this size is parsed in a thread, so that other streams get their turn in between."""


class Attempt:
    response: ClientResponse | None = None
    body = b""
    """The reply, unless it is a stream."""
    stopped = False
    """A verdict ended the stream before the upstream did."""
    first_byte: float | None = None
    ended: float | None = None
    _sent_k: int | None = None
    _usage_due = 0.0

    def __init__(self, gateway: Gateway, setup: Setup, call: Call, client: str, *, detail: bool) -> None:
        self.call, self.plan = call, setup.plan(call.model, client)
        self.judge = Judge(setup, self.plan, gateway.probe, detail=detail)
        self.verdicts: dict[int, Verdict] = {}
        self.started = time.perf_counter()
        self.reading = call.reading(self.plan.k, None)
        self.relay = Relay(self.reading, 0)
        self._gateway, self._limits, self._client, self._detail = gateway, setup.config.limits, client, detail

    async def ask(self, headers: CIMultiDict[str], query: str) -> ClientResponse:
        """Forces as many logprobs as the upstream will give. If it gives none, it gets the client's own request."""
        call, endpoint, gateway = self.call, self.plan.endpoint, self._gateway
        url = endpoint.url(call.target, query)
        self.judge.prepare(call.messages())
        k = first = gateway.lessons.first_try(call, endpoint.host, self._client, self.plan.k)
        while True:
            body = call.encode(k)
            self.response = await gateway.upstreams.send(endpoint, "POST", url, headers, body, decompress=True)
            if k is None or self.response.status not in REFUSALS:
                break
            refusal = await read_all(self.response, self._limits.event_bytes)
            k = next_try(call, k, refusal) if k == first else None
        if k != first and self.response.status == 200:
            gateway.lessons.learn(call, endpoint.host, self._client, k)
        self.reading = self.relay.reading = call.reading(self.plan.k, k)
        self._sent_k = k
        return self.response

    @property
    def is_stream(self) -> bool:
        assert self.response is not None
        kind = self.response.headers.get("Content-Type", "").lower()
        labelled = "event-stream" in kind or (self.call.stream and "json" not in kind and "html" not in kind)
        return labelled and self.response.status < 300

    async def read_body(self) -> None:
        assert self.response is not None
        self.body = await read_all(self.response, self._limits.event_bytes)
        self.ended = time.perf_counter()
        if self.response.status < 300:
            read = partial(read_plain, self.body, partial(self.call.reading, self.plan.k, self._sent_k))
            self.reading, event = await asyncio.to_thread(read) if len(self.body) > _LARGE else read()
            self.relay.reading, self.relay.held = self.reading, [event]
            self.body = b"" if self.reading.complete else self.body

    async def read_stream(self, outlet: Outlet | None, settle: Callable[[], Awaitable[None]]) -> None:
        """Reads to the end, or to a verdict that ends the stream early. Without an outlet, all of it is held."""
        assert self.response is not None
        response, reading, limits = self.response, self.reading, self._limits
        relay = self.relay = self._relay_type(outlet)(reading, limits.held_bytes)
        splitter, chunk = Splitter(limits.event_bytes, limits.stream_bytes), b"more"
        if outlet and relay.is_live:
            await outlet.write(b"")
        while chunk and not reading.done and not self.stopped:
            chunk = await (self._read_tail(outlet, settle) if reading.finished else read_some(response))
            for event in splitter.feed(chunk) if chunk else splitter.close():
                if len(event.data) > _LARGE:
                    await asyncio.to_thread(relay.take, event)
                else:
                    relay.take(event)
                if relay.due:
                    await (settle() if relay.is_live else self._judge_held())
                    if self.stopped:
                        break
            self.first_byte = self.first_byte or time.perf_counter()
            if relay.ready and outlet:
                await outlet.write(relay.flush())
        self.ended = time.perf_counter()
        if self.stopped:
            response.close()
        elif not (reading.complete or reading.failure or reading.done):
            raise cut_short()

    async def judge_choices(self, *, all_of_them: bool) -> None:
        """Gives a verdict to each choice that has finished, or at the end of the reply to every one."""
        for index, draft in self.reading.drafts.items():
            if index in self.verdicts or not (all_of_them or draft.finish_reason):
                continue
            if self.reading.damaged:
                draft.fault = "malformed_reply"
            sentences = None if index or draft.arguments else self._sentences_under_way()
            if sentences:
                sentences.catch_up(is_end=True)
            failed = sentences and await self._judge_sentences(sentences)
            verdict = await self.judge.draft(draft, self.call.messages(index), may_withhold=not sentences)
            if failed and failed.withheld:
                failed.answer, verdict = verdict.answer, failed
            elif failed:  # in shadow mode
                verdict.decision, verdict.rule = failed.decision, failed.rule
            self.verdicts[index] = verdict

    def close(self) -> None:
        """Unless the reply was read to its end, this hangs up, which stops the upstream generating."""
        if self.response:
            self.response.close()

    def _relay_type(self, outlet: Outlet | None) -> type[Relay]:
        if outlet and not self.plan.guards:
            return DetailedRelay if self._detail else LiveRelay
        return SentenceRelay if outlet and self._goes_by_sentence() else Relay

    def _goes_by_sentence(self) -> bool:
        releases = {rule.release for rule in self.plan.rules if rule.withholds}
        return releases == {"sentences"} and self.call.is_one_prose_answer

    def _sentences_under_way(self) -> Sentences | None:
        """Those of a stream that has begun to go out by sentence, or would have but for shadow mode."""
        if isinstance(self.relay, SentenceRelay):
            return self.relay.sentences if self.relay.sentences.passed else None
        return Sentences(self.reading) if self.relay.is_live and self._goes_by_sentence() else None

    async def _read_tail(self, outlet: Outlet | None, settle: Callable[[], Awaitable[None]]) -> bytes:
        """Reads once a choice has finished. On a live stream its finishing chunk is waiting, and not for long."""
        assert self.response is not None
        try:
            if outlet and self.relay.is_live and self.relay.held:
                self._usage_due = self._usage_due or asyncio.get_running_loop().time() + _USAGE_WAIT
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(self._usage_due):
                        return await read_some(self.response)
                await settle()
                await outlet.write(self.relay.flush())
            return await read_some(self.response)
        except ApiError as error:
            if self.reading.complete and error.code.startswith("upstream"):
                return b""
            raise

    async def _judge_held(self) -> None:
        """Judges what is due in a held stream, which may stop it."""
        relay, drafts = self.relay, self.reading.drafts
        if relay.overflowed and not drafts:
            raise too_large("limits.held_bytes")
        if relay.overflowed:
            self.verdicts = {index: self.judge.overflowed(self.so_far(index)) for index in drafts}
        elif isinstance(relay, SentenceRelay):
            if failed := await self._judge_sentences(relay.sentences):
                failed.answer, self.verdicts[0] = self.so_far(0), failed
            relay.release_passed()
        self.stopped = bool(self.verdicts)

    async def _judge_sentences(self, sentences: Sentences) -> Verdict | None:
        """The verdict on the first that fails."""
        while sentence := sentences.next():
            verdict = await self.judge.answer(sentence)
            if verdict.decision == "block":
                return verdict
            sentences.accept()
        return None

    def so_far(self, index: int) -> Answer:
        """What there is of a choice that will not be read to its end."""
        draft = self.reading.drafts.get(index)
        return Answer(draft.text if draft else "", self.call.messages(index), reason="incomplete")
