"""Every action, on three APIs, streamed and plain."""

import asyncio

import pytest
from yarl import URL

from tests.support.gateway import Reply, eventually, exported
from tests.support.replies import INCLUDE, Say, frames, request_for, streamed, sure, unsure
from tests.support.upstream import mock_upstream

MESSAGE = "This answer was withheld because it may not be reliable."
SECRET = Say(unsure("Zorbl Quix"), reasoning="Maybe Zorbl.")
TOOLS = [{"type": "function", "function": {"name": "look_up"}}]
WITH_USAGE = {"stream_options": {"include_usage": True}}


def policy(*rules, **settings):
    defaults = {"name": "unsure", "score": "entropy", "above": 1.2, "action": "block"}
    return {"rules": [defaults | rule for rule in rules or [{}]], **settings}


def ending(reply):
    last = [each.get("response", each) for each in reply.documents if each.get("choices") != []][-1]
    if "choices" in last:
        return last["choices"][-1]["finish_reason"]
    return (last["incomplete_details"] or {"reason": "stop"})["reason"]


def usage(reply):
    return [each for document in reply.documents if (each := document.get("response", document).get("usage"))][-1]


def assert_withheld(reply):
    assert b"Zorbl" not in reply.raw
    assert b"Quix" not in reply.raw
    assert b"[90," not in reply.raw  # `bytes`
    assert "Zorbl" not in str(reply.headers)


def assert_numbered(reply):
    if "sequence_number" in reply.documents[0]:
        assert [each["sequence_number"] for each in reply.documents] == list(range(len(reply.documents)))


def script(api, say):
    body = request_for(api, logprobs=5, top_logprobs=5, include=[INCLUDE])
    return frames(api, streamed(api, body, [say]))


@pytest.mark.parametrize("action", ["flag", "block", "escalate"])
async def test_a_sure_answer_passes_whole(start, direct, api, stream, action):
    gateway = await start(policy=policy({"action": action} | ({"escalate_to": "big"} if action == "escalate" else {})))
    reply = await gateway.ask(api, stream)
    assert (reply.text(), reply.note["action"], reply.note["rule"]) == ("Paris is the capital.", "allow", None)
    assert len(reply.documents) == len((await direct.ask(api, stream)).documents)
    assert ("x-uncertainty-entropy" in reply.headers) == (not stream or action != "flag")


async def test_flag_delivers_the_answer_marked(start, upstream, api, stream):
    upstream.say(SECRET)
    reply = await (await start(policy=policy({"action": "flag"}))).ask(api, stream)
    assert (reply.text(), reply.note["action"], reply.note["rule"]) == ("Zorbl Quix", "flag", "unsure")


async def test_block_lets_nothing_of_the_answer_out(start, upstream, api, stream):
    upstream.say(SECRET)
    gateway = await start(policy=policy(), audit={"store_text": "all"})
    wanted = {"chat": {"logprobs": True}, "completions": {"logprobs": 9}, "responses": {"include": [INCLUDE]}}[api]
    reply = await gateway.ask(api, stream, headers={"x-uncertainty-detail": "tokens"}, **wanted, **WITH_USAGE)
    assert (reply.status, reply.text(), ending(reply)) == (200, MESSAGE, "content_filter")
    assert (reply.note["action"], reply.headers["x-uncertainty-action"], reply.note["spans"]) == ("block", "block", [])
    assert "tokens" not in reply.note
    assert usage(reply)["total_tokens"] == 12
    assert_withheld(reply)
    assert_numbered(reply)
    looked_up = await gateway.request("GET", f"/v1/uncertainty/{reply.note['id']}")
    assert looked_up.status == 200
    assert_withheld(looked_up)


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_blocked_json_answer_is_a_refusal_without_its_field_names(start, upstream, api, stream):
    upstream.say(unsure('{"Zorbl": "Quix"}'))
    form = {"type": "json_object"}
    gateway = await start(policy=policy({"message": "No."}))
    reply = await gateway.ask(
        api, stream, **({"response_format": form} if api == "chat" else {"text": {"format": form}})
    )
    assert reply.text() == ""
    assert b'"refusal":"No."' in reply.raw
    assert_withheld(reply)
    assert_withheld(await gateway.request("GET", f"/v1/uncertainty/{reply.note['id']}"))


