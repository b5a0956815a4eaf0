"""Puts together what the client gets from the attempts' held events and their verdicts. No I/O."""

from typing import Any

import msgspec

from detectors.annotation import Uncertainty
from gateway.errors import ApiError
from gateway.proxy.attempt import Attempt
from gateway.proxy.events import Event, Json
from gateway.proxy.policy import Verdict

WITHHELD_STATUS = 422
"""SDKs retry 408, 409, 429 and 5xx, and each retry would be generated and billed."""


def final_verdicts(attempts: list[Attempt]) -> dict[int, Verdict]:
    """For each choice, the verdict on the answer that the client gets or is refused."""
    first, *stronger = attempts
    return first.verdicts | stronger[0].verdicts if stronger else first.verdicts


def refusal(verdicts: dict[int, Verdict]) -> ApiError | None:
    """The error that stands for the whole reply, if nothing is left of it and a rule asks for one."""
    if all(verdict.withheld and not verdict.keeps_calls for verdict in verdicts.values()):
        for verdict in verdicts.values():
            if verdict.rule and verdict.rule.reply == "error":
                error = ApiError(WITHHELD_STATUS, "content_filter", verdict.rule.message)
                error.extra["uncertainty"] = msgspec.to_builtins(verdict.public_note)
                error.headers["x-should-retry"] = "false"
                return error
    return None


def report_escalation(first: Attempt, second: Attempt) -> None:
    for index, verdict in first.verdicts.items():
        if better := second.verdicts.get(index):
            better.note.attempts = [_summary(first, verdict), _summary(second, better)]
            if better.note.action == "allow":
                better.note.action, better.note.rule = verdict.note.action, verdict.note.rule


def compose(attempts: list[Attempt], verdicts: dict[int, Verdict]) -> list[Event]:
    """The held events as they go out, with `verdicts` applied."""
    first = attempts[0]
    if len(attempts) == 1 or not attempts[1].verdicts:
        return _apply(first, verdicts, set())
    second = attempts[1]
    usage = add_usage(first.reading.usage, second.reading.usage)
    replaced = set(second.verdicts)
    theirs = _apply(second, second.verdicts, second.reading.drafts.keys() - replaced)
    if replaced == set(first.verdicts):
        return second.reading.graft(theirs, [], usage)
    own = _apply(first, {index: each for index, each in verdicts.items() if index not in replaced}, replaced)
    return first.reading.graft(own, theirs, usage)


def headers_for(note: Uncertainty) -> dict[str, str]:
    headers = {"x-uncertainty-action": note.action}
    if note.risk is not None:
        headers["x-uncertainty-risk"] = repr(note.risk)
    if "entropy" in note.scores:
        headers["x-uncertainty-entropy"] = repr(note.scores["entropy"])
    return headers


def add_usage(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return {name: add_usage(one.get(name), other.get(name)) for name in one | other}
    if type(one) in (int, float) and type(other) in (int, float):
        return one + other
    return one if other is None else other


def _apply(attempt: Attempt, verdicts: dict[int, Verdict], dropped: set[int]) -> list[Event]:
    reading, events = attempt.reading, attempt.relay.held
    notices = {index: verdict.notice for index, verdict in verdicts.items() if verdict.withheld}
    if notices or dropped:
        events = reading.withhold(events, notices | dict.fromkeys(dropped), attempt.relay.released_text(0))
    for index, verdict in verdicts.items():
        reading.annotate(index, verdict.public_note)
    return events


def _summary(attempt: Attempt, verdict: Verdict) -> Json:
    note = verdict.note
    outcome = {"risk": note.risk, "scores": note.scores, "action": note.action, "rule": note.rule}
    return {"id": note.id, "model": attempt.call.model, **outcome, "usage": attempt.reading.usage}
