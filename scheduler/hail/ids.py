"""Hail's job ids, and ours.

Hail reserves ids when an update opens, and we give them when it commits. The two agree unless
updates overtake each other or are abandoned.
"""

from bisect import bisect_right
from typing import NamedTuple

from ..db.database import Reader


class ReservedUpdate(NamedTuple):
    """`first_job` is our id for Hail's `start_job`, once it is committed."""

    number: int
    token: str | None
    start_job: int
    n_jobs: int
    start_group: int
    n_groups: int
    first_job: int | None = None

    def following(self, token: str | None, n_jobs: int, n_groups: int) -> "ReservedUpdate":
        start_job, start_group = self.start_job + self.n_jobs, self.start_group + self.n_groups
        return ReservedUpdate(self.number + 1, token, start_job, n_jobs, start_group, n_groups)


NO_UPDATE = ReservedUpdate(0, None, 1, 0, 1, 0)


class Ids:
    """`unrecorded` stand for the jobs that were added natively. They follow the last reservation,
    and are to be stored before the next."""

    def __init__(self, stored: list[ReservedUpdate], n_jobs: int) -> None:
        self.unrecorded: list[ReservedUpdate] = []
        self.last, ours = stored[-1] if stored else NO_UPDATE, 1
        spans = sorted((u.first_job, u.n_jobs) for u in stored if u.first_job and u.n_jobs)
        for first, count in (*spans, (n_jobs + 1, 0)):
            if (native := min(first, n_jobs + 1) - ours) > 0:
                self.last = self.last.following(None, native, 0)._replace(first_job=ours)
                self.unrecorded.append(self.last)
            ours = first + count
        self.updates = stored + self.unrecorded
        self.n_jobs = n_jobs
        # Each run of committed jobs: Hail's first id, the one after its last, and ours less Hail's.
        self.runs: list[tuple[int, int, int]] = []
        for update in self.updates:
            if update.first_job and update.n_jobs:
                start, shift = update.start_job, update.first_job - update.start_job
                if self.runs and self.runs[-1][1:] == (start, shift):
                    start = self.runs.pop()[0]
                self.runs.append((start, update.start_job + update.n_jobs, shift))

    def ours(self, job_id: int) -> int | None:
        index = bisect_right(self.runs, job_id, key=lambda run: run[0]) - 1
        return job_id + self.runs[index][2] if index >= 0 and job_id < self.runs[index][1] else None

    def hails(self, ours: int) -> int:
        return next(ours - shift for start, end, shift in self.runs if start <= ours - shift < end)


async def read_ids(reader: Reader, batch_id: int) -> Ids:
    # In this order: an update that commits in between must not look like native jobs.
    extent = await reader.read_one("batch_extent", id=batch_id)
    stored = [ReservedUpdate(*row) for row in await reader.read("reserved_updates", id=batch_id)]
    return Ids(stored, int(extent.n_jobs) if extent else 0)
