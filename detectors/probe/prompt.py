"""What the reader is shown of a request, and what it makes of an answer."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from detectors.answer import HIDDEN_CONTEXT, HIDDEN_MESSAGE, Answer, Messages, message_text

CONTEXT_ROLES = ("system", "developer", "user", "tool")
MOST_PROMPT, MOST_ANSWER = 500_000, 50_000
"""In characters."""
_ROLE_ALIASES = {"function": "tool"}
_LEGIBLE = re.compile(r"[^\s\x00-\x1f]")
"""Some tokenizers drop control characters, which would leave nothing to read."""
_MEDIA = ("image", "audio", "video", "file", HIDDEN_CONTEXT)


class Passage(NamedTuple):
    text: str
    is_context: bool
    """Whether it can support an answer."""


class Prompt(NamedTuple):
    passages: tuple[Passage, ...]
    skipped: tuple[str, ...] = ()
    has_sources: bool = False
    """Whether something marks it as holding material to answer from: a named context, or a tool's result."""

    @property
    def size(self) -> int:
        return sum(len(passage.text) for passage in self.passages)

    @property
    def context(self) -> str:
        return "\n\n".join(passage.text for passage in self.passages if passage.is_context)


class Case(NamedTuple):
    """A prompt and the text that answers it, of which the part from `start` is to be judged."""

    prompt: Prompt
    text: str
    start: int = 0

    @property
    def is_too_long(self) -> bool:
        return self.prompt.size + self.start > MOST_PROMPT or len(self.text) - self.start > MOST_ANSWER

    @property
    def judged(self) -> str:
        return self.text[self.start :]

    @property
    def has_text(self) -> bool:
        return bool(_LEGIBLE.search(self.text, self.start))


def case_of(answer: Answer, roles: Collection[str] = CONTEXT_ROLES) -> Case:
    return Case(prompt_of(answer.messages, answer.context, roles), answer.text, answer.start)


def prompt_of(messages: Messages, context: str | None = None, roles: Collection[str] = CONTEXT_ROLES) -> Prompt:
    """The messages in `roles`, and the last question. A claim copied from any other would look supported."""
    turns = [(_role(message), message) for message in messages if isinstance(message, Mapping)]
    question = max((index for index, (role, _) in enumerate(turns) if role == "user"), default=None)
    passages, skipped = [], set[str]()
    for index, (role, message) in enumerate(turns):
        if role in roles or index == question or message == HIDDEN_MESSAGE:
            skipped.update(_media(message.get("content")))
            if text := message_text(message).strip():
                passages.append(Passage(text, role in roles))
    # A context that the messages hold is not marked off, so a row scores the same as the request that it came from.
    named = (context or "").strip()
    if named and not any(passage.is_context and named in passage.text for passage in passages):
        passages.insert(0, Passage(named, True))
    from_tool = "tool" in roles and any(role == "tool" and message_text(message) for role, message in turns)
    return Prompt(tuple(passages), tuple(sorted(skipped)), bool(named) or from_tool)


def _role(message: Mapping[str, Any]) -> str:
    role = str(message.get("role"))
    return _ROLE_ALIASES.get(role, role)


def _media(content: object) -> list[str]:
    parts = content if isinstance(content, list) else []
    types = [str(part.get("type")) for part in parts if isinstance(part, dict) and "text" not in part]
    return [next((kind for kind in _MEDIA if kind in name), "other") for name in types]
