"""The JavaScript clients. Each script holds its own assertions; what reached the upstream is checked here."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.clients.stage import ANSWER, NOTICE

HERE = Path(__file__).parent


def run(script, stage):
    if not shutil.which("node") or not (HERE / "node_modules").is_dir():
        pytest.skip("needs Node.js, and `npm install` in tests/clients")
    env = os.environ | {"BASE_URL": stage.url, "ANSWER": ANSWER, "NOTICE": NOTICE}
    done = subprocess.run(["node", script], cwd=HERE, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [request["model"] for request in stage.requests].count("refused") == 1
    assert "uncertainty" not in str(stage.requests)


def test_openai_node(stage):
    run("openai_node.mjs", stage)


def test_vercel_ai_sdk(stage):
    run("vercel_ai.mjs", stage)
    # The SDK sends an earlier message as its id alone. OpenAI answers 404 to an id that the gateway made up, and
    # would show the model the withheld text behind one of its own.
    items = [item for request in stage.requests for item in request.get("input", ())]
    assert not [item for item in items if item.get("type") == "item_reference"]
