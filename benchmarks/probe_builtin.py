"""Measures `builtin:rag` on answers that it was not fitted on: `python -m benchmarks.probe_builtin [--refit]`."""

import sys
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from benchmarks.probe_data import expertqa, findings, labels_of, messages_alone, read_ahead, rows_of, split
from benchmarks.probe_edits import edited_rows
from detectors.evaluation.baselines import unseen_words
from detectors.folder import BUILTIN, read_card, read_provenance, read_tensors, write_detector, write_provenance
from detectors.metrics import bootstrap, calibration_error, roc_auc
from detectors.probe.detector import ProbeDetector
from detectors.rows import Row
from detectors.training import Options, train

FOLDER = BUILTIN / "rag"
LOWEST, HIGHEST = 0.05, 0.9
"""Outside the test questions, its surest calls on other tasks were wrong at least this often."""
LIMITS = {"needs_context": True, "english_only": True, "prose_context_only": True, "risk_range": (LOWEST, HIGHEST)}


def refit() -> None:
    labelled = split(rows_of("rag/ragtruth-qa"))[0] + rows_of("rag/ragtruth-qa-extra")
    card = train(messages_alone(labelled + edited_rows(labelled)), FOLDER, Options("probe", set_aside=0)).card
    write_detector(FOLDER, replace(card, settings=card.settings | LIMITS), read_tensors(FOLDER), {})
    provenance = read_provenance(FOLDER)
    provenance.folds.risks = [round(LOWEST + (HIGHEST - LOWEST) * risk, 4) for risk in provenance.folds.risks]
    write_provenance(FOLDER, provenance)


def measure(name: str, rows: Sequence[Row], labels: np.ndarray) -> None:
    """Answers that the detector declines are scored too, to show what it would have said."""
    card = read_card(FOLDER)
    bold = replace(card, settings=card.settings | {"english_only": False, "prose_context_only": False})
    read_ahead(rows)
    given = sum(each.risk is not None for each in findings(ProbeDetector(card, FOLDER), rows))
    risks = np.array([each.risk for each in findings(ProbeDetector(bold, FOLDER), rows)], np.float64)
    auc = bootstrap(roc_auc, labels, risks, [row.group for row in rows])
    length, lexical = ([score(row.answer) for row in rows] for score in (lambda each: len(each.text), unseen_words))
    bands = [(risks >= low) & (risks < high) for low, high in ((0, 0.2), (0.2, 0.6), (0.6, 1))]
    cells = [
        f"{given} of {len(rows)}",
        f"{auc.value:.2f} ({auc.low:.2f} to {auc.high:.2f})",
        *(f"{roc_auc(labels, scores):.2f}" for scores in (length, lexical)),
        f"{labels.mean():.2f} / {risks.mean():.2f}",
        f"{calibration_error(labels, risks):.2f}",
        ", ".join(f"{labels[band].sum()}/{band.sum()}" for band in bands),
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    if "--refit" in sys.argv:
        refit()
    print(
        "| task | given a risk | ROC-AUC | length | lexical | share wrong / mean risk | calibration error "
        "| wrong at a risk under 0.2, to 0.6, above |\n" + "| --- " * 8 + "|"
    )
    qa, squad, data2txt, experts = (
        split(messages_alone(rows))[1]
        for rows in (
            *map(rows_of, ("rag/ragtruth-qa", "answers/squad-missing-context-smollm2-1.7b", "rag/ragtruth-data2txt")),
            expertqa(),
        )
    )
    measure("RAGTruth QA, other questions", qa, labels_of(qa))
    measure("SQuAD, wrong answers", squad, labels_of(squad))
    measure("SQuAD, missing context", squad, np.array([row.id.endswith("-missing") for row in squad]))
    measure("RAGTruth Data2txt", data2txt, labels_of(data2txt))
    measure("ExpertQA", experts, labels_of(experts))


if __name__ == "__main__":
    main()
