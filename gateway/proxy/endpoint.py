"""One configured upstream: the URL and headers that a client's request gets on its way there."""

import ssl
from functools import lru_cache
from urllib.parse import urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

from aiohttp import ClientTimeout
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from detectors.errors import InputError
from gateway.auth import KEY_HEADERS
from gateway.config import Upstream
from gateway.errors import ApiError
from gateway.proxy.paths import Target

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "host", "alt-svc"}
)
_ABOUT_THE_BYTES = frozenset({"content-length", "content-encoding", "content-md5", "content-digest", "digest", "etag"})
_STALE = _HOP_BY_HOP | _ABOUT_THE_BYTES


def end_to_end(headers: CIMultiDictProxy[str], *, same_bytes: bool = False) -> CIMultiDict[str]:
    """The headers that cross a proxy. Those that describe the body cross only with the very same bytes."""
    dropped = _HOP_BY_HOP if same_bytes else _STALE
    kept = headers.copy()
    for name in headers:
        lower = name.lower()
        if lower in dropped or lower.startswith(("x-uncertainty-", "proxy-")):
            kept.popall(name, None)
    if connection := headers.get("connection"):
        for name in connection.split(","):
            kept.popall(name.strip(), None)
    return kept


class Endpoint:
    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream
        self._base = base = urlsplit(str(URL(upstream.base_url)))
        self.host = base.netloc
        self.timeout = ClientTimeout(sock_connect=upstream.connect_timeout)
        # aiohttp's `trust_env` looks these up in a thread for every request, and sends credentials from ~/.netrc.
        self.proxy = None if proxy_bypass(base.netloc) else getproxies().get(base.scheme)
        if self.proxy and "://" not in self.proxy:
            self.proxy = f"http://{self.proxy}"
        self.ssl = _trusting(upstream.ca_file) if upstream.ca_file else True
        self._is_azure = bool(upstream.api_version) or "/openai/deployments/" in base.path or ".azure." in base.netloc
        self.url = lru_cache(maxsize=64)(self._url)

    def headers(self, headers: CIMultiDict[str], target: Target, *, with_client_key: bool) -> CIMultiDict[str]:
        key = self.upstream.api_key
        if key or not with_client_key:
            for name in KEY_HEADERS:
                headers.popall(name, None)
        if key and (self._is_azure or target.is_azure):
            headers["api-key"] = key
        elif key:
            headers["Authorization"] = f"Bearer {key}"
        headers.update(self.upstream.headers)
        return headers

    def _url(self, target: Target, query: str) -> URL:
        base, version = self._base, self.upstream.api_version
        prefix = base.path.rstrip("/")
        if not target.is_azure:
            path = prefix + target.path.removeprefix("/v1")
        elif not prefix or prefix.endswith(("/openai", "/openai/v1")):
            path = prefix.removesuffix("/v1").removesuffix("/openai") + target.path
        else:
            raise ApiError(404, "unknown_route", "Azure's paths need an upstream whose `base_url` ends in /openai.")
        own = [base.query, urlencode({"api-version": version}) if version and "api-version=" not in query else ""]
        query = "&".join(filter(None, [*own, query]))
        return URL.build(scheme=base.scheme, authority=base.netloc, path=path, query_string=query, encoded=True)


def _trusting(ca_file: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(ca_file)
    except OSError as error:
        raise InputError(f"`ca_file`: cannot load {ca_file} ({error.strerror}); give a PEM certificate file") from None
    return context
