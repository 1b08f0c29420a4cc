"""The jobs of a batch that are worth running again."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from ..model.specs import JobSpec


def jobs_to_retry(
    entries: dict[int, JobSpec], updates: dict[int, int], unsuccessful: Sequence[int]
) -> Iterator[JobSpec]:
    """The jobs that did not succeed and the `always_run` jobs after them, with the ranks that they
    had. `entries` has those jobs' specs and every `always_run` one, by the id of the first job,
    and `updates` says in which update each came."""
    firsts = sorted(entries)

    def first_of(job_id: int) -> int:
        return firsts[bisect_right(firsts, job_id) - 1]

    followers: defaultdict[str | int | None, list[int]] = defaultdict(list)
    for first, spec in entries.items():
        for parent in spec.after if spec.always_run else ():
            followers[parent].append(first)
    chosen, unvisited = set(unsuccessful), list(unsuccessful)
    while unvisited:
        job_id = unvisited.pop()
        for first in followers.pop(job_id, []) + followers.pop(entries[first_of(job_id)].name, []):
            unvisited += (more := set(range(first, first + entries[first].count)) - chosen)
            chosen |= more

    ids = sorted(chosen)
    named: defaultdict[str | None, list[int]] = defaultdict(list)
    for job_id in ids:
        named[entries[first_of(job_id)].name].append(job_id)

    def parents(parent: str | int, update: int) -> list[str | int]:
        members = named[parent] if isinstance(parent, str) else [parent] * (parent in chosen)
        if isinstance(parent, str) and members and updates[first_of(members[-1])] <= update:
            return [parent]
        # A name did not stand for the jobs that took it later, but in the new batch it would.
        return [bisect_left(ids, job) + 1 for job in members if updates[first_of(job)] <= update]

    runs = groupby(enumerate(ids), key=lambda item: (first_of(item[1]), item[1] - item[0]))
    for (first, _), run in runs:
        spec, members = entries[first], [job_id for _, job_id in run]
        after = tuple(new for old in spec.after for new in parents(old, updates[first]))
        rank, size = spec.first_rank + members[0] - first, spec.array_size or spec.count
        if spec.hail:  # Its ids and its group were the old batch's.
            hail = replace(spec.hail, job_id=bisect_left(ids, members[0]) + 1, group_id=0)
            spec = replace(spec, hail=hail, group=None)
        yield replace(spec, count=len(members), first_rank=rank, array_size=size, after=after)
