"""Compiles `after` into barriers.

Neighbouring entries with the same `after` wait behind one barrier, and a name that many wait for
gets one of its own, so N jobs after M cost N + M rows and never N x M. No barrier releases or
feeds more than a bounded number of things: a longer list continues in a chain of further barriers,
which is what lets the driver release a million children a slice at a time.

Parents from earlier updates may end while this one is staged. So they are counted by barriers that
*attach*: these open when the update commits, and look at each such parent as it then is.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from ..model import Problem, invalid
from ..model.limits import MOST_JOBS

JOBS_PER_BARRIER = 500
FEEDS_PER_BARRIER = 500
FEEDS_PER_JOB = 8
ITEMS_PER_STEP = 500


class Named(NamedTuple):
    """The entries of this name that begin no later than the job `until`."""

    name: str
    until: int


Parent = str | int | Named


class Entry(Struct, gc=False):
    """An item of a batch's `jobs`: `count` jobs, numbered from `first`."""

    first: int
    count: int
    line: int
    state: int
    memory: int
    timeout: int | None
    name: str | None
    attributes: bytes | None
    spec: bytes


class PlannedBarrier(Struct, gc=False):
    remaining: int
    first_job: int = 0
    end_job: int = 0
    feeds: list[int] | None = None
    attaches: bool = False


