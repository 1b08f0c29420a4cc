"""Moves one job from state to state. The table in model/states.py says which moves there are."""

from collections import deque
from itertools import islice

import msgspec
from msgspec.structs import replace

from ...model import HOUR_MS, STRIDE, Backoff, states
from ...model.details import Details, Expected
from ...model.messages import SMALL_PEAK, Result
from ...model.quantities import MAX_SIZE
from ...model.records import Group, Job, memory_class
from ..state import Attempt, Batch, Booking, Cluster, Gang, Lease, Line, gate, run_times
from ..state.entities import Awaited, Size
from . import gangs, memory, moves
from .cancel import cancel_batch, cancel_group

RETRY_MS = Backoff(1_000, 300_000)
RETRIES_REMEMBERED = 10_000
MOST_MOVES = 3
RUNNING_IN_VIEW = 256

_decode_feeds = msgspec.json.Decoder(list[int]).decode


def start(cluster: Cluster, attempt: Attempt) -> None:
    job, line = attempt.job, attempt.line
    pool, attempt.ready_since = cluster.pools[line.pool], line.ready_since
    if job.state == states.READY:
        _leave_ready(cluster, line, job, states.RUNNING)
    else:
        pool.unbook(line.batch.creating[job.key])
        _move(cluster, line, job, states.RUNNING)
    job.attempts += 1
    if job.attempts > 1 or not line.expected:
        attempt.expected = memory.expected_of(line, job)
        line.expected = attempt.expected if job.attempts == 1 else None
    else:
        attempt.expected = line.expected
    pool.occupy(attempt)
    cluster.changes.started.append(attempt)
    cluster.changes.bulk += line.traits.bulk
    if line.traits.nodes > 1:
        pool.supply.gangs_given_up = 0
    if line.batch.awaited:
        _tell_other_batches(cluster, line.batch, job, "job start")


def _tell_other_batches(cluster: Cluster, batch: Batch, job: Job, event: Awaited) -> None:
    if event in batch.awaited:
        cluster.scan_edges(batch, "parent", job.key)
    if "batch start" in batch.awaited and len(batch.running) == batch.unfinished:
        batch.awaited -= {"batch start"}
        cluster.scan_edges(batch, "parent", batch.key)


def book(cluster: Cluster, booking: Booking) -> None:
    """Have a Ready job wait for an instance of its own."""
    _leave_ready(cluster, booking.line, booking.job, states.CREATING)
    cluster.pools[booking.line.pool].book(booking)


def requeue_booked(cluster: Cluster, booking: Booking) -> None:
    cluster.pools[booking.line.pool].unbook(booking)
    make_ready(cluster, booking.line, booking.job)


def _leave_ready(cluster: Cluster, line: Line, job: Job, state: int) -> None:
    moves.leave_window(cluster, line, job)
    _move(cluster, line, job, state)
    _refile_after_leaving(cluster, line)


def _refile_after_leaving(cluster: Cluster, line: Line) -> None:
    if not line.counts[states.READY]:
        cluster.refile(line)
    # Only a line of the same batch can overtake this one.
    elif len(line.batch.lines) > 1 and not gate.of_line(line):
        cluster.pools[line.pool].ready.reorder(line)


def lease(cluster: Cluster, to: Lease, count: int) -> None:
    """Lease the first jobs of a line's window, as `_leave_ready` would one by one."""
    line, changes = to.line, cluster.changes
    cluster.pools[line.pool].ready.head_leaves(line)
    added = changes.leases.setdefault(to, [])
    for _ in range(count):
        added.append(job := line.window.popleft())
        job.state, to.jobs[job.key] = states.LEASED, job
    line.last_leased = max(line.last_leased, job.key)
    cluster.recount(line, states.READY, states.LEASED, count)
    changes.n_leased += count
    changes.bulk += count * line.traits.bulk
    _refile_after_leaving(cluster, line)


