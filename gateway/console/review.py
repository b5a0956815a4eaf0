"""Audit records as the review page shows them."""

import re
import shlex
from typing import Any

from sqlalchemy import Connection

from detectors.annotation import Named, Token, annotate
from detectors.answer import message_text
from detectors.evidence import answer_from_evidence, evidence_to_json
from detectors.logprobs import FLOOR
from gateway.audit.filters import Filter
from gateway.audit.labels import count_labels, labelled_page
from gateway.audit.queries import Attach, Stored, fetch, page
from gateway.audit.schema import records
from gateway.setup import Setup

PAGE_SIZE = 40
_PREVIEW = 160
_TEXTS_AT_ONCE = 8
"""A stored prompt may run to megabytes."""
_WITH_TEXT: Attach = ("text",)
_LISTED = ("id", "time", "model", "client", "outcome", "decision", "label")


def listing(connection: Connection, wanted: Filter, label: str | None, cursor: str | None) -> dict[str, Any]:
    """`label` is `right`, `wrong` or `any` for labelled records only."""
    if label:
        hallucinated = None if label == "any" else label == "wrong"
        found = labelled_page(connection, wanted, PAGE_SIZE, cursor, hallucinated=hallucinated)
    else:
        found = page(connection, wanted, PAGE_SIZE, cursor)
    rows = {stored.position: _row(stored.record) for stored in found.records}
    with_text = [stored.position for stored in found.records if stored.record["text_stored"]]
    for start in range(0, len(with_text), _TEXTS_AT_ONCE):
        some = records.c.position.in_(with_text[start : start + _TEXTS_AT_ONCE])
        for stored in fetch(connection, some, attach=_WITH_TEXT):
            rows[stored.position] |= _preview(stored.text) if stored.text else {}
    return {"records": list(rows.values()), "cursor": found.cursor}


def opened(stored: Stored, setup: Setup) -> dict[str, Any]:
    """A record with its text and tokens, as far as the log holds them."""
    text = stored.text and {
        "response": stored.text["response"],
        "context": stored.text["context"],
        "messages": stored.text["messages"]
        and [{"role": str(each.get("role")), "text": message_text(each)} for each in stored.text["messages"]],
    }
    tokens, weighed = _tokens(stored, setup)
    return stored.record | {"text": text, "tokens": tokens, "weighed": weighed, "history": stored.history}


def label_progress(connection: Connection) -> dict[str, Any]:
    from detectors.training_set import FEWEST_GROUPS, FEWEST_OF_A_CLASS  # the row readers would slow start-up

    counts = count_labels(connection).items()
    return {
        "models": [{"model": model, **each._asdict(), "commands": _commands(model)} for model, each in counts],
        "needed": {"in_all": FEWEST_GROUPS, "of_each": FEWEST_OF_A_CLASS},
    }


def _row(record: dict[str, Any]) -> dict[str, Any]:
    note = {name: record["uncertainty"][name] for name in ("risk", "scores", "action")}
    return {name: record[name] for name in _LISTED} | note


def _preview(text: dict[str, Any]) -> dict[str, str]:
    asked = next((message_text(each) for each in reversed(text["messages"] or ()) if each.get("role") == "user"), "")
    question = asked.strip().rpartition("\n")[2]  # passages tend to come first, and the question last
    return {"question": question[:_PREVIEW], "answer": text["response"][text["start"] :][:_PREVIEW]}


def _tokens(stored: Stored, setup: Setup) -> tuple[list[Token], list[dict[str, Any]]]:
    """Each token's scores, and the logprobs of its alternatives, whose spelling the log does not keep."""
    if not stored.text or not stored.evidence:
        return [], []
    evidence = evidence_to_json(stored.evidence)
    answer = answer_from_evidence(evidence)
    answer.text, answer.starts, answer.ends = stored.text["response"], stored.text["starts"], stored.text["ends"]
    # The log keeps no token risks, but the very detector that scored the answer gives the same ones again.
    same = [each for each in setup.detectors if each.answers_to(stored.record["uncertainty"]["detector"] or "")]
    findings = [Named(name, each.version, each.find(answer)) for name, _, _, each in same[:1] if not each.reader]
    weighed = [
        {"logprob": chosen, "top_logprobs": [{"logprob": each} for each in ranks[:5] if each > FLOOR]}
        for chosen, ranks in zip(evidence["logprobs"], evidence["top_logprobs"], strict=True)
    ]
    return annotate(answer, findings, detail=True).tokens or [], weighed


def _commands(model: str) -> dict[str, str] | None:
    """Clients choose model names. One with control characters could escape its quotes when pasted into a terminal."""
    if not model.isprintable():
        return None
    name = re.sub(r"[^a-z0-9.]+", "-", model.lower().rpartition("/")[2]).strip("-.") or "model"
    export = f"qualm audit export --config config.yaml --model {shlex.quote(model)}"
    return {
        "train": f"{export} --labelled --out labelled.jsonl\nqualm train labelled.jsonl --out trained/{name}",
        "certify": f"qualm threshold --detector trained/{name} --max-error 0.1",
    }
