"""The autoscaler: which instances to ask for, to drain, and to let go. To count how many more a
pool could use, it packs the fair-share head of the demand on paper."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import chain, islice

from ...model.messages import Offer
from ...model.provisioning import Ec2, Elastic, Origin, Static
from ...model.quantities import MAX_SIZE
from ...model.resources import CPU, Resources
from ...model.states import ADMINS, PROCESSES, READY
from ..instances import lifecycle
from ..shares import CapTally, Projection
from ..state import Cluster, Instance, Line, Pool, Requirements, Reservation, gate
from ..state.fit import could_run, why_not
from ..state.prefetch import known_sizes
from ..state.ready import rank

CREATIONS_PER_PASS = 50
STEPS_PER_PASS = 20_000
LONGEST_DELAY = 500
# Instances are made and kept for a reservation of an amount from this long before its start.
BOOTING_MS = 600_000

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
    due = [r for r in pool.calendar.of_amounts if now >= r.span.start - BOOTING_MS]
    packing.wanted.update(i for r in due for i in counted if i.name in r.chosen)
    supply.note_incomplete_gang(packing.incomplete, now)
    idle = [
        i for i in counted if not (i.attempts or i in packing.wanted or i in pool.fleet.earmarked)
    ]
    expired = [i for i in _least_busy(idle) if now - i.needed_at >= supply.idle_timeout]
    _wind_down(cluster, expired[: max(0, len(counted) - least)], "it was idle")
    if packing.new and room <= 0:  # As when too little is left of an allocation.
        useless = [i for i in idle if i.state == "Active" and i.ends_at]
        _wind_down(cluster, useless[: packing.new], "it had too little time left")
    more = max(packing.new, least - len(counted), _for_reservations(pool, due))
    return min(more, room, may_create(cluster, pool))


def _for_reservations(pool: Pool, due: list[Reservation]) -> int:
    """How many more instances these reservations need, to have their amounts."""
    if not (due and (new := pool.supply.next_instance(pool.now))):
        return 0
    lacking = reduce(Resources.plus, (reservation.lacking for reservation in due))
    counts = (-(-n // new.capacity[name]) for name, n in lacking.items() if new.capacity[name])
    return max(counts, default=0) - len(pool.supply.booting)


def fail(cluster: Cluster, instance: Instance, why: str) -> None:
    """Retire an instance. If it never connected, further creations back off."""
    supply, origin = cluster.pools[instance.pool].supply, instance.origin
    if origin and instance.state == "Pending" and origin.generation == supply.generation:
        supply.note_failure(cluster.now, origin.asked_at, f"{instance.name}: {why}")
        if instance.booking and len(instance.booking.instances) > 1:
            supply.give_up_gang(cluster.now, origin.asked_at)
    lifecycle.retire(cluster, instance, why)


def note_listing(cluster: Cluster, scope: Elastic, error: str) -> None:
    for pool in cluster.elastic_pools:
        if not isinstance(own := pool.settings.provider, Static) and own.scope == scope:
            pool.supply.listing_error = error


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


class Packing:
    """Counts up to `most` `new` instances. `wanted` are the present ones that would get a job.
    `incomplete` is the job of the first gang that holds some of them, and waits for new ones."""

    def __init__(self, pool: Pool, most: int) -> None:
        self.new = 0
        self.wanted: set[Instance] = set()
        self.incomplete: int | None = None
        self._pool, self._most, self._steps = pool, most, STEPS_PER_PASS
        self._granted = CapTally()
        self._next = next_instance = pool.supply.next_instance(pool.now)
        # A bin is an instance, the instance whose offer it goes by, and the room left on it.
        usable = (i for i in pool.fleet.instances.values() if i.state == "Active" and i.free[CPU])
        self._bins = [(i, i, Resources(i.free)) for i in usable if i not in pool.fleet.earmarked]
        if next_instance:
            self._bins += [
                (i, next_instance, Resources(next_instance.free)) for i in pool.supply.booting
            ]
        packing = {a: self._pack(lines) for a, lines in pool.ready.lines_by_account().items()}
        order = Projection(pool.shares, packing)
        while self._steps > 0 and (account := order.lowest()):
            if packed := next(packing[account], None):
                order.serve(account, packed)
            else:
                order.discard(account)

    def _pack(self, lines: list[Line]) -> Iterator[Resources]:
        """Yields what one account's jobs take of each bin."""
        for line in lines:
            # Take all its jobs to be the size of the first that a new instance could run, and
            # leave out those before that one.
            runnable = (
                (n, size) for n, size in enumerate(known_sizes(line)) if self._fits_new(size)
            )
            skipped, wanted = next(runnable, (0, next(known_sizes(line))))
            left = line.counts[READY] - min(skipped, len(line.window))
            if line.traits.nodes > 1:
                yield from self._pack_gangs(line, wanted, left)
                continue
            for instance, like, room in chain(self._bins, self._more_bins(wanted)):
                self._steps -= 1
                below_caps = self._granted.how_many(line.capped, wanted.resources, left)
                if self._steps <= 0 or below_caps <= 0:
                    break
                if not why_not(wanted, like, room, self._pool.now):
                    count = min(below_caps, room.how_many(wanted.resources))
                    self.new += instance is self._next and room == like.capacity
                    room.add(wanted.resources, -count)
                    self._granted.add(line.capped, wanted.resources, count)
                    self.wanted.add(instance)
                    yield wanted.resources.times(count)
                    if not (left := left - count):
                        break

    def _pack_gangs(self, line: Line, wanted: Requirements, count: int) -> Iterator[Resources]:
        """A gang is packed whole, or not at all."""
        pool, nodes, own = self._pool, line.traits.nodes, self._pool.earmarks.get(line.account)
        earmarked = own.instances if own and own.line is line else []
        usable = [(i, i, Resources(i.free)) for i in earmarked]
        is_possible_now = pool.fleet.could_run(wanted)
        if not is_possible_now and pool.now < pool.supply.gangs_rest_until:
            return  # It was given up lately. Wanting its instances would keep them idle again.
        for _ in range(self._granted.how_many(line.capped, wanted.total, count)):
            self._steps -= len(self._bins) + 1
            fitting = (
                b for b in chain(usable, self._bins) if not why_not(wanted, *b[1:], pool.now)
            )
            bins = list(islice(fitting, nodes))
            if self._steps <= 0 or not self._may_add(wanted, nodes - len(bins), is_possible_now):
                return
            if not is_possible_now and any(instance.connected for instance, _, _ in bins):
                self.incomplete = self.incomplete or rank(line)[1]
            while len(bins) < nodes:
                bins.append(self._new_bin())
            for instance, like, room in bins:
                self.new += instance is self._next and room == like.capacity
                room.add(wanted.resources, -1)
                self.wanted.add(instance)
            self._granted.add(line.capped, wanted.total)
            yield wanted.total

    def _may_add(self, gang: Requirements, lacking: int, is_possible_now: bool) -> bool:
        """Whether to ask for the `lacking` instances of a gang. If the pool has room for only some,
        they would stand idle; that is accepted only for a gang that could not run otherwise."""
        pool = self._pool
        if not lacking:
            return True
        if pool.now < pool.supply.gangs_rest_until or self.new >= self._most:
            return False
        room = pool.settings.max_instances - len(pool.supply.instances) - self.new
        is_needed = not (is_possible_now or self.new or self.wanted) and pool.could_grow_for(gang)
        return self._fits_new(gang) and (lacking <= room or is_needed)

    def _new_bin(self) -> tuple[Instance, Instance, Resources]:
        assert self._next
        self._bins.append((self._next, self._next, Resources(self._next.capacity)))
        return self._bins[-1]

    def _fits_new(self, wanted: Requirements) -> bool:
        return bool(self._next and could_run(wanted, self._next, self._pool.now))

    def _more_bins(self, wanted: Requirements) -> Iterator[tuple[Instance, Instance, Resources]]:
        while self.new < self._most and self._fits_new(wanted):
            yield self._new_bin()
