"""`/v1/completions`."""

from typing import Any

from detectors.answer import Messages
from detectors.draft import Draft
from detectors.replies import Reply
from gateway.proxy.apis.base import Call, Notice, Reading
from gateway.proxy.apis.choices import ChoicesReading
from gateway.proxy.events import Event, Json


class LegacyCall(Call):
    api = "completions"

    @property
    def choices(self) -> int:
        return super().choices * len(self._prompts)

    @property
    def _prompts(self) -> list[Any]:
        """Each is a string or a list of token ids."""
        prompt = self.body.get("prompt")
        return prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]

    def prompt(self, index: int) -> Any:
        """Each prompt gets its `n` choices in turn."""
        return self._prompts[index // super().choices % len(self._prompts)]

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

    def _open(self, index: int, reply: Reply) -> Draft:
        draft = super()._open(index, reply)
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
