"""`/v1/chat/completions`."""

from detectors.annotation import Uncertainty
from detectors.answer import HIDDEN_MESSAGE, Messages
from gateway.errors import ApiError
from gateway.proxy.apis.base import Call, Notice, Reading
from gateway.proxy.apis.choices import ChoicesReading
from gateway.proxy.events import Event, Json
from gateway.proxy.paths import Target

_CALL_KEYS = ("tool_calls", "function_call")


class ChatCall(Call):
    api = "chat"

    def __init__(self, raw: bytes, target: Target) -> None:
        super().__init__(raw, target)
        history = self.field("messages", list)
        if history is None:
            raise ApiError(400, "missing_required_parameter", "The request has no `messages`.", "messages")
        self._forget_annotations(history)
        self._messages = [message for message in history if type(message) is dict]
        if self.body.get("web_search_options") is not None:
            self._messages.insert(0, HIDDEN_MESSAGE)

    @property
    def wants_json(self) -> bool:
        form = self.body.get("response_format")
        return isinstance(form, dict) and form.get("type") in ("json_object", "json_schema")

    def messages(self, index: int = 0) -> Messages:
        return self._messages

    def reading(self, k: int, sent_k: int | None) -> Reading:
        return ChatReading(self, k, sent_k)

    def _asked_k(self) -> int | None:
        logprobs, top = self.field("logprobs", bool, int), self.field("top_logprobs", int)
        if not logprobs:
            return None
        return int(top or 0) if logprobs is True else int(logprobs)

    def _logprobs_fields(self, k: int) -> Json:
        if self.asked_k and self.body["logprobs"] is not True:  # Together takes K as `logprobs`
            return {"logprobs": k}
        return {"logprobs": True, "top_logprobs": k}


class ChatReading(ChoicesReading):
    no_content = {"delta": {}}
    _introduced: frozenset[int] = frozenset()

    def is_prose(self, event: Event) -> bool:
        deltas = [choice.get("delta") or {} for choice in event.edit().get("choices") or ()]
        return all(
            not value or (name in ("role", "content") and isinstance(value, str))
            for delta in deltas
            for name, value in delta.items()
        )

    def annotate(self, index: int, note: Uncertainty) -> None:
        super().annotate(index, note)
        if self.last[index].head:  # the Python SDK's stream helper keeps unknown fields only from the delta
            choice = self._last_choice(index)
            choice["delta"] = (choice.get("delta") or {}) | {"uncertainty": note}

    def _stand_in(self, index: int, choice: Json, event: Event, notice: Notice, sent: str) -> Json | None:
        key, is_last = "delta" if event.head else "message", event is self.last[index]
        message: Json = {} if event.head else {"content": None, "refusal": None}
        if notice.keeps_calls:
            own = choice.get(key) or {}
            message |= {name: own[name] for name in _CALL_KEYS if own.get(name)}
            finish_reason = choice.get("finish_reason") if is_last else None
        elif is_last:
            message["refusal" if self.call.wants_json else "content"] = ("\n\n" if sent else "") + notice.message
            finish_reason = "content_filter"
        else:
            return None
        if not message and not is_last:
            return None
        if not sent and index not in self._introduced:  # SDKs join repeated strings, the role included
            self._introduced |= {index}
            message["role"] = "assistant"
        return {key: message, "finish_reason": finish_reason}
