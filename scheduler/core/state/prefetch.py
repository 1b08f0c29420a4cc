"""The window of each line: the short run of its Ready jobs that is kept in memory."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter

from ...model.records import Job
from ...model.states import READY
from .entities import Line
from .ready import ReadyQueue

FIRST_READ = 32
LARGEST_READ = 256
SMALLEST_READ = 8
# About how many jobs the windows of one pool hold together.
POOL_BUDGET = 50_000
LINES_PER_READ = 200

_key = attrgetter("key")


@dataclass(slots=True)
class Read:
    """The core does no I/O, so it yields a list of these. Before it goes on, the caller sets `jobs`
    to the first `count` Ready jobs of the line whose keys are above `after`."""

    line: Line
    after: int
    count: int
    jobs: Sequence[Job] = ()


Reads = list[Read]


def fill_windows(ready: ReadyQueue, *needed: Line) -> Iterator[Reads]:
    """Read more jobs of these lines, and to save round trips of others that are served soon."""
    lines = dict.fromkeys((*needed, *islice(_served_soon(ready), LINES_PER_READ)))
    competitors = len(ready.runnable.top) or 1
    yield (reads := [Read(line, line.cursor, _next_size(line, competitors)) for line in lines])
    for read in reads:
        assert len(read.jobs) == read.count, f"line {read.line.key} miscounts its Ready jobs"
        extend(read.line, read.jobs)
        ready.reorder(read.line)


def _served_soon(ready: ReadyQueue) -> Iterator[Line]:
    """Lines that run short among the next few jobs of the users who are next."""
    for account in islice(ready.runnable, LINES_PER_READ):
        ahead, queues = 0, ready.backlogs[account].runnable.in_order()
        for line in (line for queue in queues for line in queue.lines.in_order()):
            if line.unread and len(line.window) < SMALLEST_READ // 2:
                yield line
            if (ahead := ahead + line.counts[READY]) >= FIRST_READ:
                break


def _next_size(line: Line, competitors: int) -> int:
    """Reads double for a line that keeps being served, within its part of the budget."""
    most = min(LARGEST_READ, max(SMALLEST_READ, POOL_BUDGET // competitors))
    line.read_size = min(most, max(FIRST_READ, 2 * line.read_size))
    return min(line.read_size, line.unread)


def extend(line: Line, jobs: Sequence[Job]) -> None:
    """Take in the Ready jobs that follow the cursor."""
    line.window.extend(jobs)
    line.cursor = jobs[-1].key


def admit(line: Line, job: Job) -> Job | None:
    """Take in a job that has just been counted as Ready, unless a later read will find it. Gives
    the job that had to make way, if any."""
    window = line.window
    if job.key <= line.cursor:
        insort(window, job, key=_key)
        if len(window) > LARGEST_READ:
            line.cursor = window[-2].key
            return window.pop()
    elif line.unread == 1 and len(window) < LARGEST_READ:
        extend(line, [job])
    return None


def index_in_window(line: Line, job: Job) -> int:
    return bisect_left(line.window, job.key, key=_key)
