"""The probe inside a gateway, and as a process of its own."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest
import torch
from aiohttp.test_utils import TestServer

from detectors.errors import InputError
from detectors.folder import load_detector
from detectors.probe.network import Network
from detectors.training import Options, train
from gateway.config import Config, DetectorEntry
from gateway.probe import remote
from gateway.probe.config import ProbeConfig
from gateway.probe.server import ProbeServer
from gateway.probe.service import Probe
from tests.probe.samples import labelled_rows
from tests.support.gateway import eventually, write_config
from tests.support.replies import Say, frames, plain, streamed, sure

ROWS = labelled_rows(12, seed=2)
GOOD, BAD = ROWS[0].answer, ROWS[1].answer
BLOCK = {"rules": [{"score": "risk", "above": 0.5, "action": "block"}]}


@pytest.fixture(scope="module")
def detector(probe_folder):
    return load_detector(probe_folder)


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack, probe_folder):
    async def serve(**settings):
        server = ProbeServer(settings.get("api_key"))
        await server.load(Config(probe=ProbeConfig(**settings), detectors=(DetectorEntry(path=str(probe_folder)),)))
        stack.push_async_callback(server.close)
        return await stack.enter_async_context(TestServer(server.app()))

    return serve


@pytest.fixture(params=["local", "remote"])
def open_probe(request, stack, serve, detector):
    async def open_probe(**settings):
        url = str((await serve(**settings)).make_url("")) if request.param == "remote" else None
        probe = Probe(ProbeConfig(url=url, **settings), [detector])
        await probe.start()
        stack.push_async_callback(probe.close)
        return probe

    return open_probe


class Steps:
    """Watches the reader's batches, and can hold them up or make one fail."""

    def __init__(self):
        self.passes, self.faults, self.open = [], [], threading.Event()
        self.open.set()


@pytest.fixture
def steps(monkeypatch, detector):
    reader = detector.open_reader("cpu")  # held, so that no warm-up is counted
    steps, step = Steps(), Network.step

    def watched(network, passes, budget):
        steps.passes.append(list(passes))
        steps.open.wait(20)
        if steps.faults:
            raise steps.faults.pop()
        step(network, passes, budget)

    monkeypatch.setattr(Network, "step", watched)
    yield steps
    steps.open.set()
    reader.forget()


async def test_waiting_answers_are_batched_and_score_as_they_do_alone(open_probe, detector, steps):
    probe = await open_probe()
    steps.open.clear()
    asked = asyncio.gather(*(probe.find(detector, row.answer) for row in ROWS))
    await asyncio.sleep(0.2)
    steps.open.set()
    found = await asked
    assert len(steps.passes) <= 4
    assert [each.risk for each in found] == pytest.approx([detector.find(row.answer).risk for row in ROWS], abs=0.03)


async def test_the_prompt_is_read_ahead(open_probe, detector, steps):
    probe = await open_probe()
    probe.prefetch([detector], BAD.messages)
    await eventually(lambda: steps.passes and not steps.passes[0][0].left)
    assert (await probe.find(detector, BAD)).risk > 0.5
    ahead, answer = (passes[0].sheet for passes in steps.passes)
    assert list(ahead.ids) == list(answer.ids[: answer.first])


async def test_a_full_queue_and_a_deadline_give_reasons_and_the_probe_recovers(open_probe, detector, steps):
    probe = await open_probe(timeout=1, max_queue=2)
    steps.open.clear()
    found = await asyncio.gather(*(probe.find(detector, row.answer) for row in ROWS[:3]))
    assert sorted(each.reason for each in found) == ["probe_overloaded", "probe_timeout", "probe_timeout"]
    await asyncio.sleep(0.1)
    steps.open.set()
    assert (await probe.find(detector, ROWS[5].answer)).risk > 0.5
    assert len(steps.passes) == 2, "abandoned work went on"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "probe_out_of_memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "probe_out_of_memory"),
        (RuntimeError("anything else"), "probe_error"),
    ],
)
async def test_a_fault_costs_one_answer_its_score(open_probe, detector, steps, fault, reason):
    probe = await open_probe()
    steps.faults.append(fault)
    found = await asyncio.gather(probe.find(detector, GOOD), probe.find(detector, BAD))
    assert {each.reason for each in found} == {reason, None}


async def test_closing_lets_work_in_hand_finish(open_probe, detector):
    probe = await open_probe()
    asked = asyncio.create_task(probe.find(detector, BAD))
    await asyncio.sleep(0)
    await probe.close()
    assert (await asked).risk > 0.5
    assert (await probe.find(detector, BAD)).reason == "probe_unavailable"


async def test_odd_messages_and_text_are_scored(open_probe, detector):
    probe = await open_probe()
    messages = [*BAD.messages, None, {"role": "user", "content": [{"type": "image_url"}, {"text": "\ud83d\x00"}]}]
    probe.prefetch([detector], messages)
    probe.prefetch([detector], None)
    found = await probe.find(detector, replace(BAD, messages=messages, text=BAD.text + " \udc00😀"))
    assert (found.reason, found.skipped) == (None, ["image"])


async def test_only_the_context_roles_count(open_probe, detector):
    probe = await open_probe(context_roles=("tool",))
    assert (await probe.find(detector, GOOD)).reason == "no_context"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_gateway_blocks_an_unsupported_answer(start, upstream, probe_folder, stream):
    gateway = await start(detectors=[{"path": str(probe_folder)}], policy=BLOCK)
    for answer, action in ((GOOD, "allow"), (BAD, "block")):
        upstream.say(sure(answer.text))
        reply = await gateway.ask(stream=stream, messages=answer.messages)
        assert reply.note["action"] == action
        assert (answer.text in reply.text()) == (action == "allow")


