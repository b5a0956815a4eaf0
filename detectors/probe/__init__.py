"""Detectors that run a small local language model, the reader, over the prompt and the answer.

A `Case` is a prompt and an answer. The reader turns it into a `Reading`, numbers for each token. A head turns that
into an `Opinion`, and the detector turns that into a `Finding`. Only the reader's modules import torch.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from detectors.card import Card

if TYPE_CHECKING:
    from detectors.fitting import Fit, Job
    from detectors.probe.detector import ProbeDetector


def load(card: Card, folder: Path) -> "ProbeDetector":
    from detectors.probe.detector import ProbeDetector

    return ProbeDetector(card, folder)


def fit(job: "Job") -> "Fit":
    from detectors.probe import pooled_fit, token_fit

    return pooled_fit.fit(job) if job.method == "pooled-probe" else token_fit.fit(job)
