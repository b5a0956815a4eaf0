"""The JavaScript clients. Each script holds its own assertions; what reached the upstream is checked here."""

from tests.clients.stage import ANSWER, NOTICE


def run(node, script, stage):
    node(script, BASE_URL=stage.url, ANSWER=ANSWER, NOTICE=NOTICE)
    assert [request["model"] for request in stage.requests].count("refused") == 1
    assert "uncertainty" not in str(stage.requests)


def test_openai_node(node, stage):
    run(node, "openai_node.mjs", stage)


def test_vercel_ai_sdk(node, stage):
    run(node, "vercel_ai.mjs", stage)
    # The SDK sends an earlier message as its id alone. OpenAI answers 404 to an id that the gateway made up, and
    # would show the model the withheld text behind one of its own.
    items = [item for request in stage.requests for item in request.get("input", ())]
    assert not [item for item in items if item.get("type") == "item_reference"]
