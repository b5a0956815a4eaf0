"""Records as JSON Lines, which double as answer rows, and as CSV."""

import csv
import gzip
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from detectors.errors import InputError
from detectors.evidence import evidence_to_json
from gateway.audit.entry import to_json
from gateway.audit.filters import Filter
from gateway.audit.labels import stream_labelled
from gateway.audit.moments import iso_time
from gateway.audit.queries import Stored, stream
from gateway.whole_file import whole_file

_ANNOTATION = ("status", "reason", "risk", "detector", "action", "rule", "token_count")
_SCORES = ("entropy", "epr", "perplexity")
_COLUMNS = (
    *("id", "time", "request_id", "choice", "attempt", "client", "api", "stream", "model", "upstream_model"),
    *("response_id", "outcome", "http_status", "kind", *_ANNOTATION, *_SCORES, "policy_version", "decision"),
    *("decision_rule", "shadow", "withheld", "undelivered", "length", "released", "usage", "sampling"),
    *("upstream_seconds", "overhead_seconds", "first_token_seconds", "hallucinated", "sampled_at_random"),
    *("labelled_by", "messages", "response"),
)
# Where the list separator is a semicolon or a tab, a spreadsheet starts a cell after each, and after each line break.
_BEFORE_FORMULA = re.compile(r'\A(?=[\t\r\n])|(?:\A|(?<=[;\t\r\n]))(?=(?:[^\S\t\r\n]|")*+[=+\-@＝＋－＠])')


@dataclass
class Selection:
    """What to export, and afterwards how much that was."""

    wanted: Filter
    labelled: bool = False
    at_random: bool = False
    evidence: bool = False
    count: int = 0
    unusable: int = 0

    def __post_init__(self) -> None:
        if self.at_random and self.wanted.depends_on_score:
            raise InputError(
                "a sample filtered by score, action or decision is not random; drop that filter or --sampled"
            )

    def records(self, connection: Connection) -> Iterator[Stored]:
        conditions = self.wanted.conditions()
        if self.labelled:
            found = stream_labelled(connection, *conditions, at_random=self.at_random)
        else:
            found = stream(connection, *conditions, attach=("text", "evidence") if self.evidence else ("text",))
        for stored in map(self._without_bias, found):
            is_answer = stored.evidence or (stored.text and stored.record["outcome"] == "answered")
            if self.labelled and not is_answer:
                self.unusable += 1
            else:
                self.count += 1
                yield stored

    def _without_bias(self, stored: Stored) -> Stored:
        """A row is part of the random sample only if its score decides neither that it is here nor what it holds."""
        label = stored.record["label"]
        if not label or not label["sampled_at_random"]:
            return stored
        has_text_by_score = stored.record["store_text"] == "withheld"
        if self.wanted.depends_on_score or (has_text_by_score and not self.labelled):
            label["sampled_at_random"] = False
        elif has_text_by_score:
            return stored._replace(text=None)
        return stored


def to_row(stored: Stored) -> dict[str, Any]:
    row = dict(stored.record)
    if label := row["label"]:
        row["hallucinated"], row["sampled_at_random"] = label["hallucinated"], label["sampled_at_random"]
    if text := stored.text:
        row.update({name: text[name] for name in ("messages", "response", "context") if text[name] is not None})
        if text["fields"]:
            row["uncertainty"] = row["uncertainty"] | {"fields": text["fields"]}
    if not row.get("messages"):  # with a prompt, readers group rows by their question, which is stricter
        row["group"] = row["request_id"]
    if stored.evidence:
        row["evidence"] = evidence_to_json(stored.evidence)
    return row


def json_lines(found: Iterable[Stored]) -> Iterator[bytes]:
    return (to_json(to_row(stored)) + b"\n" for stored in found)


def csv_lines(found: Iterable[Stored]) -> Iterator[bytes]:
    line = io.StringIO()
    writer = csv.writer(line, quoting=csv.QUOTE_NONNUMERIC)
    yield ",".join(_COLUMNS).encode("utf-8-sig") + b"\r\n"  # without the mark, Excel assumes a legacy encoding
    for stored in found:
        row = to_row(stored)
        note = row["uncertainty"]
        row.update({name: note[name] for name in _ANNOTATION}, time=iso_time(row["time"]))
        row.update({name: note["scores"].get(name) for name in _SCORES})
        row["labelled_by"] = row["label"] and row["label"]["author"]
        line.seek(0)
        line.truncate()
        writer.writerow([_cell(row.get(name)) for name in _COLUMNS])
        yield line.getvalue().encode(errors="replace")


def write_file(path: Path, lines: Iterable[bytes]) -> None:
    """The file appears whole or not at all, readable by its owner only. A name that ends in .gz gets gzip."""
    with whole_file(path) as file:
        os.chmod(file.name, 0o600)
        with gzip.GzipFile(path.name, "wb", 4, file) if path.suffix == ".gz" else nullcontext(file) as target:
            target.writelines(lines)


def _cell(value: Any) -> Any:
    if isinstance(value, bool | dict | list):
        value = to_json(value).decode()
    return _BEFORE_FORMULA.sub("'", value.replace("\0", "\ufffd")) if isinstance(value, str) else value
