"""The rows that a detector may fairly be measured on, and what it made of them."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from detectors.detector import Detector, Finding
from detectors.errors import InputError
from detectors.logprobs import Floats
from detectors.metrics import Labels
from detectors.row_scores import fits
from detectors.rows import Row, count_models, list_models

FEWEST_ROWS = 10
FEW_OF_A_KIND = 30


@dataclass
class Sample:
    labelled: list[Row]
    """With the rows trained on, which a fresh cross-validated fit may use."""
    rows: list[Row]
    findings: list[Finding] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """How many rows, by reason: `unlabelled`, `trained_on`, or why the detector gave no risk."""
    trained_on: int = 0
    warnings: list[str] = field(default_factory=list)

    @property
    def labels(self) -> Labels:
        return np.array([row.hallucinated for row in self.rows], np.bool_)

    @property
    def risks(self) -> Floats:
        return np.array([finding.risk for finding in self.findings], np.float64)


def choose(
    rows: Iterable[Row], detector: Detector, was_fitted: Callable[[Row], bool], *, include_trained: bool = False
) -> Sample:
    everything = list(rows)
    labelled = [row for row in everything if row.hallucinated is not None]
    if not labelled:
        raise InputError(
            f"none of the {len(everything)} rows has a `hallucinated` label; add labels, or use `qualm collect`"
        )
    fresh = [row for row in labelled if not was_fitted(row)]
    sample = Sample(labelled, labelled if include_trained else fresh, trained_on=len(labelled) - len(fresh))
    sample.left_out += Counter(unlabelled=len(everything) - len(labelled), trained_on=len(labelled) - len(sample.rows))
    if sample.trained_on:
        effect = "They are included, so the figures flatter it" if include_trained else "They are left out"
        sample.warnings.append(
            f"The detector was trained on {sample.trained_on} of the {len(labelled)} labelled rows, or on their "
            f"questions. {effect}."
        )
    _check_models(sample, detector)
    _check_size(sample)
    return sample


def apply(sample: Sample, detector: Detector, step: Callable[[], None] = lambda: None) -> None:
    """Runs the detector, and keeps the rows to which it gives a risk."""
    rows, sample.rows = sample.rows, []
    declined = Counter[str]()
    for row in rows:
        finding = detector.find(row.answer)
        if finding.risk is None:
            declined[finding.reason or "no_risk"] += 1
        else:
            sample.rows.append(row)
            sample.findings.append(finding)
        step()
    sample.left_out += declined
    _check_size(sample)
    if declined:
        sample.warnings.append(f"The detector gave no risk to some rows, which are left out: {_listed(declined)}.")
    wrong = int(sample.labels.sum())
    if (fewest := min(wrong, len(sample.rows) - wrong)) < FEW_OF_A_KIND:
        kind = "wrong" if fewest == wrong else "right"
        sample.warnings.append(f"Only {fewest} of the answers are {kind}, so the figures are rough.")
    if picked := sum(row.sampled_at_random is False for row in sample.rows):
        sample.warnings.append(
            f"{picked} rows were not sampled at random, so the figures may not hold for all traffic."
        )


def _check_models(sample: Sample, detector: Detector) -> None:
    models = count_models(row.model for row in sample.rows)
    if detector.top_logprobs and len(models) > 1:
        raise InputError(
            f"the rows come from {list_models(models)}. A logprob detector suits only one; pick one with --model"
        )
    if models and not fits(detector, model := next(iter(models))):
        sample.warnings.append(
            f"The detector was fitted for {detector.model!r} and these answers are from {model!r}. "
            "Its ranking may carry over; its probabilities seldom do."
        )


def _check_size(sample: Sample) -> None:
    kinds = {row.hallucinated for row in sample.rows}
    if len(sample.rows) >= FEWEST_ROWS and len(kinds) == 2:
        return
    if len(sample.rows) < FEWEST_ROWS:
        problem = f"too few rows: {len(sample.rows)} can be measured, and it takes {FEWEST_ROWS} or more"
    else:
        kind = "hallucinated" if True in kinds else "not hallucinated"
        problem = f"one class only: all {len(sample.rows)} rows are labelled {kind}, and measuring takes both kinds"
    if sample.left_out:
        problem += f" (left out: {_listed(sample.left_out)})"
    if sample.left_out["trained_on"]:
        fix = (
            "The detector was trained on these rows: collect new ones, or add --include-trained for flattering figures"
        )
    elif sample.left_out["no_logprobs"]:
        fix = "This detector needs each row's `completion` with logprobs; for text alone, train a `probe`"
    else:
        fix = "Add labelled rows, both right and wrong"
    raise InputError(f"{problem}. {fix}")


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in counts.most_common())
