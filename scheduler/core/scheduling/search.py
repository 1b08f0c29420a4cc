"""How a pass looks for room, and for the job to put there."""

from ...model.records import Job
from ..shares.tree import Account
from ..state.entities import Attempt, Instance, Line
from ..state.pool import Pool
from ..state.prefetch import Reads
from ..state.ready import rank
from ..state.requirements import Requirements

Step = Attempt | Reads
"""What the parts of a pass yield: an attempt to start, or jobs to read."""


def find_room(pool: Pool, wanted: Requirements) -> Instance | None:
    """The best fit, for a job that is about to be served: a reservation that keeps it out has now
    cost something, and is firm."""
    instance, kept_out_by = pool.fleet.best_fit(wanted)
    for reservation in kept_out_by:
        reservation.firm = True
    return instance


def place(pool: Pool, line: Line, job: Job) -> Attempt | None:
    wanted = line.requirements(job.memory, job.timeout)
    instance = find_room(pool, wanted)
    return Attempt(job, line, instance, wanted.resources, pool.now) if instance else None


def block_what_fits_nowhere(pool: Pool) -> None:
    for job_class in list(pool.ready.open_classes.values()):
        if not find_room(pool, job_class.floor):
            pool.ready.block(job_class)


def unblock(pool: Pool) -> None:
    """Open the classes for which room has come free."""
    if pool.fleet.grown:
        pool.fleet.grown = False
        for job_class in list(pool.ready.blocked_classes.values()):
            if job_class.feasible is not False and find_room(pool, job_class.floor):
                pool.ready.unblock(job_class)


def first_line(pool: Pool, account: Account) -> Line | None:
    """The account's first that neither a cap nor the pool's instances rule out."""
    backlog, firsts = pool.ready.backlogs[account], []
    for queues in (backlog.runnable, backlog.blocked):
        for queue in queues.in_order():
            line = queue.first
            if pool.is_feasible(queue.job_class) and not account.cap_against(line.traits.cpu):
                firsts.append(line)
                break
    return min(firsts, key=rank, default=None)
