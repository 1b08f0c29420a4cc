"""Some of a batch's jobs, as a batch of their own."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

from msgspec.structs import replace

from ..model.specs import JobSpec
from .parents import Array, Part


@dataclass
class Selection:
    """Entries are known by the ids of their first jobs. `updates` says in which update each came,
    and `runs` has the ids of its chosen jobs. `changes` are fields that a run, known by its start,
    is to have instead."""

    entries: dict[int, JobSpec] = field(default_factory=dict)
    updates: dict[int, int] = field(default_factory=dict)
    runs: dict[int, list[range]] = field(default_factory=dict)
    changes: dict[int, Mapping[str, Any]] = field(default_factory=dict)

    def choose(self, first: int, job_id: int, changes: Mapping[str, Any] | None = None) -> None:
        """In the order of ids."""
        runs = self.runs.setdefault(first, [])
        if runs and runs[-1].stop == job_id and self.changes.get(runs[-1].start) == changes:
            runs[-1] = range(runs[-1].start, job_id + 1)
        else:
            runs.append(range(job_id, job_id + 1))
            if changes is not None:
                self.changes[job_id] = changes

    def part(self, first: int, run: range) -> Part:
        spec = self.entries[first]
        return Part(run.start, len(run), spec.name, spec.first_rank + run.start - first, spec.size)


def jobs_of(chosen: Selection) -> Iterator[JobSpec | None]:
    """The chosen jobs, with the ranks that they had, and waiting only for each other. None comes
    between short steps."""
    ids, entries, updates = _NewIds(), chosen.entries, chosen.updates
    # Of each name its parts, with their new ids; and the last new id of each update.
    named: defaultdict[str | None, list[Part]] = defaultdict(list)
    last_of_update: dict[int, int] = {}
    for first in sorted(chosen.runs):
        for run in chosen.runs[first]:
            named[entries[first].name].append(replace(chosen.part(first, run), first=ids.count + 1))
            ids.add(run)
            yield None
        last_of_update[updates[first]] = ids.count

    arrays: dict[tuple[str, int], Array] = {}
    for first in sorted(chosen.runs):
        spec, until = entries[first], last_of_update[updates[first]]
        if spec.after_until:
            until = min(until, ids.up_to(spec.after_until))
        after: list[str | int] = []
        for parent in spec.after:
            if isinstance(parent, int):
                if (new := ids.up_to(parent)) > ids.up_to(parent - 1):  # It was chosen too.
                    after.append(new)
            elif parent in named and named[parent][0].first <= until:
                after.append(parent)
            yield None
        for name in (name for name in spec.after_each if (name, until) not in arrays):
            arrays[name, until] = Array(p for p in named.get(name, ()) if p.first <= until)
        followed = {name: arrays[name, until] for name in spec.after_each}
        # A name did not stand for the jobs that took it later, but in the new batch it would.
        names = (name for name in (*after, *followed) if isinstance(name, str) and name in named)
        is_reused = any(named[name][-1].first > until for name in names)
        spec = replace(spec, after=tuple(after), after_until=(until or None) if is_reused else None)
        for run in chosen.runs[first]:
            changes = chosen.changes.get(run.start, {})
            for ranks, each in _by_parents(chosen.part(first, run).ranks, followed):
                place = {"count": len(ranks), "first_rank": ranks.start, "array_size": spec.size}
                part = replace(spec, **place, after_each=each, **changes)
                if spec.hail:  # Its ids and its group were the old batch's.
                    part.hail = replace(spec.hail, job_id=ids.up_to(run.start), group_id=0)
                    part.group = None
                yield part


def _by_parents(
    ranks: range, followed: dict[str, Array]
) -> Iterator[tuple[range, tuple[str, ...]]]:
    """In stretches, each with the arrays that still have those ranks."""

    def present(piece: tuple[int, int]) -> tuple[str, ...]:
        return tuple(name for name, array in followed.items() if any(array.having(range(*piece))))

    shared = (some for array in followed.values() for _, some in array.having(ranks))
    cuts = {ranks.start, ranks.stop, *(end for some in shared for end in (some.start, some.stop))}
    for names, alike in groupby(pairwise(sorted(cuts)), present):
        pieces = list(alike)
        yield range(pieces[0][0], pieces[-1][1]), names


class Followers:
    """Adds to a selection the `always_run` jobs that follow it. Its `entries` have them all."""

    def __init__(self, chosen: Selection, n_jobs: int) -> None:
        self._chosen, self._is_chosen = chosen, bytearray(n_jobs + 1)
        self._awaited: list[int] = []
        self._unvisited: list[tuple[int, range]] = []
        self._after: defaultdict[str | int | None, list[int]] = defaultdict(list)

    def add(self) -> Generator[None, None, None]:
        chosen, paired = self._chosen, []
        for first, spec in chosen.entries.items():
            if spec.always_run:
                for parent in spec.after:
                    self._after[parent].append(first)
                if spec.after_each:
                    paired.append(first)
            yield
        if not (self._after or paired):
            return
        self._awaited = sorted(parent for parent in self._after if isinstance(parent, int))
        before, chosen.runs = chosen.runs, {}
        for first, run in ((first, run) for first, runs in before.items() for run in runs):
            self._choose(first, run)
            yield
        # A round is enough, unless one of these was written before its parent.
        while self._unvisited:
            yield from self._follow_after()
            yield from self._follow_each(paired)
        for runs in chosen.runs.values():
            runs.sort(key=lambda run: run.start)
            yield

    def _stretches(self, ids: range, flag: int) -> Iterator[range]:
        """Of the jobs that are chosen, or of those that are not."""
        stop = ids.start
        while (start := self._is_chosen.find(flag, stop, ids.stop)) >= 0:
            stop = end if (end := self._is_chosen.find(1 - flag, start, ids.stop)) > 0 else ids.stop
            yield range(start, stop)

    def _choose(self, first: int, ids: range) -> None:
        for run in self._stretches(ids, 0):
            self._is_chosen[run.start : run.stop] = b"\1" * len(run)
            self._chosen.runs.setdefault(first, []).append(run)
            self._unvisited.append((first, run))

    def _follow_after(self) -> Iterator[None]:
        entries, awaited = self._chosen.entries, self._awaited
        while self._unvisited:
            first, run = self._unvisited.pop()
            by_id = awaited[bisect_left(awaited, run.start) : bisect_left(awaited, run.stop)]
            for parent in (entries[first].name, *by_id):
                for child in self._after.pop(parent, ()):
                    self._choose(child, range(child, child + entries[child].count))
                    yield
            yield

    def _follow_each(self, children: list[int]) -> Iterator[None]:
        if not children:
            return
        entries, named = self._chosen.entries, defaultdict(list)
        for first, spec in entries.items():
            named[spec.name].append(Part.of(first, spec))
            yield
        arrays: dict[tuple[str, int], Array] = {}
        for first in children:
            child, update = Part.of(first, entries[first]), self._chosen.updates[first]
            for name in entries[first].after_each:
                if (name, update) not in arrays:
                    known = (p for p in named[name] if self._chosen.updates[p.first] <= update)
                    arrays[name, update] = Array(known)
                for part, ranks in arrays[name, update].having(child.ranks):
                    ids = range(part.id_of(ranks.start), part.id_of(ranks.stop))
                    for run in self._stretches(ids, 1):
                        start = child.id_of(ranks.start + run.start - ids.start)
                        self._choose(first, range(start, start + len(run)))
                        yield
                    yield


class _NewIds:
    """The chosen jobs are numbered from 1, in their old order."""

    def __init__(self) -> None:
        self.count = 0
        self._starts: list[int] = []
        self._before: list[int] = []

    def add(self, run: range) -> None:
        self._starts.append(run.start)
        self._before.append(self.count)
        self.count += len(run)

    def up_to(self, old_id: int) -> int:
        """How many of them had this id, or a lower one."""
        if not (at := bisect_right(self._starts, old_id)):
            return 0
        following = self._before[at] if at < len(self._before) else self.count
        return min(following, self._before[at - 1] + old_id - self._starts[at - 1] + 1)
