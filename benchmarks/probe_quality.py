"""How well the probes find unsupported answers: `python -m benchmarks.probe_quality [PART...]`.

Every figure is on the test questions, given as messages alone. The first run reads the data, in about half an hour
on two cores.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.probe_data import (
    draw,
    expertqa,
    f1_scores,
    findings,
    labels_of,
    messages_alone,
    read_ahead,
    rows_of,
    split,
)
from detectors.detector import Detector
from detectors.folder import load_detector, read_provenance
from detectors.metrics import bootstrap, roc_auc
from detectors.probe import lexical
from detectors.probe.prompt import case_of
from detectors.regression import Regression
from detectors.rows import Row
from detectors.training import Options, train

LABELS = 250
DRAWS = 3


def fitted(rows: Sequence[Row], method: str, classifier: str | None = None) -> tuple[Detector, float]:
    """The detector, and the risk with the best F1 on its held-out training rows."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "detector")
        train(rows, folder, Options(method, set_aside=0, classifier=classifier))
        folds = read_provenance(folder).folds
        risks, wrong = np.array(folds.risks), np.array(folds.wrong)
        cutoff = max(risks, key=lambda each: (wrong & (risks >= each)).sum() / (wrong.sum() + (risks >= each).sum()))
        return load_detector(folder), cutoff


def lexical_scores(training: Sequence[Row], test: Sequence[Row]) -> np.ndarray:
    """Logistic regression on the length, and on the count and share of words that the prompt lacks."""

    def table(rows: Sequence[Row]) -> np.ndarray:
        sums = np.array([lexical.word_flags(case_of(row.answer))[0].sum(axis=0) for row in rows], np.float64)
        words, new = sums[:, lexical.WORD], sums[:, lexical.NEW_WORD]
        return np.c_[np.log1p(words), np.log1p(new), new / np.maximum(words, 1)]

    return Regression(()).fit(table(training), labels_of(training), 1.0).logits(table(test))


def compare(name: str, methods: Sequence[str], count: int = LABELS, draws: int = DRAWS, k: int | None = None) -> None:
    """A method is written as `method`, `method:classifier`, or `probe-answers` for a probe that sees no spans."""
    pool, test = split(messages_alone(expertqa() if name == "rag/expertqa" else rows_of(name, k)))
    read_ahead(test)
    labels, groups = labels_of(test), [row.group for row in test]
    trainings = [draw(pool, count, seed) for seed in range(draws)]
    print(f"\n{name}: {len(trainings[0])} labels, {draws} draws; {len(test)} test answers, {labels.sum()} hallucinated")
    scores = {"length": [np.array([len(row.answer.text) for row in test])]}
    scores["lexical"] = [lexical_scores(rows, test) for rows in trainings]
    notes = {}
    for label in methods:
        method, _, classifier = label.removesuffix("-answers").partition(":")
        scores[label], f1 = [], []
        for rows in trainings:
            if label.endswith("-answers"):
                rows = [Row(row.id, row.group, row.answer, hallucinated=row.hallucinated) for row in rows]
            detector, cutoff = fitted(rows, method, classifier or None)
            found = findings(detector, test)
            scores[label].append(np.array([1.0 if each.risk is None else each.risk for each in found]))
            f1.append(f1_scores(test, found, cutoff))
        by_answer, by_span = np.mean(f1, axis=0)
        notes[label] = f"F1 {by_answer:.2f} an answer" + ("" if np.isnan(by_span) else f", {by_span:.2f} a span")
    for label, runs in scores.items():
        mean = bootstrap(lambda truth, rows, runs=runs: _mean_auc(truth, rows, runs), labels, range(len(test)), groups)
        print(f"  {label:32} {mean.value:.3f} ({mean.low:.2f} to {mean.high:.2f})  {notes.get(label, '')}", flush=True)


def _mean_auc(truth: np.ndarray, rows: np.ndarray, runs: list[np.ndarray]) -> float:
    return float(np.mean([roc_auc(truth, run[rows.astype(int)]) for run in runs]))


QA, TRIVIA = "rag/ragtruth-qa", "answers/triviaqa-smollm2-1.7b"
VARIANTS = [
    "logistic,mean",
    "logistic,max",
    "logistic,last",
    "logistic,lookback",
    "catboost,mean",
    "logistic,umap,mean",
]
PAPER = [f"pooled-probe:{each}" for each in (*VARIANTS, "attention")]
PARTS = {
    "qa": lambda: compare(QA, ["pooled-probe", "probe", "probe-answers"], draws=5),
    "curve": lambda: [compare(QA, ["pooled-probe", "probe"], count) for count in (50, 100, 150)],
    "paper": lambda: compare(QA, PAPER),
    "data2txt": lambda: compare("rag/ragtruth-data2txt", ["pooled-probe", "probe"], draws=1),
    "expertqa": lambda: compare("rag/expertqa", ["pooled-probe", "probe"], draws=1),
    "fused": lambda: [
        compare(TRIVIA, ["wepr", "logprobs", "fused"], count, draws, k=15) for count, draws in ((250, 3), (2000, 1))
    ],
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
