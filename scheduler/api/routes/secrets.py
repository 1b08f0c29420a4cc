"""Users' secrets. They are sealed before anything is recorded, and never read back."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from ...model import format_time, limits
from ...model.decoding import convert
from ...model.requests import DeleteSecret, PutSecret
from ...model.specs import Variable
from ...model.views import SecretView
from ..http import Call, Response, Routes

routes = Routes()

_VALUE = f"text of up to {limits.SECRET_CHARACTERS:,} characters, none of them a NUL"


class SecretValue(Struct, forbid_unknown_fields=True):
    value: Annotated[
        str,
        Meta(max_length=limits.SECRET_CHARACTERS, pattern=r"^[^\x00]*$"),
        Meta(description=_VALUE, extra_json_schema={"writeOnly": True}),
    ]


class Secrets(Struct):
    secrets: list[SecretView]


def _name(call: Call) -> str:
    return str(convert(call.request.match_info["name"], Variable, "name"))


@routes.add("GET", "/secrets", "user")
async def list_secrets(call: Call) -> Secrets:
    """The names of your secrets."""
    rows = await call.services.database.read("secrets_of", user=call.caller.name)
    return Secrets([SecretView(name, format_time(at)) for name, at in rows])


@routes.add("PUT", "/secrets/{name}", "user")
async def put_secret(call: Call, body: SecretValue) -> Annotated[Response, SecretView]:
    """Store a value, which your jobs that name it get as a variable."""
    name = _name(call)
    sealed = call.services.keyring.seal(call.caller.name, name, body.value)
    return await call.ask(PutSecret(name, sealed))


@routes.add("DELETE", "/secrets/{name}", "user", gives=dict[str, Any])
async def delete_secret(call: Call) -> Response:
    """Delete a secret that no unfinished job names."""
    return await call.ask(DeleteSecret(_name(call)))
