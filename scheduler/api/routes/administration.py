"""The freeze, users, projects, pools, volumes and tokens."""

import re
import secrets
from collections.abc import Awaitable, Callable, Container
from contextlib import nullcontext
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from ...db.records import read_settings
from ...db.staging import NewRequest
from ...model import format_time, not_found, requests
from ...model.projects import lineage, with_descendants
from ...model.records import Freeze
from ...model.requests import Answer, TokenKind
from ...model.settings import (
    PoolSettings,
    ProjectAsShown,
    ProjectPatch,
    ProjectSettings,
    UserSettings,
    VolumeSettings,
    merge,
)
from ...model.tokens import digest_of, new_token, token_id
from ...model.views import FreezeView, freeze_view, settings_view
from ..http import Access, Call, Response, Routes, respond

routes = Routes()


class _FreezeBody(Struct, forbid_unknown_fields=True):
    frozen: bool
    reason: Annotated[str, Meta(max_length=1000)] | None = None


class Token(Struct):
    id: str
    token: str


class TokenView(Struct):
    id: str
    created_at: str | None


class Tokens(Struct):
    tokens: list[TokenView]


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
    is_project = kind == "project"
    shown, patch = (ProjectAsShown, ProjectPatch) if is_project else (shape, shape)
    view: Any = msgspec.defstruct(kind.title(), [("name", str, "")], bases=(shown,))
    many = msgspec.defstruct(f"{kind.title()}s", [(f"{kind}s", list[view])])
    path = f"/{kind}s/{{name}}"

    def ask(call: Call, change: requests.Change) -> Awaitable[web.Response]:
        return call.ask(change, pool=call.name() if kind == "pool" else None)

    async def visible(call: Call) -> dict[str, dict[str, Any]]:
        everyone = await read_settings(call.services.database, kind, shape)
        allowed, spent = _visible(call, kind, everyone), call.services.driver.view.spent
        return {
            name: settings_view(name, settings if call.caller.admin else _for_users(settings))
            | ({"spent": spent(name)} if is_project else {})
            for name, settings in everyone.items()
            if name in allowed
        }

    @routes.add("GET", f"/{kind}s", readers, gives=many)
    async def list_all(call: Call) -> dict[str, Any]:
        """All that you may see."""
        return {f"{kind}s": list((await visible(call)).values())}

    @routes.add("GET", path, readers, gives=view)
    async def get_one(call: Call) -> dict[str, Any]:
        """Its settings."""
        if found := (await visible(call)).get(call.name()):
            return found
        raise not_found(f"{kind} {call.name()}")

    @routes.add("PUT", path, "admin", body=Annotated[dict[str, Any], patch], gives=view)
    async def put_one(call: Call, body: dict[str, Any]) -> Response:
        """Create or change it: a field left out stays, and null clears it."""
        merge(patch(), body)  # Refuse what is invalid in itself before recording it.
        is_principal = kind in ("user", "project")
        async with call.taking_name(kind, call.name()) if is_principal else nullcontext():
            return await ask(call, put(call.name(), body))

    @routes.add("DELETE", path, "admin", gives=dict[str, Any])
    async def delete_one(call: Call) -> Response:
        """Delete it, unless it has unfinished jobs."""
        response, name = await ask(call, delete(call.name())), call.name()
        if response.status == 200 and kind in ("user", "project"):
            files = call.services.files
            await files.remove(files.shared(name, "default" if kind == "user" else name))
        return response


def _add_token_routes(kind: TokenKind) -> None:
    path = f"/{kind}s/{{name}}/tokens"

    @routes.add("POST", path, "admin")
    async def mint(call: Call) -> Annotated[Response, Token]:
        """Make a token. Only this answer has it, so it cannot be repeated or asynchronous."""
        digest = digest_of(token := new_token())
        request = NewRequest(secrets.token_hex(16), call.caller.name, None, None)
        request.pool = call.name() if kind == "pool" else None
        change = requests.AddToken(kind, call.name(), token_id(digest), digest)
        answer = await call.outcome(await call.services.driver.recorder.record(request, change))
        minted = Answer.of(Token(change.token_id, token), 201)
        response = respond(minted if answer.status == 201 else answer)
        response.headers["Fairq-Request-Id"] = request.id
        return response

    @routes.add("GET", path, "admin")
    async def list_tokens(call: Call) -> Tokens:
        """The ids of the tokens that are in force."""
        if call.name() not in await read_settings(call.services.database, kind, dict):
            raise not_found(f"{kind} {call.name()}")
        rows = await call.services.database.read("tokens_of", kind=kind, owner=call.name())
        return Tokens([TokenView(name, format_time(at)) for name, at in rows])

    @routes.add("DELETE", f"{path}/{{token}}", "admin", gives=dict[str, Any])
    async def revoke(call: Call) -> Response:
        """Revoke a token, by its id."""
        token = call.request.match_info["token"]
        if not re.fullmatch("[0-9a-f]{12}", token):  # It may be a token, which no request may hold.
            raise not_found("token with that id")
        change = requests.RevokeToken(kind, call.name(), token)
        return await call.ask(change, pool=call.name() if kind == "pool" else None)


_add_settings_routes("user", UserSettings, "admin", requests.PutUser, requests.DeleteUser)
_add_settings_routes(
    "project", ProjectSettings, "user", requests.PutProject, requests.DeleteProject
)
_add_settings_routes("pool", PoolSettings, "user", requests.PutPool, requests.DeletePool)
_add_settings_routes("volume", VolumeSettings, "user", requests.PutVolume, requests.DeleteVolume)
_add_token_routes("user")
_add_token_routes("pool")
