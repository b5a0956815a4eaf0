"""Turns a call's verdicts and failures into audit records and metrics."""

import time

from detectors.annotation import Uncertainty
from gateway import metrics
from gateway.audit.log import AuditLog
from gateway.audit.record import Record, new_id
from gateway.proxy.attempt import Attempt
from gateway.proxy.policy import Verdict
from gateway.setup import Setup


class Ledger:
    __slots__ = ("_api", "_audit", "_client", "_entered", "_setup", "_started", "_usage_entered", "attempts", "id")

    def __init__(self, audit: AuditLog, setup: Setup, client: str, api: str) -> None:
        self.id = new_id()
        """Names the record of what the client gets as choice 0. It may go out in a header before that exists."""
        self.attempts: list[Attempt] = []
        self._audit, self._setup, self._client, self._api = audit, setup, client, api
        self._started = time.perf_counter()
        self._entered: set[tuple[int, int]] = set()
        self._usage_entered: set[int] = set()

    def name(self, delivered: dict[int, Verdict]) -> None:
        """Gives each verdict the id of its record."""
        if 0 in delivered:
            delivered[0].note.id = self.id
        for attempt in self.attempts:
            for verdict in attempt.verdicts.values():
                verdict.note.id = verdict.note.id or new_id()

    async def commit(self, http_status: int) -> None:
        """Returns once every verdict so far is safely in the log."""
        records = [
            self._record(number, index, verdict, "answered", http_status)
            for number, attempt in enumerate(self.attempts, 1)
            for index, verdict in attempt.verdicts.items()
            if (number, index) not in self._entered
        ]
        if records:
            await self._audit.append(records)

    def close(self, outcome: str, http_status: int, reason: str) -> None:
        """Records the choices that did not come to a delivery."""
        records = []
        for number, attempt in enumerate(self.attempts, 1):
            for index in attempt.reading.drafts or (0,):
                if (number, index) in self._entered:
                    continue
                verdict = attempt.verdicts.get(index) or Verdict(Uncertainty(reason=reason), attempt.so_far(index))
                verdict.note.id = verdict.note.id or (self.id if (number, index) == (1, 0) else new_id())
                records.append(self._record(number, index, verdict, outcome, http_status))
        if not self.attempts:
            records.append(self._blank(Uncertainty(self.id, reason=reason), outcome, http_status))
            metrics.observe(records[0])
        self._audit.submit(records)

    def _blank(self, note: Uncertainty, outcome: str, http_status: int) -> Record:
        return Record(
            id=note.id or self.id,
            time=time.time(),
            request_id=self.id,
            client=self._client,
            api=self._api,
            model="",
            outcome=outcome,
            http_status=http_status,
            uncertainty=note,
            policy_version=self._setup.policy_version,
            shadow=not self._setup.enforcing,
        )

    def _record(self, number: int, index: int, verdict: Verdict, outcome: str, http_status: int) -> Record:
        self._entered.add((number, index))
        attempt, now = self.attempts[number - 1], time.perf_counter()
        call, reading = attempt.call, attempt.reading
        record = self._blank(verdict.note, outcome, http_status)
        record.choice, record.attempt, record.item_id = index, number, reading.item_id
        record.model, record.stream, record.sampling = call.model, call.stream, call.sampling
        record.upstream_model, record.response_id = (
            _text(reading.identity.get("model")),
            _text(reading.identity.get("id")),
        )
        record.decision, record.decision_rule = verdict.decision, verdict.rule.name if verdict.rule else None
        record.answer, record.length, record.withheld = verdict.answer, len(verdict.answer.text), verdict.withheld
        record.kind = "tool_calls" if verdict.answer.is_call else "text"
        is_delivered = outcome == "answered" and not verdict.withheld
        record.released = record.length if is_delivered else len(attempt.relay.released_text(index))
        # Text that was still held when a call broke off must not be reachable later by its id.
        record.withheld |= bool(attempt.plan.guards) and record.released < record.length
        if reading.usage and number not in self._usage_entered:
            self._usage_entered.add(number)
            record.usage = reading.usage
        record.upstream_seconds = (attempt.ended or now) - attempt.started
        record.overhead_seconds = (
            now - self._started - sum((each.ended or now) - each.started for each in self.attempts)
        )
        record.first_token_seconds = attempt.first_byte and attempt.first_byte - attempt.started
        metrics.observe(record)
        return record


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
