"""Finds a job behind one that does not fit, however long their line is.

The jobs beyond a line's window are read a span at a time, and only the smallest sizes of each
span are kept. So it is read again only when one of its jobs fits.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cache, reduce
from operator import attrgetter

from ...model.records import Job
from ...model.states import READY
from . import prefetch
from .entities import Line, Size, Span
from .prefetch import Read, Reads
from .requirements import Fits, Requirements

READS_PER_PASS = 16
SIZES_PER_SPAN = 16
_END = 2**63

_last_key = attrgetter("last_key")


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
            yield [read := Read(line, after, prefetch.LARGEST_READ)]
            last_key = read.jobs[-1].key if len(read.jobs) == read.count else _END
            covered = slice(index, bisect_right(spans, last_key, key=_last_key))
            spans[covered] = [Span(last_key, _smallest(map(_size, read.jobs)))]
            self._last_read[line] = read.jobs
            if job := first_of(read.jobs):
                return job
        # Now that it is known, the next search can fail at once.
        line.floor = reduce(Requirements.floor_with, known_sizes(line))
        return None
