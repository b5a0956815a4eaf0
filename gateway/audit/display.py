"""Records and reports for a terminal."""

import json
from collections.abc import Sequence
from typing import Any

from gateway.audit.export import to_row
from gateway.audit.moments import iso_time
from gateway.audit.queries import Stored
from gateway.audit.report import Report
from gateway.terminal import printable

_FOR_A_LABELLER = ("id", "time", "client", "model", "request_id", "response_id", "messages", "context", "response")


def table(found: Sequence[Stored], score: str) -> str:
    scores = dict.fromkeys(("risk", "entropy", score))
    rows = [["id", "time", "client", "model", "outcome", "action", *scores, "label"]]
    for stored in found:
        record = stored.record
        note, label = record["uncertainty"], record["label"]
        values = note["scores"] | {"risk": note["risk"]}
        would = record["shadow"] and record["decision"] != "allow"
        rows.append(
            [
                record["id"],
                iso_time(record["time"]),
                *(_line(record[name])[:40] or "-" for name in ("client", "model")),
                "undelivered" if record["undelivered"] else record["outcome"],
                f"would {record['decision']}" if would else note["action"],
                *("-" if values.get(name) is None else f"{values[name]:.3f}" for name in scores),
                ("hallucinated" if label["hallucinated"] else "correct") if label else "-",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def whole(stored: Stored) -> dict[str, Any]:
    return to_row(stored) | {"history": stored.history}


def blind(stored: Stored) -> dict[str, Any]:
    """Without scores, decisions or labels, which would sway both a label and the choice to skip."""
    row = to_row(stored)
    return {name: row[name] for name in _FOR_A_LABELLER if name in row}


def details(shown: dict[str, Any]) -> str:
    """What `whole` or `blind` gave, a field a line."""
    row: dict[str, Any] = shown | {"time": iso_time(shown["time"])}
    history = row.pop("history", ())
    for name in ("version", "group", "label"):
        row.pop(name, None)
    texts = {name: row.pop(name) for name in ("messages", "context", "response") if name in row}
    note = {name: value for name, value in row.pop("uncertainty", {}).items() if name != "id"}
    pairs = [*row.items(), *note.items(), *texts.items()]
    for event in history:
        verdict = {name: value for name, value in event.items() if name not in ("kind", "time", "author")}
        pairs.append((event["kind"], f"{iso_time(event['time'])} by {event['author']} {_spell(verdict or '')}"))
    return "\n".join(f"{name:20} {_line(_spell(value))}".rstrip() for name, value in pairs if value is not None)


def verdict(report: Report) -> str:
    if not report.ok:
        return "\n".join(f"FAILED: {_line(problem.message)}" for problem in report.problems)
    lines = [
        f"OK: {report.records:,} records from {report.writers:,} writers and {report.events:,} events check out; "
        f"{report.pruned:,} records were pruned and {report.erased:,} texts erased."
    ]
    if not report.keyed:
        lines.append("Where no `audit.chain_key` was set, the database's users can rehash what no saved head covers.")
    if report.open_writers:
        lines.append(f"{report.open_writers:,} writers have not stopped cleanly; only --heads would show a cut tail.")
    return "\n".join(lines)


def _line(text: str) -> str:
    """Clients and models wrote this text, so it must not start a line of its own either."""
    return printable(text.replace("\n", "\\n")).encode(errors="replace").decode()


def _spell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
