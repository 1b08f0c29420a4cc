"""The freeze, users, projects, pools, volumes and QOS."""

from collections.abc import Awaitable, Callable, Container
from contextlib import nullcontext
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from ...db.records import read_settings
from ...model import requests
from ...model.errors import existing
from ...model.policy import PoolAsShown, QosSettings, ReservationSettings, windows_of
from ...model.projects import lineage, with_descendants
from ...model.records import Freeze
from ...model.settings import (
    PoolSettings,
    ProjectAsShown,
    ProjectPatch,
    ProjectSettings,
    UserSettings,
    VolumeSettings,
    merge,
)
from ...model.views import FreezeView, freeze_view, settings_view
from ..http import Access, Call, Response, Routes
from ..http.quotas import shared_directory

routes = Routes()

# What a GET gives and what a PUT takes, where those are more than the settings.
_AS_SHOWN = {"project": (ProjectAsShown, ProjectPatch), "pool": (PoolAsShown, PoolAsShown)}


class _FreezeBody(Struct, forbid_unknown_fields=True):
    frozen: bool
    reason: Annotated[str, Meta(max_length=1000)] | None = None


@routes.add("GET", "/freeze", "user")
async def get_freeze(call: Call) -> FreezeView:
    """Whether the scheduler is frozen, by whom, and why."""
    return freeze_view((await read_settings(call.services.database, "freeze", Freeze))["all"])


@routes.add("PUT", "/freeze", "admin")
async def put_freeze(call: Call, body: _FreezeBody) -> Annotated[Response, FreezeView]:
    """Freeze or unfreeze the scheduler."""
    return await call.ask(requests.SetFreeze(body.frozen, body.reason))


def _visible(call: Call, kind: str, everyone: dict[str, Any]) -> Container[str]:
    """A project's members see the projects in it, and the volumes of those that it is in."""
    caller = call.caller
    if caller.admin or kind not in ("project", "volume"):
        return everyone
    own, projects = {*caller.projects, "default"}, call.services.driver.view.projects()
    if kind == "project":
        return set(with_descendants(projects, own))
    above = {name for each in own for name in lineage(projects, each)}
    return {n for n, v in everyone.items() if caller.name in v.users or above & {*v.projects}}


def _for_users(settings: Struct) -> Struct:
    """A provider's settings may hold what only admins should see."""
    if isinstance(settings, PoolSettings):
        return msgspec.structs.replace(settings, provider=type(settings.provider)())
    return settings


def _add_settings_routes(
    kind: str,
    shape: Any,
    readers: Access,
    put: Callable[[str, dict[str, Any]], requests.Change],
    delete: Callable[[str], requests.Change],
) -> None:
    is_project, is_principal = kind == "project", kind in ("user", "project")
    shown, patch = _AS_SHOWN.get(kind, (shape, shape))
    plural = kind if kind == "qos" else f"{kind}s"
    view: Any = msgspec.defstruct(kind.title(), [("name", str, "")], bases=(shown,))
    title = "QosList" if kind == "qos" else plural.title()
    many = msgspec.defstruct(title, [(plural, list[view])])
    path = f"/{plural}/{{name}}"

    def ask(call: Call, change: requests.Change) -> Awaitable[web.Response]:
        return call.ask(change, pool=call.name() if kind == "pool" else None)

    async def visible(call: Call) -> dict[str, dict[str, Any]]:
        everyone = await read_settings(call.services.database, kind, shape)
        allowed, spent = _visible(call, kind, everyone), call.services.driver.view.spent
        kept = {}
        if kind == "pool":
            kept = await read_settings(call.services.database, "reservation", ReservationSettings)
        return {
            name: settings_view(name, settings if call.caller.admin else _for_users(settings))
            | ({"spent": spent(name)} if is_project else {})
            | ({"maintenance": windows_of(name, kept)} if kind == "pool" else {})
            for name, settings in everyone.items()
            if name in allowed
        }

    @routes.add("GET", f"/{plural}", readers, gives=many)
    async def list_all(call: Call) -> dict[str, Any]:
        """All that you may see."""
        return {plural: list((await visible(call)).values())}

    @routes.add("GET", path, readers, gives=view)
    async def get_one(call: Call) -> dict[str, Any]:
        """Its settings."""
        return existing((await visible(call)).get(call.name()), f"{kind} {call.name()}")

    @routes.add("PUT", path, "admin", body=Annotated[dict[str, Any], patch], gives=view)
    async def put_one(call: Call, body: dict[str, Any]) -> Response:
        """Create or change it: a field left out stays, and null clears it."""
        merge(patch(), body)  # Refuse what is invalid in itself before recording it.
        async with call.taking_name(kind, call.name()) if is_principal else nullcontext():
            return await ask(call, put(call.name(), body))

    @routes.add("DELETE", path, "admin", gives=dict[str, Any])
    async def delete_one(call: Call) -> Response:
        """Delete it, unless it has unfinished jobs."""
        response = await ask(call, delete(call.name()))
        if response.status == 200 and is_principal:
            files = call.services.files
            await files.remove(shared_directory(files, (kind, call.name())))
        return response


_add_settings_routes("user", UserSettings, "admin", requests.PutUser, requests.DeleteUser)
_add_settings_routes(
    "project", ProjectSettings, "user", requests.PutProject, requests.DeleteProject
)
_add_settings_routes("pool", PoolSettings, "user", requests.PutPool, requests.DeletePool)
_add_settings_routes("volume", VolumeSettings, "user", requests.PutVolume, requests.DeleteVolume)
_add_settings_routes("qos", QosSettings, "user", requests.PutQos, requests.DeleteQos)
