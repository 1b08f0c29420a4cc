"""Which entries of a submission each one follows, by its `after` and `after_each`."""

from bisect import bisect_right
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from ..model import Problem, invalid
from ..model.limits import MOST_JOBS
from ..model.specs import JobSpec


class Named(NamedTuple):
    """The entries of this name that begin no later than the job `until`. With `each`, a job
    follows only the one among them that has its rank."""

    name: str
    until: int
    each: bool = False


Parent = str | int | Named


class Part(Struct, gc=False):
    """`count` jobs, numbered from `first` and ranked from `rank`, of an array of `size`."""

    first: int
    count: int
    name: str | None
    rank: int
    size: int

    @classmethod
    def of(cls, first: int, job: JobSpec) -> "Part":
        return Part(first, job.count, job.name, job.first_rank, job.size)

    @property
    def ids(self) -> range:
        return range(self.first, self.first + self.count)

    @property
    def ranks(self) -> range:
        return range(self.rank, self.rank + self.count)

    def id_of(self, rank: int) -> int:
        return self.first + rank - self.rank


_first, _rank = attrgetter("first"), attrgetter("rank")


class Array:
    """The parts that bear one name."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = sorted(parts, key=_rank)

    def repeated_rank(self) -> int | None:
        return next((b.rank for a, b in pairwise(self.parts) if b.rank < a.rank + a.count), None)

    def having(self, ranks: range) -> Iterator[tuple[Part, range]]:
        """Yields each part that has some of these ranks, with those that it has."""
        start = max(0, bisect_right(self.parts, ranks.start, key=_rank) - 1)
        for part in map(self.parts.__getitem__, range(start, len(self.parts))):
            if part.rank >= ranks.stop:
                return
            if shared := range(
                max(part.rank, ranks.start), min(part.rank + part.count, ranks.stop)
            ):
                yield part, shared


class Arrays:
    """Says which array each entry is of. An array may come in parts, as a sheet's rows or a retry's
    jobs do. A part continues the last entry of its name, or else the entry before it, if that has
    the same size and limit and lower ranks."""

    def __init__(self) -> None:
        self._last_named: dict[str | None, tuple[int, JobSpec]] = {}
        self._last: tuple[int, JobSpec] | None = None

    def place(self, first: int, job: JobSpec) -> int:
        """The id of the first job of the array, for the entry whose own first id is `first`."""
        array, before = self._last_named.get(job.name) or self._last or (first, job)
        is_alike = (job.array_size, job.max_running) == (before.size, before.max_running)
        if not (is_alike and job.first_rank >= before.first_rank + before.count):
            array = first
        self._last = self._last_named[job.name] = array, job
        return array


def parents_of(job: JobSpec, until: int | None = None) -> tuple[Parent, ...]:
    """A job's parents. Those of its `after_each` come last."""
    after: tuple[Parent, ...] = job.after
    if until := job.after_until or until:
        after = tuple(Named(p, until) if isinstance(p, str) else p for p in job.after)
    if not job.after_each:
        return after
    return after + tuple(Named(name, until or MOST_JOBS, True) for name in job.after_each)


def is_each(parent: Parent) -> bool:
    return isinstance(parent, Named) and parent.each


