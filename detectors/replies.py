"""The parts of OpenAI's replies that scoring reads, and how each feeds a draft. All else is skipped unparsed."""

from typing import Any

from msgspec import Raw, Struct

from detectors.answer import message_text
from detectors.draft import Draft


class Function(Struct, gc=False):
    arguments: Any = None
    input: str | None = None


class ToolCall(Struct, gc=False):
    index: int | None = None
    function: Function | None = None
    custom: Function | None = None


class Message(Struct, gc=False):
    content: str | list[Any] | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: Function | None = None
    audio: Raw = Raw()


class Choice(Struct, gc=False):
    """A choice of a chat or legacy completion, or a streamed piece of one."""

    index: int | None = None
    delta: Message | None = None
    message: Message | None = None
    text: str | None = None
    logprobs: Raw = Raw()
    finish_reason: Any = None

    def feed(self, draft: Draft, is_piece: bool = False) -> None:
        text = self.text
        # Perplexity sends both: an empty delta in a whole reply, and the message so far in each chunk.
        if message := (self.delta or self.message) if is_piece else (self.message or self.delta):
            content = message.content
            # Mistral sends a list, in which thinking parts have no `text`.
            text = "".join(message_text({"content": [part]}) for part in content) if type(content) is list else content  # type: ignore[assignment]
            if message.tool_calls or message.function_call:
                _feed_calls(message.tool_calls or [ToolCall(0, message.function_call)], draft)
            if len(message.audio) > len(b"null"):
                draft.fault = "audio"
        draft.add(text, self.logprobs)
        if self.finish_reason:
            draft.finish_reason = self.finish_reason


class Part(Struct, gc=False):
    type: str = ""
    text: str | None = None
    logprobs: Raw = Raw()


class Item(Struct, gc=False):
    """An output item of the Responses API."""

    type: str = ""
    content: list[Part] | str | None = None

    @property
    def texts(self) -> list[Part]:
        return [part for part in self.content if part.type == "output_text"] if type(self.content) is list else []


class Reply(Struct, gc=False):
    """A whole reply of any of the three APIs, or a chunk of a chat or legacy stream."""

    id: Any = None
    model: Any = None
    choices: list[Choice] | None = None
    output: list[Item] | None = None
    status: Any = None
    usage: Any = None
    error: Any = None


CLIENT_CALLS = frozenset(
    {"function_call", "custom_tool_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call"}
    | {"mcp_approval_request", "tool_search_call"}
)
"""Responses items that ask the client to act."""


def feed_output(output: list[Item], draft: Draft) -> None:
    for index, item in enumerate(output):
        for part in item.texts:
            draft.add(part.text, part.logprobs)
        if item.type in CLIENT_CALLS:  # this API gives no logprobs for arguments
            draft.arguments[index] = []


def _feed_calls(calls: list[ToolCall], draft: Draft) -> None:
    for position, call in enumerate(calls):
        pieces = draft.arguments.setdefault(position if call.index is None else call.index, [])
        function = call.function or call.custom
        if function and isinstance(piece := function.arguments or function.input, str):
            pieces.append(piece)
