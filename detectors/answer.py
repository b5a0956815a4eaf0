"""A finished answer: what detectors read."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.logprobs import Logprobs

Messages = Sequence[Mapping[str, Any]]
"""A prompt as chat messages, whichever API carried it."""
HIDDEN_CONTEXT = "hidden_context"
HIDDEN_MESSAGE = {"role": "system", "content": [{"type": HIDDEN_CONTEXT}]}
"""Stands in a prompt for what only the upstream holds: earlier turns, or the results of a hosted tool."""


@dataclass(slots=True)
class Answer:
    text: str
    messages: Messages = ()
    context: str | None = None
    """The passages that the answer should rest on, where they are known apart from the messages."""
    start: int = 0
    """Where the answer proper begins in `text`, after inline reasoning or an echoed prompt."""
    logprobs: Logprobs | None = None
    """Of the scored tokens only: no reasoning, control tokens or JSON syntax."""
    reason: str | None = None
    """Why `logprobs` is None."""
    starts: list[int] = field(default_factory=list)
    """With `ends`, where each scored token lies in `text`."""
    ends: list[int] = field(default_factory=list)
    values: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For a JSON answer, the range of each value by JSON Pointer."""
    is_call: bool = False
    """The text is a tool call's arguments."""
    flags: NDArray[np.uint8] | None = None
    """What `detectors.evidence.token_flags` worked out or a row without text brought. Ask that function."""

    def tokens_in(self, start: int, end: int) -> slice:
        """The scored tokens that overlap a range of the text."""
        return slice(bisect_right(self.ends, start), bisect_left(self.starts, end))


def message_text(message: Mapping[str, Any]) -> str:
    """A message's text, without its images, audio and files."""
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(
            part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str)
        )
    return content if isinstance(content, str) else ""
