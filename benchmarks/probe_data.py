"""The labelled answers that the probe is measured on, and the portion of them that took no part in its design."""

import hashlib
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from detectors.detector import Detector, Finding
from detectors.probe.cache import Cache, caching
from detectors.probe.prompt import case_of
from detectors.probe.source import find_source
from detectors.rows import Row, read_rows
from detectors.text import Span


def rows_of(name: str, k: int | None = None) -> list[Row]:
    if not (folder := os.environ.get("QUALM_REFERENCE_DIR")):
        sys.exit("skipped: QUALM_REFERENCE_DIR is not set")
    return list(read_rows(Path(folder, "data", f"{name}.jsonl.gz"), k))


def expertqa() -> list[Row]:
    """The rows with the shorter prompts. The others take three times as long to read."""
    return [row for row in rows_of("rag/expertqa") if case_of(row.answer).prompt.size <= 5000]


def messages_alone(rows: Sequence[Row]) -> list[Row]:
    """As a gateway sees them."""
    return [replace(row, answer=replace(row.answer, context=None)) for row in rows]


def split(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Three questions in five to explore and fit on, and the rest to test on."""
    tested = {row.group for row in rows if hashlib.sha256(row.group.encode()).digest()[0] % 5 < 2}
    return [row for row in rows if row.group not in tested], [row for row in rows if row.group in tested]


def draw(rows: Sequence[Row], count: int, seed: int) -> list[Row]:
    """Whole questions in a random order, cut at `count`. A small draw takes single answers, for enough questions."""
    chance = np.random.default_rng(seed)
    if count < 200:
        return [rows[each] for each in chance.permutation(len(rows))[:count]]
    order = chance.permutation(sorted({row.group for row in rows})).tolist()
    return sorted(rows, key=lambda row: order.index(row.group))[:count]


def labels_of(rows: Sequence[Row]) -> np.ndarray:
    return np.array([row.hallucinated for row in rows])


def findings(detector: Detector, rows: Sequence[Row]) -> list[Finding]:
    with caching():
        return [detector.find(row.answer) for row in rows]


def read_ahead(rows: Sequence[Row]) -> None:
    """Batches are quicker than the one row at a time that `find` reads."""
    Cache(find_source(None)).fill([case for row in rows if (case := case_of(row.answer)).has_text])


def f1_scores(rows: Sequence[Row], found: Sequence[Finding], cutoff: float) -> tuple[float, float]:
    """By answer, at the cut-off; and by character within spans, as RAGTruth counts it."""
    flagged = np.array([(each.risk or 0) >= cutoff for each in found])
    marked, labelled = (
        np.concatenate([_covered(row, each.spans) for row, each in zip(rows, holders, strict=True)])
        for holders in (found, rows)
    )
    return _f1(labels_of(rows), flagged), _f1(labelled, marked) if labelled.any() and marked.any() else np.nan


def _covered(row: Row, spans: Sequence[Span] | None) -> np.ndarray:
    covered = np.zeros(len(row.answer.text), bool)
    for span in spans or ():
        covered[span.start : span.end] = True
    return covered


def _f1(truth: np.ndarray, guess: np.ndarray) -> float:
    return 2 * (truth & guess).sum() / (truth.sum() + guess.sum())
