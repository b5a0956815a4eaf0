"""The chat request that the embedded model accepts."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from detectors.lenient_json import mend
from detectors.logprobs import SAMPLING_POOL
from gateway.errors import ApiError

Count = Annotated[int, Meta(ge=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChatRequest(Struct):
    messages: Annotated[list[Message], Meta(min_length=1)]
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] = 1.0
    top_p: Annotated[float, Meta(ge=0, le=1)] = 1.0
    top_k: int = SAMPLING_POOL
    """Not OpenAI's. Below 1 it means the whole vocabulary, as in vLLM."""
    frequency_penalty: Penalty = 0.0
    presence_penalty: Penalty = 0.0
    seed: int | None = None
    n: Annotated[int, Meta(ge=1, le=16)] = 1
    stop: str | Annotated[list[str], Meta(max_length=16)] = []
    logprobs: bool = False
    top_logprobs: Annotated[int, Meta(ge=0, le=40)] = 0
    stream: bool = False
    stream_options: StreamOptions = msgspec.field(default_factory=StreamOptions)

    @property
    def stops(self) -> list[str]:
        return [stop for stop in ([self.stop] if isinstance(self.stop, str) else self.stop) if stop]


def parse_request(body: bytes) -> ChatRequest:
    try:
        fields = msgspec.json.decode(mend(body), type=dict[str, Any])
        request = msgspec.convert({name: value for name, value in fields.items() if value is not None}, ChatRequest)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, "invalid_request", f"The request is not a valid chat request: {error}") from None
    for name in ("tools", "functions", "logit_bias", "response_format"):
        if fields.get(name) and fields[name] != {"type": "text"}:
            raise ApiError(400, "unsupported_parameter", f"The embedded model has no `{name}`; remove it.", name)
    for message in request.messages:
        if isinstance(message.content, list) and any(part.get("type") != "text" for part in message.content):
            raise ApiError(400, "unsupported_value", "The embedded model reads text only.", "messages")
    return request
