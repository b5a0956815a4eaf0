"""Turns a record into what is stored: no text unless the config says so, and nothing that a database would refuse."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import structlog
from msgspec.structs import asdict, replace

from detectors.annotation import Uncertainty
from detectors.answer import Answer
from detectors.evidence import pack_evidence
from gateway.audit.chain import digest
from gateway.audit.record import Record

LONGEST_NAME = 256
LONGEST_PROMPT = 8 << 20
"""Bytes of JSON. A longer prompt is left out of the stored text."""
_LONGEST_USAGE = 4096
_MOST_SETTINGS = 32
_WORD_SETTINGS = ("reasoning_effort", "verbosity", "service_tier")
_TEXT_IN_ANNOTATION = ("fields", "tokens")

_encode = msgspec.json.Encoder().encode


class Entry(NamedTuple):
    values: tuple[Any, ...]
    """The columns of `schema.records` from `id` on."""
    evidence: bytes | None
    text: bytes | None
    withheld_ids: tuple[str | None, str | None]
    size: int

    @property
    def id(self) -> str:
        return str(self.values[0])


def make_entry(record: Record, store_text: str) -> Entry:
    try:
        return _entry(record, store_text)
    except Exception as error:  # whatever is odd about the answer, the fact that it was given must be kept
        structlog.get_logger().error("audit_record_reduced", id=record.id, error=type(error).__name__)
    note = record.uncertainty
    scores, risks = ({name: float(value) for name, value in each.items()} for each in (note.scores, note.risks))
    bare = Uncertainty(note.id, note.status, note.reason, _number(note.risk), note.detector, risks, scores)
    bare.action, bare.rule = note.action, note.rule
    return _entry(replace(record, uncertainty=bare, answer=None, usage=None, sampling={}), store_text)


def to_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # half of a surrogate pair, which only the standard library will escape
        return json.dumps(value, default=_builtin, separators=(",", ":")).encode()


def from_json(data: str | bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        return json.loads(data, parse_constant=lambda _: None)


def clean(name: str) -> str:
    """A name fit for a text column: short, and without NUL or half of a surrogate pair."""
    if name.isprintable() and len(name) <= LONGEST_NAME:
        return name
    return name[:LONGEST_NAME].encode(errors="replace").decode().replace("\0", "?")


def _entry(record: Record, store_text: str) -> Entry:
    note, answer = record.uncertainty, record.answer
    evidence = text = None
    if answer is not None:
        evidence = pack_evidence(answer) or None
        if store_text == "all" or (store_text == "withheld" and record.withheld):
            text = _text(record, answer)
    body = _body(record)
    withheld_ids = (body["response_id"], body["item_id"]) if record.withheld else (None, None)
    stored = to_json(body).decode()
    scores = note.scores
    values = (
        record.id,
        float(record.time),
        body["model"],
        body["client"],
        note.action,
        record.decision,
        note.status,
        record.outcome,
        clean(note.detector) if note.detector else "",
        store_text,
        record.kind,
        _number(note.risk),
        _number(scores.get("entropy")),
        _number(scores.get("epr")),
        _number(scores.get("perplexity")),
        *withheld_ids,
        evidence and digest(evidence),
        text and digest(text),
        stored,
    )
    return Entry(values, evidence, text, withheld_ids, len(stored) + len(evidence or b"") + len(text or b""))


def _body(record: Record) -> dict[str, Any]:
    body = asdict(record)
    del body["answer"]
    body["request_id"] = record.request_id or record.id
    for name in ("client", "model", "upstream_model", "response_id", "item_id"):
        if body[name] is not None:
            body[name] = clean(str(body[name]))
    note = record.uncertainty
    if note.fields or note.tokens or note.attempts:
        attempts = [_without_text(attempt) for attempt in note.attempts] if note.attempts else msgspec.UNSET
        body["uncertainty"] = replace(note, fields=msgspec.UNSET, tokens=msgspec.UNSET, attempts=attempts)
    if record.sampling:
        settings = list(record.sampling.items())[:_MOST_SETTINGS]
        body["sampling"] = {clean(name): _setting(name, value) for name, value in settings}
    if record.usage is not None and len(to_json(record.usage)) > _LONGEST_USAGE:
        body["usage"] = {name: _setting(name, value) for name, value in record.usage.items() if name.endswith("tokens")}
    return body


def _without_text(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        return {name: _without_text(each) for name, each in value.items() if name not in _TEXT_IN_ANNOTATION}
    return value


def _setting(name: str, value: Any) -> Any:
    """Of a value that may hold a client's words, such as `stop` or `logit_bias`, only that it was set."""
    if value is None or (isinstance(value, int | float) and abs(value) < 1 << 64):
        return value
    return value[:16] if name in _WORD_SETTINGS and isinstance(value, str) else "set"


def _text(record: Record, answer: Answer) -> bytes:
    try:
        prompt = to_json(list(answer.messages))
    except RecursionError:
        prompt = None
    content = {
        "salt": os.urandom(16).hex(),  # the digest outlives an erasure, and must not confirm a guess
        "response": answer.text,
        "context": answer.context,
        "start": answer.start,
        "starts": answer.starts,
        "ends": answer.ends,
        "fields": record.uncertainty.fields or None,
    }
    if prompt is None or len(prompt) > LONGEST_PROMPT:
        prompt = b"null"
    return b'{"messages":%b,%b' % (prompt, to_json(content)[1:])


def _number(value: float | None) -> float | None:
    """SQLite gives back NaN as NULL and -0.0 as 0.0, which would break the hash."""
    return None if value is None or not math.isfinite(value) else float(value) + 0.0


def _builtin(value: Any) -> Any:
    if isinstance(value, msgspec.Raw):
        return json.loads(bytes(value))
    return dict(value) if isinstance(value, Mapping) else msgspec.to_builtins(value)
