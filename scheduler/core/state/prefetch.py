"""Reading a line's Ready jobs. A short run of them, its *window*, is kept in memory.

To find a job behind one that does not fit, the jobs beyond the window are read a span at a time,
and only the smallest sizes of each span are kept. A span is read again only when one of those fits.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import islice
from operator import attrgetter

from ...model.records import Job
from ...model.states import READY
from .entities import Line, Size, Span
from .ready import ReadyQueue
from .requirements import Fits, Requirements

FIRST_READ = 32
LARGEST_READ = 1_024
SMALLEST_READ = 8
# About how many jobs the windows of one pool hold together.
POOL_BUDGET = 50_000
LINES_PER_READ = 200
# The most that the specs of a turn's jobs may add up to, in the units of `Traits.bulk`.
# SQLite writes a spec again with each change of its job, and everyone waits for that commit.
BULK_PER_TURN = 64
READS_PER_PASS = 16
JOBS_PER_SPAN, SIZES_PER_SPAN = 256, 16
_END = 2**63

_key = attrgetter("key")
_last_key = attrgetter("last_key")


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


def _size(job: Job) -> Size:
    return job.memory, job.timeout


def _smallest(sizes: Iterable[Size]) -> list[Size]:
    """The sizes that no other undercuts in both memory and time, sampled if there are many."""
    kept: list[Size] = []
    shortest = _END
    for memory, timeout in sorted(set(sizes)):
        if (timeout or 0) < shortest:
            kept.append((memory, timeout))
            shortest = timeout or 0
    return kept[: -1 : len(kept) // SIZES_PER_SPAN + 1] + kept[-1:]


def known_sizes(line: Line) -> Iterator[Requirements]:
    """If any Ready job of the line fits somewhere, one of these does."""
    yield from (line.requirements(job.memory, job.timeout) for job in line.window)
    if line.unread:
        for span in _spans(line):
            yield from (line.requirements(*size) for size in span.smallest)


def _spans(line: Line) -> list[Span]:
    unexplored = Span(_END, [line.least_size])
    return [span for span in line.spans if span.last_key > line.cursor] or [unexplored]


def note_ready(line: Line, job: Job) -> None:
    """Update a searched line's spans, when a job becomes Ready or drops out of the window."""
    line.floor = line.floor.floor_with(line.requirements(job.memory, job.timeout))
    span = line.spans[bisect_left(line.spans, job.key, key=_last_key)]
    span.smallest[:] = _smallest([*span.smallest, _size(job)])


class Lookahead:
    """One pass's searches. They are `cut_short` if they would read more than a pass may."""

    def __init__(self) -> None:
        self.cut_short, self._reads_left = False, READS_PER_PASS
        self._last_read: dict[Line, Sequence[Job]] = {}

    def first(self, line: Line, fits: Fits) -> Generator[Reads, None, Job | None]:
        def first_of(jobs: Iterable[Job]) -> Job | None:
            return next((job for job in jobs if size_fits(_size(job))), None)

        size_fits = cache(lambda size: fits(line.requirements(*size)))
        recent = (j for j in self._last_read.get(line, ()) if j.key > line.cursor)
        if job := first_of(line.window) or first_of(j for j in recent if j.state == READY):
            return job
        spans = line.spans = _spans(line)
        for index, span in enumerate(spans if line.unread else ()):
            if not any(map(size_fits, span.smallest)):
                continue
            if not self._reads_left:
                self.cut_short = True
                return None
            self._reads_left -= 1
            after = spans[index - 1].last_key if index else line.cursor
            yield [read := Read(line, after, min(LARGEST_READ, JOBS_PER_SPAN))]
            last_key = read.jobs[-1].key if len(read.jobs) == read.count else _END
            covered = slice(index, bisect_right(spans, last_key, key=_last_key))
            spans[covered] = [Span(last_key, _smallest(map(_size, read.jobs)))]
            self._last_read[line] = read.jobs
            if job := first_of(read.jobs):
                return job
        # Now that it is known, the next search can fail at once.
        line.floor = reduce(Requirements.floor_with, known_sizes(line))
        return None
