"""The requests that admins make: the freeze, users, projects, pools, volumes and tokens.
And users' own secrets."""

import logging
from collections.abc import Container, Iterable
from typing import Literal

import msgspec

from ...core.instances import lifecycle
from ...db import namesakes
from ...model import Problem, format_time, invalid, not_found, requests
from ...model.limits import LIMITS
from ...model.records import Freeze
from ...model.requests import Answer
from ...model.settings import PoolSettings, ProjectSettings, UserSettings, VolumeSettings, merge
from ...model.views import SecretView, freeze_view, settings_view
from ..turn import Turn
from ..view import instance_view

log = logging.getLogger(__name__)


async def set_freeze(turn: Turn, user: str, change: requests.SetFreeze) -> Answer:
    freeze = turn.cluster.freeze = Freeze(change.frozen, change.reason, user, turn.cluster.now)
    await _store(turn, "freeze", "all", freeze)
    log.info("%s %s the scheduler", user, "froze" if freeze.frozen else "unfroze")
    return Answer.of(freeze_view(freeze))


async def put_user(turn: Turn, user: str, change: requests.PutUser) -> Answer:
    known = turn.cluster.users.get(change.name)
    settings = merge(known.settings if known else UserSettings(), change.patch)
    if change.name == "admin" and not settings.admin:
        raise invalid("admin", "the user admin is always an admin")
    if known is None:
        await _take_name(turn, "user", change.name)
    turn.cluster.put_user(change.name, settings)
    return await _store(turn, "user", change.name, settings)


async def put_project(turn: Turn, user: str, change: requests.PutProject) -> Answer:
    project = turn.cluster.projects.get(change.name)
    settings = merge(project.settings if project else ProjectSettings(), change.patch)
    if change.name == "default" and (settings.members or settings.weight != 1):
        raise invalid("name", "everyone is in the project default, with their own weight")
    _check_known("members", "user", settings.members, turn.cluster.users)
    if project is None:
        await _take_name(turn, "project", change.name)
    turn.cluster.put_project(change.name, settings)
    return await _store(turn, "project", change.name, settings)


async def _take_name(turn: Turn, kind: str, name: str) -> None:
    """The API has moved any history aside, unless the deletion came only after that."""
    if await namesakes.has_history(turn.ledger.transaction, kind, name):
        raise Problem(409, "in_use", f"the {kind} {name} has only just been deleted: try again")
    await turn.ledger.write("delete_setting", kind=f"moving_{kind}", name=name)


async def amend_project(turn: Turn, user: str, change: requests.AmendProject) -> Answer:
    name, step, project = change.name, change.step, turn.cluster.projects.get(change.name)
    if step == "create" and not (project and project.settings.status == "deleted"):
        return await put_project(turn, user, requests.PutProject(name, {}))
    if project is None:
        raise not_found(f"project {name}")
    status, members = project.settings.status, project.settings.members
    allowed = {"close": "open closed", "reopen": "open closed", "delete": "closed deleted"}
    if status not in allowed.get(step, "open").split():
        raise Problem(403, "forbidden", f"the project {name} is {status}")
    if step == "close" and any(not line.batch.deleted for line in turn.cluster.lines_of(project)):
        raise Problem(403, "forbidden", f"the project {name} has running batches")
    if step == "add" and change.user not in turn.cluster.users:
        raise Problem(403, "forbidden", f"the user {change.user} does not exist")
    if (step, name) == ("remove", "default"):
        raise Problem(403, "forbidden", "everyone may use the project default")
    others = [member for member in members if member != change.user]
    patches: dict[str, dict[str, object]] = {
        "close": {"status": "closed"},
        "reopen": {"status": "open"},
        "delete": {"status": "deleted"},
        "add": {} if name == "default" else {"members": [*others, change.user]},
        "remove": {"members": others},
        "limit": {"budget": change.budget},
    }
    return await put_project(turn, user, requests.PutProject(name, patches[step]))


async def delete_user(turn: Turn, user: str, change: requests.DeleteUser) -> Answer:
    return await _delete_principal(turn, "user", change.name)


async def delete_project(turn: Turn, user: str, change: requests.DeleteProject) -> Answer:
    return await _delete_principal(turn, "project", change.name)


async def _delete_principal(turn: Turn, kind: Literal["user", "project"], name: str) -> Answer:
    cluster = turn.cluster
    principal = cluster.users.get(name) if kind == "user" else cluster.projects.get(name)
    if principal is None:
        raise not_found(f"{kind} {name}")
    if (kind, name) in (("user", "admin"), ("project", "default")):
        raise Problem(409, "permanent", f"the {kind} {name} cannot be deleted")
    if any(cluster.lines_of(principal)):
        raise Problem(409, "in_use", f"{kind} {name} has unfinished jobs")
    cluster.remove(principal)
    if kind == "user":
        await turn.ledger.write("delete_secrets", user=name, name=None)
    granting: list[tuple[str, str, VolumeSettings | PoolSettings]] = [
        *(("volume", *item) for item in cluster.volumes.items()),
        *(("pool", pool.name, pool.settings) for pool in cluster.pools.values()),
    ]
    for what, its_name, settings in granting:  # A later namesake inherits nothing.
        if name in (granted := getattr(settings, f"{kind}s") or []):
            granted[:] = [other for other in granted if other != name]
            await _store(turn, what, its_name, settings)
    for project in cluster.projects.values() if kind == "user" else ():
        if name in (members := project.settings.members):
            members[:] = [other for other in members if other != name]
            await _store(turn, "project", project.name, project.settings)
    return await _delete(turn, kind, name)


