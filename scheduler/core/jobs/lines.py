"""A job enters and leaves the Ready jobs of its line, or moves to another line.

All that a line's jobs share is on the line. So a job that alone is held, or gets other resources,
moves to a *twin*: a line that the driver makes, and that is otherwise like its own.
"""

from ...model import STRIDE, make_key
from ...model.records import Job, LineRecord, Traits
from ...model.states import READY, STATES
from ..state import Cluster, Line, lookahead, prefetch
from ..state.entities import Size

# How many twins of one line are remembered, to be used again.
MOST_TWINS = 32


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
    if line.stretches:
        lookahead.note_ready(line, job)
        if displaced:
            lookahead.note_ready(line, displaced)
    if line not in ready.queue_of or line.stretches or (line.window and line.window[0] is job):
        cluster.refile(line)


def add_like(
    cluster: Cluster, line: Line, pool: str, traits: Traits, held: bool, size: Size
) -> Line:
    """Add an empty line of the same batch and group. Such lines are numbered downwards from the
    highest key, since an update that is being staged may have taken the next low ones."""
    batch = line.batch
    key = make_key(batch.record.id, STRIDE - 1 - len(batch.lines))
    record = LineRecord(key, pool, line.group, traits, *size, [0] * len(STATES))
    record.ready_since, record.update, record.held = line.ready_since, line.update, held
    cluster.add_lines(batch, [record])
    new = cluster.changes.lines[key] = cluster.lines[key]
    cluster.changes.new_lines.append((new, size))
    return new


def twin(cluster: Cluster, line: Line, pool: str, traits: Traits, held: bool, size: Size) -> Line:
    twins = line.twins = line.twins or [line]
    for other in twins:
        is_alike = (other.pool, other.held, other.traits) == (pool, held, traits)
        if is_alike and not (other.cancel_cause or other.successor):
            return other
    twins.append(new := add_like(cluster, line, pool, traits, held, size))
    new.twins = twins
    del twins[:-MOST_TWINS]
    return new


def twin_for(cluster: Cluster, job: Job, pool: str, traits: Traits, held: bool) -> Line:
    """The line to which this one job must move, to have that pool, those traits and that hold."""
    line = cluster.lines[job.line]
    size = size_under(traits, line, (job.memory, job.timeout))
    return twin(cluster, cluster.latest(line), pool, traits, held, size)


def size_under(traits: Traits, line: Line, size: Size) -> Size:
    """The memory and timeout that a job of this line and size would have under other traits."""
    memory, timeout = size
    return (
        traits.memories[0] if traits.memories != line.traits.memories else memory,
        traits.timeouts[0] if traits.timeouts != line.traits.timeouts else timeout,
    )


def transfer(cluster: Cluster, job: Job, to: Line, size: Size | None = None) -> None:
    """Move a job to another line, in the same state. It must hold no instance."""
    line, changes, state = cluster.lines[job.line], cluster.changes, job.state
    if state == READY:
        leave_window(cluster, line, job)
    job.memory, job.timeout = size or size_under(to.traits, line, (job.memory, job.timeout))
    job.line = to.key
    changes.jobs[job.key] = changes.moved[job.key] = job
    for each, count in ((line, -1), (to, 1)):
        each.counts[state] += count
        cluster.pools[each.pool].counts[state] += count
        changes.lines[each.key] = each
    if (floor := to.floor.floor_with(to.requirements(job.memory, job.timeout))) is not to.floor:
        to.floor = floor
        changes.lowered_lines[to.key] = to.least_size
    if state == READY:
        enter_window(cluster, to, job, line.ready_since)
        cluster.refile(line)
    cluster.refile(to)
