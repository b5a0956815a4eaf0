"""`POST /v1/uncertainty/score`: the annotation for an answer that the caller already has."""

import asyncio

import msgspec
from aiohttp import web

from detectors.errors import InputError
from detectors.row_scores import fits
from detectors.rows import model_alias, parse_row
from gateway.errors import ApiError
from gateway.proxy.apis.base import LONGEST_MODEL
from gateway.proxy.judge import Judge, wants_detail
from gateway.proxy.outlet import limit_values, read_body
from gateway.setup import Plan, Setup
from gateway.state import GATEWAY

routes = web.RouteTableDef()

_LARGE = 1 << 18


@routes.post("/v1/uncertainty/score")
async def score(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    setup, caller = gateway.setup, gateway.keys.caller(request)
    body = await read_body(request, setup.config.limits)
    limit_values(body, 4 * setup.config.limits.request_values)  # a token's logprobs are up to 200 values
    try:
        row = await asyncio.to_thread(parse_row, body) if len(body) > _LARGE else parse_row(body)
    except InputError as error:
        raise ApiError(400, "invalid_row", str(error)) from None
    plan, answer = _plan(setup, (row.model or "")[:LONGEST_MODEL], caller.name), row.answer
    if answer.logprobs is not None:  # as many ranks as the same answer would get in traffic
        answer.logprobs = answer.logprobs.up_to(plan.k)
    judge = Judge(setup, plan, gateway.probe, detail=wants_detail(request.headers))
    verdict = await judge.answer(answer)
    return web.Response(
        body=msgspec.json.encode({"id": row.id, "uncertainty": verdict.note}), content_type="application/json"
    )


def _plan(setup: Setup, model: str, client: str) -> Plan:
    """A completion names a dated snapshot, where the config and the request for it mostly name the alias."""
    exact, alias = setup.plan(model, client), setup.plan(model_alias(model), client)
    if not all(fits(each.detector, model) for each in alias.detectors if each not in exact.detectors):
        return exact
    return max(exact, alias, key=lambda plan: (len(plan.detectors), len(plan.rules)))
