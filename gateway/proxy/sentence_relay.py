"""Releases a stream one passed sentence at a time. No I/O."""

from collections import deque

from detectors.alignment import answer_start
from detectors.answer import Answer
from detectors.text import sentence_starts
from gateway.proxy.apis.base import Reading
from gateway.proxy.events import Event
from gateway.proxy.judge import sparing
from gateway.proxy.relay import Relay

_LOOK_BACK = 64
"""How far before new text a sentence's end is sought, so that one endless sentence is not searched again and again."""


class Sentences:
    """Cuts the first choice's text into sentences as it grows, and gives each as an answer of its own."""

    def __init__(self, reading: Reading) -> None:
        self.passed = ""
        self.open = ""
        """The text after the sentences that have passed."""
        self.ends: deque[int] = deque()
        self._reading = reading
        self._parts = self._token = 0

    def catch_up(self, *, is_end: bool = False) -> None:
        draft, searched = self._reading.drafts.get(0), max(len(self.open) - _LOOK_BACK, 0)
        if draft:
            self.open += "".join(draft.parts[self._parts :])
            self._parts = len(draft.parts)
        ends = sentence_starts(self.open, searched) + [len(self.open)] * is_end
        self.ends.extend(len(self.passed) + end for end in ends)

    def next(self) -> Answer | None:
        if not self.ends:
            return None
        sentence = self.open[: self.ends[0] - len(self.passed)].rstrip()
        answer = Answer(self.passed + sentence, self._reading.call.messages(), start=len(self.passed))
        tokens = slice(self._token, self._token + len(sentence.encode()) + _LOOK_BACK)  # a token has a byte or more
        with sparing(answer):
            self._token = self._reading.drafts[0].read_part(answer, tokens)
        return answer

    def accept(self) -> None:
        size = self.ends.popleft() - len(self.passed)
        self.passed, self.open = self.passed + self.open[:size], self.open[size:]


class SentenceRelay(Relay):
    """Reasoning and the like may give away a later sentence, so from the first such event on all waits for the end."""

    def __init__(self, reading: Reading, most_held: int) -> None:
        super().__init__(reading, most_held)
        self.sentences = Sentences(reading)
        self._lengths: deque[int] = deque()
        """The text's length after each held event that may go out early."""
        self._released = 0
        self._flowing = True

    def take(self, event: Event) -> None:
        super().take(event)
        reading, sentences = self.reading, self.sentences
        if reading.damaged or reading.failure or reading.finished or reading.drafts.keys() - {0}:
            self._flowing = False
        elif self._flowing and event.data.strip() not in (b"", b"[DONE]"):
            self._flowing = reading.is_prose(event)
        if not self._flowing:
            return
        sentences.catch_up()
        self._lengths.append(len(sentences.passed) + len(sentences.open))
        if sentences.ends and not sentences.passed and answer_start(sentences.open):
            self._flowing = False
            sentences.ends.clear()
        self.due = self.overflowed or bool(sentences.ends)

    def release_passed(self) -> None:
        """An event that also holds the start of the next sentence waits for that one."""
        passed = [length for length in self._lengths if length <= len(self.sentences.passed)]
        if passed and passed[-1]:  # opening events wait for the first text, so that a block can still replace them
            self._released = passed[-1]
            self.release(len(passed))
            for _ in passed:
                self._lengths.popleft()

    def released_text(self, index: int) -> str:
        return self.sentences.passed[: self._released]
