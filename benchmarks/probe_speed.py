"""The probe against the usual way, eager attention with every map returned: `python -m benchmarks.probe_speed`.

Both ways use the default reader, on the same device and in the same number format. It needs about 8 GB and Linux.
"""

import asyncio
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import aiohttp
import numpy as np

from benchmarks.proxy.contenders import running
from detectors.folder import load_detector
from detectors.probe.prompt import Case, Passage, Prompt
from detectors.probe.source import folder_of
from tests.probe.samples import labelled_rows

DETECTOR = "builtin:rag"
ANSWER_TOKENS = 150
ROUNDS = {500: 9, 2000: 3}
STREAMS, PROBED = 10, 4
_seeds = count()


def text_of(tokens: int, tokenizer: Any) -> str:
    """Each text is new, so that no prefix is shared."""
    notices = " ".join(row.answer.messages[0]["content"] for row in labelled_rows(tokens // 10, next(_seeds)))
    return tokenizer.decode(tokenizer.encode(notices)[:tokens])


def case_of_size(tokens: int, tokenizer: Any) -> Case:
    return Case(Prompt((Passage(text_of(tokens, tokenizer), True),)), text_of(ANSWER_TOKENS, tokenizer))


def loaded() -> tuple[Any, Any, Any]:
    detector = load_detector(DETECTOR)
    reader = detector.open_reader("auto")
    from transformers import AutoTokenizer

    return detector, reader, AutoTokenizer.from_pretrained(folder_of(detector.source))


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def against_the_usual_way() -> None:
    detector, reader, tokenizer = loaded()
    from transformers import AutoModelForCausalLM

    from detectors.devices import pick_device, pick_dtype
    from tests.probe.eager import difference, eager_features

    device = pick_device()
    options = {"attn_implementation": "eager", "dtype": pick_dtype(device)}
    model = AutoModelForCausalLM.from_pretrained(folder_of(detector.source), **options).to(device).eval()
    print(f"{detector.reader} on {device} in {model.dtype}; {ANSWER_TOKENS}-token answers; medians")

    def usual(case: Case) -> tuple[np.ndarray, np.ndarray]:
        ((sheet,),) = reader.typesetter.lay_out(case).pieces
        return eager_features(model, sheet, reader.layers)

    def ours(case: Case) -> Any:
        (reading,) = reader.read([case])
        detector.head.judge(case, reading)
        return reading

    for way in (usual, ours):
        way(case_of_size(500, tokenizer))
    for size, rounds in ROUNDS.items():
        figures = []
        for case in (case_of_size(size, tokenizer) for _ in range(rounds)):
            slow, (hidden, attention) = timed(partial(usual, case))
            reader.forget()
            whole, reading = timed(partial(ours, case))
            reader.forget()
            ahead = reader.begin_prompt(case.prompt)
            while ahead.left:
                reader.step([ahead])
            left, _ = timed(partial(ours, case))
            figures.append(
                (slow, whole, left, difference(reading.hidden, hidden), difference(reading.attention, attention))
            )
        slow, whole, left, hidden, attention = map(median, zip(*figures, strict=True))
        print(
            f"{size}-token prompt: the usual way {slow:.2f} s; ours {whole:.2f} s, {slow / whole:.1f}x the throughput"
        )
        print(f"  after the last token {left:.3f} s, {slow / left:.1f}x less")
        print(f"  hidden states differ by {hidden:.1%}, attention by {attention:.1%}", flush=True)


def in_single_precision() -> None:
    """The differences above are rounding: here they all but vanish."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, logging

    from detectors.devices import pick_device
    from detectors.probe.reader import Reader, load_model
    from tests.probe.eager import difference, eager_features

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    folder, device = folder_of(load_detector(DETECTOR).source), pick_device()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    reader, case = Reader(load_model(folder, device, torch.float32), tokenizer), case_of_size(500, tokenizer)
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager", dtype=torch.float32).to(device)
    (reading,), ((sheet,),) = reader.read([case]), reader.typesetter.lay_out(case).pieces
    hidden, attention = map(difference, reading[1:3], eager_features(model, sheet, reader.layers))
    print(f"In float32, hidden states differ by {hidden:.3%}, attention by {attention:.3%}", flush=True)


def memory() -> None:
    _, reader, tokenizer = loaded()
    print(f"Loading: the process peaks at {_peak_gigabytes():.2f} GB")
    for size in (500, 2000, 4000, 8000):
        reader.forget()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        seconds, _ = timed(partial(list, reader.read([case_of_size(size, tokenizer)])))
        print(f"{size}-token prompt: the process peaks at {_peak_gigabytes():.2f} GB; {seconds:.1f} s", flush=True)


def _peak_gigabytes() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def other_streams() -> None:
    config = {"detectors": [{"path": DETECTOR, "model": f"tokens-{ANSWER_TOKENS}"}], "probe": {"timeout": 60}}
    with (
        tempfile.TemporaryDirectory() as folder,
        running("replay", Path(folder)) as upstream,
        running("qualm-audit", Path(folder), upstream.url, k=5, **config) as gateway,
    ):
        for probed in (0, PROBED):
            asyncio.run(_flow(f"{gateway.url}/v1/chat/completions", probed))


async def _flow(url: str, probed: int) -> None:
    gaps, scored = [], []

    async def stream() -> None:
        body = {"model": "tokens-500-50", "stream": True, "messages": [{"role": "user", "content": "Who?"}]}
        async with session.post(url, json=body) as response:
            gaps.extend(np.diff([time.perf_counter() async for line in response.content if line.strip()]))

    async def keep_probing() -> None:
        while not streams.done():
            messages = [row.answer.messages[0] for row in labelled_rows(18, next(_seeds))]
            async with session.post(url, json={"model": f"tokens-{ANSWER_TOKENS}", "messages": messages}) as response:
                scored.append((await response.json())["choices"][0]["uncertainty"]["risk"] is not None)

    async with aiohttp.ClientSession() as session:
        streams = asyncio.gather(*(stream() for _ in range(STREAMS)))
        await asyncio.gather(streams, *(keep_probing() for _ in range(probed)))
    middle, high, longest = np.percentile(gaps, (50, 99, 100)) * 1000
    print(
        f"{STREAMS} streams at 50 tokens a second, beside {probed} probed clients ({sum(scored)} of {len(scored)} "
        f"scored): {middle:.0f} ms between tokens, {high:.0f} ms at the 99th percentile, {longest:.0f} ms at most",
        flush=True,
    )


PARTS = {"usual": against_the_usual_way, "equal": in_single_precision, "memory": memory, "streams": other_streams}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            fresh.submit(PARTS[part]).result()
