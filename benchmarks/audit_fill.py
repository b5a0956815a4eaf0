"""Fills an audit log with a month of made-up traffic: python -m benchmarks.audit_fill URL [COUNT]"""

import asyncio
import random
import sys
import time
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
from msgspec.structs import replace

from detectors.annotation import annotate
from detectors.answer import Answer
from detectors.logprobs import Logprobs
from gateway.audit.config import AuditConfig
from gateway.audit.log import AuditLog
from gateway.audit.record import Record, new_id

DAYS = 30
MODELS = ("gpt-4o-mini", "gpt-4o", "llama-3.1-8b", "qwen2.5-7b")
CLIENTS = 200
WRITERS = 4


def made_up_answer(rng: np.random.Generator, tokens: int = 20, k: int = 5) -> Answer:
    top = -np.sort(-np.log(rng.dirichlet(np.full(k + 1, rng.uniform(0.03, 0.5)), tokens)[:, :k] + 1e-12))
    starts = list(range(0, 5 * tokens, 5))
    messages = [{"role": "user", "content": "What do you know about this?"}]
    logprobs = Logprobs(top[:, 0].copy(), top)
    return Answer(" word" * tokens, messages, logprobs=logprobs, starts=starts, ends=[start + 5 for start in starts])


def made_up_records(count: int, first: float, last: float) -> Iterator[Record]:
    rng, chance = np.random.default_rng(0), random.Random(0)
    answers = [made_up_answer(rng) for _ in range(min(count, 2000))]
    pool = [(answer, annotate(answer)) for answer in answers]
    for index in range(count):
        (answer, note), risk, name = chance.choice(pool), chance.betavariate(1, 4), new_id()
        action = "block" if risk > 0.6 else "flag" if risk > 0.4 else "allow"
        yield Record(
            id=name,
            time=first + (last - first) * index / count,
            client=f"client-{int(chance.paretovariate(0.7)) % CLIENTS}",
            api="chat",
            model=chance.choice(MODELS),
            response_id=f"chatcmpl-{name[-24:]}",
            uncertainty=replace(note, id=name, risk=risk, reason=None, detector="wepr@000000", action=action),
            decision=action,
            withheld=action == "block",
            length=len(answer.text),
            released=0 if action == "block" else len(answer.text),
            usage={"prompt_tokens": 14, "completion_tokens": 20, "total_tokens": 34},
            upstream_seconds=chance.expovariate(2),
            overhead_seconds=chance.expovariate(4000),
            answer=answer,
        )


def fill(config: AuditConfig, count: int) -> None:
    """Through the gateway's own code, as several writers that take turns."""

    async def write() -> None:
        logs = [AuditLog(replace(config, commit_timeout=3600)) for _ in range(WRITERS)]
        for log in logs:
            await log.start()
        records, turns = made_up_records(count, time.time() - DAYS * 86400, time.time()), cycle(logs)
        while group := list(islice(records, 500)):
            await next(turns).append(group)
        for log in logs:
            await log.close()

    asyncio.run(write())


if __name__ == "__main__":
    fill(AuditConfig(url=sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000)
