"""`/v1/completions`."""

from typing import Any

from detectors.answer import Messages
from detectors.draft import Draft
from gateway.apis.base import Call, Notice, Reading
from gateway.apis.choices import ChoicesReading
from gateway.events import Event, Json


class LegacyCall(Call):
    api = "completions"

    def prompt(self, index: int) -> Any:
        """A list of prompts gives `n` choices for each in turn. A prompt may be token ids."""
        prompt, n = self.body.get("prompt"), self.body.get("n")
        position = index // n if type(n) is int and n > 0 else index
        return prompt[position] if isinstance(prompt, list) and 0 <= position < len(prompt) else prompt

    def messages(self, index: int = 0) -> Messages:
        prompt = self.prompt(index)
        return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else []

    def reading(self, k: int, sent_k: int | None) -> Reading:
        return LegacyReading(self, k, sent_k)

    def _asked_k(self) -> int | None:
        logprobs = self.field("logprobs", int, bool)
        return None if logprobs is None or logprobs is False else int(logprobs)  # 0 asks for the chosen tokens alone

    def _logprobs_fields(self, k: int) -> Json:
        return {"logprobs": k}


class LegacyReading(ChoicesReading):
    call: LegacyCall
    no_content = {"text": ""}

    def is_prose(self, event: Event) -> bool:
        return True

    def _new_draft(self, index: int) -> Draft:
        draft = super()._new_draft(index)
        if self.call.body.get("echo"):
            prompt = self.call.prompt(index)
            if isinstance(prompt, str):
                draft.echo = prompt
            else:
                draft.fault = "echoed_token_ids"
        return draft

    def _stand_in(self, index: int, choice: Json, event: Event, notice: Notice, sent: str) -> Json | None:
        if event is not self.last[index]:
            return None
        return {"text": ("\n\n" if sent else "") + notice.message, "finish_reason": "content_filter"}
