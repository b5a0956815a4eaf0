"""Scores that need no training, for a detector to beat."""

import re
from collections.abc import Sequence

import numpy as np

from detectors.answer import Answer, message_text
from detectors.logprobs import Floats

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


def baseline_scores(answers: Sequence[Answer], k: int = 0) -> dict[str, Floats]:
    """Each baseline that some answer has, with NaN for the others. A `k` limits them to the detector's ranks."""
    found = [_scores(answer, k) for answer in answers]
    names = ["entropy", "epr", "perplexity", "length"]
    if any(answer.context or answer.logprobs is None for answer in answers):
        names.append("lexical")
    columns = {name: np.array([scores.get(name) for scores in found], np.float64) for name in names}
    return {name: column for name, column in columns.items() if not np.isnan(column).all()}


def unseen_words(answer: Answer) -> int:
    """How many distinct words of the answer are in neither the prompt nor the context."""
    prompt = " ".join([answer.context or "", *map(message_text, answer.messages)])
    return len(set(_WORD.findall(answer.text[answer.start :].casefold())) - set(_WORD.findall(prompt.casefold())))


def _scores(answer: Answer, k: int) -> dict[str, float]:
    logprobs = answer.logprobs
    scores = {} if logprobs is None else (logprobs.up_to(k) if k else logprobs).scores()
    if answer.text:
        scores |= {"length": len(answer.text) - answer.start, "lexical": unseen_words(answer)}
    return scores
