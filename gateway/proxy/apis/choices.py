"""Replies made of `choices`: chat and legacy completions."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar

import msgspec

from detectors.annotation import Uncertainty
from detectors.draft import Draft
from detectors.replies import Reply
from gateway.errors import ApiError
from gateway.proxy.apis.base import Notice, Reading
from gateway.proxy.events import DATA, Event, Json, new_event

_DONE = b"[DONE]"
_ENVELOPE = ("id", "object", "created", "model", "system_fingerprint", "service_tier", "usage")
_decode = msgspec.json.Decoder(Reply).decode


class ChoicesReading(Reading):
    no_logprobs = b"null"
    no_content: ClassVar[Json]
    """What a streamed piece of a choice holds when it adds nothing."""
    _looked_up: tuple[Event | None, dict[int, Json]] = None, {}

    def read(self, event: Event) -> None:
        try:
            reply = event.decode(_decode)
        except ValueError:
            if event.data.startswith(_DONE):
                self.done = True
            elif event.data.strip():
                self.damaged = True
            return
        if reply.error and not self.complete:
            self.failure = reply.error
        if reply.usage and type(reply.usage) is dict:
            self.usage = reply.usage
        logprobs, is_piece = [], bool(event.head)
        for position, choice in enumerate(reply.choices or ()):
            index = position if choice.index is None else choice.index
            draft = self.drafts.get(index) or self._open(index, reply)
            if not draft.finish_reason:
                self.last[index] = event
                if choice.finish_reason:
                    self.finished += 1
            choice.feed(draft, is_piece)
            if choice.logprobs:
                logprobs.append(choice.logprobs)
        if not is_piece:
            self.done, self.damaged = True, len(self.drafts) < len(reply.choices or ())  # two choices share an index
        if logprobs and self.altered:
            event.rewrite_logprobs(logprobs, self.as_asked)

    def report(self, index: int, running: Json) -> None:
        self._last_choice(index)["uncertainty"] = running

    def annotate(self, index: int, note: Uncertainty) -> None:
        self._last_choice(index)["uncertainty"] = note

    def withhold(self, events: list[Event], notices: Mapping[int, Notice | None], sent: str = "") -> list[Event]:
        kept = []
        for event, document in _documents(events):
            choices, envelope = [], {name: document[name] for name in _ENVELOPE if name in document}
            for index, choice in _indexed(document):
                if index not in notices:
                    choices.append(choice)
                elif (notice := notices[index]) and (safe := self._stand_in(index, choice, event, notice, sent)):
                    safe = {"index": index, "logprobs": None} | safe
                    if event.head and not notice.keeps_calls:
                        # LiteLLM takes apart a chunk that has both text and a finish reason, and loses the annotation.
                        kept.append(_chunk(envelope, [safe | {"finish_reason": None}]))
                        safe |= self.no_content
                    choices.append(safe)
            if choices or document.get("usage") or not event.head:
                event.edited = envelope | {"choices": choices}
                event.head = event.head and DATA
                kept.append(event)
        if not events[0].head:
            return kept
        if kept and len(self.drafts) > 1:  # the Python SDK needs choices to first appear in the order of their index
            blank = {"logprobs": None, "finish_reason": None, **self.no_content}
            kept.insert(0, _chunk(kept[0].edit(), [{"index": index, **blank} for index in sorted(self.drafts)]))
        return [*kept, Event(DATA, _DONE)]

    def graft(self, events: list[Event], others: list[Event], usage: Json | None) -> list[Event]:
        own = [document for _, document in _documents(events)]
        theirs = [(event, document) for event, document in _documents(others) if document.get("choices")]
        for document in [*own, *(document for _, document in theirs)]:
            if document.get("usage"):
                document["usage"] = usage
            if theirs and "id" in own[0]:  # the Node SDK starts a new completion when the id changes
                document["id"] = own[0]["id"]
        if events[0].head:
            return [*(event for event, _ in theirs), *events]
        for event, document in theirs:
            events[0].mended |= event.mended
            own[0]["choices"] = sorted(own[0]["choices"] + document["choices"], key=lambda each: each.get("index", 0))
        return events

    def error_event(self, error: ApiError, sent: int) -> Event:
        return new_event({"error": error.detail})

    def _open(self, index: int, reply: Reply) -> Draft:
        self.identity = {"id": reply.id, "model": reply.model}
        self.drafts[index] = Draft(self.k)
        return self.drafts[index]

    def _last_choice(self, index: int) -> Json:
        event = self.last[index]
        if self._looked_up[0] is not event:  # one body can hold thousands of choices
            self._looked_up = event, dict(_indexed(event.edit()))
        return self._looked_up[1][index]

    @abstractmethod
    def _stand_in(self, index: int, choice: Json, event: Event, notice: Notice, sent: str) -> Json | None:
        """What goes out for one event's piece of a withheld choice, if anything."""


def _chunk(like: Json, choices: list[Json]) -> Event:
    return new_event({name: value for name, value in like.items() if name != "usage"} | {"choices": choices})


def _documents(events: list[Event]) -> Iterator[tuple[Event, Json]]:
    for event in events:
        try:
            if event.edited is None:
                event.decode(_decode)
            yield event, event.edit()
        except ValueError:
            continue


def _indexed(document: Json) -> Iterator[tuple[int, Json]]:
    for position, choice in enumerate(document.get("choices") or ()):
        yield position if choice.get("index") is None else choice["index"], choice
