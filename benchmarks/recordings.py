"""The recorded answers that the detection benchmarks read, and their fixed test portion."""

import gzip
import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detectors.detector import Detector
from detectors.folder import load_detector
from detectors.logprobs import Floats
from detectors.metrics import Labels
from detectors.rows import Row, read_rows
from detectors.training import Options, train

SHORT = "triviaqa-smollm2-1.7b"
LONG = "triviaqa-smollm2-360m-long"
WEB = "webquestions-smollm2-1.7b"
MISSING_CONTEXT = "squad-missing-context-smollm2-1.7b"


class Recordings:
    def __init__(self) -> None:
        folder = os.environ.get("QUALM_REFERENCE_DIR") or sys.exit("Skipped: QUALM_REFERENCE_DIR is not set.")
        self.rows: dict[str, list[Row]] = {}
        self.records: dict[int, dict[str, Any]] = {}
        """Each row as it was written, by the `id()` of the row."""
        for name in (SHORT, LONG, WEB, MISSING_CONTEXT):
            path = Path(folder, "data", "answers", f"{name}.jsonl.gz")
            self.rows[name] = list(read_rows(path))
            with gzip.open(path) as lines:
                for row, record in zip(self.rows[name], map(json.loads, lines), strict=True):
                    row.hallucinated = record.get("context_missing", row.hallucinated)
                    self.records[id(row)] = record

    def training(self, name: str) -> list[Row]:
        return [row for row in self.rows[name] if not _is_test(row)]

    def test(self, name: str) -> list[Row]:
        return [row for row in self.rows[name] if _is_test(row)]

    def completions(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        return [self.records[id(row)]["completion"] for row in rows]


def fitted(rows: Sequence[Row], method: str, k: int) -> Detector:
    with tempfile.TemporaryDirectory() as scratch:
        train(rows, Path(scratch, "detector"), Options(method, set_aside=0, top_logprobs=k))
        return load_detector(Path(scratch, "detector"))


def labels(rows: Sequence[Row]) -> Labels:
    return np.array([row.hallucinated for row in rows], np.bool_)


def risks(detector: Detector, rows: Sequence[Row]) -> Floats:
    return np.array([detector.find(row.answer).risk for row in rows], np.float64)


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    for cells in (header, ["---"] * len(header), *lines):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def _is_test(row: Row) -> bool:
    return hashlib.sha256(row.group.encode()).digest()[0] % 10 < 3
