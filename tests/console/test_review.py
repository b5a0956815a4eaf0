"""Review and the overview, in Chromium."""

import asyncio
import time

import pytest
import yaml

from detectors.text import Span
from tests.audit.samples import answer, record
from tests.console.harness import HTML, ask, doubtful, press_when_ready
from tests.support.replies import unsure

expect = pytest.importorskip("playwright.async_api").expect
pytestmark = pytest.mark.asyncio(loop_scope="module")


def numbered(count, **fields):
    """The newest first."""
    now = time.time()
    return [record(answer(f"Answer {n}", question=f"Question {n}?"), time=now - n, **fields) for n in range(count)]


async def test_labelling_from_the_keyboard(site, page):
    names = await site.seed(numbered(42))
    await site.start()
    await site.open(page, "review")
    for shown, key in ((0, "w"), (1, "Control+w"), (1, "r"), (2, "j"), (3, "k"), (2, "w"), (3, "Alt+r")):
        await expect(page.locator(".shaded")).to_have_text(f"Answer {shown}")
        await press_when_ready(page, key)
    await page.get_by_role("textbox", name="Client").press_sequentially("wr")
    await page.get_by_role("textbox", name="Client").clear()
    await expect(page.locator(".stats dd")).to_have_text(["3", "2", "0"])
    await expect(page.locator(".steps")).to_contain_text("qualm train")
    labelled = (await site.admin("records", label="any"))["records"]
    assert {each["id"]: each["label"]["hallucinated"] for each in labelled} == dict(
        zip(names, (True, False, True), strict=False)
    )
    await page.locator(".record-row").nth(39).click()
    await page.keyboard.press("j")
    await expect(page.locator(".shaded")).to_have_text("Answer 40")
    await page.get_by_role("combobox", name="Label").select_option("wrong")
    await expect(page.locator(".row-title")).to_have_text(["Question 0?", "Question 2?"])


@pytest.mark.parametrize("address", ["review", "review?mode=sample"])
async def test_a_double_press_does_not_label_the_next_record_unread(site, page, address):
    await site.seed(numbered(3))
    await site.start()
    await page.clock.install(time=0)
    await site.open(page, address)
    await page.locator('.labeller [aria-disabled="false"]').first.wait_for()
    await page.clock.pause_at(3600)
    first = await page.locator(".shaded").text_content()
    await page.keyboard.press("r")
    await expect(page.locator(".shaded")).not_to_have_text(first)
    second = await page.locator(".shaded").text_content()
    await page.keyboard.press("r")
    await page.clock.run_for(400)
    await page.keyboard.press("w")
    await expect(page.locator(".shaded")).not_to_have_text(second)
    labelled = (await site.admin("records", label="any"))["records"]
    assert {each["answer"]: each["label"]["hallucinated"] for each in labelled} == {first: False, second: True}


async def test_older_records_that_come_late_leave_the_open_one_open(site, page):
    await site.seed(numbered(41))
    await site.start()
    await site.open(page, "review")
    held = asyncio.Queue()
    await page.route("**/records?cursor=*", lambda route: held.put_nowait(route))
    rows = page.locator(".record-row")
    await rows.nth(39).click()
    await page.keyboard.press("j")
    await rows.nth(38).click()
    await (await asyncio.wait_for(held.get(), 15)).continue_()
    await expect(rows).to_have_count(41)
    await expect(rows.nth(38)).to_have_attribute("aria-current", "true")


async def test_a_label_that_fails_to_save_says_so_and_stays(site, page):
    await site.seed(numbered(2))
    await site.start()
    await site.open(page, "review")
    await page.route("**/feedback", lambda route: route.abort())
    await page.get_by_role("button", name="Wrong").click()
    await expect(page.get_by_role("alert")).to_contain_text("not saved")
    await expect(page.locator(".shaded")).to_have_text("Answer 0")
    await expect(page.get_by_role("button", name="Wrong")).to_have_attribute("aria-pressed", "false")


