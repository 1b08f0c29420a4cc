"""The requests that admins make: the freeze, users, pools and tokens."""

import logging

import msgspec

from ..model import requests
from ..model.errors import Problem, invalid, not_found
from ..model.requests import Answer, TokenKind
from ..model.settings import Freeze, PoolSettings, UserSettings, merge
from ..model.views import freeze_view, settings_view
from .turn import Turn

log = logging.getLogger(__name__)


async def set_freeze(turn: Turn, user: str, change: requests.SetFreeze) -> Answer:
    freeze = turn.cluster.freeze = Freeze(change.frozen, change.reason, user, turn.cluster.now)
    await _store(turn, "freeze", "all", freeze)
    log.info("%s %s the scheduler", user, "froze" if freeze.frozen else "unfroze")
    return Answer.of(freeze_view(freeze))


async def put_user(turn: Turn, change: requests.PutUser) -> Answer:
    user = turn.cluster.users.get(change.name)
    settings = merge(user.settings if user else UserSettings(), change.patch)
    if change.name == "admin" and not settings.admin:
        raise invalid("admin", "the user admin is always an admin")
    turn.cluster.put_user(change.name, settings)
    return await _store(turn, "user", change.name, settings)


async def delete_user(turn: Turn, name: str) -> Answer:
    user = turn.cluster.users.get(name)
    if user is None:
        raise not_found(f"user {name}")
    if name == "admin":
        raise Problem(409, "permanent", "the user admin cannot be deleted")
    if any(turn.cluster.lines_of(user)):
        raise Problem(409, "in_use", f"user {name} has unfinished jobs")
    turn.cluster.remove_user(name)
    return await _delete(turn, "user", name)


async def put_pool(turn: Turn, change: requests.PutPool) -> Answer:
    pool = turn.cluster.pools.get(change.name)
    settings = merge(pool.settings if pool else PoolSettings(), change.patch)
    turn.cluster.put_pool(change.name, settings)
    return await _store(turn, "pool", change.name, settings)


async def delete_pool(turn: Turn, name: str) -> Answer:
    pool = turn.cluster.pools.get(name)
    if pool is None:
        raise not_found(f"pool {name}")
    if name == "default":
        raise Problem(409, "permanent", "the pool default cannot be deleted")
    if any(account.lines for account in pool.accounts.values()):
        raise Problem(409, "in_use", f"pool {name} has unfinished jobs")
    if pool.fleet.instances:
        raise Problem(409, "in_use", f"pool {name} has instances: stop its workers first")
    del turn.cluster.pools[name]
    await turn.ledger.write("delete_instance_sizes", pool=name)
    return await _delete(turn, "pool", name)


async def add_token(turn: Turn, change: requests.AddToken) -> Answer:
    if change.owner not in (turn.cluster.users if change.kind == "user" else turn.cluster.pools):
        raise not_found(f"{change.kind} {change.owner}")
    await turn.ledger.write(
        "add_token",
        digest=change.digest,
        id=change.token_id,
        kind=change.kind,
        owner=change.owner,
        role=None,
        now=turn.cluster.now,
    )
    return Answer.of({"id": change.token_id}, 201)


async def revoke_token(turn: Turn, change: requests.RevokeToken) -> Answer:
    if not await _revoke(turn, change.kind, change.owner, change.token_id):
        raise not_found(f"token {change.token_id} of {change.kind} {change.owner}")
    turn.revoked_tokens.add(change.token_id)
    return Answer.of({"id": change.token_id, "revoked": True})


async def _revoke(turn: Turn, kind: TokenKind, owner: str, token_id: str | None) -> int:
    turn.directory_changed = True
    now = turn.cluster.now
    return await turn.ledger.write("revoke_tokens", kind=kind, owner=owner, id=token_id, now=now)


async def _store(turn: Turn, kind: str, name: str, settings: msgspec.Struct) -> Answer:
    turn.directory_changed = True
    await turn.ledger.write("put_setting", kind=kind, name=name, body=msgspec.json.encode(settings))
    return Answer.of(settings_view(name, settings))


async def _delete(turn: Turn, kind: TokenKind, name: str) -> Answer:
    await turn.ledger.write("delete_setting", kind=kind, name=name)
    await _revoke(turn, kind, name, None)
    return Answer.of({"name": name, "deleted": True})
