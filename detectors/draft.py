"""One choice of a reply while it arrives. A plain reply is a draft with one piece."""

from msgspec import Raw

from detectors.accumulator import Accumulator
from detectors.alignment import align, answer_start
from detectors.answer import Answer, Messages
from detectors.json_values import find_values
from detectors.logprobs import Logprobs

_ALL = slice(None)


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
        answer = Answer(text, messages, context, self._start(text))
        self._read(answer)
        return _with_json_values(answer)

    def tool_answer(self, messages: Messages = (), context: str | None = None) -> Answer:
        """One call's arguments as a JSON answer; those of several calls as a JSON array."""
        calls = ["".join(pieces) for pieces in self.arguments.values()]
        answer = Answer(calls[0] if len(calls) == 1 else f"[{','.join(calls)}]", messages, context)
        self._read(answer, stretches=calls if len(calls) > 1 else None)
        if not self.fault:
            answer.is_call, answer.reason = True, answer.reason and "no_text"
        return _with_json_values(answer)

    def read_part(self, part: Answer, tokens: slice) -> int:
        """Gives a stretch of the text its logprobs, the first that spell it among `tokens`. Returns its last token."""
        return int(tokens.start) + self._read(part, tokens)

    def _read(self, answer: Answer, tokens: slice = _ALL, stretches: list[str] | None = None) -> int:
        """Gives `answer` the logprobs of its tokens, or the reason why it has none."""
        text, logprobs = answer.text, self.tokens.logprobs(tokens)
        if self.fault:
            answer.reason = self.fault
        elif not text[answer.start :].strip():
            answer.reason = "no_text"
        elif logprobs is None:
            answer.reason = "malformed_logprobs" if self.tokens.malformed else "no_logprobs"
        elif placed := align(self.tokens.pieces[tokens], text, answer.start, stretches, is_part=tokens is not _ALL):
            kept, answer.starts, answer.ends = placed
            answer.logprobs = logprobs if kept is None else logprobs.take(kept)
            _keep_evidence(answer, answer.logprobs)
            return kept[-1] if kept else len(logprobs) - 1
        else:
            answer.reason = "misaligned_logprobs"
        return 0

    def _start(self, text: str) -> int:
        return len(self.echo) if self.echo and text.startswith(self.echo) else answer_start(text)


def _keep_evidence(answer: Answer, logprobs: Logprobs) -> None:
    """Leaves out the tokens that tell nothing, and the whole answer if they are most of it."""
    masses = logprobs.mass.tolist()
    telling = [token for token, mass in enumerate(masses) if mass] if logprobs.k and not all(masses) else None
    if logprobs.is_degenerate() or (telling is not None and 2 * len(telling) < len(masses)):
        answer.logprobs, answer.reason, answer.starts, answer.ends = None, "degenerate_logprobs", [], []
    elif telling:
        _keep(answer, logprobs, telling)


def _with_json_values(answer: Answer) -> Answer:
    if answer.logprobs is not None and (values := find_values(answer.text, answer.start)):
        everything = range(len(answer.starts))
        if kept := sorted({token for place in values.values() for token in everything[answer.tokens_in(*place)]}):
            answer.values = values
            _keep(answer, answer.logprobs, kept)
    return answer


def _keep(answer: Answer, logprobs: Logprobs, tokens: list[int]) -> None:
    answer.logprobs = logprobs.take(tokens)
    answer.starts = [answer.starts[token] for token in tokens]
    answer.ends = [answer.ends[token] for token in tokens]
