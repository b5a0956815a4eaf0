"""A private PostgreSQL cluster, from the binaries that Debian's `postgresql` package installs."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg


def find_binaries():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return Path(found[-1]).parent if found[-1] else None


class Cluster:
    def __init__(self, binaries, folder, durable):
        self._binaries, self._folder, self._durable = binaries, folder, durable
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--username=qualm", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -c fsync={self._durable}"
        self._run("pg_ctl", "start", "--wait", "--log", f"{self._folder}/log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate", check=False)

    def new_database(self, encoding="UTF8"):
        name, server = f"log_{uuid.uuid4().hex}", f"postgresql://qualm@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
        return f"{server}/{name}"

    def _run(self, program, *arguments, check=True):
        command = [self._binaries / program, *arguments, "--pgdata", f"{self._folder}/data"]
        subprocess.run(command, user=self._user, cwd=self._folder, check=check, capture_output=True)


@contextmanager
def cluster(durable=False):
    with tempfile.TemporaryDirectory(prefix="qualm-pg-") as folder:
        server = Cluster(find_binaries(), folder, durable)
        server.start()
        try:
            yield server
        finally:
            server.crash()
