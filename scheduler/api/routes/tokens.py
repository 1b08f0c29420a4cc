"""Credentials: the tokens of users and of pools, and users' secrets. A secret is sealed before
anything is recorded, and is never read back."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from ...model import format_time, invalid, limits, not_found, now_ms, requests
from ...model.decoding import convert, parse_field
from ...model.quantities import parse_duration
from ...model.requests import Answer, DeleteSecret, PutSecret, TokenKind
from ...model.specs import Label, Quantity, Variable
from ...model.tokens import TOKEN_PREFIX, digest_of, new_token, token_id
from ...model.views import SecretView
from ...submission.plan import refuse_nul
from ..http import Access, Call, Response, Routes, respond

routes = Routes()
_VALUE = f"text of up to {limits.SECRET_CHARACTERS:,} characters, none of them a NUL"


class TokenWish(Struct, forbid_unknown_fields=True):
    """With `digest`, the SHA-256 of a token that you have made up yourself, that one is taken.
    `fingerprint` is then that of the certificate which its holder was shown."""

    label: Label | None = None
    expires_in: Quantity | None = None
    digest: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)] | None = None
    fingerprint: Annotated[str, Meta(max_length=64)] = ""


class Token(Struct):
    id: str
    token: str | None
    expires_at: str | None


class TokenView(Struct):
    id: str
    label: str | None
    created_at: str | None
    expires_at: str | None


class Tokens(Struct):
    tokens: list[TokenView]


def _expiry(call: Call, kind: TokenKind, wish: TokenWish) -> int | None:
    """No user's token outlives the one with which it was made."""
    if kind == "pool":
        if wish.expires_in is not None:
            raise invalid("expires_in", "a pool's token lasts until it is revoked")
        return None
    latest = call.caller.expires_at
    if call.caller.signed_on and call.services.sign_on:
        latest = now_ms() + call.services.sign_on.settings.token_life
    if wish.expires_in is None:
        return latest
    expires_at = now_ms() + parse_field("expires_in", parse_duration, wish.expires_in)
    if latest and expires_at > latest + 1_000:
        raise invalid("expires_in", f"a token that you make now must end by {format_time(latest)}")
    return expires_at


def _add_routes(kind: TokenKind, access: Access) -> None:
    path = f"/{kind}s/{{name}}/tokens"

    @routes.add("POST", path, access)
    async def mint(call: Call, body: TokenWish | None) -> Annotated[Response, Token]:
        """Make a token. Only this answer has it, so it cannot be repeated or asynchronous.

        With a `digest`, the SHA-256 of a token of your own making, that one is taken. Workers'
        tokens do not expire.
        """
        wish, driver = body or TokenWish(), call.services.driver
        refuse_nul("", {"label": wish.label})
        if wish.fingerprint not in ("", driver.keyring.fingerprint):
            raise invalid("fingerprint", "that terminal has reached another server than this one")
        request = call.new_request(pool=call.name() if kind == "pool" else None)
        if call.caller.session and (key := call.request.headers.get("Idempotency-Key")):
            # The dashboard's repeat gets the same token, which follows from two things not stored.
            token = TOKEN_PREFIX + driver.keyring.sign(f"token {call.caller.session} {key}")
        else:
            token, request.key, request.fingerprint = new_token(), None, None
        digest = wish.digest or digest_of(token)
        change = requests.AddToken(kind, call.name(), token_id(digest), digest, wish.label)
        change.expires_at, change.maker = _expiry(call, kind, wish), call.caller.digest
        answer = await call.outcome(request_id := await driver.recorder.record(request, change))
        if answer.status == 201:
            made = answer.result()
            is_ours = made["id"] == token_id(digest_of(token))
            shown = driver.keyring.for_holder(token) if is_ours else None
            answer = Answer.of(Token(made["id"], shown, made["expires_at"]), 201)
        response = respond(answer)
        response.headers["Fairq-Request-Id"] = request_id
        return response

    @routes.add("GET", path, access)
    async def list_tokens(call: Call) -> Tokens:
        """The tokens that are in force, without the tokens themselves."""
        database = call.services.database
        if not await database.read("setting_exists", kind=kind, name=call.name()):
            raise not_found(f"{kind} {call.name()}")
        rows = await database.read("tokens_of", kind=kind, owner=call.name(), now=now_ms())
        return Tokens([TokenView(i, label, *map(format_time, times)) for i, label, *times in rows])

    @routes.add("DELETE", f"{path}/{{token}}", access, gives=dict[str, Any])
    async def revoke(call: Call) -> Response:
        """Revoke a token, by its id, and all that were made with it. `others` counts those."""
        token = call.request.match_info["token"]
        if not re.fullmatch("[0-9a-f]{12}", token):  # It may be a token, which no request may hold.
            raise not_found("token with that id")
        change = requests.RevokeToken(kind, call.name(), token)
        return await call.ask(change, pool=call.name() if kind == "pool" else None)


_add_routes("user", "self")
_add_routes("pool", "admin")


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
