"""Hold and release: which of a stream's events may go out, and when. No I/O."""

from collections import Counter, defaultdict

from detectors.annotation import annotate
from detectors.answer import Answer
from gateway.proxy.apis.base import Reading
from gateway.proxy.events import Event
from gateway.proxy.judge import sparing


class Relay:
    """Holds every event until the verdict."""

    is_live = False

    def __init__(self, reading: Reading, most_held: int) -> None:
        self.reading = reading
        self.held: list[Event] = []
        self.ready: list[bytes] = []
        """What may go out now."""
        self.sent = 0
        """How many events with data have been made ready."""
        self.due = False
        """Something must be judged before more can go out."""
        self.overflowed = False
        self._room = most_held

    def take(self, event: Event) -> None:
        self.reading.read(event)
        self._hold(event)

    def release(self, count: int | None = None) -> None:
        released = self.held[:count]
        del self.held[:count]
        self.ready += [event.encode() for event in released]
        self.sent += sum(bool(event.data) for event in released)
        self._room += sum(len(event.head) + len(event.data) for event in released)
        self.due = False

    def flush(self) -> bytes:
        data = b"".join(self.ready)
        self.ready.clear()
        return data

    def released_text(self, index: int) -> str:
        return ""

    def _hold(self, event: Event) -> None:
        self.held.append(event)
        self._room -= len(event.head) + len(event.data)
        if self._room < 0:
            self.overflowed = self.due = True


class LiveRelay(Relay):
    """Lets events through as they come. One that finishes a choice waits for its annotation and its record.

    The last to finish waits a little longer, for the usage that follows it.
    """

    is_live = True
    _finished = 0

    def take(self, event: Event) -> None:
        reading = self.reading
        reading.read(event)
        if reading.finished == self._finished and not self.held and not reading.done:
            self._pass(event)
        else:
            self._finished = reading.finished
            self.due = not reading.complete
            self._hold(event)

    def released_text(self, index: int) -> str:
        return draft.text if (draft := self.reading.drafts.get(index)) else ""

    def _pass(self, event: Event) -> None:
        self.ready.append(event.encode())
        if event.data:
            self.sent += 1


class DetailedRelay(LiveRelay):
    """Also puts each chunk's tokens, and the scores so far, on that chunk."""

    def __init__(self, reading: Reading, most_held: int) -> None:
        super().__init__(reading, most_held)
        self._totals: dict[int, Counter[str]] = defaultdict(Counter)

    def _pass(self, event: Event) -> None:
        for index, last in self.reading.last.items():
            if last is event:
                self._report(index)
        super()._pass(event)

    def _report(self, index: int) -> None:
        draft, totals = self.reading.drafts[index], self._totals[index]
        text = "".join(draft.parts[totals["parts"] :])
        if not text:
            return
        answer = Answer(text)
        with sparing(answer):
            draft.read_part(answer, slice(totals["tokens read"], None))
        tokens = annotate(answer, detail=True).tokens or []
        for token in tokens:
            token.start += totals["length"]
            token.end += totals["length"]
        totals["parts"], totals["tokens read"] = len(draft.parts), len(draft.tokens.pieces)
        totals["length"] += len(text)
        if answer.logprobs is not None:
            totals.update(answer.logprobs.sums())
            running = {"scores": answer.logprobs.means(totals), "token_count": totals["count"], "tokens": tokens}
            self.reading.report(index, {"status": "running", **running})
