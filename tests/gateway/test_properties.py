"""What must hold for any answer and any cutting of its bytes."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.proxy.events import Splitter
from tests.gateway.test_policy import policy
from tests.gateway.test_scoring import asking_for, without_annotation
from tests.support.replies import Say, request_for, streamed, sure, unsure

through_a_server = settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])

TEXT = st.text(
    st.sampled_from(list('ab Zq.\n"\\{}[]:,é你😀\u2028\x00\ud83d')) | st.characters(codec="utf-8"), max_size=20
)
PIECES = st.builds(lambda make, text: make(text), st.sampled_from([sure, unsure]), TEXT | st.just('"logprobs": null'))
TOKENS = st.lists(PIECES, max_size=4).map(lambda parts: [token for part in parts for token in part])


def cut(data, cuts):
    places = sorted(place % (len(data) + 1) for place in cuts)
    return [data[start:end] for start, end in zip([0, *places], [*places, None], strict=True) if data[start:end]]


def split(chunks):
    splitter = Splitter(1 << 20, 1 << 20)
    return [event.encode() for events in (*map(splitter.feed, chunks), splitter.close()) for event in events]


@given(
    st.lists(
        st.sampled_from([b"data: ", b"data:", b"event: e", b": c", b"\n", b"\r", b"\r\n", b"{}", "\u2028".encode()])
    ),
    st.lists(st.integers(0, 200)),
)
def test_any_split_of_the_same_bytes_gives_the_same_events(parts, cuts):
    data = b"".join(parts)
    assert split(cut(data, cuts)) == split([data]) == split(cut(data, range(len(data))))


@pytest.mark.parametrize(
    ("sent", "relayed"),
    [
        (b"data:1\r\n\r\n", [b"data: 1\n\n"]),
        (b"\xef\xbb\xbfdata: 1\r\r", [b"data: 1\n\n"]),
        (b'data: {"a":\ndata: 1}\nid: 7\n\n', [b'id: 7\ndata: {"a": 1}\n\n']),
        (b": alive\n\nevent: e\ndata: 1\n\n", [b": alive\n\n", b"event: e\ndata: 1\n\n"]),
    ],
)
def test_every_legal_framing_is_read(sent, relayed):
    assert split([sent]) == relayed


@through_a_server
@given(tokens=TOKENS, k=st.sampled_from([None, 0, 3]), cuts=st.lists(st.integers(0, 10_000), max_size=8))
async def test_stream_equals_plain_equals_the_upstreams(gateway, direct, upstream, api, tokens, k, cuts):
    upstream.handler = upstream.answer
    upstream.say(tokens)
    whole = await gateway.ask(api, **asking_for(api, k))
    assert without_annotation(whole.json) == (await direct.ask(api, **asking_for(api, k))).json
    theirs = await direct.ask(api, stream=True, **asking_for(api, k))
    upstream.stream(
        *(step for chunk in cut((await direct.ask(api, True, **asking_for(api, 5))).raw, cuts) for step in (chunk, 0))
    )
    ours = await gateway.ask(api, stream=True, **asking_for(api, k))
    assert without_annotation(ours.documents) == theirs.documents
    assert ours.note | {"id": 0} == whole.note | {"id": 0}
    assert ours.note["reason"] in ("no_detector", "no_text")


@pytest.fixture(params=[{}, {"reply": "error"}, {"release": "sentences"}, {"action": "escalate", "escalate_to": "big"}])
async def blocking(request, start):
    return await start(policy=policy({"above": 0.5} | request.param))


@through_a_server
@given(
    before=st.sampled_from(["", "Yes. ", "Yes.\n"]),
    after=TEXT,
    stream=st.booleans(),
    k=st.sampled_from([None, 2]),
    call=st.sampled_from([None, "{}"]),
    reasoning=st.sampled_from(["", "Xyzzy"]),
    place=st.sampled_from(["top", "choice", "comment", "nowhere"]),
)
async def test_no_blocked_text_is_in_any_byte_sent(
    blocking, upstream, api, before, after, stream, k, call, reasoning, place
):
    say = Say(sure(before) + unsure(f"Xyzzy Xyzzy{after}"), reasoning, call)
    upstream.handler = upstream.answer
    upstream.say(say)
    if stream and place != "nowhere":  # servers repeat the text in fields of their own, such as llama.cpp's `__verbose`
        documents = streamed(api, request_for(api, **asking_for(api, 5)), [say])
        last = documents[-1]
        holder = last if place == "top" else last["response"] if api == "responses" else last["choices"][0]
        holder["verbose"] = "Xyzzy"
        steps = [f"data: {json.dumps(each)}\n\n".encode() for each in documents]
        upstream.stream(*steps[:-1], b": Xyzzy\n\n" if place == "comment" else b"", steps[-1])
    reply = await blocking.ask(api, stream, headers={"x-uncertainty-detail": "tokens"}, **asking_for(api, k))
    assert b"Xyzzy" not in reply.raw
    assert b'"block"' in reply.raw
