"""Who is calling."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import web

from gateway.config import Config, is_loopback
from gateway.errors import ApiError

KEY_HEADERS = ("authorization", "api-key", "x-api-key")


class Caller(NamedTuple):
    name: str
    """A configured name; else `key:` and the key's fingerprint; else `anonymous`. Never the key."""
    is_admin: bool = False


class Keys:
    def __init__(self, config: Config) -> None:
        auth = config.auth
        # Looked up by digest, so that the time taken says nothing of a key.
        self._known = {_digest(key): Caller(name) for name, key in auth.client_keys.items()}
        self._known |= {_digest(key): Caller(name, is_admin=True) for name, key in auth.admin_keys.items()}
        self._auth = auth
        self._spendable = config.holds_key and not auth.client_keys

    def caller(self, request: web.BaseRequest) -> Caller:
        """Admits a request to `/v1`, or raises."""
        key = _presented_key(request.headers)
        digest = _digest(key)
        if known := self._known.get(digest):
            return known
        if self._auth.client_keys and request.method != "OPTIONS":  # a browser's preflight carries no key
            raise ApiError(401, "invalid_api_key", "This gateway needs one of its own client keys as the API key.")
        if self._spendable:
            self._refuse_web_pages(request)
        return Caller(f"key:{digest[:16]}" if key else "anonymous")

    def admin(self, request: web.BaseRequest) -> Caller:
        known = self._known.get(_digest(_presented_key(request.headers)))
        if not known or not known.is_admin:
            raise ApiError(401, "invalid_admin_key", "This needs a key from `auth.admin_keys` as the bearer token.")
        return known

    def is_own(self, caller: Caller) -> bool:
        """Whether the caller's key is one of the gateway's, which no upstream may see."""
        return caller.is_admin or bool(self._auth.client_keys)

    def _refuse_web_pages(self, request: web.BaseRequest) -> None:
        """Any page that the operator opens can reach loopback: directly, or under its own name by DNS rebinding."""
        headers = request.headers
        host, origin = headers.get("host", ""), headers.get("origin")
        name = (host if host.endswith("]") else host.rpartition(":")[0] or host).strip("[]")
        if host and not is_loopback(name) and name not in self._auth.allowed_hosts:
            raise ApiError(
                403, "foreign_host", "Call this gateway as localhost, or list the name in `auth.allowed_hosts`."
            )
        if origin:
            own = origin.partition("://")[2] == host or origin in self._auth.allowed_origins
        else:
            own = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if not own:
            raise ApiError(403, "foreign_origin", "Pages on other origins need an entry in `auth.allowed_origins`.")


def _presented_key(headers: Mapping[str, str]) -> str:
    for name in KEY_HEADERS:
        if value := headers.get(name):
            return value[7:].strip() if value[:7].lower() == "bearer " else value
    return ""


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
