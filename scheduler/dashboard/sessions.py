"""Signing in, by token or by single sign-on. A session is a signed cookie that stands for a token,
until it is signed out or that is revoked. The state of a sign-on is in a signed cookie too, so any
server can finish it."""

import hmac
import json
import secrets
import time
from typing import Annotated
from urllib.parse import quote

from aiohttp import web
from msgspec import Meta, Struct

from ..api.http import Call, Query, Response, Routes, Services, respond
from ..api.http.access import cookie_name, csrf_token, signed_in_caller
from ..api.http.directory import Caller
from ..api.http.identity import Person
from ..model import Problem, format_time, now_ms
from ..model.requests import Answer, SignOn
from ..model.tokens import digest_of, new_token

routes = Routes(prefix="")

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 3600
SIGN_ON_SECONDS = 600
# The audit log shows sign-ons under this name, which no user can have.
REQUESTER = "(sign-on)"

Redirect = Annotated[Response, "text/plain"]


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


def _root(call: Call) -> str:
    request = call.request
    return call.services.public_url or f"http{'s' * is_secure(request)}://{request.host}"


def _cookie(call: Call) -> str:
    return f"{cookie_name(call.request)}_sign_on"


def _redirect(url: str) -> web.Response:
    return web.Response(status=303, text="", headers={"Location": url, "Cache-Control": "no-store"})


def _back_with(call: Call, problem: Problem) -> web.Response:
    """The refusal goes in a cookie, since anyone could put words of their own into a link."""
    response = _redirect(f"{_root(call)}/")
    response.set_cookie("fairq_refusal", quote(problem.detail[:600]), max_age=60, samesite="Lax")
    return response


@routes.add("GET", "/sso/start", "anyone")
async def start(call: Call) -> Redirect:
    """Send the browser to the identity provider."""
    provider = call.services.provider()
    try:
        begun = await provider.begin(f"{_root(call)}/sso/callback")
    except Problem as problem:
        return _back_with(call, problem)
    response = _redirect(begun.pop("url"))
    packed = json.dumps([begun, now_ms() + SIGN_ON_SECONDS * 1000]).encode().hex()
    response.set_cookie(
        _cookie(call),
        call.services.keyring.token("sign-on", packed),
        max_age=SIGN_ON_SECONDS,
        httponly=True,
        samesite="Lax",  # The browser must send it when the provider redirects back.
        secure=is_secure(call.request),
    )
    return response


class _Return(Query, forbid_unknown_fields=False):
    state: str = ""
    code: str = ""
    error: str = ""


@routes.add("GET", "/sso/callback", "anyone")
async def callback(call: Call, query: _Return) -> Redirect:
    """Where the provider sends the browser back to."""
    provider = call.services.provider()
    try:
        begun = _remembered(call, query.state)
        if query.error or not query.code:
            raise Problem(401, "unauthenticated", f"the provider refused: {query.error[:100]}")
        person = await provider.finish(query.code, f"{_root(call)}/sso/callback", begun)
        digest = await _admit(call, person)
        begin_session(call, response := _redirect(f"{_root(call)}/"), digest)
    except Problem as problem:
        response = _back_with(call, problem)
    response.del_cookie(_cookie(call))
    return response


def _remembered(call: Call, state: str) -> dict[str, str]:
    cookie = call.request.cookies.get(_cookie(call), "")
    if packed := call.services.keyring.subject("sign-on", cookie):
        begun, until = json.loads(bytes.fromhex(packed))
        if now_ms() < until and state.isascii() and hmac.compare_digest(state, begun["state"]):
            return dict(begun)
    raise Problem(
        401, "unauthenticated", "that sign-on was not begun here, or is too old: try again"
    )


async def _admit(call: Call, person: Person) -> str:
    """Record the sign-on. Gives the digest of the new token that the session stands for."""
    change = SignOn(*person, digest_of(new_token()), now_ms() + SESSION_SECONDS * 1000)
    requester = Call(call.services, call.caller._replace(name=REQUESTER), call.request)
    await requester.perform(change)
    return change.digest