def follow(cluster: Cluster, ended: Attempt, result: Result, job: Job, since: int) -> Attempt:
    """End an attempt, and start a leased job in its room. So nothing is given back or taken, and
    no share, cap or instance needs to be looked at."""
    line, instance = ended.line, ended.instance
    attempt = Attempt(job, line, instance, ended.resources, since)
    _move(cluster, line, job, states.RUNNING)
    job.attempts += 1
    cluster.pools[line.pool].replace(ended, attempt)
    cluster.changes.followed.append(attempt)
    if line.batch.awaited:
        _tell_other_batches(cluster, line.batch, job, "job start")
    _settle(cluster, ended, result)
    return attempt


def follow_successes(cluster: Cluster, lease: Lease, results: deque[Result], sent_at: int) -> int:
    """Do as `follow` would with the first results, while they are successes for which no job waits,
    but count them only once. Gives how many it took."""
    line, instance, changes, now = lease.line, lease.instance, cluster.changes, cluster.now
    attempts, running, before = instance.attempts, line.batch.running, len(results)
    unremarkable = max(SMALL_PEAK, line.booked) if line.appetite else MAX_SIZE
    while results:
        result = results[0]
        ended, job = attempts.get(result.job), lease.jobs.get(result.follower or 0)
        if not (ended and job and result.exit_code == 0 and result.reason == "exited"):
            break
        done, began, took = ended.job, ended.started_at, result.duration_ms
        if done.feeds or done.cause or job.cause or done.attempts != result.attempt:
            break
        if ended.line is not line or took is None or (result.peak_memory or 0) > unremarkable:
            break
        del results[0], lease.jobs[job.key], attempts[done.key], running[done.key]
        done.state, job.state = states.SUCCESS, states.RUNNING
        job.attempts += 1
        changes.jobs[done.key] = done
        changes.jobs[job.key] = job
        since = now - sent_at + result.followed_at
        since = began if since < began else since if since < now else now
        attempt = Attempt(job, line, instance, ended.resources, since)
        attempts[job.key] = running[job.key] = attempt
        attempt.allotment = ended.allotment
        changes.followed.append(attempt)
        ended_at = began + took if began + took < now else now
        line.busy_ms += ended_at - began
        changes.ended.append((ended, result, ended_at))
    if count := before - len(results):
        cluster.recount(line, states.LEASED, states.SUCCESS, count)
        line.batch.unfinished -= count
        line.batch.user.unfinished -= count
        changes.lines[line.key] = line
    return count


def return_leased(cluster: Cluster, line: Line, job: Job) -> None:
    if job.cause:
        _finish(cluster, line, job, states.CANCELLED, job.cause)
    else:
        make_ready(cluster, line, job)


def lose_leased(cluster: Cluster, lease: Lease, job: Job, result: Result) -> None:
    """A lost leased job may have begun, so it has had an attempt, which is charged nothing."""
    line = lease.line
    _move(cluster, line, job, states.RUNNING)
    job.attempts += 1
    if line.batch.awaited:
        _tell_other_batches(cluster, line.batch, job, "job start")
    attempt = Attempt(job, line, lease.instance, line.floor.resources, cluster.now)
    _conclude(cluster, attempt, result, cluster.now)


def end_attempt(cluster: Cluster, attempt: Attempt, result: Result) -> None:
    """End an attempt, or one member of a gang. The job moves on once nothing of it runs."""
    cluster.pools[attempt.line.pool].vacate(attempt)
    _settle(cluster, attempt, result)


