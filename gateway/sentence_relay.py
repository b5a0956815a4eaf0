"""Releases a stream one passed sentence at a time. No I/O."""

from collections import deque
from typing import NamedTuple

from detectors.alignment import answer_start
from detectors.answer import Answer
from detectors.text import sentence_starts
from gateway.apis.base import Reading
from gateway.events import Event
from gateway.relay import Relay

_LOOK_BACK = 64
"""How far before new text a sentence's end is sought, so that one endless sentence is not searched again and again."""


class _Mark(NamedTuple):
    """How far the answer had come after an event."""

    length: int
    tokens: int


class SentenceRelay(Relay):
    """Reasoning and the like may give away a later sentence, so from the first such event on all waits for the end."""

    def __init__(self, reading: Reading, most_held: int) -> None:
        super().__init__(reading, most_held)
        self.passed = ""
        """The sentences that have passed."""
        self._open = ""
        self._parts = 0
        self._ends: deque[int] = deque()
        self._marks: deque[_Mark] = deque()
        self._released = _Mark(0, 0)
        self._flowing = True

    def take(self, event: Event) -> None:
        super().take(event)
        reading = self.reading
        draft = reading.drafts.get(0)
        is_json = event.data.startswith(b"{") and not reading.damaged
        if reading.damaged or reading.failure or reading.finished or reading.drafts.keys() - {0}:
            self._flowing = False
        elif self._flowing and is_json:
            self._flowing = reading.is_prose(event)
        if not self._flowing:
            return
        searched = max(len(self._open) - _LOOK_BACK, 0)
        if draft:
            self._open += "".join(draft.parts[self._parts :])
            self._parts = len(draft.parts)
        self._marks.append(_Mark(len(self.passed) + len(self._open), len(draft.tokens) if draft else 0))
        self._ends.extend(len(self.passed) + end for end in sentence_starts(self._open, searched))
        if self._ends and not self.passed and answer_start(self._open):
            self._flowing = False
            self._ends.clear()
        self.due |= bool(self._ends)

    def finish(self) -> None:
        """Makes the sentences that are left due."""
        self._open = self.reading.drafts[0].text[len(self.passed) :]
        self._ends = deque(len(self.passed) + end for end in (*sentence_starts(self._open), len(self._open)))
        self._marks.clear()

    def next_sentence(self) -> Answer | None:
        if not self._ends:
            self.due = False
            return None
        sentence = self._open[: self._ends[0] - len(self.passed)]
        answer = Answer(self.passed + sentence.rstrip(), self.reading.call.messages(), start=len(self.passed))
        return self.reading.drafts[0].read(answer, self._released.tokens, is_whole=False)

    def pass_sentence(self) -> None:
        """An event that also holds the start of the next sentence waits for that one."""
        size = self._ends.popleft() - len(self.passed)
        self.passed, self._open = self.passed + self._open[:size], self._open[size:]
        count = 0
        while self._marks and self._marks[0].length <= len(self.passed):
            count += 1
            if (mark := self._marks.popleft()).length > self._released.length:
                self._released = mark
        if self._released.length:  # opening events wait for the first text, so that a block can still replace them
            self.release(count)
        else:
            self._marks.extendleft([self._released] * count)

    def released_text(self, index: int) -> str:
        return self.passed[: self._released.length]
