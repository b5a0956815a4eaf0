"""What a client gets when no rule interferes."""

import asyncio
import json
import math

import pytest

from detectors.annotation import annotate
from detectors.completion import read_answers
from tests.support.replies import INCLUDE, Say, asked_k, frames, plain, request_for, streamed, sure, unsure

MIXED = sure("It was built by") + unsure(" Gustavo Eifel") + sure(" in Paris.")


def without_annotation(value):
    if isinstance(value, dict):
        return {name: without_annotation(each) for name, each in value.items() if name != "uncertainty"}
    return [without_annotation(each) for each in value] if isinstance(value, list) else value


def asking_for(api, k):
    if k is None:
        return {}
    return {
        "chat": {"logprobs": True, "top_logprobs": k},
        "completions": {"logprobs": k},
        "responses": {"include": [INCLUDE], "top_logprobs": k},
    }[api]


@pytest.mark.parametrize("k", [None, 0, 2, 5, 12])
async def test_the_reply_less_the_annotation_is_the_upstreams(gateway, direct, upstream, api, stream, k):
    upstream.say(Say(MIXED, reasoning="Let me think."))
    fields = asking_for(api, k) | {"stream_options": {"include_usage": True}, "future": {"x": [1.5, None]}}
    ours = await gateway.ask(api, stream, **fields)
    assert asked_k(api, upstream.seen[0].body) == max(k or 0, 5)
    assert upstream.seen[0].body["future"] == {"x": [1.5, None]}
    assert without_annotation(ours.documents) == (await direct.ask(api, stream, **fields)).documents
    assert ours.note["top_logprobs"] == 5


async def test_scores_follow_the_formulas(gateway, upstream, api, stream):
    upstream.say([("Yes", [0.5, 0.25, 0.125, 0.0625, 0.03125])])
    reply = await gateway.ask(api, stream)
    epr = 0.5 + 0.5 + 0.375 + 0.25 + 0.15625
    assert reply.note == {
        "id": reply.headers["x-uncertainty-id"],
        "status": "scored",
        "reason": "no_detector",
        "risk": None,
        "detector": None,
        "risks": {},
        "scores": pytest.approx({"epr": epr, "entropy": epr - 0.03125 * math.log2(0.03125 / 45), "perplexity": 2}),
        "top_logprobs": 5,
        "token_count": 1,
        "spans": [{"start": 0, "end": 3, "risk": None}],
        "action": "allow",
        "rule": None,
    }
    if not stream:
        assert float(reply.headers["x-uncertainty-entropy"]) == reply.note["scores"]["entropy"]
        assert reply.headers["x-uncertainty-action"] == "allow"


async def test_streamed_plain_and_offline_scores_are_equal(start, upstream, api):
    gateway = await start(detectors=[{"path": "builtin:smollm2-360m", "model": "small"}])
    tokens = MIXED * 4
    upstream.say(tokens)
    one, other = [(await gateway.ask(api, stream)).note | {"id": None} for stream in (False, True)]
    assert one == other
    assert 0 < one["risk"] < 1
    completion = plain(api, request_for(api, **asking_for(api, 20)), [Say(tokens)])
    assert annotate(read_answers(completion, k=one["top_logprobs"])[0]).scores == one["scores"]
    row = {"id": "a", "messages": [{"role": "user", "content": "Who?"}], "completion": completion}
    scored = (await gateway.request("POST", "/v1/uncertainty/score", json=row)).json
    assert scored == {"id": "a", "uncertainty": one}


async def test_a_detector_serves_only_its_own_model(start):
    gateway = await start(detectors=[{"path": "builtin:smollm2-360m"}])
    assert (await gateway.ask()).note["reason"] == "no_detector"
    reply = await gateway.ask(model="HuggingFaceTB/SmolLM2-360M-Instruct")
    assert float(reply.headers["x-uncertainty-risk"]) == reply.note["risk"]


async def test_spans_are_whole_words_in_code_points(gateway, upstream, api, stream):
    upstream.say(sure("😀 你好, it is Gus") + unsure("tavo Ei") + sure("fel, then") + unsure("世") + sure("界."))
    reply = await gateway.ask(api, stream)
    assert [reply.text()[span["start"] : span["end"]] for span in reply.note["spans"]] == ["Gustavo Eifel", "世"]


@pytest.mark.parametrize("api", ["chat", "completions"])
async def test_each_choice_is_scored_alone(gateway, direct, upstream, api, stream):
    upstream.say(unsure("Lyon"), sure("Paris is the one."), unsure("It is Nice."))
    reply = await gateway.ask(api, stream, n=3)
    assert [note["scores"]["entropy"] > 1 for note in reply.notes] == [True, False, True]
    assert len({note["id"] for note in reply.notes}) == 3
    assert reply.headers["x-uncertainty-id"] == reply.notes[0]["id"]
    assert without_annotation(reply.documents) == (await direct.ask(api, stream, n=3)).documents


