"""End to end against llama.cpp's server and a real model."""

import json
import math
import subprocess
import sys

import pytest

from tests.clients.llama import FRANCE
from tests.clients.stage import CITY, NOTICE, PARAMETERS, TOOL
from tests.support.gateway import client_for
from tests.support.replies import PATHS

DETAIL = {"x-uncertainty-detail": "tokens"}
EXAMPLE_CALL = {"id": "a", "type": "function", "function": {"name": "look_up", "arguments": '{"city": "Rome"}'}}
# A model this small calls a tool only after it has seen one called.
WEATHER = [
    {"role": "user", "content": "Weather in Rome?"},
    {"role": "assistant", "tool_calls": [EXAMPLE_CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "sunny"},
    {"role": "user", "content": "Weather in Paris?"},
]


@pytest.fixture
async def through(llama):
    async with client_for(llama.root) as client:
        yield client


@pytest.fixture
async def straight(llama):
    async with client_for(llama.server) as client:
        yield client


async def ask(client, api, stream, headers=None, **fields):
    body = {
        "chat": {"messages": [{"role": "user", "content": FRANCE}], "max_tokens": 6},
        "completions": {"prompt": "The capital of France is", "max_tokens": 3},
        "responses": {"input": FRANCE, "max_output_tokens": 6},
    }[api]
    # A cached prompt is computed in other batches, which moves the logprobs a little.
    body |= {"model": "smollm", "stream": stream, "cache_prompt": False, **fields}
    reply = await client.request("POST", PATHS[api], json=body, headers=headers)
    assert reply.status == 200, reply.raw
    return reply


def listed(reply):
    choices = [choice for document in reply.documents for choice in document["choices"]]
    return [entry for choice in choices for entry in (choice.get("logprobs") or {}).get("content", ())]


@pytest.mark.parametrize("api", ["chat", "completions"])
async def test_scores_follow_from_the_servers_own_logprobs(through, straight, api, stream):
    ours = await ask(through, api, stream)
    wanted = {"logprobs": True, "top_logprobs": 5} if api == "chat" else {"logprobs": 5}
    theirs = await ask(straight, api, not stream, **wanted)
    tokens = listed(theirs)
    nats = sum(-math.exp(each["logprob"]) * each["logprob"] for token in tokens for each in token["top_logprobs"])
    perplexity = math.exp(-sum(token["logprob"] for token in tokens) / len(tokens))

    assert "Paris" in ours.text()
    assert ours.text() == theirs.text()
    assert not listed(ours)
    assert (ours.note["status"], ours.note["top_logprobs"], ours.note["token_count"]) == ("scored", 5, len(tokens))
    assert ours.note["scores"]["epr"] == pytest.approx(nats / len(tokens) / math.log(2))
    assert ours.note["scores"]["perplexity"] == pytest.approx(perplexity)


async def test_a_client_gets_its_own_k(through, straight, stream):
    ours, theirs = [await ask(each, "chat", stream, logprobs=True, top_logprobs=2) for each in (through, straight)]
    assert listed(ours) == listed(theirs)
    assert (len(listed(ours)[0]["top_logprobs"]), ours.note["top_logprobs"]) == (2, 5)


async def test_responses_has_no_logprobs_and_is_answered_all_the_same(through, stream):
    reply = await ask(through, "responses", stream)
    assert reply.text() == "The capital of France is Paris"
    assert (reply.note["status"], reply.note["reason"]) == ("unscored", "no_logprobs")


async def test_a_blocked_answer_stays_in(through, api, stream):
    reply = await ask(through, api, stream, model="blocked")
    assert (reply.text(), reply.note["action"]) == (NOTICE, "block")
    assert b"Paris" not in reply.raw


async def test_a_held_stream_is_released_with_its_score_in_the_headers(through):
    reply = await ask(through, "chat", True, model="held")
    assert reply.text() == "The capital of France is Paris"
    assert float(reply.headers["x-uncertainty-entropy"]) == reply.note["scores"]["entropy"]


async def test_sentences_flow_until_the_model_is_in_doubt(through):
    grammar = 'root ::= "The capital of France is Paris. Zorbl quix wug fep. Dax."'
    reply = await ask(through, "chat", True, model="by-sentence", grammar=grammar, max_tokens=40)
    assert reply.text().split() == f"The capital of France is Paris. {NOTICE}".split()


async def test_each_of_two_choices_is_scored(through, stream):
    reply = await ask(through, "chat", stream, n=2)
    assert [note["token_count"] for note in reply.notes] == [6, 6]


async def test_the_end_token_is_not_scored(through, stream):
    reply = await ask(through, "chat", stream, DETAIL, grammar='root ::= "Paris."')
    assert [reply.text()[token["start"] : token["end"]] for token in reply.note["tokens"]][-1] == "."


async def test_tool_arguments_are_scored(through):
    reply = await ask(through, "chat", False, messages=WEATHER, tools=[TOOL], tool_choice="required", max_tokens=40)
    (call,) = reply.json["choices"][0]["message"]["tool_calls"]
    field = reply.note["fields"]["/city"]
    assert call["function"]["arguments"][field["start"] : field["end"]] == "Paris"


async def test_tools_with_a_stream_work_though_the_server_refuses_logprobs_there(through, straight):
    fields = {"messages": WEATHER, "tools": [TOOL], "tool_choice": "required", "max_tokens": 40}
    assert (await straight.ask("chat", True, logprobs=True, **fields)).status == 400

    reply = await ask(through, "chat", True, model="blocked", **fields)
    deltas = [choice["delta"] for document in reply.documents for choice in document["choices"]]
    arguments = "".join(call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls", ()))
    assert json.loads(arguments) == json.loads(CITY)
    assert (reply.note["reason"], reply.note["action"]) == ("no_text", "allow")
    assert (await ask(through, "chat", True, model="blocked")).note["status"] == "scored"


async def test_json_output_is_scored_by_field(through, stream):
    form = {"type": "json_schema", "json_schema": {"name": "place", "schema": PARAMETERS}}
    reply = await ask(through, "chat", stream, response_format=form, max_tokens=40)
    field = reply.note["fields"]["/city"]
    assert reply.text()[field["start"] : field["end"]] == json.loads(reply.text())["city"]
    assert reply.note["scores"]["entropy"] == pytest.approx(field["entropy"])


@pytest.mark.parametrize("api", ["chat", "completions"])
async def test_characters_that_span_tokens_keep_their_places(through, api, stream):
    text = "Zürich 東京 🎉 ok"
    reply = await ask(through, api, stream, DETAIL, grammar=f'root ::= "{text}"', max_tokens=40)
    assert (reply.text(), reply.note["status"]) == (text, "scored")
    assert "".join(text[token["start"] : token["end"]] for token in reply.note["tokens"]) == text


async def test_the_servers_own_error_comes_through(through, straight):
    ours, theirs = [await each.ask("chat", tool_choice="sometimes") for each in (through, straight)]
    assert ours.status >= 400
    assert (ours.status, ours.json) == (theirs.status, theirs.json)


def test_check_finds_the_model_and_its_k(llama, tmp_path):
    command = [sys.executable, "-m", "gateway", "check", "--upstream", f"{llama.server}/v1", "--json"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert (report["model"], report["top_logprobs"], report["failed"]) == ("smollm", 5, False)
