"""Answer rows: the one format that `collect` and audit exports write and that every other command reads."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from detectors.alignment import answer_start
from detectors.answer import Answer, Messages, message_text
from detectors.completion import read_answers
from detectors.errors import InputError
from detectors.evidence import answer_from_evidence
from detectors.records import Layout, parse_object, read_records, text_field
from detectors.text import Span

ROW_VERSION = 1

_FIELDS = (
    *("version", "id", "group", "model", "messages", "question", "context", "completion", "response", "evidence"),
    *("hallucinated", "spans", "sampled_at_random", "sampling", "uncertainty", "answers", "context_missing"),
)
_LAYOUT = Layout(
    names={name: name for name in _FIELDS} | {"answer": "response"},
    required="response",
    header="question,context,answer,hallucinated",
    unparsed="completion",
)
_SNAPSHOT = re.compile(r"-\d{4}-\d\d-\d\d$")
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0", "wahr", "vrai", "verdadero", "hallucinated"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "faux", "falso"), False),
    **dict.fromkeys(("", "null", "none", "nan", "na", "n/a", "#n/a", "-", "?"), None),
}


@dataclass(slots=True)
class Row:
    id: str
    group: str
    """A split keeps each group together. By default, rows with the same question and context share one."""
    answer: Answer
    model: str | None = None
    hallucinated: bool | None = None
    spans: list[Span] | None = None
    """The stretches labelled as hallucinated. None if nobody looked for them."""
    sampled_at_random: bool | None = None
    sampling: dict[str, Any] = field(default_factory=dict)
    """Settings such as `temperature` and `max_tokens`, where they were recorded."""
    uncertainty: dict[str, Any] | None = None
    """The annotation that the answer was served with."""
    accepted: list[str] = field(default_factory=list)
    """The answers that it was graded against."""
    context_missing: bool | None = None


class _Origin(msgspec.Struct):
    model: Any = None


_decode_origin = msgspec.json.Decoder(_Origin).decode


def read_rows(path: Path | str, k: int | None = None) -> Iterator[Row]:
    """Streams a JSON Lines or CSV file. A row without an id gets its number.

    A completion keeps at most `k` ranks a token, and evidence the ranks that the gateway scored it with.
    """
    for record in read_records(Path(path), _LAYOUT):
        try:
            yield _row(record.fields, str(record.number), k)
        except InputError as error:
            raise InputError(f"{record.place}: {error}") from None


def parse_row(data: bytes, k: int | None = None) -> Row:
    """One row from its JSON. A row without an id gets an empty one."""
    return _row(parse_object(data, _LAYOUT), "", k)


def model_alias(model: str) -> str:
    """The name without its date: replies name a dated snapshot where requests name its alias."""
    return _SNAPSHOT.sub("", model)


def same_model(one: str, other: str) -> bool:
    """A snapshot is the same as its alias, in any letter case. Two snapshots are two models."""
    shorter, longer = sorted((one.strip().lower(), other.strip().lower()), key=len)
    return shorter in (longer, model_alias(longer))


def count_models(named: Iterable[str | None]) -> Counter[str]:
    """How often each model is named. An alias counts toward its snapshot."""
    names, models = Counter(filter(None, named)), Counter[str]()
    for name in sorted(names, key=lambda name: (-len(name), -names[name], name)):
        models[next((known for known in models if same_model(known, name)), name)] += names[name]
    return models


def list_models(models: Counter[str]) -> str:
    listed = ", ".join(f"{model!r} ({size} rows)" for model, size in models.most_common(5))
    return f"{len(models)} models: {listed}"


def from_model(rows: Iterable[Row], model: str | None) -> Iterator[Row]:
    """The rows that name this model; without one, all rows."""
    others, found = set[str](), False
    for row in rows:
        if not model or same_model(row.model or "", model):
            found = True
            yield row
        elif row.model:
            others.add(row.model)
    if model and not found:
        raise InputError(f"no row is from the model {model!r}; the rows name {sorted(others)[:6] or 'none'}")


def question_messages(question: str, context: str | None = None) -> list[dict[str, Any]]:
    """How a question, with its passage if it has one, is put to a model."""
    return [{"role": "user", "content": f"Context: {context}\n\nQuestion: {question}" if context else question}]


def context_field(fields: Mapping[str, Any]) -> str | None:
    """One passage, or a list of them joined."""
    context = fields.get("context")
    if isinstance(context, list) and all(isinstance(passage, str) for passage in context):
        return "\n\n".join(context) or None
    return text_field(fields, "context") or None


def messages_field(fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    messages = fields.get("messages", [])
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise InputError('`messages` must be a JSON list such as [{"role": "user", "content": "..."}]')
    return messages


def question_group(messages: Messages, context: str | None = None) -> str | None:
    """A name for what the user asked, whatever its letter case and spacing."""
    asked = [message_text(message) for message in messages if message.get("role") == "user"]
    if context and not any(context in text for text in asked):
        asked.append(context)
    words = " ".join(unicodedata.normalize("NFKC", " ".join(asked)).casefold().split())
    return _digest(words.encode(errors="surrogatepass")) if words else None


def truth(value: object, name: str) -> bool | None:
    """A label as people type it."""
    word = str(value).strip().lower()
    if word not in _TRUTH:
        raise InputError(f"`{name}` is {word[:40]!r}; write true or false, yes or no, 1 or 0, or leave it empty")
    return _TRUTH[word]


def _row(fields: dict[str, Any], default_id: str, k: int | None) -> Row:
    version = fields.get("version")
    if type(version) is int and version > ROW_VERSION:
        raise InputError(f"the row has format version {version} and this Qualm reads {ROW_VERSION}; upgrade Qualm")
    context, question = context_field(fields), text_field(fields, "question")
    messages = messages_field(fields) or (question_messages(question or "", context) if question or context else [])
    answer = _answer(fields, messages, context, k)
    given_id = text_field(fields, "id")
    accepted = fields.get("answers")
    return Row(
        id=given_id or default_id,
        group=text_field(fields, "group") or question_group(messages, context) or given_id or _own_group(answer),
        answer=answer,
        model=text_field(fields, "model") or _completion_model(fields.get("completion")),
        hallucinated=truth(fields.get("hallucinated"), "hallucinated"),
        spans=_spans(fields.get("spans"), answer),
        sampled_at_random=truth(fields.get("sampled_at_random"), "sampled_at_random"),
        sampling=_object(fields, "sampling") or {},
        uncertainty=_object(fields, "uncertainty"),
        accepted=list(map(str, accepted)) if isinstance(accepted, list) else [],
        context_missing=truth(fields.get("context_missing"), "context_missing"),
    )


def _answer(fields: dict[str, Any], messages: Messages, context: str | None, k: int | None) -> Answer:
    if "completion" in fields:
        if not isinstance(fields["completion"], msgspec.Raw):
            raise InputError("`completion` must be an OpenAI response object; text alone goes in `response`")
        return read_answers(fields["completion"], messages, context, k)[0]
    text = text_field(fields, "response")
    if evidence := _object(fields, "evidence"):
        answer = answer_from_evidence(evidence)
        answer.messages, answer.context = messages, context
        answer.text, answer.start = text or "", answer_start(text or "")
        return answer
    if text is None and "question" not in fields and "uncertainty" not in fields:
        raise InputError("the row has no answer; give `completion` (an OpenAI response) or `response` (its text)")
    text = text or ""
    start = answer_start(text)
    return Answer(text, messages, context, start, reason="no_logprobs" if text[start:].strip() else "no_text")


def _completion_model(completion: msgspec.Raw | None) -> str | None:
    model = _decode_origin(completion).model if completion else None
    return model if isinstance(model, str) else None


def _object(fields: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    value = fields.get(name)
    if value is not None and not isinstance(value, dict):
        raise InputError(f"`{name}` must be a JSON object")
    return value


def _spans(value: Any, answer: Answer) -> list[Span] | None:
    try:
        listed = msgspec.json.decode(value) if isinstance(value, str) else value
        spans = msgspec.convert(listed, list[Span] | None, strict=False)
    except msgspec.DecodeError:
        raise InputError('`spans` must be a list such as [{"start": 0, "end": 5}]') from None
    for span in spans or ():
        if not 0 <= span.start <= span.end or (answer.text and span.end > len(answer.text)):
            raise InputError(
                f"the span {span.start}-{span.end} is not within the answer's {len(answer.text)} characters; "
                "count Unicode code points from 0"
            )
    return spans


def _own_group(answer: Answer) -> str:
    return _digest(answer.text.encode() + (b"" if answer.logprobs is None else answer.logprobs.chosen.tobytes()))


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