async def test_a_rule_can_reply_with_an_error_that_is_not_retried(start, upstream, api, stream):
    upstream.say(SECRET)
    reply = await (await start(policy=policy({"reply": "error"}))).ask(api, stream)
    assert (reply.status, reply.headers["x-should-retry"]) == (422, "false")
    error = reply.json["error"]
    assert (error["code"], error["message"], error["uncertainty"]["action"]) == ("content_filter", MESSAGE, "block")
    assert_withheld(reply)


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize("how", ["content_filter", "error"])
async def test_each_choice_is_judged_alone(start, upstream, api, stream, how):
    upstream.say(SECRET, sure("Paris."), SECRET)
    reply = await (await start(policy=policy({"reply": how}))).ask(api, stream, n=3)
    assert [reply.text(index) for index in range(3)] == [MESSAGE, "Paris.", MESSAGE]
    assert [note["action"] for note in reply.notes] == ["block", "allow", "block"]
    assert_withheld(reply)


async def test_shadow_mode_records_the_decision_and_changes_nothing(start, upstream, api, stream):
    upstream.say(SECRET)
    gateway = await start(policy=policy(mode="shadow"))
    reply = await gateway.ask(api, stream, conversation="conv_1")
    assert (reply.text(), reply.note["action"], reply.note["rule"]) == ("Zorbl Quix", "allow", None)
    assert f'api="{api}",decision="block"'.encode() in (await gateway.request("GET", "/metrics")).raw


async def test_the_first_rule_that_fires_decides(start, upstream):
    upstream.say(SECRET)
    rules = policy(
        {"name": "trusted", "client": "staff", "action": "allow"},
        {"name": "other", "model": "big*"},
        {"name": "extreme", "above": 9},
        {"name": "mild", "model": "small", "action": "flag"},
    )
    gateway = await start(policy=rules, auth={"client_keys": {"staff": "s", "bot": "b"}})
    for key, model, decided in [("s", "big", "trusted"), ("b", "BIG-2", "other"), ("b", "small", "mild")]:
        assert (await gateway.ask(model=model, headers={"Authorization": f"Bearer {key}"})).note["rule"] == decided


@pytest.mark.parametrize(("on_unscored", "text"), [("block", MESSAGE), ("allow", "Zorbl Quix")])
async def test_a_missing_score_follows_on_unscored(start, upstream, api, on_unscored, text):
    upstream.stream(*frames(api, streamed(api, request_for(api), [SECRET])))
    reply = await (await start(policy=policy(on_unscored=on_unscored))).ask(api, stream=True)
    assert (reply.text(), reply.note["reason"]) == (text, "no_logprobs")


async def test_a_stream_that_overflows_the_buffer_is_blocked_and_cancelled(start, upstream, api):
    upstream.stream(*script(api, Say(sure("Zorbl " * 200)))[:-5], asyncio.Event())
    reply = await (await start(policy=policy(), limits={"held_bytes": 5000})).ask(api, stream=True)
    assert (reply.text(), reply.note["reason"], ending(reply)) == (MESSAGE, "held_too_large", "content_filter")
    await asyncio.wait_for(upstream.hung_up.wait(), 5)


@pytest.mark.parametrize(
    "steps",
    [
        [b'data: {"text": "Zorbl"}\n\n', b"data: [DONE]\n\n"],
        [b"data: Zorbl\n\n"],
        [b": Zorbl\n\n", b'data: {"error": {"message": "Zorbl", "failed_generation": "Zorbl"}}\n\n'],
    ],
)
async def test_a_stream_that_is_not_understood_is_not_released(start, upstream, api, steps):
    upstream.stream(*steps)
    reply = await (await start(policy=policy())).ask(api, stream=True)
    assert reply.status == 502
    assert_withheld(reply)


