"""The state machine of a job.

Pending -> Ready -> (Creating ->) Running -> Success | Failed | Error
             ^                       |       any unfinished state -> Cancelled
             +-- lost, interrupted, preempted, or retried after a back-off
"""

import msgspec

from ..model.clock import HOUR_MS
from ..model.keys import STRIDE
from ..model.messages import Result
from ..model.specs import in_group
from ..model.states import (
    BACKOFF,
    CANCELLED,
    CREATING,
    ERROR,
    FAILED,
    OUT_OF_ATTEMPTS,
    PENDING,
    READY,
    RUNNING,
    SUCCESS,
    TOO_MANY_FAILURES,
    UNRELEASED,
)
from . import groups, quarantine, windows
from .cluster import Cluster
from .entities import Attempt, Batch, Booking, Group, Instance, Job, Line

FIRST_BACKOFF_MS = 1_000
LONGEST_BACKOFF_MS = 300_000

_decode_feeds = msgspec.json.Decoder(list[int]).decode


def start(cluster: Cluster, line: Line, instance: Instance) -> Attempt:
    """Place the first job of a line."""
    return _begin(cluster, _take_first(cluster, line, RUNNING), line, instance)


def book(cluster: Cluster, line: Line, instance: Instance) -> None:
    """Have the first job of a line wait for an instance of its own."""
    line.account.pool.book(Booking(_take_first(cluster, line, CREATING), line, instance))


def start_booked(cluster: Cluster, booking: Booking) -> None:
    booking.line.account.pool.unbook(booking)
    _move(cluster, booking.line, booking.job, RUNNING)
    _begin(cluster, *booking)


def requeue_booked(cluster: Cluster, booking: Booking) -> None:
    booking.line.account.pool.unbook(booking)
    make_ready(cluster, booking.line, booking.job)


def _take_first(cluster: Cluster, line: Line, state: int) -> Job:
    demand = line.account.pool.demand
    demand.head_leaves(line)
    job = line.window.popleft()
    _move(cluster, line, job, state)
    if not line.counts[READY]:
        demand.withdraw(line)
    elif len(line.batch.lines) > 1:  # Only a line of the same batch can overtake this one.
        demand.file(line)
    return job


def _begin(cluster: Cluster, job: Job, line: Line, instance: Instance) -> Attempt:
    job.attempts += 1
    attempt = Attempt(job, line, instance, cluster.now)
    line.account.pool.occupy(attempt)
    cluster.changes.started.append(attempt)
    return attempt


def end_attempt(cluster: Cluster, attempt: Attempt, result: Result) -> None:
    job, line = attempt.job, attempt.line
    line.account.pool.vacate(attempt)
    ended_at = cluster.now
    # A result can be late, and a worker's clock wrong; the duration that it measured holds.
    if result.duration_ms is not None and attempt.started_at + result.duration_ms < ended_at:
        ended_at = attempt.started_at + result.duration_ms
    line.busy_ms += ended_at - attempt.started_at
    if line.account.pool.has_rates:
        hours = (ended_at - attempt.started_at) / HOUR_MS
        attempt.cost = hours * line.account.pool.settings.rates.for_an_hour(*attempt.held)
        line.cost += attempt.cost
    cluster.changes.ended.append((attempt, result, ended_at))

    reason = result.reason
    if reason == "cancelled" and not cancel_cause(line, job):
        result.reason = "preempted"  # The only other cause of an order to stop.
    if reason == "exited":
        attempt.instance.errors = attempt.instance.suspensions = 0
        if result.exit_code == 0:
            _finish(cluster, line, job, SUCCESS)
        elif job.retries < line.traits.retries and line.traits.max_attempts > 1:
            _retry(cluster, line, job)
        else:
            _finish(cluster, line, job, FAILED)
    elif reason in ("error", "timeout"):
        _finish(cluster, line, job, ERROR)
        if reason == "error":
            quarantine.note_error(cluster, attempt.instance, line)
    elif cause := cancel_cause(line, job):
        _finish(cluster, line, job, CANCELLED, cause)
    else:
        job.losses += reason == "lost"
        if job.losses < line.traits.max_attempts and line.traits.max_attempts > 1:
            make_ready(cluster, line, job)
        else:
            _finish(cluster, line, job, ERROR, OUT_OF_ATTEMPTS)


def _retry(cluster: Cluster, line: Line, job: Job) -> None:
    if cause := cancel_cause(line, job):
        _finish(cluster, line, job, CANCELLED, cause)
        return
    due = cluster.now + min(FIRST_BACKOFF_MS << job.retries, LONGEST_BACKOFF_MS)
    job.retries += 1
    _move(cluster, line, job, BACKOFF)
    cluster.changes.backoffs.append((job.key, due))
    cluster.next_backoff_due = min(due, cluster.next_backoff_due or due)


def end_backoff(cluster: Cluster, job: Job) -> None:
    if job.state == BACKOFF:
        make_ready(cluster, cluster.lines[job.line], job)