async def test_filters_narrow_the_list_and_survive_a_reload(site, page):
    await site.seed(
        [record(risk=0.9, action="block"), record(risk=0.6), record(risk=0.1), record(model="big", risk=0.7)]
    )
    await site.start()
    await site.open(page, "review")
    await page.get_by_role("combobox", name="Model").select_option("small")
    await page.get_by_label("Above").fill("0.5")
    await page.keyboard.press("Enter")
    await expect(page.locator(".row-score b")).to_have_text(["60%", "90%"])
    await page.reload()
    await expect(page.locator(".filter-drawer .badge")).to_have_text("On")
    await page.get_by_label("Decision").select_option("block")
    await expect(page.locator(".row-score b")).to_have_text(["90%"])
    await page.get_by_label("Result").select_option("refused")
    await page.get_by_text("Clear the filters").click()
    await expect(page.locator(".record-row")).to_have_count(4)
    await page.get_by_label("Record id").fill("unc_none")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("No such record")


async def test_a_probes_spans_are_shaded_without_tokens(site, page):
    made = record(answer("😀😀 Built by Ann Lee today"), risk=0.8)
    made.answer.logprobs, made.uncertainty.spans = None, [Span(3, 8, 0.2), Span(12, 19, 0.9)]
    await site.seed([made])
    await site.start()
    await site.open(page, "review")
    await page.locator(".word", has_text="Lee").hover()
    assert await doubtful(page) == ["Ann", "Lee"]
    await expect(page.locator('.word[data-level="1"]')).to_have_text("Built")
    await expect(page.get_by_role("tooltip")).to_contain_text("risk 90%")


async def test_without_text_it_says_how_to_store_it(site, page):
    (name,) = await site.seed([record()], store_text="none")
    await site.start(audit={})
    for address in ("review", "review?mode=sample"):
        await site.open(page, address)
        await expect(page.locator(".detail .snippet")).to_contain_text("store_text: all")
    await page.get_by_role("button", name="Draw without text").click()
    await expect(page.locator(".facts")).to_contain_text(name)


async def test_the_random_sample_is_blind_and_counts_as_random(site, page):
    await site.seed(numbered(3, risk=0.9))
    await site.start()
    await site.open(page, "review?mode=sample")
    seen = []
    for key in "wsr":
        text = page.locator(".detail:not([aria-busy]) .shaded")
        if seen:
            await expect(text).not_to_have_text(seen[-1])
        seen.append(await text.text_content())
        await expect(page.locator(".verdict, [data-level]")).to_have_count(0)
        await press_when_ready(page, key)
    await expect(page.get_by_text("Nothing to draw")).to_be_visible()
    assert sorted(seen) == ["Answer 0", "Answer 1", "Answer 2"]
    await expect(page.locator(".stats dd")).to_have_text(["2", "1", "2", "1"])
    await page.goto(f"{site.url}#/overview")
    await expect(page.locator(".outcome")).to_contain_text("50.0%1 of 2 random labels; 95% interval 9% to 91%.")


@pytest.mark.parametrize(("on_unscored", "share"), [("block", "60.0%"), ("allow", "40.0%")])
async def test_the_slider_shows_what_a_threshold_would_have_done(site, page, on_unscored, share):
    made = [record(risk=risk) for risk in (0.1, 0.3, 0.31, 0.8, None)]
    for each in made:
        each.uncertainty.detector = "wepr@aaaaaa"
    await site.seed(made)
    await site.start(policy={"on_unscored": on_unscored})
    for each, is_wrong in zip(made, (False, True, True, True), strict=False):
        await site.label(each.id, is_wrong)
    await site.open(page, "overview")
    await page.get_by_role("slider").fill("31")
    await page.keyboard.press("ArrowLeft")
    await expect(page.locator(".outcome .figure")).to_have_text([share, "50.0%"])
    await expect(page.locator(".outcome")).to_contain_text("not drawn at random")
    await page.get_by_text("2 scored above 0.3").click()
    await expect(page.locator(".row-score b")).to_have_text(["80%", "31%"])


