"""Times the console's pages in Chromium, on a log of a thousand records and on one of a million.

python -m benchmarks.console_pages [--records N] [--keep FOLDER]
"""

import argparse
import asyncio
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.async_api import Browser, Page, async_playwright

from benchmarks.audit_fill import MODELS, fill, made_up_records
from gateway.audit.config import AuditConfig
from gateway.audit.labels import add_label, draw
from gateway.audit.log import AuditLog
from tests.support.gateway import gateway_process, write_config
from tests.support.upstream import mock_upstream

SMALL = 1000
LABELS = 500
RUNS = 7
MODEL = MODELS[0]
PAGES = {
    "Review, first page and its first record": ("review", ".record"),
    "Review, four filters": (f"review?model={MODEL}&client=client-7&decision=allow&above=0.2", ".record"),
    "Review, a filter that matches nothing": ("review?score=entropy&above=99", ".empty"),
    "Review, labelled wrong": ("review?label=wrong", ".record"),
    "Random sample, first record": (f"review?mode=sample&model={MODEL}", ".labeller"),
    "Overview, last 24 hours": ("overview", ".outcome"),
    "Overview, all time": ("overview?period=all", ".outcome"),
}
# In the page, so that no round trip to the driver is counted. It ends at the frame that shows everything.
_TIMED = """async ([action, argument, selector]) => {
  const frame = () => new Promise(requestAnimationFrame);
  const find = (each) => document.querySelector(each);
  await frame();
  const [start, old] = [performance.now(), find(selector)];
  if (action === "open") location.hash = argument;
  else document.body.dispatchEvent(new KeyboardEvent("keydown", {key: argument, bubbles: true}));
  const isDone = () => ![null, old].includes(find(selector)) && !find("[aria-busy]");
  do await frame(); while (!isDone());
  return performance.now() - start;
}"""


async def add_text_and_labels(config: AuditConfig) -> None:
    """The newest records get text, and a random sample gets labels."""
    log, chance = AuditLog(AuditConfig(url=config.url, store_text="all", commit_timeout=600)), random.Random(0)
    await log.start()
    await log.append(list(made_up_records(400, time.time() - 60, time.time())))
    for index in range(LABELS):
        drawn = await log.run(draw, log.chain, MODELS[index % len(MODELS)], "setup", with_text=False)
        assert drawn
        is_wrong = chance.random() < drawn.record["uncertainty"]["risk"]
        await log.run(add_label, log.chain, drawn.record["id"], is_wrong, "setup", by_admin=True)
    await log.close()


def prepare(folder: Path, count: int) -> None:
    config, done = AuditConfig(url=f"sqlite:///{folder}/audit.db"), folder / "labelled"
    if not (folder / "audit.db").exists():
        fill(config, count)
    if not done.exists():
        asyncio.run(add_text_and_labels(config))
        done.touch()


async def time_page(page: Page, address: str, selector: str) -> float:
    await page.evaluate(_TIMED, ["open", "#/playground", ".composer"])
    return float(await page.evaluate(_TIMED, ["open", f"#/{address}", selector]))


async def time_label(page: Page) -> float:
    await page.wait_for_selector('.labeller [aria-disabled="false"]')
    return float(await page.evaluate(_TIMED, ["press", "r", ".labeller"]))


async def measure(browser: Browser, folder: Path) -> dict[str, float]:
    """Median milliseconds."""
    settings = {"auth": {"admin_keys": {"me": "key"}}, "audit": {"store_text": "all"}}
    async with (
        mock_upstream() as upstream,
        gateway_process(write_config(folder, upstream.url, **settings)) as client,
        await browser.new_page() as page,
    ):
        upstream.reply({"data": []})
        await page.goto(f"{client.url}/console#key=key")
        await page.get_by_role("link", name="Review").click()
        await page.wait_for_selector(".record")
        times = {name: [await time_page(page, *where) for _ in range(RUNS)] for name, where in PAGES.items()}
        await time_page(page, *PAGES["Random sample, first record"])
        times["Random sample, label one and draw the next"] = [await time_label(page) for _ in range(RUNS)]
    return {name: statistics.median(each) for name, each in times.items()}


async def compare(folders: dict[int, Path]) -> None:
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        small, large = [await measure(browser, folder) for folder in folders.values()]
    print("| page | " + " | ".join(f"{count:,} records" for count in folders) + " |\n| --- | --- | --- |")
    for name in small:
        print(f"| {name} | {small[name]:.0f} ms | {large[name]:.0f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Keep the logs here, and use them again.")
    arguments = parser.parse_args()
    if arguments.records <= SMALL:
        parser.error(f"--records must be above {SMALL}, the size that it is compared with")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {count: (arguments.keep or Path(scratch)) / str(count) for count in (SMALL, arguments.records)}
        for count, folder in folders.items():
            prepare(folder, count)
        asyncio.run(compare(folders))


if __name__ == "__main__":
    main()
