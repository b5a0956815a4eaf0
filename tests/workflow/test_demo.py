import json
import os
import re
import signal
import socket
from contextlib import contextmanager
from urllib.request import Request, urlopen

import pytest

from gateway.embedded import DEFAULT_MODEL
from tests.workflow.support import completion, refusal, scripted_upstream, start_qualm


@pytest.fixture
def without_torch(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = sys.modules['transformers'] = None")
    return {"PYTHONPATH": str(tmp_path)}


@contextmanager
def demo(tmp_path, *options, **variables):
    """Yields what the demo printed, then stops it as a person would."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    process = start_qualm("demo", "--port", 0, *options, cwd=scratch, env=os.environ | {"TMPDIR": scratch} | variables)
    try:
        printed = ""
        while "Ctrl-C" not in printed:
            printed += process.stdout.readline() or pytest.fail(process.stderr.read())
        yield printed
    finally:
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
    assert process.returncode == 0, errors
    assert all(line.endswith("The first run downloads it.") for line in errors.splitlines()), errors
    assert not list(scratch.rglob("*.db"))


def test_the_embedded_model_is_sure_of_one_answer_and_makes_the_other_up(tmp_path):
    pytest.importorskip("torch")
    if not pytest.importorskip("huggingface_hub").try_to_load_from_cache(DEFAULT_MODEL, "model.safetensors"):
        pytest.skip("the demo's model is not downloaded; run `qualm demo` once")
    with demo(tmp_path, OMP_NUM_THREADS="1") as printed:
        easy, impossible = printed.partition("Words in")[0].split("An impossible one")
    assert re.search(r"Paris\.\s+risk \d+%: sure", easy)
    assert re.search(r"\[[^\]]*[A-Z].*risk \d+%: doubtful", impossible, re.DOTALL)


def test_a_server_of_ones_own_needs_no_torch_and_gets_no_stray_key(tmp_path, without_torch):
    def reply(request):
        return completion("Paris.", 0.99) if "France" in str(request) else completion("Ada\x1b[2J Byron", 0.3)

    with (
        scripted_upstream(reply) as server,
        demo(tmp_path, "--upstream", server.url, "--model", "tiny", OPENAI_API_KEY="sk-1", **without_torch) as printed,
    ):
        url, key = re.search(r"(http://\S+)/console#key=(\S+)&model=tiny", printed).groups()
        body = re.search(r"-d '(.*)'", printed)[1].encode()
        with urlopen(Request(f"{url}/v1/chat/completions", body, {"content-type": "application/json"})) as response:
            note = json.load(response)["choices"][0]["uncertainty"]
        with urlopen(Request(f"{url}/admin/records/{note['id']}", headers={"authorization": f"Bearer {key}"})) as found:
            assert b"stapler" in found.read()
    assert "  Paris.\n" in printed
    assert "[Ada\ufffd[2J Byron]" in printed
    assert "sk-1" not in str(server.keys)


def test_each_failure_says_what_to_do(without_torch):
    with (
        scripted_upstream(lambda _: refusal(404, "no such model")) as server,
        socket.create_server(("127.0.0.1", 0)) as busy,
    ):
        cases = {
            "pip install 'qualm-gateway[probe]'": ("--port", 0),
            "--upstream needs --model": ("--upstream", server.url),
            "no such model": ("--port", 0, "--upstream", server.url, "--model", "tiny"),
            "pass --port": ("--port", busy.getsockname()[1]),
        }
        running = {fix: start_qualm("demo", *options, env=os.environ | without_torch) for fix, options in cases.items()}
        for fix, process in running.items():
            errors = process.communicate(timeout=60)[1]
            assert (process.returncode, fix in errors, "Traceback" in errors) == (1, True, False), errors
