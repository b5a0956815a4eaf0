"""Routes that are not scored: bytes go through as they come, in both directions."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import ClientWebSocketResponse, WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from gateway.auth import KEY_HEADERS, Caller
from gateway.errors import ApiError
from gateway.proxy.endpoint import Endpoint, end_to_end
from gateway.proxy.events import Event
from gateway.proxy.outlet import Outlet, read_body, read_piece
from gateway.proxy.paths import Target
from gateway.proxy.upstream import read_some
from gateway.state import Gateway

Socket = ClientWebSocketResponse | web.WebSocketResponse


async def pass_through(gateway: Gateway, request: web.Request, caller: Caller, target: Target) -> web.StreamResponse:
    setup, limits = gateway.setup, gateway.config.limits
    is_socket = request.headers.get("Upgrade", "").lower() == "websocket"
    if not setup.may_pass("WEBSOCKET" if is_socket else request.method, target, caller.name):
        reason = "The gateway's policy can withhold answers, and it cannot judge this route"
        raise ApiError(403, "route_not_allowed", f"{reason}. An operator can list it in `policy.pass_routes`.")
    model, body = target.deployment or request.query.get("model"), None
    if setup.config.routes and not model and request.content_type == "application/json":
        body = await read_body(request, limits)
        model = _model_in(body)
    endpoint = setup.endpoint(model or "")
    # aiohttp has already decoded a compressed request.
    headers = end_to_end(request.headers, same_bytes="Content-Encoding" not in request.headers)
    headers = endpoint.headers(headers, target, with_client_key=not setup.keys.is_own(caller))
    url = endpoint.url(target, request.rel_url.raw_query_string)
    if request.method == "OPTIONS":  # admitted without a key, so it must not borrow ours
        for name in (*KEY_HEADERS, *endpoint.upstream.headers):
            headers.popall(name, None)
        url = url.with_query(request.query)
    elif is_socket:
        return await _pass_socket(gateway, request, endpoint, url, headers)

    async def upload() -> AsyncIterator[bytes]:
        while piece := await read_piece(request, limits):
            yield piece

    data = upload() if body is None and request.body_exists else body
    async with await gateway.upstreams.send(endpoint, request.method, url, headers, data, decompress=False) as response:
        outlet = Outlet(request, limits)
        outlet.mirror(response, same_bytes=True)
        await outlet.write(b"")
        try:
            while chunk := await read_some(response):
                await outlet.write(chunk)
        except ApiError:
            outlet.abort()
        assert outlet.stream is not None
        return outlet.stream


def _model_in(body: bytes) -> str | None:
    try:
        model = Event(b"", body).edit().get("model")
    except ValueError:
        return None
    return model if isinstance(model, str) else None


async def _pass_socket(
    gateway: Gateway, request: web.Request, endpoint: Endpoint, url: URL, headers: CIMultiDict[str]
) -> web.StreamResponse:
    offered = [name.strip() for name in headers.get("Sec-WebSocket-Protocol", "").split(",") if name]
    headers = CIMultiDict((name, value) for name, value in headers.items() if "sec-websocket" not in name.lower())
    limits = gateway.config.limits
    async with await gateway.upstreams.open_socket(endpoint, url, headers, offered, limits.event_bytes) as upstream:
        client = web.WebSocketResponse(protocols=[upstream.protocol or ""], max_msg_size=limits.request_bytes)
        await client.prepare(request)
        await asyncio.gather(_copy(client, upstream), _copy(upstream, client))
    return client


async def _copy(source: Socket, sink: Socket) -> None:
    async for message in source:
        if message.type is WSMsgType.TEXT:
            await sink.send_str(message.data)
        elif message.type is WSMsgType.BINARY:
            await sink.send_bytes(message.data)
    code = source.close_code or 1000
    await sink.close(code=1011 if code == 1006 else code)  # 1006 reports a lost connection and may not be sent
