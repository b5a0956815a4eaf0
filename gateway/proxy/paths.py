"""What a request's path asks for, however it is spelt."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from gateway.errors import ApiError

_ROUTE = re.compile(r"/(?:v1|openai(?:/v1|/deployments/(?P<deployment>[^/]+))?)(?P<route>/.*)?", re.DOTALL)


class Target(NamedTuple):
    path: str
    """As the client sent it, without the query."""
    route: str
    """In one spelling: decoded, in lower case, under `/v1` even if it came by one of Azure's paths."""
    deployment: str | None = None
    """On Azure's paths this, not the body, names the model."""

    @property
    def is_azure(self) -> bool:
        return self.path.startswith("/openai/")

    def for_model(self, model: str) -> "Target":
        if not self.deployment:
            return self
        return Target(f"/openai/deployments/{quote(model, safe='')}{self.route[3:]}", self.route, model)


@lru_cache(maxsize=256)
def parse_target(path: str) -> Target:
    # Decoded twice, and cut at `\` and `;`, since some servers behind us do.
    steps = [step.partition(";")[0].strip() for step in re.split(r"[/\\]", unquote(unquote(path)))]
    if ".." in steps:
        raise ApiError(400, "invalid_path", "The path must not contain `..`.")
    found = _ROUTE.fullmatch("".join(f"/{step}" for step in steps if step not in ("", ".")))
    if not found or not path.startswith(("/v1/", "/openai/")):
        raise ApiError(404, "unknown_route", "No such route. A client's base URL for this gateway ends in /v1.")
    return Target(path, "/v1" + (found["route"] or "").lower(), found["deployment"])
