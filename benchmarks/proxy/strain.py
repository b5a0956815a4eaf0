"""The gateway under strain: `python -m benchmarks.proxy.strain [streams] [held] [neighbours] [score] [soak]`."""

import asyncio
import gzip
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import uvloop
from aiohttp import web

from benchmarks.proxy.contenders import running
from benchmarks.proxy.load import Workload, measure, request_body
from benchmarks.proxy.replay import replies
from tests.support.gateway import client_for
from tests.support.replies import PATHS
from tests.support.upstream import mock_upstream, play

SOAK_SECONDS = 600


async def streams(folder: Path, upstream: str) -> None:
    """2,000 streams, all open at once for most of a minute."""
    with running("qualm-full", folder, upstream) as gateway:
        load = asyncio.create_task(measure(gateway, Workload(250, 2000, stream=True, rate=5), "chat", 15, 5))
        peak = descriptors = 0
        while not load.done():
            peak, descriptors = max(peak, gateway.megabytes()), max(descriptors, gateway.process.num_fds())
            await asyncio.sleep(0.2)
        print(f"streams: {len(load.result().seconds)} scored, {descriptors} descriptors and {peak:.0f} MB at the peak")


async def held(folder: Path, replay: str) -> None:
    """From the upstream's last chunk to the client's last byte."""
    async with mock_upstream() as upstream:
        with running("qualm-held", folder, upstream.url.removesuffix("/v1")) as gateway:
            async with client_for(gateway.url) as client:
                for api in PATHS:
                    frames, delays = replies(api, 500, 15, True, 0), []
                    last = -1 if api == "responses" else -3  # the finishing chunk, the usage and [DONE] come together
                    for _ in range(30):
                        go_on = asyncio.Event()
                        upstream.stream(*frames[:last], go_on, b"".join(frames[last:]))
                        asking = asyncio.create_task(client.ask(api, stream=True))
                        await asyncio.sleep(0.1)
                        began = time.perf_counter()
                        go_on.set()
                        await asking
                        delays.append((time.perf_counter() - began) * 1e3)
                    print(f"held {api}: out {np.median(delays):.1f} ms after the last chunk, worst {max(delays):.1f}")
    for k in (5, 20):
        with running("qualm-held", folder, replay, k) as gateway:
            await measure(gateway, Workload(5000, 40, stream=True, rate=500), "chat", k, 1)
            grown = (gateway.peak_megabytes() - gateway.idle_mb) * 1e6
            print(f"held memory at K={k}: {grown / (5000 * 40):.0f} bytes a token")


async def neighbours(folder: Path, upstream: str) -> None:
    """The longest pause that the gateway's other clients see while it handles one huge request."""
    huge = {
        "nothing else": (Workload(20, 1), "chat"),
        "a 20 MB prompt": (Workload(20, 1, prompt_bytes=20_000_000), "chat"),
        "a 30,000-token answer": (Workload(30_000, 1), "chat"),
        "the same as a stream": (Workload(30_000, 1, stream=True), "chat"),
        "the same as a Responses stream": (Workload(30_000, 1, stream=True), "responses"),
    }
    with running("qualm-full", folder, upstream, 20) as gateway:
        for name, (workload, api) in huge.items():
            await measure(gateway, workload, api, 20, 0.1)
            load, answered = asyncio.create_task(measure(gateway, workload, api, 20, 3)), []
            async with client_for(gateway.url) as client:
                while not load.done():
                    await client.request("GET", "/healthz")
                    answered.append(time.perf_counter())
                    await asyncio.sleep(0.002)
            await load
            print(f"beside {name}: longest pause {max(b - a for a, b in pairwise(answered)) * 1e3:.0f} ms")


async def score(folder: Path, upstream: str) -> None:
    with running("qualm-full", folder, upstream) as gateway:
        async with client_for(gateway.url) as client:
            for tokens, count in ((10, 2000), (500, 200), (30_000, 5)):
                row = b'{"completion":%b}' % replies("chat", tokens, 15, False, 0)[0]
                before = gateway.cpu_seconds()
                for _ in range(count):
                    assert (await client.request("POST", "/v1/uncertainty/score", data=row)).status == 200
                print(f"score route, {tokens} tokens: {(gateway.cpu_seconds() - before) / count * 1e3:.2f} ms of CPU")


async def soak(folder: Path, _: str) -> None:
    """Traffic among clients that stall, trickle or vanish, and upstreams that hang, reset, flood or balloon."""
    frames, balloon = replies("chat", 50, 15, True, 0), gzip.compress(b" " * 50_000_000)
    faults = {
        "hang": [frames[1], 30],
        "reset": [frames[1], 0.01, "reset"],
        "endless": [b"x" * 100_000] * 100,
        "flood": frames[1:50] * 200,
        "slow": [step for frame in frames for step in (frame, 0.01)],
    }

    async def misbehave(request: web.Request) -> web.StreamResponse:
        model = (await request.json())["model"]
        if model == "balloon":
            return web.Response(body=balloon, headers={"Content-Encoding": "gzip"})
        return await play(request, faults.get(model, frames))

    async def turn(client, chance: random.Random) -> str:
        kind = chance.choices(
            ["fine", "slow", "hang", "reset", "endless", "balloon", "stall", "trickle", "vanish"], [80, *[2] * 8]
        )[0]
        if kind not in ("stall", "trickle", "vanish"):
            reply = await client.ask(stream=kind != "balloon", model=kind)
            assert (b'"scored"' if kind in ("fine", "slow") else b'"error"') in reply.raw, (kind, reply.raw[-300:])
            return kind
        body = request_body(Workload(1, 1, stream=True), "chat", 15).replace(
            b"tokens-1", b"flood" if kind == "stall" else b"slow"
        )
        _, writer = await asyncio.open_connection(*client.url.removeprefix("http://").split(":"))
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body))
        for start in range(0, len(body), 40):
            writer.write(body[start : start + 40])
            await asyncio.sleep(0.2 if kind == "trickle" else 0)
        await asyncio.sleep(1.5 if kind == "stall" else 0.1)
        writer.transport.abort()
        return kind

    async def visitor(client, seed: int) -> None:
        chance = random.Random(seed)
        while time.monotonic() < end:
            done.update([await turn(client, chance)])
            upstream.seen.clear()
            await asyncio.sleep(0.1)

    done, end = Counter(), time.monotonic() + SOAK_SECONDS
    limits = {"event_bytes": 4_000_000, "client_timeout": 1}
    async with mock_upstream() as upstream:
        upstream.handler = misbehave
        url = upstream.url.removesuffix("/v1")
        with running("qualm-full", folder, url, limits=limits, upstream={"timeout": 2}) as gateway:
            async with client_for(gateway.url) as client:
                load = asyncio.gather(*(visitor(client, seed) for seed in range(16)))
                while not load.done():
                    with suppress(TimeoutError):
                        await asyncio.wait_for(asyncio.shield(load), 60)
                    used = f"{gateway.megabytes():.0f} MB, {gateway.process.num_fds()} descriptors"
                    print(f"soak: {done.total()} requests, {used}", flush=True)
            await asyncio.sleep(6)
            print(f"soak: at rest {gateway.process.num_fds()} descriptors; {json.dumps(done)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, running("replay", Path(scratch)) as replay:
        for part in sys.argv[1:] or ("streams", "held", "neighbours", "score", "soak"):
            uvloop.run(
                {each.__name__: each for each in (streams, held, neighbours, score, soak)}[part](
                    Path(scratch), replay.url
                )
            )
