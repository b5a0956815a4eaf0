"""The routes behind the console."""

import random
import re
import shlex
import subprocess
import sys
import time

import pytest

from gateway.console.routes import routes
from tests.audit.samples import answer, record
from tests.console.harness import ADMIN, DETECTOR, KEY
from tests.support.replies import Say, sure, unsure

pytestmark = pytest.mark.asyncio(loop_scope="module")

GUARDED = [(each.method, each.path.replace("{id}", "unc_1")) for each in routes if each.path.startswith("/admin")]


def judged(risk, detector="wepr@aaaaaa", **fields):
    made = record(risk=risk, **fields)
    made.uncertainty.detector = detector
    return made


@pytest.mark.parametrize("auth", [{}, {"admin_keys": {"ada": KEY}, "client_keys": {"bot": "client-key"}}])
async def test_every_admin_route_needs_an_admin_key(site, auth):
    await site.start(auth=auth)
    for method, path in [*GUARDED, ("GET", "/admin"), ("GET", "/admin/other"), ("DELETE", "/admin/records")]:
        for key in (None, "", "client-key", KEY[:-1]):
            headers = {} if key is None else {"Authorization": f"Bearer {key}"}
            assert (await site.client.request(method, path, headers=headers)).status == 401, (path, key)
    assert not site.upstream.seen


async def test_the_page_needs_no_key_and_serves_only_its_own_files(site):
    await site.start(auth={"client_keys": {"bot": "client-key"}})
    page = await site.client.request("GET", "/console")
    policy = page.headers["Content-Security-Policy"]
    assert page.status == 200 and "default-src 'none'" in policy and "unsafe" not in policy
    assert (await site.client.request("GET", "/console/main.js")).headers["Content-Type"].startswith("text/javascript")
    assert (await site.client.request("GET", "/console/")).headers["Location"] == "../console"
    for name in ("page.py", "..%2Fpage.py", "static/main.js", "main.js%00"):
        assert (await site.client.request("GET", f"/console/{name}")).status == 404
    assert not site.upstream.seen


async def test_the_session_holds_no_key(site):
    await site.start(upstream={"api_key": "upstream-secret"}, detectors=[DETECTOR])
    session = await site.admin("session")
    assert "upstream-secret" not in str(session) and KEY not in str(session)
    assert [each["model"] for each in session["detector_models"]] == ["small"]


async def test_a_bad_query_is_named(site):
    await site.start()
    for query, named in {
        "records?above=high": "above",
        "records?above=nan": "above",
        "records?since=yesterday": "yesterday",
        "records?cursor=x": "cursor",
        "records?label=any&cursor=x": "cursor",
        "records?modle=small": "modle",
        "scores?model=small&score=luck": "score",
        "traffic": "model",
        "traffic?model=small&utc_offset=99999": "utc_offset",
    }.items():
        reply = await site.client.request("GET", f"/admin/{query}", headers=ADMIN)
        assert (reply.status, named in reply.json["error"]["message"]) == (400, True), query


async def test_traffic_is_counted_by_the_viewers_day(site):
    offset = 5.5 * 3600
    midnight = (time.time() + offset) // 86400 * 86400 - offset - 86400
    blank = record(time=midnight + 3)
    blank.uncertainty.status = "unscored"
    await site.seed(
        [
            record(time=midnight - 1, action="block"),
            record(time=midnight),
            record(time=midnight + 1, decision="block", shadow=True),
            record(time=midnight + 2, outcome="upstream_error"),
            blank,
            record(time=midnight, model="other"),
            record(time=midnight, model="", outcome="refused"),
            record(time=midnight - 40 * 86400),
        ]
    )
    await site.start()
    traffic = await site.admin("traffic", model="small", since="30d", utc_offset=330)
    at = round((midnight - traffic["start"]) / 86400)
    assert (traffic["step"], traffic["start"] + at * 86400) == (86400, midnight)
    expected = {"answers": [1, 3], "blocked": [1, 0], "would_block": [0, 1], "unscored": [0, 1], "failed": [0, 1]}
    assert {name: traffic[name][at - 1 : at + 1] for name in expected} == expected
    assert sum(traffic["answers"]) == 4
    assert sum((await site.admin("traffic", model="small"))["answers"]) == 5
    assert await site.admin("models", since="30d") == [
        {"model": "small", "answers": 4, "blocked": 1, "unscored": 1, "failed": 1},
        {"model": "other", "answers": 1, "blocked": 0, "unscored": 0, "failed": 0},
    ]


