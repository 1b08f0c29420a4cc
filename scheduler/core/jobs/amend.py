"""Changing work that waits: holds, priorities and resources. Each costs a step for each line."""

from collections.abc import Iterable

from ...model.records import Conditions, Job, Resize
from ...model.states import UNFINISHED, count_in
from ..state import Batch, Cluster, Line
from . import lines


def conditions_to_change(cluster: Cluster, batch: Batch) -> Conditions:
    record = cluster.changes.amended_batches[batch.record.id] = batch.record
    record.conditions = record.conditions or Conditions()
    return record.conditions


def restart_age(cluster: Cluster, line: Line) -> None:
    """Time for which a line was held or delayed does not count as waiting."""
    line.ready_since = cluster.now
    cluster.changes.lines[line.key] = line
    cluster.refile(line)


def set_held(cluster: Cluster, line: Line, held: bool) -> None:
    if line.held != held:
        line.held = cluster.changes.holds[line.key] = held
        restart_age(cluster, line)


def set_job_held(cluster: Cluster, job: Job, held: bool) -> None:
    line = cluster.lines[job.line]
    if (latest := cluster.latest(line)).held != held:
        to = lines.twin_for(cluster, job, latest.pool, latest.traits, held)
        if line.held:
            line.ready_since = cluster.now
        lines.transfer(cluster, job, to)


def set_priority(cluster: Cluster, batch: Batch, priority: int) -> None:
    batch.record.priority = priority
    cluster.changes.amended_batches[batch.record.id] = batch.record
    for line in batch.lines:
        if line in (ready := cluster.pools[line.pool].ready).queue_of:
            ready.reorder(line)


def set_name(cluster: Cluster, batch: Batch, name: str) -> None:
    batch.record.name = name
    cluster.changes.amended_batches[batch.record.id] = batch.record
    for batch_id in sorted(batch.dependents or ()):  # A singleton may have waited for the old one.
        cluster.delays_to_review.add(batch.user.name, batch_id)


def set_max_running(cluster: Cluster, batch: Batch, most: int) -> None:
    """Jobs that already run go on, even if they are now too many."""
    conditions_to_change(cluster, batch).max_running = most
    batch.throttles = {}
    for line in batch.lines:
        cluster.pools[line.pool].ready.withdraw(line)
        cluster.throttle(line)
    for line in batch.lines:
        cluster.refile(line)


def to_resize(cluster: Cluster, some: Iterable[Line], resize: Resize) -> list[Line]:
    """The lines that the resize would change."""
    latest = dict.fromkeys(cluster.latest(n) for n in some if count_in(UNFINISHED, n.counts))
    return [
        line
        for line in latest
        if not line.cancel_cause
        and (resize.pool or line.pool, resize.applied_to(line.traits)) != (line.pool, line.traits)
    ]


def resize_line(cluster: Cluster, line: Line, resize: Resize) -> None:
    """Give it a successor, to which a sweep moves its waiting jobs. Those that run or have ended
    stay, and so keep what they had."""
    traits = resize.applied_to(line.traits)
    size = lines.size_under(traits, line, line.least_size)
    new = lines.add_like(cluster, line, resize.pool or line.pool, traits, line.held, size)
    line.successor = cluster.changes.successors[line.key] = new.key
    cluster.refile(line)
    cluster.updated_lines.add(line.batch.user.name, line)


def resize_job(cluster: Cluster, job: Job, resize: Resize) -> None:
    latest = cluster.latest(cluster.lines[job.line])
    pool, traits = resize.pool or latest.pool, resize.applied_to(latest.traits)
    lines.transfer(cluster, job, lines.twin_for(cluster, job, pool, traits, latest.held))
