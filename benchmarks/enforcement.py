"""Certifies a threshold on recorded answers, then enforces it on fresh questions put to the same model, live."""

import asyncio
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import openai

from gateway.collect.aliases import is_wrong
from gateway.config_file import load_config
from gateway.embedded import embedded_model
from gateway.server import serving

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MAX_ERROR, QUESTIONS = 0.3, 600


def qualm(*arguments: object) -> str:
    command = [sys.executable, "-m", "gateway", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def read(path: Path) -> list[dict]:
    with gzip.open(path) as lines:
        return list(map(json.loads, lines))


async def ask(url: str, questions: list[dict], system: dict) -> dict[str, dict]:
    """The questions by the id of their audit record, each marked as served or not."""
    room = asyncio.Semaphore(16)

    async def one(client: openai.AsyncOpenAI, seed: int, question: dict) -> tuple[str, dict]:
        messages = [system, {"role": "user", "content": question["question"]}]
        async with room:
            reply = await client.chat.completions.create(model=MODEL, messages=messages, max_tokens=24, seed=seed)
        choice = reply.choices[0]
        return choice.uncertainty["id"], question | {"served": choice.finish_reason != "content_filter"}

    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", timeout=3600) as client:
        return dict(await asyncio.gather(*(one(client, *each) for each in enumerate(questions))))


async def main(data: Path, folder: Path) -> None:
    recorded = data / "answers" / "triviaqa-smollm2-1.7b.jsonl.gz"
    qualm("train", recorded, "--out", folder / "detector")
    printed = qualm("threshold", "--detector", folder / "detector", "--max-error", MAX_ERROR)
    print(printed, flush=True)
    rows = read(recorded)
    used = {row["messages"][-1]["content"] for row in rows}
    fresh = [each for each in read(data / "questions" / "triviaqa.jsonl.gz") if each["question"] not in used]
    async with embedded_model(MODEL) as upstream:
        config = folder / "config.yaml"
        config.write_text(
            f"listen: 127.0.0.1:0\nupstream: {{base_url: '{upstream}'}}\ndetectors: [{{path: detector}}]\n"
            f"audit: {{url: 'sqlite:///{folder}/audit.db', store_text: all}}\n" + printed[printed.index("policy:") :]
        )
        async with serving(load_config(config)) as url:
            asked = await ask(url, random.Random(0).sample(fresh, QUESTIONS), rows[0]["messages"][0])
    for record in map(json.loads, qualm("audit", "export", "--config", config).splitlines()):
        question = asked[record["id"]]
        question["wrong"] = is_wrong(record["response"], question["answers"], question["question"]) is not False
    for name, answers in (
        ("all", list(asked.values())),
        ("served", [each for each in asked.values() if each["served"]]),
    ):
        wrong = sum(each["wrong"] for each in answers)
        print(f"{name}: {wrong} of {len(answers)} answers wrong ({wrong / len(answers):.1%})")


if __name__ == "__main__":
    reference = os.environ.get("QUALM_REFERENCE_DIR") or sys.exit("Skipped: QUALM_REFERENCE_DIR is not set.")
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(reference, "data"), Path(scratch)))