def make_ready(cluster: Cluster, line: Line, job: Job) -> None:
    if line.doomed:
        _finish(cluster, line, job, CANCELLED, line.doomed)
        return
    _move(cluster, line, job, READY)
    windows.admit(line, job)
    if line.queue is None or (line.window and line.window[0] is job):
        line.account.pool.demand.file(line)


def cancel_cause(line: Line, job: Job) -> int:
    """Why a job that has not ended yet is cancelled, or 0 if it is not."""
    return job.cause or line.doomed


def cancel_job(cluster: Cluster, job: Job, cause: int) -> None:
    """Cancel a job as read from the store. A running one ends when its processes have."""
    if job.state >= SUCCESS:
        return
    line = cluster.lines[job.line]
    if attempt := line.batch.running.get(job.key):
        attempt.job.cause = cause
        cluster.changes.jobs[job.key] = attempt.job
        cluster.attempts_to_stop.add(line.batch.user.name, attempt)
        return
    if booking := line.batch.creating.get(job.key):
        line.account.pool.unbook(booking)
    was_demand = job.state == READY and not line.doomed
    _finish(cluster, line, job, CANCELLED, cause)
    if was_demand:
        demand = line.account.pool.demand
        if line.window and line.window[0].key == job.key:
            demand.head_leaves(line)
        windows.remove(line, job)
        (demand.file if line.counts[READY] else demand.withdraw)(line)


def cancel_batch(cluster: Cluster, batch: Batch, cause: int, force: bool) -> None:
    record = batch.record
    record.cancel_cause = record.cancel_cause or cause
    cluster.changes.batches[record.id] = batch
    cancel_lines(cluster, batch, batch.lines, cause, force)


def cancel_group(cluster: Cluster, batch: Batch, path: str, cause: int, force: bool) -> None:
    if group := batch.groups.get(path):
        group.cancelled = True
        cluster.changes.groups[group.key] = group
    lines = [line for line in batch.lines if in_group(line.group, path)]
    cancel_lines(cluster, batch, lines, cause, force)


def cancel_lines(
    cluster: Cluster, batch: Batch, lines: list[Line], cause: int, force: bool
) -> None:
    """Drop them from the demand at once, and leave their rows to the sweep."""
    for line in lines:
        if line.doomed or (line.traits.always_run and not force):
            continue
        line.doomed = cluster.changes.doomed_lines[line.key] = cause
        if line.queue:
            line.account.pool.demand.head_leaves(line)
        line.window.clear()
        line.account.pool.demand.withdraw(line)
        cluster.doomed_lines.add(batch.user.name, line)
    for attempt in batch.running.values():
        if attempt.line.doomed:
            cluster.attempts_to_stop.add(batch.user.name, attempt)


def notify_barriers(cluster: Cluster, key: int, feeds: bytes, failed: bool) -> None:
    """Count the job or barrier `key` as ended at the barriers that it feeds."""
    base, arrivals = key - key % STRIDE, cluster.arrivals
    for number in _decode_feeds(feeds):
        arrivals[base + number] = arrivals.get(base + number, 0) + 1
        if failed:
            cluster.failed_arrivals.add(base + number)


def _finish(cluster: Cluster, line: Line, job: Job, state: int, cause: int = 0) -> None:
    # A job cancelled while Pending tells its children only when its own barrier opens,
    # so that a clean-up job never overtakes work that still runs.
    if job.state == PENDING:
        cause += UNRELEASED
    elif job.feeds:
        notify_barriers(cluster, job.key, job.feeds, state != SUCCESS)
    job.cause = cause
    _move(cluster, line, job, state)
    batch = line.batch
    batch.unfinished -= 1
    batch.user.unfinished -= 1
    if not batch.unfinished:
        cluster.maybe_complete[batch.record.id] = batch
    for group in groups.along(batch, line.group) if batch.groups else ():
        _count_in_group(cluster, batch, group, failed=state in (FAILED, ERROR))
    if state in (FAILED, ERROR):
        batch.failures += 1
        if batch.failures == batch.record.cancel_after_n_failures:
            cancel_batch(cluster, batch, TOO_MANY_FAILURES, force=False)


def _count_in_group(cluster: Cluster, batch: Batch, group: Group, failed: bool) -> None:
    group.unfinished -= 1
    group.failures += failed
    if not group.unfinished:
        group.finished_at = cluster.now
        cluster.changes.groups[group.key] = cluster.changes.ended_groups[group.key] = group
    if failed and group.failures == group.cancel_after_n_failures:
        cancel_group(cluster, batch, group.path, TOO_MANY_FAILURES, force=False)


def _move(cluster: Cluster, line: Line, job: Job, state: int) -> None:
    counts, pool_counts, changes = line.counts, line.account.pool.counts, cluster.changes
    counts[job.state] -= 1
    pool_counts[job.state] -= 1
    counts[state] += 1
    pool_counts[state] += 1
    job.state = state
    changes.jobs[job.key] = job
    changes.lines[line.key] = line
