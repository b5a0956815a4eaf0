"""A gateway's background chores: keeping the catalog fresh, evidence within its limit, and records within age."""

import threading
import time
from collections.abc import Iterator, Sequence

import structlog

from detectors.errors import InputError
from gateway.audit import catalog
from gateway.audit.chain import Chain, known_chains
from gateway.audit.config import AuditConfig
from gateway.audit.database import Database, StoreError
from gateway.audit.entry import Entry
from gateway.audit.retention import prune, trim_evidence

_ROUND_SECONDS = 15
_RECORDS_A_ROUND = 2048
_PRUNE_SECONDS = 600
_CHORE_SECONDS = 2
"""The longest that one chore runs before the others get their turn."""


class Housekeeper:
    def __init__(self, database: Database, chain: Chain, config: AuditConfig) -> None:
        self._database, self._chain, self._config = database, chain, config
        self._limit = config.max_evidence_bytes
        self._records = self._bytes = 0
        self._next_prune = 0.0
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="audit-housekeeping", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join(timeout)

    def notice(self, entries: Sequence[Entry]) -> None:
        """Brings the next round forward when much has been written."""
        self._records += len(entries)
        self._bytes += sum(len(entry.evidence) for entry in entries if entry.evidence)
        if self._records >= _RECORDS_A_ROUND or self._bytes > self._limit // 16:
            self._records = self._bytes = 0
            self._wake.set()

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopping
            self._wake.clear()
            try:
                self._round()
            except StoreError:
                pass  # the writer reports outages
            except Exception as error:
                reason = str(error) if isinstance(error, InputError) else type(error).__name__
                structlog.get_logger().error("audit_housekeeping_failed", reason=reason)
            if not self._stopping:
                time.sleep(0.05)
                self._wake.wait(_ROUND_SECONDS)

    def _round(self) -> None:
        with self._database.connect() as connection:
            catalog.refresh(connection)
            self._work(trim_evidence(connection, self._limit))
            days = self._config.retention_days
            if days and time.monotonic() >= self._next_prune:
                self._next_prune = time.monotonic() + min(_PRUNE_SECONDS, days * 86400 / 10)
                before = time.time() - days * 86400
                if not self._work(prune(connection, self._chain, before, "retention", known_chains(self._config))):
                    self._next_prune = 0.0

    def _work(self, steps: Iterator[int]) -> bool:
        """Whether the chore got finished."""
        deadline = time.monotonic() + (0.2 if self._stopping else _CHORE_SECONDS)
        for _ in steps:
            if time.monotonic() > deadline:
                self._wake.set()
                return False
        return True