class EntryParents:
    """Entries are known by their places in `entries`. `earlier` has the jobs of the batch's earlier
    updates that bear a parent's name."""

    def __init__(self, entries: Sequence[Part], earlier_jobs: int = 0) -> None:
        self.entries = entries
        self.afters: dict[int, tuple[Parent, ...]] = {}
        self.earlier: Mapping[str, list[Part]] = {}
        self._earlier_jobs = earlier_jobs
        self._named: dict[str, list[int]] = {}
        self._arrays: dict[Named, Array] = {}

    def index_names(self) -> Iterator[None]:
        """Call it once all entries are in."""
        for index, entry in enumerate(self.entries):
            if entry.name is not None:
                self._named.setdefault(entry.name, []).append(index)
            yield

    def check(self, parent: Parent, child: int) -> None:
        if isinstance(parent, int):
            if 1 <= parent < self.entries[-1].ids.stop:
                return
            cause = f"this batch has no job {parent}"
        else:
            name = parent if isinstance(parent, str) else parent.name
            if name in self._named or name in self.earlier:
                return
            cause = f"no job in this batch is named {name!r}"
        field = "after_each" if is_each(parent) else "after"
        raise invalid(f"jobs[{child}].{field}", cause, "unknown_dependency")

    def index_of(self, job_id: int) -> int:
        return bisect_right(self.entries, job_id, key=_first) - 1

    def members(self, parent: Parent) -> list[int]:
        """The entries of this update that it stands for."""
        if isinstance(parent, int):
            return [] if parent <= self._earlier_jobs else [self.index_of(parent)]
        if isinstance(parent, str):
            return self._named.get(parent, [])
        named = self._named.get(parent.name, [])
        end = bisect_right(named, parent.until, key=lambda index: self.entries[index].first)
        return named if end == len(named) else named[:end]

    def earlier_parts(self, parent: str | Named) -> list[Part]:
        name, until = (parent, MOST_JOBS) if isinstance(parent, str) else parent[:2]
        return [part for part in self.earlier.get(name, ()) if part.first <= until]

    def array(self, parent: Named, child: int) -> Array:
        """The array that an `after_each` names."""
        if (array := self._arrays.get(parent)) is None:
            parts = self.earlier_parts(parent) + [self.entries[i] for i in self.members(parent)]
            array = self._arrays[parent] = Array(parts)
            if (rank := array.repeated_rank()) is not None:
                cause = (
                    f"several jobs named {parent.name!r} have the rank {rank}, so they are not one "
                    "array: give each array a name of its own, or use `after`"
                )
                raise invalid(f"jobs[{child}].after_each", cause)
        return array

    def waits_for(self, child: int, ancestor: int) -> Generator[None, None, bool]:
        """Whether an entry runs after another, directly or not."""
        seen: set[Parent] = set()
        unvisited, other = deque([child]), self.entries[ancestor]
        while unvisited:
            for parent in self.afters.get(entry := unvisited.popleft(), ()):
                if isinstance(parent, Named) and parent.each:
                    found = self.array(parent, entry).having(self.entries[entry].ranks)
                    parts = [part for part, _ in found if part.first > self._earlier_jobs]
                    if any(part is other for part in parts):
                        return True
                    unseen = [part.first for part in parts if part.first not in seen]
                    seen.update(unseen)
                    unvisited += map(self.index_of, unseen)
                    continue
                is_limited = isinstance(parent, Named) and other.first <= parent.until
                name = parent.name if isinstance(parent, Named) and is_limited else parent
                if name == other.name or (other.count == 1 and parent == other.first):
                    return True
                if parent not in seen:
                    seen.add(parent)
                    unvisited += self.members(parent)
            yield
        return False

    def in_order(self, roots: Iterable[int]) -> Iterator[int | None]:
        """These entries and all that they follow, parents first, with None between short steps.
        It is a search in depth through entries and their parents, which are in tuples."""

        def beneath(node: int | tuple[Parent]) -> Iterator[int | tuple[Parent]]:
            if isinstance(node, int):
                after = self.afters.get(node, ())
                if len(after) == 1 and isinstance(after[0], int):  # Saves memory in a long chain.
                    return iter(tuple(self.members(after[0])))
                return zip(after, strict=True)
            return iter(self.members(node[0]))

        finished: set[int | tuple[Parent]] = set()
        for root in (root for root in roots if root not in finished):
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
                yield last if node is None and isinstance(last, int) else None

    def _cycle(self, cycle: list[int]) -> Problem:
        names = [self.entries[i].name or f"job {self.entries[i].first}" for i in cycle[:11]]
        shown = [*names[:10], "..." if len(names) > 10 else names[0]]
        cause = f"the dependencies form a cycle: {' after '.join(shown)}"
        return invalid(f"jobs[{cycle[0]}].after", cause, "dependency_cycle")
