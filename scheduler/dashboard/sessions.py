"""Signing in. A session is a signed cookie that stands for a token, until it is signed out or that
is revoked."""

import secrets
import time
from typing import Annotated

from msgspec import Meta, Struct

from ..api.http import Call, Response, Routes, Services, respond
from ..api.http.access import cookie_name, csrf_token, signed_in_caller
from ..model import Problem, now_ms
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
    user: str | None = None
    admin: bool = False
    csrf: str | None = None


def one_time_link(services: Services, url: str, token: str) -> str:
    code = secrets.token_urlsafe(24)
    services.sign_in_codes[code] = digest_of(token), time.monotonic() + LINK_SECONDS
    return f"{url}/#code={code}"  # A fragment reaches no log and no proxy.


@routes.add("GET", "/session", "anyone")
async def current(call: Call) -> Session:
    """Who is signed in to the dashboard, if anyone."""
    if (caller := await signed_in_caller(call.request, call.services)) is None:
        return Session()
    cookie = call.request.cookies[cookie_name(call.request)]
    return Session(caller.name, caller.admin, csrf_token(call.services, cookie))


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
    cookie = services.driver.keyring.token(
        "session", f"{digest}.{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(8)}"
    )
    response = respond(Answer.of(Session(caller.name, caller.admin, csrf_token(services, cookie))))
    secure = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
    name = cookie_name(request)
    response.set_cookie(
        name, cookie, max_age=SESSION_SECONDS, httponly=True, samesite="Strict", secure=secure
    )
    return response


@routes.add("DELETE", "/session", "anyone")
async def sign_out(call: Call) -> Annotated[Response, Session]:
    """Sign this browser out."""
    if caller := await signed_in_caller(call.request, call.services):
        async with call.services.database.transaction() as transaction:
            ends_at = now_ms() + SESSION_SECONDS * 1000
            await transaction.write("end_session", digest=caller.session, ends_at=ends_at)
        call.services.driver.directory_version += 1
    response = respond(Answer.of(Session()))
    response.del_cookie(cookie_name(call.request))
    return response
