"""A new batch of what did not succeed."""

import msgspec
from msgspec import Raw

from ...db import records
from ...db.database import Database
from ...model import STRIDE, Problem, make_key
from ...model.limits import LIMITS
from ...model.specs import BatchSpec, JobSpec
from ...model.states import SUCCESS
from ...runtime.fairness import give_way
from ...submission.retry import Runs, jobs_to_retry
from ..http import Call, Routes, streaming
from .submitting import Submitted, submit_batch

routes = Routes()

JOBS_PER_READ = 2_000
ITEMS_PER_STEP = 500


@routes.add("POST", "/batches/{batch}/retry", "user")
async def retry(call: Call) -> Submitted:
    """A new batch of the jobs that did not succeed, and of the always_run jobs after them."""
    owner, database = await call.batch(), call.services.database
    if answer := await call.repeated():
        return answer
    old = records.batch_record((await database.read("batches_by_id", ids=[owner.batch_id]))[0])
    if old.finished_at is None:
        raise Problem(409, "not_complete", f"batch {old.id} still runs: wait, or cancel it first")
    async with call.services.rereadings:
        if not (jobs := await _jobs_for_retry(database, old.id)):
            raise Problem(409, "nothing_to_retry", f"every job of batch {old.id} succeeded")
        limit = old.cancel_after_n_failures
        spec = BatchSpec(
            old.name, old.project, old.attributes, old.priority, limit, old.callback, jobs
        )
        return await submit_batch(call, spec, retry_of=owner)


async def _jobs_for_retry(database: Database, batch_id: int) -> list[Raw]:
    jobs, size, since_pause = [], 0, 0
    for job in jobs_to_retry(*await _read(database, batch_id)):
        if job:
            jobs.append(Raw(encoded := msgspec.json.encode(job)))
            LIMITS.check("upload_bytes", size := size + len(encoded), "the jobs of a retry")
            since_pause += len(encoded) >> 10
        if (since_pause := since_pause + 1) >= ITEMS_PER_STEP:
            since_pause = 0
            await give_way()
    return jobs


async def _read(
    database: Database, batch_id: int
) -> tuple[dict[int, JobSpec], dict[int, int], Runs]:
    [extent] = await database.read("batch_extent", id=batch_id)
    entries: dict[int, JobSpec] = {}
    updates: dict[int, int] = {}
    unsuccessful: Runs = {}
    size, end = 0, make_key(batch_id, int(extent.n_jobs) + 1)
    for low in range(make_key(batch_id), end, JOBS_PER_READ):
        span = {"low": low, "high": min(end, low + JOBS_PER_READ)}
        unread = set()
        for key, state, origin, update in await database.read(
            "jobs_for_retry", **span, always_run=b'"always_run":true'
        ):
            if (first := origin % STRIDE) not in entries:
                updates[first] = update
                unread.add(origin)
            if state != SUCCESS:
                runs, job_id = unsuccessful.setdefault(first, []), key % STRIDE
                start = runs.pop().start if runs and runs[-1].stop == job_id else job_id
                runs.append(range(start, job_id + 1))
        sizes = await database.read("spec_sizes", ids=[*unread]) if unread else ()
        for piece in streaming.pieces(sizes, lambda row: row.size):
            LIMITS.check(
                "upload_bytes", size := size + sum(row.size for row in piece), "the jobs of a retry"
            )
            for key, spec in await database.read("specs_by_origin", ids=[row.id for row in piece]):
                entries[key % STRIDE] = msgspec.json.decode(spec, type=JobSpec)
    return entries, updates, unsuccessful
