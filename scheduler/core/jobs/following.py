"""Jobs that each wait for one job of another batch.

They have no barriers. A review goes by stored states alone, so it may be repeated: all of a batch's
jobs get one when it is taken in, and then each when its parent moves.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from ...model import STRIDE, make_key
from ...model.records import Job
from ...model.specs import Dependency
from ...model.states import DEPENDENCY_UNMET, PENDING
from ..state import Cluster
from . import lines, transitions
from .delays import is_met_by

JOBS_PER_SLICE = 250


def take(cluster: Cluster, budget: int) -> list[int]:
    """The keys of a fair slice of the jobs to review."""
    keys: list[int] = []
    while budget > 0 and cluster.followers_to_review:
        some, budget = cluster.followers_to_review.take(), budget - 1
        if batch := cluster.batches.get(some.start // STRIDE):
            keys += (taken := some[: min(budget + 1, JOBS_PER_SLICE)])
            budget -= len(taken) * max(1, len(_followed(cluster, some.start)))
            if rest := some[len(taken) :]:
                cluster.followers_to_review.add(batch.user.name, rest)
    return list(dict.fromkeys(keys))


def _followed(cluster: Cluster, key: int) -> list[Dependency]:
    conditions = cluster.batch_of(key).record.conditions
    return conditions.followed if conditions else []


def parents_of(cluster: Cluster, key: int) -> Iterator[tuple[int, Dependency]]:
    for dependency in _followed(cluster, key):
        yield make_key(dependency.batch, key % STRIDE + dependency.offset), dependency


def review(cluster: Cluster, job: Job, parents: Mapping[int, Job]) -> None:
    line = cluster.lines.get(job.line)  # None for a job of an update that is only staged.
    if job.state != PENDING or not (line and line.traits.follows):
        return
    verdicts, conditions = [], line.batch.record.conditions
    assert conditions
    for key, dependency in parents_of(cluster, job.key):
        verdicts.append(verdict := is_met_by(dependency, parents.get(key)))
        if verdict is None:
            cluster.batch_of(key).watched().followers.add((job.key // STRIDE, dependency.offset))
    if line.cancel_cause or (False in verdicts and not conditions.waits_if_unmet):
        transitions.cancel_job(cluster, job, line.cancel_cause or DEPENDENCY_UNMET)
    elif all(verdicts):
        transitions.make_ready(cluster, line, job)
    elif False in verdicts and not ((to := cluster.latest(line)).traits.stuck or to.cancel_cause):
        traits = replace(to.traits, stuck=True)
        lines.transfer(cluster, job, lines.twin_for(cluster, job, to.pool, traits, to.held))
