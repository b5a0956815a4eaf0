"""Replies of the three APIs, as OpenAI shapes them, for answers whose doubt the test chooses."""

import json
import math
import re
from dataclasses import dataclass, field

PATHS = {"chat": "/v1/chat/completions", "completions": "/v1/completions", "responses": "/v1/responses"}
INCLUDE = "message.output_text.logprobs"
USAGE = {"prompt_tokens": 7, "completion_tokens": 5, "total_tokens": 12}
RESPONSES_USAGE = {
    "input_tokens": 7,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 5,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 12,
}


def _tokens(text, first, ratio):
    ranks = [first * ratio**rank for rank in range(20)]
    return [(piece, ranks) for piece in re.findall(r"\s*\w{1,6}|\s*[^\w\s]|\s+", text)]


def sure(text):
    """Tokens of about 0.1 bits."""
    return _tokens(text, 0.99, 0.01)


def unsure(text):
    """Tokens of about 3 bits."""
    return _tokens(text, 0.3, 0.7)


@dataclass
class Say:
    """One choice."""

    tokens: list = field(default_factory=list)
    reasoning: str = ""
    call: str | None = None
    """A tool call's arguments."""

    @property
    def text(self):
        return "".join(piece for piece, _ in self.tokens)


def request_for(api, stream=False, **fields):
    prompt = {
        "chat": {"messages": [{"role": "user", "content": "Who?"}]},
        "completions": {"prompt": "Who?"},
        "responses": {"input": "Who?"},
    }[api]
    return {"model": "small", **prompt, **({"stream": True} if stream else {}), **fields}


def asked_k(api, body):
    if api == "completions":
        return body.get("logprobs")
    wanted = body.get("logprobs") if api == "chat" else INCLUDE in body.get("include", ())
    return body.get("top_logprobs", 0) if wanted else None


def entries(tokens, k):
    def entry(piece, p):
        return {"token": piece, "logprob": math.log(p), "bytes": list(piece.encode(errors="replace"))}

    return [
        entry(piece, ranks[0]) | {"top_logprobs": [entry(piece + "'" * n, p) for n, p in enumerate(ranks[:k])]}
        for piece, ranks in tokens
    ]


def _logprobs(api, tokens, k):
    if k is None:
        return [] if api == "responses" else None
    if api != "completions":
        return entries(tokens, k) if api == "responses" else {"content": entries(tokens, k), "refusal": None}
    return {
        "tokens": [piece for piece, _ in tokens],
        "token_logprobs": [math.log(ranks[0]) for _, ranks in tokens],
        "top_logprobs": [
            {piece + "'" * n: math.log(p) for n, p in enumerate(ranks[: max(k, 1)])} for piece, ranks in tokens
        ],
        "text_offset": list(range(len(tokens))),
    }


def _envelope(api, body, stream):
    kind = "text_completion" if api == "completions" else "chat.completion.chunk" if stream else "chat.completion"
    return {"id": f"cmpl-{body['model']}", "object": kind, "created": 1, "model": body["model"], "extra": {"a": [1]}}


def _tool_call(arguments):
    return {"id": "call_1", "type": "function", "function": {"name": "look_up", "arguments": arguments}}


def _finish(say):
    return "stop" if say.call is None else "tool_calls"


def plain(api, body, says):
    k = asked_k(api, body)
    if api == "responses":
        return _response(body, says[0], k)
    choices = []
    for index, say in enumerate(says):
        message = {"role": "assistant", "content": say.text or None, "refusal": None}
        if say.reasoning:
            message["reasoning_content"] = say.reasoning
        if say.call is not None:
            message["tool_calls"] = [_tool_call(say.call)]
        said = {"message": message} if api == "chat" else {"text": say.text}
        logprobs = _logprobs(api, say.tokens, k)
        choices.append({"index": index, **said, "logprobs": logprobs, "finish_reason": _finish(say), "odd": index})
    return _envelope(api, body, False) | {"choices": choices, "usage": USAGE}


def streamed(api, body, says):
    """The stream's documents. Choices take turns, as they do from OpenAI."""
    k = asked_k(api, body)
    if api == "responses":
        return [each | {"sequence_number": n} for n, each in enumerate(_response_events(body, says[0], k))]
    turns = [list(enumerate(_pieces(api, index, say, k))) for index, say in enumerate(says)]
    pieces = sorted((piece for turn in turns for piece in turn), key=lambda piece: piece[0])
    envelope = _envelope(api, body, True)
    chunks = [envelope | {"choices": [piece]} for _, piece in pieces]
    wants_usage = body.get("stream_options", {}).get("include_usage")
    return [*chunks, envelope | {"choices": [], "usage": USAGE}] if wants_usage else chunks


def frames(api, documents):
    if api == "responses":
        return [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in documents]
    return [*(f"data: {json.dumps(each)}\n\n".encode() for each in documents), b"data: [DONE]\n\n"]


def _pieces(api, index, say, k):
    def piece(delta, logprobs=None, finish_reason=None):
        said = {"delta": delta} if api == "chat" else {"text": delta.get("content", "")}
        return {"index": index, **said, "logprobs": logprobs, "finish_reason": finish_reason}

    if api == "chat":
        yield piece({"role": "assistant", "content": ""})
        if say.reasoning:
            yield piece({"reasoning_content": say.reasoning})
    for token in say.tokens:
        yield piece({"content": token[0]}, _logprobs(api, [token], k))
    if say.call is not None:
        yield piece({"tool_calls": [{"index": 0, **_tool_call("")}]})
        yield piece({"tool_calls": [{"index": 0, "function": {"arguments": say.call}}]})
    yield piece({}, finish_reason=_finish(say))


def _response(body, say, k):
    output = []
    if say.reasoning:
        output.append({"id": "rs_1", "type": "reasoning", "summary": [{"type": "summary_text", "text": say.reasoning}]})
    if say.tokens:
        logprobs = _logprobs("responses", say.tokens, k)
        part = {"type": "output_text", "text": say.text, "annotations": [], "logprobs": logprobs}
        output.append({"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [part]})
    if say.call is not None:
        call = {"id": "fc_1", "type": "function_call", "call_id": "call_1", "name": "look_up", "status": "completed"}
        output.append(call | {"arguments": say.call})
    return {
        "id": f"resp_{body['model']}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": body["model"],
        "output": output,
        "top_logprobs": body.get("top_logprobs", 0),
        "usage": RESPONSES_USAGE,
        "extra": {"a": [1]},
        **dict.fromkeys(("error", "incomplete_details", "instructions", "temperature", "top_p")),
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "metadata": {},
    }


def _response_events(body, say, k):
    response = _response(body, say, k)
    opening = {name: value for name, value in response.items() if name != "usage"}
    opening |= {"status": "in_progress", "output": []}
    yield {"type": "response.created", "response": opening}
    yield {"type": "response.in_progress", "response": opening}
    for index, item in enumerate(response["output"]):
        empty = {"content": []} if item["type"] == "message" else {}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for part in item.get("content", ()):
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            yield {"type": "response.content_part.added", **place, "part": part | {"text": "", "logprobs": []}}
            for token in say.tokens:
                logprobs = _logprobs("responses", [token], k)
                yield {"type": "response.output_text.delta", **place, "delta": token[0], "logprobs": logprobs}
            yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": part["logprobs"]}
            yield {"type": "response.content_part.done", **place, "part": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": response}
