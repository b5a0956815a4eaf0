"""What the detectors that read only logprobs have in common."""

from abc import ABC, abstractmethod

from detectors.answer import Answer
from detectors.card import Card
from detectors.detector import Finding
from detectors.logprobs import Logprobs

TOO_LONG = "longer_than_trained"
DOUBTFUL_RISK = 0.5
"""Words with a token above this make the spans."""


class LogprobDetector(ABC):
    reader = None

    def __init__(self, card: Card) -> None:
        self.method, self.version, self.model = card.method, card.version, card.model
        self.top_logprobs = card.top_logprobs
        self.calibration = card.calibration
        self.longest = max(2 * card.lengths.longest, 64)
        """In tokens. Training says nothing of how often answers past this are wrong."""

    def find(self, answer: Answer) -> Finding:
        if answer.logprobs is None:
            return Finding(None, answer.reason or "no_logprobs")
        logprobs = answer.logprobs.at_k(self.top_logprobs) if answer.logprobs.k else None
        return Finding(None, "too_few_logprobs") if logprobs is None else self.judge(answer, logprobs)

    @abstractmethod
    def judge(self, answer: Answer, logprobs: Logprobs) -> Finding:
        """`logprobs` are the answer's, with the ranks that the detector was fitted on."""
