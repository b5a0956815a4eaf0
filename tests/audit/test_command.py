"""`qualm audit list`, `show` and `export`."""

import csv
import gzip
import io
import json
import os
import time

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from detectors.errors import InputError
from gateway.audit import export, labels
from gateway.audit.chain import Chain
from gateway.audit.moments import parse_moment
from gateway.audit.record import Record, new_id
from gateway.cli.main import build_app
from tests.audit.samples import answer, connected, record, write

MARCH = 1772323200.0


@pytest.fixture
def ids(sqlite):
    return write(
        sqlite,
        [
            record(time=MARCH, risk=0.2),
            record(answer(doubt=0.6), time=MARCH + 86400, model="large", action="block", risk=0.9),
            record(client="web", outcome="disconnected", decision="block", shadow=True),
        ],
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {0, 1, 2}),
        ("--since 2026-03-02 --until 2026-03-02T01:30+01:00", {1}),
        ("--until 2026-03-02", {0}),
        ("--since 1h", {2}),
        ("--model large", {1}),
        ("--client web", {2}),
        ("--action block", {1}),
        ("--decision block", {1, 2}),
        ("--outcome disconnected", {2}),
        ("--status unscored", set()),
        ("--above 0.2", {1}),
        ("--score entropy --below 1", {0, 2}),
    ],
)
def test_list_and_export_filter_alike(sqlite, audit, ids, options, expected):
    listed = json.loads(audit(sqlite, "list", "--json", *options.split()).stdout)["records"]
    exported = map(json.loads, audit(sqlite, "export", *options.split()).stdout.splitlines())
    assert [each["id"] for each in listed] == [ids[index] for index in sorted(expected, reverse=True)]
    assert {each["id"] for each in exported} == {ids[index] for index in expected}


def test_the_table_says_how_to_go_on(sqlite, audit, ids):
    first = audit(sqlite, "list", "--limit", 2)
    assert [line.split()[0] for line in first.stdout.splitlines()] == ["id", ids[2], ids[1]]
    assert "would block" in first.stdout
    rest = audit(sqlite, "list", "--cursor", first.stderr.split()[-1]).stdout.splitlines()[1].split()
    assert rest[:7] == [ids[0], "2026-03-01T00:00:00.000Z", "bot", "small", "answered", "allow", "0.200"]


def test_a_clients_text_cannot_steer_the_terminal(sqlite, audit):
    hostile = "\x1b[2J\r\nFAKE \ud83d\x9b"
    (name,) = write(sqlite, [record(answer(hostile, question=hostile), model=hostile)])
    for output in (audit(sqlite, "list").stdout, audit(sqlite, "show", name).stdout):
        assert "FAKE" in output
        assert not any(part in output for part in ("\x1b", "\r", "\x9b", "\nFAKE"))
    assert json.loads(audit(sqlite, "export").stdout)["response"] == hostile


def test_csv_stays_text_in_a_spreadsheet(sqlite, audit):
    formulas = ["=1+1", "+1", "-2+3", "@SUM(A1)", "\tx", "\rx", "  =1", "＝1"]
    plain = ['a;b,"c"\nd - e, -1', "日本語 😀"]
    write(sqlite, [record(answer(text), model=text, time=float(n)) for n, text in enumerate(formulas + plain)])
    data = audit(sqlite, "export", "--format", "csv").stdout_bytes
    rows = sorted(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")), key=lambda row: row["time"])
    assert data.startswith(b"\xef\xbb\xbfid,")
    for column in ("model", "response"):
        assert [row[column] for row in rows] == [f"'{text}" for text in formulas] + plain
    assert float(rows[0]["entropy"]) == pytest.approx(answer().logprobs.scores()["entropy"])


@pytest.mark.parametrize("delimiter", ",;\t")
def test_csv_stays_text_whatever_the_spreadsheet_splits_at(sqlite, audit, delimiter):
    texts = ["a;=1+1;", 'a;"=1+1";', "a\t@b", "\t=1", "\r=1", "a\n=1+1", "a\r\n  -1+1", "a; +1", 'a",=1+1']
    write(sqlite, [record(answer(text, question=text), model=text) for text in texts])
    data = audit(sqlite, "export", "--format", "csv").stdout_bytes.decode("utf-8-sig")
    cells = [cell for row in csv.reader(io.StringIO(data, newline=""), delimiter=delimiter) for cell in row]
    assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))] == []


