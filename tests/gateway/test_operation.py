"""`qualm serve` and `qualm check` as processes."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.gateway.test_negotiation import error, refuse
from tests.gateway.test_policy import policy
from tests.support.gateway import client_for, eventually, gateway_process, write_config
from tests.support.replies import Say, frames, request_for, streamed, sure, unsure


async def ask_anew(url):
    async with client_for(url) as client:
        return await client.ask()


@pytest.mark.parametrize("workers", [1, 2])
async def test_reloading_counting_and_draining(upstream, tmp_path, workers):
    upstream.say(unsure("Zorbl"))
    config = write_config(tmp_path, upstream.url, drain_timeout=20)
    async with gateway_process(config, "--workers", str(workers)) as gateway:

        def logged(words):
            return sum(words in line for line in gateway.logs)

        async def actions():
            return {reply.note["action"] for reply in await asyncio.gather(*(ask_anew(gateway.url) for _ in range(20)))}

        await eventually(lambda: logged("listening") == workers)
        assert await actions() == {"allow"}
        write_config(tmp_path, upstream.url, drain_timeout=20, policy=policy({"action": "flag"}))
        gateway.process.send_signal(signal.SIGHUP)
        await eventually(lambda: logged("reloaded the config") == workers)
        assert await actions() == {"flag"}

        config.write_text("policy: {rule: []}")
        gateway.process.send_signal(signal.SIGHUP)
        await eventually(lambda: logged("did you mean `rules`") == workers)
        if workers > 1:
            psutil.Process(gateway.process.pid).children()[0].kill()
            await eventually(lambda: logged("listening") == 3)
        assert await actions() == {"flag"}
        metrics = (await gateway.request("GET", "/metrics")).raw.decode()
        assert re.findall(r'qualm_choices_total\{.*decision="flag".*\} (.*)', metrics) == ["40.0"]
        assert f'qualm_reloads_total{{result="refused"}} {workers}.0' in metrics
        assert (await gateway.request("GET", "/readyz")).status == 200

        steps, go_on = frames("chat", streamed("chat", request_for("chat"), [Say(sure("One two"))])), asyncio.Event()
        upstream.stream(*steps[:2], go_on, *steps[2:])
        async with gateway.open() as response:
            gateway.process.send_signal(signal.SIGTERM)
            await eventually(lambda: logged("draining") == workers)
            await asyncio.sleep(0.2)
            go_on.set()
            assert (await response.read()).endswith(b"data: [DONE]\n\n")
        assert await gateway.process.wait() == 0


def test_workers_that_cannot_start_stop_the_gateway(tmp_path):
    config = write_config(tmp_path, "http://127.0.0.1:9/v1", audit={"url": f"sqlite:///{tmp_path}"})
    command = [sys.executable, "-m", "gateway", "serve", "--config", config, "--workers", "2"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, "the audit log at" in result.stderr) == (1, True)


async def test_logs_hold_no_secrets_and_serving_needs_no_heavy_library(upstream, tmp_path):
    detectors = [{"path": "builtin:smollm2-360m", "model": "*"}]
    config = write_config(tmp_path, upstream.url + "?key=SECRET", upstream={"api_key": "SECRET"}, detectors=detectors)
    async with gateway_process(config, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}) as gateway:
        upstream.say(sure("SECRET"))
        assert (await gateway.ask(user="SECRET", headers={"Authorization": "Bearer SECRET"})).note["risk"]
        upstream.stream(b"data: SECRET\n\n", "reset")
        await gateway.ask(stream=True)
        reader, writer = await asyncio.open_connection(*gateway.url.removeprefix("http://").split(":"))
        writer.write(b"GET /v1/models?SECRET HTTP/1.1\r\nAuthorization : Bearer SECRET\r\n\r\n")
        assert b" 400 " in await reader.readline()
        writer.close()
    logs = "".join(gateway.logs)
    assert "call failed" in logs
    assert "SECRET" not in logs
    assert not re.search(r"\| +(torch|sklearn|scipy|transformers|openai)$", logs, re.MULTILINE)


async def check(config, *arguments):
    command = [sys.executable, "-m", "gateway", "check", "--config", str(config), "--model", "small", *arguments]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode(), process.returncode


async def test_check_says_what_the_upstream_gives(upstream, tmp_path):
    refuse(upstream, 400, error("top_logprobs must be <= 3"), lambda body, _: body.get("top_logprobs", 0) > 3)
    printed, status = await check(write_config(tmp_path, upstream.url), "--json")
    assert (json.loads(printed)["top_logprobs"], status) == (3, 0)


async def test_check_says_what_will_be_held_and_always_blocked(upstream, tmp_path):
    refuse(upstream, 403, error("no"), lambda body, _: "logprobs" in body)
    config = write_config(tmp_path, upstream.url, policy=policy({"name": "low", "above": 1}, {}))
    printed, _ = await check(config)
    for words in ("small refuses logprobs", "answers are always blocked", "held until the verdict", "low comes first"):
        assert words in printed
    upstream.reply(error("Incorrect key sk-abc"), 401)
    printed, status = await check(config)
    assert (status, "--api-key" in printed, "sk-abc" in printed) == (1, True, False)