async def test_the_overviews_figures_are_all_for_the_chosen_period(site, page):
    made = [record(action=action) for action in ("allow", "flag", "escalate", "block")]
    await site.seed([*made, record(outcome="upstream_error"), record(time=time.time() - 7200)])
    await site.start()
    await page.clock.install()
    await site.open(page, "overview")
    await expect(page.locator(".outcome")).to_contain_text("Of 5 answers")
    await page.route("**/admin/models*", lambda route: route.abort())
    await page.get_by_label("Period").select_option("1h")
    await expect(page.get_by_role("alert")).to_be_visible()
    await expect(page.locator(".outcome")).to_be_hidden()
    await page.unroute("**/admin/models*")
    await page.clock.fast_forward(30_000)
    await expect(page.locator(".outcome")).to_contain_text("Of 4 answers")
    series = ["Passed2Escalated1Blocked1Failed1", "Blocked25.0%Unscored0%"]
    await expect(page.locator(".charts .series")).to_have_text(series)


async def test_the_rule_shown_blocks_that_model_whatever_its_name(site, page):
    model = 'a[1]*: "${HOME}" #`😀`'
    await site.seed([record(model=model)])
    await site.start()
    await site.open(page, "overview")
    rules = yaml.safe_load(await page.locator(".snippet code").text_content())
    await site.start(policy={"rules": rules})
    site.upstream.say(unsure("Zorblatt"))
    assert [(await site.client.ask(model=name)).note["action"] for name in (model, "a1")] == ["block", "allow"]


async def test_every_page_fits_a_phone_and_shows_markup_as_text(site, page):
    long = HTML + "x" * 150
    made = record(answer(long, doubt=0.8, question=long), model=long, client=long, risk=0.9, action="block")
    await site.seed([made])
    await site.start()
    await site.label(made.id, True)
    await page.set_viewport_size({"width": 340, "height": 700})
    await page.emulate_media(color_scheme="dark")
    await site.open(page)
    for address, last in {
        "review": ".record-row",
        f"review?id={made.id}": ".record",
        "review?mode=sample": ".labeller",
        "overview": ".outcome",
    }.items():
        await page.goto(f"{site.url}#/{address}")
        await page.locator(last).wait_for()
        await expect(page.locator("[aria-busy]")).to_have_count(0)
        await expect(page.locator("main")).to_contain_text(HTML)
        await expect(page.locator("main :is(img, script)")).to_have_count(0)
        assert await page.evaluate("document.documentElement.scrollWidth") == 340, address
    await page.goto(f"{site.url}#/playground")
    site.upstream.say(unsure(long))
    await ask(page)
    await page.locator(".word").last.focus()
    assert await page.evaluate("document.documentElement.scrollWidth") == 340


async def test_the_theme_follows_the_system_until_it_is_switched(site, page):
    await site.start()
    await page.emulate_media(color_scheme="dark")
    await site.open(page)
    await expect(page.locator("body")).to_have_css("background-color", "rgb(19, 19, 24)")
    await page.get_by_label("Switch between light and dark").click()
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(246, 245, 241)")


async def test_empty_and_failed_pages_say_what_to_do(site, page):
    await site.start()
    await site.open(page, "review")
    await expect(page.locator(".empty")).to_contain_text("No records yet")
    await page.route("**/admin/**", lambda route: route.abort())
    await page.get_by_role("link", name="Overview").click()
    await expect(page.get_by_role("alert")).to_contain_text("Check that it is running")
    await page.unroute("**/admin/**")
    await page.get_by_role("button", name="Try again").click()
    await expect(page.locator(".empty")).to_contain_text(f"{site.client.url}/v1")
    await page.evaluate("sessionStorage.setItem('qualm-admin-key', 'revoked')")
    await page.get_by_role("link", name="Review").click()
    await expect(page.get_by_role("alert")).to_contain_text("That key was refused")
    await site.start(audit={"enabled": False})
    await site.open(page, "review")
    await expect(page.get_by_role("alert")).to_contain_text("audit.enabled: true")