def _settle(cluster: Cluster, attempt: Attempt, result: Result) -> None:
    line = attempt.line
    pool = cluster.pools[line.pool]
    ended_at = cluster.now
    # A result can be late, and a worker's clock wrong; the duration that it measured holds.
    if result.duration_ms is not None and attempt.started_at + result.duration_ms < ended_at:
        ended_at = attempt.started_at + result.duration_ms
    if pool.has_rates or attempt.instance.origin:
        hours = (ended_at - attempt.started_at) / HOUR_MS
        attempt.cost = hours * pool.hourly_cost(attempt)
        line.cost += attempt.cost
    if (gang := attempt.gang) is None:
        _conclude(cluster, attempt, result, ended_at)
    elif whole := gangs.end_member(cluster, attempt, result, ended_at):
        _conclude(cluster, gang, whole, gang.ended_at)


def _conclude(cluster: Cluster, attempt: Attempt, result: Result, ended_at: int) -> None:
    job, line = attempt.job, attempt.line
    line.busy_ms += (took := ended_at - attempt.started_at)
    if took > line.longest_ms:
        line.longest_ms = took
    cluster.changes.ended.append((attempt, result, ended_at))
    if result.details:  # It was no short job, so what is expected of the next may have changed.
        result.details = (attempt.expected or Expected()).added_to(result.details)
        line.expected = None
    if (appetite := line.appetite) and (
        appetite.booking or result.exit_code or (result.peak_memory or 0) > SMALL_PEAK
    ):
        memory.learn(cluster, line, appetite, result)
    reason, cancel_cause = result.reason, job.cause or line.cancel_cause
    if job.cause in (states.REQUEUED, states.REQUEUED_HELD):
        result.reason = "lost" if reason == "lost" else "requeued"
        _queue_again(cluster, job, held=job.cause == states.REQUEUED_HELD)
        return
    if reason == "cancelled" and not cancel_cause:
        result.reason = "preempted"  # The only other cause of an order to stop.
    if reason == "exited" and result.exit_code == 0:
        _finish(cluster, line, job, states.SUCCESS)
    elif not (result.has_begun or cancel_cause) and _may_go_elsewhere(cluster, attempt, result):
        _queue_elsewhere(cluster, attempt, result)
    elif not cancel_cause and (size := _larger_size(cluster, attempt, result)):
        _queue_with(cluster, job, size)
    elif reason in ("error", "timeout"):
        _finish(cluster, line, job, states.ERROR)
    elif reason == "exited" and (
        job.retries >= line.traits.retries or line.traits.max_attempts == 1
    ):
        _finish(cluster, line, job, states.FAILED)
    elif cancel_cause:
        _finish(cluster, line, job, states.CANCELLED, cancel_cause)
    elif reason == "exited":
        _choose_for_retry(cluster, attempt)
        _back_off(cluster, cluster.lines[job.line], job)
    else:
        job.losses += reason == "lost"
        if job.losses < line.traits.max_attempts and line.traits.max_attempts > 1:
            make_ready(cluster, line, job)
        else:
            _finish(cluster, line, job, states.ERROR, states.OUT_OF_ATTEMPTS)
    if not (line.counts[states.RUNNING] or line.counts[states.READY]) and run_times.learn(line):
        cluster.changes.run_times[line.batch.user.name] = line.batch.user


def _culprit(attempt: Attempt) -> str:
    return attempt.culprit if isinstance(attempt, Gang) else attempt.instance.name


def _runs_elsewhere(attempt: Attempt) -> bool:
    """Whether the batch runs a job on another instance, whose room will come free."""
    running = islice(attempt.line.batch.running.values(), RUNNING_IN_VIEW)
    return any(other.instance is not attempt.instance for other in running)


def _choose_for_retry(cluster: Cluster, attempt: Attempt) -> None:
    """A machine that fails fast is the one with room, so the last retry may have to wait."""
    job, failed_on, instance = attempt.job, attempt.line.batch.failed_on, _culprit(attempt)
    is_again = failed_on.pop(job.key, None) == instance
    if job.retries + 1 == attempt.line.traits.retries and (is_again or _runs_elsewhere(attempt)):
        moves.keep_off(cluster, job, instance)
    else:
        if len(failed_on) >= RETRIES_REMEMBERED:
            del failed_on[next(iter(failed_on))]
        failed_on[job.key] = instance


