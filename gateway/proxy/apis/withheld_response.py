"""Builds the Responses object, and its stream, that stand in for a withheld one."""

import secrets
from collections.abc import Iterator, Set
from typing import Any

from detectors.replies import CLIENT_CALLS
from gateway.proxy.apis.base import Notice
from gateway.proxy.events import Json

WITHHELD = "_withheld_"
"""Marks an id as the gateway's own."""

_NOT_GENERATED = frozenset(
    "id object created_at completed_at model instructions tools tool_choice parallel_tool_calls temperature top_p "  # noqa: SIM905
    "top_logprobs text reasoning truncation metadata store background service_tier user safety_identifier usage "
    "max_output_tokens max_tool_calls previous_response_id prompt_cache_key prompt_cache_retention "
    "frequency_penalty presence_penalty".split()
)


def withheld_response(original: Json, notice: Notice, as_refusal: bool, sent: str, item_id: str | None) -> Json:
    """The upstream's ids could fetch or continue the stored answer, so new ones stand in unless they are out."""
    response = {name: value for name, value in original.items() if name in _NOT_GENERATED}
    response |= {"object": "response", "error": None}
    if not sent:
        response["id"] = f"resp{WITHHELD}{secrets.token_hex(16)}"
    if notice.keeps_calls:
        # With its own id, a call could be sent back only together with the reasoning item that is withheld.
        calls = [item for item in original.get("output") or () if item.get("type") in CLIENT_CALLS]
        output = [call | {"id": f"fc{WITHHELD}{call.get('id')}"} for call in calls]
        return response | {"status": "completed", "incomplete_details": None, "output": output}
    text = f"{sent}\n\n{notice.message}" if sent else notice.message
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    message = {
        "id": item_id or f"msg{WITHHELD}{secrets.token_hex(16)}",
        "type": "message",
        "role": "assistant",
        "status": "incomplete",
        "content": [{"type": "refusal", "refusal": text} if as_refusal else part],
    }
    return response | {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}, "output": [message]}


def without_withheld(history: list[Any], withheld: Set[str]) -> Iterator[Any]:
    """A request's input, without the ids that the upstream never issued and those of text that was withheld."""
    for item in history:
        name = item.get("id") if isinstance(item, dict) else None
        if not isinstance(name, str) or not (WITHHELD in name or name in withheld):
            yield item
        elif item.keys() - {"id", "type"}:
            yield {key: value for key, value in item.items() if key != "id"}
        elif (own := upstream_id(name)) not in withheld and WITHHELD not in own:
            yield item | {"id": own}


def upstream_id(name: str) -> str:
    """A tool call that went out beside withheld text carries its own id inside the gateway's."""
    return name.removeprefix(f"fc{WITHHELD}")


def replay(response: Json, sent: str) -> Iterator[Json]:
    """The events that stream a response, less those that opened it and carried `sent`."""
    if not sent:
        opening: Json = response | {"status": "in_progress", "incomplete_details": None, "output": []}
        opening.pop("usage", None)
        yield {"type": "response.created", "response": opening}
        yield {"type": "response.in_progress", "response": opening}
    for index, item in enumerate(response["output"]):
        yield from _message_events(item, sent) if item["type"] == "message" else _call_events(item, index)
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _message_events(item: Json, sent: str) -> Iterator[Json]:
    (part,) = item["content"]
    kind = part["type"]
    key, extra = ("refusal", {}) if kind == "refusal" else ("text", {"logprobs": list[Json]()})
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    if not sent:
        opening = item | {"status": "in_progress", "content": []}
        yield {"type": "response.output_item.added", "output_index": 0, "item": opening}
        yield {"type": "response.content_part.added", **place, "part": part | {key: ""}}
    yield {"type": f"response.{kind}.delta", **place, "delta": part[key][len(sent) :], **extra}
    yield {"type": f"response.{kind}.done", **place, key: part[key], **extra}
    yield {"type": "response.content_part.done", **place, "part": part}


def _call_events(item: Json, index: int) -> Iterator[Json]:
    is_function = item["type"] == "function_call"
    opening = item | {"arguments": "", "status": "in_progress"} if is_function else item
    yield {"type": "response.output_item.added", "output_index": index, "item": opening}
    if is_function:
        place = {"item_id": item["id"], "output_index": index}
        arguments = item.get("arguments")
        yield {"type": "response.function_call_arguments.delta", **place, "delta": arguments}
        yield {
            "type": "response.function_call_arguments.done",
            **place,
            "name": item.get("name"),
            "arguments": arguments,
        }
