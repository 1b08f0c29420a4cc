"""Finishing off cancels and updates, a fair slice for each user at a time."""

from ...model.records import Job
from ...model.states import BACKOFF, PENDING, READY, UNPLACED, WAITING, count_in
from ..round_robin import RoundRobin
from ..state import Cluster, Line
from . import moves, transitions

SMALLEST_SLICE = 10


Slice = tuple[Line, int, int]
"""Which jobs to read: a line, a state, and how many."""


def _take(waiting: RoundRobin[Line], states: tuple[int, ...], budget: int) -> list[Slice]:
    share = max(SMALLEST_SLICE, budget // max(1, waiting.owners))
    slices = []
    while budget > 0 and waiting:
        line = waiting.take()
        budget -= 1
        for state in states:
            if count := min(share, line.counts[state]):
                slices.append((line, state, count))
                budget -= count
                break
    return slices


def take_cancelled(cluster: Cluster, budget: int) -> list[Slice]:
    return _take(cluster.cancelled_lines, WAITING[::-1], budget)


def take_updated(cluster: Cluster, budget: int) -> list[Slice]:
    slices = _take(cluster.updated_lines, (READY, BACKOFF, PENDING), budget)
    return [each for each in slices if not each[0].cancel_cause]


def update_slice(cluster: Cluster, line: Line, jobs: list[Job]) -> None:
    to = cluster.latest(line)
    for job in jobs:
        if to.cancel_cause:
            transitions.cancel_job(cluster, job, to.cancel_cause)
        else:
            moves.transfer(cluster, job, to)
    if count_in(UNPLACED, line.counts):
        cluster.updated_lines.add(line.batch.user.name, line)


def cancel_slice(cluster: Cluster, line: Line, jobs: list[Job]) -> None:
    for job in jobs:
        transitions.cancel_job(cluster, job, line.cancel_cause)
    if count_in(WAITING, line.counts):
        cluster.cancelled_lines.add(line.batch.user.name, line)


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
