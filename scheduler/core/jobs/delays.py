"""Batches that wait for a time, or for other batches."""

from collections.abc import Mapping

from ...model import make_key
from ...model.records import Conditions, Job
from ...model.specs import Dependency
from ...model.states import DEPENDENCY_UNMET, FINISHED, RUNNING, SUCCESS, WAITING, count_in
from ..state import Batch, Cluster
from . import amend
from .cancel import cancel_batch

# A search for a singleton's namesakes counts as one step for this many batches.
BATCHES_PER_STEP = 50


def _delay(cluster: Cluster, batch: Batch) -> None:
    """Keep its jobs from starting until `review` finds that its wait is over."""
    if not batch.is_delayed:
        batch.is_delayed = True
        for line in batch.lines:
            cluster.refile(line)
    cluster.delays_to_review.add(batch.user.name, batch.record.id)


def set_not_before(cluster: Cluster, batch: Batch, time: int) -> None:
    conditions = amend.conditions_to_change(cluster, batch)
    cluster.not_before.discard((conditions.not_before or 0, batch.record.id))
    conditions.not_before = time
    if time > cluster.now or batch.is_delayed:
        _delay(cluster, batch)


def set_dependencies(
    cluster: Cluster,
    batch: Batch,
    depends_on: tuple[Dependency, ...] | None,
    needs_any: bool | None,
    singleton: bool | None,
) -> None:
    """An argument that is None leaves its setting as it is."""
    conditions = amend.conditions_to_change(cluster, batch)
    if depends_on is not None:
        if conditions.followed:
            cluster.review_followers(batch)
        conditions.depends_on = conditions.unmet = depends_on
    if needs_any is not None:
        conditions.needs_any = needs_any
    if singleton is not None:
        conditions.singleton = singleton
    conditions.is_stuck = False
    _delay(cluster, batch)


def leads_to(cluster: Cluster, depends_on: tuple[Dependency, ...], batch_id: int) -> bool:
    """Whether any of those batches is this one, or waits for it."""
    unvisited, seen = [dependency.batch for dependency in depends_on], set()
    while unvisited:
        if (other := unvisited.pop()) not in seen and other in cluster.batches:
            seen.add(other)
            waits = cluster.batches[other].record.conditions or Conditions()
            unvisited += [dependency.batch for dependency in (*waits.unmet, *waits.followed)]
    return batch_id in seen


def take(cluster: Cluster, budget: int) -> list[Batch]:
    """A fair slice of those whose wait may be over, with about `budget` lines and dependencies."""
    for _ in range(min(budget, cluster.not_before.bisect_left((cluster.now + 1, 0)))):
        _, batch_id = cluster.not_before.pop(0)
        cluster.delays_to_review.add(cluster.batches[batch_id].user.name, batch_id)
    taken: dict[Batch, None] = {}
    while budget > 0 and cluster.delays_to_review:
        budget -= 1
        if (batch := cluster.batches.get(cluster.delays_to_review.take())) and batch.is_delayed:
            taken[batch], conditions = None, _conditions(batch)
            budget -= len(batch.lines) + len(conditions.unmet)
            if conditions.singleton:
                budget -= len(cluster.batches) // BATCHES_PER_STEP
    return list(taken)


def _conditions(batch: Batch) -> Conditions:
    assert batch.record.conditions
    return batch.record.conditions


def to_read(cluster: Cluster, batches: list[Batch]) -> tuple[list[int], list[int]]:
    """The ended batches, and the jobs, whose states `review` needs from the store."""
    unmet = [dependency for batch in batches for dependency in _conditions(batch).unmet]
    ended = {each.batch for each in unmet if not each.job} - cluster.batches.keys()
    return list(ended), list({make_key(each.batch, each.job) for each in unmet if each.job})


def _accepts(dependency: Dependency, is_success: bool | None) -> bool:
    """Whether a parent that has ended meets it. `is_success` is None for a deleted parent."""
    return dependency.on in ("any", "start") or is_success == (dependency.on == "success")


def is_met_by(dependency: Dependency, job: Job | None) -> bool | None:
    """None while that is undecided."""
    if job is None or job.state in FINISHED:
        return _accepts(dependency, job.state == SUCCESS if job else None)
    return (dependency.on == "start" and job.state == RUNNING) or None


def _is_met(
    cluster: Cluster, dependency: Dependency, states: Mapping[int, str], jobs: Mapping[int, Job]
) -> bool | None:
    if dependency.job:
        return is_met_by(dependency, jobs.get(make_key(dependency.batch, dependency.job)))
    if parent := cluster.batches.get(dependency.batch):
        return (dependency.on == "start" and not count_in(WAITING, parent.counts)) or None
    state = states.get(dependency.batch)
    return _accepts(dependency, None if state is None else state == "Success")


def namesake_ahead(cluster: Cluster, batch: Batch) -> Batch | None:
    """The batch that a singleton waits for: the latest of its name, so that in a chain of them
    each is reviewed only once."""
    own = batch.record
    namesakes = (b for b in cluster.batches.values() if b.record.name == own.name)
    ahead = (b for b in namesakes if b.user is batch.user and (b.record.id < own.id or b.running))
    return max((b for b in ahead if b is not batch), key=lambda b: b.record.id, default=None)


def review(
    cluster: Cluster, batch: Batch, states: Mapping[int, str], jobs: Mapping[int, Job]
) -> None:
    conditions, batch_id = _conditions(batch), batch.record.id
    if conditions.is_stuck:
        return
    verdicts = {each: _is_met(cluster, each, states, jobs) for each in conditions.unmet}
    if any(verdicts.values()):
        unmet = () if conditions.needs_any else [each for each, met in verdicts.items() if not met]
        amend.conditions_to_change(cluster, batch).unmet = tuple(unmet)
    failed = [each for each in conditions.unmet if verdicts[each] is False]
    if failed and (not conditions.needs_any or set(failed) == set(conditions.unmet)):
        if conditions.waits_if_unmet:
            conditions.unmet = tuple(dict.fromkeys((*failed, *conditions.unmet)))
            amend.conditions_to_change(cluster, batch).is_stuck = True
        else:
            cancel_batch(cluster, batch, DEPENDENCY_UNMET, force=True)
    elif conditions.unmet:
        for each in conditions.unmet:
            if verdicts[each] is None:
                _wait_for(cluster.batches[each.batch], batch_id, each)
    elif conditions.singleton and (other := namesake_ahead(cluster, batch)):
        _wait_for(other, batch_id, Dependency(other.record.id))
    else:
        _wait_for_its_time(cluster, batch)


def _wait_for(parent: Batch, batch_id: int, dependency: Dependency) -> None:
    if dependency.job or dependency.on == "start":
        parent.watched().batches.setdefault(dependency.job or 0, set()).add(batch_id)
    parent.dependents = parent.dependents or set()
    parent.dependents.add(batch_id)


def _wait_for_its_time(cluster: Cluster, batch: Batch) -> None:
    conditions, batch_id = _conditions(batch), batch.record.id
    if conditions.singleton:
        amend.conditions_to_change(cluster, batch).singleton = False
    if conditions.not_before and conditions.not_before > cluster.now:
        cluster.not_before.add((conditions.not_before, batch_id))
        return
    cluster.not_before.discard((conditions.not_before or 0, batch_id))
    batch.is_delayed = False
    for line in batch.lines:
        amend.restart_age(cluster, line)
