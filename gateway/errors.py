"""Errors that reach a client, in OpenAI's shape."""

import json
from typing import Any

import structlog
from aiohttp import web


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.extra: dict[str, Any] = {}
        self.headers: dict[str, str] = {}

    @property
    def detail(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"message": str(self), "type": kind, "param": self.param, "code": self.code, **self.extra}

    def response(self) -> web.Response:
        body = json.dumps({"error": self.detail}).encode()
        return web.Response(body=body, status=self.status, headers=self.headers, content_type="application/json")


def internal_error() -> ApiError:
    """Logs the exception in hand, and gives what the client may know of it."""
    structlog.get_logger().exception("unexpected fault")
    return ApiError(500, "internal_error", "The gateway failed on this request. Its log has the details.")
