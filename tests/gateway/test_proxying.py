"""The gateway as a proxy: headers, errors, other routes, keys and transports."""

import asyncio
import gzip
import json
import socket
import ssl

import aiohttp
import pytest
import trustme
from aiohttp import web
from yarl import URL

from tests.support.gateway import eventually
from tests.support.replies import PATHS, Say, frames, plain, request_for, streamed, sure
from tests.support.upstream import mock_upstream

CHAT = PATHS["chat"]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def test_end_to_end_headers_cross_and_the_rest_do_not(gateway, upstream):
    theirs = {"x-request-id": "req_1", "Set-Cookie": "session=alice", "x-uncertainty-risk": "0", "Keep-Alive": "x"}
    upstream.reply(plain("chat", request_for("chat"), [Say(sure("Hi"))]), headers=theirs)
    ours = {"OpenAI-Project": "p", "Connection": "x-hop", "x-hop": "1", "Proxy-Authorization": "Basic x"}
    reply = await gateway.ask(headers=ours | bearer("mine"))
    assert (reply.headers["x-request-id"], reply.headers["Set-Cookie"]) == ("req_1", "session=alice")
    assert not {"x-uncertainty-risk", "Keep-Alive"} & set(reply.headers)
    seen = upstream.seen[0].headers
    assert (seen["OpenAI-Project"], seen["Authorization"]) == ("p", "Bearer mine")
    assert "x-hop" not in seen
    assert "Proxy-Authorization" not in seen
    await gateway.ask()
    assert "Cookie" not in upstream.seen[1].headers


@pytest.mark.parametrize("status", [307, 401, 429, 500, 503])
async def test_upstream_errors_pass_through_unrepeated(gateway, upstream, api, stream, status):
    headers = {"Retry-After": "7", "Content-Encoding": "gzip", "Location": upstream.url}
    upstream.reply(gzip.compress(b"<html>no</html>"), status, "text/html", headers)
    reply = await gateway.ask(api, stream)
    assert (reply.status, reply.raw, reply.headers["Retry-After"]) == (status, b"<html>no</html>", "7")
    assert "x-uncertainty-id" in reply.headers
    assert len(upstream.seen) == 1


async def test_a_page_in_place_of_an_answer_gets_no_score(gateway, upstream, api, stream):
    upstream.reply(b"<html>Sign in</html>", 200, "text/html")
    reply = await gateway.ask(api, stream)
    assert (reply.raw, reply.headers["Content-Security-Policy"]) == (b"<html>Sign in</html>", "sandbox")
    assert "x-uncertainty-entropy" not in reply.headers


async def test_a_malformed_chunk_passes_and_leaves_the_answer_unscored(gateway, upstream, api):
    steps = frames(api, streamed(api, request_for(api), [Say(sure("Hi there"))]))
    upstream.stream(steps[0], b"data: not json\n\n", *steps[1:])
    reply = await gateway.ask(api, stream=True)
    assert b"data: not json\n\n" in reply.raw
    assert (reply.text(), reply.note["reason"]) == ("Hi there", "malformed_reply")


async def test_a_compressed_reply_is_scored(gateway, upstream):
    body = plain("chat", request_for("chat", logprobs=True, top_logprobs=5), [Say(sure("Hi"))])
    upstream.reply(gzip.compress(json.dumps(body).encode()), headers={"Content-Encoding": "gzip"})
    assert (await gateway.ask()).note["status"] == "scored"


