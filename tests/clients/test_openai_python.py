"""OpenAI's Python SDK."""

import openai
import pytest

from tests.clients.llama import FRANCE
from tests.clients.stage import ANSWER, CITY, GUESS, NOTICE, QUESTION, TOOL, Place


@pytest.fixture
def client(stage):
    with openai.OpenAI(base_url=stage.url, api_key="key") as client:
        yield client


@pytest.fixture
async def async_client(stage):
    async with openai.AsyncOpenAI(base_url=stage.url, api_key="key") as client:
        yield client


def final_completion(client, model, messages=QUESTION, **options):
    with client.chat.completions.stream(model=model, messages=messages, **options) as stream:
        return stream.get_final_completion()


@pytest.mark.parametrize(
    ("model", "text", "finish_reason", "action"),
    [
        ("live", ANSWER, "stop", "allow"),
        ("sure", ANSWER, "stop", "allow"),
        ("flagged", GUESS, "stop", "flag"),
        ("escalated", ANSWER, "stop", "escalate"),
        ("blocked", NOTICE, "content_filter", "block"),
    ],
)
class TestCreate:
    def test_plain(self, client, model, text, finish_reason, action):
        raw = client.chat.completions.with_raw_response.create(model=model, messages=QUESTION)
        (choice,) = raw.parse().choices
        assert (choice.message.content, choice.finish_reason, choice.logprobs) == (text, finish_reason, None)
        assert choice.uncertainty["action"] == raw.headers["x-uncertainty-action"] == action
        assert choice.uncertainty["id"] == raw.headers["x-uncertainty-id"]

    def test_streamed(self, client, model, text, finish_reason, action):
        chunks = client.chat.completions.create(model=model, messages=QUESTION, stream=True)
        choices = [chunk.choices[0] for chunk in chunks]
        assert "".join(choice.delta.content or "" for choice in choices) == text
        assert (choices[-1].finish_reason, choices[-1].uncertainty["action"]) == (finish_reason, action)

    async def test_async(self, async_client, model, text, finish_reason, action):
        (choice,) = (await async_client.chat.completions.create(model=model, messages=QUESTION)).choices
        assert (choice.message.content, choice.uncertainty["action"]) == (text, action)
        chunks = await async_client.chat.completions.create(model=model, messages=QUESTION, stream=True)
        last = [chunk.choices[0] async for chunk in chunks][-1]
        assert (last.finish_reason, last.uncertainty["scores"]) == (finish_reason, choice.uncertainty["scores"])

    def test_legacy(self, client, model, text, finish_reason, action):
        (choice,) = client.completions.create(model=model, prompt="Which city?").choices
        assert (choice.text, choice.finish_reason, choice.uncertainty["action"]) == (text, finish_reason, action)
        choices = [chunk.choices[0] for chunk in client.completions.create(model=model, prompt="?", stream=True)]
        assert ("".join(each.text for each in choices), choices[-1].uncertainty["action"]) == (text, action)

    def test_responses(self, client, model, text, finish_reason, action):
        plain = client.responses.create(model=model, input="Which city?")
        *_, last = client.responses.create(model=model, input="Which city?", stream=True)
        for response in (plain, last.response):
            assert (response.output_text, response.uncertainty["action"]) == (text, action)
            assert (response.incomplete_details and response.incomplete_details.reason) == (
                "content_filter" if action == "block" else None
            )

    def test_azure(self, stage, model, text, finish_reason, action):
        with openai.AzureOpenAI(azure_endpoint=stage.root, api_key="key", api_version="2024-10-21") as azure:
            (choice,) = azure.chat.completions.create(model=model, messages=QUESTION).choices
            response = azure.responses.create(model=model, input="Which city?")
        assert (choice.message.content, choice.uncertainty["action"]) == (text, action)
        assert (response.output_text, response.uncertainty["action"]) == (text, action)
        assert "api-version=2024-10-21" in stage.upstream.seen[0].path
        assert stage.upstream.seen[0].headers["api-key"] == "key"


@pytest.mark.parametrize("model", ["live", "sure"])
@pytest.mark.parametrize("detail", [{}, {"x-uncertainty-detail": "tokens"}], ids=["scores", "tokens"])
def test_the_stream_helper_keeps_the_annotation_and_the_usage(client, model, detail):
    completion = final_completion(client, model, stream_options={"include_usage": True}, extra_headers=detail)
    (plain,) = client.chat.completions.create(model=model, messages=QUESTION, extra_headers=detail).choices
    message = completion.choices[0].message
    assert (message.role, message.content, completion.usage.total_tokens) == ("assistant", ANSWER, 12)
    assert message.uncertainty | {"id": ""} == plain.uncertainty | {"id": ""}


def test_the_stream_helper_joins_choices_from_two_models(client):
    completion = final_completion(client, "escalated", n=3, stream_options={"include_usage": True})
    messages = [choice.message for choice in completion.choices]
    assert [(each.role, each.content) for each in messages] == [("assistant", ANSWER)] * 3
    assert [each.uncertainty["action"] for each in messages] == ["allow", "escalate", "allow"]
    assert completion.usage.total_tokens == 24


def test_parse_gives_a_score_for_each_field(client):
    (choice,) = client.chat.completions.parse(model="sure-json", messages=QUESTION, response_format=Place).choices
    streamed = final_completion(client, "sure-json", response_format=Place).choices[0].message
    assert choice.message.parsed == streamed.parsed == Place(city="Paris")
    assert list(choice.uncertainty["fields"]) == list(streamed.uncertainty["fields"]) == ["/city"]


