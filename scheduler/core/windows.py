"""The short run of each line's Ready jobs that is kept in memory."""

from bisect import insort
from collections.abc import Sequence
from operator import attrgetter

from .entities import Job, Line

FIRST_READ = 32
LARGEST_READ = 256
SMALLEST_READ = 8
# About how many jobs the windows of one pool hold together.
POOL_BUDGET = 50_000

_key = attrgetter("key")


def next_read_size(line: Line, competitors: int) -> int:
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
