"""Hail's billing projects, which are our projects and their budgets."""

from collections import defaultdict
from contextlib import nullcontext
from typing import Any

from msgspec import Struct

from ..api.http import Call
from ..model import Json
from ..model.records import DayUsage
from ..model.requests import AmendProject
from ..model.settings import Money
from .conventions import forbidden, hail_routes
from .specs import parse

routes = hail_routes()

PROJECT = "/v1alpha/billing_projects/{name}"


class _Limit(Struct):
    limit: Money | None


def _visible(call: Call) -> dict[str, Json]:
    caller, view = call.caller, call.services.driver.view
    everyone = view.users() if caller.admin else [caller.name]
    return {
        name: {
            "billing_project": name,
            "status": settings.status,
            "users": everyone if name == "default" else settings.members,
            "limit": settings.budget,
            "accrued_cost": float(view.spent(name)),
        }
        for name, settings in sorted(view.projects().items())
        if settings.status != "deleted" and (caller.admin or name in ("default", *caller.projects))
    }


@routes.add("GET", "/v1alpha/billing_projects", "user")
async def list_projects(call: Call) -> list[Json]:
    return list(_visible(call).values())


@routes.add("GET", PROJECT, "user")
async def get_project(call: Call) -> Json:
    name = call.request.match_info["name"]
    if project := _visible(call).get(name):
        return project
    raise forbidden(f"Unknown Hail Batch billing project {name[:64]}")


@routes.add("POST", PROJECT + "/{step:create|close|reopen|delete}", "admin")
async def change_project(call: Call) -> str:
    step: Any = call.request.match_info["step"]
    name = call.name() if step == "create" else call.request.match_info["name"][:65]
    async with call.taking_name("project", name) if step == "create" else nullcontext():
        await call.perform(AmendProject(name, step))
    return name


@routes.add("POST", PROJECT + "/users/{user}/{step:add|remove}", "admin")
async def change_members(call: Call) -> Json:
    name, user, step = (call.request.match_info[part][:65] for part in ("name", "user", "step"))
    await call.perform(AmendProject(name, "add" if step == "add" else "remove", user))
    return {"billing_project": name, "user": user}


@routes.add("POST", "/v1alpha/billing_limits/{name}/edit", "admin")
async def edit_limit(call: Call, body: bytes) -> Json:
    name, limit = call.request.match_info["name"][:65], parse(body, _Limit).limit
    await call.perform(AmendProject(name, "limit", budget=limit))
    return {"billing_project": name, "limit": limit}


@routes.add("GET", "/v1alpha/billing_breakdown", "user")
async def breakdown(call: Call) -> list[Json]:
    """What ended attempts have cost, by project and user."""
    costs: defaultdict[tuple[str, str], float] = defaultdict(float)
    rows = await call.services.database.read("daily_usage", first=0, last=2**31)
    for day in (DayUsage(*row) for row in rows):
        if call.caller.sees(day.user, day.project):
            costs[day.project, day.user] += day.cost
    return [
        {"billing_project": p, "user": u, "cost": cost} for (p, u), cost in sorted(costs.items())
    ]
