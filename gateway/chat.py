"""How the commands ask a model: where it is, which key may go there, and when to try again."""

import asyncio
import os
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec
from multidict import CIMultiDict

from detectors.errors import InputError
from detectors.lenient_json import restore
from gateway.config import Limits, Upstream
from gateway.config_file import load_config
from gateway.embedded import embedded_model
from gateway.errors import ApiError
from gateway.proxy.endpoint import Endpoint
from gateway.proxy.events import Event
from gateway.proxy.paths import parse_target
from gateway.proxy.upstream import Upstreams, read_all
from gateway.setup import matches

EMBEDDED = "embedded"
LONGEST_WAIT = 60.0
MOST_FAILURES = 10
"""In a row. Past it, the fault is not in the questions."""

_CHAT = parse_target("/v1/chat/completions")
_T = TypeVar("_T")


class Whereabouts(NamedTuple):
    """What the command line says about where a model is."""

    model: str
    upstream: str | None = None
    config: Path | None = None
    api_key_env: str | None = None

    def of_judge(self, model: str | None, upstream: str | None, api_key_env: str | None) -> "Whereabouts | None":
        """A judge is sought where this model is, but gets this model's key only on the very same server."""
        if not model:
            return None
        judge = Whereabouts(model, upstream or self.upstream, self.config, api_key_env)
        if self.api_key_env and not api_key_env:
            mine, theirs = self.resolve(), judge.resolve()
            if mine and theirs and _origin(mine.base_url) == _origin(theirs.base_url):
                return judge._replace(api_key_env=self.api_key_env)
        return judge

    def resolve(self) -> Upstream | None:
        """The model's server, with a key only if the user meant it for that server. None is the embedded model."""
        usual = os.environ.get("OPENAI_BASE_URL")
        # OpenAI has no model with a slash in its name, and every model on the Hugging Face Hub has one.
        if self.upstream == EMBEDDED or (not (self.upstream or self.config or usual) and "/" in self.model):
            return None
        if self.config and not self.upstream:
            config = load_config(self.config)
            found = next((route for route in config.routes if matches(self.model, route.model)), config.upstream)
        else:
            found = load_config(upstream=self.upstream or usual).upstream
        name = self.api_key_env
        if name and not os.environ.get(name):
            raise InputError("the variable that should hold the key is not set; give its name, not the key itself")
        if not name and not found.holds_key and _origin(found.base_url) == _origin(usual or Upstream().base_url):
            name = "OPENAI_API_KEY"
        key = os.environ.get(name, "").strip() if name else ""
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{name} holds characters that no key has; export it again")
        return msgspec.structs.replace(found, api_key=key) if key else found


class Failure(Exception):
    """One request got no answer. Others may."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Chat:
    def __init__(self, upstreams: Upstreams, upstream: Upstream, model: str, retries: int) -> None:
        self.model, self.retries = model, retries
        self._upstreams, self._endpoint = upstreams, Endpoint(upstream)
        self._reached = False
        self._failures = 0

    async def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        """The completion. Raises `Failure` for this request, or `InputError` if no other would fare better."""
        body = restore(msgspec.json.encode({"model": self.model, **request}))
        for attempt in range(self.retries + 1):
            try:
                status, data, wait = await self._send(body)
            except ApiError as error:
                if not self._reached and error.code in ("upstream_unreachable", "upstream_tls") and attempt:
                    raise InputError(f"{self._name}: {_FAULTS[error.code]}; check that it runs, and its URL") from None
                failure, wait = Failure(f"{self._name}: {_FAULTS.get(error.code, 'the reply broke off')}"), None
            else:
                reply = _parse(data)
                if status == 200 and reply.get("choices") and not reply.get("error"):
                    self._failures = 0
                    return reply
                failure = self._refusal(status, reply)
                if status not in (200, 408, 409, 429) and status < 500:
                    break
            if attempt < self.retries:
                await asyncio.sleep(min(random.uniform(0.25, 0.5) * 2**attempt if wait is None else wait, LONGEST_WAIT))
        raise failure

    def give_up_on(self, failure: Failure) -> None:
        """Counts a request as lost, and stops the command when many are in a row."""
        self._failures += 1
        if self._failures >= MOST_FAILURES:
            raise InputError(f"{MOST_FAILURES} requests in a row failed. The last: {failure}")

    @property
    def _name(self) -> str:
        return f"{self.model} at {self._endpoint.host}"

    async def _send(self, body: bytes) -> tuple[int, bytes, float | None]:
        endpoint = self._endpoint
        headers = endpoint.headers(CIMultiDict({"Content-Type": "application/json"}), _CHAT, with_client_key=False)
        url = endpoint.url(_CHAT, "")
        async with await self._upstreams.send(endpoint, "POST", url, headers, body, decompress=True) as response:
            self._reached = True
            wait = response.headers.get("retry-after", "")
            data = await read_all(response, Limits().event_bytes)
            return response.status, data, float(wait) if wait.replace(".", "", 1).isdecimal() else None

    def _refusal(self, status: int, reply: dict[str, Any]) -> Failure:
        error = reply.get("error") or reply
        said = str(error.get("message") or error or "no completion") if isinstance(error, dict) else str(error)
        upstream = self._endpoint.upstream
        for secret in filter(None, (upstream.api_key, *upstream.headers.values())):
            said = said.replace(secret, "[key]")
        message = f"{self._name} answered {status}: {said[:300]!r}"
        if status == 401 or (status == 403 and "logprob" not in said.lower()):
            fix = "check the key" if upstream.holds_key else f"no key was sent. {_KEY_HINT}"
            raise InputError(f"{message}; {fix}")
        if status in (404, 405) or 300 <= status < 400:
            raise InputError(f"{message}; check the model's name, and the URL, which mostly ends in /v1")
        return Failure(message, status)


_FAULTS = {
    "upstream_unreachable": "cannot connect",
    "upstream_tls": "TLS failed (a private CA goes in the config's `ca_file`)",
    "upstream_timeout": "no reply within the timeout",
}
_KEY_HINT = (
    "OPENAI_API_KEY goes only to OpenAI or OPENAI_BASE_URL. For another host, put `api_key` in the config, "
    "or name a variable with --api-key-env (for a judge, --judge-api-key-env)"
)


@asynccontextmanager
async def chats(*places: Whereabouts, retries: int = 5, device: str = "auto") -> AsyncIterator[list[Chat]]:
    """A connection to each model. An embedded model that is named twice is loaded once."""
    resolved = [place.resolve() for place in places]
    async with AsyncExitStack() as stack:
        local: dict[str, Upstream] = {}
        for place, upstream in zip(places, resolved, strict=True):
            if upstream is None and place.model not in local:
                url = await stack.enter_async_context(embedded_model(place.model, device))
                local[place.model] = Upstream(base_url=url)
        upstreams = Upstreams()
        stack.push_async_callback(upstreams.close)
        yield [
            Chat(upstreams, upstream or local[place.model], place.model, retries)
            for place, upstream in zip(places, resolved, strict=True)
        ]


async def for_each(items: Iterable[_T], work: Callable[[_T], Awaitable[None]], at_once: int) -> None:
    """The first error cancels the rest."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower()


def _parse(data: bytes) -> dict[str, Any]:
    try:
        reply = Event(b"", data).decode(msgspec.json.decode)
    except ValueError:
        return {"error": data[:2000].decode(errors="replace") or "an empty reply"}
    return reply if isinstance(reply, dict) else {"error": str(reply)}
