"""The jobs of a batch that are worth running again."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from ..model.specs import JobSpec


def jobs_to_retry(entries: dict[int, JobSpec], unsuccessful: Sequence[int]) -> Iterator[JobSpec]:
    """The jobs that did not succeed and the `always_run` jobs after them, with the ranks that they
    had. `entries` has those jobs' specs and every `always_run` one, by the id of the first job."""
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
    names = {entries[first_of(job_id)].name for job_id in ids}
    runs = groupby(enumerate(ids), key=lambda item: (first_of(item[1]), item[1] - item[0]))
    for (first, _), run in runs:
        spec, members = entries[first], [job_id for _, job_id in run]
        after = tuple(
            parent if isinstance(parent, str) else bisect_left(ids, parent) + 1
            for parent in spec.after
            if parent in (names if isinstance(parent, str) else chosen)
        )
        rank, size = spec.first_rank + members[0] - first, spec.array_size or spec.count
        yield replace(spec, count=len(members), first_rank=rank, array_size=size, after=after)
