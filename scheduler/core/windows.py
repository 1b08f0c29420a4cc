"""The short run of each line's Ready jobs that is kept in memory."""

from bisect import insort
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter

from .entities import Job, Line
from .standing import Order

FIRST_READ = 32
LARGEST_READ = 256
SMALLEST_READ = 8
# About how many jobs the windows of one pool hold together.
POOL_BUDGET = 50_000
LINES_PER_READ = 200

Reads = list[tuple[Line, int]]
"""Lines whose windows are to be filled, each with the number of jobs to read."""

_key = attrgetter("key")


def reads_for(needed: Line) -> Reads:
    """The line that is needed now, and others that will be soon, to save round trips."""
    order = needed.account.pool.demand.open
    lines = dict.fromkeys((needed, *islice(_served_soon(order), LINES_PER_READ)))
    return [(line, _next_read_size(line, len(order.top) or 1)) for line in lines]


def _served_soon(order: Order) -> Iterator[Line]:
    """Lines that run short among the next few jobs of the users who are next."""
    for account in islice(order, LINES_PER_READ):
        ahead = 0
        for line in (line for queue in account.queues for line in queue.lines):
            if line.unread and len(line.window) < SMALLEST_READ // 2:
                yield line
            ahead += len(line.window) + line.unread
            if ahead >= FIRST_READ:
                break


def _next_read_size(line: Line, competitors: int) -> int:
    """Reads double for a line that keeps being served, within its part of the budget."""
    allowance = min(LARGEST_READ, max(SMALLEST_READ, POOL_BUDGET // competitors))
    line.read_size = min(allowance, max(FIRST_READ, 2 * line.read_size))
    return min(line.read_size, line.unread)


def fill(line: Line, jobs: Sequence[Job]) -> None:
    """Take in the Ready jobs that follow the cursor."""
    line.window.extend(jobs)
    line.cursor = jobs[-1].key


def admit(line: Line, job: Job) -> None:
    """Take in a job that has just been counted as Ready, unless a later read will find it."""
    window = line.window
    if job.key > line.cursor:
        if line.unread == 1 and len(window) < LARGEST_READ:
            window.append(job)
            line.cursor = job.key
        return
    insort(window, job, key=_key)
    if len(window) > LARGEST_READ:
        window.pop()
        line.cursor = window[-1].key


def remove(line: Line, job: Job) -> None:
    if job.key <= line.cursor:
        line.window.remove(next(held for held in line.window if held.key == job.key))
