"""The path of every call, on all three APIs, streamed or not: admit, ask, read, judge, record, release."""

import asyncio
from contextlib import nullcontext

import structlog
from aiohttp import web
from multidict import CIMultiDict

from gateway.audit.gathering import next_step
from gateway.auth import Caller
from gateway.errors import ApiError, internal_error
from gateway.proxy import delivery
from gateway.proxy.apis.base import Call
from gateway.proxy.attempt import Attempt
from gateway.proxy.endpoint import end_to_end
from gateway.proxy.judge import wants_detail
from gateway.proxy.ledger import Ledger
from gateway.proxy.outlet import Outlet, limit_values, read_body
from gateway.proxy.paths import Target
from gateway.proxy.policy import Verdict
from gateway.state import Gateway

log = structlog.get_logger()

_CLIENT_LEFT = 499


class Exchange:
    def __init__(self, gateway: Gateway, request: web.Request, caller: Caller, api: type[Call]) -> None:
        self._gateway, self._setup = gateway, gateway.setup
        self._request, self._caller, self._api = request, caller, api
        self._ledger = Ledger(gateway.audit, self._setup, caller.name, api.api)
        self._attempts = self._ledger.attempts
        self._outlet = Outlet(request, self._setup.config.limits)
        self._own_headers = {"x-uncertainty-id": self._ledger.id}
        self._delivered: set[int] = set()

    async def run(self, target: Target) -> web.StreamResponse:
        try:
            return await self._answer(await self._admit(target))
        except (asyncio.CancelledError, ConnectionError):
            status, reason = (503, "shut_down") if self._gateway.draining else (_CLIENT_LEFT, "client_disconnected")
            self._ledger.close("disconnected", status, reason)
            raise
        except ApiError as error:
            return await self._fail(error)
        except Exception:
            return await self._fail(internal_error())
        finally:
            for attempt in self._attempts:
                attempt.close()

    async def _admit(self, target: Target) -> Call:
        limits = self._setup.config.limits
        body = await read_body(self._request, limits)
        limit_values(body, limits.request_values)
        call = self._api(body, target)
        if self._setup.plan(call.model, self._caller.name).guards:
            call.check_guardable()
        if references := call.references:
            call.forget_withheld(await self._gateway.audit.withheld_among(references) if self._setup.rules else set())
        return call

    async def _answer(self, call: Call) -> web.StreamResponse:
        first = self._begin(call)
        every = self._setup.config.policy.keep_alive_after
        with self._outlet.kept_alive(every, self._own_headers) if call.stream and first.plan.guards else nullcontext():
            await self._read(first, self._outlet)
            if not first.stopped and not first.reading.complete:
                return await self._pass_failure(first)
            await self._gateway.audit.gathering.join()
            await first.judge_choices(all_of_them=True)
            await self._escalate(first)
            await self._settle()
        return await self._outlet.finish(first.relay.flush())

    def _begin(self, call: Call) -> Attempt:
        detail = wants_detail(self._request.headers)
        self._attempts.append(Attempt(self._gateway, self._setup, call, self._caller.name, detail=detail))
        return self._attempts[-1]

    async def _read(self, attempt: Attempt, outlet: Outlet | None) -> None:
        endpoint = attempt.plan.endpoint
        # The client chose where its headers and query go, and any may hold a key. An escalation elsewhere gets none.
        is_chosen = endpoint.host == self._attempts[0].plan.endpoint.host
        headers = end_to_end(self._request.headers) if is_chosen else CIMultiDict()
        endpoint.headers(headers, attempt.call.target, with_client_key=not self._setup.keys.is_own(self._caller))
        headers["Accept-Encoding"] = "identity"  # a compressing upstream holds tokens back until it has a block
        headers["Content-Type"] = "application/json"
        response = await attempt.ask(headers, self._request.rel_url.raw_query_string if is_chosen else "")
        if outlet:
            outlet.mirror(response)
            outlet.headers.update(self._own_headers)
        if attempt.is_stream:
            # In a task of its own, since each chunk would otherwise wake every coroutine from the server down.
            await asyncio.create_task(attempt.read_stream(outlet, self._settle_finished))
        else:
            await attempt.read_body()
        if self._outlet.stream and not attempt.is_stream and response.status < 300:
            raise ApiError(502, "upstream_invalid_reply", "The upstream answered a streaming request without a stream.")

    async def _escalate(self, first: Attempt) -> None:
        """Asks one stronger model once. What that cannot mend is blocked."""
        wanted = {index: each for index, each in first.verdicts.items() if each.note.action == "escalate"}
        if not wanted:
            return
        rule = next(iter(wanted.values())).rule
        assert rule is not None and rule.escalate_to is not None
        second = self._begin(first.call.for_model(rule.escalate_to))
        try:
            await self._read(second, None)
            if second.reading.complete and second.is_stream == first.is_stream:
                await second.judge_choices(all_of_them=True)
        except ApiError as error:
            log.warning("escalation failed", id=self._ledger.id, code=error.code)
        second.verdicts = {index: each for index, each in second.verdicts.items() if index in wanted}
        for index, verdict in wanted.items():
            last = second.verdicts.get(index, verdict)
            if last.note.action == "escalate":
                last.enforce("block", last.rule)
            verdict.keeps_calls &= last is verdict
        self._ledger.name(delivery.final_verdicts(self._attempts))
        delivery.report_escalation(first, second)

    async def _settle_finished(self) -> None:
        if not self._attempts[0].reading.failure:
            await self._attempts[0].judge_choices(all_of_them=False)
            await self._settle()

    async def _settle(self) -> None:
        """Records the new verdicts, and only then lets what waited for them go."""
        relay, everything = self._attempts[0].relay, delivery.final_verdicts(self._attempts)
        verdicts: dict[int, Verdict] = {
            index: each for index, each in everything.items() if index not in self._delivered
        }
        self._delivered.update(verdicts)
        self._ledger.name(verdicts)
        if 0 in verdicts:
            self._own_headers |= delivery.headers_for(verdicts[0].note)
            self._outlet.headers.update(self._own_headers)
        refusal = delivery.refusal(verdicts)
        events = [] if refusal else delivery.compose(self._attempts, verdicts)
        await next_step()
        await self._ledger.commit(refusal.status if refusal else self._outlet.status)
        if len(self._attempts) > 1:  # the stronger model's choices that did not come, or were not needed
            outcome, reason = ("refused", "not_needed") if self._attempts[1].verdicts else ("upstream_error",) * 2
            self._ledger.close(outcome, self._outlet.status, reason)
        if refusal:
            raise refusal
        relay.held = events
        relay.release()

    async def _pass_failure(self, attempt: Attempt) -> web.StreamResponse:
        """The upstream gave no answer. Its own words go through, unless they could carry what a rule would judge."""
        assert attempt.response is not None
        status, guarded = attempt.response.status, bool(attempt.plan.guards)
        # llama.cpp quotes what it could not parse in a 500, and Groq in a 400's `failed_generation`.
        if guarded and (status < 400 or status == 500 or self._outlet.stream or b"failed_generation" in attempt.body):
            raise _in_own_words(attempt.reading.failure, status)
        self._ledger.close("upstream_error", status, "upstream_error")
        attempt.relay.release()
        return await self._outlet.finish(attempt.relay.flush() if attempt.is_stream else attempt.body)

    async def _fail(self, error: ApiError) -> web.StreamResponse:
        if error.status >= 500:
            log.warning("call failed", id=self._ledger.id, code=error.code)
        self._ledger.close("upstream_error" if self._attempts else "refused", error.status, error.code)
        if self._outlet.stream is None:
            error.headers |= self._own_headers
            return error.response()
        first = self._attempts[0]
        ending = first.reading.error_event(error, first.relay.sent)
        return await self._outlet.finish(first.relay.flush() + ending.encode())


def _in_own_words(failure: object, status: int) -> ApiError:
    code = failure.get("code") if isinstance(failure, dict) else None
    if type(code) is int and 400 <= code < 600:  # OpenRouter's errors inside a 200 carry their real status
        status = code
    message = f"The upstream gave no answer that the policy can judge (status {status}), and its reply may quote one."
    return ApiError(status if status >= 400 else 502, "upstream_error", message)
