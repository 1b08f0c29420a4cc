"""How the cluster stands: shares, instances, the recount, health and metrics."""

from typing import Annotated

from aiohttp import web
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ..core import allocation
from ..core.entities import Instance
from ..db import records
from ..db.checks import stored_problems
from ..model.clock import now_ms
from ..model.errors import Problem, not_found
from ..model.quantities import cores
from ..model.specs import Name
from ..model.views import InstanceView, ShareView
from .call import Call
from .routing import Query, Response, Routes

routes = Routes(prefix="")

GONE_INSTANCES_SHOWN = 100


class _PoolQuery(Query):
    pool: Name | None = None


class Me(Struct):
    name: str
    admin: bool
    projects: list[str]
    callback_secret: str


class Shares(Struct):
    pool: str
    cores: float
    users: list[ShareView]


class Instances(Struct):
    instances: list[InstanceView]


class Health(Struct):
    ok: bool


class Check(Health):
    problems: list[str]


@routes.add("GET", "/api/v1/me", "user")
async def who_am_i(call: Call) -> Me:
    """The caller, and the secret with which their callbacks are signed."""
    caller = call.caller
    secret = call.services.callbacks.secret_of(caller.name)
    return Me(caller.name, caller.admin, sorted(caller.projects), secret)


@routes.add("GET", "/api/v1/shares", "user")
async def get_shares(call: Call, query: _PoolQuery) -> Shares:
    """What each user holds, asks for, deserves and has recently held."""
    name = query.pool or "default"
    pool = call.services.driver.cluster.pools.get(name)
    if pool is None:
        raise not_found(f"pool {name}")
    return Shares(name, cores(pool.fleet.cpu), allocation.shares(pool, now_ms()))


@routes.add("GET", "/api/v1/instances", "user")
async def list_instances(call: Call, query: _PoolQuery) -> Instances:
    """The live instances, and the last ones that went."""
    pool, services = query.pool, call.services
    if pool and pool not in services.driver.cluster.pools:
        raise not_found(f"pool {pool}")
    gone = await services.database.read("gone_instances", pool=pool, limit=GONE_INSTANCES_SHOWN)
    known = {row[0]: records.instance(row) for row in gone} | services.driver.cluster.instances
    shown = [known[name] for name in sorted(known) if pool in (None, known[name].pool)]
    return Instances([_instance_view(instance) for instance in shown])


def _instance_view(instance: Instance) -> InstanceView:
    offer, present = instance.offer, instance.state != "Gone"
    return InstanceView(
        name=instance.name,
        pool=instance.pool,
        state=instance.state,
        connected=instance.connected,
        cores=cores(offer.cpu),
        free_cores=cores(instance.free_cpu * present),
        memory=offer.memory,
        free_memory=instance.free_memory * present,
        gpus=offer.gpus,
        free_gpus=instance.free_gpus * present,
        labels=offer.labels,
        running_jobs=len(instance.attempts),
        runs=["processes", "sandboxes", "images"][: offer.runs + 1],
    )


@routes.add("GET", "/api/v1/admin/check", "admin")
async def check(call: Call) -> Check:
    """Recount everything."""
    problems = await call.services.driver.check() + await stored_problems(call.services.database)
    return Check(not problems, problems)


@routes.add("GET", "/healthz", "anyone")
async def health(call: Call) -> Health:
    return Health(ok=True)


@routes.add("GET", "/readyz", "anyone")
async def readiness(call: Call) -> Health:
    await call.services.database.read("leader")
    if call.services.driver.stale or call.services.stopping:
        raise Problem(503, "unavailable", "the driver is not running")
    return Health(ok=True)


@routes.add("GET", "/metrics", "anyone")
async def metrics(call: Call) -> Annotated[Response, "text/plain"]:
    body = generate_latest(call.services.driver.metrics.registry)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