async def test_an_unreachable_upstream_is_502(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        gateway = await start(upstream={"base_url": f"http://127.0.0.1:{unused.getsockname()[1]}/v1"})
        for reply in (await gateway.ask(), await gateway.request("GET", "/v1/models")):
            assert (reply.status, reply.json["error"]["code"]) == (502, "upstream_unreachable")


async def test_a_silent_upstream_is_504(start, upstream, stream):
    upstream.handler = lambda request: asyncio.Event().wait()
    assert (await (await start(upstream={"timeout": 0.1})).ask(stream=stream)).status == 504


@pytest.mark.parametrize(
    ("end", "code"),
    [
        ([], "upstream_interrupted"),
        ([b'data: {"cho'], "upstream_interrupted"),
        ([0.05, "reset"], "upstream_interrupted"),
        ([9], "upstream_timeout"),
    ],
)
async def test_a_stream_that_dies_ends_in_an_error_event(start, upstream, api, end, code):
    steps = frames(api, streamed(api, request_for(api), [Say(sure("One two three four five six"))]))
    upstream.stream(*steps[:5], *end)
    reply = await (await start(upstream={"timeout": 0.3})).ask(api, stream=True)
    assert reply.documents[-1]["error"]["code"] == code
    assert (len(reply.documents), reply.notes) == (6, [])
    assert b"[DONE]" not in reply.raw
    if api == "responses":
        assert (reply.documents[-1]["type"], reply.documents[-1]["sequence_number"]) == ("error", 5)


@pytest.mark.parametrize("end", [[], [0.05, "reset"], [b"data: [DONE]"]])
async def test_a_finish_reason_completes_a_stream_however_it_closes(gateway, upstream, end):
    upstream.stream(*frames("chat", streamed("chat", request_for("chat"), [Say(sure("Hi"))]))[:-1], *end)
    reply = await gateway.ask(stream=True)
    assert (len(reply.notes), b"error" in reply.raw) == (1, False)


@pytest.mark.parametrize("sent", [None, 0, 2])
async def test_a_client_that_leaves_stops_the_upstream(gateway, upstream, sent):
    steps = frames("chat", streamed("chat", request_for("chat"), [Say(sure("One two"))]))
    upstream.stream(*steps[:sent], asyncio.Event())
    if sent is None:
        upstream.handler = lambda request: asyncio.Event().wait()
    asking = asyncio.create_task(gateway.ask(stream=True))
    await eventually(lambda: upstream.seen)
    await asyncio.sleep(0.05)
    asking.cancel()
    await asyncio.wait_for(upstream.hung_up.wait(), 5)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"", "JSON"),
        (b"{'a': 1}", "JSON"),
        (b"[]", "object"),
        (b'{"messages": [], "user": "\xff"}', "UTF-8"),
        (b'{"messages": ' + b"[" * 100_000, "nested"),
        (b'{"model": "m"}', "`messages`"),
        (b'{"messages": "hi"}', "`messages`"),
        (b'{"messages": [], "model": 3}', "`model`"),
        (b'{"messages": [], "stream": "yes"}', "`stream`"),
        (b'{"messages": [], "top_logprobs": "3"}', "`top_logprobs`"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_request_is_told_the_cause(gateway, upstream, body, named):
    reply = await gateway.request("POST", CHAT, data=body)
    assert (reply.status, reply.json["error"]["type"], upstream.seen) == (400, "invalid_request_error", [])
    assert named in reply.json["error"]["message"]


async def test_other_routes_pass_byte_for_byte(gateway, upstream):
    packed = gzip.compress(b'{"data": []}')
    upstream.reply(packed, 201, headers={"Content-Encoding": "gzip"})
    upload = bytes(range(256)) * 20_000
    path = "/v1/files/a%2Fb?after=x%20y&limit=2"
    async with gateway.session.put(URL(gateway.url + path, encoded=True), data=upload, auto_decompress=False) as reply:
        assert (reply.status, await reply.read()) == (201, packed)
    (seen,) = upstream.seen
    assert (seen.method, seen.path, seen.raw, seen.headers["Content-Length"]) == ("PUT", path, upload, str(len(upload)))


async def test_an_upload_is_streamed_whatever_its_size(start, upstream):
    async def parts():
        for _ in range(50):
            yield b"x" * 1000

    upstream.reply({})
    gateway = await start(limits={"request_bytes": 2000})
    assert (await gateway.request("POST", "/v1/files", data=parts())).status == 200
    assert len(upstream.seen[0].raw) == 50_000
    assert (await gateway.request("POST", CHAT, data=parts())).status == 413


async def test_a_download_that_breaks_off_does_not_look_complete(gateway, upstream):
    upstream.stream(b"part", 0.05, "reset")
    with pytest.raises(aiohttp.ClientPayloadError):
        await gateway.request("GET", "/v1/files/1/content")


async def test_websockets_pass_through(gateway, upstream):
    async def echo(request):
        await (peer := web.WebSocketResponse(protocols=["realtime"])).prepare(request)
        await peer.send_str((await peer.receive_str()).upper())
        await peer.close(code=4001)
        return peer

    upstream.handler = echo
    async with gateway.session.ws_connect(f"{gateway.url}/v1/realtime?model=m", protocols=["realtime"]) as peer:
        await peer.send_str("hello")
        assert (await peer.receive_str(), (await peer.receive()).data, peer.protocol) == ("HELLO", 4001, "realtime")


@pytest.mark.parametrize(
    "path", ["/v1/../admin", "/v1/%2e%2e/x", "/v1/a/%252e%252e/x", "/v1/..%5cx", "/v1/..;/x", "/x"]
)
async def test_a_path_cannot_leave_the_upstreams_prefix(gateway, upstream, path):
    async with gateway.session.get(URL(gateway.url + path, encoded=True)) as reply:
        assert (reply.status in (400, 404), upstream.seen) == (True, [])


async def test_routes_choose_the_upstream_by_model_and_keep_keys_apart(start, upstream):
    async with mock_upstream() as other:
        route = {"model": "llama*", "base_url": other.url, "headers": {"x-team": "a"}}
        gateway = await start(upstream={"api_key": "openai-key"}, routes=[route], auth={"client_keys": {"bot": "own"}})
        await gateway.ask(model="llama-3", headers=bearer("own"))
        await gateway.request("POST", "/v1/embeddings", json={"model": "llama-e", "input": "x"}, headers=bearer("own"))
        await gateway.ask(model="gpt", headers={"api-key": "own"})
    assert [(seen.headers["x-team"], seen.headers.get("Authorization")) for seen in other.seen] == [("a", None)] * 2
    assert [(seen.headers["Authorization"], seen.headers.get("api-key")) for seen in upstream.seen] == [
        ("Bearer openai-key", None)
    ]


async def test_client_keys_are_required_once_configured(start, upstream):
    gateway = await start(auth={"client_keys": {"bot": "own"}})
    assert [(await gateway.ask(headers=headers)).status for headers in ({}, bearer("no"), bearer("own"))] == [
        401,
        401,
        200,
    ]
    assert (await gateway.request("GET", "/v1/models")).status == 401
    assert (await gateway.request("GET", "/admin/anything", headers=bearer("own"))).status == 401
    assert len(upstream.seen) == 1


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "https://app.example"}, 200),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "other.example:8080", "Origin": "http://other.example:8080"}, 403),
    ],
)
async def test_a_web_page_cannot_spend_the_gateways_key(start, headers, status):
    gateway = await start(upstream={"api_key": "costly"}, auth={"allowed_origins": ["https://app.example"]})
    assert (await gateway.ask(headers=headers)).status == status