async def test_text_in_an_unreadable_chunk_blocks_an_answer_that_looks_sure(start, upstream, api):
    steps = script(api, Say(sure("Paris.")))
    upstream.stream(*steps[:-2], b'data: {"choices": [{"delta": {"content": "Zorbl\n\n', *steps[-2:])
    reply = await (await start(policy=policy())).ask(api, stream=True)
    assert (reply.text(), reply.note["reason"]) == (MESSAGE, "malformed_reply")
    assert_withheld(reply)


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (200, b"<html>Zorbl</html>", 502),
        (307, b"", 502),
        (400, {"error": {"message": "tool_use_failed", "failed_generation": "Zorbl"}}, 400),
        (500, {"error": {"message": "Failed to parse input at pos 0: Zorbl"}}, 500),
        (429, {"error": {"message": "slow down"}}, 429),
    ],
)
async def test_a_reply_that_is_no_answer_carries_none(start, upstream, api, status, body, expected):
    upstream.reply(body, status)
    reply = await (await start(policy=policy())).ask(api)
    assert (reply.status, "message" in reply.json["error"]) == (expected, True)
    assert_withheld(reply)


async def test_a_long_hold_sends_keep_alives_and_then_errors_in_the_stream(start, upstream, api):
    go_on = asyncio.Event()
    upstream.stream(*script(api, SECRET)[:-2], go_on, "reset")
    async with (await start(policy=policy(keep_alive_after=0.05))).open(api) as response:
        assert await response.content.readline() == b": keep-alive\n"
        go_on.set()
        reply = Reply(response.status, response.headers, await response.read())
    assert [each["error"]["code"] for each in reply.documents] == ["upstream_interrupted"]
    assert "x-uncertainty-id" in reply.headers
    assert_withheld(reply)


@pytest.mark.parametrize("api", ["chat", "responses"])
class TestToolCalls:
    async def test_pass_by_default(self, start, upstream, api, stream):
        upstream.say(Say(call='{"city": "Oslo"}'))
        reply = await (await start(policy=policy())).ask(api, stream, tools=TOOLS)
        assert reply.note["action"] == "allow"
        assert b"Oslo" in reply.raw

    async def test_only_the_text_beside_them_is_withheld(self, start, upstream, api, stream):
        upstream.say(Say(SECRET.tokens, SECRET.reasoning, call='{"city": "Oslo"}'))
        reply = await (await start(policy=policy({"reply": "error"}))).ask(api, stream, tools=TOOLS)
        assert (reply.note["action"], reply.text()) == ("block", "")
        assert ending(reply) == ("tool_calls" if api == "chat" else "stop")
        assert b"Oslo" in reply.raw
        assert_withheld(reply)
        assert_numbered(reply)

    @pytest.mark.parametrize("text", [[], sure("Sure."), SECRET.tokens])
    async def test_are_withheld_where_a_rule_judges_them(self, start, upstream, api, stream, text):
        upstream.say(Say(text, call='{"city": "Zorbl"}'))
        reply = await (await start(policy=policy({}, {"tool_calls": "judge"}))).ask(api, stream, tools=TOOLS)
        assert (reply.text(), ending(reply)) == (MESSAGE, "content_filter")
        assert_withheld(reply)


class TestEscalation:
    RULE = {"action": "escalate", "escalate_to": "big"}

    async def test_delivers_the_stronger_answer_and_reports_both(self, start, upstream, api, stream):
        upstream.say(SECRET, model="small")
        reply = await (await start(policy=policy(self.RULE))).ask(api, stream, **WITH_USAGE)
        note = reply.note
        assert (reply.text(), note["action"], note["rule"]) == ("Paris is the capital.", "escalate", "unsure")
        assert [(each["model"], each["action"]) for each in note["attempts"]] == [
            ("small", "escalate"),
            ("big", "allow"),
        ]
        assert note["id"] == reply.headers["x-uncertainty-id"] == note["attempts"][1]["id"]
        assert usage(reply)["total_tokens"] == 24
        assert_withheld(reply)
        assert_numbered(reply)

    async def test_happens_once(self, start, upstream, api, stream):
        upstream.say(SECRET)
        reply = await (await start(policy=policy(self.RULE))).ask(api, stream, **WITH_USAGE)
        assert (reply.text(), reply.note["action"], len(upstream.seen)) == (MESSAGE, "block", 2)
        assert usage(reply)["total_tokens"] == 24
        assert_withheld(reply)

    @pytest.mark.parametrize("api", ["chat", "completions"])
    async def test_replaces_only_the_doubtful_choices(self, start, upstream, api, stream):
        upstream.say(sure("Mine."), SECRET, model="small")
        upstream.say(SECRET, sure("Better."), model="big")
        reply = await (await start(policy=policy(self.RULE))).ask(api, stream, n=2, **WITH_USAGE)
        assert [reply.text(0), reply.text(1)] == ["Mine.", "Better."]
        assert [note["action"] for note in reply.notes] == ["allow", "escalate"]
        assert {each["id"] for each in reply.documents} == {"cmpl-small"}
        assert usage(reply)["total_tokens"] == 24
        assert_withheld(reply)

    async def test_blocks_if_the_stronger_model_fails_and_keeps_the_clients_key_from_it(
        self, start, upstream, api, stream
    ):
        upstream.say(SECRET)
        async with mock_upstream() as other:
            other.reply({"error": {"message": "no key"}}, 401)
            gateway = await start(policy=policy(self.RULE), routes=[{"model": "big", "base_url": other.url}])
            reply = await gateway.ask(api, stream, headers={"Authorization": "Bearer mine", "Cookie": "mine"})
            assert "mine" not in str(other.seen[0].headers)
        assert (reply.status, reply.text(), reply.note["action"]) == (200, MESSAGE, "block")


