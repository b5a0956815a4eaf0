"""The console's routes. Each one under /admin needs an admin key and answers in JSON."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Meta, Struct

from detectors.errors import InputError
from gateway.audit import labels, queries
from gateway.audit.entry import to_json
from gateway.audit.filters import Filter
from gateway.audit.moments import parse_moment
from gateway.console import overview, page, review
from gateway.console.session import describe_session
from gateway.errors import ApiError
from gateway.state import GATEWAY, Gateway

T = TypeVar("T")

_WITH_CONTENT: queries.Attach = ("text", "evidence")


class _Records(Struct, forbid_unknown_fields=True):
    since: str | None = None
    model: str | None = None
    client: str | None = None
    detector: str | None = None
    decision: str | None = None
    status: str | None = None
    outcome: str | None = None
    kind: str | None = None
    label: Literal["right", "wrong", "any"] | None = None
    score: str = "risk"
    above: float | None = None
    cursor: str | None = None


class _Sample(Struct, forbid_unknown_fields=True):
    model: str
    with_text: bool = True


class _Period(Struct, forbid_unknown_fields=True, kw_only=True):
    since: str | None = None

    @property
    def start(self) -> float | None:
        return parse_moment(self.since) if self.since else None


class _Traffic(_Period):
    model: str
    utc_offset: Annotated[int, Meta(ge=-1440, le=1440)] = 0


class _Scores(_Period):
    model: str
    score: str | None = None
    detector: str | None = None


async def _session(gateway: Gateway, request: web.Request, admin: str) -> object:
    return describe_session(gateway.setup, admin)


async def _records(gateway: Gateway, request: web.Request, admin: str) -> object:
    fields = msgspec.structs.asdict(_query(request, _Records))
    cursor, since, label = fields.pop("cursor"), fields.pop("since"), fields.pop("label")
    wanted = Filter(since=parse_moment(since) if since else None, **fields)
    return await gateway.audit.run(review.listing, wanted, label, cursor)


async def _record(gateway: Gateway, request: web.Request, admin: str) -> object:
    stored = await gateway.audit.run(queries.find, request.match_info["id"], attach=_WITH_CONTENT)
    if not stored:
        raise ApiError(404, "unknown_record", "No record has this id. Check it for typos; old records may be pruned.")
    return await asyncio.to_thread(review.opened, stored, gateway.setup)


async def _draw(gateway: Gateway, request: web.Request, admin: str) -> object:
    asked, audit = _query(request, _Sample), gateway.audit
    stored = await audit.run(labels.draw, audit.chain, asked.model, admin, with_text=asked.with_text)
    return await asyncio.to_thread(review.opened, stored, gateway.setup) if stored else None


async def _skip(gateway: Gateway, request: web.Request, admin: str) -> object:
    await gateway.audit.run(labels.skip, gateway.audit.chain, request.match_info["id"], admin)
    return {}


async def _labels(gateway: Gateway, request: web.Request, admin: str) -> object:
    return await gateway.audit.run(review.label_progress)


async def _models(gateway: Gateway, request: web.Request, admin: str) -> object:
    return await gateway.audit.run(overview.models, _query(request, _Period).start)


async def _traffic(gateway: Gateway, request: web.Request, admin: str) -> object:
    asked = _query(request, _Traffic)
    return await gateway.audit.run(overview.traffic, asked.model, asked.start, 60 * asked.utc_offset)


async def _scores(gateway: Gateway, request: web.Request, admin: str) -> object:
    asked = _query(request, _Scores)
    return await gateway.audit.run(overview.scores, asked.model, asked.start, asked.score, asked.detector)


def _query(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query), kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"the query is not valid: {error}") from None


def _for_admins(reply: Callable[[Gateway, web.Request, str], Awaitable[Any]]) -> Handler:
    async def handler(request: web.Request) -> web.Response:
        gateway = request.app[GATEWAY]
        if not gateway.config.auth.admin_keys:
            raise ApiError(401, "no_admin_keys", "This is closed until the config has a key in `auth.admin_keys`.")
        admin = gateway.keys.admin(request)
        try:
            body = await reply(gateway, request, admin.name)
        except InputError as error:
            raise ApiError(400, "invalid_request", str(error)) from None
        headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        return web.Response(body=to_json(body), content_type="application/json", headers=headers)

    return handler


routes = [
    web.get("/console", page.index),
    web.get("/console/{name:.*}", page.asset),
    web.get("/admin/session", _for_admins(_session)),
    web.get("/admin/records", _for_admins(_records)),
    web.get("/admin/records/{id}", _for_admins(_record)),
    web.post("/admin/records/{id}/skip", _for_admins(_skip)),
    web.post("/admin/sample", _for_admins(_draw)),
    web.get("/admin/labels", _for_admins(_labels)),
    web.get("/admin/models", _for_admins(_models)),
    web.get("/admin/traffic", _for_admins(_traffic)),
    web.get("/admin/scores", _for_admins(_scores)),
]
