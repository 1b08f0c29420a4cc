"""Cancelling whole lines. They leave the ready queue at once, and `sweeps` ends their jobs."""

from ...model.specs import in_group
from ...model.states import CANCELLED, READY, UNPLACED, count_in
from ..state import Batch, Cluster, Line


def cancel_batch(cluster: Cluster, batch: Batch, cause: int, force: bool) -> None:
    record = batch.record
    record.cancel_cause = record.cancel_cause or cause
    cluster.changes.batches[record.id] = batch
    cancel_lines(cluster, batch, batch.lines, cause, force or _was_never_released(batch))


def _was_never_released(batch: Batch) -> bool:
    """Then its always_run jobs have nothing to clean up after, and would wait for ever."""
    if not (batch.is_delayed or batch.is_held):
        return False
    counts = batch.counts
    has_run = sum(counts) > count_in((*UNPLACED, CANCELLED), counts)
    return not (has_run or any(line.busy_ms for line in batch.lines))


def cancel_group(cluster: Cluster, batch: Batch, path: str, cause: int, force: bool) -> None:
    if group := batch.groups.get(path):
        group.cancelled = True
        cluster.changes.groups[group.key] = group
    lines = [line for line in batch.lines if in_group(line.group, path)]
    cancel_lines(cluster, batch, lines, cause, force)


def cancel_lines(
    cluster: Cluster, batch: Batch, lines: list[Line], cause: int, force: bool
) -> None:
    for line in lines:
        if line.cancel_cause or (line.traits.always_run and not force):
            continue
        line.cancel_cause = cluster.changes.cancelled_lines[line.key] = cause
        if line.counts[READY] and line in cluster.pools[line.pool].ready.queue_of:
            cluster.pools[line.pool].ready.head_leaves(line)
        line.window.clear()
        cluster.refile(line)
        cluster.cancelled_lines.add(batch.user.name, line)
    for attempt in batch.running.values():
        if attempt.line.cancel_cause:
            cluster.attempts_to_stop.add(batch.user.name, attempt)
