"""The one boundary to SQLite and PostgreSQL: connections, locks, bulk inserts, the schema's version, and errors."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Select, Table, create_engine, event, inspect, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from detectors.errors import InputError
from gateway.audit import schema
from gateway.audit.config import AuditConfig

MIGRATIONS = Path(__file__).with_name("migrations")
_ADVISORY_LOCK = int.from_bytes(b"qualm")
_ROWS_A_STATEMENT = 32
_FLUSH_TRIES = 50


class StoreError(InputError):
    """The database is down, full or locked. The message holds no query and no values."""


class Database:
    def __init__(self, config: AuditConfig) -> None:
        url = _parse(config.url)
        self.path = Path(url.database or "").expanduser().resolve() if url.drivername == "sqlite" else None
        self.name = str(self.path or url.set(drivername="postgresql", query={}).render_as_string())
        timeout = config.commit_timeout
        self._engine = _sqlite(self.path, timeout) if self.path else _postgresql(url, timeout)

    def close(self) -> None:
        self._engine.dispose()

    def owns(self, path: Path) -> bool:
        """Whether this is one of a SQLite log's files."""
        return str(path.resolve()) in (f"{self.path}{ending}" for ending in ("", "-wal", "-shm"))

    def file_number(self) -> int | None:
        """Changes if a SQLite file is deleted or replaced, after which open connections would write to nowhere."""
        with suppress(OSError):
            return self.path.stat().st_ino if self.path else None
        return None

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Outside `transaction` and `locked`, each statement commits alone, so no reader holds the log back."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            reason = str(cause).partition("\n")[0]  # PostgreSQL's later lines quote values
            raise StoreError(f"the audit log at {self.name}: {reason}; check the database and `audit.url`") from None

    def open(self, *, create: bool) -> None:
        """Brings the schema up to date. Several processes may do so at once."""
        if self.path and create:
            self._create_file(self.path)
        elif self.path and not self.path.exists():
            raise InputError(f"there is no audit log at {self.path}; pass the gateway's config with --config")
        with self.connect() as connection:
            if not self.path:
                self._check_encoding(connection)
            found = _version(connection)
            if found is None and not create:
                raise InputError(f"there is no audit log in {self.name}; check `audit.url`")
            if found != schema.VERSION:
                with locked(connection):
                    self._migrate(connection)
            if create and not self.path:  # a standby, or a user without rights, fails here and not at the first answer
                connection.exec_driver_sql(f"INSERT INTO {schema.writers.name} SELECT 0, 0 WHERE false")

    def _check_encoding(self, connection: Connection) -> None:
        """One name that the database cannot spell would fail every commit from then on."""
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise InputError(f"the database at {self.name} has encoding {encoding}; create one with ENCODING 'UTF8'")

    def _create_file(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):  # closing an open database's file would drop this process's locks on it
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            raise StoreError(f"the audit log at {path}: {error.strerror}; set `audit.url` to a writable path") from None

    def _migrate(self, connection: Connection) -> None:
        found = _version(connection)
        if found is None:
            schema.metadata.create_all(connection)
            connection.execute(schema.version.insert().values(version_num=schema.VERSION))
        elif found > schema.VERSION:
            raise InputError(
                f"the audit log at {self.name} has schema {found}, newer than this Qualm's {schema.VERSION}; "
                "upgrade Qualm"
            )
        elif found < schema.VERSION:
            from alembic import command, config  # slow to import, and rarely needed

            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(settings, schema.VERSION)


@contextmanager
def transaction(connection: Connection, *, snapshot: bool = False) -> Iterator[None]:
    """A snapshot only reads, sees one state throughout, and blocks nobody."""
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        driver.execute("BEGIN" if snapshot else "BEGIN IMMEDIATE")
    else:
        driver.execute("BEGIN ISOLATION LEVEL REPEATABLE READ" if snapshot else "BEGIN")
    try:
        yield
        driver.commit()
    except BaseException:
        with suppress(connection.dialect.loaded_dbapi.Error):
            driver.rollback()
        raise


