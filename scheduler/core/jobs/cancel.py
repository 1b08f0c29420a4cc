"""Cancelling whole lines. They leave the ready queue at once, and `sweeps` ends their jobs."""

from collections import defaultdict

from ...model.specs import in_group
from ...model.states import (
    CANCELLED,
    LEFT_PROJECT,
    LOST_POOL,
    LOST_QOS,
    LOST_RESERVATION,
    LOST_VOLUME,
    READY,
    UNPLACED,
    USER_DISABLED,
    WAITING,
    count_in,
)
from ..state import Batch, Cluster, Line, gate


def cancel_batch(cluster: Cluster, batch: Batch, cause: int, force: bool) -> None:
    record = batch.record
    record.cancel_cause = record.cancel_cause or cause
    cluster.changes.batches[record.id] = batch
    cancel_lines(cluster, batch, batch.lines, cause, force or _was_never_released(batch))


def end_forbidden(cluster: Cluster) -> None:
    """Rights are those of now: cancel the lines whose owners could no longer submit them."""
    found, cluster.rights_changed = defaultdict(list), False
    for line in dict.fromkeys(cluster.lines_in_use()):
        if line.pool in cluster.pools and (cause := _lost_right(cluster, line)):
            found[line.batch, cause].append(line)
    for (batch, cause), lines in found.items():
        waiting = sum(count_in(WAITING, line.counts) for line in lines)
        if cause == USER_DISABLED or (waiting and waiting == count_in(WAITING, batch.counts)):
            batch.record.cancel_cause = batch.record.cancel_cause or cause
            cluster.changes.batches[batch.record.id] = batch
        cancel_lines(cluster, batch, lines, cause, force=True)


def _lost_right(cluster: Cluster, line: Line) -> int:
    user, project = line.batch.user, line.account.project
    if user.settings.disabled:
        return 0 if line.stops_attempts else USER_DISABLED
    if line.cancel_cause or line.successor:
        return 0
    if line.barred == "forbidden":
        if gate.lacking_right(user, project, cluster.pools[line.pool]):
            return LEFT_PROJECT if gate.lacking_right(user, project) else LOST_POOL
        qos = line.traits.qos
        return (
            LOST_QOS
            if qos and gate.lacking_qos(user, project, qos, cluster.qos)
            else LOST_RESERVATION
        )
    volumes = filter(None, map(cluster.volumes.get, line.traits.volumes))
    is_granted = all(gate.is_granted(user, project, v.users, v.projects) for v in volumes)
    return 0 if is_granted else LOST_VOLUME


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
        if line.stops_attempts or (line.traits.always_run and not force):
            continue
        was_cancelled = line.cancel_cause
        line.cancel_cause = cluster.changes.cancelled_lines[line.key] = cause
        if was_cancelled:  # Only its running jobs are left.
            continue
        if line.counts[READY] and line in cluster.pools[line.pool].ready.queue_of:
            cluster.pools[line.pool].ready.head_leaves(line)
        line.window.clear()
        cluster.refile(line)
        cluster.cancelled_lines.add(batch.user.name, line)
    for attempt in batch.running.values():
        if attempt.line.stops_attempts:
            cluster.attempts_to_stop.add(batch.user.name, attempt)
