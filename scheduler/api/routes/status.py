"""How the cluster stands: shares, the recount, and readiness."""

from msgspec import Struct

from ...db.checks import stored_problems
from ...db.records import read_mark
from ...model import Problem, format_time
from ...model.specs import Name
from ...model.views import Shares
from ..http import Call, Query, Routes

routes = Routes(prefix="")


class PoolQuery(Query):
    pool: Name | None = None


class Me(Struct):
    name: str
    admin: bool
    projects: list[str]
    callback_secret: str
    server: str
    default_project: str
    expires_at: str | None


class SignOnView(Struct):
    """`dashboard` is the server's --public-url."""

    dashboard: str | None


class Health(Struct):
    ok: bool


class Check(Health):
    problems: list[str]


@routes.add("GET", "/api/v1/me", "user")
async def who_am_i(call: Call) -> Me:
    """The caller, and the secret with which their callbacks are signed. `server` tells this
    server's database from any other, its own copies included."""
    caller = call.caller
    secret = await call.services.leading.callbacks.secret_of(caller.name)
    return Me(
        caller.name,
        caller.admin,
        sorted(caller.projects),
        secret,
        await read_mark(call.services.database),
        caller.default_project,
        format_time(caller.expires_at),
    )


@routes.add("GET", "/api/v1/sign-on", "anyone")
async def describe_sign_on(call: Call) -> SignOnView:
    """404, unless the server has single sign-on."""
    call.services.provider()
    return SignOnView(call.services.public_url)


@routes.add("GET", "/api/v1/shares", "user")
async def get_shares(call: Call, query: PoolQuery) -> Shares:
    """What each user and project holds, asks for, deserves and has recently held."""
    return call.services.driver.view.shares(query.pool or "default")


@routes.add("GET", "/api/v1/admin/check", "admin")
async def check(call: Call) -> Check:
    """Recount everything."""
    problems = await call.services.driver.check() + await stored_problems(call.services.database)
    return Check(not problems, problems)


@routes.add("GET", "/readyz", "anyone")
async def readiness(call: Call) -> Health:
    """200 while this server can serve the API."""
    await call.services.database.read("leader")
    if call.services.driver.stale:
        raise Problem(503, "unavailable", "the driver is not running")
    return Health(ok=True)
