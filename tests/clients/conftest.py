import os
import shutil
import socket
import subprocess
import warnings
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal

from tests.clients.llama import llama_behind_gateway
from tests.clients.stage import staged
from tests.gateway.conftest import api, stream  # noqa: F401


@pytest.fixture(autouse=True)
def nothing_outside(monkeypatch):
    """Some clients send traces or fetch price lists unless told not to, and swallow the error if that fails."""
    sought, resolve = [], socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            sought.append(host)
            raise socket.gaierror
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield
    assert not sought


@pytest.fixture(scope="session")
def portal():
    """An event loop in another thread, so that servers keep running while a synchronous client waits."""
    with start_blocking_portal() as portal:
        yield portal


@pytest.fixture(scope="session")
def running_stage(portal, tmp_path_factory):
    with portal.wrap_async_context_manager(staged(tmp_path_factory.mktemp("stage"))) as stage:
        yield stage


@pytest.fixture
def stage(running_stage):
    running_stage.upstream.seen.clear()
    return running_stage


@pytest.fixture(scope="session")
def llama(portal, tmp_path_factory):
    program, model = shutil.which("llama-server"), os.environ.get("QUALM_TEST_GGUF")
    if not program or not model:
        pytest.skip("needs llama-server on PATH, and SmolLM2-135M-Instruct as a GGUF file named by QUALM_TEST_GGUF")
    with portal.wrap_async_context_manager(
        llama_behind_gateway(program, model, tmp_path_factory.mktemp("llama"))
    ) as llama:
        yield llama


@pytest.fixture
def langchain(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    return pytest.importorskip("langchain_openai")


@pytest.fixture
def litellm(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # else the import downloads a price list
    monkeypatch.setenv("LITELLM_MODE", "PRODUCTION")  # else it loads any .env file into the environment
    warnings.filterwarnings("ignore", ".*ReadOnly", UserWarning)  # pydantic, about LiteLLM's own types
    return pytest.importorskip("litellm")


@pytest.fixture
def agents():
    agents = pytest.importorskip("agents")
    agents.set_tracing_disabled(True)
    return agents


@pytest.fixture
def node():
    """`node(*arguments, **environment)` runs Node.js where it finds the clients, and gives what it printed."""
    here = Path(__file__).parent
    if not shutil.which("node") or not (here / "node_modules").is_dir():
        pytest.skip("needs Node.js, and `npm install` in tests/clients")

    def node(*arguments, **environment):
        env = os.environ | environment
        done = subprocess.run(["node", *arguments], cwd=here, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return node
