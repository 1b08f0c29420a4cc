"""The autoscaler: which instances to ask for, to drain, and to let go."""

import re
from collections.abc import Callable, Mapping

from ...model.messages import Offer
from ...model.provisioning import Ec2, Elastic, Origin, Static
from ...model.quantities import MAX_SIZE
from ...model.resources import Resources
from ...model.states import ADMINS, PROCESSES
from ..instances import lifecycle
from ..state import Cluster, Instance, Pool, gate
from .sizing import Packing

CREATIONS_PER_PASS = 50
LONGEST_DELAY = 500

Unique = Callable[[], str]
"""Gives a few letters and digits that no instance has had."""


def ask_for(
    cluster: Cluster, pool: Pool, unique: Unique, size: Resources, job: int | None
) -> Instance:
    """Record an instance, for the provider to create once that has been committed."""
    provider, now = pool.settings.provider, cluster.now
    assert not isinstance(provider, Static)
    stem = re.sub("[^a-z0-9]+", "-", pool.name.lower())[:30].strip("-") or "pool"
    offer = Offer.expected(size, pool.settings.instance.labels)
    if offer.memory == MAX_SIZE:  # The settings name none, and 0 leaves it to the provider.
        offer.memory = 0
    offer.trust, offer.runs = ADMINS, PROCESSES  # Until its worker says.
    origin = Origin(
        provider.scope, pool.supply.generation, offer.cpu, offer.memory, offer.gpus, now, job
    )
    if isinstance(provider, Ec2):
        origin.types = provider.types_for(offer.cpu, offer.memory, offer.gpus)
        origin.is_spot = provider.spot
    instance = Instance(f"{stem}-{unique()}", pool.name, "", offer, "Pending", origin)
    lifecycle.add(cluster, instance)
    pool.supply.note_creation(now)
    cluster.changes.instances[instance.name] = instance
    cluster.changes.asked_for.append(instance)
    return instance


def may_create(cluster: Cluster, pool: Pool) -> int:
    if gate.of_pool(cluster, pool) or not pool.supply.expected:
        return 0
    return min(CREATIONS_PER_PASS, pool.supply.creations_allowed(cluster.now))


def scale(cluster: Cluster, pool: Pool, unique: Unique) -> None:
    supply, settings = pool.supply, pool.settings
    supply.expire_observed_offer(cluster.now)
    for instance in supply.booting:
        assert instance.origin
        if cluster.now - instance.origin.asked_at > supply.boot_timeout:
            late = f"it did not connect within {settings.boot_timeout}"
            fail(cluster, instance, f"{late}: {instance.delay}".removesuffix(": "))
    shared = [i for i in supply.instances.values() if not i.is_private]
    current = [i for i in shared if i.origin and i.origin.generation == supply.generation]
    outdated = [i for i in shared if i.origin and i.origin.generation != supply.generation]
    size = settings.largest_instance
    if settings.drained or settings.private or size is None:
        _wind_down(
            cluster, shared, "its pool was drained" if settings.drained else "it is outdated"
        )
    else:
        _replace(cluster, pool, current, outdated)
        for _ in range(_resize(cluster, pool, _serving(current), _serving(outdated))):
            ask_for(cluster, pool, unique, size, None)
    for instance in shared:
        if instance.state == "Draining" and not instance.attempts:
            lifecycle.retire(cluster, instance, instance.reason or "it was drained")


def _serving(some: list[Instance]) -> list[Instance]:
    return [instance for instance in some if instance.state in ("Pending", "Active")]


def _wind_down(cluster: Cluster, some: list[Instance], why: str) -> None:
    for instance in _serving(some):
        lifecycle.drain(cluster, instance, why)


def _least_busy(some: list[Instance]) -> list[Instance]:
    return sorted(some, key=lambda i: (i.state != "Pending", len(i.attempts)))