def test_an_export_is_private_and_replaces_only_a_plain_file(sqlite, audit, ids, tmp_path):
    out, pipe = tmp_path / "rows.jsonl.gz", tmp_path / "pipe"
    audit(sqlite, "export", "--out", out)
    assert (out.stat().st_mode & 0o777, len(gzip.decompress(out.read_bytes()).splitlines())) == (0o600, 3)
    os.mkfifo(pipe)
    with pytest.raises(InputError, match="not a regular file"):
        audit(sqlite, "export", "--out", pipe)
    for name in ("audit.db", "audit.db-wal"):
        with pytest.raises(InputError, match="the audit log itself"):
            audit(sqlite, "export", "--out", tmp_path / name)


def test_an_export_that_fails_leaves_the_earlier_one(sqlite, audit, ids, tmp_path, monkeypatch):
    out = tmp_path / "out" / "rows.csv"
    audit(sqlite, "export", "--out", out)
    earlier = out.read_text("utf-8-sig")
    monkeypatch.setattr(export, "to_row", lambda stored: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        audit(sqlite, "export", "--out", out)
    assert (out.read_text("utf-8-sig"), list(out.parent.iterdir())) == (earlier, [out])
    assert earlier.startswith("id,time")


def test_mistakes_are_named(sqlite, audit, tmp_path):
    with pytest.raises(InputError, match="no audit log"):
        audit(sqlite, "list")
    assert not (tmp_path / "audit.db").exists()
    write(sqlite, [record()])
    with pytest.raises(InputError, match="no record 'unc_1'"):
        audit(sqlite, "show", "unc_1")
    for text in ("yesterday", "30", "03/01/2026", "-1d", "6M", ""):
        with pytest.raises(InputError, match="is no time"):
            audit(sqlite, "prune", f"--before={text}")
    with pytest.raises(InputError, match="minutes or months"):
        audit(sqlite, "prune", "--before=6m")


def test_times():
    assert parse_moment("2026-03-01") == parse_moment("2026-03-01 01:00+01:00") == parse_moment("1772323200") == MARCH
    assert parse_moment("1.5D") == pytest.approx(time.time() - 36 * 3600, abs=5)


def test_threshold_reads_plain_exports_and_certifies_from_the_random_sample(sqlite, audit, tmp_path):
    config, rows = replace(sqlite, store_text="none"), tmp_path / "rows.jsonl"
    failed = Record(id=new_id(), time=1.0, client="bot", api="chat", model="", outcome="refused")
    write(config, [failed, *(record(answer(doubt=number / 200)) for number in range(1, 81))])

    def threshold(*arguments):
        result = CliRunner().invoke(build_app(), ["threshold", str(rows), "--score", "entropy", "--json", *arguments])
        assert result.exit_code == 0, result.exception
        return json.loads(result.stdout)

    audit(config, "export", "--out", rows)
    report = threshold("--block-share", "0.25")
    assert (report["certified"], report["answers"], report["served"]) == (False, 80, 60)
    with connected(config) as connection:
        while drawn := labels.draw(connection, Chain(None), "small", "ada", with_text=False):
            wrong = drawn.record["uncertainty"]["scores"]["entropy"] > 1.6
            labels.add_label(connection, Chain(None), drawn.record["id"], wrong, "ada", by_admin=True)
    audit(config, "export", "--sampled", "--out", rows)
    assert threshold("--max-error", "0.3")["certified"]
