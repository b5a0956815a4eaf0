import argparse
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.proxy.contenders import Contender, installed_peers, running
from benchmarks.proxy.load import Measured, Workload, measure

WORKLOADS = {
    "short": Workload(20, 16),
    "long": Workload(500, 8),
    "stream": Workload(250, 20, stream=True, rate=50),
    "tiny": Workload(10, 16),
    "answer-3k": Workload(3000, 2),
    "answer-30k": Workload(30_000, 1),
    "burst-3k": Workload(3000, 2, stream=True),
    "burst-30k": Workload(30_000, 1, stream=True),
    "prompt-20kB": Workload(20, 16, prompt_bytes=20_000),
    "prompt-2MB": Workload(20, 2, prompt_bytes=2_000_000),
    "prompt-20MB": Workload(20, 1, prompt_bytes=20_000_000),
}
COLUMNS = ("workload", "API", "proxy", "CPU µs", "× pipe", "added p50 ms", "added p99 ms", "added first token ms", "MB")


async def compare(
    name: str, api: str, upstream: Contender, proxies: list[Contender], options: argparse.Namespace
) -> None:
    """The proxies take turns within each round, so that the machine's moods fall on all alike."""
    workload, k = WORKLOADS[name], options.k
    rounds: dict[str, list[Measured]] = {proxy.name: [] for proxy in proxies}
    for proxy in proxies:
        await measure(proxy, replace(workload, rate=None), api, k, 1)
    for _ in range(options.rounds):
        for proxy in proxies:
            rounds[proxy.name].append(await measure(proxy, workload, api, k, options.seconds))
    # Latency is taken with one client. With many, it would mostly be the wait behind the others.
    alone = replace(workload, clients=1, rate=None, tokens=20 if workload.rate else workload.tokens)
    direct = await measure(upstream, alone, api, k, 2)
    for proxy in proxies:
        runs, single = rounds[proxy.name], await measure(proxy, alone, api, k, 2)
        ratio = np.median([run.cpu / floor.cpu for run, floor in zip(runs, rounds["pipe"], strict=True)])
        added = (np.percentile(single.seconds, (50, 99)) - np.percentile(direct.seconds, (50, 99))) * 1e3
        first = (np.median(single.first_token) - np.median(direct.first_token)) * 1e3
        cells = [f"{np.median([run.cpu for run in runs]):,.1f}", f"{ratio:.2f}", *(f"{each:.2f}" for each in added)]
        row(name, api, proxy.name, *cells, f"{first:.2f}" if workload.stream else "", f"{runs[-1].megabytes:.0f}")


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proxy")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["short", "long", "stream"])
    parser.add_argument("--apis", nargs="+", default=["chat", "completions", "responses"])
    parser.add_argument("--proxies", nargs="+", default=["qualm-scores", "qualm-audit", "qualm-full"])
    parser.add_argument("--k", type=int, default=15)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        upstream = stack.enter_context(running("replay", Path(folder)))
        peers = installed_peers()
        names = ["pipe", *options.proxies, *peers]
        proxies = [stack.enter_context(running(name, Path(folder), upstream.url, options.k)) for name in names]
        for proxy in proxies:
            print(f"{proxy.name}: started in {proxy.start_seconds:.2f} s, idle at {proxy.idle_mb:.0f} MB")
        row(*COLUMNS)
        row(*["---"] * len(COLUMNS))
        for api in options.apis:
            for name in options.workloads:
                taking_part = [proxy for proxy in proxies if api == "chat" or proxy.name not in peers]
                uvloop.run(compare(name, api, upstream, taking_part, options))


main()
