"""Time and memory of `score`, `evaluate` and the embedded model. Run: python -m benchmarks.commands"""

import gzip
import os
import sys
import tempfile
from pathlib import Path

# A child's peak memory starts at its parent's, so this script imports nothing of the project's.
SHORT, LONG = "triviaqa-smollm2-1.7b", "triviaqa-smollm2-360m-long"
QUESTIONS = 32


def qualm(*arguments: object) -> tuple[float, float]:
    """Seconds of CPU and peak megabytes, start-up included."""
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    command = [sys.executable, "-m", "gateway", *map(str, arguments)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def repeated(source: Path, count: int, target: Path) -> Path:
    """Each copy of a row gets a group of its own."""
    with gzip.open(source) as lines, target.open("wb") as file:
        for number in range(count):
            if not (line := lines.readline()):
                lines.seek(0)
                line = lines.readline()
            file.write(b'{"group":%d,%b' % (number, line[1:]))
    return target


def main() -> None:
    data = Path(os.environ.get("QUALM_REFERENCE_DIR") or sys.exit("Skipped: QUALM_REFERENCE_DIR is not set."), "data")
    print("| command | CPU seconds | peak MB |\n| --- | --- | --- |")

    def measure(name: str, *arguments: object) -> None:
        cpu, memory = qualm(*arguments)
        print(f"| {name} | {cpu:.1f} | {memory:.0f} |", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        detector = ("--detector", "builtin:smollm2-360m")
        for name, count in ((SHORT, 1000), (SHORT, 10_000), (SHORT, 30_000), (LONG, 5000)):
            rows = repeated(data / f"answers/{name}.jsonl.gz", count, scratch / "rows.jsonl")
            size = f"{count:,} {'short' if name == SHORT else 'long'} answers ({rows.stat().st_size >> 20} MB)"
            measure(f"`score`, {size}", "score", rows, *detector, "--any-model")
            if count in (1000, 10_000):
                report = ("--include-trained", "--report", scratch / "report.html")
                measure(f"`evaluate --report`, {size}", "evaluate", rows, *detector, *report)
        asking = ("collect", data / "questions/triviaqa.jsonl.gz", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct")
        for at_once in (1, 8):
            out = scratch / f"{at_once}.jsonl"
            options = ("--limit", QUESTIONS, "--max-tokens", 24, "--temperature", 0, "--concurrency", at_once)
            measure(
                f"`collect`, embedded 135M, {QUESTIONS} questions, {at_once} at once", *asking, "--out", out, *options
            )


if __name__ == "__main__":
    main()
