"""Changing a job that waits.

All that a line's jobs share is on the line, so a job is changed by moving it to a line with other
terms. One job moves at once. A whole line names its successor, and a sweep moves the jobs there;
those that run or have ended stay, and so keep what they had.
"""

from msgspec.structs import replace

from ...model import STRIDE, make_key
from ...model.records import Job, LineRecord, Resize, Traits
from ...model.states import PLACED, READY, STATES, UNFINISHED
from ..state import Attempt, Batch, Cluster, Line, prefetch
from ..state.entities import Size, Terms

# How many of a line's siblings are remembered, to be used again.
MOST_SIBLINGS = 32


def terms_of(cluster: Cluster, job: Job) -> Terms:
    """The job's terms after all updates, even if a sweep has not moved it yet."""
    return cluster.latest(cluster.lines[job.line]).terms


def resized(cluster: Cluster, terms: Terms, resize: Resize) -> Terms:
    pool = resize.pool or terms.pool
    limits = cluster.time_limits(pool, terms.traits.qos)
    traits = resize.applied_to(terms.traits, cluster.pools[pool].settings, limits)
    return terms._replace(pool=pool, traits=traits)


def move_job(cluster: Cluster, job: Job, terms: Terms, size: Size | None = None) -> None:
    """The job must hold no instance. `size` replaces its memory and timeout."""
    line = cluster.lines[job.line]
    to = cluster.latest(line)
    size = size or size_under(terms.traits, line, (job.memory, job.timeout))
    if to.terms != terms and not to.cancel_cause:
        to = _sibling(cluster, to, terms, size)
    if line.held and not terms.held:  # Time on hold does not count as waiting.
        line.ready_since = cluster.now
    transfer(cluster, job, to, size)


def move_attempt(cluster: Cluster, attempt: Attempt, terms: Terms) -> None:
    """Move a running job to other terms, which may differ only in the timeout."""
    job, line = attempt.job, attempt.line
    size = job.memory, terms.traits.timeouts[0]
    transfer(cluster, job, to := _sibling(cluster, line, terms, size), size)
    for each in (attempt, *attempt.parts):
        each.line = to


def keep_off(cluster: Cluster, job: Job, instance: str) -> None:
    """Move a job to a line that avoids an instance. This searches the batch's lines, since there
    may be one for each of many instances, which is more than `siblings` remembers."""
    line, terms = cluster.lines[job.line], terms_of(cluster, job)
    terms = terms._replace(traits=replace(terms.traits, tried_on=instance))
    for other in (other for other in line.batch.lines if other.traits.tried_on == instance):
        is_open = not (other.successor or other.cancel_cause)
        if is_open and other.terms == terms and other.group == line.group:
            transfer(cluster, job, other)
            return
    move_job(cluster, job, terms)


def move_line(cluster: Cluster, line: Line, terms: Terms) -> None:
    if terms == line.terms:
        return
    if terms._replace(held=line.held) == line.terms:  # No job's row needs to change for a hold.
        line.held = cluster.changes.holds[line.key] = terms.held
        restart_age(cluster, line)
        return
    to = _sibling(cluster, line, terms, size_under(terms.traits, line, line.least_size))
    line.successor = cluster.changes.successors[line.key] = to.key
    cluster.refile(line)
    cluster.updated_lines.add(line.batch.user.name, line)


def restart_age(cluster: Cluster, line: Line) -> None:
    """Time for which a line was held or delayed does not count as waiting."""
    line.ready_since = cluster.now
    cluster.changes.lines[line.key] = line
    cluster.refile(line)


def _sibling(cluster: Cluster, line: Line, terms: Terms, size: Size) -> Line:
    """A line of the same batch and group that has these terms. New ones are numbered downwards from
    the highest key, since an update that is being staged may have taken the next low ones."""
    siblings = line.siblings = line.siblings or [line]
    for other in siblings:
        if other.terms == terms and not (other.cancel_cause or other.successor):
            return other
    key = make_key(line.batch.record.id, STRIDE - 1 - len(line.batch.lines))
    record = LineRecord(key, terms.pool, line.group, terms.traits, *size, [0] * len(STATES))
    record.ready_since, record.update = line.ready_since, line.update
    record.held, record.stuck = terms.held, terms.stuck
    cluster.add_lines(line.batch, [record])
    new = cluster.changes.lines[key] = cluster.lines[key]
    cluster.changes.new_lines.append(new)
    new.siblings = siblings
    siblings.append(new)
    del siblings[:-MOST_SIBLINGS]
    return new


