"""Pruning, trimming and erasing."""

import json
import time

import pytest
from msgspec.structs import replace
from sqlalchemy import func, select

from detectors.errors import InputError
from detectors.evidence import pack_evidence
from gateway.audit import database, queries, retention
from gateway.audit.chain import Chain, known_chains
from gateway.audit.filters import Filter
from gateway.audit.labels import add_label
from gateway.audit.schema import evidence, records, segment_columns, texts
from gateway.audit.verify import verify
from tests.audit.samples import answer, connected, record, running, write
from tests.support.gateway import eventually

SIZE = len(pack_evidence(answer()))


def listed(connection):
    return {each.record["id"] for each in queries.page(connection, Filter(), 10_000).records}


def with_evidence(connection):
    return {each.record["id"] for each in queries.stream(connection, attach=("evidence",)) if each.evidence}


def test_the_log_is_verifiable_after_every_step_of_pruning(config, monkeypatch):
    monkeypatch.setattr(retention, "_RECORDS_A_STEP", 7)
    ids = [write(config, [record(time=1000.0 + second) for second in range(count)]) for count in (30, 10)]
    with connected(config) as connection:
        left = 40
        for removed in retention.prune(connection, Chain(config.chain_key), 1020, "ada", known_chains(config)):
            left -= removed
            report = verify(connection, config)
            assert (report.problems, report.records, len(listed(connection))) == ([], left, left)
        assert listed(connection) == set(ids[0][20:])
        assert [connection.scalar(select(func.count()).select_from(table)) for table in (evidence, texts)] == [10, 10]


def test_pruning_crosses_segments_and_leaves_nothing_behind(sqlite, audit):
    same = answer()
    write(sqlite, [record(same, time=1e9 + second) for second in range(4200)])
    assert audit(sqlite, "prune", "--before", 10**9 + 4100, "--dry-run").stdout == "Would remove 4,100 records.\n"
    for before, removed in ((4100, 4100), (4100, 0), (5000, 100)):
        assert json.loads(audit(sqlite, "prune", "--before", 10**9 + before, "--json").stdout)["records"] == removed
        assert audit(sqlite, "verify").exit_code == 0
    with connected(sqlite) as connection:
        assert connection.scalar(select(func.count()).select_from(segment_columns)) == 0


def test_without_an_age_nothing_is_pruned(sqlite, audit):
    write(sqlite, [record(time=0.0)])
    assert audit(sqlite, "prune").stdout.startswith("Removed 0 records")
    assert audit(replace(sqlite, retention_days=30), "prune").stdout.startswith("Removed 1 records")


def test_pruning_does_not_vouch_for_a_backdated_record(config, audit):
    _, target, kept = write(config, [record(time=1.0), record(), record()])
    with connected(config) as connection:
        connection.execute(records.update().where(records.c.id == target).values(time=2.0))
        with pytest.raises(InputError, match="record 2 of writer 1"):
            audit(config, "prune", "--before", "1d")
        assert target in listed(connection)
        audit(config, "prune", "--before", "1d", "--force")
        assert listed(connection) == {kept}


async def test_a_running_gateway_prunes_and_trims_by_itself(config):
    old, young = record(time=time.time() - 3 * 86400), [record() for _ in range(5)]
    async with running(config) as log:
        await log.append([old])
    async with running(replace(config, retention_days=2, max_evidence=2 * SIZE)) as log:
        for each in young:
            await log.append([each])
        with connected(config) as connection:
            await eventually(lambda: with_evidence(connection) == {young[3].id, young[4].id})
            await eventually(lambda: listed(connection) == {each.id for each in young})
            assert verify(connection, config).problems == []


def test_the_oldest_unlabelled_evidence_goes_first_across_writers(config, audit):
    made = [record(time=1000.0 + second) for second in range(12)]
    write(config, made[::2])
    write(config, made[1::2])
    ids = [each.id for each in made]
    with connected(config) as connection:
        add_label(connection, Chain(config.chain_key), ids[1], True, "ada")
        audit(replace(config, max_evidence=5 * SIZE), "prune")
        assert with_evidence(connection) == {ids[1], *ids[8:]}
        audit(replace(config, max_evidence=0), "prune")
        assert with_evidence(connection) == {ids[1]}
        assert listed(connection) == set(ids)
        assert verify(connection, config).problems == []


def test_an_erasure_is_signed_and_leaves_the_log_verifiable(config, audit):
    erased, kept = write(config, [record(answer("Erase me")), record(answer("Keep me"))])
    assert json.loads(audit(config, "erase", erased, "--author", "ada", "--json").stdout)["erased"] is True
    assert json.loads(audit(config, "erase", erased, "--json").stdout)["erased"] is False
    shown = json.loads(audit(config, "show", erased, "--json").stdout)
    assert [(event["kind"], event["author"]) for event in shown["history"]] == [("erase", "ada")]
    assert not shown["text_stored"] and "response" not in shown and "messages" not in shown
    assert "Keep me" in audit(config, "show", kept).stdout
    assert "1 texts erased" in audit(config, "verify").stdout


async def test_erased_text_is_gone_from_the_files_of_a_running_gateway(sqlite, audit, tmp_path):
    target = record(answer("PRIVATE " * 2000, question="PRIVATE"))
    async with running(sqlite) as log:
        for each in (record(), target, *(record() for _ in range(50))):
            await log.append([each])
        audit(sqlite, "erase", target.id)
        assert not any(b"PRIVATE" in path.read_bytes() for path in tmp_path.glob("audit.db*"))


def test_an_erasure_names_the_other_records_that_hold_the_prompt(config, audit):
    first = record()
    second = record(request_id=first.id, choice=1)
    write(config, [second, first, record()])
    assert audit(config, "erase", second.id).stdout.endswith(f"still hold its prompt: {first.id}\n")
    assert json.loads(audit(config, "erase", first.id, "--json").stdout)["others_with_text"] == []


async def test_an_erasure_says_when_a_reader_keeps_the_text_in_the_files(sqlite, audit, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_FLUSH_TRIES", 2)
    target = record(answer("PRIVATE"))
    async with running(sqlite) as log:
        await log.append([target])
        with connected(sqlite) as backup, database.transaction(backup, snapshot=True):
            backup.execute(select(records)).all()
            with pytest.raises(InputError, match="keep a copy"):
                audit(sqlite, "erase", target.id)
        audit(sqlite, "erase", target.id)
        assert not any(b"PRIVATE" in path.read_bytes() for path in tmp_path.glob("audit.db*"))
