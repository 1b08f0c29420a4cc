"""Which jobs are sent ahead, so that a worker need not wait for a commit between two short ones.

A short job that is placed takes some more of its line along. Once those are used up its room comes
free, and goes to whoever is next. Only while nobody else waits is a lease renewed.
"""

from collections.abc import Iterator
from itertools import islice

from ...model.records import Job
from ...model.states import FAILED, LEASED, READY, SUCCESS
from ..instances import leases
from ..instances.leases import LEASE_MS
from ..jobs import transitions
from ..state import Attempt, Cluster, Line, Pool, Requirements, prefetch
from ..state.fit import could_run, in_the_way, kept_out_by
from ..state.prefetch import Reads

# So much work is sent ahead for each room. It is less than a lease, so that little comes back.
AHEAD_MS = LEASE_MS // 2
MOST_FOR_A_ROOM = 64
# So little work is not spread over more rooms, since placing it would take as long as running it.
LEAST_AHEAD_MS = 2


def send_behind(cluster: Cluster, pool: Pool, placed: Attempt) -> Iterator[Reads]:
    yield from _lease(cluster, pool, placed, _jobs_for_a_room(cluster, pool, placed))


def renew(cluster: Cluster, pool: Pool, most: int) -> Iterator[Reads]:
    """Top up the leases that are being used, where the same line would get the room again."""
    ready = pool.ready
    for latest in cluster.changes.used_leases.values():
        line, instance = latest.line, latest.instance
        if line.pool != pool.name or line not in ready.queue_of:
            continue
        waiting = {a for order in (ready.runnable, ready.blocked) for a in islice(order, 2)}
        if len(waiting) > 1:
            return
        if ready.backlogs[line.account].first is line and instance.healthy:
            recent = cluster.now - LEASE_MS
            rooms = sum(
                a.line is line and a.started_at > recent for a in instance.attempts.values()
            )
            held = len(lease.jobs) if (lease := instance.leases.get(line)) else 0
            wanted = rooms * _jobs_for_a_room(cluster, pool, latest) - held
            yield from _lease(cluster, pool, latest, min(wanted, most - cluster.changes.n_leased))


def _jobs_for_a_room(cluster: Cluster, pool: Pool, like: Attempt) -> int:
    line, instance = like.line, like.instance
    ended, batch = line.counts[SUCCESS] + line.counts[FAILED], line.batch
    if not (ended and line.busy_ms <= AHEAD_MS * ended and line.traits.may_be_leased):
        return 0
    if line.window and not _followers_in(line, like.job, 1):
        return 0
    # A limit on failures must stop the very next job.
    if batch.record.cancel_after_n_failures or batch.groups or cluster.changes.recall_ends:
        return 0
    if instance.has_just_failed or instance in batch.cohort.suspicions:
        return 0
    earmark = pool.fleet.earmarked.get(instance)
    wanted = line.requirements(like.job.memory, like.job.timeout)
    if earmark and earmark.line is not line:
        return 0
    if not could_run(wanted, instance, cluster.now + LEASE_MS):
        return 0
    if instance.allotments and _may_break_a_reservation(like, wanted, cluster.now):
        return 0
    least, enough = (ms * ended // max(1, line.busy_ms) for ms in (LEAST_AHEAD_MS, AHEAD_MS))
    return min(MOST_FOR_A_ROOM, enough, max(least, _part_of_a_room(pool, like)))


def _may_break_a_reservation(like: Attempt, wanted: Requirements, now: int) -> bool:
    """An attempt's room was within what reservations leave, but may not be for its followers."""
    instance = like.instance
    if not (kept := in_the_way(wanted, instance, now + LEASE_MS)):
        return False
    others = [attempt for attempt in instance.attempts.values() if attempt is not like]
    return kept[-1].reservation.span.start > now or bool(kept_out_by(wanted, instance, now, others))


def _part_of_a_room(pool: Pool, like: Attempt) -> int:
    """No room is sent more than its part of what waits, here or on workers, or others would idle
    at the end."""
    rooms, counts = max(1, pool.fleet.total.how_many(like.resources)), like.line.counts
    return (counts[READY] + counts[LEASED]) * (len(pool.ready.runnable.top) or 1) // rooms


def _followers_in(line: Line, like: Job, most: int) -> int:
    """How many of the line's next jobs could take this one's room. Only first attempts are leased,
    so that one lost with its worker still leaves another."""
    count = 0
    for job in islice(line.window, most):
        if job.attempts or job.memory != like.memory or job.timeout != like.timeout:
            break
        count += 1
    return count


def _lease(cluster: Cluster, pool: Pool, like: Attempt, count: int) -> Iterator[Reads]:
    line = like.line
    while count > 0 and line.counts[READY] and cluster.changes.bulk < prefetch.BULK_PER_TURN:
        if not line.window:
            yield from prefetch.fill_windows(pool.ready, line)
        alike = _followers_in(line, like.job, 1 if line.traits.bulk else count)
        if not alike:
            return
        transitions.lease(cluster, leases.of(line, like.instance), alike)
        count -= alike
