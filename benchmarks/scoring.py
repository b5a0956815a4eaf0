"""Time to score one answer, beside the `artefactual` package; time to train; and memory while scoring a file.

QUALM_REFERENCE_DIR=... python -m benchmarks.scoring
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.recordings import LONG, SHORT, Recordings, fitted, labels, table
from detectors import score


def microseconds(work: Callable[[Any], object], inputs: Sequence[Any]) -> float:
    """CPU time for one input, in the best of five rounds."""
    rounds = []
    for _ in range(5):
        start = time.process_time()
        for each in inputs:
            work(each)
        rounds.append(time.process_time() - start)
    return min(rounds) / len(inputs) * 1e6


def one_answer(data: Recordings) -> None:
    from artefactual.scoring import WEPR

    columns = []
    for name in (SHORT, LONG):
        training = data.training(name)[:500]
        records = [data.records[id(row)] for row in data.test(name)[:200]]
        peer = WEPR(k=15).fit(data.completions(training), labels(training))
        theirs = microseconds(lambda record, peer=peer: peer.predict_proba(record["completion"]), records)  # type: ignore[misc]
        column = [f"{theirs:.0f}"]
        for detector in (None, fitted(training, "wepr", 15), fitted(training, "logprobs", 5)):
            own = microseconds(lambda r, d=detector: score(r["completion"], d, messages=r["messages"]), records)  # type: ignore[misc]
            column.append(f"{own:.0f} ({own / theirs:.2f}x)")
        columns.append(column)
    names = ["`artefactual` WEPR", "`score`, no detector", "`score`, `wepr`", "`score`, `logprobs`"]
    table(["µs from a response dict", "short answers", "long answers"], zip(names, *columns, strict=True))


def run(*arguments: object) -> tuple[float, float]:
    """A command's seconds, and its peak memory in MB."""
    # A child inherits its parent's peak, so a small process stands between.
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", between, sys.executable, "-m", "gateway", *map(str, arguments)]
    start = time.perf_counter()
    peak = subprocess.run(command, check=True, capture_output=True).stdout
    return time.perf_counter() - start, int(peak) / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def commands(data: Recordings, scratch: Path) -> None:
    lines = []
    for name in (SHORT, LONG):
        records = [data.records[id(row)] for row in data.rows[name]]
        for count in (1000, 10_000):
            with open(scratch / f"{count}.jsonl", "w") as file:
                for n in range(count):
                    file.write(json.dumps(records[n % len(records)] | {"id": n}) + os.linesep)
        steps = {
            "train, 10,000 rows": ("train", scratch / "10000.jsonl", "--out", scratch / "out", "--set-aside", 0),
            "score, 1,000 rows": ("score", scratch / "1000.jsonl", "--detector", scratch / "out"),
            "score, 10,000 rows": ("score", scratch / "10000.jsonl", "--detector", scratch / "out"),
        }
        lines.append(["{:.1f} s, {:.0f} MB".format(*run(*arguments)) for arguments in steps.values()])
    table(["command", "short answers", "long answers"], zip(steps, *lines, strict=True))


if __name__ == "__main__":
    recordings = Recordings()
    one_answer(recordings)
    with tempfile.TemporaryDirectory() as folder:
        commands(recordings, Path(folder))
