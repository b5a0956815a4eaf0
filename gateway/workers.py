"""Several worker processes on one socket, and one probe process for them all."""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import structlog
from msgspec.structs import replace

from detectors.errors import InputError
from gateway.config import Config
from gateway.config_file import naming_file
from gateway.listening import url_of
from gateway.logs import configure_logging
from gateway.setup import Setup

log = structlog.get_logger()

_BAD_SETUP = 78
_PROBE_RETRY = 10
"""Seconds before another try at a reader that would not load."""
_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)


class Supervisor:
    """Holds the last good config, so that a process which dies is replaced even while the file is broken."""

    def __init__(self, load: Callable[[], Config], config_file: Path | None, sock: socket.socket) -> None:
        self._load, self._config_file, self._sock = load, config_file, sock
        self._probe_sock = socket.socket()
        self._probe_sock.bind(("127.0.0.1", 0))  # only a probe process makes it listen
        self._setup = self._read_setup()
        self._workers: list[BaseProcess] = []
        self._first_workers: list[BaseProcess] = []
        self._probe: BaseProcess | None = None
        self._probe_is_first, self._probe_due = False, 0.0
        self._signals: list[int] = []

    def run(self, count: int) -> None:
        for number in _SIGNALS:
            signal.signal(number, lambda number, _: self._signals.append(number))
        with tempfile.TemporaryDirectory(prefix="qualm-metrics-") as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # read when prometheus_client is first imported
            try:
                while all(number == signal.SIGHUP for number in self._signals):
                    self._tend(count)
                    wait([worker.sentinel for worker in self._workers], timeout=0.2)
            finally:
                self._stop()

    def _tend(self, count: int) -> None:
        from prometheus_client.multiprocess import mark_process_dead

        for worker in [worker for worker in self._workers if not worker.is_alive()]:
            self._workers.remove(worker)
            mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
            if worker.exitcode == _BAD_SETUP and worker in self._first_workers:
                raise InputError("a worker could not start; the reason is above")
            log.warning("a worker ended", pid=worker.pid, status=worker.exitcode)
            time.sleep(0.2)
        if signal.SIGHUP in self._signals:
            self._signals.remove(signal.SIGHUP)
            self._reload()
        self._tend_probe()
        while len(self._workers) < count:
            self._workers.append(multiprocessing.get_context("fork").Process(target=self._work))
            self._workers[-1].start()
        self._first_workers = self._first_workers or self._workers.copy()

    def _tend_probe(self) -> None:
        if self._probe and not self._probe.is_alive():
            if self._probe.exitcode == _BAD_SETUP:
                if self._probe_is_first:
                    raise InputError("the probe could not start; the reason is above")
                self._probe_due = time.monotonic() + _PROBE_RETRY
            log.warning("the probe process ended", pid=self._probe.pid, status=self._probe.exitcode)
            self._probe = None
        needed = self._setup.readers and self._setup.config.probe.url == url_of(self._probe_sock)
        if needed and not self._probe and time.monotonic() >= self._probe_due:
            # Not forked, since Apple's GPU libraries do not work after a fork.
            arguments = (self._setup.config, self._probe_sock, self._load)
            self._probe = multiprocessing.get_context("spawn").Process(target=_hold_readers, args=arguments)
            self._probe_is_first = not self._workers and not self._probe_due
            self._probe.start()
            self._probe_due = time.monotonic() + 1

    def _read_setup(self) -> Setup:
        config = self._load()
        probe = replace(config.probe, url=config.probe.url or url_of(self._probe_sock))
        with naming_file(self._config_file):
            return Setup(replace(config, probe=probe))

    def _reload(self) -> None:
        processes = [self._probe, *self._workers]
        try:
            self._setup = self._read_setup()
        except Exception:
            del processes[0]  # each worker meets the same fault, and logs and counts it
        for process in filter(None, processes):
            if process.pid:
                os.kill(process.pid, signal.SIGHUP)

    def _stop(self) -> None:
        self._sock.close()
        for worker in self._workers:
            worker.terminate()
        for worker in self._workers:
            worker.join()
        if self._probe:
            self._probe.terminate()
            self._probe.join()

    def _work(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        from gateway import server

        _run(lambda parent: server.serve(self._setup, self._sock, self._read_setup, parent))


def _hold_readers(config: Config, sock: socket.socket, reload: Callable[[], Config]) -> None:
    """The workers inherit the supervisor's end of the parent pipe, so if it is killed this lasts until they drain."""
    os.setsid()  # and it must outlast a Ctrl-C
    configure_logging()
    from gateway.probe.server import serve

    _run(lambda parent: serve(config, sock, reload, parent))


def _run(main: Callable[[int], Coroutine[Any, Any, None]]) -> None:
    from gateway import server

    parent = multiprocessing.parent_process()
    assert parent is not None
    try:
        server.run(main(parent.sentinel))
    except InputError as error:
        log.error("cannot start", problem=str(error))
        sys.exit(_BAD_SETUP)
