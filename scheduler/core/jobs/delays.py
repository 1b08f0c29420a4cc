"""Batches that wait for a time, or for other batches."""

from collections.abc import Mapping

from ...model.specs import Dependency
from ...model.states import DEPENDENCY_UNMET
from ..state import Batch, Cluster
from . import amend
from .cancel import cancel_batch


def set_not_before(cluster: Cluster, batch: Batch, time: int) -> None:
    conditions = amend.conditions_to_change(cluster, batch)
    cluster.not_before.discard((conditions.not_before or 0, batch.record.id))
    conditions.not_before = time
    if time > cluster.now and not batch.is_delayed:
        batch.is_delayed = True
        for line in batch.lines:
            cluster.refile(line)
    cluster.delays_to_review.add(batch.user.name, batch.record.id)


def take(cluster: Cluster, budget: int) -> list[Batch]:
    """A fair slice of those whose wait may be over, with about `budget` lines and dependencies."""
    for _ in range(min(budget, cluster.not_before.bisect_left((cluster.now + 1, 0)))):
        _, batch_id = cluster.not_before.pop(0)
        cluster.delays_to_review.add(cluster.batches[batch_id].user.name, batch_id)
    taken: dict[Batch, None] = {}
    while budget > 0 and cluster.delays_to_review:
        budget -= 1
        if (batch := cluster.batches.get(cluster.delays_to_review.take())) and batch.is_delayed:
            taken[batch] = None
            budget -= len(batch.lines) + len(_unmet(batch))
    return list(taken)


def _unmet(batch: Batch) -> tuple[Dependency, ...]:
    return batch.record.conditions.unmet if batch.record.conditions else ()


def ended_parents(cluster: Cluster, batches: list[Batch]) -> list[int]:
    """Those whose states `review` needs from the store."""
    return list({each.batch for b in batches for each in _unmet(b)} - cluster.batches.keys())


def _is_met(dependency: Dependency, state: str | None) -> bool:
    """A batch that has been deleted has no state."""
    is_success = state == "Success"
    return dependency.on == "any" or bool(state and is_success == (dependency.on == "success"))


def review(cluster: Cluster, batch: Batch, states: Mapping[int, str]) -> None:
    conditions, batch_id = batch.record.conditions, batch.record.id
    assert conditions
    ended = [each for each in conditions.unmet if each.batch not in cluster.batches]
    if met := {each for each in ended if _is_met(each, states.get(each.batch))}:
        unmet = tuple(each for each in conditions.unmet if each not in met)
        amend.conditions_to_change(cluster, batch).unmet = unmet
    if not met.issuperset(ended):
        cancel_batch(cluster, batch, DEPENDENCY_UNMET, force=True)
    elif conditions.unmet:
        for parent in (cluster.batches[each.batch] for each in conditions.unmet):
            parent.dependents = parent.dependents or set()
            parent.dependents.add(batch_id)
    elif conditions.not_before and conditions.not_before > cluster.now:
        cluster.not_before.add((conditions.not_before, batch_id))
    else:
        cluster.not_before.discard((conditions.not_before or 0, batch_id))
        batch.is_delayed = False
        for line in batch.lines:
            amend.restart_age(cluster, line)
