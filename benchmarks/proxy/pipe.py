"""The floor: aiohttp on uvloop, forwarding bytes unread."""

import sys

import aiohttp
import uvloop
from aiohttp import web


async def _build(upstream: str) -> web.Application:
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def forward(request: web.Request) -> web.StreamResponse:
        headers = {name: request.headers[name] for name in ("Content-Type", "Authorization")}
        async with session.post(upstream + request.path, data=await request.read(), headers=headers) as reply:
            if reply.content_type != "text/event-stream":
                return web.Response(body=await reply.read(), status=reply.status, content_type=reply.content_type)
            response = web.StreamResponse(headers={"Content-Type": reply.content_type})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
            return response

    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/{anything:.*}", forward)
    return app


if __name__ == "__main__":
    port, loop = int(sys.argv[1]), uvloop.new_event_loop()
    web.run_app(_build(sys.argv[2]), host="127.0.0.1", port=port, print=None, access_log=None, loop=loop)
