"""A real HTTP server that plays an upstream."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from tests.support.replies import Say, frames, plain, streamed, sure


@dataclass
class Seen:
    method: str
    path: str
    headers: object
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


class MockUpstream:
    """Answers all three APIs with what `say` set, and gives logprobs as asked. Set `handler` to do anything else."""

    def __init__(self):
        self.url = ""
        """Ends in /v1."""
        self.seen = []
        self.handler = self.answer
        self.hung_up = asyncio.Event()
        """Set when the gateway leaves before a reply is complete."""
        self._says = {None: [Say(sure("Paris is the capital."))]}

    def say(self, *choices, model=None):
        """Each choice is a `Say`, or the tokens for one."""
        self._says[model] = [each if isinstance(each, Say) else Say(each) for each in choices]

    def reply(self, body, status=200, content_type="application/json", headers=None):
        async def handler(request):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            return web.Response(body=data, status=status, headers={"Content-Type": content_type, **(headers or {})})

        self.handler = handler

    def stream(self, *steps):
        self.handler = lambda request: play(request, steps)

    async def answer(self, request):
        body = json.loads(await request.read())
        api = "chat" if "messages" in body else "completions" if "prompt" in body else "responses"
        body.setdefault("model", "unnamed")
        says = self._says.get(body["model"], self._says[None])
        if body.get("stream"):
            return await play(request, frames(api, streamed(api, body, says)))
        return web.json_response(plain(api, body, says))

    async def _handle(self, request):
        self.seen.append(Seen(request.method, request.raw_path, request.headers, await request.read()))
        try:
            return await self.handler(request)
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up.set()
            raise asyncio.CancelledError from None  # aiohttp would log any other error


async def play(request, steps):
    """Each step is bytes to write, seconds to wait, an asyncio.Event to wait for, or "reset"."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for step in steps:
        if isinstance(step, bytes):
            await response.write(step)
        elif isinstance(step, asyncio.Event):
            await step.wait()
        elif step == "reset":
            request.transport.abort()
        else:
            await asyncio.sleep(step)
    return response


@asynccontextmanager
async def mock_upstream(ssl_context=None):
    upstream = MockUpstream()
    app = web.Application(client_max_size=1 << 30)
    app.router.add_route("*", "/{anything:.*}", upstream._handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context, backlog=4096).start()
    upstream.url = f"http{'s' if ssl_context else ''}://127.0.0.1:{runner.addresses[0][1]}/v1"
    try:
        yield upstream
    finally:
        await runner.cleanup()