@pytest.mark.parametrize("score", ["risk", "entropy", "perplexity"])
async def test_each_stop_of_the_slider_counts_as_a_rule_would(site, score):
    chance = random.Random(0)
    made = [judged(round(chance.random(), 2), given=answer(doubt=chance.uniform(0.01, 0.9))) for _ in range(300)]
    await site.seed([*made, judged(0.5, outcome="disconnected"), judged(0.5, model="other")])
    await site.start()
    site.upstream.say(Say([], call="{}"))
    assert (await site.client.ask(model="small")).note["reason"] == "no_text"
    for index, each in enumerate(made[:9]):
        await site.label(each.id, index % 3 == 0)
    found = await site.admin("scores", model="small", score=score)
    values = [each.uncertainty.scores.get(score, each.uncertainty.risk) for each in made]

    def passing(some):
        return [sum(not value > stop for value in some) for stop in found["stops"]]

    assert (found["answers"], found["scored"], found["passed"]) == (300, 300, passing(values))
    assert (found["labels"]["passed"], found["labels"]["passed_wrong"]) == (passing(values[:9]), passing(values[:9:3]))
    assert found["random_labels"]["total"] == 0
    assert all(len(str(stop)) <= 5 for stop in found["stops"])


async def test_risks_of_two_detector_versions_are_never_mixed(site):
    await site.seed([judged(0.9, "wepr@01d000"), judged(0.9, "wepr@01d000"), judged(0.1), judged(None), record()])
    await site.start()
    latest = await site.admin("scores", model="small")
    assert (latest["detector"], latest["answers"], latest["scored"], latest["passed"][50]) == ("wepr@aaaaaa", 2, 1, 1)
    older = await site.admin("scores", model="small", detector="wepr@01d000")
    assert (older["scored"], older["passed"][50]) == (2, 0)


async def test_an_opened_record_has_the_token_scores_that_its_client_got(site):
    await site.start(detectors=[DETECTOR])
    site.upstream.say(sure("😀 It was") + unsure(" Zorblat") + sure(". He was") + unsure(" tall") + sure("."))
    note = (await site.client.ask(headers={"x-uncertainty-detail": "tokens"})).note
    opened = await site.admin(f"records/{note['id']}")
    assert opened["tokens"] == [pytest.approx(token, abs=1e-5) for token in note["tokens"]]
    assert max(token["risk"] for token in opened["tokens"]) > 0


async def test_odd_text_and_messages_can_be_listed_and_opened(site):
    await site.start()
    parts = [{"type": "image_url", "image_url": {"url": "x"}}, {"type": "text", "text": "half \ud83d\0"}]
    for messages in ([], [{"content": 7}], [{"role": "user", "content": parts}]):
        opened = await site.admin(f"records/{(await site.client.ask(messages=messages)).note['id']}")
    (message,) = opened["text"]["messages"]
    assert re.fullmatch("half .\0", message["text"])
    assert [each["question"] for each in (await site.admin("records"))["records"]] == [message["text"], "", ""]


async def test_the_commands_shown_train_a_detector(site):
    model = "-my model's $(name)"
    made = [record(answer(doubt=0.02 * n, question=f"Question {n}?"), model=model) for n in range(1, 41)]
    await site.seed([*made, escaping := record(model="a\x1b[201~\nb")])
    await site.start()
    for index, each in enumerate([*made, escaping]):
        await site.label(each.id, index >= 20)
    by_model = {each["model"]: each for each in (await site.admin("labels"))["models"]}
    assert by_model[escaping.model]["commands"] is None
    assert (by_model[model]["labelled"], by_model[model]["hallucinated"]) == (40, 20)
    script = f'qualm() {{ {shlex.quote(sys.executable)} -m gateway "$@"; }}\n{by_model[model]["commands"]["train"]}'
    done = subprocess.run(["sh", "-ec", script], cwd=site.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (site.folder / "trained/my-model-s-name/detector.json").exists()
