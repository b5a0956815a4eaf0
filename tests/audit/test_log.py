"""Writing: what is stored, on both databases."""

import asyncio
import json
import math
import stat
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from detectors.annotation import Field
from detectors.errors import InputError
from detectors.evidence import pack_evidence
from gateway.audit import entry, queries
from gateway.audit.config import AuditConfig
from gateway.audit.log import AuditLog
from gateway.audit.record import new_id
from gateway.audit.verify import verify
from tests.audit.samples import answer, append, connected, record, running

BOTH = ("text", "evidence")


def test_ids_sort_by_age_and_differ(monkeypatch):
    clock = iter(range(10**17, 10**19, 10**16))
    monkeypatch.setattr("time.time_ns", lambda: next(clock))
    ids = [new_id() for _ in range(500)]
    assert ids == sorted(ids)
    assert len({name[-24:] for name in ids}) == 500


async def test_a_record_can_be_read_as_soon_as_append_returns(config):
    sent = record(risk=0.25, usage={"total_tokens": 9}, sampling={"temperature": 0.7}, policy_version="abc")
    async with running(config) as log:
        await log.append([sent])
        with connected(config) as connection:
            stored = queries.find(connection, sent.id, attach=BOTH)
    expected = msgspec.to_builtins(replace(sent, answer=None, request_id=sent.id))
    del expected["answer"]
    assert expected.items() <= stored.record.items()
    assert (stored.text["response"], stored.text["messages"]) == (sent.answer.text, sent.answer.messages)
    assert stored.evidence == pack_evidence(sent.answer)


@pytest.mark.parametrize(("store_text", "kept"), [("none", []), ("withheld", ["block"]), ("all", ["allow", "block"])])
async def test_no_byte_of_text_is_stored_unless_the_config_says_so(sqlite, tmp_path, store_text, kept):
    records = []
    for action in ("allow", "block"):
        given = answer(f"ANSWER{action} here", question=f"QUESTION{action}")
        records.append(record(given, action=action, sampling={"stop": ["STOPWORD"], "user": "USERNAME"}))
        records[-1].uncertainty.fields = {f"/FIELD{action}": Field(0, 1, None, None, None)}
    await append(replace(sqlite, store_text=store_text), records)
    data = b"".join(path.read_bytes() for path in tmp_path.glob("audit.db*"))
    for word in ("ANSWER", "QUESTION", "FIELD"):
        assert [action for action in ("allow", "block") if f"{word}{action}".encode() in data] == kept
    assert b"STOPWORD" not in data and b"USERNAME" not in data
    with connected(sqlite) as connection:
        assert all(queries.find(connection, each.id, attach=BOTH).evidence for each in records)


async def test_odd_records_are_kept_and_spoil_no_others(config, monkeypatch):
    monkeypatch.setattr(entry, "LONGEST_PROMPT", 10_000)
    odd = "nul\0 half\ud83d emoji😀 \\ tab\t"
    deep = []
    for _ in range(5000):
        deep = [deep]
    nested, unknown_type = answer(), answer()
    nested.messages, unknown_type.messages = [{"content": deep}], [{"content": object()}]
    records = [
        record(answer(odd, question=odd), model=odd, client=odd, upstream_model=odd, response_id=odd, action="block"),
        record(model="m" * 100_000, sampling={"seed": 10**400, "top_p": math.inf, odd: odd, "reasoning_effort": odd}),
        record(risk=math.nan, usage={"total_tokens": 3, "junk": odd * 1000}),
        record(risk=-0.0, usage={odd: math.nan}),
        record(answer(question="long " * 10_000)),
        record(nested),
        record(unknown_type),
        record(risk=np.float32(0.5), action="flag"),
    ]
    async with running(config) as log:
        await asyncio.gather(*(log.append([each]) for each in records))
        assert await log.withheld_among([odd]) == {odd}
    with connected(config) as connection:
        found = [queries.find(connection, each.id, attach=BOTH) for each in records]
        assert verify(connection, config).problems == []
    assert found[0].text["response"] == found[0].text["messages"][0]["content"] == odd
    assert found[0].record["model"] == "nul? half? emoji😀 \\ tab\t"
    assert len(found[1].record["model"]) == entry.LONGEST_NAME
    assert found[2].record["usage"] == {"total_tokens": 3}
    assert (found[4].text["messages"], found[4].text["response"]) == (None, "Paris is the capital")
    assert {"risk": 0.5, "action": "flag"}.items() <= found[7].record["uncertainty"].items()
    for each in found:
        json.loads(entry.to_json(each.record), parse_constant=pytest.fail)


