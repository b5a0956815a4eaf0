"""The `uncertainty` annotation, made from an answer and its detectors' findings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET, Struct, UnsetType

from detectors.answer import Answer
from detectors.detector import Finding
from detectors.logprobs import Floats, Logprobs
from detectors.text import Span, whole_words

DOUBTFUL_ENTROPY = 1.5
"""Bits: about three equally likely tokens. Without a detector, words with a token above this make the spans."""


class Token(Struct, gc=False):
    start: int
    end: int
    entropy: float | None
    risk: float | None


class Field(Struct, gc=False):
    """One value of a JSON answer."""

    start: int
    end: int
    entropy: float | None
    max_entropy: float | None
    risk: float | None


class Uncertainty(Struct):
    id: str | None = None
    status: str = "unscored"
    reason: str | None = None
    risk: float | None = None
    detector: str | None = None
    risks: dict[str, float] = {}
    scores: dict[str, float] = {}
    top_logprobs: int | None = None
    token_count: int = 0
    spans: list[Span] = []
    action: str = "allow"
    rule: str | None = None
    reasons: dict[str, str] | UnsetType = UNSET
    """Why each detector that is absent from `risks` gave none."""
    sentences: list[Span] | UnsetType = UNSET
    fields: dict[str, Field] | UnsetType = UNSET
    tokens: list[Token] | UnsetType = UNSET
    skipped: list[str] | UnsetType = UNSET
    attempts: list[dict[str, Any]] | UnsetType = UNSET


class Named(NamedTuple):
    """A finding, with the name and version of the detector behind it."""

    name: str
    version: str
    finding: Finding


def annotate(answer: Answer, findings: Sequence[Named] = (), *, detail: bool = False) -> Uncertainty:
    """The first finding gives `risk` and the spans. `detail` adds every token."""
    note = Uncertainty(reason="no_detector")
    first = findings[0].finding if findings else Finding(None)
    if findings:
        _add_findings(note, findings)
    logprobs = answer.logprobs
    if logprobs is not None:
        note.scores, note.top_logprobs, note.token_count = logprobs.scores(), logprobs.k, len(logprobs)
        if first.spans is None and logprobs.k:
            note.spans = spans_above(answer, logprobs.entropy, DOUBTFUL_ENTROPY, as_risk=False)
        if answer.values:
            note.fields = _fields(answer, logprobs, first.token_risks)
        if detail:
            note.tokens = _tokens(answer, logprobs, first.token_risks)
    if logprobs is not None or note.risks or first.spans is not None:
        note.status = "scored"
    elif not findings or answer.reason == "no_text":
        note.reason = answer.reason or "no_logprobs"
    return note


def spans_above(answer: Answer, values: Floats, cutoff: float, *, as_risk: bool = True) -> list[Span]:
    """The words that hold a token whose value passes the cut-off, with the highest value as their risk."""
    starts, ends = answer.starts, answer.ends
    if not starts:
        return []
    doubtful = (values > cutoff).nonzero()[0]
    runs: list[Span] = []
    for token, value in zip(doubtful.tolist(), values[doubtful].tolist(), strict=True):
        runs.append(Span(starts[token], ends[token], value if as_risk else None))
    return whole_words(answer.text, runs)


def _add_findings(note: Uncertainty, findings: Sequence[Named]) -> None:
    name, version, first = findings[0]
    note.detector, note.risk, note.reason = f"{name}@{version}", first.risk, first.reason
    note.spans = first.spans or []
    note.sentences = first.sentences or UNSET
    reasons, skipped = {}, set[str]()
    for name, _, finding in findings:
        if finding.risk is None:
            reasons[name] = finding.reason or "no_risk"
        else:
            note.risks[name] = finding.risk
        skipped.update(finding.skipped or ())
    note.reasons = reasons or UNSET
    note.skipped = sorted(skipped) or UNSET


def _fields(answer: Answer, logprobs: Logprobs, token_risks: Floats | None) -> dict[str, Field]:
    entropies = logprobs.entropy.tolist() if logprobs.k else []
    risks = [] if token_risks is None else token_risks.tolist()
    fields = {}
    for pointer, (start, end) in answer.values.items():
        tokens = answer.tokens_in(start, end)
        own = entropies[tokens]
        mean = sum(own) / len(own) if own else None
        fields[pointer] = Field(start, end, mean, max(own, default=None), max(risks[tokens], default=None))
    return fields


def _tokens(answer: Answer, logprobs: Logprobs, token_risks: Floats | None) -> list[Token]:
    unknown = np.full(len(logprobs), None)
    entropies = logprobs.entropy if logprobs.k else unknown
    risks = unknown if token_risks is None else token_risks
    return list(map(Token, answer.starts, answer.ends, entropies.tolist(), risks.tolist()))
