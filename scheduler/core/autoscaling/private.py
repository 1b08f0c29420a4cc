"""Pools that make one instance for each job."""

from collections.abc import Iterator

from ...model.resources import MEMORY, SLOTS, Resources
from ..instances import lifecycle
from ..jobs import transitions
from ..shares import Projection
from ..state import Attempt, Booking, Cluster, Pool, prefetch, pruned
from ..state.fit import could_run
from ..state.lookahead import Lookahead
from ..state.prefetch import Reads
from ..state.ready import rank
from . import scaling

_ONE_INSTANCE = Resources({SLOTS: 1})


def create(cluster: Cluster, pool: Pool, unique: scaling.Unique) -> Iterator[Reads]:
    """In the usual order, but a share is here the number of instances, whatever their size. Like
    the scheduling pass, this yields what it needs to have read."""
    room = pool.settings.max_instances - len(pool.supply.instances)
    room = min(room, scaling.may_create(cluster, pool))
    if room <= 0 or (most := pool.settings.largest_instance) is None:
        return
    waiting = pool.ready.lines_by_account()
    order = Projection(pool.shares, waiting, lambda node, held: held[SLOTS] / node.principal.weight)
    for instance in pool.supply.instances.values():
        if instance.booking:  # A running job holds its slot already.
            order.charge(instance.booking.line.account, _ONE_INSTANCE)
    undeleted = {instance.job for instance in cluster.undeleted.values()}
    new, lookahead = pool.supply.next_instance(pool.now), Lookahead()
    fits = pruned(lambda wanted: new and could_run(wanted, new, pool.now))
    while room > 0 and (account := order.lowest()):
        for line in sorted(filter(pool.ready.queue_of.get, waiting[account]), key=rank):
            if account.cap_against(line.floor.resources) or not fits(line.floor):
                continue
            if not line.window:
                yield from prefetch.fill_windows(pool.ready, line)
            if (job := (yield from lookahead.first(line, fits))) and job.key not in undeleted:
                size = line.traits.resources(job.memory or most[MEMORY])
                instance = scaling.ask_for(cluster, pool, unique, size, job.key)
                transitions.book(cluster, Booking(job, line, instance))
                order.serve(account, _ONE_INSTANCE)
                room -= 1
                break
        else:
            order.discard(account)


def tend(cluster: Cluster, pool: Pool) -> None:
    """Start the jobs whose instances have connected, the oldest first, and let go of the
    instances whose jobs have ended."""
    for instance in [i for i in pool.supply.instances.values() if i.is_private]:
        if not instance.booking:
            if not instance.attempts:
                lifecycle.retire(cluster, instance, "its job has ended")
        elif instance.state == "Draining" or pool.settings.drained:
            lifecycle.retire(cluster, instance, instance.reason or "it was drained")
        elif instance.booking.line.is_stopped and not instance.booking.line.cancel_cause:
            lifecycle.retire(cluster, instance, "its job was held or changed")
        elif instance.connected and not cluster.freeze.frozen:
            job, line, _ = instance.booking
            if not could_run(line.requirements(job.memory, job.timeout), instance, pool.now):
                lifecycle.retire(cluster, instance, "its worker may not run its job")
            elif not line.cancel_cause:
                transitions.start(cluster, Attempt.of(job, line, instance, pool.now))
