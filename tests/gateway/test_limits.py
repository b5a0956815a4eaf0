"""Past a limit comes a quick, clear refusal. Peers that stall or flood cost only their own request."""

import asyncio
import gzip

import pytest

from tests.support.gateway import eventually
from tests.support.replies import PATHS

BALLOON = gzip.compress(b" " * 30_000_000)


async def connect(gateway, head):
    reader, writer = await asyncio.open_connection(*gateway.url.removeprefix("http://").split(":"))
    writer.write(f"POST {PATHS['chat']} HTTP/1.1\r\nHost: localhost\r\n{head}".encode())
    return reader, writer


async def test_a_prompt_of_20_megabytes_passes(gateway, upstream):
    prompt = "A long story. " * 1_500_000
    assert (await gateway.ask(messages=[{"role": "user", "content": prompt}])).note["status"] == "scored"
    assert upstream.seen[0].body["messages"][0]["content"] == prompt


@pytest.mark.parametrize(
    ("head", "status"),
    [("Content-Length: 999999999\r\n\r\n", b"413"), ("Content-Length: 10\r\n\r\n{", b"408")],
)
async def test_a_body_that_is_too_large_or_stalls_is_refused(start, head, status):
    reader, writer = await connect(await start(limits={"client_timeout": 0.1}), head)
    assert status in await asyncio.wait_for(reader.readline(), 5)
    writer.close()


@pytest.mark.parametrize("path", [PATHS["chat"], "/v1/uncertainty/score"])
@pytest.mark.parametrize("value", [[], 1, "a", {"\\": '"'}])
async def test_a_body_of_very_many_values_is_refused(start, path, value):
    gateway = await start(limits={"request_values": 100})
    reply = await gateway.request("POST", path, json={"messages": [value] * 500})
    assert (reply.status, "JSON values" in reply.json["error"]["message"]) == (413, True)


async def test_json_inside_a_prompt_is_one_value(start):
    gateway = await start(limits={"request_values": 100})
    reply = await gateway.ask(messages=[{"role": "user", "content": '{"a": ["\\", 1, [2]]},' * 500 + "\\"}])
    assert reply.note["status"] == "scored"


async def test_a_prompt_that_cannot_be_carried_unchanged_is_refused(gateway, upstream):
    private = {"role": "user", "content": "\U0010d800"}
    assert (await gateway.ask(messages=[private])).status == 200
    refused = await gateway.ask(messages=[private, {"role": "user", "content": "\ud83d"}])
    assert (refused.status, [seen.body["messages"] for seen in upstream.seen]) == (400, [[private]])


async def test_a_compressed_request_is_measured_unpacked(start):
    gateway = await start(limits={"request_bytes": 100_000})
    reply = await gateway.request("POST", PATHS["chat"], data=BALLOON, headers={"Content-Encoding": "gzip"})
    assert reply.status == 413


async def test_a_compressed_reply_that_balloons_is_refused(start, upstream):
    upstream.reply(BALLOON, headers={"Content-Encoding": "gzip"})
    reply = await (await start(limits={"event_bytes": 100_000})).ask()
    assert (reply.status, reply.json["error"]["code"]) == (502, "upstream_reply_too_large")


@pytest.mark.parametrize(("piece", "limit"), [(b"x" * 1000, "event_bytes"), (b": x\n\n" * 200, "stream_bytes")])
async def test_an_endless_line_or_stream_is_cut_off(start, upstream, piece, limit):
    upstream.stream(*[piece, 0] * 200, asyncio.Event())
    reply = await (await start(limits={limit: 100_000})).ask(stream=True)
    assert limit in reply.documents[-1]["error"]["message"]
    await asyncio.wait_for(upstream.hung_up.wait(), 5)


async def test_a_client_that_stops_reading_is_dropped_with_its_upstream(start, upstream):
    upstream.stream(*[b": %b\n\n" % (b"x" * 100_000)] * 500, asyncio.Event())
    body = '{"messages": [], "stream": true}'
    _, writer = await connect(await start(limits={"client_timeout": 0.2}), f"Content-Length: {len(body)}\r\n\r\n{body}")
    await asyncio.wait_for(upstream.hung_up.wait(), 10)
    writer.close()


async def test_requests_past_the_limit_are_refused_at_once(start, upstream):
    go_on = asyncio.Event()
    upstream.stream(go_on)
    gateway = await start(limits={"requests": 1})
    first = asyncio.create_task(gateway.ask(stream=True))
    await eventually(lambda: upstream.seen)
    refused = await gateway.ask()
    assert (refused.status, refused.headers["Retry-After"], len(upstream.seen)) == (503, "1", 1)
    assert (await gateway.request("GET", "/healthz")).status == 200
    go_on.set()
    await first
