"""The web application: its routes, and the door through which every request comes."""

from collections.abc import AsyncIterator, Awaitable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from gateway import operations, score_route
from gateway.audit import routes as audit_routes
from gateway.console import routes as console_routes
from gateway.errors import ApiError, internal_error
from gateway.proxy.apis import SCORED_ROUTES
from gateway.proxy.passthrough import pass_through
from gateway.proxy.paths import parse_target
from gateway.proxy.pipeline import Exchange
from gateway.setup import Setup
from gateway.state import GATEWAY, Gateway


def build_app(setup: Setup) -> web.Application:
    app = web.Application()
    gateway = app[GATEWAY] = Gateway(setup)
    app.cleanup_ctx.extend([_lifetime, operations.sample_gauges])
    app.add_routes(operations.routes)
    for route in (*score_route.routes, *audit_routes.routes, *console_routes.routes):
        assert isinstance(route, web.RouteDef)
        app.add_routes([web.route(route.method, route.path, _door(gateway, route.handler), **route.kwargs)])
    for path in (*SCORED_ROUTES, "/{anything:.*}"):  # fixed paths are found without trying the others
        app.router.add_route("*", path, _door(gateway, partial(_proxy, gateway)))
    return app


def _proxy(gateway: Gateway, request: web.Request) -> Awaitable[web.StreamResponse]:
    path = request.rel_url.raw_path
    if path.startswith("/admin"):
        gateway.keys.admin(request)
    target = parse_target(path)
    caller = gateway.keys.caller(request)
    if request.method == "POST" and (api := SCORED_ROUTES.get(target.route)):
        gateway.audit.admit()
        return Exchange(gateway, request, caller, api).run(target)
    if target.route.startswith("/v1/uncertainty"):
        raise ApiError(404, "unknown_route", "No such route, or not with this method.")
    return pass_through(gateway, request, caller, target)


def _door(gateway: Gateway, handler: Any) -> Handler:
    """Counts a request in and gives its failures OpenAI's shape. An aiohttp middleware would cost more."""

    async def handle(request: web.Request) -> web.StreamResponse:
        gateway.in_flight += 1
        try:
            if gateway.in_flight > gateway.setup.config.limits.requests:
                error = ApiError(
                    503, "too_many_requests", "The gateway is at its `limits.requests`. Try again shortly."
                )
                error.headers["Retry-After"] = "1"
                raise error
            response: web.StreamResponse = await handler(request)
            return response
        except ApiError as error:
            return error.response()
        except web.HTTPException:
            raise
        except ConnectionError:
            return web.Response()  # nobody is left to read it
        except Exception:
            return internal_error().response()
        finally:
            gateway.in_flight -= 1

    return handle


async def _lifetime(app: web.Application) -> AsyncIterator[None]:
    await app[GATEWAY].start()
    yield
    await app[GATEWAY].close()