async def test_azures_paths_name_the_model_and_carry_its_key(start, upstream):
    rule = {"model": "prod", "score": "entropy", "above": 0, "action": "flag"}
    base_url = upstream.url.replace("/v1", "/openai")
    gateway = await start(upstream={"base_url": base_url, "api_key": "azure-key"}, policy={"rules": [rule]})
    path = "/openai/deployments/prod/chat/completions?api-version=2024-10-21"
    reply = await gateway.request("POST", path, json=request_for("chat"), headers={"api-key": "anything"})
    assert reply.note["action"] == "flag"
    assert (upstream.seen[0].path, upstream.seen[0].headers["api-key"]) == (path, "azure-key")


async def test_a_plain_client_reaches_an_azure_deployment(start, upstream):
    base_url = upstream.url.replace("/v1", "/openai/deployments/prod")
    await (await start(upstream={"base_url": base_url, "api_key": "k", "api_version": "2024-10-21"})).ask()
    assert upstream.seen[0].path == "/openai/deployments/prod/chat/completions?api-version=2024-10-21"
    assert (upstream.seen[0].headers["api-key"], upstream.seen[0].headers.get("Authorization")) == ("k", None)


async def test_a_private_ca_and_https_proxy(start, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    tunnels = []

    async def tunnel(reader, writer):
        async def copy(source, sink):
            while data := await source.read(65536):
                sink.write(data)
            sink.close()

        tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        far_reader, far_writer = await asyncio.open_connection(*tunnels[-1].split(":"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    async with mock_upstream(context) as secure:
        untrusting = await start(upstream={"base_url": secure.url})
        assert (await untrusting.ask()).json["error"]["code"] == "upstream_tls"
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        gateway = await start(upstream={"base_url": secure.url, "ca_file": "ca.pem"})
        assert (await gateway.ask()).note["status"] == "scored"
        assert tunnels == [URL(secure.url).authority]
    proxy.close()


async def test_logprobs_that_are_not_utf8_do_not_break_a_reply_that_needs_trimming(gateway, upstream):
    body = plain("chat", request_for("chat", logprobs=True, top_logprobs=5), [Say(sure("Hi"))])
    upstream.reply(json.dumps(body).encode().replace(b"Hi'", b"\xff"))
    assert (await gateway.ask(logprobs=True, top_logprobs=2)).text() == "Hi"


async def test_a_stream_that_dies_between_two_choices_is_not_complete(gateway, upstream):
    upstream.stream(*frames("chat", streamed("chat", request_for("chat"), [Say(sure("Hi"))]))[:-1], 0.05, "reset")
    assert (await gateway.ask(stream=True, n=2)).documents[-1]["error"]["code"] == "upstream_interrupted"


async def test_a_chunk_that_finishes_with_an_error_gets_no_score(gateway, upstream):
    chunks = streamed("chat", request_for("chat", logprobs=True, top_logprobs=5), [Say(sure("Hi"))])
    upstream.stream(*frames("chat", [*chunks[:-1], chunks[-1] | {"error": {"message": "lost"}}]))
    reply = await gateway.ask(stream=True)
    assert (reply.notes, reply.documents[-1]["error"]) == ([], {"message": "lost"})


async def test_an_upstream_that_does_not_read_a_large_request_is_504(start):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        gateway = await start(upstream={"base_url": f"http://127.0.0.1:{deaf.getsockname()[1]}", "timeout": 0.2})
        assert (await gateway.ask(user="x" * 12_000_000)).status == 504


async def test_a_preflight_borrows_no_key(start, upstream):
    gateway = await start(
        upstream={"base_url": f"{upstream.url}?key=k", "api_key": "k"}, auth={"client_keys": {"a": "b"}}
    )
    upstream.reply(b"")
    await gateway.request("OPTIONS", CHAT)
    assert (upstream.seen[0].path, upstream.seen[0].headers.get("Authorization")) == (CHAT, None)


async def test_what_lenient_upstreams_accept_passes(gateway, upstream):
    body = json.dumps(request_for("chat", logprobs=True, top_logprobs=3.0) | {"stream": 0}).encode("utf-8-sig")
    (choice,) = (await gateway.request("POST", CHAT, data=body)).json["choices"]
    assert len(choice["logprobs"]["content"][0]["top_logprobs"]) == 3
    await gateway.ask(logprobs=True, top_logprobs=-1)
    assert upstream.seen[1].body["top_logprobs"] == -1


async def test_top_logprobs_without_include_asks_for_none(gateway, stream):
    reply = await gateway.ask("responses", stream, top_logprobs=5)
    assert (reply.note["status"], b'"logprob"' in reply.raw) == ("scored", False)


async def test_odd_values_in_a_reply_cost_nothing(gateway, upstream):
    body = json.dumps(plain("chat", request_for("chat", logprobs=True, top_logprobs=5), [Say(sure("Hi"))]))
    upstream.reply(body.replace('"odd": 0', '"odd": -1e999').replace('"stop"', '{"type": "stop"}').encode())
    assert (await gateway.ask()).note["status"] == "scored"


async def test_choices_that_share_an_index_are_not_scored_as_one(gateway, upstream):
    body = plain("chat", request_for("chat", logprobs=True, top_logprobs=5), [Say(sure("Hi"))])
    upstream.reply(body | {"choices": body["choices"] * 2})
    assert (await gateway.ask()).note["reason"] == "malformed_reply"
