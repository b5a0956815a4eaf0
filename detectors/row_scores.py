"""Applies detectors to answer rows as the gateway applies them to traffic."""

from collections.abc import Iterable, Mapping, Sequence

from detectors.annotation import Named, Uncertainty, annotate
from detectors.detector import Detector, Finding
from detectors.folder import load_detector
from detectors.rows import Row, same_model

OTHER_MODEL = "other_model"
DEFAULT_RANKS = 5
"""The gateway's `top_logprobs`, unless its config says otherwise."""


def ranks_for(detectors: Iterable[Detector | None] = (), top_logprobs: int | None = None) -> int:
    """The K at which a gateway with these detectors and this `top_logprobs` scores."""
    return max([top_logprobs or DEFAULT_RANKS, *(each.top_logprobs for each in detectors if each)])


def load_named(paths: Sequence[str]) -> dict[str, Detector]:
    """Each detector under its method's name, or under its path where that name is taken."""
    detectors: dict[str, Detector] = {}
    for path in paths:
        detector = load_detector(path)
        detectors[path if detector.method in detectors else detector.method] = detector
    return detectors


def fits(detector: Detector, model: str | None) -> bool:
    """Probabilities fitted on one model's logprobs are off for another's. An unnamed model is taken on trust."""
    return not (detector.model and model) or same_model(detector.model, model)


def score_row(
    row: Row, detectors: Mapping[str, Detector], *, detail: bool = False, any_model: bool = False
) -> Uncertainty:
    findings = []
    for name, detector in detectors.items():
        finding = detector.find(row.answer) if any_model or fits(detector, row.model) else Finding(None, OTHER_MODEL)
        findings.append(Named(name, detector.version, finding))
    return annotate(row.answer, findings, detail=detail)
