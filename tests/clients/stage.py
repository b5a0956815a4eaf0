"""One gateway for every client's tests. A model's name chooses what the upstream says and which rule meets it."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pydantic import BaseModel

from gateway.config import Rule
from tests.support.gateway import gateway_process, write_config
from tests.support.replies import Say, frames, streamed, sure, unsure
from tests.support.upstream import MockUpstream, mock_upstream, play

ANSWER = "Paris is the capital."
GUESS = "Zorbl Quix"
CITY = '{"city": "Paris"}'
NOTICE = Rule(score="entropy", above=0, action="block").message
QUESTION = [{"role": "user", "content": "Which city?"}]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": PARAMETERS}}

SAYS = {
    "live": Say(sure(ANSWER)),  # no rule can withhold it, so its stream is not held
    "sure": Say(sure(ANSWER)),
    "sure-json": Say(sure(CITY)),
    "flagged": Say(unsure(GUESS)),
    "blocked": Say(unsure(GUESS)),
    "blocked-json": Say(unsure(json.dumps({"city": GUESS}))),
    "blocked-with-call": Say(unsure(GUESS), call=CITY),
    "stopped-midway": Say(sure(f"{ANSWER} ") + unsure(f"{GUESS}. Zorbl again.")),
    "refused": Say(unsure(GUESS)),
    "escalated": Say(unsure(GUESS)),
}
_BLOCK = {"score": "entropy", "above": 1.2, "action": "block"}
RULES = [
    _BLOCK | {"name": "mark", "model": "flagged", "action": "flag"},
    _BLOCK | {"name": "ask-again", "model": "escalated", "action": "escalate", "escalate_to": "sure"},
    _BLOCK | {"name": "by-sentence", "model": "stopped-midway", "release": "sentences"},
    _BLOCK | {"name": "refuse", "model": "refused", "reply": "error"},
    _BLOCK | {"name": "unsure", "model": "blocked*"},
    _BLOCK | {"name": "held", "model": "sure*"},
]
_BROKEN = "broken"
"""The model whose stream dies midway."""


class Place(BaseModel):
    city: str


@dataclass
class Stage:
    root: str
    upstream: MockUpstream

    @property
    def url(self):
        return f"{self.root}/v1"

    @property
    def requests(self):
        """What reached the upstream during this test."""
        return [seen.body for seen in self.upstream.seen]


def _has_tool_result(body):
    history = body.get("messages") or body.get("input")
    return isinstance(history, list) and (history[-1].get("role") == "tool" or "output" in history[-1])


@asynccontextmanager
async def staged(folder):
    async def handler(request):
        body = await request.json()
        api = "chat" if "messages" in body else "completions" if "prompt" in body else "responses"
        if body["model"] == _BROKEN:
            return await play(request, [*frames(api, streamed(api, body, [SAYS["live"]]))[:5], 0.05, "reset"])
        say = SAYS["sure" if _has_tool_result(body) else body["model"]]
        upstream.say(*([SAYS["sure"], say, SAYS["sure"]] if body.get("n") == 3 else [say]))
        return await upstream.answer(request)

    async with mock_upstream() as upstream:
        upstream.handler = handler
        base_url = upstream.url.replace("/v1", "/openai/v1")  # serves OpenAI's paths and Azure's alike
        async with gateway_process(write_config(folder, base_url, policy={"rules": RULES})) as gateway:
            yield Stage(gateway.url, upstream)
