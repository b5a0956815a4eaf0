"""Scores for answers that the caller already has."""

from collections.abc import Mapping
from typing import Any

from detectors.annotation import Uncertainty, annotate
from detectors.answer import Messages
from detectors.completion import read_answers
from detectors.detector import Detector
from detectors.errors import InputError
from detectors.folder import load_detector
from detectors.row_scores import ranks_for, score_row
from detectors.rows import Row, question_messages

__all__ = ["entropy", "epr", "load_detector", "perplexity", "score", "score_choices"]


def score(response: Any, detector: Detector | None = None, **options: Any) -> Uncertainty:
    """The annotation of a chat, legacy or Responses reply's first choice. `score_choices` lists the options."""
    return score_choices(response, detector, **options)[0]


def score_choices(
    response: Any,
    detector: Detector | None = None,
    *,
    messages: Messages | str = (),
    context: str | None = None,
    top_logprobs: int | None = None,
    tokens: bool = False,
    any_model: bool = False,
) -> list[Uncertainty]:
    """The annotation of each choice of a reply, given as an SDK object or a dict.

    `messages` is the prompt, or just the question. `top_logprobs` is as in the config; `tokens` adds every token.
    A reply that names another model than the detector's gets no risk, unless `any_model`.
    """
    prompt = question_messages(messages) if isinstance(messages, str) else list(map(_plain, messages))
    reply = _plain(response)
    answers = read_answers(reply, prompt, context, ranks_for([detector], top_logprobs))
    if detector is None:
        return [annotate(answer, detail=tokens) for answer in answers]
    if detector.method not in ("epr", "wepr") and not (prompt or context):
        raise InputError(f"a `{detector.method}` detector compares the answer with its prompt; pass messages=...")
    model = None if any_model else reply.get("model")
    detectors = {detector.method: detector}
    rows = (Row("", "", answer, model if isinstance(model, str) else None) for answer in answers)
    return [score_row(row, detectors, detail=tokens) for row in rows]


def epr(response: Any, top_logprobs: int | None = None) -> float | None:
    """The mean entropy of the listed alternatives, in bits. None without usable logprobs, like the two below."""
    return _label_free(response, top_logprobs).get("epr")


def entropy(response: Any, top_logprobs: int | None = None) -> float | None:
    """`epr` plus a bound on the entropy of the unlisted tokens."""
    return _label_free(response, top_logprobs).get("entropy")


def perplexity(response: Any) -> float | None:
    return _label_free(response, None).get("perplexity")


def _label_free(response: Any, k: int | None) -> dict[str, float]:
    logprobs = read_answers(_plain(response), k=ranks_for(top_logprobs=k))[0].logprobs
    return {} if logprobs is None else logprobs.scores()


def _plain(value: Any) -> Mapping[str, Any]:
    plain = value.model_dump(warnings=False) if hasattr(value, "model_dump") else value
    if not isinstance(plain, (dict, Mapping)):
        raise InputError(f"cannot read a {type(value).__name__}; give a finished SDK object or a dict")
    return plain