@pytest.mark.parametrize("on_unscored", ["allow", "block"])
async def test_other_scores_stand_and_other_models_flow_while_the_probe_is_stuck(
    start, upstream, probe_folder, steps, on_unscored
):
    gateway = await start(
        detectors=[{"path": str(probe_folder), "model": "small"}],
        probe={"timeout": 0.5},
        policy={"on_unscored": on_unscored, "rules": [BLOCK["rules"][0] | {"model": "small"}]},
    )
    steps.open.clear()
    note = (await gateway.ask(messages=GOOD.messages)).note
    assert (note["risk"], note["reason"], note["action"]) == (None, "probe_timeout", on_unscored)
    assert note["scores"]["entropy"] > 0
    assert (await gateway.ask(stream=True, model="other")).text() == "Paris is the capital."
    steps.open.set()


async def test_a_probe_process_needs_its_key_and_its_loss_gives_a_reason(serve, detector):
    server = await serve(api_key="right")
    url = str(server.make_url(""))
    with pytest.raises(InputError, match=r"refused `probe\.api_key`"):
        await Probe(ProbeConfig(url=url, api_key="wrong"), [detector]).start()
    probe = Probe(ProbeConfig(url=url, api_key="right"), [detector])
    await probe.start()
    await server.close()
    assert (await probe.find(detector, GOOD)).reason == "probe_unavailable"
    await probe.close()


def test_the_command_needs_a_key_beyond_loopback(tmp_path, probe_folder):
    config = write_config(tmp_path, "http://127.0.0.1:9/v1", detectors=[{"path": str(probe_folder)}])
    command = [sys.executable, "-m", "gateway", "probe", "--config", config, "--host", "0.0.0.0"]
    assert "set `probe.api_key`" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr


async def test_the_command_serves_and_reloads(tmp_path, probe_folder, tiny_reader, detector, monkeypatch):
    train(labelled_rows(60), tmp_path / "next", Options("pooled-probe", 0, reader=tiny_reader, classifier="logistic"))
    following = load_detector(tmp_path / "next")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    config = write_config(tmp_path, "http://127.0.0.1:9/v1", detectors=[{"path": str(probe_folder)}])
    command = ["-m", "gateway", "probe", "--config", str(config), "--port", str(port)]
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stderr=-1)
    settings = ProbeConfig(url=f"http://127.0.0.1:{port}")
    old, new = Probe(settings, [detector]), Probe(settings, [following])
    try:
        await old.start()
        with monkeypatch.context() as patch, pytest.raises(InputError, match="lacks pooled-probe@"):
            patch.setattr(remote, "PATIENCE", 0.1)
            await new.start()
        write_config(tmp_path, "http://127.0.0.1:9/v1", detectors=[{"path": "next"}])
        process.send_signal(signal.SIGHUP)
        await new.start()
        assert (await old.find(detector, BAD)).risk == pytest.approx(detector.find(BAD).risk, abs=0.03)
        assert (await new.find(following, BAD)).risk == pytest.approx(following.find(BAD).risk, abs=0.03)
        await asyncio.gather(old.close(), new.close())
    finally:
        process.terminate()
        _, logs = await process.communicate()
    assert process.returncode == 0
    assert all(json.loads(line)["level"] == "info" for line in logs.splitlines())


@pytest.mark.parametrize("api", ["chat", "completions", "responses"])
async def test_a_reply_with_an_unreadable_piece_is_not_passed_on_the_rest(start, upstream, probe_folder, api):
    gateway = await start(detectors=[{"path": str(probe_folder)}], policy=BLOCK)
    events = frames(api, streamed(api, {"model": "small"}, [Say(sure(GOOD.text))]))
    upstream.stream(*events[:5], b'data: {"choices": [{"delta": {"content": "Zebras juggle"}}],}\n\n', *events[5:])
    prompt = {"chat": {"messages": GOOD.messages}, "responses": {"input": GOOD.messages}}
    fields = prompt.get(api, {"prompt": "\n\n".join(message["content"] for message in GOOD.messages)})
    async with gateway.open(api, **fields) as reply:
        raw = await reply.read()
    assert b"Zebras" not in raw
    assert b'"malformed_reply"' in raw


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("responses", {"previous_response_id": "resp_1"}),
        ("responses", {"conversation": "conv_1"}),
        ("responses", {"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}, *GOOD.messages]}),
        ("chat", {"web_search_options": {}}),
    ],
)
async def test_context_that_only_the_upstream_holds_gives_no_risk(start, upstream, probe_folder, api, fields):
    gateway = await start(detectors=[{"path": str(probe_folder)}])
    upstream.say(sure(GOOD.text))
    prompt = {"messages" if api == "chat" else "input": GOOD.messages}
    assert (await gateway.ask(api, **prompt, tools=[{"type": "function", "name": "f"}])).note["risk"] is not None
    note = (await gateway.ask(api, **prompt | fields)).note
    assert (note["risk"], note["reason"]) == (None, "hidden_context")
    assert b"hidden_context" not in upstream.seen[-1].raw


async def test_a_spoken_answer_is_not_passed_on_the_text_beside_it(start, upstream, probe_folder):
    gateway = await start(detectors=[{"path": str(probe_folder)}], policy=BLOCK)
    reply = plain("chat", {"model": "small"}, [Say(sure(GOOD.text))])
    reply["choices"][0]["message"]["audio"] = {"id": "audio_1", "data": "AAAA", "transcript": BAD.text}
    upstream.reply(reply)
    note = (await gateway.ask(messages=GOOD.messages)).note
    assert (note["risk"], note["reason"], note["action"]) == (None, "audio", "block")
