"""LiteLLM's client."""

import pytest

from tests.clients.llama import FRANCE
from tests.clients.stage import ANSWER, CITY, NOTICE, QUESTION, TOOL

VERDICTS = pytest.mark.parametrize(
    ("model", "text", "finish_reason", "action"),
    [("sure", ANSWER, "stop", "allow"), ("blocked", NOTICE, "content_filter", "block")],
)


def at(gateway, model):
    return {"model": f"openai/{model}", "api_base": gateway.url, "api_key": "key"}


@VERDICTS
def test_plain(litellm, stage, model, text, finish_reason, action):
    (choice,) = litellm.completion(messages=QUESTION, **at(stage, model)).choices
    assert (choice.message.content, choice.finish_reason) == (text, finish_reason)
    assert choice.provider_specific_fields["uncertainty"]["action"] == action


@VERDICTS
def test_streamed(litellm, stage, model, text, finish_reason, action):
    choices = [chunk.choices[0] for chunk in litellm.completion(messages=QUESTION, stream=True, **at(stage, model))]
    assert ("".join(each.delta.content or "" for each in choices), choices[-1].finish_reason) == (text, finish_reason)
    assert choices[-1].uncertainty["action"] == action


@VERDICTS
def test_responses(litellm, stage, model, text, finish_reason, action):
    response = litellm.responses(input="Which city?", **at(stage, model))
    assert (response.output_text, response.uncertainty["action"]) == (text, action)


def test_a_tool_call_survives_the_text_beside_it(litellm, stage):
    chunks = list(litellm.completion(messages=QUESTION, tools=[TOOL], stream=True, **at(stage, "blocked-with-call")))
    message = litellm.stream_chunk_builder(chunks).choices[0].message
    assert (message.content or "", [call.function.arguments for call in message.tool_calls]) == ("", [CITY])


def test_an_echoed_message_carries_no_annotation(litellm, stage, stream):
    reply = litellm.completion(messages=QUESTION, stream=stream, **at(stage, "live"))
    message = (litellm.stream_chunk_builder(list(reply)) if stream else reply).choices[0].message
    litellm.completion(messages=[*QUESTION, message, *QUESTION], **at(stage, "live"))
    assert stage.requests[-1]["messages"][1]["content"] == ANSWER
    assert "uncertainty" not in str(stage.requests)


def test_an_error_reply_is_not_retried(litellm, stage, stream):
    with pytest.raises(litellm.BadRequestError, match=NOTICE):
        litellm.completion(messages=QUESTION, stream=stream, **at(stage, "refused"))
    assert len(stage.requests) == 1


def test_against_llama_server(litellm, llama):
    messages = [{"role": "user", "content": FRANCE}]
    (choice,) = litellm.completion(messages=messages, max_tokens=6, **at(llama, "smollm")).choices
    note = choice.provider_specific_fields["uncertainty"]
    assert (choice.message.content, note["token_count"]) == ("The capital of France is Paris", 6)
