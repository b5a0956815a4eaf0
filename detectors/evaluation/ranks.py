"""What each listed rank of the logprobs is worth on a set of rows."""

from collections.abc import Sequence
from statistics import median_low

from detectors.detector import Detector
from detectors.logprobs import Logprobs
from detectors.metrics import roc_auc
from detectors.rows import Row
from detectors.training import held_out_risks
from detectors.wepr import rank_weights

_KS = (1, 2, 3, 5, 10, 15, 20)
_PAPERS_K = 15
_MOST_ROWS = 2000
"""Each point of the chart is a cross-validated fit."""


def quality_by_k(rows: Sequence[Row]) -> dict[str, dict[int, float]]:
    """ROC-AUC by method and K, all on the same rows. Empty without logprobs to compare."""
    widest, usable = _with_ranks(rows)
    labels = [bool(row.hallucinated) for row, _ in usable]
    if len(set(labels)) < 2:
        return {}
    found: dict[str, dict[int, float]] = {"logprobs": {}, "wepr": {}, "entropy": {}, "epr": {}}
    for k in sorted({widest, *(k for k in _KS if k < widest)}):
        scores = [logprobs.up_to(k).scores() for _, logprobs in usable]
        for name in ("entropy", "epr"):
            found[name][k] = roc_auc(labels, [each[name] for each in scores])
        for method in ("logprobs", "wepr"):
            if (risks := held_out_risks([row for row, _ in usable], method, k)) is not None:
                found[method][k] = roc_auc(labels, risks)
    return {name: at for name, at in found.items() if at}


def weights_by_rank(rows: Sequence[Row], detector: Detector) -> tuple[list[float] | None, bool]:
    """WEPR's weights, and whether they are the detector's own."""
    if own := getattr(detector, "rank_weights", None):
        return own, True
    widest, usable = _with_ranks(rows)
    return rank_weights([row for row, _ in usable], min(widest, _PAPERS_K)) if usable else None, False


def _with_ranks(rows: Sequence[Row]) -> tuple[int, list[tuple[Row, Logprobs]]]:
    """The K that most rows have, and an even sample of the rows that have it."""
    listed = [(row, logprobs) for row in rows if (logprobs := row.answer.logprobs) is not None and logprobs.k]
    listed = listed[:: 1 + (len(listed) - 1) // _MOST_ROWS] if listed else []
    widest = median_low([logprobs.k for _, logprobs in listed] or [0])
    return widest, [(row, logprobs) for row, logprobs in listed if logprobs.at_k(widest) is not None]
