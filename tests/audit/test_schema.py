"""The schema's version, and logs that earlier code wrote."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, select

from detectors.errors import InputError
from detectors.evidence import evidence_to_json
from gateway.audit import database, queries, schema
from gateway.audit.config import AuditConfig
from gateway.audit.filters import Filter
from gateway.audit.verify import verify
from tests.audit.samples import connected, record, write

NEXT_REVISION = """
import sqlalchemy
from alembic import op

revision, down_revision = "9999", "{current}"

def upgrade():
    op.create_table("qualm_next", sqlalchemy.Column("number", sqlalchemy.Integer))
    {then}
"""


@pytest.mark.parametrize("dump", sorted(Path(__file__).parent.glob("logs/*.sql")), ids=lambda path: path.stem)
def test_a_log_of_each_version_migrates_to_todays_tables_and_verifies(dump, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript(dump.read_text("utf-8"))
    config = AuditConfig(url=f"sqlite:///{tmp_path}/old.db", chain_key="fixture")
    write(config, [record(model="new")])
    with connected(config) as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "none"})
        assert compare_metadata(context, schema.metadata) == []
        report = verify(connection, config)
        (found,) = queries.page(connection, Filter(action="block"), attach=("text", "evidence")).records
    assert (report.problems, report.records, report.pruned, report.erased) == ([], 3, 1, 1)
    assert (found.text["response"], found.record["label"]["hallucinated"]) == ("Lyon, naturellement", True)
    assert len(evidence_to_json(found.evidence)["logprobs"]) == 2


def test_the_version_is_the_last_revision():
    assert ScriptDirectory(database.MIGRATIONS).get_heads() == [schema.VERSION]


def test_a_migration_runs_whole_or_not_at_all_and_older_code_then_refuses(config, tmp_path, monkeypatch):
    write(config, [record()])
    current, folder = schema.VERSION, shutil.copytree(database.MIGRATIONS, tmp_path / "migrations")
    with monkeypatch.context() as newer, connected(config) as connection:
        newer.setattr(database, "MIGRATIONS", folder)
        newer.setattr(schema, "VERSION", "9999")
        (folder / "versions/next.py").write_text(NEXT_REVISION.format(current=current, then="1 / 0"))
        with pytest.raises(ZeroDivisionError):
            write(config, [])
        assert not inspect(connection).has_table("qualm_next")
        (folder / "versions/next.py").write_text(NEXT_REVISION.format(current=current, then=""))
        write(config, [record()])
        assert inspect(connection).has_table("qualm_next")
        assert connection.scalar(select(schema.version)) == "9999"
    with pytest.raises(InputError, match=r"schema 9999, newer than .* upgrade Qualm"):
        write(config, [])


def test_a_first_start_on_sqlite_loads_neither_alembic_nor_psycopg(sqlite):
    script = (
        "import sys; from tests.audit.samples import *; from gateway.audit.config import AuditConfig;"
        f"write(AuditConfig(url={sqlite.url!r}), [record()]); print({{'alembic', 'psycopg'}} & sys.modules.keys())"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True)
    assert result.stdout.strip() == b"set()", result.stderr


def test_a_database_that_cannot_spell_every_name_is_refused(postgres):
    with pytest.raises(InputError, match="encoding LATIN1"):
        write(AuditConfig(url=postgres.new_database("LATIN1")), [])
    config = AuditConfig(url=postgres.new_database("SQL_ASCII"))
    write(config, [record(model="日本")])
    with connected(config) as connection:
        assert (verify(connection, config).ok, len(queries.page(connection, Filter(model="日本")).records)) == (True, 1)


@pytest.mark.parametrize("password", ["SECRET@SECRET", "SECRET@SECRET/SECRET", "SECRET@SECRET?SECRET"])
def test_a_password_with_a_bare_at_sign_is_refused_and_not_shown(password):
    with pytest.raises(InputError, match="%40") as refusal:
        database.Database(AuditConfig(url=f"postgresql://qualm:{password}@127.0.0.1/qualm"))
    assert "SECRET" not in str(refusal.value)


def test_a_read_only_database_can_be_checked_but_stops_a_gateways_start(postgres, audit):
    url = postgres.new_database()
    write(AuditConfig(url=url), [record()])
    standby = AuditConfig(url=f"{url}?options=-c default_transaction_read_only%3Don")
    assert audit(standby, "verify").stdout.startswith("OK: 1 records")
    with pytest.raises(InputError, match="read-only"):
        write(standby, [])
