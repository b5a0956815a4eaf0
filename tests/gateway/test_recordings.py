"""What real providers sent, replayed through the gateway."""

import json
import random

import pytest

from tests.gateway.test_scoring import without_annotation
from tests.support.gateway import Reply

# Each with its API, and `scored` or the reason why not.
RECORDINGS = {
    "azure-chat-stream-k3.jsonl": ("chat", "scored"),
    "azure-chat-stream-k5.jsonl": ("chat", "scored"),
    "azure-chat-stream-nolp.jsonl": ("chat", "no_logprobs"),
    "azure-chat-stream-toolcall-lp-requested.jsonl": ("chat", "no_text"),
    "bedrock-gptoss-chat-stream-k0.jsonl": ("chat", "scored"),
    "bedrock-gptoss-chat-stream-tools.jsonl": ("chat", "scored"),
    "deepseek-stream-toolcall-nolp.jsonl": ("chat", "no_text"),
    "groq-stream-toolcall-nolp.jsonl": ("chat", "no_text"),
    "lmstudio-responses-stream-logprobs.jsonl": ("responses", "scored"),
    "mistral-stream-array-content-nolp.jsonl": ("chat", "no_logprobs"),
    "openai-chat-k3.json": ("chat", "scored"),
    "openai-chat-nolp.json": ("chat", "no_logprobs"),
    "openai-chat-stream-k3.sse": ("chat", "scored"),
    "openai-chat-stream-k5.jsonl": ("chat", "scored"),
    "openai-chat-stream-length-nolp.sse": ("chat", "no_logprobs"),
    "openai-chat-stream-logprobs-k0.sse": ("chat", "scored"),
    "openai-chat-stream-n3-nolp.sse": ("chat", "no_logprobs"),
    "openai-chat-stream-nolp.sse": ("chat", "no_logprobs"),
    "openai-chat-stream-refusal-logprobs.sse": ("chat", "no_text"),
    "openai-chat-stream-toolcall-lp-requested.jsonl": ("chat", "no_text"),
    "openai-chat-stream-tools-nolp.sse": ("chat", "no_text"),
    "openai-chat-structured.json": ("chat", "scored"),
    "openai-legacy-completion-logprobs.json": ("completions", "scored"),
    "openai-responses-k0.json": ("responses", "scored"),
    "openai-responses-stream-k0.sse": ("responses", "scored"),
    "openai-responses-stream-k3.sse": ("responses", "scored"),
    "openai-responses-stream-nolp.sse": ("responses", "no_logprobs"),
    "openrouter-stream-error.sse": ("chat", "no_text"),
    "watsonx-chat-stream-k3-ignored.jsonl": ("chat", "no_logprobs"),
    "xai-stream-nolp.jsonl": ("chat", "no_logprobs"),
}


@pytest.fixture
def replay(reference_dir, gateway, upstream):
    async def replay(name, api="chat", seed=0, **options):
        """Gives the gateway's reply and the recorded one."""
        data = (reference_dir / "wire" / name).read_bytes()
        if name.endswith(".json"):
            upstream.reply(data)
            return await gateway.ask(api, **options), Reply(200, {}, data)
        if name.endswith(".jsonl"):
            data = b"".join(b"data: %b\n\n" % line for line in data.splitlines())
        cuts = sorted(random.Random(seed).sample(range(len(data)), 60))
        upstream.stream(*(step for a, b in zip([0, *cuts], [*cuts, None], strict=True) for step in (data[a:b], 0)))
        return await gateway.ask(api, stream=True, **options), Reply(200, {"Content-Type": "text/event-stream"}, data)

    return replay


def without_logprobs(value):
    if isinstance(value, dict):
        return {name: without_logprobs(each) for name, each in value.items() if "logprobs" not in name}
    return [without_logprobs(each) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", RECORDINGS)
async def test_each_recording_replays_however_it_is_split(replay, name):
    api, expected = RECORDINGS[name]
    (ours, theirs), (again, _) = await replay(name, api), await replay(name, api, seed=1)
    assert without_logprobs(without_annotation(ours.documents)) == without_logprobs(theirs.documents)
    assert b'"logprob"' not in ours.raw
    assert {note["status"] if note["scores"] else note["reason"] for note in ours.notes} == {expected}
    assert [note | {"id": 0} for note in ours.notes] == [note | {"id": 0} for note in again.notes]


@pytest.mark.parametrize("name", ["openai-chat-stream-k3.sse", "openai-chat-k3.json"])
async def test_a_client_that_asked_for_logprobs_gets_them_all(replay, name):
    ours, theirs = await replay(name, logprobs=True, top_logprobs=3)
    assert without_annotation(ours.documents) == theirs.documents
    listed = [choice["logprobs"] or {} for each in theirs.documents for choice in each["choices"]]
    assert ours.note["token_count"] == sum(len(each.get("content", ())) for each in listed)
    assert 1.2 < ours.note["scores"]["perplexity"] < 3  # taken at face value, -9999 would put it in the thousands


async def test_reasoning_and_control_tokens_are_left_out(replay):
    ours, _ = await replay("bedrock-gptoss-chat-stream-k0.jsonl", headers={"x-uncertainty-detail": "tokens"})
    spelt = "".join(ours.text()[token["start"] : token["end"]] for token in ours.note["tokens"])
    assert spelt == ours.text().partition("</reasoning>")[2]
    assert (ours.note["token_count"], list(ours.note["scores"])) == (20, ["perplexity"])


async def test_tool_arguments_are_scored_where_they_have_logprobs(replay):
    ours, _ = await replay("bedrock-gptoss-chat-stream-tools.jsonl")
    assert (list(ours.note["fields"]), ours.note["token_count"]) == (["/location"], 1)


async def test_structured_output_has_a_field_for_each_value(replay):
    ours, _ = await replay("openai-chat-structured.json")
    values = {name: ours.text()[field["start"] : field["end"]] for name, field in ours.note["fields"].items()}
    event = json.loads(ours.text())
    assert values == {
        "/name": event["name"],
        "/date": event["date"],
        "/participants/0": "Alice",
        "/participants/1": "Bob",
    }


async def test_a_recording_that_stops_midway_ends_in_an_error(replay):
    ours, _ = await replay("vllm-chat-stream-k2-excerpt.sse")
    assert (ours.text(), ours.documents[-1]["error"]["code"]) == ("Okay, so", "upstream_interrupted")
