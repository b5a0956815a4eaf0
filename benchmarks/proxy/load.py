"""Sends one workload to one proxy, and measures it."""

import asyncio
import json
import time
from dataclasses import dataclass, field

import aiohttp

from benchmarks.proxy.contenders import Contender
from tests.support.replies import INCLUDE, PATHS

_QUESTION = "Which engineer built the iron tower that stands beside the Seine in Paris, and in which year? "


@dataclass(frozen=True)
class Workload:
    tokens: int
    clients: int
    stream: bool = False
    rate: int | None = None
    """Tokens a second for each client; None for as fast as they go."""
    prompt_bytes: int = 100


@dataclass
class Measured:
    cpu: float = 0
    """Microseconds for each request, or on streams for each token."""
    seconds: list[float] = field(default_factory=list)
    first_token: list[float] = field(default_factory=list)
    megabytes: float = 0


def request_body(workload: Workload, api: str, k: int | None) -> bytes:
    prompt = (_QUESTION * (workload.prompt_bytes // len(_QUESTION) + 1))[: workload.prompt_bytes]
    asked, logprobs = {
        "chat": ({"messages": [{"role": "user", "content": prompt}]}, {"logprobs": True, "top_logprobs": k}),
        "completions": ({"prompt": prompt}, {"logprobs": k}),
        "responses": ({"input": prompt}, {"include": [INCLUDE], "top_logprobs": k}),
    }[api]
    model = "-".join(str(part) for part in ("tokens", workload.tokens, workload.rate) if part)
    return json.dumps({"model": model, "stream": workload.stream} | asked | (logprobs if k else {})).encode()


async def measure(contender: Contender, workload: Workload, api: str, k: int, seconds: float) -> Measured:
    """Every proxy gets the same logprobs from the upstream: Qualm forces them, and for the rest the client asks."""
    body = request_body(workload, api, None if contender.forces_logprobs else k)
    expected = b'"status":"scored"' if contender.forces_logprobs else b"logprob"
    headers = contender.headers | {"Content-Type": "application/json"}
    measured, end = Measured(), time.perf_counter() + seconds

    async def client(session: aiohttp.ClientSession) -> None:
        while (began := time.perf_counter()) < end:
            async with session.post(contender.url + PATHS[api], data=body, headers=headers) as response:
                chunks = [await response.content.readany()]
                measured.first_token.append(time.perf_counter() - began)
                chunks += [chunk async for chunk in response.content.iter_any()]
            measured.seconds.append(time.perf_counter() - began)
            if response.status != 200 or expected not in b"".join(chunks):
                raise RuntimeError(f"{contender.name} answered {response.status}: {b''.join(chunks)[-500:]!r}")

    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=600)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        before = contender.cpu_seconds()
        await asyncio.gather(*(client(session) for _ in range(workload.clients)))
        spent = contender.cpu_seconds() - before
    measured.cpu = spent * 1e6 / len(measured.seconds) / (workload.tokens if workload.stream else 1)
    measured.megabytes = contender.megabytes()
    return measured
