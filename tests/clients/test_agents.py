"""The OpenAI Agents SDK, which calls Responses unless told otherwise."""

import re

import openai
import pytest

from tests.clients.llama import FRANCE
from tests.clients.stage import ANSWER, NOTICE, Place


@pytest.fixture
def headers():
    """Those of each reply, in order."""
    return []


@pytest.fixture
async def run(agents, stage, stream, headers):
    async def keep(response):
        headers.append(response.headers)

    async def run(model, prompt="Which city?", *, url=stage.url, use_responses=True, **options):
        client = openai.AsyncOpenAI(base_url=url, api_key="key", http_client=http)
        provider = agents.OpenAIProvider(openai_client=client, use_responses=use_responses)
        agent, config = agents.Agent(name="guide", model=model, **options), agents.RunConfig(model_provider=provider)
        if not stream:
            return await agents.Runner.run(agent, prompt, run_config=config), []
        result = agents.Runner.run_streamed(agent, prompt, run_config=config)
        return result, [event.data async for event in result.stream_events() if event.type == "raw_response_event"]

    async with openai.DefaultAsyncHttpxClient(event_hooks={"response": [keep]}) as http:
        yield run


async def test_the_score_is_in_the_headers_and_the_raw_events(run, stream, headers):
    result, events = await run("sure-json", output_type=Place)
    assert (result.final_output, headers[0]["x-uncertainty-action"]) == (Place(city="Paris"), "allow")
    if stream:
        assert (events[-1].type, list(events[-1].response.uncertainty["fields"])) == ("response.completed", ["/city"])


@pytest.mark.parametrize("use_responses", [True, False], ids=["responses", "chat"])
async def test_a_tool_loop_goes_on_when_the_text_beside_a_call_is_blocked(agents, run, stage, headers, use_responses):
    asked = []

    @agents.function_tool
    def look_up(city: str) -> str:
        asked.append(city)
        return "sunny"

    result, _ = await run("blocked-with-call", tools=[look_up], use_responses=use_responses)
    assert (result.final_output, asked) == (ANSWER, ["Paris"])
    assert [each["x-uncertainty-action"] for each in headers] == ["block", "allow"]
    assert not re.search("Zorbl|uncertainty", str(stage.requests))


async def test_a_block_raises(agents, run, stage):
    with pytest.raises(agents.ModelBehaviorError, match="content_filter"):
        await run("blocked")
    assert len(stage.requests) == 1


async def test_over_chat_a_block_is_the_notice_or_a_refusal(agents, run):
    result, _ = await run("blocked", use_responses=False)
    assert result.final_output == NOTICE
    with pytest.raises(agents.ModelRefusalError, match=NOTICE):
        await run("blocked-json", use_responses=False, output_type=Place)


async def test_an_error_reply_is_not_retried(run, stage):
    with pytest.raises(openai.UnprocessableEntityError):
        await run("refused")
    assert len(stage.requests) == 1


async def test_against_llama_server(agents, run, llama, headers):
    settings = agents.ModelSettings(max_tokens=6)
    result, _ = await run("held", FRANCE, url=llama.url, use_responses=False, model_settings=settings)
    assert result.final_output == "The capital of France is Paris"
    assert float(headers[0]["x-uncertainty-entropy"]) > 0
