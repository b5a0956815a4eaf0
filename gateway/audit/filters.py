"""Which records somebody wants."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement

from detectors.errors import InputError
from gateway.audit.entry import clean
from gateway.audit.schema import SCORES, WORDS, records


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Every condition that is set must hold. Names match exactly."""

    since: float | None = None
    until: float | None = None
    """Epoch seconds; `since` is included and `until` is not."""
    model: str | None = None
    client: str | None = None
    action: str | None = None
    decision: str | None = None
    status: str | None = None
    outcome: str | None = None
    detector: str | None = None
    store_text: str | None = None
    """The setting under which the record was written."""
    kind: str | None = None
    score: str = "risk"
    above: float | None = None
    below: float | None = None
    """Both exclude the bound, as a rule's `above` does, and records that lack the score."""

    def __post_init__(self) -> None:
        if self.score not in SCORES:
            raise InputError(f"`score` must be one of {', '.join(SCORES)}")
        for name in ("since", "until", "above", "below"):
            if getattr(self, name) != getattr(self, name):
                raise InputError(f"`{name}` must be a number")

    @property
    def words(self) -> dict[str, str]:
        return {name: clean(word) for name in WORDS if (word := getattr(self, name)) is not None}

    @property
    def depends_on_score(self) -> bool:
        return any(each is not None for each in (self.above, self.below, self.action, self.decision))

    def conditions(self) -> list[ColumnElement[bool]]:
        found = [records.c[name] == word for name, word in self.words.items()]
        if self.since is not None:
            found.append(records.c.time >= self.since)
        if self.until is not None:
            found.append(records.c.time < self.until)
        if self.above is not None:
            found.append(records.c[self.score] > self.above)
        if self.below is not None:
            found.append(records.c[self.score] < self.below)
        return found
