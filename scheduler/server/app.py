"""The routes as one application: how each is called, and how errors are answered."""

import asyncio
import logging
import time
from codecs import BOM_UTF8
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cache, partial
from types import NoneType
from typing import Any, get_args

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ..api.http import Call, NeedsLeader, Query, Routes, Services, Upload, openapi, respond
from ..api.http.access import authorise
from ..api.http.directory import Directory
from ..api.http.routing import Route
from ..api.routes import NATIVE_ROUTES, status
from ..dashboard import consequences, overview, sessions
from ..dashboard.pages import add_pages, page
from ..db.database import StoreError
from ..hail import billing, reading, submitting
from ..model import STRIDE, Problem, not_found
from ..model.decoding import convert, decode
from ..model.requests import Answer
from ..model.tokens import CERTIFICATE_PATH, digest_of
from ..runtime.fairness import SERVER, FairSemaphore, give_way, on_behalf_of
from .election import Node

log = logging.getLogger(__name__)

# Callers who have shown no token yet share the server as one user. No real user has this name.
ANONYMOUS = "?"
_WHOSE = {"anyone": ANONYMOUS, "worker": SERVER, "server": SERVER}
SMALL_BODY, LARGE_BODY = 16 * 2**10, 4 * 2**20

_medium_bodies, _large_bodies = FairSemaphore(each=4), FairSemaphore(each=1)
_own = Routes(prefix="")


@_own.add("GET", "/openapi.json", "anyone")
async def describe(call: Call) -> dict[str, Any]:
    """This document."""
    return _description()


@cache
def _description() -> dict[str, Any]:
    return openapi.describe(ROUTES)


ROUTES = [*NATIVE_ROUTES, *overview.routes, *consequences.routes, *sessions.routes, *_own]
# /openapi.json leaves these out, since Hail's client is their description.
HAIL_ROUTES = [*submitting.routes, *reading.routes, *billing.routes]


def build_app(node: Node) -> web.Application:
    app = web.Application()
    app.router.add_get("/healthz", _health)
    app.router.add_get(CERTIFICATE_PATH, partial(_certificate, node))
    app.router.add_get("/metrics", partial(_metrics, node))
    for route in (*ROUTES, *HAIL_ROUTES):
        app.router.add_route(route.method, route.path, partial(_handle, node, route))
    add_pages(app)
    app.router.add_route("*", r"/{path:[\s\S]*}", _no_such_route)
    return app


async def _health(_: web.Request) -> web.Response:
    return respond(Answer.of(status.Health(ok=True)))


async def _certificate(node: Node, _: web.Request) -> web.Response:
    """It is public. A client believes it only if its fingerprint is the one in its token."""
    if pem := node.own.keyring.certificate:
        return web.Response(body=pem, content_type="application/x-pem-file")
    return _refuse(not_found("certificate of the server's own"))


async def _metrics(node: Node, request: web.Request) -> web.Response:
    """Each server answers with its own metrics, whether it leads or not."""
    own = node.own
    if own.config.metrics_need_token:
        token = request.headers.get("Authorization", "").partition(" ")[2].strip()
        try:
            caller = await Directory(own.database, lambda: 0).caller(digest_of(token))
        except StoreError as error:
            return _refuse(_problem_for(error, "GET /metrics"))
        if caller is None or caller.kind != "user":
            return _refuse(Problem(401, "unauthenticated", "send a user's token"))
    body = generate_latest(own.metrics.registry)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


async def _handle(node: Node, route: Route, request: web.Request) -> web.StreamResponse:
    began, label = time.perf_counter(), f"{route.method} {route.path}"
    services = node.services or (node.reading if route.for_any_server else None)
    try:
        with node.connections.serving(request):
            if node.stopping:
                raise Problem(503, "stopping", "the server is stopping")
            try:
                return await _answer(node, services, route, request)
            except NeedsLeader:
                services = None
            if request.writer.output_size:  # Too late to pass it on.
                raise Problem(503, "unavailable", "what was being sent has been removed")
            return await node.forwarder.forward(request)
    except Exception as error:  # noqa: BLE001 (it is answered, and logged if it is ours)
        problem = _problem_for(error, label)
        if request.writer.output_size and request.transport:
            request.transport.abort()  # Too late for a status: break the stream off.
        return (route.refuse or _refuse)(problem)
    finally:
        if services:
            node.own.metrics.observe_http(label, time.perf_counter() - began)