def size_under(traits: Traits, line: Line, size: Size) -> Size:
    """The memory and timeout that a job of this line and size would have under other traits."""
    memory, timeout = size
    return (
        traits.memories[0] if traits.memories != line.traits.memories else memory,
        traits.timeouts[0] if traits.timeouts != line.traits.timeouts else timeout,
    )


def transfer(cluster: Cluster, job: Job, to: Line, size: Size | None = None) -> None:
    """Count a job in another line, in the same state."""
    line, changes, state = cluster.lines[job.line], cluster.changes, job.state
    if state == READY:
        leave_window(cluster, line, job)
    job.memory, job.timeout = size or size_under(to.traits, line, (job.memory, job.timeout))
    job.line = to.key
    changes.jobs[job.key] = changes.moved[job.key] = job
    for each, count in ((line, -1), (to, 1)):
        each.counts[state] += count
        changes.lines[each.key] = each
        for cap in each.running_caps if state in PLACED else ():
            cap.count(each.floor.total, count, cluster.now)
        if state in UNFINISHED:
            cluster.pools[each.pool].counts[state] += count
    floor = to.floor.floor_with(to.requirements(job.memory, job.timeout))
    if floor is not to.floor:
        to.floor = floor
        changes.lowered_lines[to.key] = to.least_size
    if state == READY:
        enter_window(cluster, to, job, line.ready_since)
        cluster.refile(line)
    cluster.refile(to)


def line_like_the_last(batch: Batch) -> Line | None:
    """An earlier line that could take the jobs of the batch's last one. An executor may add its
    calls one by one. With a line for each, every further call would cost more than the one before,
    and none would be known to be short."""
    last = batch.lines[-1]
    if last.held or batch.running_caps:
        return None
    terms = last.terms
    for line in batch.lines[-MOST_SIBLINGS:-1]:
        if len(batch.lines) >= MOST_SIBLINGS:  # Among so many, their kinds no longer count.
            terms = terms._replace(traits=replace(terms.traits, kind=line.traits.kind))
        is_open = not (line.successor or line.cancel_cause)
        if is_open and line.terms == terms and line.group == last.group:
            return line
    return None


def dissolve_the_last(cluster: Cluster, batch: Batch, jobs: list[Job], into: Line) -> None:
    """Merge the batch's last line into another. `jobs` must be all of its jobs, and the caller
    deletes its row."""
    for job in jobs:
        transfer(cluster, job, into)
    cluster.forget_line(last := batch.lines.pop())
    del cluster.changes.lines[last.key]


def leave_window(cluster: Cluster, line: Line, job: Job) -> None:
    """Call before a job is counted out of its line's Ready jobs."""
    window = line.window
    if window and window[0].key == job.key:
        cluster.pools[line.pool].ready.head_leaves(line)
        window.popleft()
    elif job.key <= line.cursor:
        del window[prefetch.index_in_window(line, job)]


def enter_window(cluster: Cluster, line: Line, job: Job, since: int) -> None:
    """Call after a job has been counted as Ready. `since` goes into the line's mean age."""
    line.ready_since += (since - line.ready_since) // line.counts[READY]
    ready, displaced = cluster.pools[line.pool].ready, prefetch.admit(line, job)
    if line.spans:
        prefetch.note_ready(line, job)
        if displaced:
            prefetch.note_ready(line, displaced)
    if line not in ready.queue_of or line.spans or (line.window and line.window[0] is job):
        cluster.refile(line)


def set_priority(cluster: Cluster, batch: Batch, priority: int) -> None:
    batch.record.priority = priority
    cluster.changes.amended_batches[batch.record.id] = batch.record
    for line in batch.lines:
        cluster.refile(line)


def set_max_running(cluster: Cluster, batch: Batch, most: int) -> None:
    """Arrays keep their own limits within it. But for a batch that is one array, its owner can only
    mean to change that array's. Jobs that already run go on, even if they are now too many."""
    conditions, arrays = cluster.conditions_to_change(batch), {n.traits.array for n in batch.lines}
    conditions.max_running = most
    if len(arrays) == 1:
        conditions.replaces_limit_of = arrays.pop()
    batch.running_caps = {}
    for line in batch.lines:
        if line.counts[READY]:
            cluster.pools[line.pool].ready.withdraw(line)
        cluster.apply_max_running(line)
        cluster.refile(line)
