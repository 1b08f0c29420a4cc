"""Dependencies at run time: barriers count their parents down, open, and release jobs."""

from collections.abc import Iterable, Mapping

from ...model import STRIDE
from ...model.records import Barrier, Job
from ...model.states import FINISHED, PARENT_FAILED, PENDING, READY, SUCCESS, UNRELEASED
from ..state import Cluster, prefetch
from . import transitions


def unread(cluster: Cluster) -> list[int]:
    """The barriers that `count_arrivals` needs from the store."""
    return [key for key in cluster.arrivals if key not in cluster.changes.barriers]


def count_arrivals(cluster: Cluster, stored: Iterable[Barrier]) -> None:
    changed = cluster.changes.barriers
    for barrier in stored:
        changed[barrier.key] = barrier
    for key, arrived in cluster.arrivals.items():
        barrier = changed[key]
        barrier.remaining -= arrived
        barrier.failed |= key in cluster.failed_arrivals
        if not barrier.remaining:
            note_open(cluster, barrier)
    cluster.arrivals.clear()
    cluster.failed_arrivals.clear()


def note_open(cluster: Cluster, barrier: Barrier) -> None:
    batch = cluster.batch_of(barrier.key)
    batch.open_barriers += 1
    cluster.open_barriers.add(batch.user.name, barrier)


def take_open(cluster: Cluster, budget: int) -> list[Barrier]:
    """A fair slice of the open barriers, with about `budget` jobs behind them."""
    taken = []
    while budget > 0 and cluster.open_barriers:
        taken.append(barrier := cluster.open_barriers.take())
        budget -= max(1, barrier.end_job - barrier.first_job)
    return taken


def job_keys(barrier: Barrier) -> range:
    base = barrier.key - barrier.key % STRIDE
    return range(base + barrier.first_job, base + barrier.end_job)


def release(cluster: Cluster, barrier: Barrier, jobs: Mapping[int, Job]) -> None:
    batch = cluster.batch_of(barrier.key)
    for key in job_keys(barrier):
        # An earlier barrier of this round may have changed the job.
        job = cluster.changes.jobs.get(key) or jobs[key]
        if barrier.attaches:
            _attach(cluster, barrier, job)
        else:
            _release_job(cluster, barrier, job)
    if barrier.feeds and not barrier.attaches:
        transitions.notify_barriers(cluster, barrier.key, barrier.feeds, barrier.failed)
    cluster.changes.barriers.pop(barrier.key, None)
    cluster.changes.spent_barriers.append(barrier.key)
    batch.open_barriers -= 1
    if not batch.unfinished:
        cluster.maybe_complete[batch.record.id] = batch


def _release_job(cluster: Cluster, barrier: Barrier, job: Job) -> None:
    if job.state == PENDING:
        line = cluster.lines[job.line]
        if line.cancel_cause or (barrier.failed and not line.traits.always_run):
            transitions.cancel_job(cluster, job, line.cancel_cause or PARENT_FAILED)
        else:
            transitions.make_ready(cluster, line, job)
    if job.cause >= UNRELEASED:
        job.cause -= UNRELEASED
        cluster.changes.jobs[job.key] = job
        if job.feeds:
            transitions.notify_barriers(cluster, job.key, job.feeds, failed=True)


def _attach(cluster: Cluster, barrier: Barrier, job: Job) -> None:
    assert barrier.feeds
    line = cluster.lines[job.line]
    if job.state in FINISHED and job.cause < UNRELEASED:
        # The ended parent still records its feeds, because that is what forbids a requeue.
        transitions.notify_barriers(cluster, job.key, barrier.feeds, job.state != SUCCESS)
        if job.feeds:
            return
        job.feeds = cluster.changes.feeds[job.key] = barrier.feeds
        cluster.changes.jobs[job.key] = job
        return
    if placed := line.batch.running.get(job.key) or line.batch.creating.get(job.key):
        job = placed.job
    elif job.state == READY and job.key <= line.cursor and not line.cancel_cause:
        job = line.window[prefetch.index_in_window(line, job)]
    job.feeds = b"%b,%b" % (job.feeds[:-1], barrier.feeds[1:]) if job.feeds else barrier.feeds
    cluster.changes.jobs[job.key] = job
    cluster.changes.feeds[job.key] = job.feeds
