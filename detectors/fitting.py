"""What training hands a method, and what the method hands back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.logprobs import Floats, Logprobs
from detectors.metrics import Indexes, Labels
from detectors.rows import Row

Folds = list[tuple[Indexes, Indexes]]
"""The rows to fit on and the rows to score, for each fold."""


@dataclass(frozen=True, slots=True)
class Job:
    method: str
    rows: Sequence[Row]
    """Labelled, and without the groups set aside. If `k` is not 0, each has logprobs of exactly `k` ranks."""
    labels: Labels
    groups: Indexes
    folds: Folds
    k: int = 0
    reader: str | None = None
    classifier: str | None = None
    device: str = "auto"

    @property
    def logprobs(self) -> list[Logprobs]:
        return [row.answer.logprobs for row in self.rows if row.answer.logprobs is not None]


@dataclass(frozen=True, slots=True)
class Fit:
    held_out: Floats
    """Each row's logit from the fold that left it out. Calibration and the reported figures come from these."""
    settings: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Of the fit on all rows. Saved as weights.safetensors."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Further files by name, in a library's own non-pickle format."""
    reader: str | None = None
    reader_revision: str | None = None


def grouped_folds(labels: Labels, groups: Indexes, count: int = 5, seed: int = 0) -> Folds:
    """Folds that keep each group whole and get about equal shares of the wrong answers."""
    _, codes = np.unique(groups, return_inverse=True)
    share_wrong = np.bincount(codes, labels) / np.bincount(codes)
    order = np.lexsort((np.random.default_rng(seed).random(len(share_wrong)), share_wrong))
    fold = (order.argsort() % count)[codes]
    return [((fold != each).nonzero()[0], (fold == each).nonzero()[0]) for each in np.unique(fold)]