async def test_a_cancelled_caller_and_submit_are_still_written(config):
    cancelled, submitted = record(), record(outcome="disconnected")
    async with running(config) as log:
        task = asyncio.create_task(log.append([cancelled]))
        await asyncio.sleep(0)
        task.cancel()
        log.submit([submitted])
    assert (log.backlog, log.lost) == (0, 0)
    with connected(config) as connection:
        assert {each.record["id"] for each in queries.stream(connection)} == {cancelled.id, submitted.id}


async def test_an_id_given_twice_does_not_jam_the_log(config):
    first, second = record(), record()
    async with running(config) as log:
        await log.append([first])
        await log.append([first, second, second])
    with connected(config) as connection:
        assert verify(connection, config).records == 2


async def test_only_withheld_answers_are_remembered_as_such(config):
    blocked = record(response_id="resp_bad", item_id="msg_bad", action="block")
    await append(config, [blocked, record(response_id="resp_good", item_id="msg_good")])
    asked = ["resp_bad", "resp_good", "msg_good", *(f"msg_{number}" for number in range(6000)), "msg_bad"]
    async with running(config) as log:
        assert await log.withheld_among(asked) == {"resp_bad", "msg_bad"}


async def test_workers_that_start_at_once_share_one_new_log(config):
    await asyncio.gather(*(append(config, [record() for _ in range(40)]) for _ in range(6)))
    with connected(config) as connection:
        report = verify(connection, config)
    assert (report.ok, report.writers, report.records, report.open_writers) == (True, 6, 240, 0)


async def test_the_file_is_private(sqlite, tmp_path):
    async with running(sqlite) as log:
        await log.append([record()])
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("audit.db*")} == {0o600}


@pytest.mark.parametrize("url", ["qualm.db", "mysql://h/db", "sqlite://", "sqlite:///:memory:", "sqlite://qualm.db"])
def test_a_url_that_cannot_keep_a_log_is_refused(url):
    with pytest.raises(InputError, match=r"`audit\.url` must be"):
        AuditLog(AuditConfig(url=url))


async def test_a_store_that_cannot_be_opened_stops_the_start_and_keeps_its_password(postgres, tmp_path):
    url = f"postgresql://qualm:hunter2@127.0.0.1:{postgres.port}/absent"
    with pytest.raises(InputError, match="does not exist") as caught:
        await AuditLog(AuditConfig(url=url)).start()
    assert "hunter2" not in str(caught.value)
    other = Path(tmp_path, "notes.txt")
    other.write_text("not a database " * 100)
    with pytest.raises(InputError, match="not a database"):
        await AuditLog(AuditConfig(url=f"sqlite:///{other}")).start()
    assert other.read_text() == "not a database " * 100


@pytest.mark.parametrize(
    ("size", "expected"), [("1GB", 10**9), ("1.5 kib", 1536), ("20M", 2 * 10**7), (0, 0), ("7", 7)]
)
def test_sizes(size, expected):
    assert AuditConfig(max_evidence=size).max_evidence_bytes == expected


@pytest.mark.parametrize("size", ["lots", "-1", "1 PB", ""])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ValueError, match="max_evidence"):
        AuditConfig(max_evidence=size)
