"""Finds how many logprobs an upstream will give for a request, without ever breaking the request. No I/O."""

import re
import time
from collections.abc import Hashable
from typing import Any

from gateway.proxy.apis.base import Call

REFUSALS = (400, 403, 422)
"""Statuses that mean nothing was generated. Any other is never retried."""

_REMEMBER_SECONDS = 900
_MOST_LESSONS = 4096
_ABOUT_LOGPROBS = re.compile(r"logprob|log.prob|top_n_tokens", re.IGNORECASE)
_LIMIT = re.compile(
    r"""
    (?: (?P<below> < | (?:less|fewer|smaller)\ than | below ) \ ?
      | (?: <= | ≤ | \b[01]\ ?[-,] | \b(?:than|to|most|max|limit|allow|exceed|and|above|over|support|only) )
        [a-z_ :=(\[`'"\\]{0,24}? )
    (?<![a-z]) (?P<n>\d{1,2}) (?![\w-]|\.\d)  # standing alone, unlike those in gpt-4o, o4-mini and gpt-5.4
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SETTINGS = (
    "stream",
    "n",
    "echo",
    "best_of",
    "logprobs",
    "top_logprobs",
    "reasoning_effort",
    "reasoning",
    "modalities",
)


class Lessons:
    """What has worked, by upstream, model and request shape.

    A lower K is a fact about the model and serves every client. A refusal of all logprobs may come from one key's
    permissions or one request's oddity, so it holds only for the client that met it.
    """

    def __init__(self) -> None:
        self._lessons: dict[Hashable, tuple[float, int | None]] = {}

    def first_try(self, call: Call, host: str, client: str, wanted: int) -> int | None:
        """The K to force, or None to send the client's own request."""
        k: int | None = wanted
        if self._lessons:
            shape, now = _shape(call, host), time.monotonic()
            for key in (shape, (shape, client)):
                expiry, learnt = self._lessons.get(key, (0, None))
                if now < expiry:
                    k = learnt and min(learnt, wanted)
        return k if k and k > (call.asked_k or 0) else None

    def learn(self, call: Call, host: str, client: str, k: int | None) -> None:
        shape = _shape(call, host)
        key = shape if k else (shape, client)
        self._lessons.pop(key, None)
        self._lessons[key] = (time.monotonic() + _REMEMBER_SECONDS, k)
        if len(self._lessons) > _MOST_LESSONS:
            del self._lessons[next(iter(self._lessons))]


def next_try(call: Call, refused_k: int, error: bytes) -> int | None:
    """The K that a refusal names, or None for the client's own request."""
    text = error[:8192].decode(errors="replace").replace("\\u003c", "<")
    if not _ABOUT_LOGPROBS.search(text):
        return None
    named = (int(limit["n"]) - bool(limit["below"]) for limit in _LIMIT.finditer(text) if int(limit["n"]) != refused_k)
    return max((k for k in named if (call.asked_k or 0) < k < refused_k), default=None)


def _shape(call: Call, host: str) -> int:
    body = call.body
    parts = {
        _kind(part)
        for message in call.messages()
        if type(message.get("content")) is list
        for part in message["content"]
    }
    kinds = [_kind(body.get(name)) for name in ("response_format", "tool_choice")]
    settings = [body.get(name) for name in _SETTINGS]
    fields = sorted(name for name, value in body.items() if value not in (None, []))
    return hash((host, call.api, call.model, call.wants_json, repr((fields, settings, kinds, sorted(parts)))))


def _kind(value: Any) -> str:
    return str(value.get("type") if isinstance(value, dict) else value)[:64]
