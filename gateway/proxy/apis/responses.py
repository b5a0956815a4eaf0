"""`/v1/responses`. A reply has one answer: the text of all its messages."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from detectors.annotation import Uncertainty
from detectors.answer import HIDDEN_MESSAGE, Messages
from detectors.draft import Draft
from detectors.replies import CLIENT_CALLS, Item, Part, Reply, feed_output
from gateway.errors import ApiError
from gateway.proxy.apis.base import Call, Notice, Reading
from gateway.proxy.apis.withheld_response import WITHHELD, replay, upstream_id, withheld_response, without_withheld
from gateway.proxy.events import Event, Json, new_event
from gateway.proxy.paths import Target

_INCLUDE = "message.output_text.logprobs"
_TEXT_DELTA = "response.output_text.delta"
_ENDINGS = ("response.completed", "response.incomplete")
_OPENING = ("response.created", "response.queued", "response.in_progress")
_STORED = ("previous_response_id", "conversation", "prompt")
_HOSTED = ("item_reference", "file_search", "web_search", "code_interpreter", "mcp")


class _StreamEvent(Struct, gc=False):
    type: str = ""
    delta: Any = None
    logprobs: Raw = Raw()
    part: Part | None = None
    item: Item | None = None
    response: Reply | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_StreamEvent).decode
_decode_response = msgspec.json.Decoder(Reply).decode


class ResponsesCall(Call):
    api = "responses"

    def __init__(self, raw: bytes, target: Target) -> None:
        super().__init__(raw, target)
        self._history = self.body["input"] if isinstance(self.body.get("input"), list) else []
        self._forget_annotations(self._history)

    @property
    def wants_json(self) -> bool:
        text = self.body.get("text")
        form = text.get("format") if isinstance(text, dict) else None
        return isinstance(form, dict) and form.get("type") in ("json_object", "json_schema")

    @property
    def references(self) -> list[str]:
        names = [
            self.body.get("previous_response_id"),
            *(item.get("id") for item in self._history if type(item) is dict),
        ]
        return [upstream_id(name) for name in names if isinstance(name, str)]

    def forget_withheld(self, withheld: set[str]) -> None:
        previous = self.field("previous_response_id", str) or ""
        if WITHHELD in previous or previous in withheld:
            message = "That response was withheld. Continue from the one before it, or send the history."
            raise ApiError(400, "previous_response_withheld", message, "previous_response_id")
        if (kept := list(without_withheld(self._history, withheld))) != self._history:
            self._history[:], self._raw = kept, None

    def check_guardable(self) -> None:
        for name in ("background", "conversation"):
            if self.body.get(name):
                reason = "the upstream would keep the answer where the gateway's policy cannot withhold it"
                raise ApiError(400, "unsupported_by_policy", f"`{name}` cannot be used here: {reason}.", name)

    def messages(self, index: int = 0) -> Messages:
        given, instructions = self.body.get("input"), self.body.get("instructions")
        messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
        for item in given if isinstance(given, list) else [{"role": "user", "content": given}]:
            if isinstance(item, dict) and "role" in item:
                messages.append(item)
            elif isinstance(item, dict) and "output" in item:
                messages.append({"role": "tool", "content": item["output"]})
        return [HIDDEN_MESSAGE, *messages] if self._has_hidden_context else messages

    @property
    def _has_hidden_context(self) -> bool:
        tools = self.body.get("tools")
        parts = [*self._history, *(tools if type(tools) is list else ())]
        kinds = (str(part.get("type")) for part in parts if type(part) is dict)
        return any(map(self.body.get, _STORED)) or any(kind.startswith(_HOSTED) for kind in kinds)

    def reading(self, k: int, sent_k: int | None) -> Reading:
        return ResponsesReading(self, k, sent_k)

    def _asked_k(self) -> int | None:
        top = self.field("top_logprobs", int)
        return int(top or 0) if _INCLUDE in (self.field("include", list) or ()) else None

    def _logprobs_fields(self, k: int) -> Json:
        include = self.body.get("include") or []
        return {"include": include if _INCLUDE in include else [*include, _INCLUDE], "top_logprobs": k}


class ResponsesReading(Reading):
    no_logprobs = b"[]"

    def __init__(self, call: Call, k: int, sent_k: int | None) -> None:
        super().__init__(call, k, sent_k)
        self._streamed_logprobs = False
        self._opened: dict[str, Json] = {}
        """The events that opened the first message and its first part."""

    def read(self, event: Event) -> None:
        try:
            seen = event.decode(_decode_event) if event.head else _StreamEvent(response=event.decode(_decode_response))
        except ValueError:
            self.damaged |= event.data.strip() not in (b"", b"[DONE]")
            return
        if not event.head and seen.response and seen.response.output is None:
            self.failure = seen.response.error
            return
        draft = self.drafts.get(0) or self.drafts.setdefault(0, Draft(self.k))
        if not self.done:
            self.last[0] = event
        if seen.type == _TEXT_DELTA and isinstance(seen.delta, str):
            draft.add(seen.delta, seen.logprobs)
            self._streamed_logprobs |= len(seen.logprobs) > len(b"null")
            if seen.logprobs and self.altered:
                event.rewrite_logprobs((seen.logprobs,), self.as_asked)
        else:
            self._read_structure(event, seen, draft)

    def _read_structure(self, event: Event, seen: _StreamEvent, draft: Draft) -> None:
        """Every other event. Those that close a part, an item or the response repeat all of its logprobs."""
        response = seen.response
        items = (response.output or []) if response else [seen.item] if seen.item else []
        parts = [seen.part] if seen.part else [part for item in items for part in item.texts]
        logprobs = [each for each in (seen.logprobs, *(part.logprobs for part in parts)) if each]
        if logprobs and self.altered:
            event.rewrite_logprobs(logprobs, self.as_asked)
        if seen.item and seen.item.type in CLIENT_CALLS:
            draft.arguments[0] = []
        if seen.type == "error" or (seen.error and not seen.type):
            self.failure = seen.error or event.edit()
        if not response:
            return
        self.identity = _response_in(event)
        if self.altered and "top_logprobs" in self.identity:
            self.identity["top_logprobs"] = self.call.body.get("top_logprobs") or 0
        if response.status == "failed":
            self.failure = response.error or {"message": "The response failed."}
        elif seen.type in _ENDINGS or not event.head:
            self._finish(response, draft)

    def _finish(self, response: Reply, draft: Draft) -> None:
        whole = Draft(self.k)
        if not self._streamed_logprobs:
            feed_output(response.output or [], whole)
        final = "".join(part.text or "" for item in response.output or () for part in item.texts)
        if final and draft.parts and final.split() != draft.text.split():
            self.damaged = True  # the client would get two texts, and a score of one
        elif whole.parts or (whole.arguments and not draft.parts):
            draft = self.drafts[0] = whole
        draft.finish_reason = str(response.status)
        self.usage = response.usage if type(response.usage) is dict else None
        self.finished, self.done = 1, True

    def is_prose(self, event: Event) -> bool:
        document = event.edit()
        kind = str(document.get("type"))
        opened = document.get("item") or document.get("part") or {}
        if kind.endswith(".added") and opened.get("type") in ("message", "output_text"):
            self.item_id = self.item_id or opened.get("id")
            is_empty = not opened.get("content") and not opened.get("text")
            return is_empty and self._opened.setdefault(opened["type"], document) is document
        return kind == _TEXT_DELTA or (kind in _OPENING and not self.identity.get("output"))

    def report(self, index: int, running: Json) -> None:
        self.last[0].edit()["uncertainty"] = running

    def annotate(self, index: int, note: Uncertainty) -> None:
        _response_in(self.last[0])["uncertainty"] = note

    def withhold(self, events: list[Event], notices: Mapping[int, Notice | None], sent: str = "") -> list[Event]:
        notice = notices[0]
        if notice is None:
            return []
        response = withheld_response(self.identity, notice, self.call.wants_json, sent, self.item_id if sent else None)
        if events[0].head:
            first = next((event.edit() for event in events if event.data.startswith(b"{")), {}) if sent else {}
            numbered = enumerate(replay(response, sent), first.get("sequence_number", 0))
            events = [new_event(each | {"sequence_number": number}, each["type"]) for number, each in numbered]
        else:
            events = [Event(b"", edited=response)]
        for event in events:
            event.mended = self.last[0].mended
        self.last[0] = events[-1]
        return events

    def graft(self, events: list[Event], others: list[Event], usage: Json | None) -> list[Event]:
        _response_in(self.last[0])["usage"] = usage
        return events

    def error_event(self, error: ApiError, sent: int) -> Event:
        # The spec has the fields at the top; the SDKs raise only on an `error` key.
        fields = {"type": "error", "code": error.code, "message": str(error), "param": error.param}
        return new_event(fields | {"sequence_number": sent, "error": error.detail}, "error")


def _response_in(event: Event) -> Json:
    document = event.edit()
    response: Json = document.get("response", document) if event.head else document
    return response
