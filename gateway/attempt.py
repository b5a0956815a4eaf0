"""One model's attempt at a call: asking the upstream, reading its reply, and judging each choice."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from aiohttp import ClientResponse
from multidict import CIMultiDict

from detectors.answer import Answer
from detectors.draft import Draft
from gateway.apis.base import Call
from gateway.errors import ApiError
from gateway.events import Event, Splitter, too_large
from gateway.judge import Judge
from gateway.negotiation import REFUSALS, next_try
from gateway.outlet import Outlet
from gateway.policy import Verdict
from gateway.relay import DetailedRelay, LiveRelay, Relay
from gateway.sentence_relay import SentenceRelay
from gateway.setup import Setup
from gateway.state import Gateway
from gateway.upstream import cut_short, read_all, read_some, watch_silence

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
            event = Event(b"", self.body)
            self.relay.held.append(event)
            if len(self.body) > _LARGE:
                await asyncio.to_thread(self.reading.read, event)
            else:
                self.reading.read(event)
            self.body = b"" if self.reading.complete else self.body

    async def read_stream(self, outlet: Outlet | None, settle: Callable[[], Awaitable[None]]) -> None:
        """Reads to the end, or to a verdict that ends the stream early. Without an outlet, all of it is held."""
        assert self.response is not None
        response, reading, limits = self.response, self.reading, self._limits
        relay = self.relay = self._relay_type(outlet)(reading, limits.held_bytes)
        is_live, splitter, room = isinstance(relay, LiveRelay), Splitter(limits.event_bytes), limits.stream_bytes
        watch_silence(response, self.plan.endpoint.upstream.timeout)
        if outlet and is_live:
            await outlet.write(b"")
        while not reading.done:
            chunk = await (self._read_tail(is_live) if reading.finished else read_some(response))
            if chunk is None:
                await settle()
            elif (room := room - len(chunk)) < 0:
                raise too_large("limits.stream_bytes")
            for event in splitter.feed(chunk) if chunk else () if chunk is None else splitter.close():
                relay.take(event)
                if relay.due and await (settle() if is_live else self._judge_held()):
                    self.stopped = True
                    response.close()
                    return
            self.first_byte = self.first_byte or time.perf_counter()
            if relay.ready and outlet:
                await outlet.write(relay.flush())
            if chunk == b"":
                break
        self.ended = time.perf_counter()
        if not (reading.complete or reading.failure or reading.done):
            raise cut_short()

    async def judge_choices(self, *, all_of_them: bool) -> None:
        """Gives a verdict to each choice that has finished, or at the end of the reply to every one."""
        reading, relay = self.reading, self.relay
        for index, draft in reading.drafts.items():
            if index in self.verdicts or not (all_of_them or draft.finish_reason):
                continue
            if reading.damaged:
                draft.fault = "malformed_reply"
            by_sentence = isinstance(relay, SentenceRelay) and relay.passed and not draft.arguments
            if by_sentence and isinstance(relay, SentenceRelay):
                relay.finish()
                if await self._judge_held():
                    return
            messages = self.call.messages(index)
            self.verdicts[index] = await self.judge.draft(draft, messages, may_withhold=not by_sentence)

    def close(self) -> None:
        """Unless the reply was read to its end, this hangs up, which stops the upstream generating."""
        if self.response:
            self.response.close()

    def _relay_type(self, outlet: Outlet | None) -> type[Relay]:
        guards = self.plan.guards
        if outlet and not guards:
            return DetailedRelay if self._detail else LiveRelay
        by_sentence = all(rule.release == "sentences" for rule in guards) and self.call.is_one_prose_answer
        return SentenceRelay if outlet and by_sentence else Relay

    async def _read_tail(self, is_live: bool) -> bytes | None:
        """Reads once a choice has finished. None means that its finishing chunk has waited long enough."""
        assert self.response is not None
        try:
            async with asyncio.timeout(_USAGE_WAIT if is_live and self.relay.held else None):
                return await read_some(self.response)
        except TimeoutError:
            return None
        except ApiError:
            if self.reading.complete:
                return b""
            raise

    async def _judge_held(self) -> bool:
        """Judges what is due in a held stream, and says whether that ends it."""
        relay, drafts = self.relay, self.reading.drafts
        if relay.overflowed:
            if not drafts:
                raise too_large("limits.held_bytes")
            for index, draft in drafts.items():
                self.verdicts[index] = self.judge.overflowed(self._so_far(index, draft))
            return True
        while isinstance(relay, SentenceRelay) and (sentence := relay.next_sentence()):
            verdict = await self.judge.answer(sentence)
            if verdict.withheld:
                verdict.answer = self._so_far(0, drafts[0])
                self.verdicts[0] = verdict
                return True
            relay.pass_sentence()
        return False

    def _so_far(self, index: int, draft: Draft) -> Answer:
        return Answer(draft.text, self.call.messages(index), reason="incomplete")
