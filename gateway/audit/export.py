"""Records as JSON Lines, which double as answer rows, and as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from detectors.evidence import evidence_to_json
from gateway.audit.entry import to_json
from gateway.audit.queries import Stored

_ANNOTATION = ("status", "reason", "risk", "detector", "action", "rule", "token_count")
_SCORES = ("entropy", "epr", "perplexity")
_COLUMNS = (
    *("id", "time", "request_id", "choice", "attempt", "client", "api", "stream", "model", "upstream_model"),
    *("response_id", "outcome", "http_status", *_ANNOTATION, *_SCORES, "policy_version", "decision", "decision_rule"),
    *("shadow", "withheld", "undelivered", "length", "released", "usage", "sampling", "upstream_seconds"),
    *("overhead_seconds", "first_token_seconds", "hallucinated", "sampled_at_random", "labelled_by", "messages"),
    "response",
)
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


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
    writer = csv.writer(line, quoting=csv.QUOTE_NONNUMERIC)  # so that no spreadsheet splits a cell at a semicolon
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


def iso_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        value = value.replace("\0", "\ufffd")
        is_formula = value.startswith(("\t", "\r", "\n")) or value.lstrip().startswith(_FORMULA_STARTS)
        return f"'{value}" if is_formula else value
    return to_json(value).decode() if isinstance(value, bool | dict | list) else value
