"""One scheduling pass: lowest share first, on the best fit. docs/fair-share.md has the policy."""

from collections.abc import Iterator
from itertools import islice

from ...model.policy import FOR_GOOD
from ...model.states import READY
from .. import reserving
from ..instances import suspicion
from ..jobs import memory, transitions
from ..state import Attempt, Cluster, Pool, gate, prefetch
from ..state.prefetch import BULK_PER_TURN, Lookahead, Reads
from ..state.ready import Queue
from . import leasing, owners, preemption, search, starvation
from .backfill import Backfill
from .search import Step

# The most jobs that a turn starts, and results that it takes in.
SHORT_TURN, LONG_TURN = 1_000, 4_000
LINES_GUESSED = 16


def next_turn_size(last: int, has_requests: bool) -> int:
    """A long turn costs less for each job, but whoever has asked for something waits for it."""
    return SHORT_TURN if has_requests else min(2 * last, LONG_TURN)


def schedule(cluster: Cluster, most_starts: int = SHORT_TURN) -> Iterator[Reads]:
    """Start all that can start. Where the next job is not in memory, this yields what to read."""
    cluster.more_to_place, cluster.next_pass_due = False, None
    if cluster.wary or cluster.set_aside or cluster.changes.to_judge:
        suspicion.review(cluster)
    for pool in cluster.pools.values():
        if pool.calendar.reservations or pool.calendar.next_change < FOR_GOOD:
            reserving.review(cluster, pool)
    if cluster.appetites.large:
        memory.review(cluster)
    if cluster.not_before:
        cluster.wake_by(cluster.not_before[0][0])
    if cluster.changes.recall_ends:
        cluster.wake_by(cluster.changes.recall_ends)
    yield from _place(cluster, most_starts)
    for pool in cluster.pools.values():
        starvation.charge(pool)


def _place(cluster: Cluster, most_starts: int) -> Iterator[Reads]:
    shared = (pool for pool in cluster.pools.values() if not pool.settings.private)
    # During maintenance no job fits, but the pass still keeps the order and earmarks current.
    open_pools = (pool for pool in shared if gate.of_pool(cluster, pool) in (None, "maintenance"))
    pools = [pool for pool in open_pools if pool.shares.accounts]
    for pool in pools:
        if pool.fleet.earmarked or pool.calendar.reservations:
            _guess_again(cluster, pool)
        backfill = Backfill(cluster, pool)
        cluster.changes.bulk = cluster.changes.n_leased = 0
        most = most_starts // len(pools) + 1
        for step in _decide(cluster, pool, backfill, most):
            if isinstance(step, Attempt):
                transitions.start(cluster, step)
                if cluster.wary or cluster.set_aside:
                    suspicion.note_start(cluster, step)
                if pool.fleet.earmarked:
                    backfill.note_start(step)
                if (appetite := step.line.appetite) and (step.job.memory or not appetite.runs):
                    memory.start_carefully(pool, step)
                if step.instance.clock and step.line.counts[READY]:
                    yield from leasing.send_behind(cluster, pool, step)
            else:
                yield step
        yield from leasing.renew(cluster, pool, most)
        if pool.preemptible and not cluster.more_to_place:
            for reservation in pool.calendar.active:
                owners.send_guests_away(cluster, pool, reservation)
            yield from preemption.rebalance(cluster, pool)


def _decide(cluster: Cluster, pool: Pool, backfill: Backfill, most_starts: int) -> Iterator[Step]:
    """Yields each attempt that is to start, and goes on once it has."""
    ready, lookahead, started = pool.ready, Lookahead(), cluster.changes.started
    changes, enough = cluster.changes, len(started) + most_starts
    _refresh_order(pool)
    yield from backfill.start_or_renew_earmarked()
    for reservation in pool.calendar.active:
        if reservation.is_clearing:
            owners.note_departures(pool, reservation)
        for step in owners.serve(pool, reservation):
            yield step
            if len(started) + changes.n_leased >= enough or changes.bulk >= BULK_PER_TURN:
                cluster.more_to_place = True
                return
    if pool.overdue:
        yield from starvation.serve_overdue(pool, backfill)
    search.unblock(pool)
    while (
        (queue := ready.next_runnable())
        and len(started) + changes.n_leased < enough
        and changes.bulk < BULK_PER_TURN
    ):
        line = queue.first
        if principal := line.cap_against(queue.floor.total):
            ready.hold_for_cap(queue, principal)
            if principal is pool.limits:
                search.claim_pooled(pool, queue)
        elif queue.job_class in ready.blocked_classes:
            ready.set_status(queue, "blocked")
        elif ready.blocked.top and (overtaken := backfill.overtaken_by(line)):
            yield from backfill.earmark_for(overtaken)
        elif line.window and (attempt := search.place(pool, line, line.window[0])):
            yield attempt
        elif not search.find_room(pool, queue.job_class.floor):
            search.block_what_fits_nowhere(pool)
        else:
            yield from _look_behind_head(pool, queue, backfill, lookahead)
    if queue is None:
        yield from backfill.earmark_for_next()
    cluster.more_to_place |= queue is not None or lookahead.cut_short
    ready.resume_skipped()
    backfill.reclaim_borrowed()


def _guess_again(cluster: Cluster, pool: Pool) -> None:
    """Renew the guesses of the first lines of accounts whose jobs have just ended. Only earmarks
    and reservations need them."""
    for account in pool.to_rerank:
        backlog = pool.ready.backlogs[account]
        queues = (q for q in (*backlog.runnable, *backlog.blocked) if q.first.floor.guess)
        lines = (line for queue in queues for line in islice(queue.lines.in_order(), LINES_GUESSED))
        for line in list(islice(lines, 4 * LINES_GUESSED)):
            cluster.guess_again(line)


def _refresh_order(pool: Pool) -> None:
    ready = pool.ready
    ready.lift_caps()
    if ready.ranked:
        ready.review_ranks()
    if pool.limits.claimed:  # Decided afresh, by the order of this pass.
        pool.limits.claimed.clear()
        ready.lift_cap(pool.limits)
    if pool.fleet.reshaped:
        pool.fleet.reshaped, pool.next_review = False, 0
        if ready.ranked:
            ready.recount_ranks(pool.attempts())
        for job_class in ready.classes.values():
            ready.unblock(job_class)
    if pool.now >= pool.next_review:  # History fades and jobs age, even if nothing happens.
        pool.next_review = pool.now + pool.review_period
        waiting = dict.fromkeys((*ready.runnable.members(), *ready.blocked.members()))
        for account in waiting:
            pool.shares.decay(account)
        pool.to_rerank |= waiting
        starvation.review(pool, waiting)
    ready.rerank({node: None for account in pool.to_rerank for node in account.path})
    pool.to_rerank.clear()


def _look_behind_head(
    pool: Pool, queue: Queue, backfill: Backfill, lookahead: Lookahead
) -> Iterator[Step]:
    """The queue's first job is unread or cannot start, but a smaller one of its class could."""
    found = yield from search.first_that_fits(pool, queue, lookahead)
    if found is None:
        pool.ready.skip(queue)
    elif found.job is None:
        yield from prefetch.fill_windows(pool.ready, found.line)
    elif backfill.may_earmark_for(queue.account):  # It would overtake the first.
        yield from backfill.earmark_for(queue.account)
    elif attempt := search.place(pool, found.line, found.job):
        yield attempt