def test_parse_raises_the_content_filter_error(client):
    with pytest.raises(openai.ContentFilterFinishReasonError):
        client.chat.completions.parse(model="blocked-json", messages=QUESTION, response_format=Place)


@pytest.mark.parametrize(
    ("model", "options"),
    [("blocked", {}), ("blocked", {"n": 3}), ("stopped-midway", {}), ("blocked-json", {"response_format": Place})],
)
def test_the_stream_helper_raises_the_content_filter_error(client, model, options):
    with pytest.raises(openai.ContentFilterFinishReasonError):
        final_completion(client, model, **options)


async def test_the_async_helpers(async_client):
    async def parsed(model):
        return await async_client.chat.completions.parse(model=model, messages=QUESTION, response_format=Place)

    async def streamed(model):
        async with async_client.chat.completions.stream(model=model, messages=QUESTION) as stream:
            return await stream.get_final_completion()

    assert list((await parsed("sure-json")).choices[0].uncertainty["fields"]) == ["/city"]
    assert (await streamed("live")).choices[0].message.uncertainty["status"] == "scored"
    for helper in (parsed, streamed):
        with pytest.raises(openai.ContentFilterFinishReasonError):
            await helper("blocked-json")


def test_tool_calls_survive_the_text_beside_them(client):
    plain = client.chat.completions.create(model="blocked-with-call", messages=QUESTION, tools=[TOOL])
    for completion in (plain, final_completion(client, "blocked-with-call", tools=[TOOL])):
        (choice,) = completion.choices
        assert (choice.finish_reason, choice.message.role, choice.message.content) == ("tool_calls", "assistant", None)
        assert [call.function.arguments for call in choice.message.tool_calls] == [CITY]


def test_an_error_reply_is_not_retried(client, stage, api, stream):
    route, prompt = {
        "chat": (client.chat.completions, {"messages": QUESTION}),
        "completions": (client.completions, {"prompt": "Which city?"}),
        "responses": (client.responses, {"input": "Which city?"}),
    }[api]
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        route.create(model="refused", stream=stream, **prompt)
    assert (raised.value.code, raised.value.body["uncertainty"]["rule"]) == ("content_filter", "refuse")
    assert len(stage.requests) == 1


def test_a_stream_that_dies_raises(client):
    with pytest.raises(openai.APIError, match="broke off"):
        final_completion(client, "broken")
    with pytest.raises(openai.APIError, match="broke off"):
        list(client.responses.create(model="broken", input="Which city?", stream=True))


def test_an_echoed_annotation_never_reaches_the_upstream(client, stage):
    message = final_completion(client, "live").choices[0].message
    assert "uncertainty" in message.model_dump()
    for echoed in (message, message.model_dump()):
        client.chat.completions.create(model="live", messages=[*QUESTION, echoed, *QUESTION])
        assert stage.requests[-1]["messages"][1]["content"] == ANSWER
        assert b"uncertainty" not in stage.upstream.seen[-1].raw


class TestResponsesHelpers:
    def test_parse_and_stream(self, client):
        parsed = client.responses.parse(model="sure-json", input="Which city?", text_format=Place)
        with client.responses.stream(model="sure-json", input="Which city?", text_format=Place) as stream:
            streamed = stream.get_final_response()
        for response in (parsed, streamed):
            assert (response.output_parsed, list(response.uncertainty["fields"])) == (Place(city="Paris"), ["/city"])

    def test_a_blocked_parse_is_a_refusal(self, client):
        response = client.responses.parse(model="blocked-json", input="Which city?", text_format=Place)
        assert (response.output_parsed, response.output[0].content[0].refusal) == (None, NOTICE)
        assert (response.incomplete_details.reason, response.uncertainty["action"]) == ("content_filter", "block")

    @pytest.mark.parametrize(("model", "text"), [("blocked", NOTICE), ("stopped-midway", f"{ANSWER} \n\n{NOTICE}")])
    def test_a_blocked_stream_ends_incomplete(self, client, model, text):
        with client.responses.stream(model=model, input="Which city?") as stream:
            events = list(stream)
            with pytest.raises(RuntimeError, match=r"response\.completed"):
                stream.get_final_response()
        assert [event.snapshot for event in events if event.type == "response.output_text.delta"][-1] == text
        assert (events[-1].type, events[-1].response.uncertainty["action"]) == ("response.incomplete", "block")

    def test_tool_calls_survive_the_text_beside_them(self, client):
        with client.responses.stream(model="blocked-with-call", input="Which city?") as stream:
            response = stream.get_final_response()
        assert [(item.type, item.arguments) for item in response.output] == [("function_call", CITY)]

    def test_a_blocked_response_cannot_be_continued(self, client):
        blocked = client.responses.create(model="blocked", input="Which city?")
        with pytest.raises(openai.BadRequestError, match="was withheld"):
            client.responses.create(model="sure", input="Say it again.", previous_response_id=blocked.id)


def test_against_llama_server(llama):
    messages = [{"role": "user", "content": FRANCE}]
    with openai.OpenAI(base_url=llama.url, api_key="key") as client:
        message = final_completion(client, "smollm", messages, stop=".").choices[0].message
        assert (message.content, message.uncertainty["token_count"]) == ("The capital of France is Paris", 6)
        (choice,) = client.chat.completions.parse(model="smollm", messages=messages, response_format=Place).choices
        assert (choice.message.parsed.city, list(choice.uncertainty["fields"])) == ("Paris", ["/city"])
        with pytest.raises(openai.ContentFilterFinishReasonError):
            final_completion(client, "blocked", messages, stop=".")
        with client.responses.stream(model="blocked", input=FRANCE, max_output_tokens=6) as stream:
            assert list(stream)[-1].response.output_text == NOTICE
