"""What every detector must do, whatever its method."""

import re
import shutil
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from detectors.answer import Answer
from detectors.errors import InputError
from detectors.folder import WEIGHTS, load_detector, read_card


def check_detector(folder, answers):
    """`answers` are ones that the detector can vouch for."""
    detector, card = load_detector(folder), read_card(folder)
    assert re.fullmatch("[0-9a-f]{6}", detector.version)
    for name in ("method", "version", "model", "top_logprobs", "reader"):
        assert getattr(detector, name) == getattr(card, name)

    findings = [detector.find(answer) for answer in answers]
    for answer, finding in zip(answers, findings, strict=True):
        _check_finding(answer, finding)
    risks = pytest.approx([finding.risk for finding in findings], abs=1e-6)
    assert [detector.find(replace(each, flags=None)).risk for each in reversed(answers)][::-1] == risks

    empty = detector.find(Answer("", answers[0].messages, reason="no_text"))
    assert (empty.risk, empty.reason) == (None, "no_text")
    if detector.top_logprobs:
        blind = detector.find(replace(answers[0], logprobs=None, reason="no_logprobs", starts=[], ends=[], flags=None))
        assert (blind.risk, blind.reason) == (None, "no_logprobs")

    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "copy"))
        moved = load_detector(copy)
        assert moved.version == detector.version
        assert [moved.find(answer).risk for answer in answers] == risks
        (copy / WEIGHTS).write_bytes((copy / WEIGHTS).read_bytes()[:-1])
        with pytest.raises(InputError, match="has changed"):
            load_detector(copy)


def _check_finding(answer, finding):
    assert type(finding.risk) is float
    assert 0 < finding.risk < 1
    assert finding.reason is None
    for spans in (finding.spans or [], finding.sentences or []):
        assert all(answer.start <= span.start < span.end <= len(answer.text) for span in spans)
        assert all(0 <= span.risk <= 1 for span in spans)
        assert all(one.end <= other.start for one, other in pairwise(spans))
    if finding.token_risks is not None:
        assert len(finding.token_risks) == len(answer.starts)
        assert all(0 <= risk <= 1 for risk in finding.token_risks)
