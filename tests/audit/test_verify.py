"""Each way to tamper with the log, and what `verify` says of it."""

import json

import pytest
from msgspec.structs import replace
from sqlalchemy import select

from detectors.errors import InputError
from gateway.audit import schema
from gateway.audit.chain import START, Chain
from gateway.audit.heads import current_heads
from gateway.audit.labels import add_label
from gateway.audit.schema import events, evidence, records, segment_columns, texts
from gateway.audit.verify import verify
from tests.audit.samples import connected, record, write

FIRST = 1 << schema.SEQUENCE_BITS


@pytest.fixture
def ids(config):
    """Of writer 1's six records. Writer 2 has two more."""
    written = write(config, [record(risk=0.5) for _ in range(6)])
    write(config, [record(), record()])
    return written


@pytest.fixture
def connection(config, ids):
    with connected(config) as opened:
        yield opened


def at(table, sequence):
    return table.c.position == FIRST + sequence


def problem(connection, config, heads=None):
    (found,) = verify(connection, config, heads).problems
    return found


def test_a_change_to_any_column_names_the_record(config, ids, connection):
    original = connection.execute(select(records).where(at(records, 3))).one()
    for column in list(records.c)[1:]:
        forged = {bytes: b"x" * 32, str: "forged", float: 0.125}[column.type.python_type]
        connection.execute(records.update().where(at(records, 3)).values({column: forged}))
        found = problem(connection, config)
        assert (found.kind, found.writer, found.sequence) == ("changed", 1, 3), column.name
        assert found.id == ("forged" if column.name == "id" else ids[2])
        connection.execute(records.update().where(at(records, 3)).values(original._asdict()))
    assert verify(connection, config).ok


def test_changed_text_changed_evidence_and_vanished_text_are_named(config, ids, connection):
    for sequence, statement, words in [
        (5, texts.delete(), "lost its text"),
        (4, texts.update().values(data=b"{}"), "had its text changed"),
        (3, evidence.update().values(data=b"1"), "had its evidence changed"),
    ]:
        connection.execute(statement.where(at(statement.table, sequence)))
        found = problem(connection, config)
        assert found.id == ids[sequence - 1] and words in found.message


@pytest.mark.parametrize("sequence", [1, 3, 6])
def test_a_missing_record_is_named_by_its_place_and_neighbours(config, ids, connection, sequence):
    connection.execute(records.delete().where(at(records, sequence)))
    found = problem(connection, config)
    assert (found.kind, found.writer, found.sequence) == ("missing", 1, sequence)
    assert all(name in found.message for name in (*ids[: sequence - 1][-1:], *ids[sequence:][:1]))


def test_a_record_outside_every_chain_is_named(config, connection):
    copy = connection.execute(select(records).where(at(records, 1))).one()._asdict() | {"id": "unc_forged"}
    for position in (-1, 5, FIRST, FIRST + 7, 9 * FIRST + 1):
        connection.execute(records.insert().values(copy | {"position": position}))
        found = problem(connection, config)
        assert (found.kind, found.id) == ("added", "unc_forged")
        connection.execute(records.delete().where(records.c.position == position))


def test_only_saved_heads_show_that_the_last_writer_was_cut_off(config, connection):
    heads = current_heads(connection)
    assert verify(connection, config, heads).ok
    connection.execute(events.delete().where(events.c.sequence == 4))
    connection.execute(records.delete().where(records.c.position == 2 * FIRST + 2))
    for table in (schema.segments, segment_columns):
        connection.execute(table.delete().where(table.c.block == 2 * FIRST >> 12))
    connection.execute(schema.writers.update().where(schema.writers.c.origin == 2 * FIRST).values(cataloged=2 * FIRST))
    report = verify(connection, config)
    assert (report.ok, report.open_writers) == (True, 1)
    assert verify(connection, config, heads).problems[0].kind == "missing"
    found = problem(connection, config, replace(heads, events=None))
    assert (found.kind, found.writer, found.sequence) == ("missing", 2, 2)


def test_saved_heads_stay_good_as_the_log_grows_and_is_pruned(config, connection, audit, tmp_path):
    saved = tmp_path / "heads.json"
    saved.write_text(audit(config, "heads").stdout, encoding="utf-16")  # as PowerShell's > saves it
    audit(config, "prune", "--before", "0s")
    write(config, [record()])
    result = audit(config, "verify", "--heads", saved, "--json")
    assert (result.exit_code, json.loads(result.stdout)["pruned"]) == (0, 8)


