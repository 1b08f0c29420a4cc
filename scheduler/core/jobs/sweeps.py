"""Finishing off cancels and updates, a fair slice for each user at a time."""

from ...model.records import Job
from ...model.states import BACKOFF, CREATING, PENDING, READY, count_in
from ..round_robin import RoundRobin
from ..state import Cluster, Line
from . import moves, transitions

SMALLEST_SLICE = 10


Slice = tuple[Line, int, int]
"""Which jobs to read: a line, a state, and how many."""


def take(waiting: RoundRobin[Line], budget: int) -> list[Slice]:
    """A fair slice of the jobs that wait in cancelled lines, or in updated ones."""
    share = max(SMALLEST_SLICE, budget // max(1, waiting.owners))
    slices: dict[Line, Slice] = {}
    while budget > 0 and waiting:
        line = waiting.take()
        budget -= 1
        for state in _states_to_sweep(line):
            if count := min(share, line.counts[state]):
                slices[line] = line, state, count
                budget -= count
                break
    return list(slices.values())


def _states_to_sweep(line: Line) -> tuple[int, ...]:
    """An update leaves a Creating job to its private pool, which lets go of its instance first. A
    leased job is dealt with when it comes back."""
    return (CREATING, BACKOFF, READY, PENDING) if line.cancel_cause else (READY, BACKOFF, PENDING)


def sweep(cluster: Cluster, waiting: RoundRobin[Line], line: Line, jobs: list[Job]) -> None:
    to = cluster.latest(line)
    for job in jobs:
        if to.cancel_cause:
            transitions.cancel_job(cluster, job, to.cancel_cause)
        else:
            moves.transfer(cluster, job, to)
    if count_in(_states_to_sweep(line), line.counts):
        waiting.add(line.batch.user.name, line)


def stop_cancelled(cluster: Cluster, budget: int) -> None:
    while budget > 0 and cluster.attempts_to_stop:
        attempt = cluster.attempts_to_stop.take()
        job, budget = attempt.job, budget - (len(attempt.parts) or 1)
        for part in attempt.parts:
            if part.instance.attempts.get(job.key) is part:
                cluster.changes.kills[part.instance.name].append((job.key, job.attempts))


def stop_orphans(cluster: Cluster, budget: int) -> None:
    while budget > 0 and cluster.instances_with_orphans:
        name, instance = cluster.instances_with_orphans.popitem()
        cluster.changes.kills[name].extend(sorted(instance.orphans))
        budget -= len(instance.orphans)
