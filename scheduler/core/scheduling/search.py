"""How a pass looks for room, and for the job to put there."""

from collections.abc import Generator, Iterator, Sequence
from functools import reduce
from heapq import merge
from itertools import chain, islice, repeat
from operator import attrgetter
from typing import NamedTuple

from ...model.records import Job
from ...model.states import READY
from ..jobs.gangs import attempt_on
from ..shares import Account
from ..state import Attempt, Instance, Line, Pool, Requirements, pruned
from ..state.prefetch import Lookahead, Reads
from ..state.ready import Queue, rank
from ..state.requirements import Fits

# How far down an account's jobs an earmark or a preemption looks.
JOBS_IN_VIEW = 256
SUSPECTS_IN_VIEW = 16

Step = Attempt | Reads
"""What the parts of a pass yield: an attempt to start, or jobs to read."""


class Candidate(NamedTuple):
    """Without a `job`, it stands for the next that its line has not read."""

    rank: tuple[int, int]
    line: Line
    job: Job | None
    wanted: Requirements

    @classmethod
    def of(cls, line: Line, job: Job | None) -> "Candidate":
        priority, _ = rank(line)
        if job is None:
            return cls((priority, line.cursor + 1), line, None, line.floor)
        return cls((priority, job.key), line, job, line.requirements(job.memory, job.timeout))


def find_room(pool: Pool, wanted: Requirements) -> Sequence[Instance]:
    """The best fit, for a job whose turn it is. The search itself changes nothing, but here the
    pass notes its result: an earmark that kept the job out has cost something, and binds."""
    instances, kept_out_by = pool.fleet.best_fit(wanted)
    for earmark in kept_out_by:
        earmark.is_binding = True
    return instances


def place(pool: Pool, line: Line, job: Job) -> Attempt | None:
    wanted = line.requirements(job.memory, job.timeout)
    if (line.account.capped or line.running_caps) and line.cap_against(wanted.total):
        return None
    instances = find_room(pool, wanted)
    if instances and (job.attempts or line.batch.record.retry_of):
        instances = _elsewhere(pool, line, job, wanted) or instances
    return attempt_on(instances, job, line, wanted, pool.now) if instances else None


def _elsewhere(pool: Pool, line: Line, job: Job, wanted: Requirements) -> Sequence[Instance]:
    """A retry prefers an instance on which neither it nor the batch that it mends has failed."""
    batch = line.batch
    if last := batch.failed_on.get(job.key):
        return pool.fleet.best_fit(wanted.but_not_on(last))[0]
    suspects = batch.cohort.suspicions.items() if batch.record.retry_of else ()
    names = [
        instance.name for instance, found in islice(suspects, SUSPECTS_IN_VIEW) if found.failures
    ]
    return pool.fleet.best_fit(wanted.but_not_on(*names))[0] if names else ()


def claim_pooled(pool: Pool, queue: Queue) -> None:
    """Keep what is free of a pool-wide resource for this queue. Otherwise jobs that need one
    licence each would starve a job that needs several."""
    limits, wanted = pool.limits, queue.floor.total
    is_possible = all(wanted[name] <= most for name, most in limits.caps.items())
    name = limits.exceeds(wanted)
    is_partly_free = name and limits.held[name] < limits.caps[name]
    if name and is_partly_free and is_possible and pool.fleet.could_run(queue.floor):
        limits.claimed.setdefault(name, queue.account.user.name)


def block_what_fits_nowhere(pool: Pool) -> None:
    for job_class in list(pool.ready.open_classes):
        if not find_room(pool, floor := job_class.floor):
            pool.ready.block(job_class, pool.fleet.could_run(floor))


def unblock(pool: Pool) -> None:
    """Open the classes for which room has come free."""
    if pool.fleet.grown:
        pool.fleet.grown = False
        pool.ready.resume_skipped()
        for job_class in list(pool.ready.blocked_classes):
            if find_room(pool, job_class.floor):
                pool.ready.unblock(job_class)


def first_that_fits(
    pool: Pool, queue: Queue, lookahead: Lookahead
) -> Generator[Reads, None, Candidate | None]:
    """The account's first job that can start, unless this queue has none."""
    # The queues of one QOS have the same caps, apart from their `max_running`.
    tests: dict[str, Fits] = {}

    def first_in(queue: Queue) -> Generator[Reads, None, Candidate | None]:
        if (first := queue.first).is_at_max_running:
            return None
        test = pruned(lambda w: not first.cap_against(w.total) and find_room(pool, w))
        if not (fits := tests.setdefault(first.traits.qos, test))(queue.floor):
            return None
        for line in (line for line in queue.lines.in_order() if fits(line.floor)):
            if not line.window:
                return Candidate.of(line, None)
            if job := (yield from lookahead.first(line, fits)):
                return Candidate.of(line, job)
        queue.floor = reduce(Requirements.floor_with, [line.floor for line in queue.lines])
        return None

    best = yield from first_in(queue)
    for other in queue.backlog.runnable.in_order():
        if best is None or rank(other.first) >= best.rank:
            break
        if other is not queue and (earlier := (yield from first_in(other))):
            best = min(best, earlier, key=_by_rank)
    return best


_by_rank = attrgetter("rank")


def in_order(pool: Pool, account: Account, most: int) -> Iterator[Candidate]:
    """The account's first jobs. Start none of them meanwhile."""

    def jobs(queue: Queue) -> Iterator[Candidate]:
        for line in queue.lines.in_order():
            known = (Candidate.of(line, job) for job in line.window)
            yield from islice(chain(known, repeat(Candidate.of(line, None))), line.counts[READY])

    backlog = pool.ready.backlogs[account]
    # The very first is mostly all that is wanted, and is found without merging the queues.
    if is_known := (first := backlog.first) is not None and not first.is_at_max_running:
        assert first
        yield Candidate.of(first, first.window[0] if first.window else None)
    queues = (q for q in (*backlog.runnable, *backlog.blocked) if not q.first.is_at_max_running)
    yield from islice(merge(*map(jobs, queues), key=_by_rank), is_known, most)


def has_nothing_smaller(pool: Pool, account: Account, failed: Requirements) -> bool:
    """Whether all its jobs ask as much as one that found no room, and so need not be tried."""
    backlog, within = pool.ready.backlogs[account], failed.constraints.within
    floors = (queue.floor for queue in (*backlog.runnable, *backlog.blocked))
    if within:
        floors = (f.within(within) for f in floors if f.constraints.within in ("", within))
    return all(floor.at_least(failed) for floor in floors)


def next_jobs(pool: Pool, account: Account) -> Iterator[Candidate]:
    """The account's first few jobs, without those that a cap or the pool's instances rule out."""
    could_run = pruned(pool.fleet.could_run)
    for job in in_order(pool, account, JOBS_IN_VIEW):
        if not job.line.cap_against(job.wanted.total) and could_run(job.wanted):
            yield job


def next_job(pool: Pool, account: Account) -> Candidate | None:
    """The first of `next_jobs`, which is nearly always its very first."""
    if line := pool.ready.backlogs[account].first:
        first = Candidate.of(line, line.window[0] if line.window else None)
        if not line.cap_against(first.wanted.total) and pool.fleet.could_run(first.wanted):
            return first
    return next(next_jobs(pool, account), None)
