"""One choice of a reply while it arrives. A plain reply is a draft with one piece."""

from msgspec import Raw

from detectors.accumulator import Accumulator
from detectors.alignment import align, answer_start
from detectors.answer import Answer, Messages
from detectors.json_values import find_values


class Draft:
    __slots__ = ("arguments", "echo", "fault", "finish_reason", "parts", "tokens")

    def __init__(self, k: int | None = None) -> None:
        self.parts: list[str] = []
        self.arguments: dict[int, list[str]] = {}
        """The pieces of each tool call's arguments."""
        self.tokens = Accumulator(k)
        self.finish_reason: str | None = None
        self.echo = ""
        """The prompt, if the text repeats it."""
        self.fault: str | None = None
        """A fixed word for why the pieces do not make up the answer, such as one that could not be read."""

    def add(self, text: str | None, logprobs: Raw) -> None:
        if text:
            self.parts.append(text)
        if logprobs:
            self.tokens.add(logprobs)

    @property
    def text(self) -> str:
        return "".join(self.parts)

    @property
    def has_text(self) -> bool:
        text = self.text
        return bool(text[self._start(text) :].strip())

    def answer(self, messages: Messages = (), context: str | None = None) -> Answer:
        """The text as an answer, or the tool calls if there is no text."""
        if self.arguments and not self.has_text:
            return self.tool_answer(messages, context)
        text = self.text
        return self.read(Answer(text, messages, context, self._start(text)))

    def tool_answer(self, messages: Messages = (), context: str | None = None) -> Answer:
        """One call's arguments as a JSON answer; those of several calls as a JSON array."""
        calls = ["".join(pieces) for pieces in self.arguments.values()]
        answer = Answer(calls[0] if len(calls) == 1 else f"[{','.join(calls)}]", messages, context)
        self.read(answer, stretches=calls if len(calls) > 1 else None)
        if answer.logprobs is None and not self.fault:
            answer.reason = "no_text"
        return answer

    def read(
        self, answer: Answer, first_token: int = 0, *, is_whole: bool = True, stretches: list[str] | None = None
    ) -> Answer:
        """Gives `answer` the logprobs of its tokens, sought from `first_token` on, or the reason why it has none."""
        text = answer.text
        logprobs = self.tokens.logprobs(first_token)
        if self.fault:
            answer.reason = self.fault
        elif not text[answer.start :].strip():
            answer.reason = "no_text"
        elif logprobs is None:
            answer.reason = "malformed_logprobs" if self.tokens.malformed else "no_logprobs"
        elif not (placed := align(self.tokens.pieces[first_token:], text, answer.start, stretches)):
            answer.reason = "misaligned_logprobs"
        else:
            kept, answer.starts, answer.ends = placed
            if kept is not None:
                logprobs = logprobs.take(kept)
            # Judged before the syntax goes: a sure model's values may be exactly 0 where its other tokens are not.
            if logprobs.is_degenerate():
                answer.reason = "degenerate_logprobs"
            else:
                answer.logprobs = logprobs
                if is_whole:
                    _keep_json_values(answer)
        return answer

    def _start(self, text: str) -> int:
        return len(self.echo) if self.echo and text.startswith(self.echo) else answer_start(text)


def _keep_json_values(answer: Answer) -> None:
    values = find_values(answer.text, answer.start)
    if not values or answer.logprobs is None:
        return
    everything = range(len(answer.starts))
    kept = sorted({token for place in values.values() for token in everything[answer.tokens_in(*place)]})
    if kept:
        answer.values = values
        answer.logprobs = answer.logprobs.take(kept)
        answer.starts = [answer.starts[token] for token in kept]
        answer.ends = [answer.ends[token] for token in kept]
