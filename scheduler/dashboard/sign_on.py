"""Single sign-on. Its state is kept in a signed cookie, so any server can finish a sign-on."""

import hmac
import json
from contextlib import nullcontext
from typing import Annotated
from urllib.parse import quote

from aiohttp import web

from ..api.http import Call, Query, Response, Routes
from ..api.http.access import cookie_name
from ..api.http.identity import Person
from ..model import Problem, now_ms
from ..model.requests import SignOn
from ..model.tokens import digest_of, new_token
from .sessions import SESSION_SECONDS, begin_session, is_secure

routes = Routes(prefix="")

SIGN_ON_SECONDS = 600
# The audit log shows sign-ons under this name, which no user can have.
REQUESTER = "(sign-on)"

Redirect = Annotated[Response, "text/plain"]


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
    async with call.taking_name("user", person.name) if person.may_join else nullcontext():
        await requester.perform(change)
    return change.digest
