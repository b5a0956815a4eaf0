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
    from threadpoolctl import threadpool_limits

    from detectors.probe import pooled_fit, token_fit
    from detectors.probe.corpus import Corpus

    fit_head = (pooled_fit.chosen if job.method == "pooled-probe" else token_fit.chosen)(job.classifier)
    corpus = Corpus(job)
    with threadpool_limits(1, "blas"):  # on shared cores, its spinning threads make fitting several times slower
        return fit_head(job, corpus)