class TestSentences:
    RULE = {"release": "sentences"}

    async def test_each_goes_out_once_it_passes_and_a_failure_ends_the_stream(self, start, upstream, api):
        steps = script(api, Say(sure("Paris is big. It is old.") + unsure(" Zorbl Quix.") + sure(" More text here.")))
        early = next(n for n, frame in enumerate(steps) if b'" It"' in frame) + 1
        late = next(n for n, frame in enumerate(steps) if b'" More"' in frame) + 1
        go_on = asyncio.Event()
        upstream.stream(*steps[:early], go_on, *steps[early:late], asyncio.Event())
        async with (await start(policy=policy(self.RULE))).open(api) as response:
            raw = await asyncio.wait_for(response.content.readuntil(b'" big"'), 5)
            go_on.set()
            reply = Reply(response.status, response.headers, raw + await response.read())
        assert reply.text() == f"Paris is big. It is old.\n\n{MESSAGE}"
        assert (reply.note["action"], ending(reply)) == ("block", "content_filter")
        assert_withheld(reply)
        assert_numbered(reply)
        await asyncio.wait_for(upstream.hung_up.wait(), 5)

    @pytest.mark.parametrize(
        ("say", "text"),
        [
            (Say(sure("One is. Two is.\nThree.")), "One is. Two is.\nThree."),
            (
                Say(sure("Long and sure and fine and well.") + unsure(" Zorbl")),
                f"Long and sure and fine and well.\n\n{MESSAGE}",
            ),
            (Say(unsure("Zorbl.") + sure(" Fine. Fine. Fine.")), MESSAGE),
            (Say(sure("Fine.") + unsure(" Zorbl Quix."), reasoning=""), f"Fine.\n\n{MESSAGE}"),
            (Say(sure("<think>Zorbl. Yes.</think>") + unsure("Quix")), MESSAGE),
        ],
    )
    async def test_outcomes(self, start, upstream, api, say, text):
        upstream.say(say)
        reply = await (await start(policy=policy(self.RULE))).ask(api, stream=True)
        assert reply.text() == text
        assert_withheld(reply)
        assert_numbered(reply)

    async def test_a_sentence_is_not_judged_by_a_later_copy_of_itself(self, start, upstream, api):
        upstream.say(sure("Fine.\n") + unsure("Zorbl") + sure("\nZorbl"))
        assert_withheld(await (await start(policy=policy(self.RULE))).ask(api, stream=True))

    async def test_shadow_mode_records_what_sentence_release_would_do(self, start, upstream, tmp_path):
        upstream.say(sure("Long and sure and fine and well.") + unsure(" Zorbl"))
        gateway = await start(policy=policy(self.RULE, mode="shadow"))
        await gateway.ask(stream=True)
        assert [record["decision"] for record in await exported(tmp_path)] == ["block"]

    async def test_text_that_was_held_when_the_client_left_cannot_be_continued(self, start, upstream):
        upstream.stream(*script("responses", Say(sure("Fine.") + unsure(" Zorbl")))[:-4], asyncio.Event())
        gateway = await start(policy=policy(self.RULE))
        async with gateway.open("responses") as response:
            await response.content.readuntil(b"Fine")
        await asyncio.wait_for(upstream.hung_up.wait(), 5)
        assert (await gateway.ask("responses", previous_response_id="resp_small")).status == 400

    @pytest.mark.parametrize("api", ["chat", "responses"])
    async def test_reasoning_is_never_released_ahead_of_the_verdict(self, start, upstream, api):
        upstream.say(Say(sure("Fine. Fine.") + unsure(" Zorbl Quix Quix Quix."), reasoning="Zorbl?"))
        reply = await (await start(policy=policy(self.RULE))).ask(api, stream=True)
        assert reply.text() == MESSAGE
        assert_withheld(reply)


