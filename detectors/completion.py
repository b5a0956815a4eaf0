"""Answers from a whole reply that the caller already has."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from detectors.answer import Answer, Messages
from detectors.draft import Draft
from detectors.errors import InputError
from detectors.lenient_json import mend
from detectors.replies import Reply, feed_output

_decode = msgspec.json.Decoder(Reply).decode


def read_answers(
    completion: bytes | msgspec.Raw | Mapping[str, Any],
    messages: Messages = (),
    context: str | None = None,
    k: int | None = None,
) -> list[Answer]:
    """One answer for each choice of a chat, legacy or Responses reply, with at most `k` ranks a token."""
    try:
        reply = _read(completion)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the completion is not an OpenAI response: {error}") from error
    drafts = [Draft(k) for _ in reply.choices or ()]
    for choice, draft in zip(reply.choices or (), drafts, strict=True):
        choice.feed(draft)
    if reply.output is not None and not drafts:
        drafts.append(Draft(k))
        feed_output(reply.output, drafts[0])
    if not drafts:
        raise InputError("the completion has neither `choices` nor `output`; give the whole OpenAI response")
    return [draft.answer(messages, context) for draft in drafts]


def _read(completion: bytes | msgspec.Raw | Mapping[str, Any]) -> Reply:
    try:
        return _decode(msgspec.json.encode(completion) if isinstance(completion, Mapping) else completion)
    except (msgspec.DecodeError, UnicodeError):
        return _decode(mend(json.dumps(completion).encode() if isinstance(completion, Mapping) else bytes(completion)))
