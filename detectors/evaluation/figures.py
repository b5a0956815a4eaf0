"""The figures that `evaluate` prints."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from detectors.detector import Detector
from detectors.evaluation.sample import Sample
from detectors.logprobs import Floats
from detectors.metrics import Estimate, Labels, bootstrap, calibration_error, calibration_noise, pr_auc, roc_auc

SHARES_SERVED = (0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
_RESAMPLED_ROWS = 2_000_000
"""Bounds the bootstrap's work. With many rows the intervals are narrow, and 200 draws place them well enough."""


class Baseline(Struct):
    rows: int
    roc_auc: Estimate
    pr_auc: Estimate
    lead: Estimate
    """The detector's ROC-AUC less this one's, on the same rows and the same draws."""


class Served(Struct):
    share: float
    error: float
    threshold: float


class Evaluation(Struct):
    detector: str
    model: str | None
    rows: int
    groups: int
    share_wrong: float
    mean_risk: float
    roc_auc: Estimate
    pr_auc: Estimate
    calibration_error: float
    calibration_noise: float
    baselines: dict[str, Baseline]
    served: list[Served]
    verdict: str
    trained_on: int
    left_out: dict[str, int]
    warnings: list[str]


class ServedCurve(NamedTuple):
    """What each distinct threshold would serve, from the strictest up."""

    shares: Floats
    errors: Floats
    thresholds: Floats


def evaluate(sample: Sample, detector: Detector, baselines: Mapping[str, Floats]) -> Evaluation:
    """A baseline holds one score a row, NaN where it has none."""
    labels, risks, groups = sample.labels, sample.risks, np.array([row.group for row in sample.rows], object)
    draws = min(max(_RESAMPLED_ROWS // len(labels), 200), 1000)
    warnings, measured = list(sample.warnings), {}
    for name, scores in baselines.items():
        has = ~np.isnan(scores)
        truth, own, within = labels[has], scores[has], groups[has].tolist()
        if not has.all():
            warnings.append(f"The baseline {name} has no score for {(~has).sum()} of the {len(has)} rows.")
        if truth.any() and not truth.all():
            measured[name] = Baseline(
                len(truth),
                bootstrap(roc_auc, truth, own, within, draws=draws),
                bootstrap(pr_auc, truth, own, within, draws=draws),
                bootstrap(roc_auc, truth, risks[has], within, minus=own, draws=draws),
            )
    if len(set(groups)) < 10:
        warnings.append(f"The rows form only {len(set(groups))} groups, so the intervals say little; set `group`.")
    quality = bootstrap(roc_auc, labels, risks, groups.tolist(), draws=draws)
    return Evaluation(
        detector=f"{detector.method}@{detector.version}",
        model=detector.model,
        rows=len(labels),
        groups=len(set(groups)),
        share_wrong=float(labels.mean()),
        mean_risk=float(risks.mean()),
        roc_auc=quality,
        pr_auc=bootstrap(pr_auc, labels, risks, groups.tolist(), draws=draws),
        calibration_error=calibration_error(labels, risks),
        calibration_noise=calibration_noise(risks),
        baselines=measured,
        served=_served(served_curve(labels, risks)),
        verdict=_verdict(quality, measured),
        trained_on=sample.trained_on,
        left_out=dict(sample.left_out),
        warnings=warnings,
    )


def served_curve(labels: Labels, scores: Floats) -> ServedCurve:
    thresholds, places = np.unique(scores, return_inverse=True)
    served = np.bincount(places).cumsum()
    return ServedCurve(served / len(scores), np.bincount(places, labels).cumsum() / served, thresholds)


def table(evaluation: Evaluation) -> Sequence[Sequence[str]]:
    """The detector and its baselines as text, header first."""
    return [
        ("score", "ROC-AUC", "PR-AUC", "detector's lead"),
        (evaluation.detector, f"{evaluation.roc_auc}", f"{evaluation.pr_auc}", ""),
        *((name, f"{each.roc_auc}", f"{each.pr_auc}", f"{each.lead:+}") for name, each in evaluation.baselines.items()),
    ]


def served_table(evaluation: Evaluation) -> Sequence[Sequence[str]]:
    rows = [(f"{each.threshold:.4f}", f"{each.share:.0%}", f"{each.error:.1%}") for each in evaluation.served]
    return [("risk up to", "served", "wrong among them"), *rows]


def _served(curve: ServedCurve) -> list[Served]:
    places = np.unique(curve.shares.searchsorted(SHARES_SERVED))
    return [Served(*(float(column[place]) for column in curve)) for place in places]


def _verdict(quality: Estimate, baselines: Mapping[str, Baseline]) -> str:
    if quality.low <= 0.5:
        return "These rows do not show that the detector is better than chance."
    if not baselines:
        return "The detector is better than chance."
    name, best = min(baselines.items(), key=lambda item: item[1].lead.value)
    if best.lead.low > 0:
        return f"The detector beats the best baseline, {name}, by {best.lead.value:.3f} ROC-AUC."
    if best.lead.high < 0:
        return f"The detector is worse than the baseline {name}, by {-best.lead.value:.3f} ROC-AUC."
    return f"These rows do not show that the detector is better than the baseline {name}."
