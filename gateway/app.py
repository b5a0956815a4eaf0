"""The web application: its routes, and the door through which every request comes."""

from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler

from gateway import operations, score_route
from gateway.apis import SCORED_ROUTES
from gateway.audit import routes as audit_routes
from gateway.errors import ApiError, internal_error
from gateway.passthrough import pass_through
from gateway.paths import parse_target
from gateway.pipeline import Exchange
from gateway.setup import Setup
from gateway.state import GATEWAY, Gateway

_ALWAYS_ANSWERED = ("/healthz", "/readyz", "/metrics")


def build_app(setup: Setup) -> web.Application:
    app = web.Application(middlewares=[_door])
    app[GATEWAY] = Gateway(setup)
    app.cleanup_ctx.extend([_lifetime, operations.sample_gauges])
    for routes in (operations.routes, score_route.routes, audit_routes.routes):
        app.add_routes(routes)
    for path in (*SCORED_ROUTES, "/{anything:.*}"):  # fixed paths are found without trying the others
        app.router.add_route("*", path, _proxy)
    return app


async def _proxy(request: web.Request) -> web.StreamResponse:
    gateway = request.app[GATEWAY]
    if request.path == "/admin" or request.path.startswith("/admin/"):
        gateway.keys.admin(request)
    target = parse_target(request.rel_url.raw_path)
    caller = gateway.keys.caller(request)
    if request.method == "POST" and (api := SCORED_ROUTES.get(target.route)):
        gateway.audit.admit()
        return await Exchange(gateway, request, caller, api).run(target)
    if target.route.startswith("/v1/uncertainty"):
        raise ApiError(404, "unknown_route", "No such route, or not with this method.")
    return await pass_through(gateway, request, caller, target)


@web.middleware
async def _door(request: web.Request, handler: Handler) -> web.StreamResponse:
    gateway = request.app[GATEWAY]
    gateway.in_flight += 1
    try:
        if gateway.in_flight > gateway.config.limits.requests and request.path not in _ALWAYS_ANSWERED:
            error = ApiError(503, "too_many_requests", "The gateway is at its `limits.requests`. Try again shortly.")
            error.headers["Retry-After"] = "1"
            raise error
        return await handler(request)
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


async def _lifetime(app: web.Application) -> AsyncIterator[None]:
    await app[GATEWAY].start()
    yield
    await app[GATEWAY].close()