def test_a_chain_hashed_again_fails_under_a_key(config, connection):
    connection.execute(records.update().where(at(records, 2)).values(action="flag"))
    previous = START
    for row in connection.execute(select(records).where(records.c.position < 2 * FIRST).order_by("position")).all():
        previous = Chain("a guess").link(previous, row.position, row[2:])
        connection.execute(records.update().where(records.c.position == row.position).values(hash=previous))
    assert problem(connection, config).kind == "changed"


def test_a_changed_or_missing_label_is_named(config, ids, connection):
    for name in ids[:2]:
        add_label(connection, Chain(config.chain_key), name, True, "ada")
    connection.execute(events.update().where(events.c.sequence == 6).values(author="eve"))
    assert problem(connection, config).message == "event 6 ('label') was changed"
    connection.execute(events.delete().where(events.c.sequence == 5))
    assert problem(connection, config).message == "event 5 is missing"


def test_a_catalog_that_hides_records_is_reported(config, connection):
    first = segment_columns.c.block == FIRST >> 12
    connection.execute(segment_columns.update().where(first, segment_columns.c.name == "risk").values(data=bytes(48)))
    assert problem(connection, config).kind == "catalog"


def test_a_catalog_that_is_garbled_or_counts_records_that_never_were_is_reported(config, connection):
    segments, block = schema.segments, FIRST >> 12
    real = connection.execute(select(segments).where(segments.c.block == block)).one()._asdict()
    connection.execute(segments.insert().values(real | {"block": block + 5}))
    assert problem(connection, config).kind == "catalog"
    connection.execute(segments.delete().where(segments.c.block == block + 5))
    connection.execute(segments.update().values(pruned=1))
    connection.execute(segment_columns.update().values(data=b"?"))
    assert problem(connection, config).kind == "catalog"


def test_text_that_came_back_after_its_erasure_is_named(config, ids, connection, audit):
    backup = connection.execute(select(texts).where(at(texts, 2))).one()
    audit(config, "erase", ids[1])
    connection.execute(texts.insert().values(backup._asdict()))
    assert problem(connection, config).id == ids[1]


def test_a_saved_head_shows_a_change_that_was_then_pruned(config, connection, audit):
    heads = current_heads(connection)
    heads.writers[1].hash = "0" * 64
    audit(config, "prune", "--before", "0s")
    assert "changed before it was pruned" in problem(connection, config, heads).message


def test_saved_heads_end_the_time_in_which_a_log_had_no_key(sqlite):
    keyed = replace(sqlite, chain_key="new")
    write(sqlite, [record()])
    (name,) = write(keyed, [record()])
    with connected(keyed) as connection:
        heads = current_heads(connection)
        assert verify(connection, keyed, heads, allow_unkeyed=True).ok
        add_label(connection, Chain(None), name, False, "a forger", by_admin=True)
        assert verify(connection, keyed, heads, allow_unkeyed=True).problems[0].kind == "unkeyed"


def test_keys(sqlite, audit):
    (name,) = write(sqlite, [record()])
    old = replace(sqlite, chain_key="old")
    write(old, [record()])
    new = replace(sqlite, chain_key="new", former_chain_keys=("old",))
    write(new, [record()])
    with connected(sqlite) as connection:
        assert problem(connection, new).kind == "unkeyed"
        assert verify(connection, new, allow_unkeyed=True).records == 3
        assert problem(connection, sqlite).kind == "unknown_key"
        assert verify(connection, old, allow_unkeyed=True).problems[0].kind == "unknown_key"
    with pytest.raises(InputError, match="a key that this config lacks"):
        audit(sqlite, "erase", name)


def test_the_command_fails_and_names_the_record(config, ids, connection, audit):
    assert audit(config, "verify").stdout.startswith("OK: 8 records")
    connection.execute(records.update().where(at(records, 2)).values(risk=0.0))
    result = audit(config, "verify")
    assert (result.exit_code, result.stdout) == (1, f"FAILED: {ids[1]} (record 2 of writer 1) was changed\n")


@pytest.mark.parametrize(
    ("content", "words"), [("", "not what"), ("[]", "not what"), ('{"version": 2}', "newer"), (None, "No such file")]
)
def test_a_bad_heads_file_is_refused(sqlite, audit, tmp_path, content, words):
    path = tmp_path / "heads.json"
    if content is not None:
        path.write_text(content)
    with pytest.raises(InputError, match=words):
        audit(sqlite, "verify", "--heads", path)
