"""The questions file."""

import ast
import hashlib
import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detectors.answer import message_text
from detectors.errors import InputError
from detectors.records import Layout, read_records, text_field
from detectors.rows import context_field, messages_field, question_group, question_messages

_SPELLINGS = {
    "id": ("id", "question_id"),
    "group": ("group",),
    "question": ("question", "questions", "query", "prompt"),
    "messages": ("messages",),
    "context": ("context", "contexts", "passage"),
    "answers": ("answers", "answer", "expected", "expected_answer", "correct_answer", "reference", "ground_truth"),
    "aliases": ("aliases",),
}
_LAYOUT = Layout(
    names={spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings},
    required="question",
    header="question,answers,context",
)


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    group: str
    text: str
    messages: list[dict[str, Any]]
    """As they are sent."""
    answers: list[str]
    context: str | None
    """The passage, even where `context_missing` keeps it from the model."""
    context_missing: bool | None = None


def read_questions(path: Path, system: str | None = None, missing_context: bool = False) -> list[Question]:
    """With `missing_context`, each question comes twice: with its passage and without."""
    questions: dict[str, Question] = {}
    repeats = Counter[str]()
    for record in read_records(path, _LAYOUT):
        try:
            question = _question(record.fields, repeats)
            for each in _with_and_without(question, record.fields) if missing_context else [question]:
                if each.id in questions:
                    raise InputError(f"an earlier question also has the id {each.id!r}; give each its own, or none")
                questions[each.id] = _under(system, each)
        except InputError as error:
            raise InputError(f"{record.place}: {error}") from None
    if not questions:
        raise InputError(f'{path} holds no questions; write lines such as {{"question": "...", "answers": ["..."]}}')
    return list(questions.values())


def _question(fields: dict[str, Any], repeats: Counter[str]) -> Question:
    text, context = (text_field(fields, "question") or "").strip(), context_field(fields)
    messages = messages_field(fields) or question_messages(text, context)
    asked = [message_text(message) for message in messages if message.get("role") == "user"]
    if "messages" in fields and asked:
        text = text or asked[-1]
    if not text:
        raise InputError("there is no question; give `question`, or `messages` with a user's turn")
    # An id made from the content still names the same question after the file is sorted or extended.
    digest = hashlib.blake2b(json.dumps([messages, context]).encode(), digest_size=6).hexdigest()
    repeats[digest] += 1
    own_id = f"q-{digest}" if repeats[digest] == 1 else f"q-{digest}-{repeats[digest]}"
    answers = dict.fromkeys(_answers(fields.get("answers")) + _answers(fields.get("aliases")))
    group = text_field(fields, "group") or question_group(messages, context) or digest
    return Question(text_field(fields, "id") or own_id, group, text, messages, list(answers), context)


def _answers(value: Any) -> list[str]:
    """A list, or one cell: a list as JSON or Python writes it, or answers between bars or semicolons."""
    if isinstance(value, str):
        value = _listed(value) or value.split("|" if "|" in value else ";")
    listed = value if isinstance(value, list) else [] if value is None else [value]
    if not all(isinstance(answer, str | int | float) for answer in listed):
        raise InputError('`answers` must be text or a list of texts, such as ["Paris", "City of Light"]')
    return [text for answer in listed if (text := str(answer).strip())]


def _listed(cell: str) -> list[Any] | None:
    if cell.startswith("["):
        for parse in (json.loads, ast.literal_eval):
            try:
                return list(parse(cell)) or [""]
            except (ValueError, SyntaxError, RecursionError, TypeError):
                continue
    return None


def _with_and_without(question: Question, fields: dict[str, Any]) -> list[Question]:
    if not question.context or "messages" in fields:
        raise InputError("--missing-context needs `question` and `context`, and no `messages`, in every row")
    bare = question_messages(question.text)
    return [
        replace(question, context_missing=False),
        replace(question, id=f"{question.id}-missing", messages=bare, context_missing=True),
    ]


def _under(system: str | None, question: Question) -> Question:
    if not system or question.messages[0].get("role") in ("system", "developer"):
        return question
    return replace(question, messages=[{"role": "system", "content": system}, *question.messages])
