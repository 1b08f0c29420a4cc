"""The jobs of a batch that are worth running again."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Generator, Iterator

from msgspec.structs import replace

from ..model.specs import JobSpec

Runs = dict[int, list[range]]
"""Jobs' ids, in order, by the id of the first job of their entry."""


def jobs_to_retry(
    entries: dict[int, JobSpec], updates: dict[int, int], unsuccessful: Runs
) -> Iterator[JobSpec | None]:
    """The jobs that did not succeed and the `always_run` jobs after them, with the ranks that they
    had. `entries` has those jobs' specs and every `always_run` one, and `updates` says in which
    update each came. None comes between short steps."""
    chosen = yield from _with_followers(entries, unsuccessful)
    ids = _NewIds()
    # The new ids of the first and the last job of each name, and of the last of each update.
    named: dict[str | None, tuple[int, int]] = {}
    last_of_update: dict[int, int] = {}
    for first in sorted(chosen):
        lowest = named.get(name := entries[first].name, (ids.count + 1, 0))[0]
        for run in chosen[first]:
            ids.add(run)
            yield None
        named[name], last_of_update[updates[first]] = (lowest, ids.count), ids.count

    for first in sorted(chosen):
        spec, until = entries[first], last_of_update[updates[first]]
        if spec.after_until:
            until = min(until, ids.up_to(spec.after_until))
        after: list[str | int] = []
        for parent in spec.after:
            if isinstance(parent, int):
                new = ids.up_to(parent)
                after += [new] * (new > ids.up_to(parent - 1))
            elif parent in named and named[parent][0] <= until:
                after.append(parent)
            yield None
        # A name did not stand for the jobs that took it later, but in the new batch it would.
        is_reused = any(named[parent][1] > until for parent in after if isinstance(parent, str))
        spec = replace(spec, after=tuple(after), after_until=until if is_reused else None)
        for run in chosen[first]:
            rank, size = spec.first_rank + run.start - first, spec.array_size or spec.count
            part = replace(spec, count=len(run), first_rank=rank, array_size=size)
            if spec.hail:  # Its ids and its group were the old batch's.
                part.hail, part.group = (
                    replace(spec.hail, job_id=ids.up_to(run.start), group_id=0),
                    None,
                )
            yield part


def _with_followers(entries: dict[int, JobSpec], unsuccessful: Runs) -> Generator[None, None, Runs]:
    followers: defaultdict[str | int | None, list[int]] = defaultdict(list)
    for first, spec in entries.items():
        for parent in spec.after if spec.always_run else ():
            followers[parent].append(first)
        yield
    awaited = sorted(parent for parent in followers if isinstance(parent, int))
    chosen, unvisited = dict(unsuccessful), list(unsuccessful) if followers else []
    while unvisited:
        first = unvisited.pop()
        parents: list[str | int | None] = [entries[first].name]
        for run in chosen[first]:
            parents += awaited[bisect_left(awaited, run.start) : bisect_left(awaited, run.stop)]
            yield
        for child in (child for parent in parents for child in followers.pop(parent, ())):
            if chosen.get(child) != (whole := [range(child, child + entries[child].count)]):
                chosen[child] = whole
                unvisited.append(child)
            yield
    return chosen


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
