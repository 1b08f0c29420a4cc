"""The routes as one application: who may call each, and how errors are answered."""

import logging
import time
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from ..db import records
from ..db.database import StoreError
from ..model.decoding import decode, explain
from ..model.errors import Problem, WrongToken
from ..model.requests import Answer
from ..model.tokens import digest_of
from . import (
    administration,
    batches,
    export,
    files,
    instances,
    jobs,
    logs,
    openapi,
    overview,
    requests,
    secrets,
    status,
    submitting,
    usage,
    workers,
)
from .call import Call, Services, respond
from .directory import Caller
from .hail.routes import HAIL_ROUTES
from .routing import Access, Query, Route, Routes, Upload
from .web import sessions
from .web.pages import add_pages

log = logging.getLogger(__name__)

_own = Routes(prefix="")


@_own.add("GET", "/openapi.json", "anyone")
async def describe(call: Call) -> dict[str, Any]:
    """This document."""
    return _description()


@cache
def _description() -> dict[str, Any]:
    return openapi.describe(ROUTES)


_MODULES = (
    submitting,
    batches,
    jobs,
    logs,
    files,
    requests,
    secrets,
    administration,
    instances,
    status,
    usage,
    export,
    overview,
    sessions,
    workers,
)
ROUTES = [*(route for module in _MODULES for route in module.routes), *_own]

_NOBODY = Caller("user", "", admin=False, token_id="")


def build_app(services: Services) -> web.Application:
    app = web.Application()
    for route in (*ROUTES, *HAIL_ROUTES):
        app.router.add_route(route.method, route.path, _serve(route, services))
    add_pages(app)
    app.router.add_route("*", r"/{path:[\s\S]*}", _no_such_route)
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
            call = Call(request, services, caller)
            result = await route.handler(call, **await _arguments(call, route))
            return result if isinstance(result, web.StreamResponse) else respond(Answer.of(result))
        except Exception as error:
            if request.writer.output_size:  # Too late for a status: break the stream off.
                raise
            problem = _problem_for(error, label)
            return route.refuse(problem) if route.refuse else respond(Answer.refusing(problem))
        finally:
            services.driver.metrics.observe_http(label, time.perf_counter() - began)

    return handle


async def _arguments(call: Call, route: Route) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    if route.query:
        given, lists = call.request.query, _list_fields(route.query)
        fields = {key: given.getall(key) if key in lists else given[key] for key in given}
        try:
            arguments["query"] = msgspec.convert(fields, route.query, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise explain(error, b"") from None
    if route.body is Upload:
        arguments["body"] = call.request.content
    elif route.method != "GET":
        body = await call.read_body(route.body_limit)
        if route.body is bytes:
            arguments["body"] = body
        elif route.body:
            empty = b"{}" if route.method == "PUT" else b""
            arguments["body"] = decode(_decoder(route.body), body.removeprefix(BOM_UTF8) or empty)
    return arguments


_decoder = cache(msgspec.json.Decoder)


@cache
def _list_fields(query: type[Query]) -> set[str]:
    fields = msgspec.inspect.type_info(query).fields  # type: ignore[attr-defined]
    return {field.name for field in fields if isinstance(field.type, msgspec.inspect.ListType)}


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
        caller = await sessions.caller_of(request, services) if access != "attempt" else None
        cause = "send a token, as `Authorization: Bearer TOKEN`"
    elif access == "attempt":
        return await _running_attempt(token, services)
    elif access == "worker" and (name := services.driver.keyring.instance_of(token)):
        return await _live_instance(name, services)
    else:
        caller = await services.directory.caller(digest_of(token.strip()))
        cause = "the token is unknown, or was revoked"
    if caller is None:
        raise Problem(401, "unauthenticated", cause)
    if access == "worker" and caller.kind != "pool":
        raise WrongToken("this is a user's token; a worker needs a pool's")
    if access != "worker" and caller.kind != "user":
        raise WrongToken("this is a worker's token, which can only join its pool")
    if access == "admin" and not caller.admin:
        raise WrongToken(f"only an admin may do this, and {caller.name} is none")
    return caller


async def _live_instance(name: str, services: Services) -> Caller:
    row = await services.database.read_one("instance_by_name", name=name)
    if row is None or (instance := records.instance(row)).state == "Gone":
        raise Problem(401, "unauthenticated", f"the instance {name} is gone")
    return Caller("instance", instance.pool, admin=False, token_id=name)


async def _running_attempt(token: str, services: Services) -> Caller:
    """The caller's name is then the key of its job."""
    job, attempt = services.driver.keyring.attempt_of(token) or (0, 0)
    if not await services.database.read("attempt_is_running", job=job, attempt=attempt):
        raise Problem(401, "unauthenticated", "this is not the token of a running attempt")
    return Caller("attempt", str(job), admin=False, token_id="")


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
