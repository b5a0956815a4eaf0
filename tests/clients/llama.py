"""A real llama-server, with a gateway in front of it."""

import asyncio
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.gateway import eventually, gateway_process, write_config

FRANCE = "What is the capital of France?"
# llama-server answers to any model name, so the name is free to choose a rule.
_BLOCK = {"score": "entropy", "action": "block"}
_RULES = [
    _BLOCK | {"model": "blocked", "above": 0},
    _BLOCK | {"model": "held", "above": 99},
    _BLOCK | {"model": "by-sentence", "above": 1.5, "release": "sentences"},
]


@dataclass
class Llama:
    server: str
    root: str

    @property
    def url(self):
        return f"{self.root}/v1"


@asynccontextmanager
async def llama_behind_gateway(program, model, folder):
    log = folder / "llama.log"
    options = ["--host", "127.0.0.1", "--port", "0", "--threads", "1", "--parallel", "2", "--ctx-size", "1024"]
    options += ["--alias", "smollm", "--temp", "0", "--n-predict", "40"]
    options += ["--chat-template-file", Path(__file__).with_name("tools_template.jinja")]
    with log.open("w") as file:
        process = await asyncio.create_subprocess_exec(program, "--model", model, *options, stdout=file, stderr=file)

    def listening():
        assert process.returncode is None, log.read_text()
        return re.search(r"listening on (http://\S+)\n", log.read_text())

    try:
        server = (await eventually(listening, seconds=60))[1]
        async with gateway_process(write_config(folder, f"{server}/v1", policy={"rules": _RULES})) as gateway:
            yield Llama(server, gateway.url)
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()
