"""The freeze, users, projects, pools and tokens."""

from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from ..db.records import read_settings
from ..model import requests
from ..model.clock import format_time
from ..model.errors import not_found
from ..model.requests import TokenKind
from ..model.settings import Freeze, PoolSettings, ProjectSettings, UserSettings, merge
from ..model.tokens import digest_of, new_token, token_id
from ..model.views import freeze_view, settings_view
from .call import Access, Call, Routes

routes = Routes()


class _FreezeBody(Struct, forbid_unknown_fields=True):
    frozen: bool
    reason: Annotated[str, Meta(max_length=1000)] | None = None


_freeze_decoder = msgspec.json.Decoder(_FreezeBody)
_patch_decoder = msgspec.json.Decoder(dict[str, Any])


@routes.add("GET", "/freeze", "user")
async def get_freeze(call: Call) -> dict[str, Any]:
    return freeze_view((await read_settings(call.services.database, "freeze", Freeze))["all"])


@routes.add("PUT", "/freeze", "admin")
async def put_freeze(call: Call) -> web.Response:
    body = await call.json(_freeze_decoder)
    return await call.ask(requests.SetFreeze(body.frozen, body.reason))


def _add_settings_routes(
    kind: str,
    shape: type[Struct],
    readers: Access,
    put: type[requests.PutUser | requests.PutProject | requests.PutPool],
    delete: type[requests.DeleteUser | requests.DeleteProject | requests.DeletePool],
) -> None:
    @routes.add("GET", f"/{kind}s", readers)
    async def list_all(call: Call) -> dict[str, Any]:
        everyone = await read_settings(call.services.database, kind, shape)
        return {f"{kind}s": [settings_view(*named) for named in everyone.items()]}

    @routes.add("GET", f"/{kind}s/{{name}}", readers)
    async def get_one(call: Call) -> dict[str, Any]:
        name, everyone = call.name(), await read_settings(call.services.database, kind, shape)
        if name not in everyone:
            raise not_found(f"{kind} {name}")
        return settings_view(name, everyone[name])

    @routes.add("PUT", f"/{kind}s/{{name}}", "admin")
    async def put_one(call: Call) -> web.Response:
        patch = await call.json(_patch_decoder) if call.request.body_exists else {}
        merge(shape(), patch)  # Refuse what is invalid in itself before recording it.
        return await call.ask(put(call.name(), patch))

    @routes.add("DELETE", f"/{kind}s/{{name}}", "admin")
    async def delete_one(call: Call) -> web.Response:
        return await call.ask(delete(call.name()))


def _add_token_routes(kind: TokenKind) -> None:
    path = f"/{kind}s/{{name}}/tokens"

    @routes.add("POST", path, "admin")
    async def mint(call: Call) -> web.Response:
        digest = digest_of(token := new_token())
        change = requests.AddToken(kind, call.name(), token_id(digest), digest)
        response = await call.ask(change, repeatable=False)
        if response.status == 201:  # The token itself is in no request and no table.
            response.body = msgspec.json.encode({"id": change.token_id, "token": token})
        return response

    @routes.add("GET", path, "admin")
    async def list_tokens(call: Call) -> dict[str, Any]:
        if call.name() not in await read_settings(call.services.database, kind, dict):
            raise not_found(f"{kind} {call.name()}")
        rows = await call.services.database.read("tokens_of", kind=kind, owner=call.name())
        return {"tokens": [{"id": name, "created_at": format_time(at)} for name, at in rows]}

    @routes.add("DELETE", f"{path}/{{token}}", "admin")
    async def revoke(call: Call) -> web.Response:
        token = call.request.match_info["token"][:64]
        return await call.ask(requests.RevokeToken(kind, call.name(), token))


_add_settings_routes("user", UserSettings, "admin", requests.PutUser, requests.DeleteUser)
_add_settings_routes(
    "project", ProjectSettings, "admin", requests.PutProject, requests.DeleteProject
)
_add_settings_routes("pool", PoolSettings, "user", requests.PutPool, requests.DeletePool)
_add_token_routes("user")
_add_token_routes("pool")
