"""Who is calling, and whether the route is for them."""

import hmac
import time

from aiohttp import web

from ...db import records
from ...model import Problem, WrongToken
from ...model.tokens import JOB_PREFIX, digest_of, without_fingerprint
from .directory import Caller
from .routing import Access
from .services import Services

CSRF_HEADER = "Fairq-Csrf"
_NOBODY = Caller("user", "", admin=False, token_id="")


async def authorise(request: web.Request, access: Access, services: Services) -> Caller:
    if access == "anyone":
        return _NOBODY
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    token = without_fingerprint(token.strip())
    if access == "server":
        if not services.keyring.subject("server", token):
            raise Problem(401, "unauthenticated", "only a server with the same secret key may ask")
        return _NOBODY
    if scheme.lower() != "bearer":
        caller = await signed_in_caller(request, services) if access != "attempt" else None
        cause = "send a token, as `Authorization: Bearer TOKEN`"
    elif access == "attempt":
        return await _running_attempt(token, services)
    elif access == "worker" and (name := services.keyring.subject("instance", token)):
        return await _live_instance(name, services)
    elif token.startswith(JOB_PREFIX) and (job := services.keyring.subject("job", token)):
        caller, cause = await services.directory.caller(job), "this token ended with its job"
    else:
        caller = await services.directory.caller(digest_of(token))
        cause = "the token is unknown, has expired, or was revoked"
        if caller is None and (who := await services.directory.disabled_holder(digest_of(token))):
            cause = f"the user {who} is disabled: ask an admin"
    if caller is None:
        raise Problem(401, "unauthenticated", cause)
    if access == "worker" and caller.kind != "pool":
        raise WrongToken("this is a user's token; a worker needs a pool's")
    if access != "worker" and caller.kind != "user":
        raise WrongToken("this is a worker's token, which can only join its pool")
    if access == "self" and caller.digest.startswith(JOB_PREFIX):
        raise WrongToken("a job's token cannot do this")
    is_for_admins = access == "admin" or (
        access == "self" and request.match_info["name"] != caller.name
    )
    if is_for_admins and not caller.admin:
        raise WrongToken(f"only an admin may do this, and {caller.name} is none")
    return caller


def cookie_name(request: web.Request) -> str:
    """Browsers share cookies among a host's ports."""
    port = request.host.rpartition(":")[2]
    return f"fairq_{port}" if port.isdigit() else "fairq"


def csrf_token(services: Services, cookie: str) -> str:
    return services.keyring.sign(f"csrf {cookie}")


async def signed_in_caller(request: web.Request, services: Services) -> Caller | None:
    cookie = request.cookies.get(cookie_name(request), "")
    digest, *rest = services.keyring.subject("session", cookie).split(".")
    if not digest or int(rest[0]) < time.time():
        return None
    sent = request.headers.get(CSRF_HEADER, "").encode(errors="replace")
    if request.method != "GET" and not hmac.compare_digest(
        sent, csrf_token(services, cookie).encode()
    ):
        raise Problem(
            403, "forbidden", f"a change made with a session needs its {CSRF_HEADER} header"
        )
    return await services.directory.caller(digest, digest_of(cookie))


async def _live_instance(name: str, services: Services) -> Caller:
    row = await services.database.read_one("instance_by_name", name=name)
    if row is None or (instance := records.instance(row)).state == "Gone":
        raise Problem(401, "unauthenticated", f"the instance {name} is gone")
    return Caller("instance", instance.pool, admin=False, token_id=name)


async def _running_attempt(token: str, services: Services) -> Caller:
    """The caller's name is then the key of its job."""
    job, attempt = services.keyring.attempt_of(token) or (0, 0)
    is_known = not services.driver.stale and services.driver.view.is_running(job, attempt)
    if not (
        is_known or await services.database.read("attempt_is_running", job=job, attempt=attempt)
    ):
        raise Problem(401, "unauthenticated", "this is not the token of a running attempt")
    return Caller("attempt", str(job), admin=False, token_id="")