@contextmanager
def locked(connection: Connection) -> Iterator[None]:
    """A transaction that runs beside no other `locked` one, on any machine."""
    with transaction(connection):
        if connection.dialect.name == "postgresql":
            # The server takes the lock back from a holder that has frozen or vanished.
            patience = "set_config('idle_in_transaction_session_timeout', '30s', true)"
            connection.exec_driver_sql(f"SELECT {patience}, pg_advisory_xact_lock({_ADVISORY_LOCK})")
        yield


@contextmanager
def locked_politely(connection: Connection) -> Iterator[None]:
    """For one step of a long job. SQLite's writers poll for the lock, so they get it only if it then stays free."""
    with locked(connection):
        began = time.monotonic()
        yield
    time.sleep(time.monotonic() - began)


def flush_journal(connection: Connection) -> bool:
    """Empties SQLite's write-ahead log, which keeps copies of deleted text. False if a reader held on to it."""
    if connection.dialect.name != "sqlite":
        return True
    usual = connection.exec_driver_sql("PRAGMA busy_timeout").scalar()
    connection.exec_driver_sql("PRAGMA busy_timeout = 50")  # every commit waits while a checkpoint waits for readers
    try:
        for _ in range(_FLUSH_TRIES):
            is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            if not is_busy:
                return True
            time.sleep(0.15)
        return False
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {usual}")


def insert_rows(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Straight to the driver: SQLAlchemy would cost more than the insert, and `executemany` drops the GIL each row."""
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            values = f",(?{',?' * (len(some[0]) - 1)})" * len(some)
            driver.execute(f"INSERT INTO {table.name} VALUES {values[1:]}", [*chain.from_iterable(some)])
    elif rows:
        with driver.cursor() as cursor, cursor.copy(f"COPY {table.name} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


def read_blobs(connection: Connection, query: Select[Any]) -> Sequence[Sequence[Any]]:
    """For large values. PostgreSQL sends them as hex, several times slower, unless the driver asks for binary."""
    if connection.dialect.name == "sqlite":
        return connection.execute(query).all()
    driver: Any = connection.connection.driver_connection
    compiled = query.compile(connection, compile_kwargs={"render_postcompile": True})
    rows: list[Any] = driver.execute(str(compiled), compiled.params, binary=True).fetchall()
    return rows


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table(schema.version.name):
        return None
    found: str | None = connection.scalar(select(schema.version.c.version_num))
    return found


def _parse(text: str) -> URL:
    with suppress(ArgumentError, ValueError):
        url = make_url(text)
        # After a bare @ in a password, the rest of it would be taken for the host, and shown in errors.
        is_whole = not url.password or text.count("@") <= 1 + (url.username or "").count("@")
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg") and is_whole:
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:") and not (url.host or url.query):
            return url
    raise InputError(
        "`audit.url` must be sqlite:///relative.db, sqlite:////absolute.db or postgresql://user:password@host/database"
        " (in a password, write @ as %40)"
    )


def _sqlite(path: Path, timeout: float) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, isolation_level="AUTOCOMMIT", connect_args={"timeout": timeout})

    @event.listens_for(engine, "connect")
    def configure(driver: sqlite3.Connection, _: object) -> None:
        driver.execute("PRAGMA page_size = 8192")  # for a new file; measured as the cheapest for our rows
        deadline = time.monotonic() + timeout
        while True:
            try:
                driver.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # processes that switch a new file at once get no busy wait
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        driver.execute("PRAGMA synchronous = FULL")
        driver.execute("PRAGMA secure_delete = ON")  # or erased text would linger in free pages
        driver.execute(f"PRAGMA journal_size_limit = {64 << 20}")

    return engine


def _postgresql(url: URL, timeout: float) -> Engine:
    seconds = max(2, round(timeout))
    # Without these, a server that vanishes leaves a connection waiting for many minutes.
    settings = {
        "connect_timeout": seconds,
        "tcp_user_timeout": 2000 * seconds,
        "keepalives_idle": seconds,
        "keepalives_interval": seconds,
        "application_name": "qualm",
        "client_encoding": "utf8",
    }
    arguments: dict[str, Any] = {name: value for name, value in settings.items() if name not in url.query}
    arguments["prepare_threshold"] = None  # prepared statements break behind some connection poolers
    return create_engine(url, isolation_level="AUTOCOMMIT", pool_pre_ping=True, connect_args=arguments)