def _may_go_elsewhere(cluster: Cluster, attempt: Attempt, result: Result) -> bool:
    """An attempt that never began has done nothing. If its worker does not take the blame and a
    second instance cannot start it either, the fault is the job's."""
    job, line = attempt.job, attempt.line
    if result.reason not in ("error", "exited"):
        return result.reason == "interrupted"
    wanted = line.requirements(job.memory, job.timeout)
    anywhere = replace(wanted, constraints=replace(wanted.constraints, suspected=frozenset()))
    # A second instance that is under suspicion itself settles nothing.
    is_in_doubt = line.batch.cohort in attempt.instance.avoiders and job.attempts <= MOST_MOVES
    if line.traits.tried_on and not is_in_doubt:
        return False
    elsewhere = anywhere.but_not_on(_culprit(attempt))
    if result.reason == "exited" and not _runs_elsewhere(attempt):
        # A program that is not found has most likely been mistyped, and its owner waits to hear.
        return bool(cluster.pools[line.pool].fleet.best_fit(elsewhere)[0])
    return cluster.has_others(line.pool, elsewhere)


def _queue_elsewhere(cluster: Cluster, attempt: Attempt, result: Result) -> None:
    job = attempt.job
    if result.reason != "interrupted":
        moves.keep_off(cluster, job, _culprit(attempt))
    make_ready(cluster, cluster.lines[job.line], job)
    cluster.constrain(cluster.lines[job.line])


def requeue(cluster: Cluster, job: Job, held: bool) -> None:
    """A running job is stopped first, and is then queued however it ended."""
    if job.state == states.RUNNING:
        cancel_job(cluster, job, states.REQUEUED_HELD if held else states.REQUEUED)
        return
    line = cluster.latest(cluster.lines[job.line])
    if line.key != job.line:
        moves.transfer(cluster, job, line)
    batch, has_failed = line.batch, job.state in states.FAILURES
    # A pool's counts of ended jobs never fall, so this makes up for `_move`.
    cluster.pools[line.pool].counts[job.state] += 1
    batch.unfinished += 1
    batch.user.unfinished += 1
    batch.failures -= has_failed
    for group in batch.groups_around(line):
        group.unfinished, group.finished_at = group.unfinished + 1, None
        group.failures -= has_failed
        cluster.changes.groups[group.key] = group
    _queue_again(cluster, job, held)


def _queue_again(cluster: Cluster, job: Job, held: bool) -> None:
    job.cause = job.losses = 0
    make_ready(cluster, cluster.lines[job.line], job)
    if held and job.state == states.READY:
        moves.move_job(cluster, job, moves.terms_of(cluster, job)._replace(held=True))


def _larger_size(cluster: Cluster, attempt: Attempt, result: Result) -> Size | None:
    """The next size to try, if the job ran out of memory or time and listed a larger value, or
    stated no memory."""
    job, line = attempt.job, attempt.line
    had, has = line.traits, cluster.latest(line).traits
    size, timeout = moves.size_under(has, line, (job.memory, job.timeout))
    if memory.was_stopped(line, result) and (more := memory.more_for(attempt, result)):
        return size if has.memory_class else more, timeout
    if had.timeouts[1:] and result.reason == "timeout":
        return next(((size, more) for more in has.timeouts if more > (job.timeout or 0)), None)
    if had.memories[1:] and Details.decode(result.details).out_of_memory:
        return next(((more, timeout) for more in has.memories if more > job.memory), None)
    return None


def _queue_with(cluster: Cluster, job: Job, size: Size) -> None:
    terms = moves.terms_of(cluster, job)
    if terms.traits.memory_class:
        terms = terms._replace(traits=replace(terms.traits, memory_class=memory_class(size[0])))
    moves.move_job(cluster, job, terms, size)
    make_ready(cluster, cluster.lines[job.line], job)


