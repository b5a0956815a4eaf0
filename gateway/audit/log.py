"""The gateway's side of the log: gathers records into groups, commits them off the event loop, and tracks health."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Concatenate, ParamSpec, TypeVar

import structlog
from sqlalchemy import Connection

from gateway.audit.chain import Chain
from gateway.audit.config import AuditConfig
from gateway.audit.database import Database, StoreError
from gateway.audit.entry import Entry, clean, make_entry
from gateway.audit.gathering import Gathering
from gateway.audit.housekeeper import Housekeeper
from gateway.audit.queries import withheld_among
from gateway.audit.record import Record
from gateway.audit.writer import Writer
from gateway.errors import ApiError

BACKLOG_BYTES = 128 << 20
GROUP_RECORDS = 512
CHECK_SECONDS = 0.5

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(slots=True)
class _Call:
    """The records of one `append` or `submit`, which commit together."""

    deadline: float
    entries: Sequence[Entry]
    waiter: asyncio.Future[None] | None = None
    refused: bool = False


class AuditLog:
    def __init__(self, config: AuditConfig) -> None:
        self.config = config
        self.chain = Chain(config.chain_key)
        self.ready = False
        self.backlog = 0
        """Records that await their commit."""
        self.lost = 0
        self.gathering = Gathering()
        self._database = Database(config)
        self._writer = Writer(self._database, self.chain)
        self._calls: deque[_Call] = deque()
        self._bytes = 0
        self._undelivered: list[str] = []
        self._jobs: SimpleQueue[tuple[int, list[Entry], list[str]] | None] = SimpleQueue()
        self._busy = False
        self._last_commit = self._job_deadline = 0.0
        self._housekeeper = Housekeeper(self._database, self.chain, config)
        self._readers = ThreadPoolExecutor(4, "audit-read")
        self._thread = threading.Thread(target=self._write_forever, name="audit-write", daemon=True)

    async def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        if not self.config.enabled:
            self.ready = True
            return
        try:
            await self._loop.run_in_executor(self._readers, self._writer.write, ())
            self.ready = True
        except StoreError as error:
            if self.config.on_failure == "refuse":
                raise
            structlog.get_logger().error("audit_unavailable", reason=str(error))
        self._thread.start()
        self._housekeeper.start()
        self._watch = self._loop.call_later(CHECK_SECONDS, self._check)

    async def close(self) -> None:
        """Commits what is left, within the deadline."""
        if self._thread.is_alive():
            deadline = self._loop.time() + self.config.commit_timeout
            while (self._calls or self._undelivered) and self._loop.time() < deadline:
                await asyncio.sleep(0.005)
            self._watch.cancel()
            self._jobs.put(None)
            await asyncio.to_thread(self._thread.join, max(deadline - self._loop.time(), 0.5))
            await asyncio.to_thread(self._housekeeper.stop, max(deadline - self._loop.time(), 0.5))
        self.ready = False
        self._release_waiters()
        self.lost, self.backlog = self.lost + self.backlog, 0
        if self.lost:  # no scrape will see the last count
            structlog.get_logger().error("audit_records_lost", total=self.lost)
        self._readers.shutdown(wait=False, cancel_futures=True)
        self._database.close()

    def admit(self) -> None:
        if not self.ready and self.config.on_failure == "refuse":
            raise _unavailable()

    async def append(self, records: Sequence[Record]) -> None:
        """Returns once the records are committed. They are written even if the caller is cancelled or gets an error."""
        if not records or not self.config.enabled:
            return
        call = self._enqueue(records)
        if call and self.ready:
            call.waiter = self._loop.create_future()
            await call.waiter
        elif self.config.on_failure == "refuse":
            if call:
                call.refused = True
            raise _unavailable()

    def submit(self, records: Sequence[Record]) -> None:
        """As `append`, without waiting."""
        if records and self.config.enabled:
            self._enqueue(records)

    async def withheld_among(self, ids: Sequence[str]) -> set[str]:
        """Which of these upstream ids, of responses or of items, name an answer that was withheld."""
        if not ids or not self.config.enabled:
            return set()
        found = {name for call in self._calls for entry in call.entries for name in entry.withheld_ids}
        found |= await self.run(withheld_among, ids)
        return {name for name in ids if clean(name) in found}

    async def run(self, job: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls `job` with a connection, off the event loop. A store that fails or stalls gives a 503."""
        if not self.config.enabled:
            raise ApiError(404, "audit_disabled", "This gateway keeps no records, since `audit.enabled` is false.")

        def connected() -> T:
            with self._database.connect() as connection:
                return job(connection, *args, **kwargs)

        try:
            async with asyncio.timeout(2 * self.config.commit_timeout):
                return await self._loop.run_in_executor(self._readers, connected)
        except (StoreError, TimeoutError):
            raise _unavailable() from None

    def _enqueue(self, records: Sequence[Record]) -> _Call | None:
        if self._bytes > BACKLOG_BYTES:
            self._lose(len(records))
            return None
        entries = [make_entry(record, self.config.store_text) for record in records]
        call = _Call(self._loop.time() + self.config.commit_timeout, entries)
        self._calls.append(call)
        self.backlog += len(entries)
        self._bytes += sum(entry.size for entry in entries)
        if self.ready and not self._busy:
            self._busy, self._job_deadline = True, call.deadline
            self._loop.call_soon(self._dispatch)  # after the rest of this call's group
        return call

    def _dispatch(self) -> None:
        count, entries = 0, list[Entry]()
        for call in self._calls:
            count += 1
            entries += call.entries
            if len(entries) >= GROUP_RECORDS:
                break
        self._busy, self._job_deadline = True, self._loop.time() + self.config.commit_timeout
        self._jobs.put((count, entries, self._undelivered[:GROUP_RECORDS]))

    def _write_forever(self) -> None:
        while job := self._jobs.get():
            count, entries, undelivered = job
            failure = None
            try:
                self._writer.write(entries, undelivered)
                self._housekeeper.notice(entries)
            except Exception as error:
                failure = str(error) if isinstance(error, StoreError) else type(error).__name__
            with suppress(RuntimeError):  # the loop closed while the store stalled
                self._loop.call_soon_threadsafe(self._finish, count, len(undelivered), failure)
        with suppress(StoreError):
            self._writer.close()

    def _finish(self, count: int, undelivered: int, failure: str | None) -> None:
        self._busy = False
        if self._watch.cancelled():
            return
        if failure:
            self._fail(failure)
            return
        if not self.ready:
            structlog.get_logger().info("audit_recovered", backlog=self.backlog)
        self.ready, self._last_commit = True, self._loop.time()
        self.gathering.expected = len(self._calls) + len(self.gathering.waiting)
        del self._undelivered[:undelivered]
        for _ in range(count):
            call = self._calls.popleft()
            self.backlog -= len(call.entries)
            self._bytes -= sum(entry.size for entry in call.entries)
            if call.refused:
                self._undelivered += [entry.id for entry in call.entries]
            elif call.waiter and not call.waiter.done():
                call.waiter.set_result(None)
        if self._calls or self._undelivered:
            self._dispatch()

    def _check(self) -> None:
        """Enforces the deadline, retries after a failure, and notices an outage while there is no traffic."""
        self._watch = self._loop.call_later(min(CHECK_SECONDS, self.config.commit_timeout), self._check)
        now = self._loop.time()
        if not self._busy:
            if not self.ready or now - self._last_commit > CHECK_SECONDS:
                self._dispatch()
        elif self._job_deadline < now or any(call.waiter and call.deadline < now for call in self._calls):
            self._fail(f"no commit within {self.config.commit_timeout:g} s")

    def _fail(self, reason: str) -> None:
        if self.ready:
            structlog.get_logger().error("audit_unavailable", reason=reason)
        self.ready = False
        self._release_waiters()

    def _release_waiters(self) -> None:
        for call in self._calls:
            waiter, call.waiter = call.waiter, None
            if not waiter or waiter.done():
                continue
            if self.config.on_failure == "serve":
                waiter.set_result(None)
            else:
                call.refused = True
                waiter.set_exception(_unavailable())

    def _lose(self, count: int) -> None:
        if (self.lost + count).bit_length() > self.lost.bit_length():  # ever more rarely, so as not to flood the logs
            structlog.get_logger().error("audit_records_lost", total=self.lost + count)
        self.lost += count


def _unavailable() -> ApiError:
    error = ApiError(503, "audit_unavailable", "The gateway cannot reach its audit log. Try again shortly.")
    error.headers["retry-after"] = "1"
    return error
