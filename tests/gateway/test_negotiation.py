"""Upstreams that refuse the logprobs that the gateway forces."""

import json

import pytest
from aiohttp import web

from tests.support.replies import asked_k


def error(message, **more):
    return {"error": {"message": message, **more}}


def refuse(upstream, status, reply, when):
    async def handler(request):
        if when(json.loads(await request.read()), request):
            return web.json_response(reply, status=status)
        return await upstream.answer(request)

    upstream.handler = handler


def sent(upstream, api="chat"):
    return [asked_k(api, seen.body) for seen in upstream.seen]


@pytest.mark.parametrize(
    ("status", "reply", "limit"),
    [
        (400, error("Invalid value for 'top_logprobs': must be less than or equal to 5."), 5),
        (400, error("Invalid 'top_logprobs': integer above maximum value. Expected a value <= 5, but got 15."), 5),
        (400, {"message": "Requested sample logprobs of 15, which is greater than max allowed: 10", "code": 400}, 10),
        (422, {"error": "Input validation error: `top_n_tokens` must be >= 0 and <= 5. Given: 15"}, 5),
        (400, error("top_logprobs must be between 0 and 8 for grok-3"), 8),
        (400, error("logprobs: the valid range is [0, 5]"), 5),
        (400, error("top_logprobs must be in the range 0-6"), 6),
        (400, error("gpt-5.4: logprobs must be less than 4"), 3),
    ],
)
async def test_a_named_limit_is_used_and_remembered_for_everyone(start, upstream, api, stream, status, reply, limit):
    refuse(upstream, status, reply, lambda body, _: (asked_k(api, body) or 0) > limit)
    gateway = await start(top_logprobs=15)
    for key in "ab":
        note = (await gateway.ask(api, stream, headers={"Authorization": f"Bearer {key}"})).note
        assert (note["status"], note["top_logprobs"]) == ("scored", limit)
    assert sent(upstream, api) == [15, limit, limit]


@pytest.mark.parametrize(
    ("status", "reply"),
    [
        (403, error("You are not allowed to request logprobs from this model")),
        (400, error("Unsupported parameter: 'logprobs' is not supported with o4-mini.", code="unsupported_parameter")),
        (400, [error('Invalid JSON payload received. Unknown name "logprobs": Cannot find field.', code=400)]),
        (422, "nope"),
        (400, error("1 validation error: top_logprobs is too large")),
    ],
)
async def test_a_refusal_falls_back_to_the_clients_own_request_once(gateway, upstream, api, stream, status, reply):
    refuse(upstream, status, reply, lambda body, _: asked_k(api, body) is not None)
    for _ in range(2):
        answer = await gateway.ask(api, stream)
        assert (answer.text(), answer.note["reason"]) == ("Paris is the capital.", "no_logprobs")
    assert sent(upstream, api) == [5, None, None]


async def test_after_two_retries_the_client_gets_the_error_for_its_own_request(gateway, upstream):
    async def handler(request):
        k = asked_k("chat", await request.json())
        return web.json_response(error(f"logprobs must be at most {k - 1}" if k else "bad model"), status=400)

    upstream.handler = handler
    for _ in range(2):
        reply = await gateway.ask()
        assert (reply.status, reply.json) == (400, error("bad model"))
    assert sent(upstream) == [5, 4, None] * 2


async def test_a_request_that_was_not_altered_is_not_repeated(gateway, upstream):
    upstream.reply(error("top_logprobs must be at most 5"), 400)
    assert (await gateway.ask(logprobs=True, top_logprobs=10)).status == 400
    assert sent(upstream) == [10]


async def test_one_keys_refusal_leaves_scoring_on_for_others(gateway, upstream):
    refuse(upstream, 403, error("no"), lambda body, request: "logprobs" in body and "a" in request.headers["api-key"])
    notes = [(await gateway.ask(headers={"api-key": key})).note["status"] for key in "aba"]
    assert notes == ["unscored", "scored", "unscored"]


async def test_a_refusal_is_remembered_for_its_shape_and_model_only(gateway, upstream):
    refuse(upstream, 400, error("no"), lambda body, _: {"logprobs", "tools", "stream"} <= set(body))
    tools = [{"type": "function"}]
    assert (await gateway.ask(stream=True, tools=tools)).note["status"] == "unscored"
    assert (await gateway.ask(tools=tools)).note["status"] == "scored"
    assert (await gateway.ask(stream=True)).note["status"] == "scored"
    upstream.handler = upstream.answer
    assert (await gateway.ask(stream=True, tools=tools, model="other")).note["status"] == "scored"


async def test_a_lesson_expires(gateway, upstream, monkeypatch):
    monkeypatch.setattr("gateway.proxy.negotiation._REMEMBER_SECONDS", 0)
    refuse(upstream, 400, error("no"), lambda body, _: "logprobs" in body)
    await gateway.ask()
    upstream.handler = upstream.answer
    assert (await gateway.ask()).note["status"] == "scored"
