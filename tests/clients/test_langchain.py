"""LangChain, over chat completions and over Responses."""

import functools
import operator

import openai
import pytest

from tests.clients.llama import FRANCE
from tests.clients.stage import ANSWER, NOTICE, TOOL, Place
from tests.support.gateway import client_for


@pytest.fixture(params=[False, True], ids=["chat", "responses"])
def use_responses_api(request):
    return request.param


@pytest.fixture
def chat_model(langchain, stage, use_responses_api):
    options = {"api_key": "key", "include_response_headers": True, "use_responses_api": use_responses_api}
    return lambda model, url=stage.url: langchain.ChatOpenAI(model=model, base_url=url, **options)


@pytest.fixture
def answer(stream):
    return lambda llm, prompt="Which city?": (
        functools.reduce(operator.add, llm.stream(prompt)) if stream else llm.invoke(prompt)
    )


def was_filtered(message):
    metadata = message.response_metadata
    return "content_filter" in (metadata.get("finish_reason"), metadata.get("incomplete_details", {}).get("reason"))


async def test_the_id_in_the_headers_finds_the_annotation(chat_model, answer, stage):
    message = answer(chat_model("live"))
    async with client_for(stage.root) as client:
        path = f"/v1/uncertainty/{message.response_metadata['headers']['x-uncertainty-id']}"
        found = await client.request("GET", path, headers={"Authorization": "Bearer key"})
    assert (message.text, found.json["status"]) == (ANSWER, "scored")


@pytest.mark.parametrize(("model", "text", "action"), [("sure", ANSWER, "allow"), ("blocked", NOTICE, "block")])
def test_with_tools_and_a_rule_the_headers_carry_the_verdict(chat_model, answer, model, text, action):
    message = answer(chat_model(model).bind_tools([TOOL]))
    headers = message.response_metadata["headers"]
    assert (message.text, headers["x-uncertainty-action"], was_filtered(message)) == (text, action, action == "block")
    assert (float(headers["x-uncertainty-entropy"]) > 1.2) == (action == "block")


def test_a_tool_loop_goes_on_when_the_text_beside_a_call_is_blocked(chat_model, answer):
    llm = chat_model("blocked-with-call").bind_tools([TOOL])
    first = answer(llm)
    (call,) = first.tool_calls
    assert (first.text, call["name"], call["args"]) == ("", "look_up", {"city": "Paris"})
    result = {"role": "tool", "tool_call_id": call["id"], "content": "sunny"}
    assert answer(llm, [("user", "Which city?"), first, result]).text == ANSWER


def test_structured_output(chat_model, use_responses_api):
    from langchain_openai.chat_models.base import OpenAIRefusalError

    assert chat_model("sure-json").with_structured_output(Place).invoke("Which city?") == Place(city="Paris")
    with pytest.raises(OpenAIRefusalError if use_responses_api else openai.ContentFilterFinishReasonError):
        chat_model("blocked-json").with_structured_output(Place).invoke("Which city?")


def test_an_error_reply_is_not_retried(chat_model, answer, stage):
    with pytest.raises(openai.UnprocessableEntityError):
        answer(chat_model("refused"))
    assert len(stage.requests) == 1


@pytest.mark.parametrize("use_responses_api", [False])
def test_against_llama_server(chat_model, answer, llama):
    held, blocked = (answer(chat_model(model, llama.url).bind(max_tokens=6), FRANCE) for model in ("held", "blocked"))
    assert held.text == "The capital of France is Paris"
    assert float(held.response_metadata["headers"]["x-uncertainty-entropy"]) > 0
    assert (blocked.text, was_filtered(blocked)) == (NOTICE, True)
