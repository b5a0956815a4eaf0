"""Runs the gateway from a config file, in this process or as `qualm serve`, and reads its replies."""

import asyncio
import json
import signal
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp
import yaml

from gateway.config_file import load_config
from gateway.server import serving
from tests.support.replies import PATHS, request_for


def write_config(folder, base_url, **config):
    config = {"listen": "127.0.0.1:0", "drain_timeout": 2, **config}
    config["upstream"] = {"base_url": base_url, **config.get("upstream", {})}
    config["audit"] = {"url": f"sqlite:///{folder}/audit.db", **config.get("audit", {})}
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    return path


@dataclass
class Reply:
    status: int
    headers: object
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)

    @property
    def documents(self):
        """The JSON of each event, or of the body."""
        if "event-stream" not in self.headers.get("Content-Type", ""):
            return [self.json]
        return [json.loads(line[6:]) for line in self.raw.split(b"\n") if line.startswith(b"data: {")]

    @property
    def notes(self):
        """The annotation of each choice, in the order of the choices."""
        found = {}
        for document in self.documents:
            for holder in (document, document.get("response", {}), *document.get("choices", ())):
                if "id" in holder.get("uncertainty", {}):
                    assert holder.get("index", 0) not in found, "a choice was annotated twice"
                    found[holder.get("index", 0)] = holder["uncertainty"]
        return [found[index] for index in sorted(found)]

    @property
    def note(self):
        (note,) = self.notes
        return note

    def text(self, index=0):
        text = ""
        for document in self.documents:
            for choice in document.get("choices", ()):
                if choice["index"] == index:
                    text += (
                        choice.get("text") or (choice.get("delta") or choice.get("message") or {}).get("content") or ""
                    )
            if document.get("type") == "response.output_text.delta":
                text += document["delta"]
            for item in document.get("output", ()):
                text += "".join(part.get("text", "") for part in item.get("content", ()))
        return text


class Client:
    def __init__(self, url, session):
        self.url, self.session = url, session

    async def request(self, method, path, **options):
        async with self.session.request(method, self.url + path, allow_redirects=False, **options) as response:
            return Reply(response.status, response.headers, await response.read())

    async def ask(self, api="chat", stream=False, headers=None, **fields):
        return await self.request("POST", PATHS[api], json=request_for(api, stream, **fields), headers=headers)

    def open(self, api="chat", **fields):
        """A streamed request, to read as it arrives."""
        return self.session.post(self.url + PATHS[api], json=request_for(api, True, **fields))


@asynccontextmanager
async def client_for(url):
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield Client(url, session)


@asynccontextmanager
async def gateway_in_process(config_file):
    async with serving(load_config(config_file)) as url, client_for(url) as client:
        yield client


@asynccontextmanager
async def gateway_process(config_file, *arguments, env=None):
    """Yields a client, with the `process` and the `logs` that it has written."""
    command = [sys.executable, "-m", "gateway", "serve", "--config", str(config_file), *arguments]
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE, env=env)
    logs, url = [], asyncio.get_running_loop().create_future()

    async def read_logs():
        async for line in process.stderr:
            logs.append(line.decode())
            if b'"listening"' in line and not url.done():
                url.set_result(json.loads(line)["url"])
        if not url.done():
            url.set_exception(RuntimeError("".join(logs)))

    reader = asyncio.create_task(read_logs())
    try:
        async with client_for(await url) as client:
            client.process, client.logs = process, logs
            yield client
    finally:
        with suppress(ProcessLookupError):
            process.send_signal(signal.SIGTERM)
        await process.wait()
        await reader


async def eventually(check, seconds=20):
    """Waits until `check`, plain or async, gives something true, and returns that."""
    async with asyncio.timeout(seconds):
        while True:
            result = check()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.02)


async def exported(folder):
    """The audit records of the gateway whose config is in this folder."""
    command = [sys.executable, "-m", "gateway", "audit", "export", "--config", str(folder / "config.yaml")]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return list(map(json.loads, (await process.communicate())[0].splitlines()))
