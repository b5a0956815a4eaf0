"""A client's access to its own records: look an annotation up, and label it."""

from typing import Any

import msgspec
from aiohttp import web

from detectors.errors import InputError
from gateway.audit.entry import to_json
from gateway.audit.labels import add_label
from gateway.audit.queries import Attach, Stored, find
from gateway.auth import Caller
from gateway.errors import ApiError
from gateway.proxy.outlet import read_body
from gateway.state import GATEWAY

routes = web.RouteTableDef()


class _Feedback(msgspec.Struct):
    hallucinated: bool


@routes.get("/v1/uncertainty/{id}")
async def look_up(request: web.Request) -> web.Response:
    caller = request.app[GATEWAY].keys.caller(request)
    stored = await _own_record(request, caller, ("text",))
    record = stored.record
    note = record["uncertainty"]
    # An answer that broke off may never have been judged, so what it said is hidden as well.
    if not caller.is_admin and (record["withheld"] or record["undelivered"] or record["outcome"] != "answered"):
        note["spans"] = []
        note.pop("sentences", None)
    elif stored.text and stored.text["fields"]:
        note["fields"] = stored.text["fields"]
    label = record["label"]
    return _reply(note | {"id": record["id"], "hallucinated": label["hallucinated"] if label else None})


@routes.post("/v1/uncertainty/{id}/feedback")
async def feedback(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    caller = gateway.keys.caller(request)
    try:
        said = msgspec.json.decode(await read_body(request, gateway.config.limits), type=_Feedback)
    except (ValueError, RecursionError):
        message = 'The body must be {"hallucinated": true} or {"hallucinated": false}.'
        raise ApiError(400, "invalid_feedback", message, "hallucinated") from None
    name = (await _own_record(request, caller)).record["id"]
    audit = gateway.audit
    try:
        label = await audit.run(add_label, audit.chain, name, said.hallucinated, caller.name, by_admin=caller.is_admin)
    except InputError:  # pruned a moment ago
        raise _unknown() from None
    return _reply({"id": name, "hallucinated": label["hallucinated"]})


async def _own_record(request: web.Request, caller: Caller, attach: Attach = ()) -> Stored:
    stored = await request.app[GATEWAY].audit.run(find, request.match_info["id"], attach=attach)
    if not stored or not (caller.is_admin or stored.record["client"] == caller.name):
        raise _unknown()
    return stored


def _unknown() -> ApiError:
    return ApiError(404, "unknown_record", "No record has this id, or it belongs to another key.", "id")


def _reply(body: dict[str, Any]) -> web.Response:
    return web.Response(body=to_json(body), content_type="application/json", headers={"cache-control": "no-store"})
