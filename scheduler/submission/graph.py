"""Compiles `after` and `after_each` into barriers.

Neighbouring entries with the same `after` wait behind one barrier, and a name that many wait for
gets one of its own, so N jobs after M cost N + M rows and never N x M. No barrier releases or
feeds more than a bounded number of things: a longer list continues in a chain of further barriers,
which is what lets the driver release a million children a slice at a time. With `after_each`, or a
dependency on another batch that has `each`, every job has a barrier of its own. A barrier that
releases jobs is a *gate*, and one that only feeds others a *hub*.

Parents from earlier updates may end while this one is staged. So they are counted by barriers that
*attach*: these open when the update commits, and look at each such parent as it then is.
"""

from collections.abc import Iterator

from msgspec import Struct

from ..model import invalid
from .parents import EntryParents, Named, Parent, is_each

JOBS_PER_BARRIER = 500
FEEDS_PER_BARRIER = 500
FEEDS_PER_JOB = 8
# Arrays that may follow one, each job by job.
MOST_FOLLOWERS = 100


class PlannedBarrier(Struct, gc=False):
    remaining: int
    first_job: int = 0
    end_job: int = 0
    feeds: list[int] | None = None
    attaches: bool = False


class Graph:
    """A barrier's number is its place in `barriers`, after those of earlier updates. If each job
    has `edges` to other batches, the gates come first, in the order of their jobs."""

    def __init__(self, parents: EntryParents, earlier_barriers: int, edges: int) -> None:
        self._edges = edges
        self.start_barrier: int | None = None
        self.barriers: list[PlannedBarrier] = []
        # The barriers that every job of an entry feeds, and those of single jobs in an array.
        self.entry_feeds: dict[int, list[int]] = {}
        self.member_feeds: dict[int, dict[int, list[int]]] = {}
        self._parents, self._entries, self._base = parents, parents.entries, earlier_barriers
        self._attaching: list[int] = []
        self._waiters: dict[Parent, list[int]] = {}
        self._first_child: dict[Parent, int] = {}

    @property
    def next_number(self) -> int:
        return self._base + len(self.barriers)

    def build(self) -> Iterator[object]:
        parents = self._parents
        yield from parents.index_names()
        for index in range(len(self._entries)) if self._edges else parents.afters:
            after = parents.afters.get(index, ())
            if self._edges or is_each(after[-1]):
                yield from self._gate_each(index, after)
            else:
                yield from self._gate_together(index, after)
        in_order = True
        for parent, waiters in self._waiters.items():
            members = parents.members(parent)
            in_order &= not members or members[-1] < self._first_child[parent]
            if waiters:
                yield from self._connect(parent, members, waiters)
            yield None
        if self._attaching:
            self.start_barrier = self._add_hub(1, self._attaching)
        if not in_order:
            yield from parents.in_order(parents.afters)  # It refuses a cycle.

    def _waiters_for(self, parent: Parent, child: int) -> list[int]:
        if parent not in self._waiters:
            self._parents.check(parent, child)
            self._waiters[parent], self._first_child[parent] = [], child
        return self._waiters[parent]

    def _gate_together(self, index: int, after: tuple[Parent, ...]) -> Iterator[None]:
        barriers, ids = self.barriers, self._entries[index].ids
        if self._parents.afters.get(index - 1) != after:
            for parent in dict.fromkeys(after):
                self._waiters_for(parent, index).append(self.next_number)
                yield
            barriers.append(PlannedBarrier(0, ids.start))
        gate = barriers[-1]
        while ids.stop - gate.first_job > JOBS_PER_BARRIER:
            gate.end_job = gate.first_job + JOBS_PER_BARRIER
            gate.feeds = [self.next_number]
            barriers.append(gate := PlannedBarrier(1, gate.end_job))
            yield
        gate.end_job = ids.stop
        yield

    def _gate_each(self, index: int, after: tuple[Parent, ...]) -> Iterator[None]:
        gates = range(self.next_number, self.next_number + self._entries[index].count)
        for job in self._entries[index].ids:
            self.barriers.append(PlannedBarrier(self._edges, job, job + 1))
            yield
        for parent in dict.fromkeys(after):
            waiters = self._waiters_for(parent, index)
            if isinstance(parent, Named) and parent.each:
                yield from self._pair(index, parent, gates)
            else:
                waiters += gates
                yield

    def _pair(self, index: int, parent: Named, gates: range) -> Iterator[None]:
        """Each of the entry's gates is fed by the parent of the same rank."""
        child, field, paired = self._entries[index], f"jobs[{index}].after_each", 0
        for part, ranks in self._parents.array(parent, index).having(child.ranks):
            if part.size != child.size:
                sizes = (
                    f"{parent.name} is an array of {part.size:,}, and this one of {child.size:,}"
                )
                raise invalid(field, f"{sizes}: give both one size, or use `after`")
            paired, members = paired + len(ranks), self._parents.members(part.first)
            for rank in ranks:
                gate, job = gates[rank - child.rank], part.id_of(rank)
                self.barriers[gate - self._base].remaining += 1
                if not members:
                    self._attach(range(job, job + 1), [gate])
                elif self._feed(members[0], job, [gate]) > MOST_FOLLOWERS + 2 * FEEDS_PER_JOB:
                    raise invalid(
                        field, f"at most {MOST_FOLLOWERS} arrays may follow {parent.name}"
                    )
                yield
        if paired < child.count:
            raise invalid(field, f"the batch lacks some of these ranks of the array {parent.name}")

    def _feed(self, index: int, job: int | None, feeds: list[int]) -> int:
        """Have one job of an entry, or all, feed these barriers. Gives how many it now feeds."""
        if job is None or self._entries[index].count == 1:
            known, key = self.entry_feeds, index
        else:
            known, key = self.member_feeds.setdefault(index, {}), job
        known[key] = known[key] + feeds if key in known else feeds
        return len(known[key])

    def _attach(self, jobs: range, feeds: list[int]) -> None:
        self._attaching.append(self.next_number)
        self.barriers.append(PlannedBarrier(1, jobs.start, jobs.stop, feeds, attaches=True))

    def _connect(self, parent: Parent, members: list[int], waiters: list[int]) -> Iterator[None]:
        if isinstance(parent, int):
            n_jobs, earlier = 1, [] if members else [range(parent, parent + 1)]
        else:
            earlier = [part.ids for part in self._parents.earlier_parts(parent)]
            n_jobs = sum(self._entries[index].count for index in members) + sum(map(len, earlier))
        if len(waiters) <= (FEEDS_PER_JOB if n_jobs == 1 else 1):
            feeds, arrivals = waiters, n_jobs
        else:
            feeds, arrivals = [self._add_hub(n_jobs, waiters)], 1
        for waiter in waiters:
            self.barriers[waiter - self._base].remaining += arrivals
            yield
        for run in earlier:
            for start in range(0, len(run), JOBS_PER_BARRIER):
                self._attach(run[start : start + JOBS_PER_BARRIER], feeds)
                yield
        for index in members:
            self._feed(index, parent if isinstance(parent, int) else None, feeds)
            yield

    def _add_hub(self, remaining: int, waiters: list[int]) -> int:
        first_hub = self.next_number
        for start in range(0, len(waiters), FEEDS_PER_BARRIER):
            feeds = waiters[start : start + FEEDS_PER_BARRIER]
            if start + FEEDS_PER_BARRIER < len(waiters):
                feeds.append(self.next_number + 1)
            self.barriers.append(PlannedBarrier(1 if start else remaining, feeds=feeds))
        return first_hub
