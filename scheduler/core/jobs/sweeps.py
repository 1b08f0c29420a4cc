"""Finishing off cancelled work, a fair slice for each user at a time."""

from ...model.records import Job
from ...model.states import WAITING, count_in
from ..state import Cluster, Line
from . import transitions

SMALLEST_SLICE = 10


def take_cancelled(cluster: Cluster, budget: int) -> list[tuple[Line, int, int]]:
    """Which jobs to read for `cancel_slice`: a line, a state, and how many."""
    share = max(SMALLEST_SLICE, budget // max(1, cluster.cancelled_lines.owners))
    slices = []
    while budget > 0 and cluster.cancelled_lines:
        line = cluster.cancelled_lines.take()
        budget -= 1
        for state in reversed(WAITING):
            if count := min(share, line.counts[state]):
                slices.append((line, state, count))
                budget -= count
                break
    return slices


def cancel_slice(cluster: Cluster, line: Line, jobs: list[Job]) -> None:
    for job in jobs:
        transitions.cancel_job(cluster, job, line.cancel_cause)
    if count_in(WAITING, line.counts):
        cluster.cancelled_lines.add(line.batch.user.name, line)


def stop_cancelled(cluster: Cluster, budget: int) -> None:
    while budget and cluster.attempts_to_stop:
        budget -= 1
        attempt = cluster.attempts_to_stop.take()
        job, instance = attempt.job, attempt.instance
        if instance.attempts.get(job.key) is attempt:
            cluster.changes.kills[instance.name].append((job.key, job.attempts))


def stop_orphans(cluster: Cluster, budget: int) -> None:
    while budget > 0 and cluster.instances_with_orphans:
        name, instance = cluster.instances_with_orphans.popitem()
        cluster.changes.kills[name].extend(sorted(instance.orphans))
        budget -= len(instance.orphans)
