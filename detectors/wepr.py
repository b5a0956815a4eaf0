"""`wepr`: logistic regression on each rank's mean entropy contribution. `epr` gives all ranks one weight."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detectors.annotation import spans_above
from detectors.answer import Answer
from detectors.card import Card
from detectors.detector import Finding
from detectors.fitted import DOUBTFUL_RISK, TOO_LONG, LogprobDetector
from detectors.folder import read_tensors
from detectors.logprobs import Logprobs

if TYPE_CHECKING:
    from detectors.fitting import Fit, Job
    from detectors.rows import Row

_PENALTIES = (100.0, 10.0, 1.0, 0.1)


class Wepr(LogprobDetector):
    def __init__(self, card: Card, folder: Path) -> None:
        super().__init__(card)
        tensors = read_tensors(folder)
        self._weights, self._bias = tensors["weights"], float(tensors["bias"][0])
        self.rank_weights: list[float] = (self._weights * card.calibration.slope).tolist()

    def judge(self, answer: Answer, logprobs: Logprobs) -> Finding:
        logits = logprobs.contributions.dot(self._weights) + self._bias
        risks = self.calibration.risks(logits)
        spans = spans_above(answer, risks, DOUBTFUL_RISK)
        if len(logprobs) > self.longest:  # a mean over that many tokens would hide an invented fact
            return Finding(None, TOO_LONG, spans, risks)
        return Finding(self.calibration.risk(float(logits.sum()) / len(logits)), None, spans, risks)


load = Wepr


def fit(job: "Job") -> "Fit":
    from detectors.fitting import Fit
    from detectors.regression import Regression

    features = np.array([logprobs.contributions.mean(axis=0) for logprobs in job.logprobs])
    if job.method == "epr":
        features = features.sum(axis=1, keepdims=True)
    regression = Regression(_PENALTIES)
    held_out = np.empty(len(features))
    for train, test in job.folds:
        held_out[test] = regression.tune(features[train], job.labels[train], job.groups[train]).logits(features[test])
    line = regression.tune(features, job.labels, job.groups)
    tensors = {"weights": np.broadcast_to(line.weights, job.k), "bias": np.array([line.bias])}
    return Fit(held_out, {"penalty": line.penalty}, tensors)


def rank_weights(rows: "Sequence[Row]", k: int) -> list[float] | None:
    """WEPR's weight for each rank, fitted on these rows. None if they are too few or lack the ranks."""
    from detectors.training import job_for

    job = job_for(rows, "wepr", k)
    return fit(job).tensors["weights"].tolist() if job else None