def _back_off(cluster: Cluster, line: Line, job: Job) -> None:
    due = cluster.now + int(RETRY_MS.delay(job.retries))
    job.retries += 1
    _move(cluster, line, job, states.BACKOFF)
    cluster.changes.backoffs.append((job.key, due))
    cluster.next_backoff_due = min(due, cluster.next_backoff_due or due)


def end_backoff(cluster: Cluster, job: Job) -> None:
    if job.state == states.BACKOFF:
        make_ready(cluster, cluster.lines[job.line], job)


def make_ready(cluster: Cluster, line: Line, job: Job) -> None:
    if line.successor and not line.cancel_cause:
        line = cluster.latest(line)
        moves.transfer(cluster, job, line)
    if line.cancel_cause:
        _finish(cluster, line, job, states.CANCELLED, line.cancel_cause)
        return
    _move(cluster, line, job, states.READY)
    moves.enter_window(cluster, line, job, cluster.now)


def cancel_job(cluster: Cluster, job: Job, cause: int) -> None:
    """Cancel a job as read from the store. A running one ends when its processes have, and a
    leased one when its worker says what became of it."""
    if job.state in states.FINISHED:
        return
    line = cluster.lines[job.line]
    if attempt := line.batch.running.get(job.key):
        attempt.job.cause = cause
        cluster.changes.jobs[job.key] = attempt.job
        cluster.attempts_to_stop.add(line.batch.user.name, attempt)
        return
    if job.state == states.LEASED:
        job.cause = cause
        cluster.changes.jobs[job.key] = job
        return
    if booking := line.batch.creating.get(job.key):
        cluster.pools[line.pool].unbook(booking)
    _finish(cluster, line, job, states.CANCELLED, cause)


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
    if job.state == states.PENDING:
        cause += states.UNRELEASED
        if line.batch.edges:  # It need not wait for other batches any more.
            cluster.scan_edges(line.batch, "waiter", job.key)
    elif job.feeds:
        notify_barriers(cluster, job.key, job.feeds, state != states.SUCCESS)
    job.cause = cause
    if job.state == states.READY and not line.cancel_cause:
        _leave_ready(cluster, line, job, state)
    else:
        _move(cluster, line, job, state)
    batch, failed = line.batch, state in states.FAILURES
    batch.unfinished -= 1
    batch.user.unfinished -= 1
    if not batch.unfinished:
        cluster.maybe_complete[batch.record.id] = batch
    if batch.awaited:
        _tell_other_batches(cluster, batch, job, "job end")
    if batch.groups:
        for group in batch.groups_around(line):
            _count_in_group(cluster, batch, group, failed)
    if failed:
        batch.failures += 1
        if batch.failures == batch.record.cancel_after_n_failures:
            cancel_batch(cluster, batch, states.TOO_MANY_FAILURES, force=False)


def _count_in_group(cluster: Cluster, batch: Batch, group: Group, failed: bool) -> None:
    group.unfinished -= 1
    group.failures += failed
    if not group.unfinished:
        group.finished_at = cluster.now
        cluster.changes.groups[group.key] = cluster.changes.ended_groups[group.key] = group
    if failed and group.failures == group.cancel_after_n_failures:
        cancel_group(cluster, batch, group.path, states.TOO_MANY_FAILURES, force=False)


def _move(cluster: Cluster, line: Line, job: Job, state: int) -> None:
    assert state in states.STATES[job.state].may_become, (job, state)
    counts, pool_counts, changes = line.counts, cluster.pools[line.pool].counts, cluster.changes
    counts[job.state] -= 1
    pool_counts[job.state] -= 1
    counts[state] += 1
    pool_counts[state] += 1
    for cap in line.running_caps:
        if placed := (state in states.PLACED) - (job.state in states.PLACED):
            cap.count(line.floor.total, placed, cluster.now)
    job.state = state
    changes.jobs[job.key] = job
    changes.lines[line.key] = line
