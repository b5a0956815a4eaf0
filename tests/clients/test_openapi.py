"""Every kind of reply that the gateway makes or edits, held against OpenAI's OpenAPI spec."""

import gzip
import json

import pytest
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from tests.clients.stage import SAYS
from tests.support.gateway import client_for
from tests.support.replies import INCLUDE, PATHS

SCHEMAS = {
    ("chat", False): "CreateChatCompletionResponse",
    ("chat", True): "CreateChatCompletionStreamResponse",
    ("completions", False): "CreateCompletionResponse",
    ("completions", True): "CreateCompletionResponse",
    ("responses", False): "Response",
    ("responses", True): "ResponseStreamEvent",
}
AS_JSON = {"response_format": {"type": "json_object"}, "text": {"format": {"type": "json_object"}}}
OWN_LOGPROBS = {
    "chat": {"logprobs": True, "top_logprobs": 2},
    "completions": {"logprobs": 2},
    "responses": {"include": [INCLUDE], "top_logprobs": 2},
}


def _admit_null(schema):
    """The spec still has OpenAPI 3.0's `nullable`, which JSON Schema does not know."""
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema


@pytest.fixture(scope="module")
def validate(reference_dir):
    spec = gzip.decompress((reference_dir / "wire/openai-openapi.json.gz").read_bytes())
    components = json.loads(spec, object_hook=_admit_null)["components"]
    schemas = components["schemas"]
    # Legacy chunks share the whole reply's schema, though all but the last have a null `finish_reason`.
    choice = schemas["CreateCompletionResponse"]["properties"]["choices"]["items"]["properties"]
    choice["finish_reason"] = {"anyOf": [choice["finish_reason"], {"type": "null"}]}

    def validate(document, name):
        validator = Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": components})
        if error := best_match(validator.iter_errors(document)):
            raise error

    return validate


@pytest.fixture
async def check(stage, validate, api, stream):
    async def check(model, **fields):
        reply = await client.ask(api, stream, model=model, stream_options={"include_usage": True}, **fields)
        for document in reply.documents:
            is_error = reply.status >= 400 or (api != "responses" and "error" in document)
            validate(document, "ErrorResponse" if is_error else SCHEMAS[api, stream])
        if api == "responses" and stream and reply.status == 200:
            names = [line[7:] for line in reply.raw.decode().split("\n") if line.startswith("event: ")]
            assert [(each["sequence_number"], each["type"]) for each in reply.documents] == list(enumerate(names))
        return reply

    async with client_for(stage.root) as client:
        yield check


@pytest.mark.parametrize(
    ("api", "model"), [(api, model) for api in PATHS for model in SAYS if api != "completions" or not SAYS[model].call]
)
async def test_each_verdict(check, model):
    reply = await check(model, **(AS_JSON if model.endswith("json") else {}))
    assert reply.status == (422 if model == "refused" else 200)


@pytest.mark.parametrize("model", ["live", "blocked", "escalated"])
async def test_with_the_clients_own_logprobs_and_token_detail(check, api, model):
    reply = await check(model, headers={"x-uncertainty-detail": "tokens"}, **OWN_LOGPROBS[api])
    assert (b'logprob":' in reply.raw or b'"token_logprobs"' in reply.raw) == (model != "blocked")


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize(("model", "action"), [("blocked", "block"), ("refused", "block"), ("escalated", "escalate")])
async def test_one_doubtful_choice_of_three(check, model, action):
    assert [note["action"] for note in (await check(model, n=3)).notes] == ["allow", action, "allow"]


@pytest.mark.parametrize("stream", [True])
async def test_a_stream_that_breaks_off(check):
    reply = await check("broken")
    assert (reply.status, reply.documents[-1]["error"]["code"]) == (200, "upstream_interrupted")


async def test_a_bad_request(check):
    assert (await check(5)).status == 400


def test_the_validator_refuses_a_wrong_reply(validate):
    with pytest.raises(Exception, match=r"not valid|required"):
        validate({"type": "response.output_text.delta", "delta": "Paris"}, "ResponseStreamEvent")
