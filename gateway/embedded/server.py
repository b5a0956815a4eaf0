"""The embedded model's HTTP side: `/v1/chat/completions` and `/v1/models`."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from detectors.errors import InputError
from gateway.embedded.engine import Engine
from gateway.embedded.generation import Generation, Piece
from gateway.embedded.model import LocalModel
from gateway.embedded.request import ChatRequest, parse_request
from gateway.errors import ApiError

DEFAULT_MAX_TOKENS = 256
MAX_WAITING = 512
MAX_REQUEST_BYTES = 4 << 20


@asynccontextmanager
async def serving(model: LocalModel) -> AsyncIterator[str]:
    engine = Engine(model)
    app = web.Application(middlewares=[_errors], client_max_size=MAX_REQUEST_BYTES)
    app.router.add_post("/v1/chat/completions", partial(_chat, model, engine))
    app.router.add_get("/v1/models", partial(_models, model))
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()
        await asyncio.to_thread(engine.close)


class _Reply:
    """The choices of one request, as the engine makes them."""

    def __init__(self, model: LocalModel, request: ChatRequest, prompt: list[int]) -> None:
        room = model.window - len(prompt)
        if room < 1:
            message = f"The messages hold {len(prompt)} tokens and the model reads {model.window}; shorten them."
            raise ApiError(400, "context_length_exceeded", message, "messages")
        limit = min(request.max_completion_tokens or request.max_tokens or DEFAULT_MAX_TOKENS, room)
        self.request = request
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model.name}
        self._queue: asyncio.Queue[Piece | Exception] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def deliver(piece: Piece | Exception) -> None:
            loop.call_soon_threadsafe(self._queue.put_nowait, piece)

        self.generations = [Generation(model, request, prompt, limit, n, deliver) for n in range(request.n)]

    async def pieces(self) -> AsyncIterator[Piece]:
        unfinished = len(self.generations)
        while unfinished:
            piece = await self._queue.get()
            if isinstance(piece, Exception):
                raise ApiError(500, "generation_failed", f"The embedded model failed with {type(piece).__name__}.")
            unfinished -= bool(piece.finish_reason)
            yield piece

    def choice(self, piece: Piece, key: str, message: dict[str, Any]) -> dict[str, Any]:
        logprobs = {"content": piece.logprobs, "refusal": None} if self.request.logprobs else None
        return {"index": piece.choice, key: message, "logprobs": logprobs, "finish_reason": piece.finish_reason}

    def body(self, choices: list[dict[str, Any]], *, with_usage: bool = False) -> bytes:
        kind = "chat.completion.chunk" if self.request.stream else "chat.completion"
        body = {**self._head, "object": kind, "choices": choices}
        if with_usage:
            prompt, made = len(self.generations[0].prompt), sum(len(each.tokens) for each in self.generations)
            body["usage"] = {"prompt_tokens": prompt, "completion_tokens": made, "total_tokens": prompt + made}
        return msgspec.json.encode(body)


async def _chat(model: LocalModel, engine: Engine, http: web.Request) -> web.StreamResponse:
    request = parse_request(await http.read())
    if engine.waiting.qsize() >= MAX_WAITING:
        raise ApiError(429, "overloaded", "Too many requests wait for the embedded model; try again later.")
    reply = _Reply(model, request, await asyncio.to_thread(model.encode, msgspec.to_builtins(request.messages)))
    try:
        for generation in reply.generations:
            engine.waiting.put(generation)
        return await (_streamed(reply, http) if request.stream else _whole(reply))
    finally:
        for generation in reply.generations:
            generation.over = True


async def _whole(reply: _Reply) -> web.Response:
    pieces = [piece async for piece in reply.pieces()]
    choices = []
    for index in range(reply.request.n):
        own = [piece for piece in pieces if piece.choice == index]
        whole = own[-1]._replace(logprobs=[entry for piece in own for entry in piece.logprobs])
        message = {"role": "assistant", "content": "".join(piece.text for piece in own), "refusal": None}
        choices.append(reply.choice(whole, "message", message))
    return web.Response(body=reply.body(choices, with_usage=True), content_type="application/json")


async def _streamed(reply: _Reply, http: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream", "cache-control": "no-cache"})
    await response.prepare(http)
    with suppress(ConnectionError):
        async for data in _events(reply):
            await response.write(b"data: %b\n\n" % data)
    return response


async def _events(reply: _Reply) -> AsyncIterator[bytes]:
    for index in range(reply.request.n):
        yield reply.body([reply.choice(Piece(index, "", [], None), "delta", {"role": "assistant", "content": ""})])
    try:
        async for piece in reply.pieces():
            if piece.logprobs:
                yield reply.body([reply.choice(piece._replace(finish_reason=None), "delta", {"content": piece.text})])
            if piece.finish_reason:
                yield reply.body([reply.choice(piece, "delta", {}) | {"logprobs": None}])
    except ApiError as error:
        yield msgspec.json.encode({"error": error.detail})
        return
    if reply.request.stream_options.include_usage:
        yield reply.body([], with_usage=True)
    yield b"[DONE]"


async def _models(model: LocalModel, http: web.Request) -> web.Response:
    listed = {"id": model.name, "object": "model", "created": 0, "owned_by": "qualm"}
    return web.json_response({"object": "list", "data": [listed]})


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return error.response()
    except InputError as error:
        return ApiError(400, "invalid_request", str(error), "messages").response()
    except web.HTTPException as error:
        message = f"{error.reason}. The embedded model serves /v1/chat/completions, up to 4 MB, and /v1/models."
        return ApiError(error.status, "unsupported_request", message).response()
