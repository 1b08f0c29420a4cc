"""The requests that admins make: the freeze, pools and volumes. And users' own secrets."""

import logging
from itertools import chain

from ...core.instances import lifecycle
from ...db import records
from ...model import Problem, format_time, invalid, not_found, requests
from ...model.errors import existing
from ...model.limits import LIMITS
from ...model.policy import PoolAsShown
from ...model.records import Freeze
from ...model.requests import Answer
from ...model.settings import PoolSettings, VolumeSettings, merge
from ...model.views import SecretView, freeze_view
from ..turn import Turn
from ..view import instance_view
from . import common, policy

log = logging.getLogger(__name__)


async def set_freeze(turn: Turn, user: str, change: requests.SetFreeze) -> Answer:
    freeze = turn.cluster.freeze = Freeze(change.frozen, change.reason, user, turn.cluster.now)
    await common.store(turn, "freeze", "all", freeze)
    log.info("%s %s the scheduler", user, "froze" if freeze.frozen else "unfroze")
    return Answer.of(freeze_view(freeze))


async def put_pool(turn: Turn, user: str, change: requests.PutPool) -> Answer:
    pool = turn.cluster.pools.get(change.name)
    patch = {name: value for name, value in change.patch.items() if name != "maintenance"}
    windows = merge(PoolAsShown(), {"maintenance": change.patch.get("maintenance")}).maintenance
    settings = merge(pool.settings if pool else PoolSettings(), patch)
    kept = (each.settings for each in pool.calendar.reservations.values()) if pool else ()
    if settings.private and not all(each.is_whole_pool for each in kept):
        raise invalid("private", "its instances cannot be reserved: delete its reservations first")
    settings.check_as_a_whole(provider_is_new="provider" in change.patch)
    common.check_grantees(turn, settings)
    turn.cluster.put_pool(change.name, settings)
    await common.store(turn, "pool", change.name, settings)
    if "maintenance" in change.patch:
        await policy.set_windows(turn, change.name, windows)
    return policy.pool_answer(turn, change.name)


async def delete_pool(turn: Turn, user: str, change: requests.DeletePool) -> Answer:
    name = change.name
    pool = existing(turn.cluster.pools.get(name), f"pool {name}")
    if name == "default":
        raise Problem(409, "permanent", "the pool default cannot be deleted")
    # What has ended in this very turn has yet to be charged at the pool's rates.
    just_ended = (attempt.line for attempt, _, _ in turn.changes.ended)
    if any(line.pool == name for line in chain(turn.cluster.lines_in_use(), just_ended)):
        raise Problem(409, "in_use", f"pool {name} has unfinished jobs")
    for instance in (pool.fleet.instances | pool.supply.instances).values():
        lifecycle.retire(turn.cluster, instance, "its pool was deleted")
    its = [each for each, settings in turn.cluster.reservations.items() if settings.pool == name]
    await policy.replace_reservations(turn, its, {})
    del turn.cluster.pools[name]
    await turn.ledger.write("delete_instance_sizes", pool=name)
    await turn.ledger.write("delete_trends", pool=name)
    await turn.ledger.write("delete_setting", kind="allowance", name=name)
    return await common.delete(turn, "pool", name)


async def change_instance(turn: Turn, user: str, change: requests.ChangeInstance) -> Answer:
    """A machine may be drained, or undrained, while it is down."""
    cluster, name = turn.cluster, change.name
    instance = cluster.instances.get(name)
    if instance is None and (change.action == "drain" or name in cluster.drains):
        row = await turn.ledger.transaction.read_one("instance_by_name", name=name)
        instance = records.instance(row) if row else None
        if instance and instance.origin:
            instance = None
    instance = existing(instance, f"live instance {name}")
    if change.action == "delete":
        lifecycle.keep_drained(cluster, name, None)
        lifecycle.retire(cluster, instance, f"{user} deleted it", "interrupted")
    elif change.action == "drain":
        why = f"{user} drained it: {change.reason}" if change.reason else cluster.drains.get(name)
        lifecycle.keep_drained(cluster, name, why or f"{user} drained it")
    elif instance.leaving and name not in cluster.drains:
        raise Problem(409, "too_late", f"the worker of {name} is leaving")
    else:
        lifecycle.keep_drained(cluster, name, None)
    return Answer.of(instance_view(instance))


async def put_volume(turn: Turn, user: str, change: requests.PutVolume) -> Answer:
    cluster = turn.cluster
    settings = merge(cluster.volumes.get(change.name) or VolumeSettings(), change.patch)
    if not settings.path:
        raise invalid("path", "a volume needs the directory that it stands for")
    common.check_grantees(turn, settings)
    cluster.put_volume(change.name, settings)
    return await common.store(turn, "volume", change.name, settings)


async def delete_volume(turn: Turn, user: str, change: requests.DeleteVolume) -> Answer:
    if (name := change.name) not in turn.cluster.volumes:
        raise not_found(f"volume {name}")
    if any(name in line.traits.volumes for line in turn.cluster.lines_in_use()):
        raise Problem(409, "in_use", f"volume {name} has unfinished jobs")
    del turn.cluster.volumes[name]
    await turn.ledger.write("delete_setting", kind="volume", name=name)
    return common.deleted(name)


async def put_secret(turn: Turn, user: str, change: requests.PutSecret) -> Answer:
    owner = existing(turn.cluster.users.get(user), f"user {user}")
    secrets, now = owner.sealed_secrets, turn.cluster.now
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
    theirs = (line for line in turn.cluster.lines_in_use() if line.batch.user is owner)
    if any(name in line.traits.secrets for line in theirs):
        raise Problem(409, "in_use", f"secret {name} has unfinished jobs")
    del owner.sealed_secrets[name]
    await turn.ledger.write("delete_secrets", user=user, name=name)
    return common.deleted(name)
