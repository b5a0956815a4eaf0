"""A fitted probe. `find` does all the work in turn; the gateway calls its steps one by one."""

import math
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from detectors import claims
from detectors.answer import HIDDEN_CONTEXT, Answer
from detectors.card import Card
from detectors.detector import Finding
from detectors.errors import InputError
from detectors.flags import token_flags
from detectors.folder import read_tensors
from detectors.logprobs import Floats
from detectors.probe import lexical
from detectors.probe.cache import Cache, caching_on
from detectors.probe.pooled_head import PooledHead
from detectors.probe.prompt import MOST_PROMPT, Case, Prompt, case_of
from detectors.probe.reading import FEATURES_VERSION, Opinion, Reading
from detectors.probe.source import Source, open_reader
from detectors.probe.token_head import TokenHead
from detectors.text import Span, sentence_starts, whole_words

if TYPE_CHECKING:
    from detectors.probe.reader import Reader

_INCOMPLETE = ("malformed_reply", "audio", "echoed_token_ids")
"""The reasons of an answer whose text is not what the client would get as the answer."""


class Head(Protocol):
    def warm(self) -> None:
        """Loads whatever `judge` needs."""

    def judge(self, case: Case, reading: Reading) -> Opinion: ...


class ProbeDetector:
    def __init__(self, card: Card, folder: Path) -> None:
        if card.settings.get("features") != FEATURES_VERSION or not card.reader or not card.reader_revision:
            raise InputError(f"the detector in {folder} is from another version of Qualm; run `qualm train` again")
        self.method, self.version, self.model = card.method, card.version, card.model
        self.top_logprobs, self.reader = card.top_logprobs, card.reader
        self.source = Source(card.reader, card.reader_revision)
        self._settings, self._calibration = card.settings, card.calibration
        tensors = read_tensors(folder)
        self.head: Head = PooledHead(card.settings, tensors) if card.method == "pooled-probe" else TokenHead(tensors)
        own = {name.partition(".")[2]: each for name, each in tensors.items() if name.startswith("logprobs.")}
        self._logprobs = claims.Model(own) if own else None
        self._reader: Reader | None = None
        self._cache: Cache | None = None

    def find(self, answer: Answer) -> Finding:
        case = case_of(answer)
        if reason := self.refusal(answer, case):
            return Finding(None, reason, skipped=list(case.prompt.skipped))
        if device := caching_on.get():
            self._cache = self._cache or Cache(self.source, device)
            reading = self._cache[case]
        else:
            self._reader = self._reader or self.open_reader("auto")
            (reading,) = self._reader.read([case])
        return self.finding(answer, case, self.head.judge(case, reading))

    def open_reader(self, device: str) -> "Reader":
        reader = open_reader(self.source, device)
        self.head.warm()
        return reader

    def refusal(self, answer: Answer, case: Case) -> str | None:
        """Why the answer is not worth reading."""
        if answer.reason in _INCOMPLETE:
            return answer.reason
        if not case.has_text:
            return "no_text"
        if case.is_too_long:
            return "probe_input_too_long"
        if self._logprobs and answer.logprobs is None:
            return answer.reason or "no_logprobs"
        if self._logprobs and self._logprob_logit(answer) is None:
            return "too_few_logprobs"
        if reason := self.prompt_refusal(case.prompt):
            return reason
        if self._settings.get("english_only") and (answer.is_call or not lexical.is_english_prose(case.judged)):
            return "not_english_prose"
        return None

    def prompt_refusal(self, prompt: Prompt) -> str | None:
        if prompt.size > MOST_PROMPT:
            return "probe_input_too_long"
        if self._settings["needs_context"] and HIDDEN_CONTEXT in prompt.skipped:
            return HIDDEN_CONTEXT
        if self._settings["needs_context"] and not lexical.has_context(prompt):
            return "no_context"
        return "structured_context" if self._settings.get("prose_context_only") and lexical.is_records(prompt) else None

    def finding(self, answer: Answer, case: Case, opinion: Opinion) -> Finding:
        logit = opinion.logit + self._settings.get("logprob_weight", 0) * (self._logprob_logit(answer) or 0)
        if not math.isfinite(logit):
            return Finding(None, "probe_error")
        found = Finding(float(self._risks(np.array(logit))), skipped=list(case.prompt.skipped))
        if opinion.dips:
            logits = logit - np.array(opinion.dips)
            risks, doubtful = self._risks(logits), np.flatnonzero(logits >= self._settings["span_logit"])
            found.spans = whole_words(case.text, _runs(opinion, risks, doubtful.tolist()))
            # The first token follows no space, so it never matches the context's, and smoothing counts it many times.
            if found.spans and lexical.is_opener(case.text[case.start : found.spans[0].end]):
                del found.spans[0]
            found.sentences = None if answer.values else _sentences(case, opinion, risks)
            if answer.starts:
                found.token_risks = _highest(opinion, risks, answer.starts, answer.ends)
        return found

    def _risks(self, logits: Floats) -> Floats:
        lowest, highest = self._settings.get("risk_range", (0, 1))
        risks: Floats = lowest + (highest - lowest) * self._calibration.risks(logits)
        return risks

    def _logprob_logit(self, answer: Answer) -> float | None:
        if not self._logprobs or answer.logprobs is None or not answer.logprobs.k:
            return None
        logprobs = answer.logprobs.at_k(self.top_logprobs)
        return None if logprobs is None else self._logprobs.logit(logprobs, token_flags(answer))


def _runs(opinion: Opinion, risks: Floats, tokens: list[int]) -> list[Span]:
    runs: list[Span] = []
    for token in tokens:
        start, end, risk = opinion.starts[token], opinion.ends[token], float(risks[token])
        if runs and start <= runs[-1].end:
            runs[-1] = Span(runs[-1].start, end, max(risk, runs[-1].risk or 0))
        else:
            runs.append(Span(start, end, risk))
    return runs


def _sentences(case: Case, opinion: Opinion, risks: Floats) -> list[Span]:
    first = len(case.text) - len(case.text[case.start :].lstrip())
    starts = [first, *sentence_starts(case.text, first)]
    ends = [start + len(case.text[start:after].rstrip()) for start, after in pairwise([*starts, len(case.text)])]
    return list(map(Span, starts, ends, _highest(opinion, risks, starts, ends).tolist()))


def _highest(opinion: Opinion, risks: Floats, starts: list[int], ends: list[int]) -> Floats:
    """The highest risk among the reader's tokens in each range of the text."""
    firsts = np.searchsorted(opinion.ends, starts, side="right").clip(max=len(risks) - 1)
    afters = np.maximum(np.searchsorted(opinion.starts, ends), firsts + 1)
    return np.maximum.reduceat(np.append(risks, 0), np.c_[firsts, afters].ravel())[::2]