class Graph:
    """A barrier's number is its place in `barriers`, after those of earlier updates."""

    def __init__(self, earlier_jobs: int, earlier_barriers: int) -> None:
        self.start_barrier: int | None = None
        self._earlier_jobs, self._base = earlier_jobs, earlier_barriers
        self._earlier: Mapping[str, list[range]] = {}
        self._attaching: list[int] = []
        self.afters: dict[int, tuple[Parent, ...]] = {}
        self.barriers: list[PlannedBarrier] = []
        # The barriers that every job of an entry feeds, and those of single jobs in an array.
        self.entry_feeds: dict[int, list[int]] = {}
        self.member_feeds: dict[int, dict[int, list[int]]] = {}
        self._entries: Sequence[Entry] = ()
        self._named: dict[str, list[int]] = {}
        self._waiters: dict[Parent, list[int]] = {}
        self._first_child: dict[Parent, int] = {}

    @property
    def next_number(self) -> int:
        return self._base + len(self.barriers)

    def build(self, entries: Sequence[Entry], earlier: Mapping[str, list[range]]) -> Iterator[None]:
        self._entries, self._earlier = entries, earlier
        for step, _ in enumerate(self._steps(), start=1):
            if step % ITEMS_PER_STEP == 0:
                yield

    def waits_for(self, child: int, ancestor: int) -> Generator[None, None, bool]:
        """Whether an entry runs after another, directly or not. Call it after `build`."""
        seen: set[Parent] = set()
        unvisited = deque([child])
        while unvisited:
            for parent in self.afters.get(unvisited.popleft(), ()):
                other = self._entries[ancestor]
                is_limited = isinstance(parent, Named) and other.first <= parent.until
                name = parent.name if isinstance(parent, Named) and is_limited else parent
                if name == other.name or (other.count == 1 and parent == other.first):
                    return True
                if parent not in seen:
                    seen.add(parent)
                    unvisited += self._members(parent)
            yield
        return False

    def _steps(self) -> Iterator[None]:
        for index, entry in enumerate(self._entries):
            if entry.name is not None:
                self._named.setdefault(entry.name, []).append(index)
            yield
        yield from self._gate_children()
        in_order = True
        for parent, waiters in self._waiters.items():
            members = self._members(parent)
            in_order &= not members or members[-1] < self._first_child[parent]
            yield from self._connect(parent, members, waiters)
            yield
        if self._attaching:
            self.start_barrier = self._add_hub(1, self._attaching)
        if not in_order:
            yield from self._refuse_cycle()

    def _gate_children(self) -> Iterator[None]:
        barriers = self.barriers
        for index, after in self.afters.items():
            first, count = self._entries[index].first, self._entries[index].count
            if self.afters.get(index - 1) != after:
                for parent in dict.fromkeys(after):
                    if parent in self._waiters:
                        self._waiters[parent].append(self.next_number)
                    else:
                        self._waiters[parent] = [self.next_number]
                        self._first_child[parent] = index
                    yield
                barriers.append(PlannedBarrier(0, first))
            gate = barriers[-1]
            while first + count - gate.first_job > JOBS_PER_BARRIER:
                gate.end_job = gate.first_job + JOBS_PER_BARRIER
                gate.feeds = [self.next_number]
                barriers.append(gate := PlannedBarrier(1, gate.end_job))
                yield
            gate.end_job = first + count
            yield

    def _members(self, parent: Parent) -> list[int]:
        """The entries of this update that a name or job id stands for."""
        if isinstance(parent, Named):
            self._first_child.setdefault(parent.name, self._first_child[parent])
            named = self._members(parent.name)
            return named[: bisect_right(named, parent.until, key=lambda i: self._entries[i].first)]
        if isinstance(parent, str):
            if parent in self._named or parent in self._earlier:
                return self._named.get(parent, [])
            cause = f"no job in this batch is named {parent!r}"
        elif 1 <= parent <= self._earlier_jobs:
            return []
        else:
            if 1 <= parent < self._entries[-1].first + self._entries[-1].count:
                return [bisect_right(self._entries, parent, key=attrgetter("first")) - 1]
            cause = f"this batch has no job {parent}"
        raise invalid(f"jobs[{self._first_child[parent]}].after", cause, "unknown_dependency")

    def _connect(self, parent: Parent, members: list[int], waiters: list[int]) -> Iterator[None]:
        if isinstance(parent, int):
            n_jobs, earlier = 1, [] if members else [range(parent, parent + 1)]
        else:
            name, until = (parent, MOST_JOBS) if isinstance(parent, str) else parent
            earlier = [run for run in self._earlier.get(name, ()) if run.start <= until]
            n_jobs = sum(self._entries[index].count for index in members) + sum(map(len, earlier))
        if len(waiters) <= (FEEDS_PER_JOB if n_jobs == 1 else 1):
            feeds, arrivals = waiters, n_jobs
        else:
            feeds, arrivals = [self._add_hub(n_jobs, waiters)], 1
        for waiter in waiters:
            self.barriers[waiter - self._base].remaining += arrivals
        for run in earlier:
            for first in run[::JOBS_PER_BARRIER]:
                self._attaching.append(self.next_number)
                end = min(first + JOBS_PER_BARRIER, run.stop)
                self.barriers.append(PlannedBarrier(1, first, end, feeds, attaches=True))
                yield
        if isinstance(parent, int) and members and self._entries[members[0]].count > 1:
            self.member_feeds.setdefault(members[0], {})[parent] = feeds
            return
        for index in members:
            already = self.entry_feeds.get(index)
            self.entry_feeds[index] = already + feeds if already else feeds
            yield

    def _add_hub(self, remaining: int, waiters: list[int]) -> int:
        first_hub = self.next_number
        for start in range(0, len(waiters), FEEDS_PER_BARRIER):
            feeds = waiters[start : start + FEEDS_PER_BARRIER]
            if start + FEEDS_PER_BARRIER < len(waiters):
                feeds.append(self.next_number + 1)
            self.barriers.append(PlannedBarrier(1 if start else remaining, feeds=feeds))
        return first_hub

    def _refuse_cycle(self) -> Iterator[None]:
        """A search in depth through entries and their parents, which are in tuples."""

        def beneath(node: int | tuple[Parent]) -> Iterator[int | tuple[Parent]]:
            if isinstance(node, int):
                after = self.afters.get(node, ())
                if len(after) == 1 and isinstance(after[0], int):  # Saves memory in a long chain.
                    return iter(tuple(self._members(after[0])))
                return zip(after, strict=True)
            return iter(self._members(node[0]))

        finished: set[int | tuple[Parent]] = set()
        for root in self.afters:
            path: dict[int | tuple[Parent], Iterator[int | tuple[Parent]]] = {root: beneath(root)}
            while path:
                if (node := next(path[last := next(reversed(path))], None)) is None:
                    finished.add(last)
                    path.popitem()
                elif node in path:
                    nodes = list(path)
                    raise self._cycle([n for n in nodes[nodes.index(node) :] if isinstance(n, int)])
                elif node not in finished:
                    path[node] = beneath(node)
                yield

    def _cycle(self, cycle: list[int]) -> Problem:
        names = [self._entries[i].name or f"job {self._entries[i].first}" for i in cycle[:11]]
        shown = [*names[:10], "..." if len(names) > 10 else names[0]]
        cause = f"the dependencies form a cycle: {' after '.join(shown)}"
        return invalid(f"jobs[{cycle[0]}].after", cause, "dependency_cycle")
