"""The routes as one application: who may call each, and how errors are answered."""

import logging
import time
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ..db.database import StoreError
from ..model.errors import Problem
from ..model.requests import Answer
from . import administration, batches, export, jobs, logs, status, workers
from .call import Access, Call, Route, Services, respond
from .directory import Caller

log = logging.getLogger(__name__)

ROUTES = [
    route
    for module in (batches, jobs, logs, administration, status, export, workers)
    for route in module.routes
]

_NOBODY = Caller("user", "", admin=False, token_id="")


def build_app(services: Services) -> web.Application:
    app = web.Application()
    for route in ROUTES:
        app.router.add_route(route.method, route.path, _serve(route, services))
    app.router.add_route("*", "/{path:.*}", _no_such_route)
    return app


def _serve(
    route: Route, services: Services
) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    label = f"{route.method} {route.path}"
    access = "user" if route.path == "/metrics" and services.metrics_need_token else route.access

    async def handle(request: web.Request) -> web.StreamResponse:
        began = time.perf_counter()
        try:
            caller = await _authorise(request, access, services)
            result = await route.handler(Call(request, services, caller))
            return result if isinstance(result, web.StreamResponse) else respond(Answer.of(result))
        except Exception as error:
            if request.writer.output_size:  # Too late for a status: break the stream off.
                raise
            return respond(Answer.refusing(_problem_for(error, label)))
        finally:
            services.driver.metrics.observe_http(label, time.perf_counter() - began)

    return handle


def _problem_for(error: Exception, label: str) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, web.HTTPException):
        return Problem(error.status, "unreadable", error.text or error.reason)
    if isinstance(error, web.RequestPayloadError | HttpProcessingError | ConnectionError):
        return Problem(400, "unreadable", "the body was cut short, or its encoding is broken")
    if isinstance(error, StoreError):
        log.warning("%s: %s", label, error)
        return Problem(503, "unavailable", "the database is not available")
    log.error("%s failed", label, exc_info=error)
    return Problem(500, "internal", "the server failed; its log has the cause")


async def _authorise(request: web.Request, access: Access, services: Services) -> Caller:
    if access == "anyone":
        return _NOBODY
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Problem(401, "unauthenticated", "send a token, as `Authorization: Bearer TOKEN`")
    caller = await services.directory.caller(token.strip())
    if caller is None:
        raise Problem(401, "unauthenticated", "the token is unknown, or was revoked")
    if access == "worker" and caller.kind != "pool":
        raise Problem(403, "forbidden", "this is a user's token; a worker needs a pool's")
    if access != "worker" and caller.kind != "user":
        raise Problem(403, "forbidden", "this is a worker's token, which can only join its pool")
    if access == "admin" and not caller.admin:
        raise Problem(403, "forbidden", f"only an admin may do this, and {caller.name} is none")
    return caller


async def _no_such_route(request: web.Request) -> web.Response:
    allowed = set()
    for resource in request.app.router.resources():
        allowed |= (await resource.resolve(request))[1] - {"*"}
    if not allowed:
        return respond(Answer.refusing(Problem(404, "not_found", "there is no such route")))
    methods = ", ".join(sorted(allowed))
    response = respond(Answer.refusing(Problem(405, "wrong_method", f"this route takes {methods}")))
    response.headers["Allow"] = methods
    return response
