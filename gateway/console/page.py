"""Serves the page's files. They hold no data, so they need no key."""

from pathlib import Path

from aiohttp import web

_STATIC = Path(__file__).with_name("static")
# Spelled out, since Windows takes types from its registry, and browsers refuse a module of the wrong type.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


async def index(request: web.Request) -> web.StreamResponse:
    return _file(_STATIC / "index.html")


async def asset(request: web.Request) -> web.StreamResponse:
    name = request.match_info["name"]
    if name in ("", "index.html"):
        # Relative, like every address in the page, so that it works under a reverse proxy's prefix.
        return web.Response(status=302, headers={"Location": "../console"})
    found = next((path for path in _STATIC.iterdir() if path.name == name and path.suffix in _TYPES), None)
    return _file(found) if found else web.Response(status=404, text="The console has no such file.")


def _file(path: Path) -> web.FileResponse:
    return web.FileResponse(path, headers={"Content-Type": f"{_TYPES[path.suffix]}; charset=utf-8", **_HEADERS})
