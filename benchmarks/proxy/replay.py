"""An upstream that replays invented answers with logprobs. The model's name sets their length: `tokens-20`."""

import asyncio
import json
import math
import random
import re
import sys
from functools import cache

import uvloop
from aiohttp import web

from tests.support.replies import INCLUDE, Say, asked_k, plain, streamed

_COMMON = "the of and a to in is was that for on with as by it at from which".split()  # noqa: SIM905
_ENVELOPE = {"service_tier": "default", "system_fingerprint": "fp_0123456789"}


def invent(count: int, seed: int) -> Say:
    """Prose with names and numbers, whose entropy is near that of GPT-4o's free-form answers (0.8 bits a token)."""
    chance = random.Random(seed)
    tokens = []
    for position in range(count):
        word = "".join(chance.choices("aeioubdgklmnprst", k=chance.randint(3, 7)))
        kinds = [f" {chance.choice(_COMMON)}", f" {word}", f" {word.title()}", word[:3], f" {chance.randint(1, 999)}"]
        piece = "." if position % 18 == 17 else chance.choices(kinds, (40, 35, 10, 12, 3))[0]
        if position % 18 == 0:
            piece = f" {word.title()}" if position else word.title()
        rest, ratio = 0.7 * math.exp(-chance.expovariate(0.3)), chance.uniform(0.2, 0.6)
        tokens.append((piece, [1 - rest, *(rest * (1 - ratio) * ratio**rank for rank in range(19))]))
    return Say(tokens)


def _compact(document: dict) -> bytes:
    # The alternatives are the chosen token and quotes; real ones are about as long as it. As keys, they must differ.
    text = re.sub("('+)\":", lambda key: f'{chr(96 + len(key[1]))}":', json.dumps(document, separators=(",", ":")))
    return text.replace("'", "").replace(",39", "").encode()


@cache
def replies(api: str, count: int, k: int | None, stream: bool, seed: int) -> list[bytes]:
    body = {"model": f"tokens-{count}", "stream_options": {"include_usage": True}}
    if k is not None:
        body |= {"logprobs": k if api == "completions" else True, "top_logprobs": k, "include": [INCLUDE]}
    says = [invent(count, seed)]
    if not stream:
        return [_compact(plain(api, body, says) | _ENVELOPE)]
    if api == "responses":
        return [
            b"event: %b\ndata: %b\n\n" % (each["type"].encode(), _compact(each)) for each in streamed(api, body, says)
        ]
    return [*(b"data: %b\n\n" % _compact(each | _ENVELOPE) for each in streamed(api, body, says)), b"data: [DONE]\n\n"]


async def _answer(request: web.Request) -> web.StreamResponse:
    body = json.loads(await request.read())
    api = "chat" if "messages" in body else "completions" if "prompt" in body else "responses"
    _, count, *rate = body["model"].split("-")  # `tokens-250-50` streams 50 tokens a second
    seed = random.randrange(max(1, min(32, 2000 // int(count))))
    frames = replies(api, int(count), asked_k(api, body), bool(body.get("stream")), seed)
    if not body.get("stream"):
        return web.Response(body=frames[0], content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for position, frame in enumerate(frames):
        await response.write(frame)
        if rate and 0 < position < int(count):
            await asyncio.sleep(random.uniform(0.5, 1.5) / int(rate[0]))
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/{anything:.*}", _answer)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None, loop=loop, backlog=4096)
