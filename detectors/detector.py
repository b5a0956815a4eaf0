"""What every fitted detector offers."""

from dataclasses import dataclass
from typing import Protocol

from detectors.answer import Answer
from detectors.logprobs import Floats
from detectors.text import Span


@dataclass(slots=True)
class Finding:
    """One detector's view of one answer."""

    risk: float | None
    reason: str | None = None
    """A fixed word for why `risk` is None."""
    spans: list[Span] | None = None
    """The doubtful stretches, in order and as whole words. None if the detector could not read the answer."""
    token_risks: Floats | None = None
    """One for each of the answer's scored tokens."""
    sentences: list[Span] | None = None
    skipped: list[str] | None = None
    """Kinds of input that the detector could not read, such as `image`."""


class Detector(Protocol):
    @property
    def method(self) -> str: ...

    @property
    def version(self) -> str:
        """Six hex digits that change with anything that changes a risk."""

    @property
    def model(self) -> str | None:
        """The model whose logprobs it was fitted on; None if it reads no logprobs."""

    @property
    def top_logprobs(self) -> int:
        """The ranks that it needs; 0 if it reads no logprobs."""

    @property
    def reader(self) -> str | None:
        """The local model that it runs. With one, `find` is slow and must stay off an event loop."""

    def find(self, answer: Answer) -> Finding: ...
