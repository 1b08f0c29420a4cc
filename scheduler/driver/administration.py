"""The requests that admins make: the freeze, users, projects, pools and tokens."""

import logging
from typing import Literal

import msgspec

from ..model import requests
from ..model.errors import Problem, invalid, not_found
from ..model.requests import Answer
from ..model.settings import Freeze, PoolSettings, ProjectSettings, UserSettings, merge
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


async def put_project(turn: Turn, change: requests.PutProject) -> Answer:
    project = turn.cluster.projects.get(change.name)
    settings = merge(project.settings if project else ProjectSettings(), change.patch)
    if change.name == "default" and (settings.members or settings.weight != 1):
        raise invalid("name", "everyone is in the project default, with their own weight")
    for member in settings.members:
        if member not in turn.cluster.users:
            raise invalid("members", f"there is no user {member}")
    turn.cluster.put_project(change.name, settings)
    if project is None:  # What a deleted project of this name spent is still on the books.
        costs: dict[str, float] = dict(await turn.ledger.transaction.read("project_costs"))
        turn.cluster.projects[change.name].spent = costs.get(change.name, 0)
    return await _store(turn, "project", change.name, settings)


async def delete_holder(turn: Turn, kind: Literal["user", "project"], name: str) -> Answer:
    cluster = turn.cluster
    holder = cluster.users.get(name) if kind == "user" else cluster.projects.get(name)
    if holder is None:
        raise not_found(f"{kind} {name}")
    if (kind, name) in (("user", "admin"), ("project", "default")):
        raise Problem(409, "permanent", f"the {kind} {name} cannot be deleted")
    if any(cluster.lines_of(holder)):
        raise Problem(409, "in_use", f"{kind} {name} has unfinished jobs")
    cluster.remove(holder)
    for project in cluster.projects.values() if kind == "user" else ():
        if name in project.settings.members:
            project.settings.members = [
                other for other in project.settings.members if other != name
            ]
            await _store(turn, "project", project.name, project.settings)
    return await _delete(turn, kind, name)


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


async def _revoke(turn: Turn, kind: str, owner: str, token_id: str | None) -> int:
    turn.directory_changed = True
    now = turn.cluster.now
    return await turn.ledger.write("revoke_tokens", kind=kind, owner=owner, id=token_id, now=now)


async def _store(turn: Turn, kind: str, name: str, settings: msgspec.Struct) -> Answer:
    turn.directory_changed = True
    await turn.ledger.write("put_setting", kind=kind, name=name, body=msgspec.json.encode(settings))
    return Answer.of(settings_view(name, settings))


async def _delete(turn: Turn, kind: str, name: str) -> Answer:
    await turn.ledger.write("delete_setting", kind=kind, name=name)
    await turn.ledger.write("delete_recent_usage", kind=kind, name=name)
    await _revoke(turn, kind, name, None)
    return Answer.of({"name": name, "deleted": True})
