"""Records of real calls, looked up and labelled over HTTP, and the way back into a detector."""

import json
import math
import random

import pytest
from typer.testing import CliRunner

from gateway.audit.config import AuditConfig
from gateway.cli.main import build_app
from tests.support.gateway import exported
from tests.support.replies import sure, unsure

AUTH = {"client_keys": {"bot": "bot-key", "other": "other-key"}, "admin_keys": {"ada": "admin-key"}}
BLOCK = {"rules": [{"name": "unsure", "score": "entropy", "above": 1.2, "action": "block"}]}
BOT, OTHER, ADMIN = ({"Authorization": f"Bearer {name}-key"} for name in ("bot", "other", "admin"))


def feedback(gateway, name, headers=None, **options):
    options = options or {"json": {"hallucinated": True}}
    return gateway.request("POST", f"/v1/uncertainty/{name}/feedback", headers=headers, **options)


async def test_only_the_owner_or_an_admin_sees_and_labels_a_record(start, upstream, url):
    gateway = await start(auth=AUTH, audit={"url": url})
    upstream.say(unsure("Perhaps Lyon"))
    note = (await gateway.ask(headers=BOT)).note
    path = f"/v1/uncertainty/{note['id']}"
    assert (await gateway.request("GET", path, headers=BOT)).json == note | {"hallucinated": None}
    for headers, status in ((None, 401), (OTHER, 404), (BOT, 200), (ADMIN, 200)):
        assert (await gateway.request("GET", path, headers=headers)).status == status
        assert (await feedback(gateway, note["id"], headers)).status == status
    assert (await gateway.request("GET", path, headers=BOT)).json["hallucinated"] is True
    assert (await feedback(gateway, "unc_%00%F0", ADMIN)).status == 404


async def test_without_client_keys_a_record_belongs_to_the_key_that_asked(gateway, tmp_path):
    name = (await gateway.ask(headers=BOT)).note["id"]
    assert [(await feedback(gateway, name, headers)).status for headers in (None, OTHER, BOT)] == [404, 404, 200]
    assert not any(b"bot-key" in path.read_bytes() for path in tmp_path.glob("audit.db*"))


async def test_bad_feedback_is_a_400(gateway):
    name = (await gateway.ask()).note["id"]
    for body in (b"", b"[]", b"{}", b'{"hallucinated": "yes"}', b'{"hallucinated": null}', b"\xff", b'{"a":' * 10**5):
        reply = await feedback(gateway, name, data=body)
        assert (reply.status, reply.json["error"]["param"]) == (400, "hallucinated")


@pytest.mark.parametrize("stream", [False, True])
async def test_the_look_up_gives_a_client_nothing_of_a_withheld_answer(start, upstream, stream):
    gateway = await start(auth=AUTH, policy=BLOCK, audit={"store_text": "all"})
    upstream.say(unsure('{"SECRET": "HIDDEN"}'))
    note = (await gateway.ask(stream=stream, headers=BOT | {"x-uncertainty-detail": "tokens"})).note
    own = await gateway.request("GET", f"/v1/uncertainty/{note['id']}", headers=BOT)
    assert own.json == note | {"hallucinated": None}
    assert own.json["action"] == "block" and b"SECRET" not in own.raw and b"HIDDEN" not in own.raw
    assert "/SECRET" in (await gateway.request("GET", f"/v1/uncertainty/{note['id']}", headers=ADMIN)).json["fields"]


@pytest.mark.parametrize("store_text", ["none", "all"])
async def test_labelled_traffic_trains_a_detector_but_certifies_nothing(start, upstream, audit, tmp_path, store_text):
    gateway, chance, notes = await start(audit={"store_text": store_text}), random.Random(0), {}
    for number in range(120):
        wrong = number % 2 == 0
        doubts = [chance.random() < (0.7 if wrong else 0.1) for _ in range(6)]
        upstream.say([token for doubt in doubts for token in (unsure if doubt else sure)(" word")])
        note = (await gateway.ask(messages=[{"role": "user", "content": f"Question {number}?"}])).note
        notes[note["id"]] = note
        await feedback(gateway, note["id"], json={"hallucinated": wrong})
    await gateway.ask()
    rows, folder = tmp_path / "rows.jsonl.gz", tmp_path / "detector"
    audit(AuditConfig(url=f"sqlite:///{tmp_path}/audit.db"), "export", "--labelled", "--out", rows)

    def qualm(*arguments):
        return CliRunner().invoke(build_app(), list(map(str, arguments)))

    scored = [json.loads(line) for line in qualm("score", rows).stdout.splitlines()]
    assert {row["id"] for row in scored} == notes.keys()
    for row in scored:
        assert math.isclose(row["uncertainty"]["scores"]["epr"], notes[row["id"]]["scores"]["epr"], rel_tol=1e-5)
    assert qualm("train", rows, "--method", "wepr", "--out", folder).exit_code == 0
    assert qualm("evaluate", rows, "--detector", folder).exit_code == 0
    assert "at random" in str(qualm("threshold", rows, "--detector", folder, "--max-error", 0.3).exception)


@pytest.mark.parametrize("stream", [False, True])
async def test_half_of_a_surrogate_pair_comes_back_as_it_was_sent(start, upstream, tmp_path, stream):
    gateway, messages = await start(audit={"store_text": "all"}), [{"role": "user", "content": "Cut \\\ud83d"}]
    upstream.say(sure("Also 😀 cut \ud83d"))
    await gateway.ask(stream=stream, messages=messages)
    (row,) = await exported(tmp_path)
    assert (row["messages"], row["response"]) == (messages, "Also 😀 cut \ud83d")


async def test_with_the_log_off_no_database_is_opened(start, tmp_path):
    gateway = await start(audit={"enabled": False})
    name = (await gateway.ask()).note["id"]
    reply = await gateway.request("GET", f"/v1/uncertainty/{name}")
    assert (reply.status, reply.json["error"]["code"]) == (404, "audit_disabled")
    assert (await gateway.request("GET", "/readyz")).status == 200
    assert not list(tmp_path.glob("audit.db*"))