class TestSideDoors:
    @pytest.mark.parametrize(
        "path",
        [
            "/v1/chat/completions/",
            "/v1//chat/completions",
            "/v1/Chat/Completions",
            "/v1/%63hat%2fcompletions",
            "/v1/./chat/completions;x",
        ],
    )
    async def test_another_spelling_of_a_path_is_judged(self, start, upstream, path):
        upstream.say(SECRET)
        gateway = await start(policy=policy())
        async with gateway.session.post(URL(gateway.url + path, encoded=True), json=request_for("chat")) as response:
            assert (await response.json())["choices"][0]["finish_reason"] == "content_filter"

    @pytest.mark.parametrize(
        ("method", "path", "status"),
        [
            ("GET", "/v1/responses/resp_small", 403),
            ("GET", "/v1/chat/completions", 403),
            ("PUT", "/v1/chat/completions", 403),
            ("POST", "/v1/messages", 403),
            ("POST", "/v1/batches", 403),
            ("GET", "/v1/models", 200),
            ("POST", "/v1/embeddings", 200),
            ("POST", "/v1/files", 200),
        ],
    )
    async def test_only_harmless_and_listed_routes_pass(self, start, upstream, method, path, status):
        upstream.reply({})
        gateway = await start(policy=policy(pass_routes=["POST /v1/files"]))
        assert (await gateway.request(method, path)).status == status
        assert len(upstream.seen) == (status == 200)

    @pytest.mark.parametrize("fields", [{"background": True}, {"conversation": "conv_1"}])
    async def test_responses_that_the_upstream_would_keep_are_refused(self, start, upstream, fields):
        reply = await (await start(policy=policy())).ask("responses", **fields)
        assert (reply.status, reply.json["error"]["param"], upstream.seen) == (400, next(iter(fields)), [])

    async def test_a_withheld_response_cannot_be_continued(self, start, upstream, stream):
        upstream.say(SECRET, model="small")
        gateway = await start(policy=policy())
        reply = await gateway.ask("responses", stream)
        assert b"resp_small" not in reply.raw
        assert b'msg_1"' not in reply.raw
        given = reply.documents[-1].get("response", reply.documents[-1])["id"]
        for previous, status in [(given, 400), ("resp_small", 400), ("resp_big", 200)]:
            assert (await gateway.ask("responses", model="big", previous_response_id=previous)).status == status

    async def test_a_conversation_goes_on_without_the_withheld_items(self, start, upstream):
        gateway = await start(policy=policy({"release": "sentences"}))
        items = []
        for say, stream in [
            (sure("Fine.") + unsure(" Zorbl."), True),
            (Say(SECRET.tokens, call="{}"), False),
            (SECRET, False),
        ]:
            upstream.say(say)
            last = (await gateway.ask("responses", stream)).documents[-1]
            items += last.get("response", last)["output"]
        assert items[0]["id"] == "msg_1"
        await gateway.ask("responses", input=[{"id": "fc_withheld_" * times + "msg_1"} for times in (1, 2)])
        assert upstream.seen[-1].body["input"] == []
        await gateway.ask(
            "responses", input=[*({"type": "item_reference", "id": item["id"]} for item in items), *items]
        )
        assert [item.get("id") for item in upstream.seen[-1].body["input"]] == ["fc_1", None, None, None]

    async def test_a_client_that_leaves_a_held_stream_stops_the_upstream(self, start, upstream):
        upstream.stream(asyncio.Event())
        asking = asyncio.create_task((await start(policy=policy())).ask(stream=True))
        await eventually(lambda: upstream.seen)
        asking.cancel()
        await asyncio.wait_for(upstream.hung_up.wait(), 5)