async def _answer(
    node: Node, services: Services | None, route: Route, request: web.Request
) -> web.StreamResponse:
    if services is None:
        raise NeedsLeader
    with on_behalf_of(ANONYMOUS):
        call = Call(services, await authorise(request, route.access, services), request)
    with on_behalf_of(_whose(call, route)):
        result = await _serve(node, call, route)
    return result if isinstance(result, web.StreamResponse) else respond(Answer.of(result))


def _whose(call: Call, route: Route) -> str:
    """The user whose share of the server it uses. A job's file transfers use its owner's."""
    if route.access == "attempt":
        return call.services.driver.view.owner_of(int(call.caller.name) // STRIDE) or ANONYMOUS
    return _WHOSE.get(route.access, call.caller.name)


async def _serve(node: Node, call: Call, route: Route) -> Any:
    if route.access not in ("user", "self", "admin"):
        return await route.handler(call, **await _arguments(call, route))
    name, open_calls = call.caller.name, call.services.open_calls
    with node.rate_limits.admitted(name):
        call.task = asyncio.current_task()
        open_calls.add(call)
        try:
            if node.rate_limits.has_many_open(name):
                await give_way()
            async with _room_for_body(call.request, route):
                return await route.handler(call, **await _arguments(call, route))
        finally:
            open_calls.remove(call)


def _room_for_body(request: web.Request, route: Route) -> AbstractAsyncContextManager[None]:
    """A body stays in memory until it is answered, so a user's larger ones wait for each other."""
    if route.body is Upload or not request.body_exists:
        return nullcontext()
    size = request.content_length
    if size is None or size > LARGE_BODY or "Content-Encoding" in request.headers:
        return _large_bodies
    return _medium_bodies if size > SMALL_BODY else nullcontext()


async def _arguments(call: Call, route: Route) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    if route.query:
        given, lists = call.request.query, _list_fields(route.query)
        fields = {key: given.getall(key) if key in lists else given[key] for key in given}
        arguments["query"] = convert(fields, route.query, strict=False)
    if route.body is Upload:
        arguments["body"] = call.request.content
    elif route.method != "GET":
        body = await call.read_body(route.body_limit)
        if route.body is bytes:
            arguments["body"] = body
        elif route.body:
            body = body.removeprefix(BOM_UTF8) or _in_place_of_no_body(route)
            arguments["body"] = decode(_decoder(route.body), body)
    return arguments


def _in_place_of_no_body(route: Route) -> bytes:
    if route.method == "PUT":
        return b"{}"
    return b"null" if NoneType in get_args(route.body) else b""


_decoder = cache(msgspec.json.Decoder)


@cache
def _list_fields(query: type[Query]) -> set[str]:
    fields = msgspec.inspect.type_info(query).fields  # type: ignore[attr-defined]
    return {field.name for field in fields if isinstance(field.type, msgspec.inspect.ListType)}


def _refuse(problem: Problem) -> web.Response:
    return respond(Answer.refusing(problem))


def _problem_for(error: Exception, label: str) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, web.HTTPException):
        return Problem(error.status, "unreadable", error.text or error.reason)
    if isinstance(error, web.RequestPayloadError | HttpProcessingError | ConnectionError):
        return Problem(400, "unreadable", "the body was cut short, or its encoding is broken")
    if isinstance(error, StoreError):
        log.debug("%s: %s", label, error)
        return Problem(503, "unavailable", "the database is not available")
    log.error("%s failed", label, exc_info=error)
    return Problem(500, "internal", "the server failed; its log has the cause")


async def _no_such_route(request: web.Request) -> web.StreamResponse:
    allowed = set()
    for resource in request.app.router.resources():
        allowed |= (await resource.resolve(request))[1] - {"*"}
    if not allowed and "text/html" in request.headers.get("Accept", ""):
        return await page(request, 404)
    if not allowed:
        return _refuse(not_found("such route"))
    methods = ", ".join(sorted(allowed))
    response = _refuse(Problem(405, "wrong_method", f"this route takes {methods}"))
    response.headers["Allow"] = methods
    return response
