"""Several worker processes on one socket, and one probe process for them all."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import structlog
from msgspec.structs import replace

from detectors.errors import InputError
from gateway.config import Config
from gateway.setup import Setup

log = structlog.get_logger()

_BAD_SETUP = 78
_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)


class Supervisor:
    """Holds the last good config, so that a worker which dies is replaced even while the file is broken."""

    def __init__(self, load: Callable[[], Config], config_file: Path | None, sock: socket.socket) -> None:
        self._load, self._config_file, self._sock = load, config_file, sock
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self._probe_port = spare.getsockname()[1]
        self._setup = self._read_setup()
        self._workers: list[BaseProcess] = []
        self._probe: subprocess.Popen[bytes] | None = None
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
            if worker.exitcode == _BAD_SETUP and not self._workers:
                raise InputError("no worker could start; the reason is above")
            log.warning("a worker ended", pid=worker.pid, status=worker.exitcode)
            time.sleep(0.2)
        if signal.SIGHUP in self._signals:
            self._signals.remove(signal.SIGHUP)
            self._reload()
        if self._needs_probe and (self._probe is None or self._probe.poll() is not None):
            arguments = ["probe", "--child", "--config", str(self._config_file), "--port", str(self._probe_port)]
            # It ends when the pipe closes. Its own process session lets it outlast a Ctrl-C while workers drain.
            command = [sys.executable, "-m", "gateway", *arguments]
            self._probe = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        while len(self._workers) < count:
            self._workers.append(multiprocessing.get_context("fork").Process(target=self._work))
            self._workers[-1].start()

    @property
    def _needs_probe(self) -> bool:
        return bool(self._setup.readers) and self._setup.config.probe.url == self._probe_url

    @property
    def _probe_url(self) -> str:
        return f"http://127.0.0.1:{self._probe_port}"

    def _read_setup(self) -> Setup:
        config = self._load()
        return Setup(replace(config, probe=replace(config.probe, url=config.probe.url or self._probe_url)))

    def _reload(self) -> None:
        try:
            self._setup = self._read_setup()
        except InputError as error:
            log.error("kept the old config", problem=str(error))
            return
        for process in filter(None, [self._probe, *self._workers]):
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
            self._probe.wait()

    def _work(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        from gateway import server

        parent = multiprocessing.parent_process()
        assert parent is not None
        try:
            server.run(server.serve(self._setup, self._sock, self._read_setup, parent.sentinel))
        except InputError as error:
            log.error("cannot start", problem=str(error))
            sys.exit(_BAD_SETUP)
