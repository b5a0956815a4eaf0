"""Times the audit log with a million records: python -m benchmarks.audit_scale [--url URL] [--filled]

Pages are timed in process. Each long command runs as `qualm audit ...` while eight callers go on appending.
It prunes the log that it is given, so never point it at a real one.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import yaml

from benchmarks.audit_fill import DAYS, MODELS, fill, made_up_records
from gateway.audit import labels, queries, summary
from gateway.audit.chain import Chain
from gateway.audit.config import AuditConfig
from gateway.audit.database import Database
from gateway.audit.filters import Filter
from gateway.audit.log import AuditLog

CALLERS = 8
PAUSE_SECONDS = 0.02
COMMANDS = {
    "nothing": [],
    "export": ["export"],
    "verify": ["verify"],
    "prune half": ["prune", "--before", f"{DAYS / 2}d"],
}


def time_queries(config: AuditConfig) -> None:
    now, model = time.time(), MODELS[0]
    filters = {
        "no filter": Filter(),
        "one hour, three weeks ago": Filter(since=now - 21 * 86400, until=now - 21 * 86400 + 3600),
        "model and action": Filter(model=model, action="block"),
        "rare client": Filter(client="client-199"),
        "rare score": Filter(above=0.92),
        "narrow band of entropy": Filter(score="entropy", above=1.00001, below=1.00002),
        "four common filters that never meet": Filter(model=model, client="client-1", action="allow", above=0.5),
    }
    jobs: dict[str, Callable[[Any], object]] = {
        f"page: {name}": lambda connection, wanted=wanted: queries.page(connection, wanted)  # type: ignore[misc]
        for name, wanted in filters.items()
    }
    edges, kinds = np.linspace(now - DAYS * 86400, now, 61).tolist(), [("action", "block"), ("status", "unscored")]
    jobs["count by model"] = lambda connection: summary.count_by(connection, Filter(), "model")
    jobs["timeline"] = lambda connection: summary.timeline(connection, Filter(model=model), edges, kinds)
    jobs["every score, sorted"] = lambda connection: summary.sorted_scores(connection, Filter(model=model))
    jobs["random draw"] = lambda connection: labels.draw(
        connection, Chain(None), model, f"reviewer {time.time()}", with_text=False
    )
    with Database(config).connect() as connection:
        print(f"{summary.count_by(connection, Filter(), 'model').total():,} records\n{'query':45} median ms   max ms")
        for name, job in jobs.items():
            times = []
            for _ in range(7):
                began = time.perf_counter()
                job(connection)
                times.append(1000 * (time.perf_counter() - began))
            print(f"{name:45} {np.median(times):9.1f} {max(times):8.1f}", flush=True)


async def time_commands(config: AuditConfig, config_file: Path, names: list[str]) -> None:
    log = AuditLog(config)
    await log.start()
    records = made_up_records(10**9, time.time(), time.time())
    next(records)
    waits: list[float] = []

    async def call() -> None:
        while True:
            record, began = next(records), time.perf_counter()
            await log.append([record])
            waits.append(1000 * (time.perf_counter() - began))
            await asyncio.sleep(PAUSE_SECONDS)

    callers = [asyncio.create_task(call()) for _ in range(CALLERS)]
    print(f"\n{'command':12} seconds  peak MB   commit wait ms: p50      p99      max")
    for name in names:
        waits.clear()
        began, peak = time.perf_counter(), 0.0
        if COMMANDS[name]:
            peak = await _run([sys.executable, "-m", "gateway", "audit", *COMMANDS[name], "--config", str(config_file)])
        else:
            await asyncio.sleep(3)
        seconds, (p50, p99, most) = time.perf_counter() - began, np.percentile(waits, [50, 99, 100])
        print(f"{name:12} {seconds:7.1f} {peak:8.0f} {p50:21.1f} {p99:8.1f} {most:8.1f}", flush=True)
    assert not any(caller.done() for caller in callers), "a commit failed"
    for caller in callers:
        caller.cancel()
    await log.close()


async def _run(command: list[str]) -> float:
    """The command's peak resident megabytes."""
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        await asyncio.sleep(0.1)
    assert process.returncode == 0, command
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="an empty database; by default a temporary SQLite file")
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--filled", action="store_true", help="benchmarks.audit_fill has filled it already")
    parser.add_argument("--commands", nargs="*", choices=COMMANDS, default=list(COMMANDS))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = AuditConfig(url=given.url or f"sqlite:///{folder}/audit.db")
        config_file = Path(folder, "config.yaml")
        config_file.write_text(yaml.safe_dump({"audit": {"url": config.url}}))
        if not given.filled:
            fill(config, given.count)
        time_queries(config)
        if given.commands:
            asyncio.run(time_commands(config, config_file, given.commands))


if __name__ == "__main__":
    main()
