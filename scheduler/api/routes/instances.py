"""Instances and their providers' output, and taking them or whole pools out of service."""

from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, Struct

from ...db import records
from ...driver.view import instance_view
from ...model import Problem, not_found
from ...model.errors import existing
from ...model.policy import Window
from ...model.requests import ChangeInstance, PlanMaintenance, PutPool
from ...model.views import InstanceView
from ...providers.provider import ProviderError
from ..http import RAW_BYTES, Call, Response, Routes
from .status import PoolQuery

routes = Routes()

GONE_INSTANCES_SHOWN = 100


class Instances(Struct):
    """`troubles` says of a pool what keeps it from starting jobs, or from growing."""

    instances: list[InstanceView]
    troubles: dict[str, str]


@routes.add("GET", "/instances", "user")
async def list_instances(call: Call, query: PoolQuery) -> Instances:
    """The live instances, and the last ones that went.

    Each has its worker's `version`. `troubles` says what keeps each pool from starting jobs.
    """
    rows = await call.services.database.read(
        "gone_instances", pool=query.pool, limit=GONE_INSTANCES_SHOWN
    )
    gone = map(instance_view, map(records.instance, rows))
    known = {i.name: i for i in (*gone, *call.services.driver.view.instances(query.pool))}
    view, instances = call.services.driver.view, [known[name] for name in sorted(known)]
    for instance in instances:
        if instance.state == "Gone" and (why := view.drain_of(instance.name)):
            instance.reason = f"{instance.reason}; {why}"
    usable = view.pools_open_to(call.caller.name)
    for instance in instances:  # Its reason may quote its provider.
        if instance.provider != "static" and not (call.caller.admin or instance.pool in usable):
            instance.reason = None
    return Instances(instances, view.troubles(call.caller.name))


@routes.add("GET", "/instances/{name}/log", "admin")
async def get_output(call: Call) -> Annotated[Response, "application/octet-stream"]:
    """The end of its provider's output, which is kept for a week after it has gone."""
    row = await call.services.database.read_one("instance_by_name", name=call.name())
    row = existing(row, f"instance {call.name()}")
    instance, output = records.instance(row), row.output
    if instance.origin is None:
        raise Problem(409, "no_provider", f"{instance.name} was started by hand: see its terminal")
    if output is None:
        try:
            output = await call.services.leading.provisioner.output(
                instance.origin.scope, instance.name
            )
        except ProviderError as error:
            output = f"{error}\n".encode()
    ending = f"[fairq: {instance.state}: {instance.reason}]\n" if instance.reason else ""
    return web.Response(body=output + ending.encode(), headers=RAW_BYTES)


@routes.add("POST", "/pools/{name}/maintenance", "admin")
async def plan_maintenance(call: Call, body: Window) -> Annotated[Response, dict[str, Any]]:
    """Announce a window: a reservation for nobody, of the whole pool or of some `instances`.

    It replaces those for the same instances that it overlaps.
    """
    return await call.ask(PlanMaintenance(call.name(), body), pool=call.name())


@routes.add("DELETE", "/pools/{name}/maintenance", "admin")
async def call_off_maintenance(call: Call) -> Annotated[Response, dict[str, Any]]:
    """Call off all its windows, and end the present one."""
    return await call.ask(PlanMaintenance(call.name(), None), pool=call.name())


class Drain(Struct, forbid_unknown_fields=True):
    reason: Annotated[str, Meta(max_length=900)] | None = None


@routes.add("POST", "/instances/{name}/drain", "admin")
async def drain(call: Call, body: Drain | None) -> Annotated[Response, InstanceView]:
    """Give it no more jobs, also after a restart. A provider's goes once it is empty."""
    return await call.ask(ChangeInstance(call.name(), "drain", body.reason if body else None))


def _add_instance_route(
    method: str, action: Literal["undrain", "delete"], description: str
) -> None:
    async def change(call: Call) -> Annotated[Response, InstanceView]:
        return await call.ask(ChangeInstance(call.name(), action))

    change.__doc__ = description
    suffix = f"/{action}" if method == "POST" else ""
    routes.add(method, "/instances/{name}" + suffix, "admin")(change)


def _add_pool_route(action: str, description: str) -> None:
    async def change(call: Call) -> Annotated[Response, dict[str, Any]]:
        if call.name() not in await call.services.directory.pools():
            raise not_found(f"pool {call.name()}")
        return await call.ask(
            PutPool(call.name(), {"drained": action == "drain"}), pool=call.name()
        )

    change.__doc__ = description
    routes.add("POST", f"/pools/{{name}}/{action}", "admin")(change)


_add_instance_route("POST", "undrain", "Give it jobs again, and forget its failures.")
_add_instance_route("DELETE", "delete", "Stop its worker, and queue its jobs again at no cost.")
_add_pool_route("drain", "Start no more jobs in it, and let its provider's instances go.")
_add_pool_route("undrain", "Start jobs in it again.")
