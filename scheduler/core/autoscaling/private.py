"""Pools that make one instance for each job, or for each node of a gang."""

from collections.abc import Iterator
from functools import partial

from ...model import Backoff
from ...model.provisioning import Ec2
from ...model.quantities import MAX_SIZE
from ...model.resources import CPU, GPUS, MEMORY, SLOTS, Resources
from ..instances import lifecycle
from ..jobs import gangs, transitions
from ..shares import Projection
from ..state import Booking, Cluster, Line, Pool, Requirements, gate, prefetch, pruned
from ..state.entities import Misfit
from ..state.fit import could_run, why_not
from ..state.prefetch import Lookahead, Reads
from ..state.ready import rank
from ..state.requirements import Fits
from . import scaling

MISFIT_REST_MS = Backoff(10_000, 3_600_000)
_ONE_INSTANCE = Resources({SLOTS: 1})


def create(cluster: Cluster, pool: Pool, unique: scaling.Unique) -> Iterator[Reads]:
    """Ask for instances for waiting jobs, lowest share first. A share is here the number of
    instances, whatever their size. Like the scheduling pass, this yields what it needs read."""
    supply, settings = pool.supply, pool.settings
    allowed = min(settings.max_instances - len(supply.instances), scaling.may_create(cluster, pool))
    if allowed <= 0 or (most := settings.largest_instance) is None:
        return
    waiting = pool.ready.lines_by_account()
    order = Projection(pool.shares, waiting, lambda node, held: held[SLOTS] / node.principal.weight)
    for theirs, lines in waiting.items() if pool.ready.ranked else ():
        order.add(theirs, lines[0].rank)
    for instance in supply.instances.values():
        if instance.booking:  # A running job holds its slot already.
            order.charge(instance.booking.line.account, _ONE_INSTANCE)
    has_instance = {instance.job for instance in cluster.undeleted.values()}
    has_instance |= {i.origin.job for i in supply.instances.values() if i.origin}
    new, lookahead = supply.next_instance(pool.now), Lookahead()
    sizes = ({name: size[name] for name in (CPU, MEMORY, GPUS)} for size in settings.instance_sizes)
    rooms = [Resources(new.capacity | size) for size in sizes] if new else []
    fits = pruned(lambda wanted: new and any(not why_not(wanted, new, r, pool.now) for r in rooms))
    # On EC2, a job that names no memory gets all that its instance type has.
    by_default = MAX_SIZE if isinstance(settings.provider, Ec2) else most[MEMORY]
    most_nodes = settings.max_instances if pool.now >= supply.gangs_rest_until else 1
    while allowed > 0 and (account := order.lowest()):
        for line in sorted(filter(pool.ready.queue_of.get, waiting[account]), key=rank):
            if pool.ready.ranked and pool.ready.rank_for(line) < order.rank_of(account):
                order.add(account, pool.ready.rank_for(line))  # Others may be next now.
                break
            nodes = line.traits.nodes
            may_have_one = partial(_may_have_instance, line, fits, pool.now)
            if (
                nodes > most_nodes
                or line.cap_against(line.floor.total)
                or not may_have_one(line.floor)
            ):
                continue
            if not line.window:
                yield from prefetch.fill_windows(pool.ready, line)
            job = yield from lookahead.first(line, may_have_one)
            if job and job.key not in has_instance:
                if len(supply.instances) + nodes > settings.max_instances:
                    return  # A gang keeps its turn, or single jobs would take each place.
                size = line.traits.resources(job.memory if line.traits.memory_class else by_default)
                size = Resources(
                    {name: n for name, n in size.items() if name not in pool.limits.caps}
                )
                made = [scaling.ask_for(cluster, pool, unique, size, job.key) for _ in range(nodes)]
                transitions.book(cluster, Booking(job, line, made))
                order.serve(account, Resources({SLOTS: nodes}))
                allowed -= nodes
                break
        else:
            order.discard(account)


def _may_have_instance(line: Line, fits: Fits, now: int, wanted: Requirements) -> object:
    return not line.rest_for(wanted, now) and fits(wanted)


def tend(cluster: Cluster, pool: Pool) -> None:
    """Start the jobs whose instances have connected, the oldest first, and let go of the
    instances whose jobs have ended."""
    closed = gate.of_pool(cluster, pool)
    for instance in [i for i in pool.supply.instances.values() if i.is_private]:
        booking = instance.booking
        if booking is None:
            if not instance.attempts:
                lifecycle.retire(cluster, instance, "its job has ended")
        elif instance.state == "Draining" or pool.settings.drained:
            lifecycle.retire(cluster, instance, instance.reason or "it was drained")
        elif closed == "maintenance":
            lifecycle.retire(cluster, instance, "its pool is under maintenance")
        elif stop := gate.of_line(booking.line):
            if stop != "cancelled":  # The sweep of cancelled jobs ends that booking.
                lifecycle.retire(cluster, instance, "its job was held or changed")
        elif instance is booking.instances[-1] and not closed:
            _start_if_all_have_come(cluster, booking)


def _start_if_all_have_come(cluster: Cluster, booking: Booking) -> None:
    job, line, instances = booking
    wanted = line.requirements(job.memory, job.timeout)
    for instance in instances:
        if instance.connected and not could_run(wanted, instance, cluster.now):
            # Only such jobs back off, since the pool's instances may well suit others.
            if not line.rest_for(wanted, cluster.now):
                times = line.misfit.times if line.misfit else 0
                until = cluster.now + int(MISFIT_REST_MS.delay(times))
                line.misfit = Misfit(wanted, times + 1, until)
            lifecycle.retire(cluster, instance, "its worker may not run its job")
            return
    if all(instance.connected for instance in instances):
        if line.misfit and wanted.at_least(line.misfit.wanted):
            line.misfit = None
        transitions.start(cluster, gangs.attempt_on(instances, job, line, wanted, cluster.now))
