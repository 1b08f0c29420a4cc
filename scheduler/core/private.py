"""Pools that make one instance for each job."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from ..model.states import CREATING, RUNNING
from . import instances, lifecycle, scaling, windows
from .cluster import Cluster
from .demand import rank
from .entities import Amounts, Booking, Line, User
from .pool import Pool
from .sizing import fits_new_instance, lines_in_order
from .supply import largest_instance
from .windows import Reads


def create(cluster: Cluster, pool: Pool, unique: scaling.Unique) -> Iterator[Reads]:
    """Each new instance goes to the user who has the fewest, for their weight. Like placement, this
    yields what it needs to have read."""
    room = pool.settings.max_instances - len(pool.supply.instances)
    room = min(room, scaling.may_create(cluster, pool))
    if room <= 0 or (most := largest_instance(pool.settings)) is None:
        return
    held: defaultdict[User, int] = defaultdict(int)
    waiting: defaultdict[User, list[Line]] = defaultdict(list)
    served: dict[User, int] = {}
    for account in pool.accounts.values():
        user = account.owner
        held[user] += sum(n.counts[CREATING] + n.counts[RUNNING] for n in account.lines.values())
        waiting[user] += lines_in_order(account)
        served[user] = max(account.last_served, served.get(user, account.last_served))
    turns = [(held[u] / u.settings.weight, served[u], u.name) for u in waiting if waiting[u]]
    heapq.heapify(turns)
    undeleted = {instance.job for instance in cluster.undeleted.values()}
    while turns and room > 0:
        share, _, name = heapq.heappop(turns)
        user = cluster.users[name]
        for line in sorted((line for line in waiting[user] if line.queue), key=rank):
            if line.account.cap_against(line.traits.cpu):
                continue
            if not line.window:
                yield [(line, min(windows.SMALLEST_READ, line.unread))]
            job = line.window[0]
            if job.key not in undeleted and fits_new_instance(pool, line):
                size = Amounts(line.traits.cpu, job.memory or most.memory, line.traits.gpus)
                lifecycle.book(cluster, line, scaling.ask_for(cluster, pool, unique, size, job.key))
                heapq.heappush(turns, (share + 1 / user.settings.weight, pool.placements, name))
                room -= 1
                break


def tend(cluster: Cluster, pool: Pool) -> None:
    """Start the jobs whose instances have connected, the oldest first, and let go of the
    instances whose jobs have ended."""
    for instance in [i for i in pool.supply.instances.values() if i.is_private]:
        if booking := instance.booking:
            if instance.state == "Draining" or pool.settings.drained:
                instances.retire(cluster, instance, instance.reason or "it was drained")
            elif instance.connected and not (
                cluster.freeze.frozen or _can_run(booking, cluster.now)
            ):
                instances.retire(cluster, instance, "its worker may not run its job")
            elif instance.connected and not (cluster.freeze.frozen or booking.line.doomed):
                lifecycle.start_booked(cluster, booking)
        elif not instance.attempts:
            instances.retire(cluster, instance, "its job has ended")


def _can_run(booking: Booking, now: int) -> bool:
    job, line, instance = booking
    able = instance.offer.runs >= line.traits.runs and instance.offer.trust >= line.trust_needed
    return able and instance.outlasts(job.timeout, now)
