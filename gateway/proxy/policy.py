"""Decides what happens to an answer, from its annotation and the rules that match its call. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import UNSET
from msgspec.structs import replace

from detectors.annotation import Uncertainty
from detectors.answer import Answer
from gateway.config import Rule
from gateway.proxy.apis.base import Notice


@dataclass(slots=True)
class Verdict:
    note: Uncertainty
    answer: Answer
    decision: str = "allow"
    """What the rules say. In shadow mode the note's `action` stays `allow`."""
    rule: Rule | None = None
    withheld: bool = False
    keeps_calls: bool = False

    def enforce(self, decision: str, rule: Rule | None) -> None:
        self.decision = self.note.action = decision
        self.rule, self.note.rule = rule, rule.name if rule else None
        self.withheld = decision in ("block", "escalate")

    @property
    def notice(self) -> Notice | None:
        return Notice(self.rule.message, self.keeps_calls) if self.withheld and self.rule else None

    @property
    def public_note(self) -> Uncertainty:
        """Offsets and field names describe the text, so a withheld answer's stay in the audit log."""
        return replace(self.note, spans=[], sentences=UNSET, fields=UNSET, tokens=UNSET) if self.withheld else self.note


@dataclass(slots=True)
class Subject:
    """What the rules look at in one choice."""

    text: Uncertainty | None
    """None when the choice holds nothing but tool calls."""
    calls: Uncertainty | None = None


def decide(rules: Sequence[Rule], subject: Subject, on_unscored: str) -> tuple[str, Rule | None]:
    """The action of the first rule that fires."""
    for rule in rules:
        for note in (subject.text, subject.calls if rule.tool_calls == "judge" else None):
            if note is None:
                continue
            value = _value(rule, note)
            if value is None and rule.withholds and on_unscored == "block":
                return "block", rule
            if value is not None and value > rule.above:
                return rule.action, rule
    return "allow", None


def _value(rule: Rule, note: Uncertainty) -> float | None:
    if rule.score != "risk":
        value = note.scores.get(rule.score)
    else:
        value = note.risks.get(rule.detector.partition("@")[0]) if rule.detector else note.risk
    return value if value == value else None  # NaN passes every threshold