def _replace(cluster: Cluster, pool: Pool, current: list[Instance], old: list[Instance]) -> None:
    """Old instances go only while new ones come up, so that a bad change does not empty a pool."""
    settings, why = pool.settings, "it is outdated"
    _wind_down(cluster, [i for i in old if i.state == "Pending"], why)
    if gate.of_pool(cluster, pool) or any(i.state == "Pending" for i in current):
        return
    if settings.rollout == "blue-green":
        if len(_serving(current)) >= min(len(_serving(old)), settings.max_instances):
            _wind_down(cluster, old, why)
    elif not pool.supply.failures and pool.supply.creations_allowed(cluster.now):
        draining = sum(instance.state == "Draining" for instance in old)
        short = max(0, settings.min_instances - len(_serving(current + old)))
        at_once = max(0, settings.max_replacing - max(draining, short))
        _wind_down(cluster, _least_busy(_serving(old))[:at_once], why)


def _resize(cluster: Cluster, pool: Pool, current: list[Instance], old: list[Instance]) -> int:
    """Drain the instances that are not needed, and return how many more to ask for."""
    settings, supply, now = pool.settings, pool.supply, cluster.now
    # In a blue-green change the new ones stand beside the old.
    beside = settings.rollout == "blue-green" and any(
        i.origin and i.origin.generation != supply.generation for i in supply.instances.values()
    )
    counted = current if beside else current + old
    surplus = max(0, len(counted) - settings.max_instances)
    _wind_down(cluster, _least_busy(counted)[:surplus], "the pool is over max_instances")
    counted = _serving(counted)
    least = max(settings.min_instances, min(len(old), settings.max_instances) if beside else 0)
    room = settings.max_instances - (len(counted) if beside else len(supply.instances))

    is_closed = gate.of_pool(cluster, pool)
    packing = Packing(pool, 0 if is_closed else CREATIONS_PER_PASS)
    if not is_closed:
        for instance in packing.wanted:
            instance.needed_at = now
    supply.note_incomplete_gang(packing.incomplete, now)
    idle = [
        i for i in counted if not (i.attempts or i in packing.wanted or i in pool.fleet.reserved)
    ]
    expired = [i for i in _least_busy(idle) if now - i.needed_at >= supply.idle_timeout]
    _wind_down(cluster, expired[: max(0, len(counted) - least)], "it was idle")
    if packing.new and room <= 0:  # As when too little is left of an allocation.
        useless = [i for i in idle if i.state == "Active" and i.ends_at]
        _wind_down(cluster, useless[: packing.new], "it had too little time left")
    return min(max(packing.new, least - len(counted)), room, may_create(cluster, pool))


def fail(cluster: Cluster, instance: Instance, why: str) -> None:
    """Retire an instance. If it never connected, further creations back off."""
    supply, origin = cluster.pools[instance.pool].supply, instance.origin
    if origin and instance.state == "Pending" and origin.generation == supply.generation:
        supply.note_failure(cluster.now, origin.asked_at, f"{instance.name}: {why}")
        if instance.booking and len(instance.booking.instances) > 1:
            supply.give_up_gang(cluster.now, origin.asked_at)
    lifecycle.retire(cluster, instance, why)


def note_delays(cluster: Cluster, scope: Elastic, delays: Mapping[str, str]) -> None:
    for instance in (i for pool in cluster.elastic_pools for i in pool.supply.booting):
        if instance.origin and instance.origin.scope == scope:
            instance.delay = delays.get(instance.name, "")[:LONGEST_DELAY]


def reconcile(
    cluster: Cluster, scope: Elastic, listed: Mapping[str, str | None], listed_at: int
) -> list[str]:
    """`listed` has the provider's instances as of `listed_at`, each with how it ended if it has.
    Retires what has vanished, and gives the names that should not be there."""
    for instance in list(cluster.instances.values()):
        if instance.origin and instance.origin.scope == scope and not instance.connected:
            ending = listed.get(instance.name)
            if instance.name not in listed and listed_at > instance.listed_by:
                ending = "its provider does not have it"
            if ending:
                fail(cluster, instance, ending)
    for name in listed.keys() & cluster.instances.keys():
        cluster.instances[name].listed_by = min(cluster.instances[name].listed_by, listed_at)
    return [name for name in listed if name not in cluster.instances]
