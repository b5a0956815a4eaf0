"""Signing in and the playground, in Chromium."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.console.harness import DETECTOR, HTML, KEY, ask, doubtful
from tests.support.replies import Say, frames, request_for, streamed, sure, unsure

expect = pytest.importorskip("playwright.async_api").expect
pytestmark = pytest.mark.asyncio(loop_scope="module")

BLOCK = {"name": "unsure", "score": "entropy", "above": 1, "action": "block"}
GUESS = sure("It was") + unsure(" Zorblatt") + sure(", in") + unsure(" 1,024.5") + sure(" days.")


def chunks(tokens, **fields):
    return streamed("chat", request_for("chat", True, **fields), [Say(tokens)])


async def test_the_links_key_leaves_the_address_and_lasts_for_the_tab(site, page):
    await site.start()
    await site.open(page)
    assert "key" not in page.url
    assert KEY not in await page.evaluate("JSON.stringify(localStorage) + document.cookie")
    await page.reload()
    await page.get_by_role("button", name="Sign out").click()
    for key in ("wrong", "密钥", f" {KEY} "):
        await expect(page.get_by_label("Admin key")).to_have_value("")
        await expect(page.get_by_text("That key was refused")).to_have_count(int(key != "wrong"))
        await page.get_by_label("Admin key").fill(key)
        await page.keyboard.press("Enter")
    await expect(page.get_by_label("Question")).to_be_focused()


async def test_without_admin_keys_it_says_how_to_add_one(site, page):
    await site.start(auth={})
    await page.goto(f"{site.url}/")
    await expect(page.locator(".snippet")).to_contain_text("admin_keys")


async def test_words_are_shaded_while_the_answer_streams(site, page):
    await site.start(detectors=[DETECTOR])
    steps, go_on = frames("chat", chunks(GUESS, logprobs=True, top_logprobs=5)), asyncio.Event()
    site.upstream.stream(*steps[:5], go_on, *steps[5:])
    await site.open(page)
    await page.get_by_role("button", name="Context", exact=True).click()
    await page.get_by_role("textbox", name="Context").fill("Some passage.")
    await ask(page, until=".word:text-is('Zorblatt')")
    assert await doubtful(page) == ["Zorblatt"]
    await expect(page.locator(".scores")).to_contain_text("Tokens4")
    await page.locator(".word", has_text="was").hover()
    await expect(page.get_by_role("tooltip")).not_to_contain_text("risk")
    go_on.set()
    await expect(page.get_by_role("tooltip")).to_contain_text("risk")
    await page.get_by_text("Open in Review").wait_for()
    (stored,) = (await site.admin("records"))["records"]
    await expect(page.locator(".figure")).to_have_text(f"{stored['risk']:.0%}")
    await expect(page.locator(".key")).to_contain_text("Word risk")
    await page.get_by_role("button", name="Entropy").click()
    assert await doubtful(page) == ["Zorblatt", "1,024.5"]
    asked = site.upstream.seen[-1]
    assert asked.body["messages"][-1]["content"] == "Context: Some passage.\n\nQuestion: Who?"
    assert all("authorization" not in each.headers for each in site.upstream.seen)


async def test_hover_and_keys_show_the_alternatives(site, page):
    await site.start()
    site.upstream.say(sure("It was") + unsure(" Bob") + sure(" or") + unsure(" Eve"))
    await site.open(page)
    await ask(page)
    await page.locator(".word", has_text="Eve").hover()
    rows = page.locator(".popover li")
    await expect(rows).to_have_text(["·Evechosen30%", "·Eve'21%", "·Eve''15%", "·Eve'''10%", "·Eve''''7.2%"])
    await page.mouse.move(0, 0)
    await page.get_by_role("button", name="Ask", exact=True).focus()
    for key, word in (("Tab", "It"), ("ArrowDown", "Bob"), ("ArrowRight", "or"), ("End", "Eve")):
        await page.keyboard.press(key)
        await expect(page.locator(".popover strong")).to_have_text(word)
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("tooltip")).to_be_hidden()
    styles = "all => all.map(each => getComputedStyle(each).textDecorationStyle)"
    assert await page.locator(".key .swatch").evaluate_all(styles) == ["dotted", "solid", "wavy"]


async def test_html_in_an_answer_stays_text(site, page):
    await site.start()
    site.upstream.say([(HTML, unsure("x")[0][1])])
    await site.open(page)
    await ask(page, HTML)
    await page.locator(".word", has_text="bold").hover()
    assert await page.locator(".shaded").text_content() == HTML
    await expect(page.locator(".popover .chosen")).to_contain_text(HTML)
    await expect(page.locator("main :is(img, script, b)")).to_have_count(0)
    parse = "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
    assert await page.evaluate(parse) == "TypeError"


async def test_it_works_under_a_reverse_proxys_prefix(site, page):
    await site.start()
    base, asked = site.client.url, []

    async def strip_prefix(route):
        asked.append(route.request.url)
        await route.fulfill(response=await route.fetch(url=route.request.url.replace("/qualm/", "/")))

    await page.route("**", strip_prefix)
    await page.goto(f"{base}/qualm/console#key={KEY}")
    await expect(page.get_by_role("combobox", name="Model")).to_have_value("small")
    await ask(page, until=".footnote")
    assert all(url.startswith(f"{base}/qualm/") for url in asked)


async def test_shading_lands_on_the_right_characters(site, page):
    await site.start()
    certain, unsure_ranks = sure("x")[0][1], unsure("x")[0][1]
    pieces = {
        "👩‍👩‍👧🇫🇷 ": False,
        "𠮷野家在": False,
        "北京": True,
        "，\n\n  不在上海 ": False,
        "🎉": True,
        " e\u0301te\u0301 ": False,
        "ok": True,
    }
    documents = chunks(
        [(piece, unsure_ranks if is_unsure else certain) for piece, is_unsure in pieces.items()],
        logprobs=True,
        top_logprobs=5,
    )
    # As from OpenAI, two tokens share the bytes of one emoji.
    listed = documents[5]["choices"][0]["logprobs"]["content"]
    listed[:] = [
        listed[0] | {"token": "\\xf0\\x9f", "bytes": [240, 159]},
        listed[0] | {"token": "\\x8e\\x89", "bytes": [142, 137]},
    ]
    site.upstream.stream(*frames("chat", documents))
    await site.open(page)
    await ask(page)
    for _ in ("in the playground", "in the log"):
        assert await page.locator(".shaded").text_content() == "".join(pieces)
        assert await doubtful(page) == ["北", "京", "🎉", "ok"]
        await expect(page.locator(".word").first).to_have_text("👩‍👩‍👧")
        await page.locator(".word", has_text="🎉").hover()
        await expect(page.locator(".popover .ranking")).to_have_count(2)
        await page.locator(".word", has_text="ok").focus()
        await expect(page.locator(".popover .chosen")).to_have_text("okchosen30%")
        await page.goto(f"{site.url}#/review")
        await page.locator(".record").wait_for()


async def test_shading_survives_a_cut_surrogate_pair_and_scripts_without_spaces(site, page):
    await site.start()
    certain, unsure_ranks = sure("x")[0][1], unsure("x")[0][1]
    pieces = ["\ud83d", "\ude00", "\ud83d", "\ude00", " a", " b", " c", " نجيب", " محفوظ", " ฉัน", "รัก", "ภาษา"]
    site.upstream.say([(piece, unsure_ranks if piece in (" b", " نجيب", "รัก") else certain) for piece in pieces])
    await site.open(page)
    await ask(page)
    assert await page.locator(".shaded").text_content() == "😀😀 a b c نجيب محفوظ ฉันรักภาษา"
    assert await doubtful(page) == ["b", "نجيب", "รัก"]
    await page.locator(".word", has_text="b").focus()
    await expect(page.locator(".popover .chosen")).to_have_text("·bchosen30%")


@pytest.mark.parametrize("reply", ["content_filter", "error"])
async def test_a_blocked_answer_shows_the_rule_and_opens_in_review(site, page, reply):
    await site.start(policy={"rules": [BLOCK | {"reply": reply}]})
    site.upstream.say(unsure("Zorblatt did"))
    await site.open(page)
    await ask(page)
    await expect(page.locator(".policy")).to_contain_text("BlockedBy rule unsure: entropy above 1.")
    await expect(page.locator(".shaded")).to_contain_text("withheld")
    assert not await doubtful(page)
    await page.get_by_text("Open in Review").click()
    await expect(page.locator(".record .shaded")).to_have_text("Zorblatt did")


async def test_shadow_mode_shows_what_would_have_happened(site, page):
    await site.start(policy={"mode": "shadow", "rules": [BLOCK]})
    site.upstream.say(unsure("Zorblatt did"))
    await site.open(page)
    await ask(page)
    await expect(page.locator(".policy")).to_contain_text("Would block")


async def test_an_upstream_that_wants_its_own_key_and_refuses_logprobs(site, page):
    async def handler(request):
        if request.headers.get("authorization") != "Bearer upstream-key":
            return web.json_response({"error": {"message": "No key."}}, status=401)
        if b"logprobs" in await request.read():
            return web.json_response([{"error": {"message": 'Unknown name "logprobs"'}}], status=400)
        return await site.upstream.answer(request) if request.method == "POST" else web.json_response({})

    site.upstream.handler = handler
    await site.start()
    await site.open(page)
    await ask(page)
    await page.get_by_role("button", name="Enter an API key").click()
    await page.keyboard.type("upstream-key")
    await ask(page, until=".footnote")
    await expect(page.locator(".shaded")).to_have_text("Paris is the capital.")
    await expect(page.locator(".risk")).to_contain_text("Not scoredThe upstream gave no logprobs.")
    assert "upstream-key" not in await page.evaluate("JSON.stringify([localStorage, sessionStorage])")


async def test_a_stream_that_is_stopped_or_breaks_keeps_its_text_and_gets_no_verdict(site, page):
    await site.start()
    opening = frames("chat", chunks(GUESS, logprobs=True, top_logprobs=5))[:3]
    await site.open(page)
    site.upstream.stream(*opening, asyncio.Event())
    await ask(page, until=".word:text-is('was')")
    await page.get_by_role("button", name="Stop").click()
    await expect(page.locator(".footnote")).to_contain_text("not judged")
    await asyncio.wait_for(site.upstream.hung_up.wait(), 10)
    site.upstream.stream(*opening, f"data: {json.dumps({'error': {'message': HTML}})}\n\n".encode())
    await ask(page, until=".problem")
    await expect(page.locator(".problem")).to_contain_text(HTML)
    await expect(page.locator(".shaded")).to_have_text("It was")
    await expect(page.locator(".policy")).not_to_contain_text("Allowed")