async def test_the_annotation_rides_on_the_finishing_chunk(gateway):
    *_, finishing, usage = (await gateway.ask(stream=True, stream_options={"include_usage": True})).documents
    (choice,) = finishing["choices"]
    assert choice["finish_reason"] == "stop"
    assert choice["delta"]["uncertainty"] == choice["uncertainty"]
    assert usage["choices"] == []


async def test_chunks_go_out_as_they_come(gateway, upstream, api):
    steps, go_on = frames(api, streamed(api, request_for(api), [Say(sure("Early late"))])), asyncio.Event()
    at = next(n for n, frame in enumerate(steps) if b"Early" in frame) + 1
    upstream.stream(*steps[:at], go_on, *steps[at:])
    async with gateway.open(api) as response:
        await asyncio.wait_for(response.content.readuntil(b"Early"), 5)
        go_on.set()
        assert b"late" in await response.read()


async def test_the_finishing_chunk_does_not_wait_for_an_upstream_that_lingers(gateway, upstream):
    steps = frames("chat", streamed("chat", request_for("chat"), [Say(sure("Hi"))]))
    upstream.stream(*steps[:-1], asyncio.Event())
    async with gateway.open() as response:
        await asyncio.wait_for(response.content.readuntil(b"uncertainty"), 5)


async def test_token_detail(gateway, upstream, api, stream):
    upstream.say(MIXED)
    reply = await gateway.ask(api, stream, headers={"x-uncertainty-detail": "tokens"})
    assert "x-uncertainty-detail" not in upstream.seen[0].headers
    tokens = reply.note["tokens"]
    assert [reply.text()[token["start"] : token["end"]] for token in tokens] == [piece for piece, _ in MIXED]
    if stream:
        holders = [holder for each in reply.documents for holder in (each, *each.get("choices", ()))]
        running = [each["uncertainty"] for each in holders if each.get("uncertainty", {}).get("status") == "running"]
        assert [token for each in running for token in each["tokens"]] == list(map(pytest.approx, tokens))
        assert running[-1]["scores"] == pytest.approx(reply.note["scores"])


async def test_an_echoed_annotation_never_reaches_the_upstream(gateway, upstream):
    history = [{"role": "assistant", "content": "uncertainty", "uncertainty": {"risk": 1}}]
    await gateway.ask(messages=history, logprobs=True, top_logprobs=20)
    assert upstream.seen[0].body["messages"] == [{"role": "assistant", "content": "uncertainty"}]


async def test_half_a_surrogate_pair_survives_in_both_directions(gateway, upstream, api, stream):
    upstream.say(sure("Half \ud83d here") + unsure(" Bob"))
    reply = await gateway.ask(api, stream, user="cut \ud83d \u2028 😀")
    assert upstream.seen[0].body["user"] == "cut \ud83d \u2028 😀"
    assert reply.text() == "Half \ud83d here Bob"
    assert reply.note["spans"] == [{"start": 12, "end": 15, "risk": None}]


async def test_json_answers_get_a_score_for_each_field(gateway, upstream, api, stream):
    upstream.say(sure('{"a/b": "Acme", "items": [{"total": ') + unsure("1042") + sure("}]}"))
    reply = await gateway.ask(api, stream)
    fields = reply.note["fields"]
    assert {name: reply.text()[each["start"] : each["end"]] for name, each in fields.items()} == {
        "/a~1b": "Acme",
        "/items/0/total": "1042",
    }
    assert fields["/a~1b"]["entropy"] < 0.2 < 2 < fields["/items/0/total"]["entropy"]
    assert reply.note["token_count"] == 2


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_tool_call_without_logprobs_is_unscored(gateway, upstream, api, stream):
    upstream.say(Say(call='{"city": "Paris"}'))
    note = (await gateway.ask(api, stream)).note
    assert (note["status"], note["reason"], note["scores"]) == ("unscored", "no_text", {})


async def test_an_echoed_prompt_is_not_scored(gateway, upstream, stream):
    upstream.say(unsure("Who?") + sure(" Me."))
    note = (await gateway.ask("completions", stream, echo=True)).note
    assert (note["token_count"], note["spans"]) == (2, [])


@pytest.mark.parametrize("broken", ["gateway.proxy.judge.annotate", "detectors.draft.align"])
async def test_a_fault_in_scoring_does_not_cost_the_answer(gateway, monkeypatch, stream, broken):
    monkeypatch.setattr(broken, lambda *args, **options: 1 / 0)
    reply = await gateway.ask(stream=stream)
    assert reply.text() == "Paris is the capital."
    assert (reply.note["status"], reply.note["reason"]) == ("unscored", "scoring_error")


@pytest.mark.parametrize("body", [b"{", b"[]", b"{}", json.dumps({"completion": {"choices": 3}}).encode()])
async def test_the_score_route_names_what_is_wrong_with_a_row(gateway, body):
    reply = await gateway.request("POST", "/v1/uncertainty/score", data=body)
    assert (reply.status, reply.json["error"]["code"]) == (400, "invalid_row")
