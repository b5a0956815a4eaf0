"""`logprobs`, the best method from logprobs alone: a linear model that reads the whole answer and each sentence."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from detectors.annotation import DOUBTFUL_ENTROPY, spans_above
from detectors.answer import Answer
from detectors.card import Card
from detectors.detector import Finding
from detectors.features import COUNT, LEAST_SPREADS, PRIOR, Features, emphasis, features
from detectors.fitted import DOUBTFUL_RISK, TOO_LONG, LogprobDetector
from detectors.flags import Flags, token_flags
from detectors.folder import read_tensors
from detectors.logprobs import Floats, Logprobs
from detectors.metrics import Indexes, roc_auc
from detectors.text import Span

if TYPE_CHECKING:
    from detectors.fitting import Fit, Job

_PENALTIES = (300.0, 100.0, 30.0, 10.0)
_DISCOUNT = 1.0
"""The highest of several sentences' logits is too high by chance. Taken off them where training shows that it helps."""
_FULL_DOUBT = 0.5
"""A token carries all of its sentence's risk if it is the most doubtful there, and at least this doubtful."""


class Model:
    def __init__(self, tensors: Mapping[str, NDArray[Any]]) -> None:
        self._weights = tensors["weights"][:COUNT]
        self._echo, self._bias = float(tensors["weights"][COUNT]), float(tensors["bias"][0])
        self._discount = float(tensors["discount"][0])

    def logit(self, logprobs: Logprobs, flags: Flags) -> float:
        return max(self.logits(features(logprobs, flags)))

    def logits(self, found: Features) -> list[float]:
        """One for each sentence, all shifted so that the highest is the answer's."""
        whole, *sentences = found.means.dot(self._weights).tolist()
        sentences = sentences or [whole]
        shift = max(whole - max(sentences), -self._discount) + self._bias + self._echo * found.only_echoes
        return [each + shift for each in sentences]


class Claims(LogprobDetector):
    def __init__(self, card: Card, folder: Path) -> None:
        super().__init__(card)
        self._model = Model(read_tensors(folder))
        self._most_doubtful = int(card.settings["most_doubtful_tokens"])

    def judge(self, answer: Answer, logprobs: Logprobs) -> Finding:
        flags = token_flags(answer)
        found = features(logprobs, flags)
        risks = list(map(self.calibration.risk, self._model.logits(found)))
        token_risks = _share_out(risks, found.sentence_starts, found.doubt * emphasis(flags))
        spans = spans_above(answer, token_risks, DOUBTFUL_RISK)
        sentences = _sentences(answer, found.sentence_starts.tolist(), risks)
        if len(logprobs) > self.longest and self._is_beyond_training(logprobs, found.sentence_starts, risks):
            return Finding(None, TOO_LONG, spans, token_risks, sentences)
        return Finding(max(risks), None, spans, token_risks, sentences)

    def _is_beyond_training(self, logprobs: Logprobs, starts: Indexes, risks: list[float]) -> bool:
        """Length alone is no reason to abstain: one fact amid sure sentences is still an answer like those trained on.

        The reason is more doubt than any training answer held: within one sentence it dilutes, and among many risky
        sentences the highest is high by chance.
        """
        counts = np.add.reduceat(_is_doubtful(logprobs), starts, dtype=np.intp)
        return bool(max(counts.max(), counts[np.greater(risks, DOUBTFUL_RISK)].sum()) > self._most_doubtful)


load = Claims


def _is_doubtful(logprobs: Logprobs) -> NDArray[np.bool_]:
    return logprobs.entropy > DOUBTFUL_ENTROPY


def _share_out(risks: list[float], starts: Indexes, doubt: Floats) -> Floats:
    """Gives each sentence's risk to its tokens, in proportion to their doubt."""
    if len(risks) == 1:
        return doubt * (risks[0] / max(*doubt.tolist(), _FULL_DOUBT))
    scale = risks / np.maximum(np.maximum.reduceat(doubt, starts), _FULL_DOUBT)
    shares: Floats = doubt * scale.repeat([end - start for start, end in pairwise([*starts.tolist(), len(doubt)])])
    return shares


def _sentences(answer: Answer, firsts: list[int], risks: list[float]) -> list[Span] | None:
    if not answer.starts or answer.values:
        return None
    sentences = []
    for first, after, risk in zip(firsts, [*firsts[1:], len(answer.starts)], risks, strict=True):
        start = answer.starts[first]
        text = answer.text[start : answer.ends[after - 1]].rstrip()
        sentences.append(Span(start + len(text) - len(text.lstrip()), start + len(text), risk))
    return sentences


def fit(job: "Job") -> "Fit":
    from detectors.fitting import Fit
    from detectors.regression import Regression

    found = [features(each, token_flags(row.answer)) for each, row in zip(job.logprobs, job.rows, strict=True)]
    wholes = np.c_[[each.means[0] for each in found], [each.only_echoes for each in found]]
    # More doubt never lowers the risk.
    regression = Regression(
        _PENALTIES,
        prior=np.r_[PRIOR, 0],
        stiffness=np.r_[np.ones(COUNT), 0.07],
        lowest=0,
        least_spread=np.r_[LEAST_SPREADS, 0.1],
    )

    def logits(tensors: Mapping[str, Floats], rows: Indexes) -> list[float]:
        model = Model(tensors)
        return [max(model.logits(found[row])) for row in rows]

    def fit_on(rows: Indexes) -> tuple[dict[str, Floats], float]:
        line = regression.tune(wholes[rows], job.labels[rows], job.groups[rows])
        plain, discounted = (
            {"weights": line.weights, "bias": np.array([line.bias]), "discount": np.array([discount])}
            for discount in (0.0, _DISCOUNT)
        )
        gain = roc_auc(job.labels[rows], logits(discounted, rows)) - roc_auc(job.labels[rows], logits(plain, rows))
        return discounted if gain > 0.003 else plain, line.penalty

    held_out = np.empty(len(found))
    for train, test in job.folds:
        held_out[test] = logits(fit_on(train)[0], test)
    tensors, penalty = fit_on(np.arange(len(found)))
    most_doubtful = max(int(_is_doubtful(each).sum()) for each in job.logprobs)
    return Fit(held_out, {"penalty": penalty, "most_doubtful_tokens": most_doubtful}, tensors)
