"""A gateway with a console, and short ways to use it."""

from aiohttp import web

from gateway.audit.config import AuditConfig
from tests.audit.samples import append
from tests.support.gateway import gateway_in_process, write_config

KEY = "admin+key/="
ADMIN = {"Authorization": f"Bearer {KEY}"}
DETECTOR = {"path": "builtin:smollm2-360m", "model": "small"}
HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b> &amp;'


class Site:
    def __init__(self, stack, folder, upstream):
        self._stack, self.folder, self.upstream = stack, folder, upstream
        upstream.handler = self._answer

    async def _answer(self, request):
        if request.method == "GET":
            return web.json_response({"data": [{"id": "small"}]})
        return await self.upstream.answer(request)

    async def seed(self, records, store_text="all"):
        return await append(AuditConfig(url=f"sqlite:///{self.folder}/audit.db", store_text=store_text), records)

    async def start(self, **config):
        config = {"auth": {"admin_keys": {"ada": KEY}}, "audit": {"store_text": "all"}, **config}
        self.config = write_config(self.folder, self.upstream.url, **config)
        self.client = await self._stack.enter_async_context(gateway_in_process(self.config))
        self.url = f"{self.client.url}/console"

    async def admin(self, path, method="GET", **query):
        reply = await self.client.request(method, f"/admin/{path}", params=query, headers=ADMIN)
        assert reply.status == 200, reply.raw
        return reply.json

    async def label(self, name, hallucinated):
        path = f"/v1/uncertainty/{name}/feedback"
        assert (
            await self.client.request("POST", path, json={"hallucinated": hallucinated}, headers=ADMIN)
        ).status == 200

    async def open(self, page, address=None):
        await page.goto(f"{self.url}#key={KEY}&model=small")
        await page.get_by_label("Question").wait_for()
        if address:
            await page.goto(f"{self.url}#/{address}")


async def ask(page, question="Who?", *, until=".footnote, .problem"):
    await page.get_by_label("Question").fill(question)
    await page.keyboard.press("Enter")
    await page.locator(until).first.wait_for()


async def press_when_ready(page, key):
    await page.locator('.detail:not([aria-busy]) .labeller [aria-disabled="false"]').first.wait_for()
    await page.keyboard.press(key)


async def doubtful(page):
    """The words that are shaded above the cut-off."""
    return await page.locator('.word[data-level="2"], .word[data-level="3"]').all_text_contents()
