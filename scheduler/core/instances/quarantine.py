"""Keeps an instance on which every job errors from eating the queue.

Errors may as well be a user's mistake. So an instance is suspended only if the same jobs fare
better elsewhere, and at first only briefly. One user's errors suspend it only while no one else
could use it. Several users' errors always do, and after several suspensions in a row drain it.
"""

from itertools import chain

from ...model import Backoff
from ...model.states import FAILED, SUCCESS, count_in
from ..state import Cluster, Instance, Line, Pool
from ..state.fit import could_run

ERRORS_IN_A_ROW = 10
SUSPENSION_MS = Backoff(2_000, 64_000)
SUSPENSIONS = 5


def note_error(cluster: Cluster, instance: Instance, line: Line) -> None:
    instance.errors += 1
    instance.erring_users.add(line.batch.user.name)
    pool = cluster.pools[instance.pool]
    if instance.errors % ERRORS_IN_A_ROW or not (instance.healthy and _fares_better(pool, line)):
        return
    if _is_wanted_by_others(pool, instance):
        return
    instance.reason = f"out of service: its last {instance.errors} jobs ended in errors"
    if instance.suspensions >= SUSPENSIONS and len(instance.erring_users) > 1:
        instance.state = "Draining"
        cluster.changes.instances[instance.name] = instance
    else:
        cluster.suspended[instance] = cluster.now + int(SUSPENSION_MS.delay(instance.suspensions))
        instance.is_suspended = True
        instance.suspensions += 1
    pool.fleet.changed(instance)


def forgive(instance: Instance) -> None:
    instance.errors = instance.suspensions = 0
    instance.erring_users.clear()


def _fares_better(pool: Pool, line: Line) -> bool:
    running = (a for a in line.batch.running.values() if a.line is line)
    if any(not part.instance.errors for attempt in running for part in attempt.parts):
        return True
    has_exits = count_in((SUCCESS, FAILED), line.counts) > 0
    return has_exits and any(not other.errors for other in pool.fleet.large_enough(line.floor))


def _is_wanted_by_others(pool: Pool, instance: Instance) -> bool:
    """Whether only one user's jobs have errored on it, and another user has a job for it."""
    waiting = chain(pool.ready.runnable.members(), pool.ready.blocked.members())
    backlogs = (pool.ready.backlogs[a] for a in waiting if a.user.name not in instance.erring_users)
    queues = (queue for backlog in backlogs for queue in chain(backlog.runnable, backlog.blocked))
    return len(instance.erring_users) == 1 and any(
        could_run(q.floor, instance, pool.now) for q in queues
    )


def resume(cluster: Cluster) -> None:
    """Give those whose time is up another try, and those that another user waits for."""
    for instance, until in list(cluster.suspended.items()):
        pool = cluster.pools.get(instance.pool)
        if (
            pool
            and instance.is_suspended
            and until > cluster.now
            and not _is_wanted_by_others(pool, instance)
        ):
            cluster.wake_by(until)
            continue
        del cluster.suspended[instance]
        instance.is_suspended = False
        if pool and instance.state == "Active":
            instance.reason = None
            pool.fleet.changed(instance)
