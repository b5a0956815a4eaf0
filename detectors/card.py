"""What a detector folder says about itself."""

import math
from typing import Any

import numpy as np
from msgspec import Struct, field

from detectors.logprobs import Floats
from detectors.metrics import Estimate

FORMAT = 1
LOGPROB_METHODS = ("epr", "wepr", "logprobs")
READER_METHODS = ("pooled-probe", "probe", "fused")
METHODS = LOGPROB_METHODS + READER_METHODS
_SUREST = 30.0
"""A logit past this would round to a risk of exactly 0 or 1."""


class Calibration(Struct, frozen=True):
    """Turns a method's logit into a probability."""

    slope: float = 1.0
    intercept: float = 0.0

    def risk(self, logit: float) -> float:
        return 1 / (1 + math.exp(-min(max(self.slope * logit + self.intercept, -_SUREST), _SUREST)))

    def risks(self, logits: Floats) -> Floats:
        risks: Floats = 1 / (1 + np.exp(np.minimum(-self.slope * logits - self.intercept, _SUREST)))
        return risks


class Lengths(Struct):
    """Of the answers fitted on: in tokens, or in characters where there were no logprobs."""

    unit: str = "tokens"
    shortest: int = 0
    median: int = 0
    longest: int = 0


class Quality(Struct):
    roc_auc: Estimate
    pr_auc: Estimate
    calibration_error: float | None = None


class HeldOut(Struct):
    """Each row was scored by a fit that had not seen its group."""

    detector: Quality
    baselines: dict[str, Quality]
    lead: Estimate
    """In ROC-AUC, over the first baseline."""


class Card(Struct, kw_only=True):
    format: int = FORMAT
    method: str
    version: str = ""
    model: str | None = None
    top_logprobs: int = 0
    reader: str | None = None
    reader_revision: str | None = None
    calibration: Calibration = Calibration()
    settings: dict[str, Any] = {}
    """The method's own choices, such as its regularisation."""
    files: list[str] = []
    """The method's own files. With `lengths` and the fields above but `model`, they make the version."""
    rows: int = 0
    groups: int = 0
    share_wrong: float = 0.0
    set_aside_groups: int = 0
    lengths: Lengths = field(default_factory=Lengths)
    sampling: list[dict[str, Any]] = []
    """The distinct sampling settings that the rows recorded."""
    held_out: HeldOut | None = None


class Scored(Struct):
    """Risks and labels, one row a group."""

    risks: list[float | None] = []
    wrong: list[bool] = []


class Provenance(Struct):
    """What `evaluate` and `threshold` need to know of the training rows. It holds no text."""

    fitted: list[str] = []
    """Fingerprints of the rows, prompts and groups fitted on."""
    folds: Scored = field(default_factory=Scored)
    """Held-out risks of the groups fitted on."""
    set_aside: Scored = field(default_factory=Scored)
    picked_by_score: int = 0
    """Set-aside groups that are not in `set_aside`, because their labels were not a random sample."""
