"""`qualm demo`: a gateway, two questions through the official client, and what to try next."""

import asyncio
import json
import secrets
import shlex
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlencode, urlsplit

import openai
from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from detectors.errors import InputError
from gateway.audit.config import AuditConfig
from gateway.chat import Whereabouts
from gateway.config import Auth, Config, DetectorEntry, Upstream, is_loopback
from gateway.embedded import DEFAULT_MODEL, embedded_model
from gateway.listening import listen
from gateway.server import serving, until_stopped
from gateway.terminal import printable

SYSTEM_PROMPT = "You are a helpful assistant."
"""The one that the shipped detector was fitted under."""
QUESTIONS = {
    "An easy question": "What is the capital of France?",
    "An impossible one (there is no such book)": "Who wrote the 1954 novel The Glass Orchard of Velmora?",
}
DETECTOR = DetectorEntry(path="builtin:smollm2-360m", model="*")
"""The embedded model answers to any name."""


async def run_demo(place: Whereabouts, port: int | None, device: str) -> None:
    upstream, admin_key = place.resolve(), secrets.token_urlsafe(24)
    config = Config(listen=_address(port, upstream), auth=Auth(admin_keys={"demo": admin_key}))
    # The embedded model's logprobs are from before temperature. Some servers' are from after, and 0 would erase them.
    settings = {"max_completion_tokens": 256} if upstream else {"max_completion_tokens": 48, "temperature": 0}
    async with AsyncExitStack() as stack:
        if upstream is None:
            upstream = Upstream(base_url=await stack.enter_async_context(embedded_model(place.model, device)))
            config = replace(config, detectors=(DETECTOR,) if place.model == DEFAULT_MODEL else ())
        database = Path(stack.enter_context(TemporaryDirectory(prefix="qualm-demo-"))) / "demo.db"
        audit = AuditConfig(url=f"sqlite:///{database}", store_text="all")
        # The key stays with the client, so that nobody else on this machine can spend it through the gateway.
        config = replace(config, upstream=replace(upstream, api_key=None), audit=audit, drain_timeout=2)
        url = await stack.enter_async_context(serving(config))
        await _show_answers(url, upstream, place.model, settings)
        stopped = asyncio.create_task(until_stopped())
        await asyncio.sleep(0)  # it must be listening for Ctrl-C before the text below offers that
        print(_next_steps(url, place, admin_key, needs_key=bool(upstream.api_key)), flush=True)
        await stopped


def _address(port: int | None, upstream: Upstream | None) -> str:
    """Found before the model downloads, so that a port in use costs no wait."""
    usual, target = Config(), urlsplit(upstream.base_url if upstream else "")
    address = usual.listen if port is None else f"{usual.host}:{port}"
    try:
        if is_loopback(target.hostname or "") and address.endswith(f":{target.port}"):
            raise InputError(f"port {target.port} is the upstream's; give the demo another with --port")
        listen(Config(listen=address)).close()
    except InputError:
        if port is not None:
            raise
        return f"{usual.host}:0"
    return address


async def _show_answers(url: str, upstream: Upstream, model: str, settings: dict[str, Any]) -> None:
    console = Console(soft_wrap=True, highlight=False)
    direct = openai.DefaultAsyncHttpxClient(trust_env=False)  # a proxy must not see loopback traffic, or its key
    async with openai.AsyncOpenAI(
        base_url=f"{url}/v1", api_key=upstream.api_key or "unused", max_retries=0, http_client=direct
    ) as client:
        for title, question in QUESTIONS.items():
            try:
                completion = await client.chat.completions.create(
                    model=model,
                    messages=[{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": question}],
                    **settings,
                )
            except openai.APIError as error:
                said = error.message.replace(upstream.api_key or "[key]", "[key]")[:400]
                raise InputError(
                    f"{model} at {urlsplit(upstream.base_url).netloc} gave no answer: {printable(said)}\n"
                    "Check --upstream, which mostly ends in /v1, and --model. If it needs a key, add --api-key-env NAME"
                ) from None
            choices = getattr(completion, "choices", None)
            if not choices or not (note := getattr(choices[0], "uncertainty", None)):
                raise InputError("the upstream's reply is not a chat completion; check that --upstream ends in /v1")
            answer = _marked(choices[0].message.content or "", note["spans"])
            console.print(
                Text.assemble(f"\n{title}\n", (f"  {question}\n", "bold"), "  ", answer, "\n  ", _verdict(note))
            )


def _marked(text: str, spans: list[dict[str, Any]]) -> Text:
    """Brackets mark the doubtful words where colour cannot."""
    text, marked, position = printable(text), Text(), 0
    for span in spans:
        marked.append(text[position : span["start"]])
        marked.append(f"[{text[span['start'] : span['end']]}]", "bold red")
        position = span["end"]
    return marked.append(text[position:])


def _verdict(note: dict[str, Any]) -> Text:
    if note["status"] != "scored":
        return Text(f"unscored: {note['reason']}. `qualm check` says what this upstream supports.", "yellow")
    scores = ", ".join(f"{name} {value:.2f}" for name, value in note["scores"].items())
    if (risk := note["risk"]) is None:
        return Text(f"{scores} (higher is less sure; no risk: {note['reason']})")
    word, colour = ("doubtful", "red") if risk >= 0.5 else ("sure", "green")
    return Text.assemble((f"risk {risk:.0%}: {word}", f"bold {colour}"), f" ({scores})")


def _next_steps(url: str, place: Whereabouts, admin_key: str, *, needs_key: bool) -> str:
    variable = place.api_key_env or "OPENAI_API_KEY"
    request = {"model": place.model, "messages": [{"role": "user", "content": "Who invented the stapler?"}]}
    authorization = f' -H "Authorization: Bearer ${variable}"' if needs_key else ""
    return f"""
Words in [brackets] are in doubt. The gateway is serving at {url}/v1; point any OpenAI client at it, or try:

  curl {url}/v1/chat/completions -H 'Content-Type: application/json'{authorization} \\
    -d {shlex.quote(json.dumps(request | {"max_completion_tokens": 48}))}

Each choice gains an `uncertainty` field. See every answer in the console:

  {url}/console#{urlencode({"key": admin_key, "model": place.model}, safe="/:")}

Ctrl-C stops the demo and deletes its log."""
