"""The snippets in docs/clients.md, run as they stand but for the address and the model."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/clients.md").read_text()
SNIPPETS = re.findall(r"^## ([^\n]+)\n\n```(\w+)\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL)
NEEDS = {"LangChain": "langchain", "LiteLLM": "litellm", "OpenAI Agents SDK": "agents"}


@pytest.mark.parametrize(("title", "language", "code"), SNIPPETS, ids=[title for title, *_ in SNIPPETS])
def test_each_snippet_prints_the_score(request, stage, monkeypatch, capsys, title, language, code):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    code = code.replace("http://127.0.0.1:8080/v1", stage.url).replace("gpt-4o-mini", "sure")
    if title in NEEDS:
        request.getfixturevalue(NEEDS[title])
    if language == "js":
        printed = request.getfixturevalue("node")("--input-type=module", "--eval", code)
    else:
        exec(code, {})
        printed = capsys.readouterr().out
    # The stage's sure tokens each have an entropy of 0.0816 bits.
    assert len(re.findall(r"0\.08160", printed)) >= len(stage.requests) > 0