async def put_pool(turn: Turn, user: str, change: requests.PutPool) -> Answer:
    pool = turn.cluster.pools.get(change.name)
    settings = merge(pool.settings if pool else PoolSettings(), change.patch)
    settings.check_as_a_whole(provider_is_new="provider" in change.patch)
    _check_known("users", "user", settings.users or (), turn.cluster.users)
    _check_known("projects", "project", settings.projects or (), turn.cluster.projects)
    turn.cluster.put_pool(change.name, settings)
    return await _store(turn, "pool", change.name, settings)


async def delete_pool(turn: Turn, user: str, change: requests.DeletePool) -> Answer:
    pool = turn.cluster.pools.get(name := change.name)
    if pool is None:
        raise not_found(f"pool {name}")
    if name == "default":
        raise Problem(409, "permanent", "the pool default cannot be deleted")
    if any(line.pool == name for line in turn.cluster.lines.values()):
        raise Problem(409, "in_use", f"pool {name} has unfinished jobs")
    for instance in (pool.fleet.instances | pool.supply.instances).values():
        lifecycle.retire(turn.cluster, instance, "its pool was deleted")
    del turn.cluster.pools[name]
    await turn.ledger.write("delete_instance_sizes", pool=name)
    return await _delete(turn, "pool", name)


async def change_instance(turn: Turn, user: str, change: requests.ChangeInstance) -> Answer:
    cluster, instance = turn.cluster, turn.cluster.instances.get(change.name)
    if instance is None:
        raise not_found(f"live instance {change.name}")
    if change.action == "delete":
        lifecycle.retire(cluster, instance, f"{user} deleted it", "interrupted")
    elif change.action == "drain":
        lifecycle.drain(cluster, instance, f"{user} drained it")
    elif instance.leaving:
        raise Problem(409, "too_late", f"the worker of {change.name} is leaving")
    else:
        lifecycle.undrain(cluster, instance)
    return Answer.of(instance_view(instance))


def _check_known(field: str, kind: str, names: Iterable[str], known: Container[str]) -> None:
    for name in names:
        if name not in known:
            raise invalid(field, f"there is no {kind} {name}")


async def put_volume(turn: Turn, user: str, change: requests.PutVolume) -> Answer:
    cluster = turn.cluster
    settings = merge(cluster.volumes.get(change.name) or VolumeSettings(), change.patch)
    if not settings.path:
        raise invalid("path", "a volume needs the directory that it stands for")
    _check_known("users", "user", settings.users, cluster.users)
    _check_known("projects", "project", settings.projects, cluster.projects)
    cluster.volumes[change.name] = settings
    return await _store(turn, "volume", change.name, settings)


async def delete_volume(turn: Turn, user: str, change: requests.DeleteVolume) -> Answer:
    if (name := change.name) not in turn.cluster.volumes:
        raise not_found(f"volume {name}")
    if any(name in line.traits.volumes for line in turn.cluster.lines.values()):
        raise Problem(409, "in_use", f"volume {name} has unfinished jobs")
    del turn.cluster.volumes[name]
    await turn.ledger.write("delete_setting", kind="volume", name=name)
    return Answer.of({"name": name, "deleted": True})


async def put_secret(turn: Turn, user: str, change: requests.PutSecret) -> Answer:
    if user not in turn.cluster.users:
        raise not_found(f"user {user}")
    secrets, now = turn.cluster.users[user].sealed_secrets, turn.cluster.now
    LIMITS.check("secrets_per_user", len({*secrets, change.name}), "a user's secrets")
    secrets[change.name] = change.sealed
    await turn.ledger.write(
        "put_secret", user=user, name=change.name, sealed=change.sealed, now=now
    )
    return Answer.of(SecretView(change.name, format_time(now)))


async def delete_secret(turn: Turn, user: str, change: requests.DeleteSecret) -> Answer:
    owner, name = turn.cluster.users.get(user), change.name
    if owner is None or name not in owner.sealed_secrets:
        raise not_found(f"secret {name}")
    if any(name in line.traits.secrets for line in turn.cluster.lines_of(owner)):
        raise Problem(409, "in_use", f"secret {name} has unfinished jobs")
    del owner.sealed_secrets[name]
    await turn.ledger.write("delete_secrets", user=user, name=name)
    return Answer.of({"name": name, "deleted": True})


async def add_token(turn: Turn, user: str, change: requests.AddToken) -> Answer:
    if change.owner not in (turn.cluster.users if change.kind == "user" else turn.cluster.pools):
        raise not_found(f"{change.kind} {change.owner}")
    token = {"digest": change.digest, "id": change.token_id, "kind": change.kind, "role": None}
    await turn.ledger.write("add_token", **token, owner=change.owner, now=turn.cluster.now)
    return Answer.of({"id": change.token_id}, 201)


async def revoke_token(turn: Turn, user: str, change: requests.RevokeToken) -> Answer:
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
