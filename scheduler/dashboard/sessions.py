"""Signing in. A session is a signed cookie that stands for a token, until it is signed out or that
is revoked."""

import secrets
import time
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from ..api.http import Call, Response, Routes, Services, respond
from ..api.http.access import cookie_name, csrf_token, signed_in_caller
from ..api.http.directory import Caller
from ..model import Problem, format_time, now_ms
from ..model.requests import Answer
from ..model.tokens import digest_of

routes = Routes(prefix="")

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 3600


class SignIn(Struct, forbid_unknown_fields=True):
    """A token, or the code of a one-time link."""

    token: Annotated[str, Meta(max_length=1024)] = ""
    code: Annotated[str, Meta(max_length=1024)] = ""


class Session(Struct):
    """`now` is the server's time, for deadlines. `sign_on` is where single sign-on begins."""

    user: str | None = None
    admin: bool = False
    csrf: str | None = None
    now: str | None = None
    sign_on: str | None = None


def _describe(call: Call, caller: Caller | None = None, cookie: str = "") -> Session:
    services, session = call.services, Session(now=format_time(now_ms()))
    if services.sign_on:
        session.sign_on = f"{services.public_url or ''}/sso/start"
    if caller:
        session.user, session.admin = caller.name, caller.admin
        session.csrf = csrf_token(services, cookie)
    return session


def is_secure(request: web.Request) -> bool:
    return request.secure or request.headers.get("X-Forwarded-Proto") == "https"


def begin_session(call: Call, response: web.Response, digest: str) -> str:
    """Gives the cookie."""
    subject = f"{digest}.{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(8)}"
    response.set_cookie(
        cookie_name(call.request),
        cookie := call.services.keyring.token("session", subject),
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="Strict",
        secure=is_secure(call.request),
    )
    return cookie


def one_time_link(services: Services, url: str, token: str) -> str:
    code = secrets.token_urlsafe(24)
    services.sign_in_codes[code] = digest_of(token), time.monotonic() + LINK_SECONDS
    return f"{url}/#code={code}"  # A fragment reaches no log and no proxy.


@routes.add("GET", "/session", "anyone")
async def current(call: Call) -> Session:
    """Who is signed in to the dashboard, if anyone."""
    caller = await signed_in_caller(call.request, call.services)
    return _describe(call, caller, call.request.cookies.get(cookie_name(call.request), ""))


@routes.add("POST", "/session", "anyone")
async def sign_in(call: Call, body: SignIn) -> Annotated[Response, Session]:
    """Sign in to the dashboard."""
    request, services = call.request, call.services
    if request.content_type != "application/json":  # Which another site's form cannot send.
        raise Problem(400, "unreadable", "send the body as application/json")
    digest, until = services.sign_in_codes.pop(body.code, (digest_of(body.token.strip()), None))
    caller = await services.directory.caller(digest)
    if caller is None or caller.kind != "user" or (until and until < time.monotonic()):
        cause = "that link has been used, or is too old" if body.code else "that is no user's token"
        raise Problem(401, "unauthenticated", cause)
    response = web.Response(content_type="application/json")
    response.body = Answer.of(_describe(call, caller, begin_session(call, response, digest))).body
    return response


@routes.add("DELETE", "/session", "anyone")
async def sign_out(call: Call) -> Annotated[Response, Session]:
    """Sign this browser out."""
    if caller := await signed_in_caller(call.request, call.services):
        ends_at = now_ms() + SESSION_SECONDS * 1000
        await call.services.database.write("end_session", digest=caller.session, ends_at=ends_at)
        call.services.driver.directory_version += 1
    response = respond(Answer.of(_describe(call)))
    response.del_cookie(cookie_name(call.request))
    return response
