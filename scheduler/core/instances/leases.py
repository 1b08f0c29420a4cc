"""What becomes of jobs that were sent ahead: each begins, is returned, or is lost with its worker.
scheduling/leasing.py decides which are sent.

A leased job holds no room. It can only take over that of a job of its line and size, so no
instance, cap or share ever has more than placement gave it.
"""

from collections import deque
from collections.abc import Container, Iterable

from ...model.messages import Result
from ...model.records import Job
from ...model.states import LEASED, READY, EndReason
from ..jobs import transitions
from ..state import Attempt, Cluster, Instance, Lease, Line

LEASE_MS = 100


def of(line: Line, instance: Instance) -> Lease:
    if line not in instance.leases:
        instance.leases[line] = line.leases[instance] = Lease(line, instance)
    return instance.leases[line]


def begin(lease: Lease, now: int) -> int:
    """Call just before the commit. Gives the lease's end by its worker's clock."""
    assert lease.instance.clock
    lease.ends_at, lease.is_recalled = now + LEASE_MS, False
    return max(0, lease.instance.clock.at(lease.ends_at))


def resume(cluster: Cluster, line: Line, instance: Instance, jobs: Iterable[Job]) -> None:
    """Take in a stored lease. It began before its commit, and so before now."""
    lease = of(line, instance)
    lease.ends_at = cluster.now + LEASE_MS
    for job in jobs:
        job.state, lease.jobs[job.key] = LEASED, job
        line.last_leased = max(line.last_leased, job.key)
    cluster.recount(line, READY, LEASED, len(lease.jobs))
    cluster.refile(line)


def follow(cluster: Cluster, ended: Attempt, result: Result, sent_at: int) -> bool:
    """Take in a result that names a follower. False if no such job is leased there."""
    lease = ended.instance.leases.get(ended.line)
    if not (lease and (job := lease.jobs.pop(result.follower or 0, None))):
        return False
    since = cluster.now - max(0, sent_at - result.followed_at)
    attempt = transitions.follow(cluster, ended, result, job, max(since, ended.started_at))
    if job.cause or (ended.line.cancel_cause and ended.line.stops_attempts):
        cluster.attempts_to_stop.add(ended.line.batch.user.name, attempt)
    _note_use(cluster, lease)
    return True


def fold(cluster: Cluster, instance: Instance, results: deque[Result], sent_at: int) -> bool:
    """Take in the first results together, if they are of a line for which only counts change."""
    first = instance.attempts.get(results[0].job)
    if not (first and (lease := instance.leases.get(first.line))):
        return False
    line, batch = first.line, first.line.batch
    if batch.awaited or batch.groups or line.cancel_cause:
        return False
    if instance.has_just_failed or instance in batch.cohort.suspicions:
        return False
    if cluster.pools[line.pool].hourly_cost(first):
        return False
    if count := transitions.follow_successes(cluster, lease, results, sent_at):
        batch.cohort.results += count
        _note_use(cluster, lease)
    return bool(count)


def _note_use(cluster: Cluster, lease: Lease) -> None:
    cluster.changes.used_leases[lease] = cluster.changes.followed[-1]
    if not lease.jobs:
        _note_change(cluster, lease)


def take_back(cluster: Cluster, instance: Instance, keys: Iterable[int]) -> None:
    wanted = set(keys)
    for lease in list(instance.leases.values()):
        if returned := sorted(wanted.intersection(lease.jobs)):
            for key in returned:
                transitions.return_leased(cluster, lease.line, lease.jobs.pop(key))
            _note_change(cluster, lease)


def take_back_all_but(cluster: Cluster, instance: Instance, begun: Container[int]) -> None:
    leased = (key for lease in instance.leases.values() for key in lease.jobs)
    take_back(cluster, instance, [key for key in leased if key not in begun])


def lose(cluster: Cluster, instance: Instance, ending: EndReason, error: str) -> None:
    for lease in list(instance.leases.values()):
        for key, job in lease.jobs.items():
            result = Result(key, job.attempts + 1, ending, error=error)
            transitions.lose_leased(cluster, lease, job, result)
        lease.jobs.clear()
        _note_change(cluster, lease)


def _note_change(cluster: Cluster, lease: Lease) -> None:
    cluster.changes.leases.setdefault(lease, [])
    if not lease.jobs:
        del lease.instance.leases[lease.line], lease.line.leases[lease.instance]


def recall(cluster: Cluster, batch_id: int | None) -> bool:
    """Ask for the leased jobs of a batch, or with None for all. True while any may still begin."""
    changes, batch = cluster.changes, cluster.batches.get(batch_id or 0)
    holders: Iterable[Line | Instance] = (
        cluster.instances.values() if batch_id is None else batch.lines if batch else ()
    )
    leases = (lease for holder in holders for lease in holder.leases.values())
    in_force = [lease for lease in leases if lease.ends_at > cluster.now]
    for lease in in_force:
        if not lease.is_recalled:
            lease.is_recalled, changes.recalled[lease.instance] = True, None
        changes.recall_ends = max(lease.ends_at, changes.recall_ends or 0)
    return bool(in_force)
